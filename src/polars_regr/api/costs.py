"""Models that minimise something other than squared error."""

from typing import Literal, TypeAlias

from polars_regr.api.base import Namespace, Result
from polars_regr.api.penalised import Alpha
from polars_regr.api.robust import Absorb, Cov
from polars_regr.arguments import Columns
from polars_regr.frame.inputs import Column
from polars_regr.models.absorbed_glm import AbsorbingGlm
from polars_regr.models.huber import Huber
from polars_regr.models.quantile import Powell, Quantile

FamilyName: TypeAlias = Literal[
    "binomial", "poisson", "quasipoisson", "negative_binomial", "gamma", "tweedie", "gaussian"
]
LinkName: TypeAlias = Literal["identity", "log", "logit", "probit", "cloglog"]


class CostModels(Namespace[Result]):
    def quantile(
        self,
        target: Columns,
        features: Columns | None = None,
        *,
        q: float = 0.5,
        relative: bool = False,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
    ) -> Result:
        """Quantile regression: minimise `Σ w·r·(q − [r < 0])`. Other arguments are as in `ols`.

        The rows are held in memory. Standard errors allow for unequal variances.

        Args:
            q: The share of the target that should lie below the fit. 0.5 gives the median, which
                has the least absolute error.
            relative: Divide each error by `|target|`; with `q=0.5`, minimise percentage error.
        """
        return self._fit(Quantile, {**locals(), "cov": Powell()})

    def huber(
        self,
        target: Columns,
        features: Columns | None = None,
        *,
        epsilon: float = 1.345,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
    ) -> Result:
        """Huber's robust regression, as statsmodels' `RLM`. Other arguments are as in `ols`.

        The rows are held in memory.

        Args:
            epsilon: Errors count as squares up to this many scales, and linearly beyond. The
                scale is the median absolute residual over 0.6745.
        """
        return self._fit(Huber, locals())

    def glm(
        self,
        target: Columns,
        features: Columns | None = None,
        *,
        family: FamilyName,
        link: LinkName | None = None,
        power: float | None = None,
        theta: float | None = None,
        offset: Column | None = None,
        alpha: Alpha = 0.0,
        l1_ratio: float = 0.0,
        standardize: bool = False,
        absorb: Absorb | None = None,
        cov: Cov = "classical",
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
    ) -> Result:
        """A generalised linear model: minimise `deviance / (2 Σw)`, plus any penalty.

        Predictions are means. Other arguments are as in `ols`.

        Args:
            family: "binomial" for outcomes or shares from 0 to 1; "poisson", "quasipoisson" or
                "negative_binomial" for counts; "gamma" for positive amounts; "tweedie" for amounts
                that may be zero; or "gaussian".
            link: By default "logit" for the binomial, "identity" for the Gaussian, and otherwise
                "log". Only the binomial takes "logit", "probit" and "cloglog".
            power: The Tweedie's variance is proportional to this power of the mean; at least 1.
            theta: The negative binomial's variance is `mean + mean² / theta`. None estimates it.
            offset: Added to the linear predictor, such as `pl.col("exposure").log()`.
            alpha: Adds `alpha·(l1_ratio·‖β‖₁ + (1 − l1_ratio)·‖β‖² / 2)`, sparing the intercept.
                `"cv"` or `regr.cv(...)` chooses it for each group, by the held-out deviance.
            l1_ratio: 0 gives a ridge penalty, and 1 the lasso's.
            standardize: Penalise each coefficient times its term's standard deviation.
            absorb: Fixed effects, as in `ols`. They need `alpha=0`, and any `theta` to be given.
        """
        return self._fit(AbsorbingGlm, locals())
