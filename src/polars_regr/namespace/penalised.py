"""The signatures of ridge, lasso and elastic net."""

from polars_regr.arguments import Columns, flag, number, whole
from polars_regr.columns.inputs import Column
from polars_regr.models.ols import DEFAULT_MAX_ITER, DEFAULT_TOL
from polars_regr.models.penalised import ElasticNet, Lasso, Ridge
from polars_regr.namespace.base import Door, ExprDoor, Result, least_rows, on_expression
from polars_regr.results.expr_fit import ExprFit


class PenalisedModels(Door[Result]):
    def ridge(
        self,
        target: Columns,
        features: Columns,
        *,
        alpha: float,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        standardize: bool = False,
        positive: bool = False,
    ) -> Result:
        """Ridge regression: minimise `Σ w·r² + alpha·‖β‖²`. Other arguments are as in `ols`.

        Args:
            alpha: The strength of the penalty, which spares the intercept.
            standardize: Penalise each coefficient times its term's standard deviation.
        """
        model = Ridge(
            alpha=number("alpha", alpha, 0),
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
        alpha: float,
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
            max_iter: The most changes to the set of non-zero terms.
        """
        model = Lasso(
            alpha=number("alpha", alpha, 0),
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
        alpha: float,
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
            alpha=number("alpha", alpha, 0),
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
