"""`.regr` on DataFrames and LazyFrames."""

import polars as pl

from polars_regr.columns.inputs import Catalog, describe_in
from polars_regr.columns.text import TextColumnError
from polars_regr.engine.layout import Layout, Request
from polars_regr.engine.source import MemorySource
from polars_regr.models.base import Model
from polars_regr.models.windows import WindowModel
from polars_regr.namespace.models import Models
from polars_regr.namespace.windows import WindowModels
from polars_regr.results.fit import Fit, LazyFit, fit_and_report
from polars_regr.results.fitted import Plan
from polars_regr.results.frame_verbs import Data, with_example
from polars_regr.results.windows.fit import LazyWindowFit, WindowFit


def layout_in(frame: Data, request: Request) -> Layout:
    try:
        return request.resolve(Catalog(describe_in(frame.collect_schema())))
    except TextColumnError as error:
        raise with_example(error, frame) from None


class DataFrameNamespace(Models[Fit], WindowModels[WindowFit]):
    """Models of a DataFrame. Each is fitted at once."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame

    def _open(self, model: Model, request: Request) -> Fit:
        frame = self._frame.clone()  # the fit must not see later in-place edits
        plan = Plan(model, layout_in(frame, request))
        return Fit(fit_and_report(plan, MemorySource.of(frame, plan.layout)), frame)

    def _open_windows(self, model: WindowModel, request: Request) -> WindowFit:
        return WindowFit(Plan(model, layout_in(self._frame, request)), self._frame.clone())


class LazyFrameNamespace(Models[LazyFit], WindowModels[LazyWindowFit]):
    """Models of a LazyFrame. Nothing is read until a result is collected."""

    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame

    def _open(self, model: Model, request: Request) -> LazyFit:
        return LazyFit(Plan(model, layout_in(self._frame, request)), self._frame)

    def _open_windows(self, model: WindowModel, request: Request) -> LazyWindowFit:
        return LazyWindowFit(Plan(model, layout_in(self._frame, request)), self._frame)
