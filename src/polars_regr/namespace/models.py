"""Every model that gives one fit per group."""

from polars_regr.namespace.base import Result
from polars_regr.namespace.costs import CostModels
from polars_regr.namespace.linear import LinearModels
from polars_regr.namespace.local import LocalModels
from polars_regr.namespace.penalised import PenalisedModels


class Models(
    LinearModels[Result], PenalisedModels[Result], CostModels[Result], LocalModels[Result]
):
    pass
