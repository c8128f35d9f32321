"""A GLM's fit, from its first guess to the figures that describe it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array, times
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.solution import LinearSolution
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.status import Status, failed, marked
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.system import System
from polars_regr.linalg.triangles import diagonal, invert_upper
from polars_regr.solvers.iterative.families import FAMILIES, Family
from polars_regr.solvers.iterative.newton import Constant, Newton, predictor, weighted_products
from polars_regr.solvers.iterative.reweighting import reweight
from polars_regr.solvers.iterative.sweeps import Sweep
from polars_regr.solvers.iterative.tiles import Axes, Tile, lengths, root_of, solution_at
from polars_regr.solvers.penalised.ridge import damped_triangle


@dataclass(frozen=True)
class GlmSolution(LinearSolution):
    """Predicts means. Unless the fit is penalised, `summary` has the working weights."""

    family: str = "binomial"

    def predict(self, rows: Rows, groups: Array) -> Array:
        eta = super().predict(rows, groups)
        if "offset" in rows.extras:
            eta += rows.extras["offset"]
        return FAMILIES[self.family].mean(np.where(np.isinf(eta), np.nan, eta))


@dataclass(frozen=True)
class _Totals(Stack):
    """Weighted sums at the solution. `products` has the expected curvature as its weights."""

    products: Array
    loss: Array
    deviance: Array
    pearson: Array
    squares: Array
    best_likelihood: Array


def fit_glm(
    system: System,
    status: Array,
    family_name: str,
    alpha: float,
    has_offset: bool,
    sweep_on: Callable[[Axes], Sweep],
) -> GlmSolution:
    """`system` is the least-squares problem of the same rows."""
    family, summary = FAMILIES[family_name], system.summary
    # Where every outcome is the same, and at the end of the range, no intercept fits.
    extreme = ~np.isfinite(family.link(summary.mean[:, -1]))
    status = marked(status, extreme & system.intercept, Status.SEPARATED)
    mean = np.where(extreme, 0.5, summary.mean[:, -1])
    information = summary.weight * family.information(mean)
    axes, penalty = _axes(system, alpha * summary.weight, family.information(mean))
    sweep, groups = sweep_on(axes), np.flatnonzero(~failed(status))
    newton = Newton(family, sweep, axes.idle, information, penalty)

    null = np.zeros(axes.idle.shape)
    null_fit = partial(_null_fit, summary, family, mean, sweep if has_offset else None)
    null[:, 0], null_loss = null_fit(groups, free=system.intercept)
    start, far = null.copy(), groups
    if system.intercept and not has_offset and not alpha:
        explained = system.y[:, : axes.idle.shape[1] - 1] * ~axes.idle[:, 1:]
        start[:, 0], start[:, 1:] = family.start(mean, explained / np.sqrt(summary.weight)[:, None])
        far = groups[lengths(start[groups, 1:]) > family.steepest_start]
    if len(far):
        start[far] = newton.guess(mean, far)
    # A start that is far worse than the null model is drawn towards it.
    bar = np.where(np.isnan(null_loss), np.inf, null_loss + information / 2)
    point, steps, outcome = reweight(newton, null, start - null, groups, bar)
    status = np.maximum(status, outcome)
    groups = np.flatnonzero(~failed(status))
    point[failed(status)] = 0

    totals = sweep(partial(_totals, family), (point, newton.turn), groups)
    totals = stacks.scatter(totals, groups, system.n_groups)
    solution = _solution(system, axes, point, status, totals.products, penalty, newton.turn)
    if not system.intercept and (constant := system.spans_constant())[groups].any():
        null_loss = np.where(constant, null_fit(groups, free=True)[1], null_loss)
    dispersion, best = np.ones(system.n_groups), totals.best_likelihood
    if family.has_dispersion:
        dispersion = totals.pearson / summary.residual_dof(solution.dof)
        best[groups] = sweep(partial(_best_likelihood, family), dispersion, groups)
    metrics = {
        "deviance": totals.deviance,
        "null_deviance": np.maximum(totals.deviance + 2 * (null_loss - totals.loss), 0),
        "dispersion": dispersion,
        "rmse": np.sqrt(totals.squares / summary.weight),
        "log_likelihood": best - totals.deviance / (2 * dispersion),
        "n_iter": steps,
    }
    return solution.extended(GlmSolution, family=family_name, rss=totals.squares, metrics=metrics)


def _solution(
    system: System,
    axes: Axes,
    point: Array,
    status: Array,
    products: Array,
    penalty: Array | None,
    turn: Array | None,
) -> LinearSolution:
    """Report `point`. `products` is the curvature there, on the axes after `turn`."""
    if penalty is None:
        solution = solution_at(system, axes, point, status, {})
        root = root_of(products, axes.idle)
        root = root if turn is None else root @ invert_upper(turn.mT)
        return replace(solution, summary=_reweighted(system, root, solution.slopes))
    penalty = penalty if turn is None else turn @ penalty @ turn.mT
    inverse = invert_upper(root_of(products + penalty, axes.idle))
    dof = np.einsum("gij,gij->g", products @ inverse, inverse) - system.intercept
    return solution_at(system, axes, point, status, {}, dof)


def _axes(system: System, strength: Array, curvature: Array) -> tuple[Axes, Array | None]:
    """Axes that suit the penalised problem, and the penalty's matrix on them."""
    if not strength.any():
        return Axes.of(system), None
    width = system.n_terms
    damping = np.sqrt(np.where(strength > 0, strength, 1) / curvature)[:, None].repeat(width, 1)
    triangle = damped_triangle(system.x, system.y, damping)[:, :width, :width]
    axes = Axes.of(system, invert_upper(triangle))
    slopes = axes.matrix[:, :, 1:]
    return axes, strength[:, None, None] * (slopes @ slopes.mT)


def _null_fit(
    summary: Summary, family: Family, mean: Array, sweep: Sweep | None, groups: Array, *, free: bool
) -> tuple[Array, Array]:
    """The best intercept, if `free`, without the terms, and its loss. An offset needs `sweep`."""
    level = family.link(mean) * free
    if sweep is None:  # the loss is linear in the target
        return level, summary.weight * family.derivatives(summary.mean[:, -1], level)[0]
    method = Constant(family, sweep, np.full(summary.n_groups, np.nan), free=free)
    found, _, status = reweight(method, np.zeros((len(level), 1)), level[:, None], groups)
    lost = failed(status)
    return np.where(lost, level, found[:, 0]), np.where(lost, np.nan, method.loss)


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


def _totals(family: Family, tile: Tile, state: tuple[Array, Array | None]) -> _Totals:
    y, eta = tile.target, predictor(tile, state[0])
    loss, mean = family.derivatives(y, eta)[0], family.mean(eta)
    squares = (y - mean) ** 2
    pearson, best = np.zeros((2, len(y)))
    if family.has_dispersion:  # the likelihood has to wait for it
        pearson = tile.total(squares / mean**2)
    else:
        best = tile.total(family.best_likelihood(y, np.ones(1)))
    return _Totals(
        loss=tile.total(loss),
        deviance=np.maximum(2 * tile.total(family.half_deviance(y, mean, loss)), 0),
        pearson=pearson,
        squares=tile.total(squares),
        best_likelihood=best,
        products=weighted_products(tile, state[1], family.information(mean)),
    )


def _best_likelihood(family: Family, tile: Tile, dispersion: Array) -> Array:
    precision = (1 if tile.weights is None else tile.padded(tile.weights)) / dispersion[:, None]
    return np.vecdot(family.best_likelihood(tile.target, precision), tile.real)  # type: ignore[no-any-return]
