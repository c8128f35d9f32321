"""Absorbed effects and instruments."""

import polars as pl

import polars_regr as regr
from tests.cases.case import LINEAR, Case

UNIT, PERIOD = (pl.col("t") % 5).alias("unit"), (pl.col("t") % 3).alias("period")
INFERENCE = (*LINEAR, "inference", "covariance")
VERBS = (*INFERENCE, "effects")
INSTRUMENTED = {"endogenous": "a", "instruments": (pl.col("a").tanh().alias("z"), "b")}

CASES = {
    "one effect": Case("ols", {"absorb": "label", "cov": "hc3"}, verbs=VERBS),
    "three effects": Case(
        "ols",
        {"absorb": ["label", UNIT, PERIOD], "weights": "w", "cov": regr.cluster(UNIT)},
        ("a", regr.poly("c", 2)),
        verbs=VERBS,
    ),
    "iv": Case("iv", {**INSTRUMENTED, "weights": "w"}, ("c",), verbs=(*INFERENCE, "diagnose")),
    "iv with effects": Case(
        "iv",
        {**INSTRUMENTED, "absorb": ["label", PERIOD], "cov": "hc1"},
        ("c",),
        verbs=(*VERBS, "diagnose"),
    ),
    "combined effect": Case(
        "ols",
        {"absorb": [("label", PERIOD)], "cov": regr.hac(20, "t", within="label")},
        verbs=VERBS,
    ),
}
CASES["poisson with effects"] = Case(
    "glm",
    {"family": "poisson", "absorb": ["label", PERIOD], "weights": "w", "cov": regr.cluster(UNIT)},
    ("a", "b"),
    (pl.col("c") * 5).round().alias("count"),
    verbs=VERBS,
    tolerance=1e-8,
)
