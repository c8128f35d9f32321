"""Models that minimise something other than squared error."""

from typing import Literal

from polars_regr.api.base import Namespace, Result
from polars_regr.api.robust import Cov
from polars_regr.arguments import Columns
from polars_regr.frame.inputs import Column
from polars_regr.models.glm import Glm
from polars_regr.models.huber import Huber
from polars_regr.models.quantile import Quantile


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

        The rows are held in memory.

        Args:
            q: The share of the target that should lie below the fit. 0.5 gives the median, which
                has the least absolute error.
            relative: Divide each error by `|target|`; with `q=0.5`, minimise percentage error.
        """
        return self._fit(Quantile, locals())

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
        family: Literal["binomial", "poisson", "gamma"],
        offset: Column | None = None,
        alpha: float = 0.0,
        cov: Cov = "classical",
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
    ) -> Result:
        """A generalised linear model: minimise `deviance / (2 Σw) + alpha·‖β‖² / 2`.

        Predictions are means. Other arguments are as in `ols`.

        Args:
            family: "binomial" (logit link) for outcomes or shares from 0 to 1, "poisson" (log)
                for counts, or "gamma" (log) for positive amounts.
            offset: Added to the linear predictor, such as `pl.col("exposure").log()`.
            alpha: The strength of a ridge penalty, which spares the intercept.
        """
        return self._fit(Glm, locals())
