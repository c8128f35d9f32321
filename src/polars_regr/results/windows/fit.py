"""The window fits of DataFrames and LazyFrames."""

from typing import Any, overload

import polars as pl

from polars_regr.arguments import Columns, text
from polars_regr.columns.inputs import Input, Reader
from polars_regr.columns.numbers import to_frame
from polars_regr.engine.batch import Batch
from polars_regr.engine.source import ScanSource
from polars_regr.engine.streaming import Frames, scan
from polars_regr.errors import warn
from polars_regr.results.fitted import Plan
from polars_regr.results.frame_verbs import Data, checked_data, scoring_keys
from polars_regr.results.plots.accessors import WindowPlots
from polars_regr.results.score import Score
from polars_regr.results.verbs import Output
from polars_regr.results.windows.printing import as_html, as_text, describe
from polars_regr.results.windows.run import Horizon, Outlook, WindowRun
from polars_regr.results.windows.verbs import (
    Augment,
    Forecast,
    Length,
    Predict,
    Residuals,
    Summary,
    WindowVerb,
    WindowVerbs,
    horizon_of,
    scores,
)


class FrameWindowVerbs(WindowVerbs[Output]):
    """Forecasts use the window that ended `horizon` rows, or that long, before the row.

    They never use a row tied with it on `order_by`, unless `horizon` is 0, which is in-sample.
    `data=None` means the fitted frame. Other rows are placed among the fitted ones by `order_by`.
    """

    _plan: Plan
    _data: Data

    @overload
    def predict(
        self, data: pl.LazyFrame, *, name: str = ..., horizon: Length = ...
    ) -> pl.LazyFrame: ...
    @overload
    def predict(
        self, data: pl.DataFrame | None = None, *, name: str = ..., horizon: Length = ...
    ) -> Output: ...
    def predict(
        self, data: Data | None = None, *, name: str = "prediction", horizon: Length = 1
    ) -> Any:
        """The data with a column of forecasts."""
        return self._per_row(Predict(text("name", name), horizon_of(horizon)), data)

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
        return self._per_row(Residuals(text("name", name), horizon_of(horizon)), data)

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
        return self._per_row(Augment(text("prefix", prefix), horizon_of(horizon)), data)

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
        verb = Residuals("residual", horizon_of(horizon))
        verb.schema(self._plan)
        inputs = self._checked(verb, data)
        frame = self._data if data is None else data
        layout, keys = scoring_keys(self._plan.layout, frame, by)
        schema = Score().schema(self._plan, keys)
        frame = layout.select(frame, [*inputs, *keys], new=data is not None)  # type: ignore[type-var]

        def compute(rows: pl.DataFrame) -> pl.DataFrame:
            run, outlook = self._look(rows, verb.horizon, own=data is None)
            grouped = outlook.batch if by is None else Batch(rows, keys)
            table, _, trouble = scores(run, outlook, grouped, keys)
            if trouble:
                warn(trouble)
            return table

        if isinstance(frame, pl.DataFrame) and isinstance(self._data, pl.DataFrame):
            return compute(frame)
        needed = frame.lazy()

        def produce(columns: list[str] | None) -> Frames:
            yield compute(ScanSource(needed, ()).whole().frame)

        return scan(produce, schema, [data, self._data])

    def _summary(self, verb: Summary) -> Any:
        return self._per_row(verb, None)

    def _per_row(self, verb: WindowVerb, data: Data | None) -> Any:
        inputs, layout = self._checked(verb, data), self._plan.layout
        frame = self._data if data is None else data
        added = verb.schema(self._plan, schema := frame.collect_schema())

        def compute(rows: pl.DataFrame) -> list[pl.Series]:
            columns, trouble = verb.evaluate(*self._look(rows, verb.horizon, own=data is None))
            if trouble:
                warn(trouble)
            return columns

        if isinstance(frame, pl.DataFrame) and isinstance(self._data, pl.DataFrame):
            rows = frame if data is None else layout.attach(frame, inputs, new=True)
            return frame.hstack(compute(rows))
        source = frame.lazy()

        # One reading gives both the kept and the fitted columns: a second might order rows anew.
        def produce(columns: list[str] | None) -> Frames:
            kept = [name for name in schema if columns is None or name in columns]
            needed = layout.select(source, inputs, kept, new=data is not None)
            rows = ScanSource(needed, ()).whole().frame
            yield to_frame([*map(rows.get_column, kept), *compute(rows)])

        return scan(produce, {**schema, **added}, [data, self._data])

    def _run(self, rows: pl.DataFrame | None) -> WindowRun:
        """The fitted rows in order. `rows` are those rows, if they have just been read."""
        raise NotImplementedError

    def _look(self, rows: pl.DataFrame, horizon: Horizon, own: bool) -> tuple[WindowRun, Outlook]:
        run = self._run(rows if own else None)
        if own:
            return run, run.outlook(horizon)
        outlook, misses = run.outlook_of(Batch(rows, run.layout.by), horizon)
        misses.warn()
        return run, outlook

    def _checked(self, verb: WindowVerb, data: Data | None) -> list[Input]:
        """What the verb reads of the data, which must mean there what it meant when fitted."""
        layout = self._plan.layout
        if data is None:
            return layout.inputs
        assert isinstance(verb, Forecast)
        order = layout.labels.get("order_by")
        if order is None or not (order.dtype.is_numeric() or order.dtype.is_temporal()):
            raise ValueError(
                "to place `data` among the fitted rows, fit with an `order_by` of times or "
                "numbers; or append the new rows to the fitted frame, with a null target"
            )
        inputs = [*verb.ordinary(verb.naming).inputs(self._plan), order]
        schema = checked_data(layout, data, inputs).collect_schema()
        empty = layout.attach(pl.DataFrame(schema=schema), [*layout.by, order])
        dtype = Reader(empty)(order).dtype
        if dtype != order.dtype and not (dtype.is_integer() and order.dtype.is_integer()):
            raise TypeError(f"{order} is {dtype}, but was {order.dtype} when fitted; cast it")
        return inputs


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
        order = self._plan.layout.labels.get("order_by")
        return None if order is None else self._ordered.batch.read(order).alias(order.name)

    @property
    def plot(self) -> WindowPlots:
        """Altair charts: `coefficients` over time, `fit`, `residuals` and `qq`."""
        return WindowPlots(self._ordered, describe(self._plan))

    def _run(self, rows: pl.DataFrame | None) -> WindowRun:
        return self._ordered

    def __repr__(self) -> str:
        return as_text(self._ordered)

    def _repr_html_(self) -> str:
        return as_html(self._ordered)


class LazyWindowFit(FrameWindowVerbs[pl.LazyFrame]):
    """One fit for each row, made when a result is collected. Its verbs return LazyFrames."""

    _data: pl.LazyFrame

    def __init__(self, plan: Plan, data: pl.LazyFrame) -> None:
        self._plan, self._data = plan, data

    def collect(self) -> WindowFit:
        """Read the rows into memory."""
        return WindowFit(self._plan, self._data.collect())

    def _run(self, rows: pl.DataFrame | None) -> WindowRun:
        layout = self._plan.layout
        if rows is None:
            rows = ScanSource(layout.select(self._data, layout.inputs), ()).whole().frame
        return WindowRun(self._plan, Batch(rows, layout.by))

    def __repr__(self) -> str:
        return f"LazyWindowFit: {describe(self._plan)}; a verb's `.collect()` fits it"
