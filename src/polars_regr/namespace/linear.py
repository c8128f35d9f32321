"""The signatures of the least-squares models that take no `alpha`."""

from collections.abc import Mapping, Sequence

from polars_regr.arguments import Columns, flag, number, positive_number, whole
from polars_regr.columns.inputs import Column
from polars_regr.core.solvers.gradient_descent import Schedule
from polars_regr.models.gradient_descent import GradientDescent
from polars_regr.models.ols import DEFAULT_MAX_ITER, Ols
from polars_regr.models.shrinkage import BayesianRidge
from polars_regr.namespace.base import Door, ExprDoor, Result, least_rows, on_expression
from polars_regr.namespace.covariance import Cov, as_cov
from polars_regr.results.expr_fit import ExprFit


class LinearModels(Door[Result]):
    def ols(
        self,
        target: Columns,
        features: Columns,
        *,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        cov: Cov = "classical",
        positive: bool = False,
    ) -> Result:
        """Least squares: minimise `Σ w·r²`.

        Args:
            target: The column to explain, or a list of them.
            features: Names, selectors, expressions or bases such as `regr.poly`.
            by: Fit each group of these keys separately.
            weights: Precision weights. Rows with zero weight are left out.
            intercept: Whether to fit a constant term.
            min_samples: Groups with fewer usable rows get no result.
            cov: How to estimate standard errors: "classical", "hc0" to "hc3",
                `regr.cluster(...)` or `regr.hac(...)`.
            positive: Keep every coefficient but the intercept at or above zero.
        """
        model = Ols(
            min_samples=least_rows(min_samples),
            cov=as_cov(cov),
            positive=flag("positive", positive),
        )
        if model.positive and model.cov is not None:
            raise ValueError("a fit with `positive=True` has no standard errors; leave out `cov`")
        return self._fit(model, target, features, by, weights, intercept)

    def bayesian_ridge(
        self,
        target: Columns,
        features: Columns,
        *,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        prior_scale: float | None = None,
        noise_scale: float | None = None,
    ) -> Result:
        """The posterior under a Gaussian prior on the slopes. Other arguments are as in `ols`.

        A scale that is left out is the one that makes the data most probable.

        Args:
            prior_scale: The prior's standard deviation, in the coefficients' own units.
            noise_scale: The noise's standard deviation, for a row of unit weight.
        """
        model = BayesianRidge(
            min_samples=least_rows(min_samples),
            prior_scale=None
            if prior_scale is None
            else positive_number("prior_scale", prior_scale),
            noise_scale=None
            if noise_scale is None
            else positive_number("noise_scale", noise_scale),
        )
        return self._fit(model, target, features, by, weights, intercept)

    def gradient_descent(
        self,
        target: Columns,
        features: Columns,
        *,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        step_size: float | None = None,
        tol: float | None = 1e-10,
        max_iter: int = DEFAULT_MAX_ITER,
        initial: Sequence[float] | Mapping[str, float] | None = None,
        batch_size: int | None = None,
        seed: int = 0,
    ) -> Result:
        """Least squares by gradient descent. Other arguments are as in `ols`.

        Args:
            step_size: Gives the plain update `β ← β − step_size · XᵀW(Xβ − y) / Σw`. By default
                each step and its momentum are chosen to lower the loss most.
            tol: Stop at this gradient, relative to the spread of the terms and the target.
                None takes exactly `max_iter` steps.
            max_iter: The most steps.
            initial: Starting coefficients, intercept first or by name. By default zero.
            batch_size: Estimate each gradient from this many random rows.
            seed: Seeds the choice of those rows.
        """
        schedule = Schedule(
            step_size=None if step_size is None else positive_number("step_size", step_size),
            tol=None if tol is None else number("tol", tol, 0),
            max_iter=whole("max_iter", max_iter),
            batch_size=None if batch_size is None else whole("batch_size", batch_size),
            seed=whole("seed", seed, 0),
        )
        model = GradientDescent(
            schedule=schedule, initial=_initial(initial), min_samples=least_rows(min_samples)
        )
        return self._fit(model, target, features, by, weights, intercept)


class LinearExprModels(ExprDoor):
    ols = on_expression(LinearModels[ExprFit].ols)
    bayesian_ridge = on_expression(LinearModels[ExprFit].bayesian_ridge)
    gradient_descent = on_expression(LinearModels[ExprFit].gradient_descent)


def _initial(
    initial: Sequence[float] | Mapping[str, float] | None,
) -> tuple[float, ...] | dict[str, float] | None:
    if isinstance(initial, Mapping):
        return {name: number("initial", value) for name, value in initial.items()}
    if initial is not None and not hasattr(initial, "__iter__"):
        raise TypeError(f"`initial` must be a list or a dict of numbers, not {initial!r}")
    return None if initial is None else tuple(number("initial", value) for value in initial)
