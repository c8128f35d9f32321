"""Least squares on random shapes, scales and gaps, beside NumPy's."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import INTERFACES, assert_same, run

pytestmark = pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")


@st.composite
def frames(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, p = draw(st.sampled_from([1, 9, 300, 6000])), draw(st.integers(1, 4))
    groups = draw(st.sampled_from([1, 3, 100]))
    scales = 10.0 ** rng.integers(-6, 7, p)
    x = (rng.normal(size=(n, p)) + rng.choice([0, 1000], p)) * scales
    y = (x / scales) @ rng.normal(size=p) + rng.normal(size=n) * draw(st.sampled_from([1, 1e-6]))
    x[rng.random((n, p)) < draw(st.sampled_from([0, 0.05]))] = np.nan
    nan_to_null = draw(st.booleans())
    columns = {f"x{j}": pl.Series(x[:, j], nan_to_null=nan_to_null) for j in range(p)}
    g = (groups * rng.random(n) ** 2).astype(int)
    weights = rng.choice([0, 0.1, 1, 7], n) if draw(st.booleans()) else np.ones(n)
    frame = pl.DataFrame({**columns, "y": y, "w": weights, "g": g})
    return frame.cast({"g": draw(st.sampled_from([pl.Int64, pl.String]))}), list(columns)


@given(frames(), st.sampled_from(INTERFACES), st.booleans())
def test_residuals_are_numpys_and_orthogonal_to_the_design(case, interface, weighted):
    frame, features = case
    weights = "w" if weighted else None
    result = run(interface, frame, "ols", "y", features, "residuals", by="g", weights=weights)
    assert_same(result.drop("residual"), frame)
    used = (
        result.with_columns(w=weights or 1)
        .fill_nan(None)
        .drop_nulls(features)
        .filter(pl.col("w") > 0)
    )
    for _, part in used.group_by("g"):
        x, root = part.select(features).to_numpy(), np.sqrt(part["w"].to_numpy())
        x = (x - x.mean(axis=0)) / np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
        design = np.c_[np.ones(len(x)), x] * root[:, None]
        y, found = part["y"].to_numpy() * root, part["residual"].to_numpy() * root
        np.testing.assert_allclose(
            found, y - design @ np.linalg.lstsq(design, y, 1e-10)[0], atol=1e-8
        )
        assert np.abs(design.T @ found).max() < 1e-9 * len(x)


@given(frames(), st.integers(1, 7))
def test_chunks_and_row_order_do_not_matter(case, chunks):
    frame, features = case
    shuffled = frame.sample(fraction=1, shuffle=True, seed=1)
    chunked = pl.concat(shuffled.iter_slices(-(-frame.height // chunks)))
    options = {"by": "g", "weights": "w"}
    expected, found = (
        run(interface, data, "ols", "y", features, "metrics", **options).select(
            "g", "status", "n_obs", "n_dropped", "rank", "rmse"
        )
        for interface, data in (("eager", frame), ("lazy", chunked))
    )
    assert_same(found, expected)
