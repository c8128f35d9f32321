"""Quantile regression, and least percentage error."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_regr.arguments import flag, instance, option, share
from polars_regr.design.layout import Layout
from polars_regr.errors import listed, warn
from polars_regr.frame.inputs import Schema
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.solution import LinearSolution, Solution
from polars_regr.linalg.status import Status, failed, marked
from polars_regr.linalg.triangles import diagonal
from polars_regr.models.covariance import Covariance
from polars_regr.models.inferential import Inferential
from polars_regr.models.model import State, TargetFit, floats
from polars_regr.models.reweighted import EXTREMES, posed, squared_error_metrics
from polars_regr.passes.batch import View
from polars_regr.passes.training import Training
from polars_regr.solvers.iterative.density import FEWEST_BEYOND, has_tail, quantile_sandwich
from polars_regr.solvers.iterative.pinball import fit_quantile
from polars_regr.solvers.iterative.tiles import Axes, solution_at, usable

_SHORT_TAIL = (
    f"because fewer than {FEWEST_BEYOND} rows, or fewer than there are coefficients, are expected "
    "beyond the quantile (use more rows, fewer terms, or a `q` nearer 0.5)"
)
_TIES = (
    "because many rows are tied at the quantile, so that the target has no density there (for "
    "counts or many zeros, use `glm`)"
)


@dataclass(frozen=True, eq=False)
class Powell(Covariance):
    """The covariance of a quantile regression, which the model works out itself."""

    name = "powell"

    def __str__(self) -> str:
        return "sandwich"


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantile(Inferential):
    name = "quantile"

    intervals = ("confidence",)
    has_influence = False
    shown = ("q", "relative")
    q: float = option(share, default=0.5)
    relative: bool = option(flag, default=False)
    cov: Covariance | None = option(instance, Powell, default=None)  # None in files of format 1

    @property
    def has_inference(self) -> bool:
        return self.cov is not None

    @property
    def lacks(self) -> str:
        return ". It was saved without standard errors; fit it again for them" * (self.cov is None)

    @property
    def shift_invariant(self) -> bool:
        return True

    def fit(self, training: Training) -> Solution:
        rows = usable(training.whole().rows)
        if self.relative:
            if not rows.target.all():
                raise ValueError(
                    f"{training.target} holds 0, whose percentage error is undefined; "
                    "filter those rows out, or leave out `relative=True`"
                )
            weights = 1.0 if rows.weights is None else rows.weights
            rows = replace(rows, weights=weights / np.abs(rows.target.astype(np.float64)))
        system, status = posed(training)
        axes = Axes.of(system)
        groups = np.flatnonzero(~failed(status))
        optimum = fit_quantile(rows, axes, groups, self.q, intercept=system.intercept)
        status = marked(status, ~optimum.converged, Status.NOT_CONVERGED)
        metrics = {"loss": optimum.loss / system.summary.weight, "n_iter": optimum.steps}
        return solution_at(system, axes, optimum.point, status, metrics)

    def completed(self, fit: TargetFit) -> Solution:
        if self.cov is None or fit.linear.sandwich is not None:
            return fit.solution
        rows = usable(fit.whole().rows)
        sandwich = quantile_sandwich(rows, fit.linear, self.q, relative=self.relative)
        solution = replace(fit.linear, sandwich=sandwich)
        if causes := self._why_null(fit, solution, np.isnan(sandwich.dof)):
            warn(f"quantile of {fit.target.name!r}: standard errors are null {'; '.join(causes)}")
        return solution

    def _why_null(self, fit: TargetFit, solution: LinearSolution, unknown: Array) -> list[str]:
        """A clause for each cause. The groups that are `unknown` have no standard errors at all."""
        null = np.isnan(self.estimate(solution).std_errors()) & ~np.isnan(solution.coefficients)
        lone, whole = null & ~unknown[:, None], null.any(axis=1) & unknown
        which = listed(fit.design.coefficient_names, lone.any(axis=0))
        tail = has_tail(solution, self.q)
        causes = {
            _SHORT_TAIL: whole & ~tail,
            _TIES: whole & tail,
            f"for {which}, which one row decides (merge rare levels)": lone.any(axis=1),
        }
        return [
            f"in {groups.sum():,} of {len(null):,} groups " * (len(null) > 1) + cause
            for cause, groups in causes.items()
            if groups.any()
        ]

    def dispersion(self, solution: LinearSolution) -> Array:
        """The scale of the covariance. Unlike the squared errors, it does not mind outliers."""
        assert solution.sandwich is not None
        return diagonal(solution.sandwich.meat).max(axis=1)  # type: ignore[no-any-return]

    @property
    def loss_name(self) -> str:
        return "loss"

    def losses(self, fit: TargetFit, view: View, target: Array, predictions: Array) -> Array:
        errors: Array = (target - predictions) / (np.abs(target) if self.relative else 1)
        return errors * np.where(errors < 0, self.q - 1, self.q)

    def advice(self, fit: TargetFit, reason: Status) -> str:
        return EXTREMES

    def metrics_schema(self, layout: Layout) -> Schema:
        return {"rank": pl.Int64(), **floats("r2", "rmse", "loss"), "n_iter": pl.Int64()}

    def metrics(self, fit: TargetFit) -> Mapping[str, Array]:
        return squared_error_metrics(fit.linear)

    def state(self, layout: Layout) -> State:
        return State(("loss", "n_iter"))
