import polars as pl

import polars_regr as regr
from tests.cases.case import LINEAR, Case

INFERENCE = (*LINEAR, "inference", "covariance")
REGIONS = ["north", "south", "west"]

CASES = {
    "ols": Case("ols"),
    "inference": Case("ols", {"weights": "w"}, ("a", regr.poly("c", 2)), verbs=INFERENCE),
    "hc3": Case("ols", {"weights": "w", "cov": "hc3"}, verbs=INFERENCE),
    "clusters": Case("ols", {"cov": regr.cluster("label")}, verbs=INFERENCE),
    "hac": Case("ols", {"cov": regr.hac(3, "t")}, verbs=INFERENCE),
    "bayesian": Case("bayesian_ridge", {"weights": "w"}, verbs=INFERENCE),
    "mean": Case("ols", features=()),
    "weighted": Case("ols", {"weights": "w"}),
    "no intercept": Case("ols", {"intercept": False}, ("a", regr.poly("c", 2))),
    "non-negative": Case("ols", {"positive": True}),
    "expressions": Case("ols", features=(pl.col("b").abs().sqrt(), pl.col("a") * pl.col("c"))),
    "poly": Case("ols", {"weights": "w"}, (regr.poly(["a", "b"], 2), regr.poly("c", 3))),
    "fourier": Case("ols", features=("a", regr.fourier("t", 50, 2))),
    "spline": Case("ols", features=(regr.spline("a", df=4), regr.scale("b"))),
    "categorical": Case(
        "ols", features=("a", regr.interact("b", regr.categorical("label", REGIONS)))
    ),
    "ridge": Case("ridge", {"alpha": 3.0, "standardize": True, "weights": "w"}, verbs=INFERENCE),
    "lasso": Case("lasso", {"alpha": 0.1}),
    "wavelet lasso": Case("lasso", {"alpha": 0.05}, ("a", regr.wavelet("c", "db2", 3))),
    "elastic net": Case("elastic_net", {"alpha": 0.1, "positive": True}),
    "descent": Case("gradient_descent", tolerance=1e-7),
    "given step": Case(
        "gradient_descent",
        {"step_size": 0.01, "tol": None, "max_iter": 5},
        verbs=(*LINEAR, "history"),
    ),
    "mini-batch": Case(
        "gradient_descent",
        {"step_size": 0.01, "tol": None, "max_iter": 20, "batch_size": 8, "weights": "w"},
        verbs=(*LINEAR, "history"),
    ),
}
