"""The verbs that read data, for fits of DataFrames and LazyFrames."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias, overload

import polars as pl

from polars_regr.arguments import Columns, as_columns, polars_frame, text
from polars_regr.columns.inputs import Catalog, Input, Reader, Schema, describe_in
from polars_regr.columns.numbers import to_frame
from polars_regr.columns.text import TextColumnError
from polars_regr.engine.batch import Batch
from polars_regr.engine.layout import Layout, resolve_keys
from polars_regr.engine.source import MemorySource, ScanSource
from polars_regr.engine.streaming import Deferred, Frames, Producer, scan
from polars_regr.models.base import floats
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.row_verbs import Misses, Residuals, RowVerb
from polars_regr.results.score import Score
from polars_regr.results.verbs import GroupVerbs, Interval, Output, augment_verb, predict_verb

Data: TypeAlias = pl.DataFrame | pl.LazyFrame


class FrameVerbs(GroupVerbs[Output]):
    """`data=None` means the fitted frame. The result is lazy if the fit or the data is."""

    _plan: Plan
    _data: Data | None
    _deferred: Deferred[Fitted] | None = None

    def _fitted(self) -> Fitted:
        raise NotImplementedError

    @overload
    def predict(
        self,
        data: pl.LazyFrame,
        *,
        name: str = ...,
        interval: Interval | None = None,
        level: float = ...,
    ) -> pl.LazyFrame: ...
    @overload
    def predict(
        self,
        data: pl.DataFrame | None = None,
        *,
        name: str = ...,
        interval: Interval | None = None,
        level: float = ...,
    ) -> Output: ...
    def predict(
        self,
        data: Data | None = None,
        *,
        name: str = "prediction",
        interval: Interval | None = None,
        level: float = 0.95,
    ) -> Any:
        """The data with a column of predictions. New data needs only the features and keys.

        Args:
            interval: Also add the limits `prediction_low` and `prediction_high`, of the mean
                ("confidence") or of a new row ("prediction", which needs any weights).
            level: The share that the interval covers.
        """
        return self._per_row(predict_verb(name, interval, level), data)

    @overload
    def residuals(self, data: pl.LazyFrame, *, name: str = ...) -> pl.LazyFrame: ...
    @overload
    def residuals(self, data: pl.DataFrame | None = None, *, name: str = ...) -> Output: ...
    def residuals(self, data: Data | None = None, *, name: str = "residual") -> Any:
        """The data with a column of target minus prediction."""
        return self._per_row(Residuals(text("name", name)), data)

    @overload
    def augment(
        self, data: pl.LazyFrame, *, prefix: str = ..., diagnostics: bool = False
    ) -> pl.LazyFrame: ...
    @overload
    def augment(
        self, data: pl.DataFrame | None = None, *, prefix: str = ..., diagnostics: bool = False
    ) -> Output: ...
    def augment(
        self, data: Data | None = None, *, prefix: str = "", diagnostics: bool = False
    ) -> Any:
        """The data with `prediction` and `residual`.

        Args:
            diagnostics: Also add `leverage`, `std_residual`, `cooks_distance` and `loo_residual`,
                which describe the rows that were fitted.
        """
        return self._per_row(augment_verb(prefix, diagnostics), data)

    @overload
    def score(self, data: pl.LazyFrame, *, by: Columns | None = None) -> pl.LazyFrame: ...
    @overload
    def score(self, data: pl.DataFrame | None = None, *, by: Columns | None = None) -> Output: ...
    def score(self, data: Data | None = None, *, by: Columns | None = None) -> Any:
        """Unweighted prediction errors for each group of the fit, or of `by`; `by=[]` pools."""
        layout, own = self._plan.layout, data is None
        inputs, verb = layout.inputs if own else [*layout.predictors, *layout.targets], Score(own)
        # Rows in memory are grouped already, and those of a partitioned fit are with its workers.
        at_hand = own and not isinstance(self._data, pl.LazyFrame)
        if at_hand and by is None and self._fitted().targets[0].training.source is not None:
            return verb.frame(self._fitted())
        frame = self._checked(data, inputs)
        layout, keys = scoring_keys(layout, frame, by)
        schema = verb.schema(self._plan, keys)
        rows = layout.select(frame, [*inputs, *keys], new=not own)  # type: ignore[type-var]
        if isinstance(rows, pl.DataFrame):
            if own:  # a random expression would give other values a second time
                fitted_rows = self._fitted().targets[0].training.whole().batch.frame
                rows = rows.with_columns(**{s.column: fitted_rows[s.column] for s in inputs})
            return verb.on(self._fitted(), MemorySource(Batch(rows, keys)), keys)[0]

        def produce(columns: list[str] | None) -> Frames:
            fitted = self._fitted()
            source = ScanSource(rows, keys, fitted.same_rows if own else None)
            yield verb.on(fitted, source, keys)[0]

        return self._delivered(produce, schema, frame, own)

    def _per_row(self, verb: RowVerb, data: Data | None) -> Data:
        layout, own = self._plan.layout, data is None
        inputs = layout.inputs if own else verb.inputs(self._plan)
        frame = self._checked(data, inputs)
        names = verb.names(self._plan, schema := frame.collect_schema())

        def evaluate(fitted: Fitted, batch: Batch, misses: Misses) -> list[pl.Series]:
            if not own:
                misses.count_in_new(batch, layout, inputs)
            return verb.evaluate(fitted, batch, misses)

        if isinstance(frame, pl.DataFrame):
            fitted, misses = self._fitted(), Misses()
            if own:
                batch = fitted.targets[0].training.rows_source().whole()
            else:
                batch = Batch(layout.attach(frame, inputs, new=True), layout.by)
            result = frame.hstack(evaluate(fitted, batch, misses))
            misses.warn()
            return result

        def produce(columns: list[str] | None) -> Frames:
            fitted, misses = self._fitted(), Misses()
            kept = [name for name in schema if columns is None or name in columns]
            rows = layout.select(frame, inputs, kept or list(schema)[: not inputs], new=not own)

            def extend(batch: Batch) -> pl.DataFrame:
                given = map(batch.frame.get_column, kept)
                return to_frame([*given, *evaluate(fitted, batch, misses)])

            source = ScanSource(rows, layout.by, fitted.same_rows if own else None)
            yield from source.stream(extend, max(len(kept), len(inputs), 1), fitted.keys.height)
            misses.warn()

        return self._delivered(produce, {**schema, **floats(*names)}, frame, own)

    def _delivered(self, produce: Producer, schema: Schema, frame: Data, own: bool) -> Data:
        """A collected lazy fit gives DataFrames of its own rows, as any `Fit` does."""
        if self._deferred is not None:
            return scan(produce, schema, [frame, self._data], self._deferred)
        result = scan(produce, schema, [frame])
        return result.collect() if own else result

    def _checked(self, data: Data | None, inputs: Sequence[Input]) -> Data:
        """The data to use, lazy if the fit is."""
        if data is None:
            if self._data is None:
                raise ValueError(
                    "this fit does not hold its rows, since it was loaded, updated, merged or "
                    "fitted in parts; pass `data`"
                )
            return self._data
        data = checked_data(self._plan.layout, data, inputs)
        return data if self._deferred is None else data.lazy()


def checked_data(layout: Layout, data: Data, inputs: Sequence[Input]) -> Data:
    """New data, in which `inputs` must mean what they meant when fitted."""
    data = polars_frame("data", data)
    try:
        layout.check(data.collect_schema(), inputs)
    except TextColumnError as error:
        raise with_example(error, data) from None
    return data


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
