"""Huber's estimator beside statsmodels' RLM."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from tests.support import assert_same, numbers, run, sample

FEATURES = ["a", "b", "c"]


def contaminated(n, groups=1, seed=0):
    noise = np.random.default_rng(seed).standard_cauchy(n)
    return sample(n, groups, seed).with_columns(y=pl.col("y") + noise)


def rlm(frame, epsilon=1.345, weights=None, intercept=True):
    root = np.sqrt(frame[weights].to_numpy()) if weights else np.ones(frame.height)
    x = np.c_[np.ones((frame.height, int(intercept))), frame[FEATURES]] * root[:, None]
    model = sm.RLM(frame["y"].to_numpy() * root, x, sm.robust.norms.HuberT(epsilon))
    return model.fit(conv="coefs", tol=1e-12, maxiter=2000)


@pytest.mark.parametrize("n", [30, 201, 5000])
@pytest.mark.parametrize("options", [{}, {"epsilon": 0.7}, {"weights": "w"}, {"intercept": False}])
def test_agrees_with_statsmodels(n, options):
    frame = contaminated(n)
    fit, expected = frame.regr.huber("y", FEATURES, **options), rlm(frame, **options)
    tests = [expected.params, expected.bse, expected.tvalues, expected.pvalues, expected.conf_int()]
    assert_allclose(numbers(fit.inference(), "term"), np.column_stack(tests).ravel(), 1e-7, 1e-12)
    assert_allclose(numbers(fit.covariance(), "term"), expected.cov_params().ravel(), rtol=1e-7)
    assert fit.metrics()["scale"][0] == pytest.approx(expected.scale, rel=1e-8)


def test_small_ragged_groups_agree_with_statsmodels():
    frame = contaminated(600).with_columns(g=(pl.col("t") + 100).sqrt().floor().clip(0, 25))
    found = frame.regr.huber("y", FEATURES, by="g").coefficients()
    expected = [rlm(frame.filter(g=key)).params for key in found["g"]]
    assert_allclose(numbers(found, "g"), np.ravel(expected), rtol=1e-7)


def test_thousands_of_tiny_skewed_groups_all_converge():
    frame = sample(42_000).with_columns(g=pl.col("t") // 21, y=pl.col("w") ** 9 + pl.col("a"))
    assert set(frame.regr.huber("y", FEATURES, by="g").metrics()["status"]) == {"ok"}


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (range(9), [1, 3, 5, 70, 9, 11, -4, 15, 17], [1, 2]),
        (range(5), [4, 4, 4, 4, 4], [4, 0]),
        (range(7), [0, 0, 0, 9, 0, 0, 0], [0, 0]),
        ([0] * 8 + [1] * 3, [2] * 8 + [3, 5, 40], [2, 3]),
    ],
)
def test_zero_scale_gives_the_median_fit(interface, x, y, expected):
    call = (interface, pl.DataFrame({"x": x, "y": y}), "huber", "y", "x")
    tests = run(*call, "inference")
    assert_allclose(tests["estimate"], expected, atol=1e-11)
    assert tests["std_error"].null_count() == 2
    assert run(*call, "metrics").select("status", "scale").row(0) == ("ok", 0)


def test_a_far_outlier_costs_no_digits():
    def fit(outlier):
        frame = sample().with_columns(y=pl.when(t=0).then(outlier).otherwise("y"))
        return frame.regr.huber("y", FEATURES).inference()

    assert_same(fit(1e15), fit(1e3), 1e-8)


def test_squared_error_metrics_describe_the_residuals():
    fit = contaminated(200).regr.huber("y", FEATURES)
    assert_same(fit.metrics()["r2", "rmse"], fit.score()["r2", "rmse"])


def test_epsilon_is_positive():
    with pytest.raises(ValueError, match="`epsilon`"):
        sample().regr.huber("y", "a", epsilon=0)


@pytest.mark.parametrize("zeros", [0, 0.6])
@pytest.mark.parametrize("size", [6, 10])
def test_tiny_groups_solve_their_equations_in_few_steps(size, zeros):
    frame = contaminated(500 * size).with_columns(g=pl.col("t") // size).sort("g")
    frame = frame.with_columns(pl.col("y") * (np.random.default_rng(0).random(len(frame)) > zeros))
    fit = frame.regr.huber("y", FEATURES, by="g")
    scale, residuals = fit.metrics()["scale"].to_numpy(), fit.residuals()["residual"].to_numpy()
    residuals, limit = residuals.reshape(-1, size), 1.345 * scale[:, None]
    x = np.c_[np.ones(len(frame)), frame[FEATURES]].reshape(-1, size, 4)
    assert_allclose(residuals.clip(-limit, limit)[:, None] @ x, 0, atol=1e-7)
    found = sm.robust.mad(residuals, center=0, axis=1)
    assert_allclose(scale[scale > 0], found[scale > 0], rtol=1e-7)
    assert fit.metrics()["n_iter"].max() < 50


def test_one_of_many_solutions_is_chosen_whatever_the_order():
    frame = contaminated(3000).with_columns(g=pl.col("t") // 12, rare=pl.col("t") % 12 < 2)
    fits = [d.regr.huber("y", "rare", by="g", epsilon=0.1) for d in (frame, frame.sort("c"))]
    assert_same(*(fit.coefficients() for fit in fits), 1e-7)


def test_the_loss_does_not_depend_on_the_unit_of_the_weights():
    frame = contaminated(200)
    small, large = (frame.regr.huber("y", FEATURES, weights=pl.col("w") * s) for s in (1, 1e4))
    assert_allclose(large.score()["loss"], small.score()["loss"])
    assert_allclose(large.cross_validate()["cv_error"], small.cross_validate()["cv_error"])
