"""Inference under a quadratic penalty: ridge's sampling error, and Bayesian ridge's posterior."""

from dataclasses import dataclass

import numpy as np

from polars_regr.columns.inputs import Schema
from polars_regr.core.arrays import Array
from polars_regr.core.linalg import diagonal, invert_upper
from polars_regr.core.solution import LinearSolution
from polars_regr.core.solvers.evidence import maximise_evidence
from polars_regr.core.solvers.ridge import damped_triangle, ridge
from polars_regr.core.statistics.inference import Uncertainty, Whitening
from polars_regr.core.system import System
from polars_regr.models.base import floats
from polars_regr.models.inference import Inferential
from polars_regr.models.linear import LeastSquares

_MOST_TERMS = 5_000


def damped_whitening(system: System, damping: Array) -> Whitening:
    """The whitening of `xᵀx + diag(damping)²`."""
    if system.n_terms > _MOST_TERMS:
        raise ValueError(
            f"standard errors under a penalty are limited to {_MOST_TERMS:,} terms, and there are "
            f"{system.n_terms:,}; use fewer `features`"
        )
    size = system.n_terms
    return Whitening.of(
        system, invert_upper(damped_triangle(system.x, system.y, damping)[:, :size, :size])
    )


def ridge_uncertainty(system: System, damping: Array, noise: Array, dof: Array) -> Uncertainty:
    """The sampling covariance `σ² A⁻¹ XᵀWX A⁻¹`, where `A` includes the penalty."""
    whitening, lead = damped_whitening(system, damping), int(system.intercept)
    reach = system.x @ whitening.root
    meat = np.pad(reach.mT @ reach, [(0, 0), (lead, 0), (lead, 0)])
    diagonal(meat)[:, :lead] = 1
    return Uncertainty(whitening, noise, dof, meat * noise[:, None, None])


@dataclass(frozen=True, eq=False, kw_only=True)
class BayesianRidge(Inferential, LeastSquares):
    name = "bayesian_ridge"

    prior_scale: float | None
    noise_scale: float | None

    @property
    def penalised(self) -> bool:
        return True

    def solve(self, system: System, status: Array) -> LinearSolution:
        alpha, variance, evidence = maximise_evidence(system, self.prior_scale, self.noise_scale)
        slopes, dof = ridge(system.x, system.y, _damping(alpha, system))
        metrics = {
            "alpha": alpha,
            "prior_scale": np.sqrt(variance / alpha),
            "noise_scale": np.sqrt(variance),
            "log_evidence": evidence,
        }
        return LinearSolution.of(system, slopes, status, dof=dof, metrics=metrics)

    def uncertainty(self, solution: LinearSolution, system: System) -> Uncertainty:
        whitening = damped_whitening(system, _damping(solution.metrics["alpha"], system))
        normal = np.full(system.n_groups, np.inf)
        # The evidence can peak at a scale of zero, which would claim certainty.
        collapsed = np.zeros(system.n_groups, bool)
        if self.prior_scale is None:
            collapsed |= (solution.dof - system.intercept < 1e-6) & (system.rank > 0)
        if self.noise_scale is None:
            collapsed |= solution.counts.used - solution.dof < 1e-6
        noise = np.where(collapsed, np.nan, solution.metrics["noise_scale"] ** 2)
        return Uncertainty(whitening, noise, normal)

    def metrics_schema(self) -> Schema:
        own = floats("alpha", "prior_scale", "noise_scale", "log_evidence")
        return {**super().metrics_schema(), **own}


def _damping(alpha: Array, system: System) -> Array:
    return np.sqrt(alpha)[:, None] * np.ones(system.n_terms)
