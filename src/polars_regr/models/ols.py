"""Ordinary, weighted and non-negative least squares."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from polars_regr.columns.inputs import Schema
from polars_regr.core.arrays import Array
from polars_regr.core.solution import LinearSolution, Solution
from polars_regr.core.solvers.active_set import active_set
from polars_regr.core.statistics.inference import classical_f_test, robust_f_test
from polars_regr.core.status import Status, marked
from polars_regr.core.system import System
from polars_regr.engine.training import Training
from polars_regr.models.base import floats
from polars_regr.models.inference import Inferential
from polars_regr.models.linear import LeastSquares

DEFAULT_TOL = 1e-12
DEFAULT_MAX_ITER = 10_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Ols(Inferential, LeastSquares):
    name = "ols"

    positive: bool = False

    @property
    def shift_invariant(self) -> bool:
        return not self.positive

    @property
    def has_inference(self) -> bool:
        return not self.positive

    @property
    def needs_only_factor(self) -> bool:
        return self.cov is None

    def metrics_schema(self) -> Schema:
        test = floats("f_statistic", "f_p_value") if self.has_inference else {}
        return {**super().metrics_schema(), **test, **self.cluster_schema()}

    def metrics(self, training: Training, solution: Solution) -> Mapping[str, Array]:
        assert isinstance(solution, LinearSolution)
        figures = {**super().metrics(training, solution), **self.cluster_metrics(solution)}
        if not self.has_inference:
            return figures
        if solution.sandwich is None:
            return figures | classical_f_test(solution)
        uncertainty = self.uncertainty(solution, system := solution.system())
        return figures | robust_f_test(system, solution.slopes, uncertainty)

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
