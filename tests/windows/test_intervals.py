"""Forecast intervals, and unnested coefficients."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import polars_regr as regr
from tests.support import assert_same, run, sample

DATA = sample(90, groups=2).with_columns(
    twice=2 * pl.col("a"),
    near=pl.col("a") + 1e-5 * pl.col("b"),
    far=pl.col("t") + 1e9,
    late=pl.col("t") > 60,
)
LIMITS = ["prediction", "prediction_low", "prediction_high"]


@pytest.mark.parametrize(("interval", "prefix"), [("confidence", "mean"), ("prediction", "obs")])
def test_against_statsmodels(interface, interval, prefix):
    call = interface, DATA, "rolling_ols", "y", ["a", "b"], "predict"
    options = {"by": "g", "window_size": 12, "order_by": "t", "weights": "w"}
    found = run(*call, {"interval": interval, "level": 0.9}, **options).filter(g=1).sort("t")
    x = sm.add_constant(found.select("a", "b").to_numpy())
    y, w = found["y"].to_numpy(), found["w"].to_numpy()
    for row in (12, 30, len(found) - 1):
        past = slice(row - 12, row)
        theirs = sm.WLS(y[past], x[past], w[past]).fit().get_prediction(x[[row]], weights=w[[row]])
        wanted = theirs.summary_frame(0.1)[["mean", f"{prefix}_ci_lower", f"{prefix}_ci_upper"]]
        assert_allclose(found.select(LIMITS)[row].to_numpy(), wanted)
    assert found.select(LIMITS)[:12].null_count().row(0) == (12, 12, 12)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "features", [["a", "twice"], ["a", "near"], ["a", "late"], regr.poly("t", 2), ["far"]]
)
@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_hard_windows_and_new_rows_equal_ordinary_fits(features, intercept):
    fit = DATA.regr.rolling_ols("y", features, window_size=15, order_by="t", intercept=intercept)
    for t in (20, 61, 70):
        past, row = DATA.filter(pl.col("t").is_between(t - 15, t - 1)), DATA.filter(t=t).drop("y")
        wanted = past.regr.ols("y", features, intercept=intercept).predict(
            row, interval="prediction"
        )
        assert_same(fit.predict(row, interval="prediction"), wanted, 1e-7)


@pytest.mark.parametrize(
    ("model", "options"), [("rolling_ols", {"window_size": 8}), ("ewm_ols", {"half_life": 10})]
)
def test_coverage(model, options):
    x, noise = np.random.default_rng(0).normal(size=(2, 40_000))
    frame = pl.DataFrame({"x": x, "y": 1 + x + 3 * noise})
    rows = getattr(frame.regr, model)("y", "x", **options).predict(interval="prediction", level=0.9)
    assert rows["y"].is_between(rows[LIMITS[1]], rows[LIMITS[2]]).mean() == pytest.approx(
        0.9, abs=0.01
    )


def test_a_penalty_has_no_interval():
    with pytest.raises(TypeError, match="`alpha` leaves it no standard errors"):
        DATA.regr.expanding_ols("y", "a", alpha=1).predict(interval="confidence")


def test_prefix_lets_coefficients_be_unnested():
    fit = DATA.regr.expanding_ols("y", "a")
    found = fit.coefficients(prefix="beta_").unnest("coefficients")
    assert found.columns[-2:] == ["beta_intercept", "beta_a"]
    assert found["beta_a"].equals(fit.coefficients()["coefficients"].struct["a"])
    column = pl.col("y").regr.expanding_ols("a").coefficients(prefix="beta_")
    assert_same(DATA.with_columns(column.struct.unnest()), found)
