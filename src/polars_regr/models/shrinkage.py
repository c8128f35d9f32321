"""Inference under a quadratic penalty: ridge's sampling error, and Bayesian ridge's posterior."""

from dataclasses import dataclass

import numpy as np

from polars_regr.arguments import option, positive_number
from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Schema
from polars_regr.inference.estimate import Estimate, Whitening
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.solution import LinearSolution
from polars_regr.linalg.system import System
from polars_regr.linalg.triangles import diagonal, invert_upper
from polars_regr.models.inferential import Inferential
from polars_regr.models.least_squares import LeastSquares
from polars_regr.models.model import State, floats
from polars_regr.solvers.penalised.evidence import Evidence
from polars_regr.solvers.penalised.ridge import damped_triangle, ridge

_MOST_TERMS = 5_000


def ridge_estimate(solution: LinearSolution, damping: Array, noise: Array, dof: Array) -> Estimate:
    """The sampling covariance `σ² A⁻¹ XᵀWX A⁻¹`, where `A` includes the penalty."""
    system = solution.system
    whitening = Whitening.of(system, invert_upper(_damped_root(system, damping)))
    reach = system.x @ whitening.root
    meat = _with_intercept(system, reach.mT @ reach * noise[:, None, None], noise)
    return Estimate(solution, whitening, noise, dof, meat)


@dataclass(frozen=True, eq=False, kw_only=True)
class BayesianRidge(Inferential, LeastSquares):
    name = "bayesian_ridge"

    prior_scale: float | None = option(positive_number, default=None)
    noise_scale: float | None = option(positive_number, default=None)

    @property
    def kind_of_errors(self) -> str:
        return "posterior"

    @property
    def penalised(self) -> bool:
        return True

    def solve(self, system: System, status: Array) -> LinearSolution:
        alpha, variance, evidence = self._evidence(system).peak()
        slopes, dof = ridge(system.x, system.y, _damping(alpha, system))
        metrics = {
            "alpha": alpha,
            "prior_scale": np.sqrt(variance / alpha),
            "noise_scale": np.sqrt(variance),
            "log_evidence": evidence,
        }
        return LinearSolution.of(system, slopes, status, penalised_dof=dof, metrics=metrics)

    def estimate(self, solution: LinearSolution) -> Estimate:
        system = solution.system
        alpha, noise = solution.metrics["alpha"], solution.metrics["noise_scale"] ** 2
        root = _damped_root(system, _damping(alpha, system))
        dof, meat = np.full(system.n_groups, np.inf), None
        if self.noise_scale is None:
            used = solution.counts.used
            # Integrating over the prior's scale already allows for what the slopes use up.
            dof = used - (system.intercept if self.prior_scale is None else solution.dof)
            # A fit through every row leaves nothing to tell the noise by.
            noise, dof = (np.where(used - solution.dof < 1e-6, np.nan, a) for a in (noise, dof))
        if self.prior_scale is None and system.n_terms:
            errors = self._evidence(system).squared_error(alpha, root)
            errors[np.isnan(noise)] = np.nan
            meat = _with_intercept(system, errors, noise)
        return Estimate(solution, Whitening.of(system, invert_upper(root)), noise, dof, meat)

    def metrics_schema(self, layout: Layout) -> Schema:
        return {**super().metrics_schema(layout), **floats(*self.state(layout).metrics)}

    def state(self, layout: Layout) -> State:
        return State(("alpha", "prior_scale", "noise_scale", "log_evidence"))

    def _evidence(self, system: System) -> Evidence:
        return Evidence(system, self.prior_scale, self.noise_scale)


def _damped_root(system: System, damping: Array) -> Array:
    """The triangle of `xᵀx + diag(damping)²`."""
    if (size := system.n_terms) > _MOST_TERMS:
        raise ValueError(
            f"standard errors under a penalty are limited to {_MOST_TERMS:,} terms, and there are "
            f"{size:,}; use fewer `features`"
        )
    return damped_triangle(system.x, system.y, damping)[:, :size, :size]


def _with_intercept(system: System, meat: Array, noise: Array) -> Array:
    """The slopes' whitened covariance, after that of the mean, which is not shrunk."""
    lead = int(system.intercept)
    meat = np.pad(meat, [(0, 0), (lead, 0), (lead, 0)])
    diagonal(meat)[:, :lead] = noise[:, None]
    return meat


def _damping(alpha: Array, system: System) -> Array:
    return np.sqrt(alpha)[:, None] * np.ones(system.n_terms)
