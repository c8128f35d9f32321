"""Models without a global formula: kernel regression and trees."""

from polars_regr.namespace.base import Door, ExprDoor, Result


class LocalModels(Door[Result]):
    pass


class LocalExprModels(ExprDoor):
    pass
