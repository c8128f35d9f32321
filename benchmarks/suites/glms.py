"""Tweedie regression and the logistic lasso, beside glum and scikit-learn.

Each peer gets a NumPy array, and a tolerance at which its coefficients agree with ours.
"""

import numpy as np
import polars as pl
from glum import GeneralizedLinearRegressor, GeneralizedLinearRegressorCV, TweedieDistribution
from sklearn.linear_model import LogisticRegression, TweedieRegressor

import polars_regr as regr


def run(report):
    if report.wants(name := "Tweedie, 1M x 20"):
        tweedie(report, name)
    if report.wants(name := "logistic lasso, 500k x 40, one alpha"):
        lasso(report, name)
    if report.wants(name := "logistic lasso, 500k x 40, 5 folds x 20 alphas"):
        validated_lasso(report, name)


def features(n_rows, width):
    """Correlated columns, and a predictor that uses a quarter of them."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, width)) + 0.5 * rng.normal(size=(n_rows, 1))
    return rng, x, x @ (rng.normal(size=width) * (np.arange(width) % 4 == 0))


def ours(x, y, **options):
    frame = pl.DataFrame(x).with_columns(y=y)
    names = frame.columns[:-1]
    if "alphas" in options:
        frame = frame.with_columns(fold=pl.int_range(pl.len()) * 5 // pl.len())
        options["alpha"] = regr.cv("fold", options.pop("alphas"))
    return lambda: frame.regr.glm("y", names, **options).coefficients(), np.asarray


def peer(model, x, y):
    return lambda: model.fit(x, y), lambda fit: np.r_[fit.intercept_, fit.coef_.ravel()]


def tweedie(report, name):
    rng, x, eta = features(1_000_000, 20)
    y = rng.gamma(rng.poisson(np.exp(eta / 4 - 1)), np.exp(eta / 4))
    rivals = {
        "glum": GeneralizedLinearRegressor(family=TweedieDistribution(1.5), alpha=0),
        "scikit-learn": TweedieRegressor(power=1.5, alpha=0),
        "scikit-learn, Newton": TweedieRegressor(power=1.5, alpha=0, solver="newton-cholesky"),
    }
    rivals = {who: peer(model, x, y) for who, model in rivals.items()}
    report.race(name, ours(x, y, family="tweedie", power=1.5), rivals, 1e-3)


def outcomes():
    rng, x, eta = features(500_000, 40)
    return x, (eta / 2 - 1 + rng.logistic(size=len(x)) > 0).astype(np.float64)


def lasso(report, name, alpha=1e-3):
    x, y = outcomes()
    rivals = {
        "glum": GeneralizedLinearRegressor(family="binomial", alpha=alpha, l1_ratio=1),
        "scikit-learn": LogisticRegression(C=1 / (alpha * len(y)), l1_ratio=1, solver="liblinear"),
    }
    rivals = {who: peer(model, x, y) for who, model in rivals.items()}
    report.race(name, ours(x, y, family="binomial", alpha=alpha, l1_ratio=1), rivals, 1e-3)


def validated_lasso(report, name):
    """scikit-learn is left out: its hundred fits take minutes."""
    (x, y), alphas = outcomes(), np.geomspace(0.1, 1e-4, 20)
    glum = GeneralizedLinearRegressorCV(family="binomial", alphas=alphas, l1_ratio=1, cv=5)
    found = ours(x, y, family="binomial", alphas=alphas, l1_ratio=1)
    report.race(name, found, {"glum": peer(glum, x, y)}, 1e-3)
