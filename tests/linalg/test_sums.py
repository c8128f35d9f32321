"""Sums by code, a piece of the rows at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from polars_regr.linalg import sums

ROWS = np.arange(40_000)
CODES = {
    "sorted": ROWS // 5,
    "growing": (np.random.default_rng(0).random(len(ROWS)) * ROWS / 5).astype(int),
    "sorted but for a placeholder": ROWS // 5 * (ROWS % 250 < 249),
}


@pytest.mark.parametrize("case", CODES)
def test_the_pieces_sums_take_less_room_than_the_rows(case, monkeypatch):
    codes, values = CODES[case], np.random.default_rng(1).normal(size=len(ROWS))
    sizes, summed = [], sums.summed
    monkeypatch.setattr(sums, "_PIECE", 256)
    monkeypatch.setattr(sums, "summed", lambda *given: sizes.append(given[1]) or summed(*given))
    (found,) = sums.sums_by([(codes, 8000)], lambda span: [values[span]])
    assert_allclose(found[0], np.bincount(codes, values, 8000), atol=1e-12)
    assert sum(sizes) < len(ROWS)
