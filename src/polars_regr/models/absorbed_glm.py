"""Generalised linear models that can absorb fixed effects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polars_regr.design.layout import Layout
from polars_regr.errors import counted
from polars_regr.frame.inputs import Input, Schema
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.solution import LinearSolution, Solution
from polars_regr.linalg.status import Status, failed, marked
from polars_regr.linalg.system import System
from polars_regr.models.absorbing import Absorbing, effects_metrics, with_effects
from polars_regr.models.glm import Glm
from polars_regr.models.model import TargetFit
from polars_regr.passes.absorbed_newton import LEAST_CURVATURE, LinearPredictor, Outcome, maximise
from polars_regr.passes.batch import View
from polars_regr.passes.effect_levels import Levels, codes_of
from polars_regr.passes.prepared import Prepared
from polars_regr.passes.separation import (
    without_escaping,
    without_one_way_links,
    without_uniform_levels,
)
from polars_regr.passes.training import Training
from polars_regr.passes.within import Within, summary_of
from polars_regr.solvers.iterative.families import Family, Gaussian
from polars_regr.solvers.iterative.likelihood import GlmSolution

_MOST_ROUNDS = 20
# A term takes part in a separation if it moves the predictor this far along its direction.
_LEADING = 10.0


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbingGlm(Absorbing, Glm):
    name = "glm"

    def __post_init__(self) -> None:
        super().__post_init__()
        family = self.distribution
        refused = {
            "a penalty; leave out `alpha`": self.penalised,
            "a `theta` to estimate, which the effects would bias; give it": self.estimates_theta,
            "a loss that may curve downwards; leave out `link`, and keep `power` at 2 or "
            "less": not family.convex,
            "hc2 or hc3 under this family and link; use 'hc1'": self.inflates
            and not family.canonical,
        }
        if self.absorb and (found := [words for words, holds in refused.items() if holds]):
            raise ValueError(f"`absorb` cannot be combined with {found[0]}")

    def fit(self, training: Training) -> Solution:
        if not self.absorb:
            return super().fit(training)
        family, rows = self.distribution, Prepared.of(training)
        levels = self.levels(rows.then(partial(self._checked, training.target)), training.summary)
        levels = without_one_way_links(levels, family)
        for _ in range(_MOST_ROUNDS):
            levels, means = without_uniform_levels(levels, family)
            first = _absorbed(levels, levels.rows.then(partial(_at_start, family, means[0])))
            rows = first.with_singletons()
            outcome, separating = _maximised(training, first, rows, family)
            if not (cut := outcome.escaped & ~separating.any(axis=1)).any():
                break
            pairs = zip(outcome.direction.values, first.dummies.owners, strict=True)
            direction = [own * cut[owner] for own, owner in pairs]
            levels = without_escaping(levels, family, direction)

        def final(observed: bool) -> Within:
            working = rows.then(partial(_at_end, family, outcome, observed))
            return _absorbed(levels, working, first, outcome.guess)

        last, counts = final(False), training.summary.counts
        separated = counts.used - first.singletons - first.summary.counts.used
        status = np.maximum(marked(outcome.status, outcome.escaped, Status.SEPARATED), last.status)
        none_left = (separated > 0) & (last.summary.counts.used == 0)
        status[none_left & ~failed(training.status)] = Status.SEPARATED
        status = np.maximum(status, training.status)
        summary = replace(last.summary, counts=replace(counts, used=last.summary.counts.used))
        system = System(summary, training.rounding, False)
        linear = LinearSolution.of(system, system.least_squares(), status)
        absorbed = replace(last.after(first).absorbed(), separated=separated)
        solution = with_effects(linear, absorbed).extended(
            GlmSolution, link=self.link, separating=separating
        )
        scored = self.scored_rows(last).then(_as_given)
        solution = _measured(solution, scored, family, outcome.steps)
        if self.cov is None:
            return solution
        if not family.canonical:
            # The sandwich of the dummies' fit has the observed curvature, also for the effects.
            scored = final(True).rows.then(_as_given)
        return self.with_absorbed_sandwich(levels.rows, last, solution, scored)

    def _checked(self, target: Input, view: View) -> View:
        self.checked_rows(target, view)
        return view

    def predict_within(self, fit: TargetFit, view: View, level: Array) -> Array:
        offset = level + view.rows.extras.get("offset", 0)
        return fit.solution.predict(replace(view.rows, extras={"offset": offset}), view.groups)

    def warnings(self, fit: TargetFit) -> Sequence[str]:
        found, absorbed = list(super().warnings(fit)), fit.linear.absorbed
        separated = None if absorbed is None else absorbed.separated
        if separated is not None and (count := int(separated.sum())):
            found.append(
                f"the effects separate {counted(count, 'row')}, as in a level whose outcomes are "
                "all zero; those were left out"
            )
        return found

    def advice(self, fit: TargetFit, reason: Status) -> str:
        if not self.absorb:
            return Glm.advice(self, fit, reason)
        if reason != Status.SEPARATED:
            return super().advice(fit, reason)
        causes = "; ".join(self.warnings(fit))
        return f"Here {causes}. Remove or merge those terms or levels"

    def metrics_schema(self, layout: Layout) -> Schema:
        effects = self.effects_schema()
        separated = {"n_separated": effects["n_singletons"]} if effects else {}
        return {**super().metrics_schema(layout), **effects, **separated}

    def metrics(self, fit: TargetFit) -> Mapping[str, Array]:
        return {**super().metrics(fit), **effects_metrics(fit.linear)}


def _absorbed(
    levels: Levels, rows: Prepared, like: Within | None = None, guess: Sequence[Array] | None = None
) -> Within:
    return Within.of(replace(levels, rows=rows), rows.reduce(summary_of), like, guess)


def _maximised(
    training: Training, first: Within, rows: Prepared, family: Family
) -> tuple[Outcome, Array]:
    """Newton's method from the `first` weighted fit, and the terms that lead a separation."""
    system, owners = System(first.summary, training.rounding, False), first.dummies.owners
    slopes, spreads = system.least_squares(), first.summary.spread[:, :-1]
    if system.echelon is not None:
        spreads[system.deficient] *= system.echelon.spread(system.echelon.kept)
    values = [own[-1] for own in first.values]
    values[0] = values[0] + first.centres[owners[0], -1]
    unit = np.ones(system.n_groups)
    if family.link.name == "identity":
        unit = (
            np.hypot(training.summary.spread[:, -1], 1e-6 * training.summary.mean[:, -1]) + 1e-150
        )
    status = marked(first.status, system.overflowed, Status.NON_FINITE)
    point = LinearPredictor(np.nan_to_num(slopes), values)
    outcome = maximise(first.levels, first.dummies, rows, family, point, status, spreads, unit)
    lengths = spreads * np.sqrt(first.summary.counts.used)[:, None]
    return outcome, np.abs(outcome.direction.slopes) * lengths > _LEADING


def _working(view: View, eta: Array, score: Array, curvature: Array) -> View:
    """The weighted least-squares problem of a step from `eta`, which includes any offset."""
    extras, curvature = view.rows.extras, np.maximum(curvature, LEAST_CURVATURE)
    target = score / curvature + (eta - extras["offset"] if "offset" in extras else eta)
    weights = curvature * extras["prior"] if "prior" in extras else curvature
    return view.with_rows(target=target, weights=weights, extras={**extras, "working": target})


def _information(family: Family, eta: Array) -> Array:
    return family.information(family.inside(family.mean(eta)))


def _at_start(family: Family, means: Array, view: View) -> View:
    """From halfway between each outcome and its level's mean. The outcome goes among the extras."""
    rows = view.rows
    given = {"outcome": rows.target, **({} if rows.weights is None else {"prior": rows.weights})}
    eta = family.link((rows.target + means[codes_of(rows)[0]]) / 2)
    score = family.derivatives(rows.target, eta)[1]
    view = view.with_rows(extras={**rows.extras, **given})
    return _working(view, eta, score, _information(family, eta))


def _at_end(family: Family, outcome: Outcome, observed: bool, view: View) -> View:
    """The problem of one more step. Where an outlier would swamp it, the predictor stays."""
    extras = view.rows.extras
    eta = np.nan_to_num(outcome.point.of_rows(view) + extras.get("offset", 0), copy=False)
    _, score, curvature = family.derivatives(extras["outcome"], eta)
    curvature = curvature if observed else _information(family, eta)
    if outcome.swamped.any():
        score = np.where(outcome.swamped[view.owners()], 0, score)
    return _working(view, eta, score, curvature)


def _as_given(view: View) -> View:
    """Working rows with their own outcomes and weights, and their effects in the offset."""
    extras = view.rows.extras
    offset = extras["working"] - view.rows.target + extras.get("offset", 0)
    more = {"offset": offset, "given offset": extras.get("offset", 0 * offset)}
    return view.with_rows(
        target=extras["outcome"], weights=extras.get("prior"), extras={**extras, **more}
    )


def _measured(solution: GlmSolution, rows: Prepared, family: Family, steps: Array) -> GlmSolution:
    """With the figures that describe the fit."""
    weight, total, offset, squares, deviance, pearson, loss = rows.reduce_pieces(
        partial(_totals, family, solution)
    ).T
    dispersion = pearson / solution.residual_dof if family.has_dispersion else np.ones(len(loss))
    scale = deviance / solution.counts.used if isinstance(family, Gaussian) else dispersion
    best = (
        rows.reduce_pieces(partial(_best_likelihood, family, scale))
        if family.has_likelihood
        else np.nan
    )
    null_loss = _null_loss(rows, family, family.link(total / weight) - offset / weight)
    metrics = {
        "deviance": deviance,
        "null_deviance": np.maximum(deviance + 2 * (null_loss - loss), 0),
        "dispersion": dispersion,
        "rmse": np.sqrt(squares / weight),
        "log_likelihood": best - deviance / (2 * scale),
        "n_iter": steps + 1,
    }
    return replace(solution, metrics=metrics, rss=squares, pearson=pearson)


def _null_loss(rows: Prepared, family: Family, level: Array) -> Array:
    """The least loss of a constant beside the offset, by Newton's method from `level`."""
    for _ in range(200):
        loss, score, curvature = rows.reduce_pieces(partial(_at_level, family, level)).T
        step = np.nan_to_num(score / curvature)
        if family.link.name == "identity" or not (np.abs(step) > 1e-5).any():
            break
        level = level + step.clip(-1, 1)
    return loss - step * score / 2  # type: ignore[no-any-return]


def _weighted_sums(view: View, columns: Sequence[Array]) -> Array:
    weights = view.rows.weights
    return view.rows.partition.sums([own if weights is None else own * weights for own in columns])


def _totals(family: Family, solution: GlmSolution, view: View) -> Array:
    rows, y = view.rows, view.rows.target
    eta = LinearSolution.predict(solution, rows, view.groups) + rows.extras["offset"]
    loss, mean = family.derivatives(y, eta)[0], family.mean(eta)
    squares, deviance = (y - mean) ** 2, 2 * family.half_deviance(y, mean, loss)
    pearson = squares / np.maximum(family.variance(family.inside(mean)), 1e-300)
    columns = np.ones(len(y)), y, rows.extras["given offset"], squares, deviance, pearson, loss
    return _weighted_sums(view, columns)


def _best_likelihood(family: Family, dispersion: Array, view: View) -> Array:
    rows = view.rows
    precision: Any = np.ones(1) if rows.weights is None else rows.weights
    if family.has_dispersion:
        precision = precision / dispersion[view.owners()]
    return rows.partition.sum(family.best_likelihood(rows.target, precision))


def _at_level(family: Family, level: Array, view: View) -> Array:
    eta = view.rows.extras["given offset"] + level[view.owners()]
    return _weighted_sums(view, family.derivatives(view.rows.target, eta))
