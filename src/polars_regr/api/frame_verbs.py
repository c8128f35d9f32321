"""The signatures of the verbs that read data, for fits of DataFrames and LazyFrames."""

from collections.abc import Sequence
from typing import Any, overload

import polars as pl

from polars_regr.api.adapters import FrameAdapter, reading_in
from polars_regr.api.verbs import GroupVerbs, Output
from polars_regr.arguments import Columns, Data, text
from polars_regr.frame.inputs import Input
from polars_regr.frame.reach import Row
from polars_regr.models.cross_validation import CrossValidation
from polars_regr.passes.batch import Batch
from polars_regr.passes.source import MemorySource, ScanSource, Source, same_rows_of
from polars_regr.passes.streaming import Frames
from polars_regr.results.fitted import Fitted, Predictor
from polars_regr.results.held_out import FIVE_FOLDS, CrossValidate
from polars_regr.results.inference_verbs import Interval, augment_verb, predict_verb
from polars_regr.results.margins import Margins, Names
from polars_regr.results.reading_verb import ReadingVerb
from polars_regr.results.row_verbs import Residuals
from polars_regr.results.score import Score


class FrameVerbs(FrameAdapter, GroupVerbs[Output]):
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
        """Unweighted errors and losses for each group of the fit, or of `by`; `by=[]` pools."""
        if data is None and by is None and self._data is None and self._fitted().targets[0].source:
            return Score().frame(
                self._fitted()
            )  # the rows of a partitioned fit are with its workers
        return self._score(data, by)

    def cross_validate(self, cv: CrossValidation = FIVE_FOLDS) -> Output:
        """A row per group: the model's own loss on held-out rows, and its standard error.

        Args:
            cv: How to split the rows, from `regr.cv`. Fits of the same input columns get the
                same folds, whatever their bases.
        """
        if self._data is None:
            raise ValueError(
                "`cross_validate` fits the rows again, and a fit that was loaded, updated, merged "
                "or fitted in parts does not hold them; call it on a fit of one frame or scan"
            )
        return self._read(CrossValidate.of(cv), None)  # type: ignore[no-any-return]

    @overload
    def margins(
        self, columns: Names | None = None, *, data: pl.LazyFrame, level: float = ...
    ) -> pl.LazyFrame: ...
    @overload
    def margins(
        self, columns: Names | None, data: pl.LazyFrame, *, level: float = ...
    ) -> pl.LazyFrame: ...
    @overload
    def margins(
        self, columns: Names | None = None, data: pl.DataFrame | None = None, *, level: float = ...
    ) -> Output: ...
    def margins(
        self, columns: Names | None = None, data: Data | None = None, *, level: float = 0.95
    ) -> Any:
        """A row per group and column, or level: the average change in the prediction.

        That is its slope for a number, and for a level its difference from the reference level.

        Args:
            columns: Names of the columns behind the features; by default all of them.
            data: The rows to average over; by default those that were fitted.
            level: The share that the interval covers.
        """
        return self._read(Margins.of(columns, level, own=data is None), data)

    def _read(self, verb: ReadingVerb, data: Data | None) -> Any:
        plan, own = self._plan, data is None
        inputs = plan.layout.inputs if own else plan.layout.predictors
        schema, frame = verb.schema(plan, plan.layout.by), self._checked(data, inputs)
        reading = reading_in(verb, plan, frame, inputs)
        if own and isinstance(frame, pl.DataFrame):  # those rows are computed and grouped already
            fitted = self._fitted()
            held = fitted.own_rows().whole()
            layout = reading.layout
            # What reads other rows is computed again, to check it against the verb's `order_by`.
            rowwise = [s for s in layout.computed_among(inputs) if isinstance(layout.reach(s), Row)]
            more = [source for source in reading.inputs if source not in rowwise]
            batch = Batch(layout.attach(held.frame, more), held.by)
            batch.grouping = held.grouping
            return verb.read(reading, fitted, MemorySource(batch))[0]
        rows = reading.layout.select(frame, reading.inputs, new=not own)  # type: ignore[type-var]
        if isinstance(rows, pl.DataFrame):
            return verb.read(reading, self._fitted(), MemorySource(Batch(rows, plan.layout.by)))[0]

        def produce(columns: list[str] | None) -> Frames:
            fitted = self._fitted() if verb.needs_fit or not self._lazy else None
            same_rows = fitted.same_rows if fitted else same_rows_of(plan.layout)
            source = ScanSource(rows, plan.layout.by, same_rows if own else None)
            yield verb.read(reading, fitted, source)[0]

        return self._delivered(produce, schema, frame, own)

    def _reading(
        self, rows: pl.LazyFrame, keys: Sequence[Input], own: bool
    ) -> tuple[Predictor, Source]:
        fitted = self._fitted()
        return fitted, ScanSource(rows, keys, fitted.same_rows if own else None)
