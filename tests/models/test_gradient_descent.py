import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import polars_regr as regr
from tests.support import assert_same, numbers, sample

FEATURES = ["a", "b", "c"]


@pytest.mark.parametrize("batch_size", [None, 16])
@pytest.mark.parametrize("intercept", [True, False])
def test_own_step_converges_on_unscaled_data(batch_size, intercept):
    frame = sample().with_columns(pl.col("a") * 1e-4, pl.col("b") * 1e5, pl.col("c") + 100)
    options = {"by": "g", "weights": "w", "intercept": intercept}
    fit = frame.regr.gradient_descent("y", FEATURES, batch_size=batch_size, **options)
    assert_same(fit.coefficients(), frame.regr.ols("y", FEATURES, **options).coefficients(), 1e-6)
    assert fit.history().select(pl.col("loss").diff().over("g").max()).item() < 1e-12


@pytest.mark.parametrize("intercept", [True, False])
def test_given_step_is_the_plain_update(intercept):
    frame = sample()
    x, y, w = frame.select(FEATURES).to_numpy(), frame["y"].to_numpy(), frame["w"].to_numpy()
    x = np.c_[np.ones(len(x)), x] if intercept else x
    beta, steps = np.full(x.shape[1], 0.5), []
    options = {"weights": "w", "intercept": intercept, "initial": beta}
    fit = frame.regr.gradient_descent(
        "y", FEATURES, step_size=0.02, tol=None, max_iter=7, **options
    )
    for step in range(8):
        gradient = x.T @ (w * (x @ beta - y)) / w.sum()
        steps.append([step, w @ (x @ beta - y) ** 2 / w.sum(), np.linalg.norm(gradient), *beta])
        beta = beta - 0.02 * gradient
    assert_allclose(fit.history().to_numpy(), steps, atol=1e-11)
    assert_allclose(numbers(fit.coefficients()), steps[-1][3:])
    assert_allclose(fit.predict()["prediction"], x @ steps[-1][3:])
    assert fit.metrics().select("n_iter", "rmse").row(0) == pytest.approx((7, steps[-1][1] ** 0.5))


def test_given_step_converges():
    frame = sample()
    fit = frame.regr.gradient_descent("y", ["a", "c"], step_size=0.5, initial={"a": 3})
    assert_same(fit.coefficients(), frame.regr.ols("y", ["a", "c"]).coefficients(), 1e-7)


def test_plain_mini_batches_stop_near_the_optimum():
    frame = sample(2000)
    fit = frame.regr.gradient_descent("y", ["a", "c"], step_size=0.05, batch_size=64)
    best = frame.regr.ols("y", ["a", "c"]).metrics()["rmse"][0]
    assert best < fit.metrics()["rmse"][0] < 1.02 * best


def test_divergence_is_reported():
    frame = sample().with_columns(a=pl.col("a") * pl.when(g=0).then(100).otherwise(1))
    with pytest.raises(regr.FitError, match="step_size"):
        frame.regr.gradient_descent("y", "a", step_size=0.5)
    with pytest.warns(regr.FitWarning, match="1 of 5 groups is not_converged"):
        fit = frame.regr.gradient_descent("y", "a", step_size=0.5, by="g")
    assert fit.coefficients()["a"].is_null().to_list() == [True] + [False] * 4
    assert fit.history().filter(g=0)["loss"].is_sorted()


def test_initial_must_fit_the_terms():
    with pytest.raises(ValueError, match="`initial` must list the 2"):
        sample().lazy().regr.gradient_descent("y", "a", initial=[1])
