"""Models that minimise something other than squared error."""

from polars_regr.namespace.base import Door, ExprDoor, Result


class CostModels(Door[Result]):
    pass


class CostExprModels(ExprDoor):
    pass
