"""What the least-squares models have in common."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from polars_regr.columns.inputs import Schema
from polars_regr.core.arrays import Array
from polars_regr.core.solution import LinearSolution, Solution
from polars_regr.core.statistics.goodness import goodness
from polars_regr.core.system import System
from polars_regr.engine.training import Training
from polars_regr.models.base import ROW_VERBS, Model, floats

GOODNESS = floats("r2", "adj_r2", "rmse", "sigma", "sigma_ml", "log_likelihood", "aic", "bic")


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquares(Model):
    """A model that is solved from the factor."""

    @property
    def verbs(self) -> frozenset[str]:
        return ROW_VERBS | {"coefficients"}

    @property
    def needs_only_factor(self) -> bool:
        return True

    def fit(self, training: Training) -> Solution:
        return training.solve(self.solve)

    def solve(self, system: System, status: Array) -> LinearSolution:
        raise NotImplementedError

    def metrics_schema(self) -> Schema:
        return {"rank": pl.Int64(), **GOODNESS}

    def metrics(self, training: Training, solution: Solution) -> Mapping[str, Array]:
        assert isinstance(solution, LinearSolution)
        fit = goodness(solution.factor, solution.rss, solution.dof, centred=solution.has_constant())
        return {"rank": solution.rank, **fit, **solution.metrics}
