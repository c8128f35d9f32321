"""A GLM's fit, from its first guess to the figures that describe it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeVar

import numpy as np

from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array, Bools, Floats, norms, times
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.solution import LinearSolution
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.status import Status, failed, marked
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.system import System
from polars_regr.linalg.triangles import diagonal, invert_upper
from polars_regr.solvers.iterative.exposure import OffsetSums
from polars_regr.solvers.iterative.families import Family, Gaussian, NegativeBinomial
from polars_regr.solvers.iterative.links import LINKS
from polars_regr.solvers.iterative.newton import (
    Constant,
    Newton,
    Objective,
    guess,
    predictor,
    weighted_products,
)
from polars_regr.solvers.iterative.proximal import Proximal, TermPenalties
from polars_regr.solvers.iterative.reweighting import reweight
from polars_regr.solvers.iterative.sweeps import Sweep
from polars_regr.solvers.iterative.theta import estimate_theta
from polars_regr.solvers.iterative.tiles import (
    Axes,
    Tile,
    lengths,
    root_of,
    solution_at,
    solution_with,
)
from polars_regr.solvers.penalised.path import Penalty

T = TypeVar("T")

# A term takes part in a separation if it moves the predictor by this share of the most.
_LEADING = 0.2
# A mean this near to an end of its range, in units of the predictor, lies on it.
_EDGE = 1e-7


@dataclass(frozen=True)
class GlmSolution(LinearSolution):
    """Predicts means. Unless the fit is penalised, `summary` has the working weights.

    Fits of format 1 lack the arrays. `pearson` is Pearson's χ², and `theta` an estimated one.
    `separating` marks the terms that lead a separation. `bad_offset` marks the groups whose
    offset fits far worse than its log, or than none.
    """

    link: str = "logit"
    pearson: Annotated[Floats, "G"] | None = None
    theta: Annotated[Floats, "G"] | None = None
    separating: Annotated[Bools, "G p"] | None = None
    bad_offset: Annotated[Bools, "G"] | None = None

    def predict(self, rows: Rows, groups: Array) -> Array:
        eta = super().predict(rows, groups)
        if "offset" in rows.extras:
            eta += rows.extras["offset"]
        return LINKS[self.link].mean(np.where(np.isinf(eta), np.nan, eta))


@dataclass(frozen=True)
class _Totals(Stack):
    """Weighted sums at the solution. `products` has the expected curvature as its weights."""

    products: Array
    loss: Array
    deviance: Array
    pearson: Array
    squares: Array
    best_likelihood: Array
    at_edge: Array
    of_offset: OffsetSums | None


@dataclass
class Likelihood:
    """The rows of every group under a family. `system` is their least-squares problem."""

    system: System
    status: Array
    axes: Axes
    sweep: Sweep
    problem: Objective
    has_offset: bool

    @classmethod
    def of(
        cls,
        system: System,
        status: Array,
        family: Family,
        sweep_on: Callable[[Axes], Sweep],
        *,
        has_offset: bool,
    ) -> "Likelihood":
        summary, axes = system.summary, Axes.of(system)
        # Where every outcome is the same, and at the end of the range, no intercept fits.
        extreme = ~np.isfinite(family.link(summary.mean[:, -1]))
        status = marked(status, extreme & system.intercept, Status.SEPARATED)
        mean, unit = np.where(extreme, 0.5, summary.mean[:, -1]), np.ones(system.n_groups)
        if family.link.name == "identity":
            unit = np.hypot(mean, summary.spread[:, -1])
            unit[unit == 0] = 1
        information = summary.weight * family.information(family.inside(mean))
        problem = Objective(family, axes.idle, mean, unit, information)
        return cls(system, status, axes, sweep_on(axes), problem, has_offset)

    @property
    def groups(self) -> Array:
        return np.flatnonzero(~failed(self.status))

    def null_fit(self, *, free: bool) -> tuple[Array, Array]:
        """The point with the best intercept, if `free`, and no terms; and its loss."""
        problem, point = self.problem, np.zeros(self.axes.idle.shape)
        point[:, 0] = level = problem.family.link(problem.mean) * free
        if problem.family.linear_loss and not self.has_offset:
            return point, self._loss_of_constant(level)
        method = Constant(problem, self.sweep, np.full(len(level), np.nan), free=free)
        found, _, status = reweight(method, np.zeros((len(level), 1)), level[:, None], self.groups)
        point[:, 0] = np.where(lost := failed(status), level, found[:, 0])
        return point, np.where(lost, np.nan, method.loss)

    def summed(self, task: Callable[[Tile, Any], T], state: Any) -> T:
        """A sweep over the groups that have a result, with zeros for the others."""
        groups = self.groups
        return stacks.scatter(self.sweep(task, state, groups), groups, self.system.n_groups)

    def terms(self, penalty: Penalty) -> TermPenalties:
        return TermPenalties.of(self.system, self.axes.idle.shape[1], penalty)

    def penalised(self, penalty: Penalty, alpha: Array) -> Proximal:
        return Proximal(self.problem, self.sweep, self.terms(penalty), penalty, alpha)

    def method(self, penalty: Penalty, alpha: Array | None) -> Newton:
        return Newton(self.problem, self.sweep) if alpha is None else self.penalised(penalty, alpha)

    def maximise(self, method: Newton, *, with_theta: bool) -> tuple[Array, Array, Array]:
        """The method's best point, the steps to it and the null model's loss. Sets `status`."""
        (null, null_loss), problem = self.null_fit(free=self.system.intercept), self.problem
        start = self._start(null)
        if isinstance(method, Proximal):
            null, start = method.shrunk(null, start, self.groups)
        # A start that is far worse than the null model is drawn towards it.
        bar = null_loss + problem.information * problem.unit**2 / 2
        bar[np.isnan(bar)] = np.inf
        point, steps, outcome = reweight(method, null, start - null, self.groups, bar)
        self.status = np.maximum(self.status, outcome)
        if with_theta:
            point, more, outcome = estimate_theta(method, point, self.groups)
            self.problem, self.status = method.problem, np.maximum(self.status, outcome)
            steps, null_loss = steps + more, self.null_fit(free=self.system.intercept)[1]
        point[failed(self.status)] = 0
        return point, steps, null_loss

    def fit(self, method: Newton, *, with_theta: bool) -> GlmSolution:
        system, summary = self.system, self.system.summary
        point, steps, null_loss = self.maximise(method, with_theta=with_theta)
        family, groups = self.problem.family, self.groups
        state = family, method.on_axes(point), method.turn, self.problem.unit[:, None]
        totals = self.summed(_totals, state)
        unsound = (totals.at_edge > 0) | ~np.isfinite(totals.deviance)
        self.status = marked(self.status, unsound, Status.NOT_CONVERGED)
        if not system.intercept and (constant := system.spans_constant())[groups].any():
            null_loss = np.where(constant, self.null_fit(free=True)[1], null_loss)
        null_deviance = np.maximum(totals.deviance + 2 * (null_loss - totals.loss), 0)
        if system.intercept and not self.has_offset:
            null_deviance[summary.spread[:, -1] == 0] = 0

        solution = self._solution(method, point, totals.products)
        dispersion = np.ones(system.n_groups)
        if family.has_dispersion:
            dispersion = totals.pearson / summary.residual_dof(solution.dof)
        metrics = {
            "deviance": totals.deviance,
            "null_deviance": null_deviance,
            "dispersion": dispersion,
            "rmse": np.sqrt(totals.squares / summary.weight),
            "log_likelihood": self._log_likelihood(totals, dispersion),
            "n_iter": steps,
        }
        theta = np.ravel(family.theta) if isinstance(family, NegativeBinomial) else None
        moves = np.abs(self.axes.slopes(method.runaway)) * norms(system.x)
        return solution.extended(
            GlmSolution,
            rss=totals.squares,
            metrics=metrics,
            link=family.link.name,
            pearson=totals.pearson,
            theta=theta if with_theta else None,
            separating=moves > _LEADING * moves.max(axis=1, initial=0, keepdims=True),
            bad_offset=self._lacks_log(totals, solution, null_loss),
        )

    def _loss_of_constant(self, level: Array) -> Array:
        """The loss without an offset, if it is linear in the target."""
        summary = self.system.summary
        loss = self.problem.family.derivatives(summary.mean[:, -1:], level[:, None])[0]
        return summary.weight * loss[:, 0]

    def _lacks_log(self, totals: _Totals, solution: LinearSolution, null_loss: Array) -> Array:
        if (sums := totals.of_offset) is None or sums.negative.any():
            return np.zeros(len(null_loss), bool)
        dispersion = totals.pearson / self.system.summary.residual_dof(solution.dof)
        known = dispersion > 0
        if not self.problem.family.has_dispersion:
            dispersion = np.maximum(dispersion, 1)
        inverse = invert_upper(root_of(totals.products[known], self.axes.idle[known]))
        favoured = stacks.take(sums, known).favour_log(inverse, dispersion[known])
        return self._worse_than_none(null_loss) | favoured

    def _worse_than_none(self, null_loss: Array) -> Array:
        """Unlike the test of its log, this needs no fit, which a large exposure can prevent."""
        problem, summary = self.problem, self.system.summary
        if not (self.system.intercept and problem.family.linear_loss):
            return np.zeros(len(null_loss), bool)
        harm = null_loss - self._loss_of_constant(problem.family.link(problem.mean))
        # About the loss that the target's own variation causes. Few rows can do harm by chance.
        variance = problem.family.variance(problem.mean[:, None])[:, 0]
        scale = summary.weight * summary.spread[:, -1] ** 2 / variance / 2
        return ~(harm < scale * (0.5 + 20 / summary.counts.used)) & (scale > 0)  # type: ignore[no-any-return]

    def _start(self, null: Array) -> Array:
        system, link, idle = self.system, self.problem.family.link, self.axes.idle
        start, far = null.copy(), self.groups
        if system.intercept and not self.has_offset:
            explained = system.y[:, : idle.shape[1] - 1] * ~idle[:, 1:]
            linear = explained / np.sqrt(system.summary.weight)[:, None]
            start[:, 0], start[:, 1:] = link.start(self.problem.mean, linear)
            # Many rows pin least squares down, so that it also serves for steeper slopes.
            steepest = link.steepest_start * np.where(system.summary.counts.used > 10_000, 1.5, 1)
            far = far[lengths(start[far, 1:]) > steepest[far]]
        if len(far):
            start[far] = guess(self.problem, self.sweep, far)
        return start

    def _solution(self, method: Newton, point: Array, products: Array) -> LinearSolution:
        """Report `point`. `products` is the curvature there, on the axes after any turn."""
        system = self.system
        if isinstance(method, Proximal):
            slopes = point[:, method.first :]
            dof = method.dof(products, slopes)
            return solution_with(system, point[:, 0], slopes, self.status, {}, dof)
        solution = solution_at(system, self.axes, point, self.status, {})
        root = root_of(products, self.axes.idle)
        root = root if method.turn is None else root @ invert_upper(method.turn.mT)
        return replace(solution, summary=_reweighted(system, root, solution.slopes))

    def _log_likelihood(self, totals: _Totals, dispersion: Array) -> Array:
        family, best = self.problem.family, totals.best_likelihood
        if not family.has_likelihood:
            return np.full(len(best), np.nan)
        if isinstance(family, Gaussian) and family.canonical:  # as for least squares
            dispersion = totals.deviance / self.system.summary.counts.used
        if family.has_dispersion:
            best = self.summed(_best_likelihood, (family, dispersion[:, None]))
        return best - totals.deviance / (2 * dispersion)  # type: ignore[no-any-return]


def _reweighted(system: System, root: Array, slopes: Array) -> Summary:
    """The summary under the working weights, from the triangle `root` of the axes under them.

    Its target is the linear predictor.
    """
    summary, first = system.summary, int(system.intercept)
    terms = system.x[:, : root.shape[1] - first] / np.sqrt(summary.weight)[:, None, None]
    terms = np.nan_to_num(np.concatenate([terms, times(terms, slopes)[:, :, None]], axis=2))
    r = np.zeros((system.n_groups, terms.shape[1] + 1, terms.shape[2]))
    r[:, :-1] = root[:, first:, first:] @ terms
    if not first:
        shift, offset = np.zeros((2, *summary.shift.shape))
        return replace(summary, shift=shift, offset=offset, r=r, weight=diagonal(root).max(1) ** 2)
    offset = summary.offset + times(terms.mT, root[:, 0, 1:] / root[:, 0, :1])
    return replace(summary, weight=root[:, 0, 0] ** 2, offset=offset, r=r)


def _totals(tile: Tile, state: tuple[Family, Array, Array | None, Array]) -> _Totals:
    family, point, turn, unit = state
    y, eta = tile.target, predictor(tile, point)
    (loss, score, _), mean = family.derivatives(y, eta), family.mean(eta)
    best, at_edge = np.zeros((2, len(y)))
    if not family.has_dispersion:  # otherwise the likelihood has to wait for it
        best = tile.total(family.best_likelihood(y, np.ones(1)))
    if family.bounded:  # the loss keeps the other rows inside the range
        ends = (y <= family.lowest) & (eta < family.link(np.array(family.lowest)) + _EDGE * unit)
        ends |= (y >= family.highest) & (eta > family.link(np.array(family.highest)) - _EDGE * unit)
        at_edge = tile.total(ends.astype(np.float64))
    squares, inside = (y - mean) ** 2, family.inside(mean)
    information = family.information(inside) * (mean < family.link.highest)
    exposed = tile.offset is not None and family.logarithmic
    return _Totals(
        loss=tile.total(loss),
        deviance=np.maximum(2 * tile.total(family.half_deviance(y, mean, loss)), 0),
        pearson=tile.total(squares / np.maximum(family.variance(inside), 1e-300)),
        squares=tile.total(squares),
        best_likelihood=best,
        at_edge=at_edge,
        of_offset=OffsetSums.of(tile, score, information, turn) if exposed else None,
        products=weighted_products(tile, turn, information),
    )


def _best_likelihood(tile: Tile, state: tuple[Family, Array]) -> Array:
    family, dispersion = state
    precision = (1 if tile.weights is None else tile.padded(tile.weights)) / dispersion
    return np.vecdot(family.best_likelihood(tile.target, precision), tile.real)  # type: ignore[no-any-return]
