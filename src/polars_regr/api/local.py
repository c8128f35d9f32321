"""Models without a global formula: kernel regression and trees."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TypeAlias

from polars_regr.api.base import Namespace, Result
from polars_regr.arguments import Columns
from polars_regr.frame.inputs import Column
from polars_regr.models.kernel import Kernel
from polars_regr.models.tree import Tree

Width: TypeAlias = float | str | timedelta


class LocalModels(Namespace[Result]):
    def kernel(
        self,
        target: Columns,
        features: Columns | None = None,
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
        return self._fit(Kernel, locals())

    def tree(
        self,
        target: Columns,
        features: Columns | None = None,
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
        return self._fit(Tree, locals())
