"""The rows of an ordinary or a moving-window fit, and what the fit makes of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Input, Reader, Schema, exact, is_rowwise
from polars_regr.columns.keys import key_table, look_up
from polars_regr.core.arrays import Array
from polars_regr.core.status import failed
from polars_regr.engine.batch import Batch
from polars_regr.engine.layout import Layout
from polars_regr.engine.source import ScanSource
from polars_regr.models.inference import Inferential
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.frame_verbs import Data
from polars_regr.results.plots.panels import Panels, RowPick
from polars_regr.results.plots.sampling import slices
from polars_regr.results.printing import headline
from polars_regr.results.row_verbs import Misses, RowVerb
from polars_regr.results.verbs import Interval, augment_verb, predict_verb
from polars_regr.results.windows import verbs as window_verbs
from polars_regr.results.windows.run import WindowRun

CheckData = Callable[[Data | None, Sequence[Input]], Data]

_POINTS = 3000


class Subject:
    """What the charts of rows need of a fit. Targets are given by position."""

    plan: Plan
    keys: pl.DataFrame
    panels: Panels
    title: str
    schema: Schema
    inputs: list[Input]  # what `predictions` and `residuals` read

    weights: Input | None = None
    level: float | None = None  # of intervals, if any were asked for
    band: str | None = None  # the kind of interval that `predictions` gives
    standardised = False
    order: Input | None = None  # the column along which the fit changes
    straight = False  # whether the fit is a line, or its image under a link
    fixed = True  # whether a prediction depends on nothing but `inputs`

    @property
    def binomial(self) -> bool:
        return getattr(self.plan.model, "family", None) == "binomial"

    def predictions(self, target: int, batch: Batch) -> list[Array]:
        """The predictions, then any lower and upper limits."""
        raise NotImplementedError

    def residuals(self, target: int, batch: Batch) -> tuple[Array, Array]:
        """The predictions, and the residuals."""
        prediction = self.predictions(target, batch)[0]
        return prediction, batch.floats(self.plan.layout.targets[target]) - prediction

    def batches(self, more: Sequence[str]) -> Iterator[tuple[Batch, Array]]:
        """The rows of the groups shown, with `more` of the data's columns, and their slots."""
        by, slots = self.plan.layout.by, self.panels.slots(self.keys.height)
        for whole in self._frames(more):
            for frame in slices(whole):
                batch, own = Batch(frame, by), np.zeros(frame.height, np.int32)
                if by:
                    own = slots[look_up(self.keys, key_table([batch.read(key) for key in by]))]
                drawn = own >= 0
                if self.weights is not None:  # a weightless row counts only as a forecast
                    blank = [np.isnan(batch.floats(each)) for each in self.plan.layout.targets]
                    drawn &= (batch.floats(self.weights) > 0) | np.all(blank, axis=0)
                if not drawn.all():
                    batch, own = Batch(frame.filter(drawn), by), own[drawn]
                yield batch, own

    def _frames(self, more: Sequence[str]) -> Iterator[pl.DataFrame]:
        raise NotImplementedError


class FitSubject(Subject):
    def __init__(
        self,
        fitted: Fitted,
        check: CheckData,
        data: Data | None,
        pick: RowPick,
        *,
        interval: Interval | None = None,
        level: float = 0.95,
        standardise: bool = False,
    ) -> None:
        if isinstance(data, str):
            raise TypeError(f"`data` must be a Polars frame; to pick the axis, pass `x={data!r}`")
        self.plan, self.keys, self._fitted = fitted.plan, fitted.keys, fitted
        model, layout = self.plan.model, self.plan.layout
        self.title, self.level = headline(self.plan), level if interval else None
        inferential = isinstance(model, Inferential) and model.has_inference
        if interval == "confidence" and not inferential:
            interval = None
        self._predict = predict_verb("prediction", interval, level)
        self._predict.check(model)
        self.band = interval and f"{level * 100:g}% {interval} interval"
        self.standardised = standardise and inferential and data is None
        self.straight = layout.design.plain and "coefficients" in model.verbs
        self.inputs = self._predict.inputs(self.plan)
        self._read = [*self.inputs, *layout.targets]
        self._data, self._own = check(data, self._read), data is None
        self.schema = self._data.collect_schema()
        # Other data needs no weights, but observed rates would be off without those it has.
        if layout.weights and (data is None or (self.binomial and self._holds(layout.weights))):
            self.weights = layout.weights
            check(data, [self.weights])
            self._read.append(self.weights)
        among, usable = None if data is None else self._groups_of_data(), with_results(fitted)
        self.panels = Panels.of(layout, self.keys, pick, among=among, usable=usable, points=_POINTS)

    def predictions(self, target: int, batch: Batch) -> list[Array]:
        return self._evaluate(self._predict, target, batch)

    def residuals(self, target: int, batch: Batch) -> tuple[Array, Array]:
        columns = self._evaluate(augment_verb("", self.standardised), target, batch)
        return columns[0], columns[3 if self.standardised else 1]

    def _holds(self, source: Input) -> bool:
        """Whether other data can give this input."""
        layout = self.plan.layout
        if not set(roots(layout, source)) <= set(self.schema):
            return False
        expression = layout.computed.get(source.column)
        return expression is None or is_rowwise(expression, self.schema)

    def _groups_of_data(self) -> Array | None:
        if not (layout := self.plan.layout).by:
            return None
        read = Reader(layout.select(self._data.lazy(), layout.by).unique().collect())
        found = np.unique(look_up(self.keys, key_table([read(key) for key in layout.by])))
        return found[np.count_nonzero(found < 0) :]

    def _evaluate(self, verb: RowVerb, target: int, batch: Batch) -> list[Array]:
        fit = self._fitted.targets[target]
        layout = replace(self.plan.layout, targets=(fit.training.lens.target,))
        alone = Fitted(Plan(self.plan.model, layout), (fit,))
        return [column.to_numpy() for column in verb.evaluate(alone, batch, Misses())]

    def _frames(self, more: Sequence[str]) -> Iterator[pl.DataFrame]:
        layout = self.plan.layout
        inputs = layout.inputs if self._own else self._read
        rows = layout.select(self._data, inputs, more, new=not self._own)  # type: ignore[type-var]
        if isinstance(rows, pl.DataFrame):
            return iter([rows])
        source = ScanSource(rows, (), self._fitted.same_rows if self._own else None)
        return source.map(lambda batch: batch.frame, len(inputs) + len(more))


class WindowSubject(Subject):
    """Its predictions are forecasts from the window that ended `horizon` before the row."""

    fixed = False

    def __init__(
        self, run: WindowRun, title: str, horizon: window_verbs.Length, pick: RowPick
    ) -> None:
        self.plan, self.keys, self.title, self._run = run.plan, run.batch.grouping[0], title, run
        self.schema, self.inputs = run.batch.frame.schema, run.layout.predictors
        self.order = run.layout.labels.get("order_by")
        self._verb = window_verbs.Predict("prediction", window_verbs.horizon_of(horizon))
        self._verb.schema(run.plan)
        self.panels = Panels.of(run.layout, self.keys, pick, points=_POINTS)

    def predictions(self, target: int, batch: Batch) -> list[Array]:
        return [batch.frame.get_column(f"__regr_forecast_{target}").to_numpy()]

    def _frames(self, more: Sequence[str]) -> Iterator[pl.DataFrame]:
        run = narrowed(self._run, self.panels)
        forecasts, _ = self._verb.evaluate(run, run.outlook(self._verb.horizon))
        names = dict.fromkeys([*(source.column for source in run.layout.inputs), *more])
        added = [series.alias(f"__regr_forecast_{i}") for i, series in enumerate(forecasts)]
        yield run.batch.frame.select(map(exact, names)).hstack(added)


def roots(layout: Layout, source: Input) -> list[str]:
    """The data's columns that an input is made of."""
    expression = layout.computed.get(source.column)
    return [source.column] if expression is None else expression.meta.root_names()


def narrowed(run: WindowRun, panels: Panels) -> WindowRun:
    """The run of the groups shown, still in the order of their keys."""
    keys, partition = run.batch.grouping
    if len(panels.groups) == keys.height:
        return run
    drawn = (panels.slots(keys.height) >= 0)[partition.codes]
    return WindowRun(run.plan, Batch(run.batch.frame.filter(drawn), run.layout.by))


def with_targets(data: Data | None, layout: Layout) -> Data | None:
    """New data, with nulls for any target that it lacks."""
    if not isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data
    known = {*data.collect_schema(), *layout.computed, *(s.column for s in layout.predictors)}
    absent = [target for target in layout.targets if target.column not in known]
    return data.with_columns(pl.lit(None, target.dtype).alias(target.column) for target in absent)


def with_results(fitted: Fitted) -> Array:
    """Which groups have a result for some target."""
    found: Array = np.logical_or.reduce([~failed(fit.solution.status) for fit in fitted.targets])
    return found
