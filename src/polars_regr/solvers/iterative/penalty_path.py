"""A GLM along a grid of penalties, and its deviance on held-out rows.

The rows outside each fold count as a group of their own, so one Newton's method serves them all.
Each fit starts from those at the penalties before it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, TypeVar

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, Floats, ratio, times
from polars_regr.linalg.status import failed
from polars_regr.solvers.iterative.families import Family
from polars_regr.solvers.iterative.likelihood import GlmSolution, Likelihood
from polars_regr.solvers.iterative.newton import predictor, weighted_products
from polars_regr.solvers.iterative.proximal import Proximal, TermPenalties
from polars_regr.solvers.iterative.reweighting import reweight
from polars_regr.solvers.iterative.sweeps import Sweep
from polars_regr.solvers.iterative.tiles import Tile, products
from polars_regr.solvers.penalised.path import GRID_SIZE, Penalty
from polars_regr.solvers.penalised.validation import Validation

T = TypeVar("T")

_ALPHAS_AT_ONCE = 8


@dataclass(frozen=True)
class ValidatedGlm(GlmSolution):
    """The fit at each group's chosen alpha, with the path that it was chosen from."""

    validation: Validation | None = None
    alphas: Annotated[Floats, "G A"] | None = None
    path: Annotated[Floats, "G q A"] | None = None

    def is_sound(self) -> bool:
        parts = self.validation, self.alphas, self.path
        return super().is_sound() and all(part is not None for part in parts)


def grid(likelihood: Likelihood, penalty: Penalty) -> Array:
    """Alphas `(G, A)`, from one that leaves nothing of the fit to one that barely moves it."""
    system, l1_ratio = likelihood.system, penalty.l1_ratio
    state = likelihood.problem.family, likelihood.null_fit(free=system.intercept)[0]
    weighted, deviance = likelihood.summed(_at_null, state)
    terms = likelihood.terms(penalty).lift[:, :, int(system.intercept) :]
    terms = terms / penalty.scales(system)[:, None]
    squares = np.einsum("gkp,gkp->gp", weighted[:, :-1] @ terms, terms)
    pull = np.abs(times(terms.mT, weighted[:, -1])).max(axis=1, initial=0)
    # The margin keeps rounding from leaving a slope at the first alpha.
    high = np.fmin(
        1e3 * squares.sum(axis=1) / np.float64(1 - l1_ratio), pull / l1_ratio * (1 + 1e-6)
    )
    # The weakest moves the shortest term's slope by a fraction of its standard error.
    shortest = np.sqrt(np.where(squares > 0, squares, np.inf).min(axis=1, initial=np.inf))
    size = np.sqrt(deviance)
    noise = size / np.sqrt(system.summary.counts.used)
    low = np.minimum(
        0.02 * noise * shortest / (l1_ratio + (1 - l1_ratio) * size / shortest), 1e-3 * high
    )
    usable, weight = (low > 0) & np.isfinite(high), system.summary.weight
    top, span = np.where(usable, high / weight, 1), np.where(usable, low / high, 1e-3)
    return top[:, None] * span[:, None] ** np.linspace(0, 1, GRID_SIZE)


def path(likelihood: Likelihood, penalty: Penalty, alphas: Array) -> Array:
    """The coefficients `(G, q, A)` at descending `alphas`; NaN where there is no fit."""
    method = likelihood.penalised(penalty, alphas[:, 0])
    return _reported(likelihood, _follow(method, _null(likelihood), alphas, likelihood.groups))


def validated_path(
    likelihood: Likelihood, penalty: Penalty, alphas: Array, n_folds: int, *, by_weight: bool
) -> tuple[Array, Validation]:
    """The same with the held-out mean deviance, in which folds count alike or `by_weight`."""
    system, groups, problem = likelihood.system, likelihood.groups, likelihood.problem
    # The last fit of each group has all its rows: no row is in that fold.
    count, n_groups, first = n_folds + 1, system.n_groups, int(system.intercept)
    owner = np.arange(n_groups).repeat(count)
    sweep, fits = _FoldSweep(likelihood.sweep, count), np.flatnonzero(np.isin(owner, groups))
    sums = sweep(partial(_fold_sums, penalty.standardize), problem.mean[owner], fits)
    weight, target, squares = stacks.scatter(sums, fits, len(owner))

    share, own = ratio(weight, system.summary.weight[owner]), stacks.take(problem, owner)
    whole = stacks.take(likelihood.terms(penalty), owner)
    spread = 1.0 if squares is None else _spread(likelihood, whole, squares, weight)
    terms = TermPenalties(
        whole.lift, whole.l1 * spread * share[:, None], whole.l2 * spread**2 * share[:, None]
    )
    # Rows that all have one outcome, at the end of the range, give no fit.
    usable = (weight > 0) & (np.isfinite(problem.family.link(target / weight)) | (not first))
    usable[n_folds::count] = weight[n_folds::count] > 0
    own = replace(own, information=own.information * share)
    method = Proximal(own, sweep, terms, penalty, alphas[owner, 0])
    points = _follow(method, _null(likelihood)[owner], alphas[owner], np.flatnonzero(usable))

    on_axes = _by_fold(whole.lift @ points, count)[:, :-1]
    deviance, tested = likelihood.summed(_held_out, (problem.family, np.nan_to_num(on_axes)))
    deviance[np.isnan(on_axes).any(axis=2)] = np.nan
    used = _by_fold(usable, count)[:, :-1] & (tested > 0)
    shares = used * (tested if by_weight else 1.0)
    found = Validation.of_table(deviance / tested[:, :, None], shares)
    return _reported(likelihood, points[n_folds::count]), found


def _null(likelihood: Likelihood) -> Array:
    system = likelihood.system
    level = likelihood.null_fit(free=True)[0][:, :1] if system.intercept else None
    slopes = np.zeros((system.n_groups, system.n_terms))
    return slopes if level is None else np.hstack([level, slopes])


def _follow(method: Proximal, point: Array, alphas: Array, groups: Array) -> Array:
    """The method's points `(G, q, A)`, starting from `point`."""
    points, step = np.full((*point.shape, alphas.shape[1]), np.nan), np.zeros_like(point)
    method.reuses_curvature, gaps = True, np.diff(alphas)
    for place, method.alpha in enumerate(alphas.T):
        if place > 1:  # a lasso's path is nearly straight in alpha
            onward = np.minimum(ratio(gaps[:, place - 1], gaps[:, place - 2]), 1)
            step = np.nan_to_num(point - points[:, :, place - 2]) * onward[:, None]
        with threads.single_threaded_blas():  # its products are too small to share
            point, _, status = reweight(method, point, step, groups)
        groups = groups[~failed(status[groups])]
        points[groups, :, place] = point[groups]
    return points


def _reported(likelihood: Likelihood, points: Array) -> Array:
    """The points with an intercept in place of their level."""
    system, points = likelihood.system, points.copy()
    if system.intercept:
        points[:, 0] -= (system.summary.mean[:, None, :-1] @ points[:, 1:])[:, 0]
    if system.rounding.active is not None:
        points[:, system.intercept :][~system.rounding.active] = np.nan
    return points


def _spread(likelihood: Likelihood, terms: TermPenalties, squares: Array, weight: Array) -> Array:
    """Each term's standard deviation outside a fold, over that in all the rows."""
    lift = terms.lift[:, :, int(likelihood.system.intercept) :]
    variance = np.einsum("gkp,gkp->gp", squares[:, :-1] @ lift, lift) / weight[:, None]
    variance -= (times(lift.mT, squares[:, -1]) / weight[:, None]) ** 2
    count = len(weight) // max(likelihood.system.n_groups, 1)
    relative = variance / likelihood.system.scales().repeat(count, axis=0) ** 2
    return np.sqrt(np.where(relative > 1e-12, relative, 1))


@dataclass(frozen=True)
class _FoldSweep:
    """A sweep over `count` groups for each of its own: the rows that each fold trains on."""

    sweep: Sweep
    count: int

    def __call__(self, task: Callable[[Tile, Any], T], state: Any, groups: Array) -> T:
        owners, row = np.unique(groups // self.count, return_inverse=True)
        folds, column = np.unique(groups % self.count, return_inverse=True)
        each = partial(_in_folds, task, folds.tolist() or [0])
        total = self.sweep(each, _by_fold(state, self.count), owners)
        return stacks.transform(lambda array: array[row, column], total)


def _by_fold(stack: T, count: int) -> T:
    """A stack of `count` entries for each group, as one of arrays `(G, count, ...)`."""
    return stacks.transform(lambda a: a.reshape(len(a) // count, count, *a.shape[1:]), stack)


def _in_folds(task: Callable[[Tile, Any], T], folds: list[int], tile: Tile, state: Any) -> T:
    def outside(fold: int) -> T:
        trained = (tile.folds[0] != fold) & (tile.folds[1] <= fold)
        weights = trained * (1.0 if tile.weights is None else tile.weights)
        return task(replace(tile, weights=weights), stacks.transform(lambda a: a[:, fold], state))

    return stacks.transform(lambda *each: np.stack(each, axis=1), *map(outside, folds))


def _fold_sums(standardize: bool, tile: Tile, _: Array) -> tuple[Array, Array, Array | None]:
    """Σ w, Σ w·y, and for `standardize` the `products` of the axes, which end with their sums."""
    assert tile.weights is not None
    squares = products(tile.z, tile.weights, tile.weights) if standardize else None
    return tile.total(np.ones_like(tile.target)), tile.total(tile.target), squares


def _at_null(tile: Tile, state: tuple[Family, Array]) -> tuple[Array, Array]:
    """The expected curvature with the score, and the deviance."""
    family, point = state
    loss, score, _ = family.derivatives(tile.target, eta := predictor(tile, point))
    mean = family.inside(family.mean(eta))
    deviance = 2 * tile.total(family.half_deviance(tile.target, mean, loss))
    return weighted_products(tile, None, family.information(mean).copy(), score), deviance


def _held_out(tile: Tile, state: tuple[Family, Array]) -> tuple[Array, Array]:
    """Each fold's deviance `(S, K, A)` and weight, from its points `(S, K, k, A)`."""
    family, points = state
    family = stacks.transform(lambda array: array[:, None], family)
    n_slabs, n_folds, _, n_alphas = points.shape
    tested = tile.folds[0][:, None] == np.arange(n_folds)[:, None]
    weights = tested * (1.0 if tile.weights is None else tile.weights[:, None])
    deviance = np.empty((n_slabs, n_folds, n_alphas))
    for span in threads.spans(n_alphas, _ALPHAS_AT_ONCE):
        eta = points[:, 0, :, span].mT @ tile.z
        for fold in range(1, n_folds):
            np.copyto(eta, points[:, fold, :, span].mT @ tile.z, where=tested[:, fold, None])
        eta += 0 if tile.offset is None else tile.offset[:, None]
        y = np.broadcast_to(tile.target[:, None], eta.shape)
        mean = family.mean(eta)
        halves = family.half_deviance(y, mean, family.derivatives(y, eta)[0])
        if family.bounded:
            halves[(mean < family.lowest) | (mean > family.highest)] = np.nan
        deviance[:, :, span] = 2 * weights @ np.where(tile.folds[0][:, None] < 0, 0, halves).mT
    return deviance, weights.sum(axis=2)
