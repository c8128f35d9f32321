"""`.regr` on DataFrames, LazyFrames and expressions."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, overload

import polars as pl

from polars_regr.api import bases
from polars_regr.api.adapters import with_example
from polars_regr.api.base import Namespace, Result
from polars_regr.api.costs import CostModels
from polars_regr.api.expr_fit import ExprFit
from polars_regr.api.fit import Fit, LazyFit, fit_and_report
from polars_regr.api.linear import LinearModels
from polars_regr.api.local import LocalModels
from polars_regr.api.multilevel import MixedModels
from polars_regr.api.penalised import PenalisedModels
from polars_regr.api.window_fits import ExprWindowFit, LazyWindowFit, WindowFit
from polars_regr.api.windows import WindowModels
from polars_regr.arguments import Data
from polars_regr.design.layout import Layout, Request
from polars_regr.frame.inputs import Catalog, describe_in, schema_of
from polars_regr.frame.text_columns import TextColumnError
from polars_regr.models.model import Model
from polars_regr.models.moving import WindowModel
from polars_regr.passes.source import MemorySource
from polars_regr.results.fitted import Plan

P = ParamSpec("P")
T = TypeVar("T")


class Models(
    LinearModels[Result],
    PenalisedModels[Result],
    CostModels[Result],
    LocalModels[Result],
    MixedModels[Result],
):
    """Every model that gives one fit for each group."""


def layout_in(frame: Data, request: Request) -> Layout:
    try:
        return request.resolve(Catalog(describe_in(schema_of(frame))))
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


def on_expression(
    method: Callable[Concatenate[Any, Any, P], T],
) -> Callable[Concatenate["ExprNamespace", P], T]:
    """A frame's model method, with the expression as its target."""

    @wraps(method)
    def filled(self: "ExprNamespace", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if len(args) > 1:
            raise TypeError(
                f"`{method.__name__}` takes its features as one list, and options by name"
            )
        return method(self, self._expression, *args, **kwargs)

    return filled


def _method(
    basis: Callable[Concatenate[Any, P], pl.Expr],
) -> Callable[Concatenate["ExprNamespace", P], pl.Expr]:
    @wraps(basis)
    def method(self: "ExprNamespace", /, *args: P.args, **kwargs: P.kwargs) -> pl.Expr:
        return basis(self._expression, *args, **kwargs)

    return method


def _ungrouped(request: Request) -> Request:
    if request.by:
        raise TypeError("`by` is for frames; group an expression with `.over` or `group_by`")
    return request


class ExprNamespace(Namespace[ExprFit]):
    """Models with this expression as their target, and bases of this expression."""

    def __init__(self, expression: pl.Expr) -> None:
        self._expression = expression

    def _open(self, model: Model, request: Request) -> ExprFit:
        return ExprFit(model, _ungrouped(request))

    def _open_windows(self, model: WindowModel, request: Request) -> ExprWindowFit:
        return ExprWindowFit(model, _ungrouped(request))

    ols = on_expression(Models[ExprFit].ols)
    iv = on_expression(Models[ExprFit].iv)
    bayesian_ridge = on_expression(Models[ExprFit].bayesian_ridge)
    gradient_descent = on_expression(Models[ExprFit].gradient_descent)
    ridge = on_expression(Models[ExprFit].ridge)
    lasso = on_expression(Models[ExprFit].lasso)
    elastic_net = on_expression(Models[ExprFit].elastic_net)
    quantile = on_expression(Models[ExprFit].quantile)
    huber = on_expression(Models[ExprFit].huber)
    glm = on_expression(Models[ExprFit].glm)
    kernel = on_expression(Models[ExprFit].kernel)
    tree = on_expression(Models[ExprFit].tree)
    rolling_ols = on_expression(WindowModels[ExprWindowFit].rolling_ols)
    expanding_ols = on_expression(WindowModels[ExprWindowFit].expanding_ols)
    ewm_ols = on_expression(WindowModels[ExprWindowFit].ewm_ols)

    poly = _method(bases.poly)
    fourier = _method(bases.fourier)
    spline = _method(bases.spline)
    wavelet = _method(bases.wavelet)
    categorical = _method(bases.categorical)
    scale = _method(bases.scale)
    interact = _method(bases.interact)


@overload
def on(subject: pl.DataFrame) -> DataFrameNamespace: ...
@overload
def on(subject: pl.LazyFrame) -> LazyFrameNamespace: ...
@overload
def on(subject: pl.Expr) -> ExprNamespace: ...
def on(subject: object) -> DataFrameNamespace | LazyFrameNamespace | ExprNamespace:
    """`subject.regr`, in a form that type checkers and editors can see."""
    if isinstance(subject, pl.DataFrame):
        return DataFrameNamespace(subject)
    if isinstance(subject, pl.LazyFrame):
        return LazyFrameNamespace(subject)
    if isinstance(subject, pl.Expr):
        return ExprNamespace(subject)
    raise TypeError(f"regr.on takes a Polars DataFrame, LazyFrame or Expr, not {type(subject)}")
