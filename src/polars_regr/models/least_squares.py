"""What the least-squares models have in common."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Schema
from polars_regr.inference.goodness import goodness
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.solution import LinearSolution, Solution
from polars_regr.linalg.system import System
from polars_regr.models.model import Model, TargetFit, floats
from polars_regr.passes.training import Training

GOODNESS = floats("r2", "adj_r2", "rmse", "sigma", "sigma_ml", "log_likelihood", "aic", "bic")


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquares(Model):
    """A model that is solved from the summary."""

    linear = True

    @property
    def needs_only_summary(self) -> bool:
        return True

    def fit(self, training: Training) -> Solution:
        return training.solve(self.solve)

    def solve(self, system: System, status: Array) -> LinearSolution:
        raise NotImplementedError

    def metrics_schema(self, layout: Layout) -> Schema:
        return {"rank": pl.Int64(), **GOODNESS}

    def metrics(self, fit: TargetFit) -> Mapping[str, Array]:
        solution = fit.linear
        own = goodness(
            solution.summary, solution.rss, solution.dof, centred=solution.has_constant()
        )
        return {"rank": solution.rank, **own, **solution.metrics}
