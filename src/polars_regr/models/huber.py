"""Huber's robust regression."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import erf, sqrt

import numpy as np
import polars as pl

from polars_regr.arguments import option, positive_number
from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Schema
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.solution import LinearSolution, Solution
from polars_regr.linalg.status import Status, failed
from polars_regr.models.model import State, TargetFit, floats
from polars_regr.models.reweighted import Reweighted, posed, squared_error_metrics
from polars_regr.passes.batch import View
from polars_regr.passes.training import Training
from polars_regr.solvers.iterative.m_estimator import fit_huber
from polars_regr.solvers.iterative.tiles import Axes, solution_at, usable


@dataclass(frozen=True, eq=False, kw_only=True)
class Huber(Reweighted):
    name = "huber"

    epsilon: float = option(positive_number, default=1.345)

    @property
    def shift_invariant(self) -> bool:
        return True

    def fit(self, training: Training) -> Solution:
        system, status = posed(training)
        rows, axes, summary = usable(training.whole().rows), Axes.of(system), system.summary
        groups = np.flatnonzero(~failed(status))
        point, steps, outcome, spread = fit_huber(
            rows, axes, groups, summary.weight, self.epsilon, intercept=system.intercept
        )
        # Huber's first covariance estimate, with his correction for small samples.
        rank, share = system.rank + system.intercept, spread.inliers / summary.counts.used
        correction = 1 + rank / summary.counts.used * (1 - share) / share
        variance = (correction / share) ** 2 * spread.squares / summary.residual_dof(rank)
        dispersion = np.where(spread.scale > 0, variance, np.nan)
        metrics = {"scale": spread.scale, "dispersion": dispersion, "n_iter": steps}
        return solution_at(system, axes, point, np.maximum(status, outcome), metrics)

    def pull(self, solution: LinearSolution, residuals: Array, owner: Array) -> Array:
        limit = self.epsilon * solution.metrics["scale"][owner]
        clipped: Array = residuals.clip(-limit, limit)
        return clipped / erf(self.epsilon / sqrt(2))  # the share of inliers

    @property
    def loss_name(self) -> str:
        return "loss"

    def losses(self, fit: TargetFit, view: View, target: Array, predictions: Array) -> Array:
        """Half the squared error up to `epsilon` fitted scales, and linear beyond.

        The scale is that of a row of average weight, so that the weights' unit does not matter.
        """
        scale = fit.solution.metrics["scale"] * np.sqrt(
            fit.summary.counts.used / fit.summary.weight
        )
        limit = self.epsilon * scale[view.groups][view.rows.partition.codes]
        near = np.minimum(errors := np.abs(target - predictions), limit)
        return near * (errors - near / 2)  # type: ignore[no-any-return]

    def advice(self, fit: TargetFit, reason: Status) -> str:
        return "Raise `epsilon`, or use `quantile`, which needs no scale"

    def metrics_schema(self, layout: Layout) -> Schema:
        return {"rank": pl.Int64(), **floats("r2", "rmse", "scale"), "n_iter": pl.Int64()}

    def metrics(self, fit: TargetFit) -> Mapping[str, Array]:
        return squared_error_metrics(fit.linear)

    def state(self, layout: Layout) -> State:
        return State(("scale", "dispersion", "n_iter"))
