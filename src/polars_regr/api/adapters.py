"""How any verb runs on a DataFrame, on a LazyFrame and in an expression, for every model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_regr.arguments import Columns, Data, as_columns, polars_frame
from polars_regr.design.layout import Layout, Request, resolve_keys
from polars_regr.errors import WarnOnce
from polars_regr.frame.inputs import Catalog, Input, Reader, Schema, describe_in, reach_in
from polars_regr.frame.numbers import to_frame, to_lists
from polars_regr.frame.reach import Row
from polars_regr.frame.text_columns import TextColumnError
from polars_regr.linalg.arrays import Array
from polars_regr.models.model import Model
from polars_regr.passes.batch import Batch
from polars_regr.passes.expression import Operands, when_resolved, when_typed
from polars_regr.passes.source import MemorySource, Source
from polars_regr.passes.streaming import Deferred, Frames, Producer, scan
from polars_regr.results.fitted import Fitted, Misses, Plan, Predictor
from polars_regr.results.group_verbs import GroupVerb
from polars_regr.results.reading_verb import Reading, ReadingVerb
from polars_regr.results.row_verbs import RowVerb
from polars_regr.results.score import Score

_MORE = "__regr_more_"


class FrameAdapter:
    """`data=None` means the fitted frame. The result is lazy if the fit or the data is."""

    _plan: Plan
    _data: Data | None
    _lazy = False
    _deferred: Deferred[Any] | None = None

    def _fitted(self) -> Predictor:
        raise NotImplementedError

    def _reading(
        self, rows: pl.LazyFrame, keys: Sequence[Input], own: bool
    ) -> tuple[Predictor, Source]:
        """The fit, and `rows` grouped by `keys`. Its `own` rows must be those that were fitted."""
        raise NotImplementedError

    def _per_row(self, verb: RowVerb, data: Data | None) -> Any:
        layout, own = self._plan.layout, data is None
        inputs = layout.inputs if own else verb.inputs(self._plan)
        frame = self._checked(data, inputs)
        added = verb.schema(self._plan, schema := frame.collect_schema())
        if isinstance(frame, pl.DataFrame):
            fitted, misses = self._fitted(), Misses(new=not own)
            if own:
                batch = fitted.own_rows().whole()
            else:
                batch = Batch(layout.attach(frame, inputs, new=True), layout.by)
            result = frame.hstack(verb.evaluate(fitted, batch, misses))
            misses.warn()
            return result

        def produce(columns: list[str] | None) -> Frames:
            kept = [name for name in schema if columns is None or name in columns]
            rows = layout.select(frame, inputs, kept or list(schema)[: not inputs], new=not own)
            (fitted, source), misses = self._reading(rows, layout.by, own), Misses(new=not own)

            def extend(batch: Batch) -> pl.DataFrame:
                given = map(batch.frame.get_column, kept)
                return to_frame([*given, *verb.evaluate(fitted, batch, misses)])

            yield from source.stream(extend, max(len(kept), len(inputs), 1), fitted.keys.height)
            misses.warn()

        return self._delivered(produce, {**schema, **added}, frame, own)

    def _score(self, data: Data | None, by: Columns | None) -> Any:
        layout, own = self._plan.layout, data is None
        inputs, verb = layout.inputs if own else [*layout.predictors, *layout.targets], Score(own)
        frame = self._checked(data, inputs)
        layout, keys = scoring_keys(layout, frame, by)
        schema = verb.schema(self._plan, keys)
        rows = layout.select(frame, [*inputs, *keys], new=not own)  # type: ignore[type-var]
        if isinstance(rows, pl.DataFrame):
            if own and by is None:  # those rows are grouped already
                return verb.evaluate(self._fitted())[0]
            if own:  # a random expression would give other values a second time
                fitted_rows = self._fitted().own_rows().whole().frame
                rows = rows.with_columns(**{s.column: fitted_rows[s.column] for s in inputs})
            return verb.on(self._fitted(), MemorySource(Batch(rows, keys)), keys)[0]

        def produce(columns: list[str] | None) -> Frames:
            yield verb.on(*self._reading(rows, keys, own), keys)[0]

        return self._delivered(produce, schema, frame, own)

    def _delivered(self, produce: Producer, schema: Schema, frame: Data, own: bool) -> Data:
        """A collected lazy fit gives DataFrames of its own rows, as any `Fit` does."""
        if self._lazy:
            return scan(produce, schema, [frame, self._data], self._deferred)
        result = scan(produce, schema, [frame])
        return result.collect() if own else result

    def _checked(self, data: Data | None, inputs: Sequence[Input]) -> Data:
        """The data to use, lazy if the fit is. In new data, `inputs` must keep their meaning."""
        if data is None:
            if self._data is None:
                raise ValueError(
                    "this fit does not hold its rows, since it was loaded, updated, merged or "
                    "fitted in parts; pass `data`"
                )
            return self._data
        data = polars_frame("data", data)
        try:
            self._plan.layout.check(data.collect_schema(), inputs)
        except TextColumnError as error:
            raise with_example(error, data) from None
        return data.lazy() if self._lazy else data


class ExprAdapter:
    """A model of an expression, which is an expression itself only once it has a verb."""

    def __init__(self, model: Model, request: Request) -> None:
        self._model, self._request = model, request

    def _planned(self, layout: Layout) -> Plan:
        return Plan(self._model, layout)

    def _fit_batch(self, plan: Plan, batch: Batch, warn: WarnOnce) -> Any:
        raise NotImplementedError

    def _per_group(self, verb: GroupVerb) -> pl.Expr:
        def build(plan: Plan, fit: Callable[[Batch], Any], operands: Operands) -> pl.Expr:
            return _of_groups(verb, plan, operands, lambda batch: verb.evaluate(fit(batch)))

        verb.check(self._model)
        return self._expression(build).alias(verb.name)

    def _read(self, verb: ReadingVerb) -> pl.Expr:
        def bound(
            plan: Plan, fit: Callable[[Batch], Fitted], own: Operands, given: Catalog
        ) -> pl.Expr:
            reading = verb.reading(plan, plan.layout, Catalog(given.describe, _MORE))

            def evaluate(batch: Batch) -> tuple[pl.DataFrame, Array | None]:
                return verb.read(
                    reading, fit(batch) if verb.needs_fit else None, MemorySource(batch)
                )

            columns = dict(zip(own.names, own.expressions, strict=True))
            if own.keys and not all(isinstance(r, Row) for r in reading.layout.reaches.values()):
                keys = [columns[key.column] for key in own.keys]  # only Polars knows those groups
                return bound(plan, fit, replace(own, keys=()), given).over(keys)
            operands = Operands.of(columns | reading.layout.columns(reading.inputs), own.keys)
            return _of_groups(verb, plan, operands, evaluate)

        def build(plan: Plan, fit: Callable[[Batch], Any], own: Operands) -> pl.Expr:
            if columns := verb.columns():
                return when_typed(columns, partial(bound, plan, fit, own))
            return bound(plan, fit, own, Catalog(describe_in({})))

        verb.check(self._model)
        return self._expression(build).alias(verb.name)

    def _per_row(self, verb: RowVerb, name: str) -> pl.Expr:
        def build(plan: Plan, fit: Callable[[Batch], Any], operands: Operands) -> pl.Expr:
            def compute(batch: Batch) -> pl.Series:
                columns = verb.evaluate(fit(batch), batch, Misses())
                return columns[0] if len(columns) == 1 else to_frame(columns).to_struct()

            first, *others = (schema := verb.schema(plan)).values()
            return operands.per_row_of_group(compute, pl.Struct(schema) if others else first)

        verb.check(self._model)
        return self._expression(build).alias(name)

    def _expression(
        self, build: Callable[[Plan, Callable[[Batch], Any], Operands], pl.Expr]
    ) -> pl.Expr:
        def planned(layout: Layout, operands: Operands) -> pl.Expr:
            plan, warn = self._planned(layout), WarnOnce()
            return build(plan, lambda batch: self._fit_batch(plan, batch, warn), operands)

        return when_resolved(self._request, planned)

    def __repr__(self) -> str:
        kind, name = type(self).__name__, self._model.name
        return f"{kind}: {name}; a verb such as `.residuals()` gives an expression"

    if not TYPE_CHECKING:

        def __iter__(self):  # the first thing that Polars tries on an argument it does not know
            raise TypeError(
                "a model is not yet an expression; choose a result, such as `.residuals()` or "
                "`.coefficients()`"
            )


def _of_groups(
    verb: GroupVerb,
    plan: Plan,
    operands: Operands,
    evaluate: Callable[[Batch], tuple[pl.DataFrame, Array | None]],
) -> pl.Expr:
    def compute(batch: Batch) -> pl.Series:
        frame, sizes = evaluate(batch)
        return frame.to_struct() if sizes is None else to_lists(frame.to_struct(), sizes)

    dtype = pl.Struct(verb.schema(plan, ()))
    several = verb.several_rows or plan.layout.several_targets
    return operands.per_group(compute, pl.List(dtype) if several else dtype)


def reading_in(verb: ReadingVerb, plan: Plan, frame: Data, inputs: Sequence[Input]) -> Reading:
    """What the verb reads of a frame that has `inputs`."""
    describe, layout = describe_in(frame.collect_schema()), plan.layout
    slots = [source.column for source in layout.computed_among(inputs)]
    reaches = {slot: reach_in(layout.computed[slot], describe) for slot in slots}
    return verb.reading(plan, replace(layout, reaches=reaches), Catalog(describe, _MORE))


def with_example(error: TextColumnError, data: Data) -> TextColumnError:
    """The same error, quoting an offending value if the data is in memory."""
    if isinstance(data, pl.DataFrame) and error.source.column in data.columns:
        return TextColumnError.of(error.source, Reader(data)(error.source))
    return error


def scoring_keys(
    layout: Layout, frame: Data, by: Columns | None
) -> tuple[Layout, tuple[Input, ...]]:
    """The keys to score by, with their dtypes in `frame`, and a layout that can compute them."""
    schema = frame.collect_schema()
    if by is None:
        own = [
            replace(k, dtype=schema.get(k.column, k.dtype)) if not k.path else k for k in layout.by
        ]
        return layout, tuple(own)
    catalog = Catalog(describe_in(schema), prefix="__regr_by_")
    keys = resolve_keys(catalog, as_columns("by", by))
    return replace(layout, computed={**layout.computed, **catalog.computed}), keys
