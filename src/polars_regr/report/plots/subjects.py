"""The rows of an ordinary or a moving-window fit, and what the fit makes of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_regr.arguments import Data
from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Input, Reader, Schema, exact, is_rowwise
from polars_regr.frame.keys import key_table, look_up
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.status import failed
from polars_regr.models.inferential import Inferential
from polars_regr.passes.batch import Batch
from polars_regr.passes.source import ScanSource
from polars_regr.report.plots.facets import Facets, RowPick
from polars_regr.report.plots.sampling import slices
from polars_regr.report.printing import headline
from polars_regr.results.fitted import Fitted, Misses, Plan
from polars_regr.results.inference_verbs import Interval, augment_verb, predict_verb
from polars_regr.results.row_verbs import Predict, RowVerb
from polars_regr.results.window_fit import Length, WindowRun, check_horizon, horizon_of
from polars_regr.results.window_targets import MovingFit

CheckData = Callable[[Data | None, Sequence[Input]], Data]

_POINTS = 3000


class Subject:
    """What the charts of rows need of a fit. Targets are given by position."""

    plan: Plan
    keys: pl.DataFrame
    facets: Facets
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
        return self.plan.model.predicts_shares

    def predictions(self, target: int, batch: Batch) -> list[Array]:
        """The predictions, then any lower and upper limits."""
        raise NotImplementedError

    def residuals(self, target: int, batch: Batch) -> tuple[Array, Array]:
        """The predictions, and the residuals."""
        prediction = self.predictions(target, batch)[0]
        return prediction, batch.floats(self.plan.layout.targets[target]) - prediction

    def batches(self, more: Sequence[str]) -> Iterator[tuple[Batch, Array]]:
        """The rows of the groups shown, with `more` of the data's columns, and their slots."""
        by, slots = self.plan.layout.by, self.facets.slots(self.keys.height)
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
        inferential = model.has_inference and not model.absorbed
        if interval == "confidence" and not inferential:
            interval = None
        self._predict = predict_verb("prediction", interval, level)
        self._predict.check(model)
        self.band = interval and f"{level * 100:g}% {interval} interval"
        self.standardised = standardise and inferential and data is None
        self.standardised &= isinstance(model, Inferential) and model.has_influence
        self.straight = layout.design.plain and model.linear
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
        self.facets = Facets.of(layout, self.keys, pick, among=among, usable=usable, points=_POINTS)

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
        layout = replace(self.plan.layout, targets=(fit.target,))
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

    def __init__(self, run: WindowRun, title: str, horizon: Length, pick: RowPick) -> None:
        self.plan, self.keys, self.title, self._run = run.plan, run.batch.grouping[0], title, run
        self.schema, self.inputs = run.batch.frame.schema, run.layout.predictors
        self.order = run.layout.order
        self._horizon = check_horizon(horizon_of(horizon), run.plan)
        self.facets = Facets.of(run.layout, self.keys, pick, points=_POINTS)

    def predictions(self, target: int, batch: Batch) -> list[Array]:
        return [batch.frame.get_column(f"__regr_forecast_{target}").to_numpy()]

    def _frames(self, more: Sequence[str]) -> Iterator[pl.DataFrame]:
        run = narrowed(self._run, self.facets)
        fit = MovingFit(run, self._horizon, warn=lambda _: None)
        forecasts = Predict("prediction").evaluate(fit, run.batch, Misses())
        names = dict.fromkeys([*(source.column for source in run.layout.inputs), *more])
        added = [series.alias(f"__regr_forecast_{i}") for i, series in enumerate(forecasts)]
        yield run.batch.frame.select(map(exact, names)).hstack(added)


def roots(layout: Layout, source: Input) -> list[str]:
    """The data's columns that an input is made of."""
    expression = layout.computed.get(source.column)
    return [source.column] if expression is None else expression.meta.root_names()


def narrowed(run: WindowRun, facets: Facets) -> WindowRun:
    """The run of the groups shown, still in the order of their keys."""
    keys, partition = run.batch.grouping
    if len(facets.groups) == keys.height:
        return run
    drawn = (facets.slots(keys.height) >= 0)[partition.codes]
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
