"""What models with standard errors have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Column, Schema
from polars_regr.core.arrays import Array
from polars_regr.core.rows import Rows
from polars_regr.core.solution import LinearSolution, Sandwich, Solution
from polars_regr.core.statistics.goodness import residual_dof
from polars_regr.core.statistics.inference import Uncertainty, Whitening
from polars_regr.core.system import System
from polars_regr.engine.training import Training
from polars_regr.errors import warn
from polars_regr.models.base import Model
from polars_regr.models.covariance import Cluster, Covariance, Hac, Scores


@dataclass(frozen=True, eq=False, kw_only=True)
class Inferential(Model):
    """A model with a `LinearSolution` whose factor, inverted, is the bread of its covariance.

    The defaults are those of least squares. `cov` is None for the classical covariance.
    """

    intervals: ClassVar[tuple[str, ...]] = ("confidence", "prediction")

    cov: Covariance | None = None

    @property
    def verbs(self) -> frozenset[str]:
        own = {"inference", "covariance"} if self.has_inference else set()
        return super().verbs | {"coefficients", *own}

    @property
    def has_inference(self) -> bool:
        """Whether the usual theory holds with these options."""
        return True

    def labels(self) -> Mapping[str, Column]:
        return {**super().labels(), **({} if self.cov is None else self.cov.labels())}

    def dispersion(self, solution: LinearSolution) -> Array:
        """The variance of a working residual of unit weight."""
        return solution.rss / residual_dof(solution.factor, solution.dof)

    def test_dof(self, solution: LinearSolution) -> Array:
        """The degrees of freedom of the tests; infinite for z tests."""
        return residual_dof(solution.factor, solution.dof)

    def working(
        self, target: Array, predictions: Array, weights: Array | None
    ) -> tuple[Array | None, Array]:
        """Each row's weight in the factor, and its residual on the linear predictor's scale."""
        return weights, target - predictions

    def pull(self, solution: LinearSolution, residuals: Array, owner: Array) -> Array:
        """The part of each standardised working residual that moves the fit."""
        return residuals

    def widened(self, predictions: Array, margin: Array) -> tuple[Array, Array]:
        """The predictions, with the linear predictor moved down and up by `margin`."""
        return predictions - margin, predictions + margin

    def uncertainty(self, solution: LinearSolution, system: System) -> Uncertainty:
        """For a `completed` solution and its system."""
        whitening, dof = Whitening.of(system), self.test_dof(solution)
        if (sandwich := solution.sandwich) is None:
            return Uncertainty(whitening, self.dispersion(solution), dof)
        if isinstance(self.cov, Cluster):
            dof = sandwich.dof
        elif isinstance(self.cov, Hac):  # only periods of several rows limit it
            dof = np.minimum(dof, sandwich.dof)
        dof = np.where(np.isnan(sandwich.dof), np.nan, dof)
        size = system.intercept + whitening.root.shape[2]
        meat = np.where(np.isnan(dof)[:, None, None], np.nan, sandwich.meat[:, :size, :size])
        blind = None if sandwich.blind is None else sandwich.blind[:, :size, :size]
        return Uncertainty(whitening, self.dispersion(solution), dof, meat, blind, robust=True)

    def completed(self, training: Training, solution: Solution) -> Solution:
        assert isinstance(solution, LinearSolution)
        if self.cov is None or solution.sandwich is not None:
            return solution
        solution = replace(solution, sandwich=(sandwich := self.sandwich(training, solution)))
        if sandwich.blind is not None:
            self._warn_of_nulls(training, solution)
        return solution

    def sandwich(self, training: Training, solution: LinearSolution) -> Sandwich:
        assert self.cov is not None
        scorer = partial(self._scores, solution, Whitening.of(solution.system()))
        return self.cov.estimate(training, solution, scorer, self.dispersion(solution))

    def _warn_of_nulls(self, training: Training, solution: LinearSolution) -> None:
        errors = self.uncertainty(solution, system := solution.system()).std_errors(system)
        has_noise = ~np.isnan(residual_dof(solution.factor, solution.dof))
        null = np.isnan(errors) & ~np.isnan(solution.coefficients) & has_noise[:, None]
        if not len(terms := np.flatnonzero(null.any(axis=0))):
            return
        names = training.lens.layout.design.coefficient_names
        which = ", ".join(repr(names[j]) for j in terms[:8])
        which += f" and {len(terms) - 8:,} more" * (len(terms) > 8)
        which += f" in {null.any(axis=1).sum():,} of {len(null):,} groups" * (len(null) > 1)
        warn(
            f"{self.name} of {training.lens.target.name!r}: standard errors ({self.cov}) are null "
            f"for {which}. One row, one period or one cluster cannot show its own variance, and "
            "an estimate that is not above zero shows none; merge rare levels, or cluster on a "
            "column that varies within each term and group"
        )

    def cluster_schema(self) -> Schema:
        """The metrics that `cov` adds."""
        return {"n_clusters": pl.Int64()} if isinstance(self.cov, Cluster) else {}

    def cluster_metrics(self, solution: LinearSolution) -> Mapping[str, Array]:
        count = None if solution.sandwich is None else solution.sandwich.n_clusters
        return {} if count is None else {"n_clusters": count}

    def _scores(
        self, solution: LinearSolution, whitening: Whitening, rows: Rows, groups: Array
    ) -> Scores:
        weights, residuals = self.working(rows.target, solution.predict(rows, groups), rows.weights)
        residuals = residuals if weights is None else residuals * weights
        whitened, fitted = whitening.of_rows(rows, groups), np.isfinite(residuals)
        if not fitted.all():
            whitened[:, ~fitted] = residuals[~fitted] = 0
            weights = np.where(fitted, 1.0 if weights is None else weights, 0)
        return Scores(whitened, 1.0 if weights is None else weights, residuals, fitted)
