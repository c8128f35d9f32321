"""Inference under a quadratic penalty: ridge's sampling error, and Bayesian ridge's posterior."""

from dataclasses import dataclass

import numpy as np

from polars_regr.columns.inputs import Schema
from polars_regr.core.arrays import Array
from polars_regr.core.linalg import diagonal, invert_upper
from polars_regr.core.solution import LinearSolution
from polars_regr.core.solvers.evidence import Evidence
from polars_regr.core.solvers.ridge import damped_triangle, ridge
from polars_regr.core.statistics.inference import Uncertainty, Whitening
from polars_regr.core.system import System
from polars_regr.models.base import floats
from polars_regr.models.inference import Inferential
from polars_regr.models.linear import LeastSquares

_MOST_TERMS = 5_000


def ridge_uncertainty(system: System, damping: Array, noise: Array, dof: Array) -> Uncertainty:
    """The sampling covariance `σ² A⁻¹ XᵀWX A⁻¹`, where `A` includes the penalty."""
    whitening = Whitening.of(system, invert_upper(_damped_root(system, damping)))
    reach = system.x @ whitening.root
    meat = _with_intercept(system, reach.mT @ reach * noise[:, None, None], noise)
    return Uncertainty(whitening, noise, dof, meat)


@dataclass(frozen=True, eq=False, kw_only=True)
class BayesianRidge(Inferential, LeastSquares):
    name = "bayesian_ridge"

    prior_scale: float | None
    noise_scale: float | None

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
        return LinearSolution.of(system, slopes, status, dof=dof, metrics=metrics)

    def uncertainty(self, solution: LinearSolution, system: System) -> Uncertainty:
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
        return Uncertainty(Whitening.of(system, invert_upper(root)), noise, dof, meat)

    def metrics_schema(self) -> Schema:
        own = floats("alpha", "prior_scale", "noise_scale", "log_evidence")
        return {**super().metrics_schema(), **own}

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
