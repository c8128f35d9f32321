"""Models without a global formula: kernel regression and trees."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TypeAlias

import numpy as np

from polars_regr.arguments import Columns, choice, duration, positive_number, whole
from polars_regr.columns.inputs import Column
from polars_regr.columns.numbers import UNITS_PER_DAY
from polars_regr.core.solvers.kernel.method import KERNELS
from polars_regr.models.kernel import Bandwidth, Kernel
from polars_regr.models.tree import Tree
from polars_regr.namespace.base import Door, ExprDoor, Result, least_rows, on_expression
from polars_regr.results.expr_fit import ExprFit

Width: TypeAlias = float | str | timedelta


class LocalModels(Door[Result]):
    def kernel(
        self,
        target: Columns,
        features: Columns,
        *,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        bandwidth: Width | Sequence[Width] | None = None,
        degree: int = 1,
        kernel: str = "gaussian",
    ) -> Result:
        """A weighted polynomial fit around each point, in up to three features.

        The fit keeps the rows in memory. Other arguments are as in `ols`.

        Args:
            bandwidth: The Gaussian's standard deviation, or another kernel's half-width, in the
                features' units: one for all, or one for each. A temporal feature takes days or
                a duration. By default, each group's leave-one-out error decides.
            degree: 0 for a local mean, 1 for a line or plane, 2 for a quadratic.
            kernel: "gaussian", "epanechnikov" or "tricube".
        """
        if whole("degree", degree, 0) > 2:
            raise ValueError(f"`degree` must be 0, 1 or 2, not {degree}")
        model = Kernel(
            min_samples=least_rows(min_samples),
            bandwidth=None if bandwidth is None else _widths(bandwidth),
            degree=int(degree),
            kernel=choice("kernel", kernel, KERNELS),
        )
        return self._fit(model, target, features, by, weights, intercept)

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
    kernel = on_expression(LocalModels[ExprFit].kernel)
    tree = on_expression(LocalModels[ExprFit].tree)


def _widths(bandwidth: object) -> tuple[Bandwidth, ...]:
    given = bandwidth if isinstance(bandwidth, list | tuple | np.ndarray) else [bandwidth]
    return tuple(
        Bandwidth(duration("bandwidth", width) / UNITS_PER_DAY["ns"], is_duration=True)
        if isinstance(width, str | timedelta)
        else Bandwidth(positive_number("bandwidth", width), is_duration=False)
        for width in given
    )
