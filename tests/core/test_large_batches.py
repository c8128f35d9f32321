"""Layouts that only large batches reach, beside sums that Polars takes."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from tests.support import run


@pytest.mark.parametrize("groups", [3, 700, 20_000])
@pytest.mark.parametrize("key", [pl.Int64, pl.String])
@pytest.mark.parametrize("interface", ["eager", "expression"])
def test_weighted_slopes_with_gaps(groups, key, interface):
    rng, n = np.random.default_rng(groups), 600_000
    x = rng.normal(50, 1, n)
    y = np.where(rng.random(n) < 0.01, np.nan, rng.normal(x))
    g = (groups * rng.random(n) ** 1.5).astype(int)
    frame = pl.DataFrame({"g": g, "x": x, "y": y, "w": rng.integers(0, 9, n)}).cast({"g": key})
    frame = frame.with_columns(x=pl.when(pl.col("x") < 52.5).then("x"))

    w = pl.col("w")
    dx, dy = (pl.col(name) - (w * pl.col(name)).sum() / w.sum() for name in "xy")
    usable = frame.fill_nan(None).drop_nulls()
    wanted = usable.group_by("g").agg(slope=(w * dx * dy).sum() / (w * dx * dx).sum()).sort("g")
    found = run(interface, frame, "ols", "y", "x", "coefficients", by="g", weights="w")
    assert_allclose(found["x"], wanted["slope"], atol=1e-9)
