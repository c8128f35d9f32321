"""Ridge, lasso and elastic net."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Schema
from polars_regr.core.arrays import Array
from polars_regr.core.solution import LinearSolution
from polars_regr.core.solvers.active_set import active_set
from polars_regr.core.solvers.ridge import ridge
from polars_regr.core.status import Status, marked
from polars_regr.core.system import System
from polars_regr.models.base import floats
from polars_regr.models.linear import LeastSquares
from polars_regr.models.ols import DEFAULT_MAX_ITER, DEFAULT_TOL, Ols


@dataclass(frozen=True, eq=False, kw_only=True)
class ElasticNet(LeastSquares):
    name = "elastic_net"

    alpha: float
    l1_ratio: float
    standardize: bool
    positive: bool
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER

    @property
    def shift_invariant(self) -> bool:
        return self.alpha == 0 and not self.positive

    def strength(self, alpha: Array, weight: Array) -> Array:
        """`alpha` on the scale of ½ Σ w·r²."""
        return alpha * weight

    def solve(self, system: System, status: Array) -> LinearSolution:
        alpha = np.full(system.n_groups, self.alpha)
        if self.alpha == 0:
            solution = Ols(positive=self.positive).solve(system, status)
            return replace(solution, metrics={"alpha": alpha, "n_iter": np.zeros(len(alpha))})
        scales = system.scales() if self.standardize else np.ones_like(system.noise)
        strength = self.strength(alpha, np.where(system.factor.weight > 0, system.factor.weight, 1))
        l1 = self.l1_ratio * strength[:, None] * scales
        l2 = (1 - self.l1_ratio) * strength[:, None] * scales**2
        if self.l1_ratio == 0 and not self.positive:
            (slopes, dof), steps = ridge(system.x, system.y, np.sqrt(l2)), np.zeros(len(alpha))
        else:
            slopes, steps, converged = active_set(
                system.x,
                system.y,
                l1,
                l2,
                positive=self.positive,
                tol=self.tol,
                max_iter=self.max_iter,
            )
            status = marked(status, ~converged, Status.NOT_CONVERGED)
            dof = np.count_nonzero(slopes, axis=1)
            if self.l1_ratio < 1:
                dof = ridge(system.x * (slopes != 0)[:, None], system.y, np.sqrt(l2))[1]
        metrics = {"alpha": alpha, "n_iter": steps}
        return LinearSolution.of(system, slopes, status, dof=dof, metrics=metrics)

    def metrics_schema(self) -> Schema:
        return {**super().metrics_schema(), **floats("alpha"), "n_iter": pl.Int64()}


@dataclass(frozen=True, eq=False, kw_only=True)
class Lasso(ElasticNet):
    name = "lasso"

    l1_ratio: float = 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Ridge(ElasticNet):
    name = "ridge"

    l1_ratio: float = 0.0

    def strength(self, alpha: Array, weight: Array) -> Array:
        return alpha

    def metrics_schema(self) -> Schema:
        return {name: dtype for name, dtype in super().metrics_schema().items() if name != "n_iter"}
