import polars as pl

import polars_regr as regr
from tests.cases.case import Case

VERBS = ("metrics", "augment", "path")
NOISE = ("error_decomposition",)
GRID = [3, 0.3, 0.03, 0.003]

CASES = {
    "ridge by cv": Case("ridge", {"alpha": "cv", "weights": "w", "standardize": True}, verbs=VERBS),
    "lasso by cv": Case(
        "lasso",
        {"alpha": regr.cv(3, rule="1se")},
        ("a", regr.scale("b"), regr.categorical("label", ["north", "south", "west"])),
        verbs=VERBS,
    ),
    "labelled folds": Case(
        "elastic_net", {"alpha": regr.cv(pl.col("t") % 4, GRID), "positive": True}, verbs=VERBS
    ),
    "noise along a line": Case("ols", {"weights": "w"}, ("a",), verbs=NOISE),
    "noise on a grid": Case(
        "ols", features=(pl.col("a").round(1), pl.col("c").round(1)), verbs=NOISE
    ),
    "noise of replicates": Case("ols", features=(regr.categorical("label"),), verbs=NOISE),
    "forward folds": Case("lasso", {"alpha": regr.cv(3, GRID, order_by="t", gap=2)}, verbs=VERBS),
}
