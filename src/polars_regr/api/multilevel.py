"""The signature of the model whose groups inform each other."""

from collections.abc import Sequence
from typing import Literal

from polars_regr.api.base import Namespace, Result
from polars_regr.arguments import Columns
from polars_regr.frame.inputs import Column
from polars_regr.models.mixed import Mixed


class MixedModels(Namespace[Result]):
    """Not offered on expressions, which may see only some of the groups."""

    def mixed(
        self,
        target: Columns,
        features: Columns | None = None,
        *,
        by: Columns,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        varying: str | Sequence[str] | None = None,
        method: Literal["reml", "ml"] = "reml",
    ) -> Result:
        """Each group's coefficients, pulled towards a common mean by as much as the data says.

        This is a linear mixed model with a full covariance. Other arguments are as in `ols`.

        Args:
            by: The groups. Several keys make one group of each combination.
            varying: The names of the features or terms whose coefficients differ between the
                groups, with "intercept" if that does. By default all do.
            method: Maximise the restricted likelihood, or the plain one.
        """
        return self._fit(Mixed, locals())
