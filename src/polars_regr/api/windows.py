"""The signatures of least squares in moving windows."""

from datetime import timedelta
from typing import Generic

from polars_regr.api.base import Result, read_call
from polars_regr.arguments import Columns
from polars_regr.design.layout import Request
from polars_regr.frame.inputs import Column
from polars_regr.models.moving import Expanding, Exponential, Rolling, WindowModel


class WindowModels(Generic[Result]):
    def _open_windows(self, model: WindowModel, request: Request) -> Result:
        raise NotImplementedError

    def rolling_ols(
        self,
        target: Columns,
        features: Columns | None = None,
        *,
        window_size: int | str | timedelta,
        order_by: Columns | None = None,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        alpha: float = 0.0,
    ) -> Result:
        """Least squares for each row, on the usable rows among the last `window_size`.

        Args:
            window_size: A number of rows, or a duration such as "90d" or "1mo". A duration takes
                the times in `(t − window_size, t]`, as Polars' own rolling windows do.
            order_by: What orders the rows; by default their position. Results keep their places.
            min_samples: Windows with fewer usable rows get no result. By default `window_size`
                for a number of rows, else one more than the coefficients.
            alpha: A ridge penalty: minimise `Σ w·r² + alpha·‖β‖²`.

        Other arguments are as in `ols`.
        """
        return self._open_windows(*read_call(Rolling, locals()))

    def expanding_ols(
        self,
        target: Columns,
        features: Columns | None = None,
        *,
        order_by: Columns | None = None,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        alpha: float = 0.0,
    ) -> Result:
        """Least squares for each row, on all rows up to it. Arguments are as in `rolling_ols`."""
        return self._open_windows(*read_call(Expanding, locals()))

    def ewm_ols(
        self,
        target: Columns,
        features: Columns | None = None,
        *,
        half_life: float | str | timedelta,
        order_by: Columns | None = None,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        alpha: float = 0.0,
    ) -> Result:
        """Least squares for each row, on all rows up to it, weighted by `2^(−age / half_life)`.

        Args:
            half_life: A number of rows, or a duration of fixed length such as "30d".

        Other arguments are as in `rolling_ols`.
        """
        return self._open_windows(*read_call(Exponential, locals()))
