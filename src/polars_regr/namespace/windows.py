"""The signatures of least squares in moving windows."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Generic

import polars as pl

from polars_regr.arguments import Columns, as_columns, number, positive_number, whole
from polars_regr.columns.inputs import Column, exact
from polars_regr.columns.times import Duration
from polars_regr.engine.layout import Request
from polars_regr.models.windows import Expanding, Exponential, Rolling, WindowModel
from polars_regr.namespace.base import ExprDoor, Result, on_expression, refuse_by, request_for
from polars_regr.results.windows.expr_fit import ExprWindowFit


class WindowModels(Generic[Result]):
    def _open_windows(self, model: WindowModel, request: Request) -> Result:
        raise NotImplementedError

    def rolling_ols(
        self,
        target: Columns,
        features: Columns,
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
        size: int | Duration
        least = _least_rows(min_samples)
        if isinstance(window_size, str | timedelta):
            size = Duration.of("window_size", window_size)
        elif least > (size := whole("window_size", window_size)):
            raise ValueError(f"`min_samples` must be at most `window_size`, {size}, not {least}")
        model = Rolling(
            window_size=size, order_by=_order(order_by), min_samples=least, alpha=_penalty(alpha)
        )
        request = request_for(model, target, features, by, weights, intercept)
        return self._open_windows(model, request)

    def expanding_ols(
        self,
        target: Columns,
        features: Columns,
        *,
        order_by: Columns | None = None,
        by: Columns | None = None,
        weights: Column | None = None,
        intercept: bool = True,
        min_samples: int | None = None,
        alpha: float = 0.0,
    ) -> Result:
        """Least squares for each row, on all rows up to it. Arguments are as in `rolling_ols`."""
        least = _least_rows(min_samples)
        model = Expanding(order_by=_order(order_by), min_samples=least, alpha=_penalty(alpha))
        request = request_for(model, target, features, by, weights, intercept)
        return self._open_windows(model, request)

    def ewm_ols(
        self,
        target: Columns,
        features: Columns,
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
        life: float | Duration
        if isinstance(half_life, str | timedelta):
            life = Duration.of("half_life", half_life)
        else:
            life = positive_number("half_life", half_life)
        least = _least_rows(min_samples)
        model = Exponential(
            half_life=life, order_by=_order(order_by), min_samples=least, alpha=_penalty(alpha)
        )
        request = request_for(model, target, features, by, weights, intercept)
        return self._open_windows(model, request)


class WindowExprModels(ExprDoor):
    def _open_windows(self, model: WindowModel, request: Request) -> ExprWindowFit:
        refuse_by(request)
        return ExprWindowFit(model, request)

    rolling_ols = on_expression(WindowModels[ExprWindowFit].rolling_ols)
    expanding_ols = on_expression(WindowModels[ExprWindowFit].expanding_ols)
    ewm_ols = on_expression(WindowModels[ExprWindowFit].ewm_ols)


def _least_rows(min_samples: int | None) -> int:
    return 0 if min_samples is None else whole("min_samples", min_samples)


def _penalty(alpha: float) -> float:
    return number("alpha", alpha, 0)


def _order(order_by: Columns | None) -> Column | None:
    """One column to sort by. Several make a struct, which sorts by each field in turn."""
    columns: Sequence[Column] = () if order_by is None else as_columns("order_by", order_by)
    if len(columns) < 2:
        return columns[0] if columns else None
    parts = [exact(column) if isinstance(column, str) else column for column in columns]
    complete = pl.all_horizontal(part.is_not_null() for part in parts)
    fields = [part.alias(str(i)) for i, part in enumerate(parts)]
    return pl.when(complete).then(pl.struct(fields)).alias("order_by")
