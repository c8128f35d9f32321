"""Quantile regression, and least percentage error."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Schema
from polars_regr.core.arrays import Array
from polars_regr.core.iterative.panels import Axes, solution_at, usable
from polars_regr.core.iterative.quantile import fit_quantile
from polars_regr.core.solution import Solution
from polars_regr.core.status import Status, failed, marked
from polars_regr.engine.training import Training
from polars_regr.models.base import ROW_VERBS, Model, floats
from polars_regr.models.iterative import EXTREMES, posed, squared_error_metrics


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantile(Model):
    name = "quantile"

    q: float
    relative: bool

    @property
    def verbs(self) -> frozenset[str]:
        return ROW_VERBS | {"coefficients"}

    @property
    def shift_invariant(self) -> bool:
        return True

    def fit(self, training: Training) -> Solution:
        rows = usable(training.whole().rows)
        if self.relative:
            if not rows.target.all():
                raise ValueError(
                    f"{training.lens.target} holds 0, whose percentage error is undefined; "
                    "filter those rows out, or leave out `relative=True`"
                )
            weights = 1.0 if rows.weights is None else rows.weights
            rows = replace(rows, weights=weights / np.abs(rows.target.astype(np.float64)))
        system, status = posed(training)
        axes = Axes.of(system)
        groups = np.flatnonzero(~failed(status))
        optimum = fit_quantile(rows, axes, groups, self.q, intercept=system.intercept)
        status = marked(status, ~optimum.converged, Status.NOT_CONVERGED)
        metrics = {"loss": optimum.loss / system.factor.weight, "n_iter": optimum.steps}
        return solution_at(system, axes, optimum.point, status, metrics)

    def advice(self, reason: Status) -> str:
        return EXTREMES

    def metrics_schema(self) -> Schema:
        return {"rank": pl.Int64(), **floats("r2", "rmse", "loss"), "n_iter": pl.Int64()}

    def metrics(self, training: Training, solution: Solution) -> Mapping[str, Array]:
        return squared_error_metrics(solution)
