"""The signatures of the least-squares models that take no `alpha`."""

from collections.abc import Mapping, Sequence

from polars_regr.api.base import Namespace, Result
from polars_regr.api.robust import Absorb, Cov
from polars_regr.arguments import Columns
from polars_regr.frame.inputs import Column
from polars_regr.models.gradient_descent import GradientDescent
from polars_regr.models.iv import Iv
from polars_regr.models.ols import DEFAULT_MAX_ITER, Ols
from polars_regr.models.shrinkage import BayesianRidge


class LinearModels(Namespace[Result]):
    def ols(
        self,
        target: Columns,
        features: Columns | None = None,
        *,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        absorb: Absorb | None = None,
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
            absorb: Fixed effects, which take the intercept's place: a list of columns of any
                dtype, in which a tuple stands for the combinations of its columns.
            cov: How to estimate standard errors: "classical", "hc0" to "hc3",
                `regr.cluster(...)` or `regr.hac(...)`.
            positive: Keep every coefficient but the intercept at or above zero.
        """
        return self._fit(Ols, locals())

    def iv(
        self,
        target: Columns,
        features: Columns | None = None,
        *,
        endogenous: Columns | None = None,
        instruments: Columns | None = None,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        absorb: Absorb | None = None,
        cov: Cov = "classical",
    ) -> Result:
        """Two-stage least squares. `diagnose()` has its checks. Other arguments are as in `ols`.

        Args:
            features: The exogenous features, which are their own instruments.
            endogenous: Features that may be correlated with the error. Their terms come first.
            instruments: Features with at least as many terms as those. They move the endogenous
                features, and the target only through them.
        """
        return self._fit(Iv, locals())

    def bayesian_ridge(
        self,
        target: Columns,
        features: Columns | None = None,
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
        return self._fit(BayesianRidge, locals())

    def gradient_descent(
        self,
        target: Columns,
        features: Columns | None = None,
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
        return self._fit(GradientDescent, locals())
