"""The signatures of the verbs that read data, for fits of DataFrames and LazyFrames."""

from collections.abc import Sequence
from typing import Any, overload

import polars as pl

from polars_regr.api.adapters import FrameAdapter
from polars_regr.api.verbs import GroupVerbs, Output
from polars_regr.arguments import Columns, Data, text
from polars_regr.frame.inputs import Input
from polars_regr.passes.source import ScanSource, Source
from polars_regr.results.fitted import Fitted, Predictor
from polars_regr.results.inference_verbs import Interval, augment_verb, predict_verb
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
        """Unweighted prediction errors for each group of the fit, or of `by`; `by=[]` pools."""
        if data is None and by is None and self._data is None and self._fitted().targets[0].source:
            return Score().frame(
                self._fitted()
            )  # the rows of a partitioned fit are with its workers
        return self._score(data, by)

    def _reading(
        self, rows: pl.LazyFrame, keys: Sequence[Input], own: bool
    ) -> tuple[Predictor, Source]:
        fitted = self._fitted()
        return fitted, ScanSource(rows, keys, fitted.same_rows if own else None)
