"""What models with standard errors have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import polars as pl

from polars_regr.design.layout import Role
from polars_regr.errors import listed, warn
from polars_regr.frame.inputs import Column, Schema
from polars_regr.inference.estimate import Estimate, Whitening
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.solution import LinearSolution, Sandwich, Solution
from polars_regr.models.covariance import Covariance, Scorer, Scores, whitened
from polars_regr.models.model import Model, TargetFit, as_linear
from polars_regr.passes.training import Training


@dataclass(frozen=True, eq=False, kw_only=True)
class Inferential(Model):
    """A model with a `LinearSolution` whose summary, inverted, is the bread of its covariance.

    The defaults are those of least squares. `cov` is None for the classical covariance.
    """

    intervals: ClassVar[tuple[str, ...]] = ("confidence", "prediction")
    has_influence: ClassVar[bool] = True  # whether a row's leverage tells how it moves the fit

    linear = True

    cov: Covariance | None = None

    @property
    def has_inference(self) -> bool:
        return True

    @property
    def kind_of_errors(self) -> str:
        """What prints and tables call its standard errors."""
        return str(self.cov or "classical")

    def roles(self) -> Sequence[Role[Column]]:
        return [*super().roles(), *(() if self.cov is None else self.cov.roles())]

    def dispersion(self, solution: LinearSolution) -> Array:
        """The variance of a working residual of unit weight."""
        return solution.rss / solution.residual_dof

    def test_dof(self, solution: LinearSolution) -> Array:
        """The degrees of freedom of the tests; infinite for z tests."""
        return solution.residual_dof

    def working(
        self,
        solution: LinearSolution,
        owner: Array,
        target: Array,
        predictions: Array,
        weights: Array | None,
    ) -> tuple[Array | None, Array]:
        """Each row's weight in the summary, and its residual on the linear predictor's scale."""
        return weights, target - predictions

    def pull(self, solution: LinearSolution, residuals: Array, owner: Array) -> Array:
        """The part of each standardised working residual that moves the fit."""
        return residuals

    def widened(self, predictions: Array, margin: Array) -> tuple[Array, Array]:
        """The predictions, with the linear predictor moved down and up by `margin`."""
        return predictions - margin, predictions + margin

    def estimate(self, solution: LinearSolution) -> Estimate:
        """With the robust covariance, if the solution is `completed`."""
        whitening, dof = Whitening.of(solution.system), self.test_dof(solution)
        if (sandwich := solution.sandwich) is None or self.cov is None:
            return Estimate(solution, whitening, self.dispersion(solution), dof)
        dof = self.cov.test_dof(dof, sandwich.dof)
        size = solution.intercept + whitening.root.shape[2]
        meat = np.where(np.isnan(dof)[:, None, None], np.nan, sandwich.meat[:, :size, :size])
        blind = None if sandwich.blind is None else sandwich.blind[:, :size, :size]
        return Estimate(solution, whitening, self.dispersion(solution), dof, meat, blind, True)

    def completed(self, fit: TargetFit) -> Solution:
        if self.cov is None or fit.linear.sandwich is not None:
            return fit.solution
        return self.with_sandwich(fit, fit.linear, self.sandwich(fit, fit.linear))

    def with_sandwich(
        self, training: Training, solution: LinearSolution, sandwich: Sandwich
    ) -> LinearSolution:
        solution = replace(solution, sandwich=sandwich)
        if sandwich.blind is not None:
            self._warn_of_nulls(training, solution)
        return solution

    def refuse_leverage(self, what: str) -> None:
        """Raise if the estimate does not tell how sure a row's fitted value is."""

    def sandwich(self, training: Training, solution: LinearSolution) -> Sandwich:
        assert self.cov is not None
        scorer = self.scorer(solution, Whitening.of(solution.system))
        return self.cov.estimate(training, solution, scorer, self.dispersion(solution))

    def scorer(self, solution: LinearSolution, whitening: Whitening) -> Scorer:
        return partial(self._scores, solution, whitening)

    def _warn_of_nulls(self, training: Training, solution: LinearSolution) -> None:
        null = np.isnan(self.estimate(solution).std_errors()) & ~np.isnan(solution.coefficients)
        null &= ~np.isnan(solution.residual_dof)[:, None]
        if not (which := listed(training.design.coefficient_names, null.any(axis=0))):
            return
        which += f" in {null.any(axis=1).sum():,} of {len(null):,} groups" * (len(null) > 1)
        warn(
            f"{self.name} of {training.target.name!r}: standard errors ({self.cov}) are null "
            f"for {which}. One row, one period or one cluster cannot show its own variance, and "
            "an estimate that is not above zero shows none; merge rare levels, or cluster on a "
            "column that varies within each term and group"
        )

    def cov_schema(self) -> Schema:
        """The metrics that `cov` adds."""
        return {} if self.cov is None else dict.fromkeys(self.cov.metrics, pl.Int64())

    def cov_metrics(self, fit: TargetFit) -> Mapping[str, Array]:
        sandwich = as_linear(fit.completed).sandwich
        count = None if sandwich is None else sandwich.n_clusters
        return {} if count is None else {"n_clusters": count}

    def _scores(
        self, solution: LinearSolution, whitening: Whitening, rows: Rows, groups: Array
    ) -> Scores:
        owner = groups if len(groups) == 1 else groups[rows.partition.codes]
        predictions = solution.predict(rows, groups)
        weights, residuals = self.working(solution, owner, rows.target, predictions, rows.weights)
        return Scores.of(whitened(whitening, rows, groups), weights, residuals, rows)


def with_inference(model: Model, what: str) -> Inferential:
    if not (model.has_inference and isinstance(model, Inferential)):
        raise TypeError(
            f"{what} does not apply to this {model.name} fit: it has no standard errors"
            + model.lacks
        )
    return model
