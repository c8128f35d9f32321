"""`.regr` on expressions: the frames' methods and the bases, with the first argument filled in."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import polars as pl

from polars_regr.engine.layout import Request
from polars_regr.models.base import Model
from polars_regr.namespace import bases
from polars_regr.namespace.linear import LinearModels
from polars_regr.results.expr_fit import ExprFit

P = ParamSpec("P")
T = TypeVar("T")


class _ExprDoor(LinearModels[ExprFit]):
    def _open(self, model: Model, request: Request) -> ExprFit:
        if request.by:
            raise TypeError("`by` is for frames; group an expression with `.over` or `group_by`")
        return ExprFit(model, request)


def _method(
    function: Callable[Concatenate[Any, P], T],
) -> Callable[Concatenate["ExprNamespace", P], T]:
    @wraps(function)
    def method(self: "ExprNamespace", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return function(self._expression, *args, **kwargs)

    return method


_door = _ExprDoor()


class ExprNamespace:
    """Models with this expression as their target, and bases of this expression."""

    def __init__(self, expression: pl.Expr) -> None:
        self._expression = expression

    ols = _method(_door.ols)
    ridge = _method(_door.ridge)
    lasso = _method(_door.lasso)
    elastic_net = _method(_door.elastic_net)
    gradient_descent = _method(_door.gradient_descent)

    poly = _method(bases.poly)
    fourier = _method(bases.fourier)
    spline = _method(bases.spline)
    wavelet = _method(bases.wavelet)
    categorical = _method(bases.categorical)
    scale = _method(bases.scale)
    interact = _method(bases.interact)
