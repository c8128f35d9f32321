"""`.regr` on expressions."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate

import polars as pl

from polars_regr.namespace import bases
from polars_regr.namespace.base import ExprDoor, P
from polars_regr.namespace.costs import CostExprModels
from polars_regr.namespace.linear import LinearExprModels
from polars_regr.namespace.local import LocalExprModels
from polars_regr.namespace.penalised import PenalisedExprModels
from polars_regr.namespace.windows import WindowExprModels


def _method(
    basis: Callable[Concatenate[Any, P], pl.Expr],
) -> Callable[Concatenate[ExprDoor, P], pl.Expr]:
    @wraps(basis)
    def method(self: ExprDoor, /, *args: P.args, **kwargs: P.kwargs) -> pl.Expr:
        return basis(self._expression, *args, **kwargs)

    return method


class ExprNamespace(
    LinearExprModels, PenalisedExprModels, CostExprModels, LocalExprModels, WindowExprModels
):
    """Models with this expression as their target, and bases of this expression."""

    poly = _method(bases.poly)
    fourier = _method(bases.fourier)
    spline = _method(bases.spline)
    wavelet = _method(bases.wavelet)
    categorical = _method(bases.categorical)
    scale = _method(bases.scale)
    interact = _method(bases.interact)
