import polars_regr as regr
from tests.cases.case import Case

ROWS = ("metrics", "predict", "residuals", "augment", "score")
TREE = (*ROWS, "rules", "importances")

CASES = {
    "tree": Case("tree", verbs=TREE),
    "weighted tree": Case(
        "tree",
        {"weights": "w", "max_depth": None, "min_leaf": 1},
        ("a", regr.categorical("label"), regr.poly("c", 2)),
        verbs=TREE,
    ),
}
