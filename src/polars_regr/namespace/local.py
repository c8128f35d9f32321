"""Models without a global formula: kernel regression and trees."""

from polars_regr.arguments import Columns, whole
from polars_regr.columns.inputs import Column
from polars_regr.models.tree import Tree
from polars_regr.namespace.base import Door, ExprDoor, Result, least_rows, on_expression
from polars_regr.results.expr_fit import ExprFit


class LocalModels(Door[Result]):
    def tree(
        self,
        target: Columns,
        features: Columns,
        *,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        max_depth: int | None = 6,
        min_leaf: int = 5,
    ) -> Result:
        """A CART regression tree, fitted with the rows in memory. Other arguments are as in `ols`.

        Args:
            max_depth: The most splits between the root and a leaf; None for no limit.
            min_leaf: The fewest rows that a split may leave on either side.
        """
        model = Tree(
            min_samples=least_rows(min_samples),
            max_depth=None if max_depth is None else whole("max_depth", max_depth, 0),
            min_leaf=whole("min_leaf", min_leaf),
        )
        return self._fit(model, target, features, by, weights, intercept)


class LocalExprModels(ExprDoor):
    tree = on_expression(LocalModels[ExprFit].tree)
