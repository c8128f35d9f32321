"""Huber's robust regression."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import erf, sqrt

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Schema
from polars_regr.core.arrays import Array
from polars_regr.core.iterative.huber import fit_huber
from polars_regr.core.iterative.panels import Axes, solution_at, usable
from polars_regr.core.solution import LinearSolution, Solution
from polars_regr.core.statistics.goodness import residual_dof
from polars_regr.core.status import Status, failed
from polars_regr.engine.training import Training
from polars_regr.models.base import floats
from polars_regr.models.iterative import Reweighted, posed, squared_error_metrics


@dataclass(frozen=True, eq=False, kw_only=True)
class Huber(Reweighted):
    name = "huber"

    epsilon: float

    @property
    def shift_invariant(self) -> bool:
        return True

    def fit(self, training: Training) -> Solution:
        system, status = posed(training)
        rows, axes, factor = usable(training.whole().rows), Axes.of(system), system.factor
        groups = np.flatnonzero(~failed(status))
        point, steps, outcome, spread = fit_huber(
            rows, axes, groups, factor.weight, self.epsilon, intercept=system.intercept
        )
        # Huber's first covariance estimate, with his correction for small samples.
        rank, share = system.rank + system.intercept, spread.inliers / factor.counts.used
        correction = 1 + rank / factor.counts.used * (1 - share) / share
        variance = (correction / share) ** 2 * spread.squares / residual_dof(factor, rank)
        dispersion = np.where(spread.scale > 0, variance, np.nan)
        metrics = {"scale": spread.scale, "dispersion": dispersion, "n_iter": steps}
        return solution_at(system, axes, point, np.maximum(status, outcome), metrics)

    def pull(self, solution: LinearSolution, residuals: Array, owner: Array) -> Array:
        limit = self.epsilon * solution.metrics["scale"][owner]
        clipped: Array = residuals.clip(-limit, limit)
        return clipped / erf(self.epsilon / sqrt(2))  # the share of inliers

    def advice(self, reason: Status) -> str:
        return "Raise `epsilon`, or use `quantile`, which needs no scale"

    def metrics_schema(self) -> Schema:
        return {"rank": pl.Int64(), **floats("r2", "rmse", "scale"), "n_iter": pl.Int64()}

    def metrics(self, training: Training, solution: Solution) -> Mapping[str, Array]:
        return squared_error_metrics(solution)
