"""Ordinary, weighted and non-negative least squares."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from polars_regr.arguments import (
    flag,
    option,
)
from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Schema
from polars_regr.inference.estimate import Whitening, classical_f_test, robust_f_test
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.solution import LinearSolution, Solution
from polars_regr.linalg.status import Status, marked
from polars_regr.linalg.system import System
from polars_regr.models.absorbing import Absorbing, least_squares_fit, with_effects
from polars_regr.models.covariance import Scorer, linear_scores
from polars_regr.models.least_squares import LeastSquares
from polars_regr.models.model import TargetFit, as_linear, floats
from polars_regr.passes.prepared import Prepared
from polars_regr.passes.training import Training
from polars_regr.passes.within import Within
from polars_regr.solvers.penalised.active_set import active_set

DEFAULT_TOL = 1e-12
DEFAULT_MAX_ITER = 10_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Ols(Absorbing, LeastSquares):
    name = "ols"

    positive: bool = option(flag, default=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.positive and self.cov is not None:
            raise ValueError("a fit with `positive=True` has no standard errors; leave out `cov`")
        if self.positive and self.absorb:
            raise ValueError("`positive=True` cannot be combined with `absorb`; leave one out")

    @property
    def shift_invariant(self) -> bool:
        return not self.positive

    @property
    def has_inference(self) -> bool:
        return not self.positive

    @property
    def needs_only_summary(self) -> bool:
        return self.cov is None and not self.absorb

    def fit(self, training: Training) -> Solution:
        if not self.absorb:
            return super().fit(training)
        within = Within.of(self.levels(Prepared.of(training), training.summary), training.summary)
        system = System(within.summary, training.rounding, False)
        solution = with_effects(self.solve(system, within.status), within.absorbed())
        if self.cov is None:
            return solution
        scored = self.scored_rows(within)
        return self.with_absorbed_sandwich(within.levels.rows, within, solution, scored)

    def scorer(self, solution: LinearSolution, whitening: Whitening) -> Scorer:
        """One product gives the whitened terms and the residual."""
        variables = np.pad(whitening.root, [(0, 0), (0, 1), (0, 1)])
        variables[:, :-1, -1] = -solution.slopes
        variables[:, -1, -1] = np.where(np.isnan(solution.rss), np.nan, 1)
        means = (solution.summary.shift, solution.summary.offset)
        shift, offset = (own * solution.intercept for own in means)
        return partial(linear_scores, Whitening(variables, shift, offset, whitening.constant))

    def metrics_schema(self, layout: Layout) -> Schema:
        test = floats("f_statistic", "f_p_value") if self.has_inference else {}
        own = {**test, **self.cov_schema(), **self.effects_schema("r2_within")}
        return {**super().metrics_schema(layout), **own}

    def metrics(self, fit: TargetFit) -> Mapping[str, Array]:
        solution = as_linear(fit.completed)
        if self.absorb:
            return {**least_squares_fit(self.estimate(solution)), **self.cov_metrics(fit)}
        figures = {**super().metrics(fit), **self.cov_metrics(fit)}
        if not self.has_inference:
            return figures
        if self.cov is None:
            return figures | classical_f_test(solution)
        return figures | robust_f_test(self.estimate(solution))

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
