"""The fits of moving windows, for DataFrames, LazyFrames and expressions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, overload

import polars as pl

from polars_regr.api.adapters import ExprAdapter, FrameAdapter
from polars_regr.api.verbs import Output
from polars_regr.arguments import Columns, Data, share, text
from polars_regr.design.layout import Layout
from polars_regr.errors import WarnOnce
from polars_regr.frame.inputs import Input, Reader
from polars_regr.frame.numbers import to_frame
from polars_regr.passes.batch import Batch
from polars_regr.passes.source import MemorySource, ScanSource, Source
from polars_regr.report.plots.accessors import WindowPlots
from polars_regr.report.window_printing import as_html, as_text, describe
from polars_regr.results.fitted import Plan, Predictor
from polars_regr.results.inference_verbs import Interval
from polars_regr.results.row_verbs import Augment, Residuals
from polars_regr.results.score import Score
from polars_regr.results.window_fit import Horizon, Length, WindowRun, check_horizon, horizon_of
from polars_regr.results.window_targets import MovingFit
from polars_regr.results.window_verbs import (
    WindowCoefficients,
    WindowInference,
    WindowMetrics,
    WindowVerb,
    forecast_verb,
)

_WAYS_OUT = {
    "save": "it holds only its rows, and each verb solves the windows anew; write out a result, "
    "such as `coefficients()`, or fit the last window's rows with `ols`, which can be saved",
    "update": "append the new rows to the frame and fit again, or forecast them with `predict`",
    "plot": "charts need the window fit of a DataFrame; use `.collect().plot` on a lazy one",
    "cross_validate": "its forecasts are out of sample already; use `score()`",
    "covariance": "`inference()` has each window's standard errors",
    **dict.fromkeys(["over", "alias"], "first choose a result, as in `.residuals().over(...)`"),
}


class WindowVerbs(Generic[Output]):
    """The verbs that describe each row's own window, shared by the three interfaces."""

    _horizon: Horizon = 0

    def _at(self, horizon: Length) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _horizon=horizon_of(horizon))
        return other

    def _per_window(self, verb: WindowVerb) -> Output:
        raise NotImplementedError

    def coefficients(self, *, prefix: str = "") -> Output:
        """A struct for each row: `intercept`, then a field per term. Null where not identified.

        Args:
            prefix: Goes before each field's name, so that the struct can be unnested beside the
                features.
        """
        return self._per_window(WindowCoefficients(text("prefix", prefix)))

    def metrics(self) -> Output:
        """A struct for each row: its window's `status`, row counts, and measures of fit."""
        return self._per_window(WindowMetrics())

    def inference(self, level: float = 0.95) -> Output:
        """A struct for each row of `estimate`, `std_error` and the tests, each a struct by term."""
        return self._per_window(WindowInference(share("level", level)))

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            verbs = "coefficients, metrics, inference, predict, residuals, augment and score"
            way_out = _WAYS_OUT.get(name, f"its verbs are {verbs}")
            raise AttributeError(f"a window fit has no {name!r}: {way_out}", name=name, obj=self)


class FrameWindowVerbs(FrameAdapter, WindowVerbs[Output]):
    """Forecasts use the window that ended `horizon` rows, or that long, before the row.

    They never use a row tied with it on `order_by`, unless `horizon` is 0, which is in-sample.
    `data=None` means the fitted frame. Other rows are placed among the fitted ones by `order_by`.
    """

    _data: Data

    @overload
    def predict(
        self,
        data: pl.LazyFrame,
        *,
        name: str = ...,
        horizon: Length = ...,
        interval: Interval | None = None,
        level: float = ...,
    ) -> pl.LazyFrame: ...
    @overload
    def predict(
        self,
        data: pl.DataFrame | None = None,
        *,
        name: str = ...,
        horizon: Length = ...,
        interval: Interval | None = None,
        level: float = ...,
    ) -> Output: ...
    def predict(
        self,
        data: Data | None = None,
        *,
        name: str = "prediction",
        horizon: Length = 1,
        interval: Interval | None = None,
        level: float = 0.95,
    ) -> Any:
        """The data with a column of forecasts.

        Args:
            interval: Also add the limits `prediction_low` and `prediction_high`, of the mean
                ("confidence") or of a new row ("prediction", which needs any weights).
            level: The share that the interval covers.
        """
        return self._at(horizon)._per_row(forecast_verb(name, interval, level), data)

    @overload
    def residuals(
        self, data: pl.LazyFrame, *, name: str = ..., horizon: Length = ...
    ) -> pl.LazyFrame: ...
    @overload
    def residuals(
        self, data: pl.DataFrame | None = None, *, name: str = ..., horizon: Length = ...
    ) -> Output: ...
    def residuals(
        self, data: Data | None = None, *, name: str = "residual", horizon: Length = 1
    ) -> Any:
        """The data with a column of target minus forecast."""
        return self._at(horizon)._per_row(Residuals(text("name", name)), data)

    @overload
    def augment(
        self, data: pl.LazyFrame, *, prefix: str = ..., horizon: Length = ...
    ) -> pl.LazyFrame: ...
    @overload
    def augment(
        self, data: pl.DataFrame | None = None, *, prefix: str = ..., horizon: Length = ...
    ) -> Output: ...
    def augment(self, data: Data | None = None, *, prefix: str = "", horizon: Length = 1) -> Any:
        """The data with the forecast as `prediction`, and its `residual`."""
        return self._at(horizon)._per_row(Augment(text("prefix", prefix)), data)

    @overload
    def score(
        self, data: pl.LazyFrame, *, by: Columns | None = ..., horizon: Length = ...
    ) -> pl.LazyFrame: ...
    @overload
    def score(
        self, data: pl.DataFrame | None = None, *, by: Columns | None = ..., horizon: Length = ...
    ) -> Output: ...
    def score(
        self, data: Data | None = None, *, by: Columns | None = None, horizon: Length = 1
    ) -> Any:
        """Unweighted forecast errors for each group of the fit, or of `by`; `by=[]` pools."""
        return self._at(horizon)._score(data, by)

    def _per_window(self, verb: WindowVerb) -> Any:
        return self._per_row(verb, None)

    def _reading(
        self, rows: pl.LazyFrame, keys: Sequence[Input], own: bool
    ) -> tuple[Predictor, Source]:
        # One reading gives both the kept and the fitted columns: a second might order rows anew.
        batch, by = ScanSource(rows, keys).whole(), self._plan.layout.by
        if not own:
            return self._fitted(), MemorySource(batch)
        run = WindowRun(self._plan, batch if keys == by else Batch(batch.frame, by))
        return MovingFit(run, self._horizon), MemorySource(batch)

    def _checked(self, data: Data | None, inputs: Sequence[Input]) -> Data:
        layout, order = self._plan.layout, self._plan.layout.order
        check_horizon(self._horizon, self._plan)
        if data is None:
            return self._data
        if order is None or not (order.dtype.is_numeric() or order.dtype.is_temporal()):
            raise ValueError(
                "to place `data` among the fitted rows, fit with an `order_by` of times or "
                "numbers; or append the new rows to the fitted frame, with a null target"
            )
        data = super()._checked(data, inputs)
        empty = layout.attach(pl.DataFrame(schema=data.collect_schema()), [*layout.by, order])
        dtype = Reader(empty)(order).dtype
        if dtype != order.dtype and not (dtype.is_integer() and order.dtype.is_integer()):
            raise TypeError(f"{order} is {dtype}, but was {order.dtype} when fitted; cast it")
        return data


class WindowFit(FrameWindowVerbs[pl.DataFrame]):
    """One fit for each row. Each verb solves the windows for what it reports."""

    _data: pl.DataFrame

    def __init__(self, plan: Plan, data: pl.DataFrame) -> None:
        self._plan, self._data, layout = plan, data, plan.layout
        self._ordered = WindowRun(plan, Batch(layout.attach(data, layout.inputs), layout.by))
        self._ordered.check()

    @property
    def data(self) -> pl.DataFrame:
        """The fitted frame."""
        return self._data.clone()

    @property
    def keys(self) -> pl.DataFrame:
        """Each row's values of `by`."""
        read, by = self._ordered.batch.read, self._plan.layout.by
        return to_frame([read(key).alias(key.name) for key in by], self._data.height)

    @property
    def order(self) -> pl.Series | None:
        """Each row's value of `order_by`, if that was given."""
        order = self._plan.layout.order
        return None if order is None else self._ordered.batch.read(order).alias(order.name)

    @property
    def plot(self) -> WindowPlots:
        """Altair charts: `coefficients` over time, `fit`, `residuals` and `qq`."""
        return WindowPlots(self._ordered, describe(self._plan))

    def _fitted(self) -> Predictor:
        return MovingFit(self._ordered, self._horizon)

    def __repr__(self) -> str:
        return as_text(self._ordered)

    def _repr_html_(self) -> str:
        return as_html(self._ordered)


class LazyWindowFit(FrameWindowVerbs[pl.LazyFrame]):
    """One fit for each row, made when a result is collected. Its verbs return LazyFrames."""

    _data: pl.LazyFrame
    _lazy = True

    def __init__(self, plan: Plan, data: pl.LazyFrame) -> None:
        self._plan, self._data = plan, data

    def collect(self) -> WindowFit:
        """Read the rows into memory."""
        return WindowFit(self._plan, self._data.collect())

    def _fitted(self) -> Predictor:
        layout = self._plan.layout
        batch = ScanSource(layout.select(self._data, layout.inputs), layout.by).whole()
        return MovingFit(WindowRun(self._plan, batch), self._horizon)

    def __repr__(self) -> str:
        return f"LazyWindowFit: {describe(self._plan)}; a verb's `.collect()` fits it"


class ExprWindowFit(ExprAdapter, WindowVerbs[pl.Expr]):
    """One fit for each row, within each group of `.over` or `group_by`.

    Forecasts use the window that ended `horizon` rows, or that long, before the row. They never
    use a row tied with it on `order_by`, unless `horizon` is 0, which is in-sample.
    """

    def predict(
        self,
        *,
        name: str = "prediction",
        horizon: Length = 1,
        interval: Interval | None = None,
        level: float = 0.95,
    ) -> pl.Expr:
        """Each row's forecast; with `interval`, a struct that also has its limits."""
        return self._at(horizon)._per_row(forecast_verb(name, interval, level), name)

    def residuals(self, *, name: str = "residual", horizon: Length = 1) -> pl.Expr:
        """Each row's target minus its forecast."""
        return self._at(horizon)._per_row(Residuals(text("name", name)), name)

    def augment(self, *, prefix: str = "", horizon: Length = 1) -> pl.Expr:
        """A struct of each row's forecast, as `prediction`, and its `residual`."""
        return self._at(horizon)._per_row(Augment(text("prefix", prefix)), "augment")

    def score(self, *, horizon: Length = 1) -> pl.Expr:
        """A struct of each group's unweighted forecast errors."""
        return self._at(horizon)._per_group(Score())

    def _per_window(self, verb: WindowVerb) -> pl.Expr:
        return self._per_row(verb, verb.name)

    def _planned(self, layout: Layout) -> Plan:
        check_horizon(self._horizon, plan := super()._planned(layout))
        return plan

    def _fit_batch(self, plan: Plan, batch: Batch, warn: WarnOnce) -> MovingFit:
        return MovingFit(WindowRun(plan, batch, has_all_groups=False), self._horizon, warn)
