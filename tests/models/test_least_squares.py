import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import linear_model as sk
from sklearn.preprocessing import StandardScaler

import polars_regr as regr
from tests.support import numbers, sample

TIGHT = {"tol": 1e-14, "max_iter": 1_000_000}
PEERS = {
    "ridge": lambda alpha, **kw: sk.Ridge(alpha, solver="svd", **kw),
    "lasso": lambda alpha, **kw: sk.Lasso(alpha, **TIGHT, **kw),
    "elastic_net": lambda alpha, **kw: sk.ElasticNet(alpha, **TIGHT, **kw),
}


def problem(kind):
    rng = np.random.default_rng(1)
    n, p = (30, 150) if kind == "wide" else (200, 12)
    x = rng.normal(size=(n, p))
    if kind == "correlated":
        x = 0.05 * x + rng.normal(size=(n, 1))
    y = x[:, :4] @ [3, -2, 1, 0.5] + 0.3 * rng.normal(size=n) + 4
    if kind == "unscaled":
        x = (x + 2) * 10.0 ** rng.integers(-3, 4, p)
    w = rng.uniform(0.2, 3, n)
    frame = pl.DataFrame(x).with_columns(y=y, w=w)
    return frame, frame.columns[:p], x, y, w


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weights", [None, "w"])
def test_ols_agrees_with_statsmodels(intercept, weights):
    frame, features, x, y, w = problem("unscaled")
    fit = frame.regr.ols("y", features, weights=weights, intercept=intercept)
    peer = sm.WLS(y, sm.add_constant(x) if intercept else x, w if weights else 1.0).fit(method="qr")
    assert_allclose(numbers(fit.coefficients()), peer.params, rtol=1e-9)
    found = fit.metrics().select("r2", "adj_r2", "sigma", "log_likelihood", "aic", "bic")
    wanted = [peer.rsquared, peer.rsquared_adj, peer.scale**0.5, peer.llf, peer.aic, peer.bic]
    assert_allclose(numbers(found), wanted, rtol=1e-10)


@pytest.mark.parametrize("model", PEERS)
@pytest.mark.parametrize("kind", ["plain", "correlated", "unscaled", "wide"])
@pytest.mark.parametrize(("weighted", "intercept"), [(False, True), (True, True), (True, False)])
def test_penalised_models_agree_with_scikit_learn(model, kind, weighted, intercept):
    frame, features, x, y, w = problem(kind)
    options = {"alpha": 0.02, "weights": "w" if weighted else None, "intercept": intercept}
    found = numbers(getattr(frame.regr, model)("y", features, **options).coefficients())
    peer = PEERS[model](0.02, fit_intercept=intercept).fit(x, y, w if weighted else None)
    assert_allclose(found, [peer.intercept_] * intercept + list(peer.coef_), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("model", PEERS)
def test_standardize(model):
    frame, features, x, y, w = problem("unscaled")
    fit = getattr(frame.regr, model)("y", features, alpha=0.2, weights="w", standardize=True)
    scaler = StandardScaler().fit(x, sample_weight=w)
    peer = PEERS[model](0.2).fit(scaler.transform(x), y, w)
    assert_allclose(numbers(fit.coefficients())[1:], peer.coef_ / scaler.scale_, rtol=1e-7)
    assert_allclose(fit.predict()["prediction"], peer.predict(scaler.transform(x)), rtol=1e-7)


@pytest.mark.parametrize(
    ("model", "options", "peer"),
    [
        ("ols", {}, sk.LinearRegression(positive=True)),
        ("ridge", {"alpha": 20}, sk.ElasticNet(0.1, l1_ratio=1e-12, positive=True, **TIGHT)),
        ("lasso", {"alpha": 0.01}, sk.Lasso(0.01, positive=True, **TIGHT)),
    ],
)
def test_positive(model, options, peer):
    frame, features, x, y, _ = problem("plain")
    fit = getattr(frame.regr, model)("y", features, positive=True, **options)
    peer.fit(x, y)
    assert_allclose(numbers(fit.coefficients()), [peer.intercept_, *peer.coef_], atol=1e-8)


@pytest.mark.parametrize("model", PEERS)
def test_no_penalty_is_ols(model):
    frame, features = sample(), regr.poly("b", 4)
    found = getattr(frame.regr, model)("y", features, alpha=0).coefficients()
    assert found.equals(frame.regr.ols("y", features).coefficients())


@pytest.mark.parametrize("model", PEERS)
def test_penalty_applies_to_the_reported_powers(model):
    frame = sample()
    x = frame["b"].to_numpy()[:, None] ** [1, 2, 3]
    found = getattr(frame.regr, model)("y", regr.poly("b", 3), alpha=0.01).coefficients()
    peer = PEERS[model](0.01).fit(x, frame["y"])
    assert_allclose(numbers(found), [peer.intercept_, *peer.coef_], atol=1e-7)


def test_duplicate_columns_under_a_penalty():
    frame = sample(3000, 20).with_columns(copy="a")
    single = frame.regr.lasso("y", ["a", "b"], alpha=0.1, by="g").coefficients()
    double = frame.regr.lasso("y", ["a", "b", "copy"], alpha=0.1, by="g").coefficients()
    assert_allclose(numbers(double), numbers(single.with_columns(copy=0)), atol=1e-9)
    ridge = frame.regr.ridge("y", ["a", "copy"], alpha=1e-9).coefficients()
    assert ridge["a"][0] == pytest.approx(ridge["copy"][0], rel=1e-5)


def test_iteration_limit_is_reported():
    frame, features, *_ = problem("wide")
    with pytest.raises(regr.FitError, match=r"not_converged.*max_iter"):
        frame.regr.lasso("y", features, alpha=1e-3, max_iter=2)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_very_wide_fits_stay_small():
    script = """
import numpy as np, polars as pl, polars_regr
from sklearn.linear_model import Lasso
rng = np.random.default_rng(0)
x = rng.normal(size=(200, 20_000))
y = x[:, :5].sum(axis=1) + rng.normal(size=200)
frame = pl.DataFrame(x).with_columns(y=y)
features = frame.columns[:-1]
found = frame.regr.lasso("y", features, alpha=0.2).coefficients().row(0)[1:]
np.testing.assert_allclose(found, Lasso(0.2, tol=1e-13, max_iter=10**5).fit(x, y).coef_, atol=1e-8)
frame.regr.ridge("y", features, alpha=1.0)
assert frame.regr.ols("y", features).metrics()["rank"][0] == 200
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) < 1_000_000
