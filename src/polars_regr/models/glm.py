"""Generalised linear models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from polars_regr.arguments import (
    as_column,
    choice,
    number,
    option,
)
from polars_regr.design.layout import Layout, Role
from polars_regr.frame.inputs import Column, Input, Schema
from polars_regr.inference.estimate import Whitening
from polars_regr.inference.sandwich import products
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.solution import LinearSolution, Sandwich, Solution
from polars_regr.linalg.status import Status, failed
from polars_regr.linalg.triangles import invert_upper
from polars_regr.models.covariance import Covariance, as_cov
from polars_regr.models.model import State, TargetFit, floats
from polars_regr.models.reweighted import EXTREMES, Reweighted, SourceSweep, posed
from polars_regr.passes.batch import View
from polars_regr.passes.training import Training
from polars_regr.solvers.iterative.families import FAMILIES
from polars_regr.solvers.iterative.likelihood import GlmSolution, fit_glm
from polars_regr.solvers.iterative.tiles import root_of, usable

_FIGURES = ("pseudo_r2", "rmse", "deviance", "null_deviance", "dispersion", "log_likelihood")


@dataclass(frozen=True, eq=False, kw_only=True)
class Glm(Reweighted):
    name = "glm"

    shown = ("family", "alpha")
    family: str = option(choice, list(FAMILIES))
    offset: Column | None = option(as_column, default=None)
    alpha: float = option(number, 0, default=0.0)
    cov: Covariance | None = option(as_cov, default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.alpha and self.cov is not None:
            raise ValueError("a penalised fit has no standard errors; leave out `cov` or `alpha`")

    @property
    def penalised(self) -> bool:
        return self.alpha > 0

    @property
    def predicts_shares(self) -> bool:
        return self.family == "binomial"

    @property
    def has_inference(self) -> bool:
        return not self.alpha

    @property
    def shift_invariant(self) -> bool:
        return not self.alpha

    @property
    def link(self) -> str:
        return "logit" if self.family == "binomial" else "log"

    @property
    def loss_name(self) -> str:
        return "deviance"

    def losses(self, fit: TargetFit, view: View, target: Array, predictions: Array) -> Array:
        family = FAMILIES[self.family]
        mean = family.inside(predictions)
        loss = family.derivatives(target, family.link(mean))[0]
        return np.where(family.covers(target), 2 * family.half_deviance(target, mean, loss), np.nan)

    def roles(self) -> Sequence[Role[Column]]:
        if self.offset is None:
            return super().roles()
        return [Role("offset", (self.offset,), numeric=True, predicts=True), *super().roles()]

    def fit(self, training: Training) -> Solution:
        system, status = posed(training, penalised=self.alpha > 0)
        checked = partial(_checked_rows, self.family, training.target)
        has_offset, sweep_on = self.offset is not None, partial(SourceSweep, training, checked)
        solution = fit_glm(system, status, self.family, self.alpha, has_offset, sweep_on)
        if self.alpha:
            return solution
        # Rounding is judged under the working weights too.
        rounding = training.design.rounding(solution.summary, training.learned)
        return _keeping_rank(replace(solution, rounding=rounding))

    def advice(self, fit: TargetFit, reason: Status) -> str:
        if reason == Status.SEPARATED:
            return (
                "Unless all outcomes are the same, set `alpha` above 0, or remove or merge the "
                "terms and levels that predict them perfectly"
            )
        return f"{EXTREMES}, or set `alpha` above 0"

    def working(
        self,
        solution: LinearSolution,
        owner: Array,
        target: Array,
        predictions: Array,
        weights: Array | None,
    ) -> tuple[Array | None, Array]:
        family = FAMILIES[self.family]
        mean = family.inside(predictions)
        information = family.information(mean)
        residuals = (target - mean) / family.slope(mean)
        return information if weights is None else information * weights, residuals

    def widened(self, predictions: Array, margin: Array) -> tuple[Array, Array]:
        family = FAMILIES[self.family]
        eta = family.link(family.inside(predictions))
        return family.mean(eta - margin), family.mean(eta + margin)

    def sandwich(self, training: Training, solution: LinearSolution) -> Sandwich:
        sandwich = super().sandwich(training, solution)
        if self.family != "gamma":
            return sandwich
        # A sandwich needs the observed curvature. Only gamma's differs from the expected one.
        whitening = Whitening.of(solution.system)
        observed = training.reduce(partial(self._observed_curvature, solution, whitening))
        root = invert_upper(root_of(observed, np.zeros(observed.shape[:2], bool)))
        bread = root @ root.mT
        blind = None if sandwich.blind is None else bread @ sandwich.blind @ bread
        return replace(sandwich, meat=bread @ sandwich.meat @ bread, blind=blind)

    def metrics_schema(self, layout: Layout) -> Schema:
        figures = floats(*_FIGURES, "aic", "bic", "alpha")
        return {"rank": pl.Int64(), **figures, "n_iter": pl.Int64(), **self.cov_schema()}

    def metrics(self, fit: TargetFit) -> Mapping[str, Array]:
        solution = fit.linear
        own, dof = solution.metrics, solution.dof
        # What is left of a constant target's deviance is rounding.
        varies = own["null_deviance"] > 1e-13 * solution.summary.weight
        return {
            **own,
            **self.cov_metrics(fit),
            "rank": solution.rank,
            "pseudo_r2": np.where(varies, 1 - own["deviance"] / own["null_deviance"], np.nan),
            "aic": 2 * dof - 2 * own["log_likelihood"],
            "bic": np.log(solution.counts.used) * dof - 2 * own["log_likelihood"],
            "alpha": np.full(len(dof), self.alpha),
        }

    def state(self, layout: Layout) -> State:
        return State((*_FIGURES[1:], "n_iter"), GlmSolution, known={"family": self.family})

    def _observed_curvature(
        self, solution: LinearSolution, whitening: Whitening, view: View
    ) -> Array:
        scores = self._scores(solution, whitening, rows := view.rows.compact(), view.groups)
        curvature = np.maximum(scores.weights + scores.residuals, 0)
        return products(rows.partition, scores.rows * np.sqrt(curvature))


def _keeping_rank(solution: LinearSolution) -> LinearSolution:
    """Lower the noise where it would hide, under the working weights, a term that was fitted.

    Such a term would get a standard error of zero.
    """
    fitted = ~failed(solution.status)
    for _ in range(12):
        short = fitted & (solution.system.rank + solution.intercept < solution.rank)
        if not short.any():
            break
        noise = solution.rounding.noise / np.where(short, 8, 1)[:, None]
        solution = replace(solution, rounding=replace(solution.rounding, noise=noise))
    return solution


def _checked_rows(name: str, target: Input, view: View) -> Rows:
    rows, family = usable(view.rows), FAMILIES[name]
    if len(rows.target):
        for value in (rows.target.min(), rows.target.max()):
            if not family.covers(value):
                raise ValueError(
                    f"{target} holds {value}, but the target of the {name} family must be "
                    f"{family.range}. Filter those rows out, or choose another `family`"
                )
    return rows
