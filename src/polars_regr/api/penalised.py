"""The signatures of ridge, lasso and elastic net."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Literal, TypeAlias

from polars_regr.api.base import Namespace, Result
from polars_regr.arguments import (
    Columns,
)
from polars_regr.frame.inputs import Column
from polars_regr.models.cross_validation import CrossValidation
from polars_regr.models.elastic_net import ElasticNet, Lasso, Ridge
from polars_regr.models.ols import DEFAULT_MAX_ITER, DEFAULT_TOL

Alpha: TypeAlias = float | Literal["cv"] | CrossValidation


def cv(
    folds: int | Column = 5,
    alphas: Iterable[float] | None = None,
    rule: Literal["min", "1se"] = "min",
    order_by: Column | None = None,
    gap: int | str | timedelta = 0,
    seed: int = 0,
) -> CrossValidation:
    """An `alpha` for ridge, lasso or elastic net that each group chooses by cross-validation.

    Args:
        folds: How many folds, or a column that labels each row's fold.
        alphas: The values to try. By default each group gets 100 that suit its data.
        rule: `"min"` takes the lowest error, and `"1se"` the largest alpha whose error is within
            one standard error of that.
        order_by: Makes the folds stretches of this column, each trained only on earlier rows.
        gap: The rows, or the duration, to leave out before each such fold.
        seed: Picks the random folds.
    """
    return CrossValidation(**locals())


class PenalisedModels(Namespace[Result]):
    def ridge(
        self,
        target: Columns,
        features: Columns | None = None,
        *,
        alpha: Alpha,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        standardize: bool = False,
        positive: bool = False,
    ) -> Result:
        """Ridge regression: minimise `Σ w·r² + alpha·‖β‖²`. Other arguments are as in `ols`.

        Args:
            alpha: The strength of the penalty, which spares the intercept. `"cv"` or
                `regr.cv(...)` chooses it for each group by cross-validation.
            standardize: Penalise each coefficient times its term's standard deviation.
        """
        return self._fit(Ridge, locals())

    def lasso(
        self,
        target: Columns,
        features: Columns | None = None,
        *,
        alpha: Alpha,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        standardize: bool = False,
        positive: bool = False,
        tol: float = DEFAULT_TOL,
        max_iter: int = DEFAULT_MAX_ITER,
    ) -> Result:
        """The lasso: minimise `Σ w·r² / (2 Σw) + alpha·‖β‖₁`. Other arguments are as in `ridge`.

        Args:
            tol: How far a scaled gradient may break the optimality conditions.
            max_iter: The most steps, each of which changes the set of non-zero terms.
        """
        return self._fit(Lasso, locals())

    def elastic_net(
        self,
        target: Columns,
        features: Columns | None = None,
        *,
        alpha: Alpha,
        l1_ratio: float = 0.5,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        standardize: bool = False,
        positive: bool = False,
        tol: float = DEFAULT_TOL,
        max_iter: int = DEFAULT_MAX_ITER,
    ) -> Result:
        """Minimise `Σ w·r² / (2 Σw) + alpha·(l1_ratio·‖β‖₁ + (1 − l1_ratio)·‖β‖² / 2)`.

        Other arguments are as in `lasso`.
        """
        return self._fit(ElasticNet, locals())
