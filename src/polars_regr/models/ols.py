"""Ordinary, weighted and non-negative least squares."""

from dataclasses import dataclass

import numpy as np

from polars_regr.core.arrays import Array
from polars_regr.core.solution import LinearSolution
from polars_regr.core.solvers.active_set import active_set
from polars_regr.core.status import Status, marked
from polars_regr.core.system import System
from polars_regr.models.linear import LeastSquares

DEFAULT_TOL = 1e-12
DEFAULT_MAX_ITER = 10_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Ols(LeastSquares):
    name = "ols"

    positive: bool = False

    @property
    def shift_invariant(self) -> bool:
        return not self.positive

    def solve(self, system: System, status: Array) -> LinearSolution:
        if not self.positive:
            return LinearSolution.of(system, system.least_squares(), status)
        none = np.zeros((system.n_groups, system.n_terms))
        slopes, _, converged = active_set(
            system.x,
            system.y,
            none,
            none,
            positive=True,
            tol=DEFAULT_TOL,
            max_iter=DEFAULT_MAX_ITER,
        )
        return LinearSolution.of(system, slopes, marked(status, ~converged, Status.NOT_CONVERGED))
