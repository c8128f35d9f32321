"""Least squares in moving windows."""

from polars_regr.namespace.base import Door, ExprDoor, Result


class WindowModels(Door[Result]):
    pass


class WindowExprModels(ExprDoor):
    pass
