import polars as pl

import polars_regr as regr
from tests.cases.case import LINEAR, Case

INFERENCE = (*LINEAR, "inference", "covariance")
# Each is null, or infinite, wherever `y` is.
OUTCOME = (pl.col("y") * 0 + (pl.col("t") % 7 < 3 + pl.col("a")).cast(pl.Float64)).alias("y")
COUNT = pl.col("y").abs().floor()
AMOUNT = pl.col("y").abs() + 0.1

CASES = {
    "median": Case("quantile"),
    "quantile": Case("quantile", {"q": 0.8, "weights": "w"}, ("a", regr.poly("c", 2))),
    "percentage error": Case("quantile", {"relative": True, "intercept": False}),
    "huber": Case("huber", {"weights": "w"}, verbs=INFERENCE, tolerance=1e-8),
    "logistic": Case("glm", {"family": "binomial"}, target=OUTCOME, verbs=INFERENCE),
    "poisson": Case(
        "glm",
        {"family": "poisson", "offset": pl.col("w").log(), "cov": "hc1"},
        ("a", regr.poly("c", 2)),
        COUNT,
        INFERENCE,
    ),
    "median with errors": Case("quantile", verbs=INFERENCE, tolerance=1e-8),
    "probit": Case(
        "glm",
        {"family": "binomial", "link": "probit", "cov": "hc0"},
        target=OUTCOME,
        verbs=INFERENCE,
    ),
    "negative binomial": Case(
        "glm",
        {"family": "negative_binomial", "cov": "hc1"},
        target=COUNT**2,
        verbs=INFERENCE,
        tolerance=1e-7,
    ),
    "tweedie lasso": Case(
        "glm", {"family": "tweedie", "power": 1.5, "alpha": 0.1, "l1_ratio": 1}, target=COUNT
    ),
    "validated logistic": Case(
        "glm",
        {
            "family": "binomial",
            "alpha": regr.cv(3, [0.1, 0.01]),
            "l1_ratio": 0.5,
            "standardize": True,
        },
        target=OUTCOME,
        verbs=(*LINEAR, "path"),
    ),
    "gamma": Case("glm", {"family": "gamma", "weights": "w", "alpha": 0.1}, target=AMOUNT),
}
