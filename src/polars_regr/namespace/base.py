"""The step that every model's method ends with."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

import polars as pl

from polars_regr.arguments import Columns, as_column, as_columns, flag, whole
from polars_regr.columns.inputs import Column
from polars_regr.engine.layout import Request
from polars_regr.models.base import Model
from polars_regr.namespace.slips import Explained
from polars_regr.results.expr_fit import ExprFit

Result = TypeVar("Result", covariant=True)
T = TypeVar("T")
P = ParamSpec("P")


class Door(Explained, Generic[Result]):
    """Somewhere a model can be fitted: a frame, a lazy frame or an expression."""

    def _open(self, model: Model, request: Request) -> Result:
        raise NotImplementedError

    def _fit(
        self,
        model: Model,
        target: Columns,
        features: Columns,
        by: Columns | None,
        weights: Column | None,
        intercept: bool,
    ) -> Result:
        return self._open(model, request_for(model, target, features, by, weights, intercept))


class ExprDoor(Door[ExprFit]):
    """Base of the expression namespace, whose methods have their first argument filled in."""

    def __init__(self, expression: pl.Expr) -> None:
        self._expression = expression

    def _open(self, model: Model, request: Request) -> ExprFit:
        refuse_by(request)
        return ExprFit(model, request)


def on_expression(
    method: Callable[Concatenate[Any, Any, P], T],
) -> Callable[Concatenate[ExprDoor, P], T]:
    """A frame's model method, with the expression as its target."""

    @wraps(method)
    def filled(self: ExprDoor, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if len(args) > 1:
            raise TypeError(
                f"`{method.__name__}` takes its features as one list, and options by name"
            )
        return method(self, self._expression, *args, **kwargs)

    return filled


def refuse_by(request: Request) -> None:
    if request.by:
        raise TypeError("`by` is for frames; group an expression with `.over` or `group_by`")


def request_for(
    model: Model,
    target: Columns,
    features: Columns,
    by: Columns | None,
    weights: Column | None,
    intercept: bool,
) -> Request:
    request = Request(
        targets=as_columns("target", target),
        features=as_columns("features", features),
        by=() if by is None else as_columns("by", by),
        weights=None if weights is None else as_column("weights", weights),
        intercept=flag("intercept", intercept),
        centre=model.shift_invariant,
        penalised=model.penalised,
        several_targets=isinstance(target, list | tuple),
        numbers=model.numbers(),
        labels=model.labels(),
    )
    if not request.targets:
        raise ValueError("`target` is empty; name the column to explain")
    if not request.features and not intercept:
        raise ValueError("`features` is empty and `intercept` is False, so there is nothing to fit")
    return request


def least_rows(min_samples: int | None) -> int:
    return 1 if min_samples is None else whole("min_samples", min_samples)
