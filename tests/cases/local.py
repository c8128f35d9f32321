import polars_regr as regr
from tests.cases.case import Case

ROWS = ("metrics", "predict", "residuals", "augment", "score")
TREE = (*ROWS, "rules", "importances")

CASES = {
    "kernel": Case("kernel", features=("a",), verbs=ROWS),
    "weighted kernel": Case(
        "kernel",
        {"weights": "w", "bandwidth": [2.5, 0.8], "degree": 2, "kernel": "tricube"},
        ("a", "c"),
        verbs=ROWS,
    ),
    "tree": Case("tree", verbs=TREE),
    "weighted tree": Case(
        "tree",
        {"weights": "w", "max_depth": None, "min_leaf": 1},
        ("a", regr.categorical("label"), regr.poly("c", 2)),
        verbs=TREE,
    ),
}
