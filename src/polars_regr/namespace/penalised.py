"""The signatures of ridge, lasso and elastic net."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Literal, TypeAlias

import polars as pl

from polars_regr.arguments import (
    Columns,
    as_column,
    choice,
    duration,
    flag,
    number,
    positive_number,
    whole,
)
from polars_regr.columns.inputs import Column
from polars_regr.core.selection.folds import MAX_FOLDS
from polars_regr.models.folding import CrossValidation
from polars_regr.models.ols import DEFAULT_MAX_ITER, DEFAULT_TOL
from polars_regr.models.penalised import ElasticNet, Lasso, Ridge
from polars_regr.namespace.base import Door, ExprDoor, Result, least_rows, on_expression
from polars_regr.results.expr_fit import ExprFit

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
    if not isinstance(folds, str | pl.Expr) and (folds := whole("folds", folds, 2)) > MAX_FOLDS:
        raise ValueError(f"`folds` must be at most {MAX_FOLDS:,}, not {folds}")
    if isinstance(gap, str | timedelta):
        gap_rows, gap_time = 0, duration("gap", gap, zero=True)
    else:
        gap_rows, gap_time = whole("gap", gap, 0), 0
    if (gap_rows or gap_time) and order_by is None:
        raise ValueError("`gap` separates folds in time, so it needs `order_by`")
    return CrossValidation(
        folds=folds,
        alphas=None if alphas is None else _grid(alphas),
        rule=choice("rule", rule, ("min", "1se")),
        order_by=None if order_by is None else as_column("order_by", order_by),
        gap_rows=gap_rows,
        gap_time=gap_time,
        seed=whole("seed", seed, 0),
    )


def _grid(alphas: object) -> tuple[float, ...]:
    if isinstance(alphas, str) or not isinstance(alphas, Iterable):
        raise TypeError(f"`alphas` must be a list of numbers, not {alphas!r}")
    if not (grid := {positive_number("alphas", alpha) for alpha in alphas}):
        raise ValueError("`alphas` is empty; list the values to try, or leave it out")
    return tuple(sorted(grid, reverse=True))


def _alpha(alpha: object) -> float | CrossValidation:
    if isinstance(alpha, CrossValidation):
        return alpha
    if isinstance(alpha, str) and alpha == "cv":
        return cv()
    if isinstance(alpha, Iterable):
        raise TypeError(
            f"`alpha` must be a number, 'cv' or `regr.cv(...)`, not {alpha!r}; to try several "
            "values use `regr.cv(alphas=[...])`"
        )
    return number("alpha", alpha, 0)


class PenalisedModels(Door[Result]):
    def ridge(
        self,
        target: Columns,
        features: Columns,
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
        model = Ridge(
            alpha=_alpha(alpha),
            min_samples=least_rows(min_samples),
            standardize=flag("standardize", standardize),
            positive=flag("positive", positive),
        )
        return self._fit(model, target, features, by, weights, intercept)

    def lasso(
        self,
        target: Columns,
        features: Columns,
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
        model = Lasso(
            alpha=_alpha(alpha),
            min_samples=least_rows(min_samples),
            standardize=flag("standardize", standardize),
            positive=flag("positive", positive),
            tol=number("tol", tol, 0),
            max_iter=whole("max_iter", max_iter),
        )
        return self._fit(model, target, features, by, weights, intercept)

    def elastic_net(
        self,
        target: Columns,
        features: Columns,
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
        model = ElasticNet(
            alpha=_alpha(alpha),
            l1_ratio=number("l1_ratio", l1_ratio, 0, 1),
            min_samples=least_rows(min_samples),
            standardize=flag("standardize", standardize),
            positive=flag("positive", positive),
            tol=number("tol", tol, 0),
            max_iter=whole("max_iter", max_iter),
        )
        return self._fit(model, target, features, by, weights, intercept)


class PenalisedExprModels(ExprDoor):
    ridge = on_expression(PenalisedModels[ExprFit].ridge)
    lasso = on_expression(PenalisedModels[ExprFit].lasso)
    elastic_net = on_expression(PenalisedModels[ExprFit].elastic_net)
