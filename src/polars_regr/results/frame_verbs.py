"""The verbs that read data, for fits of DataFrames and LazyFrames."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, overload

import polars as pl

from polars_regr.arguments import Columns, as_columns, polars_frame, text
from polars_regr.columns.inputs import Catalog, Input, Reader, describe_in, exact
from polars_regr.columns.numbers import to_frame
from polars_regr.columns.text import TextColumnError
from polars_regr.engine.batch import Batch
from polars_regr.engine.layout import Layout, resolve_keys
from polars_regr.engine.source import MemorySource, ScanSource, needed_columns
from polars_regr.engine.streaming import Deferred, scan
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
        layout, verb = self._plan.layout, Score()
        inputs = [*layout.predictors, *layout.targets]
        # Rows in memory are grouped already, and those of a partitioned fit are with its workers.
        own = data is None and by is None and not isinstance(self._data, pl.LazyFrame)
        if own and self._fitted().targets[0].training.source is not None:
            return verb.frame(self._fitted())
        frame = self._checked(data, inputs)
        layout, keys = scoring_keys(layout, frame, by)
        schema = verb.schema(self._plan, keys)
        if isinstance(frame, pl.DataFrame):
            batch = Batch(layout.attach(frame, [*inputs, *keys]), keys)
            return verb.on(self._fitted(), MemorySource(batch), keys)[0]
        needed = needed_columns(frame, layout, [*inputs, *keys])

        def produce(columns: list[str] | None, n_rows: int | None) -> Iterator[pl.DataFrame]:
            yield verb.on(self._fitted(), ScanSource(needed, keys), keys)[0][:n_rows]

        return self._delivered(scan(produce, schema, self._deferred, frame), data)

    def _per_row(self, verb: RowVerb, data: Data | None) -> Data:
        layout, inputs = self._plan.layout, verb.inputs(self._plan)
        frame = self._checked(data, inputs)
        names = verb.names(self._plan, schema := frame.collect_schema())
        if isinstance(frame, pl.DataFrame):
            fitted, misses = self._fitted(), Misses()
            source = fitted.targets[0].training.source
            if data is None and source is not None:
                batch = source.whole()
            else:
                batch = Batch(layout.attach(frame, inputs), layout.by)
            result = frame.hstack(verb.evaluate(fitted, batch, misses))
            misses.warn()
            return result

        def produce(columns: list[str] | None, n_rows: int | None) -> Iterator[pl.DataFrame]:
            fitted, misses = self._fitted(), Misses()
            kept = [name for name in schema if columns is None or name in columns]
            read = list(dict.fromkeys([*kept, *(source.column for source in inputs)]))
            rows = layout.attach(frame, inputs).select(map(exact, read or list(schema)[:1]))
            rows = rows if n_rows is None else rows.head(n_rows)

            def extend(batch: Batch) -> pl.DataFrame:
                own = [batch.frame.get_column(name) for name in kept]
                return to_frame([*own, *verb.evaluate(fitted, batch, misses)])

            source = ScanSource(rows, layout.by)
            yield from source.stream(extend, max(len(read), 1), fitted.keys.height)
            misses.warn()

        extended = scan(produce, {**schema, **floats(*names)}, self._deferred, frame)
        return self._delivered(extended, data)

    def _delivered(self, result: pl.LazyFrame, data: Data | None) -> Data:
        """A collected lazy fit gives DataFrames of its own rows, as any `Fit` does."""
        return result.collect() if data is None and self._deferred is None else result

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
