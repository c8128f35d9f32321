"""The covariance of a quantile regression: Powell's sandwich, with a bandwidth for each row.

Its bread weighs each row by the density of its target at the fit. One bandwidth for all would
overstate that density for the noisier rows, so residuals are first divided by a fitted scale.
"""

from dataclasses import replace
from functools import partial
from statistics import NormalDist

import numpy as np

from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.solution import LinearSolution, Sandwich
from polars_regr.linalg.status import failed
from polars_regr.linalg.triangles import invert_upper
from polars_regr.solvers.iterative.sweeps import sweep_once
from polars_regr.solvers.iterative.tiles import (
    Axes,
    Tile,
    fitted,
    largest,
    least,
    medians,
    moments,
    products,
    root_of,
    typical_size,
)

# With fewer rows than this, or than there are terms, beyond the quantile, no error can be told.
FEWEST_BEYOND = 3


def quantile_sandwich(
    rows: Rows, solution: LinearSolution, q: float, *, relative: bool
) -> Sandwich:
    """`rows` are the usable ones, with only the weights that the user gave."""
    axes, n_groups = Axes.of(solution.system), len(solution.status)
    groups = np.flatnonzero(~failed(solution.status))
    rows = replace(rows, extras={"offset": solution.predict(rows, np.arange(n_groups))})
    state = solution.rank, solution.summary.weight
    sums = sweep_once(rows, axes, partial(_sums, q, relative), state, groups, whole=True)
    bread, meat, lone, smooth = stacks.scatter(sums, groups, n_groups)
    inverse = invert_upper(root_of(bread, axes.idle))
    inverse = inverse @ inverse.mT
    known = smooth & has_tail(solution, q)
    meat = np.nan_to_num(inverse @ meat @ inverse) * solution.summary.weight[:, None, None]
    return Sandwich(meat, np.where(known, solution.residual_dof, np.nan), blind=lone)


def has_tail(solution: LinearSolution, q: float) -> Array:
    """The groups with enough rows expected beyond the quantile."""
    beyond = solution.counts.used * min(q, 1 - q) + 1e-9
    return beyond >= np.maximum(solution.rank, FEWEST_BEYOND)


def _sums(q: float, relative: bool, tile: Tile, state: tuple[Array, Array]) -> tuple[Array, ...]:
    """The bread, the meat, the directions that only one row has, and if there is a density."""
    (rank, total), y, real = state, tile.target, tile.real
    fit = 0.0 if tile.offset is None else tile.offset
    weights = real.astype(np.float64) if tile.weights is None else tile.weights
    shares, errors = weights / total[:, None], np.abs(y - fit)
    centre = medians(y, tile)[:, None]
    rounding = 1e-9 * typical_size(y - centre, tile)[:, None] + 1e-14 * np.abs(centre)
    # The fit is drawn through `rank` rows, whose residuals therefore say nothing.
    on_fit = errors <= _nth(errors, rank, tile) * (1 + 1e-6) + rounding
    scale = np.ones_like(errors)
    for _ in range(2):
        scale *= _scale(errors / scale, on_fit, shares, tile)
    errors = np.where(on_fit & (errors <= rounding), 0, errors / scale)

    window = rank + (2 * _hall_sheather(q, tile.sizes) * tile.sizes).astype(np.intp) + 1
    width = _nth(errors, np.minimum(window, tile.sizes), tile) / np.sqrt(3)
    kernel = np.exp(-((errors / width) ** 2) / 2) * real
    count, own = np.sum(on_fit & real, axis=1), np.sum(kernel * on_fit, axis=1)
    drawn = rank / np.maximum(count, 1)
    typical = (kernel.sum(axis=1) - drawn * own) / (tile.sizes - rank)
    kernel += on_fit * drawn[:, None] * (typical[:, None] - kernel)
    density = kernel / (np.sqrt(2 * np.pi) * width * scale)

    pull: Array | float = q * (1 - q)
    if relative:  # the weights then depend on the side of the fit that a row is on
        weights, pull = weights / np.abs(y), np.where(on_fit, pull, (q - (y < fit)) ** 2)
    alone = shares * np.einsum("skl,skl->sl", tile.z, tile.z) > 1 - 1e-10
    each = weights * density, weights**2 * pull, shares * alone
    smooth = ~_is_stuck(q, tile, rank, count, window) & (width[:, 0] > 0)
    return *(products(tile.z, values) for values in each), smooth


def _is_stuck(q: float, tile: Tile, rank: Array, count: Array, window: Array) -> Array:
    """Whether ties hold the fit in place, or could, so that no density tells how it would move.

    They do if the `count` rows on the fit fill the kernel's `window`, or outweigh the chance
    variation of those on either side. They could if many rows share the target's own quantile.
    """
    y, n_rows = tile.target, tile.sizes
    chance = np.sqrt(n_rows * rank * q * (1 - q))
    level = _nth(y, np.ceil(q * n_rows).astype(np.intp), tile)
    many = np.maximum(n_rows * min(q, 1 - q) / 5, np.sqrt(n_rows))
    coarse: Array = np.sum((y == level) & tile.real, axis=1) > many
    return coarse | (count >= np.minimum(window, rank + 2 * chance))  # type: ignore[no-any-return]


def _scale(errors: Array, on_fit: Array, shares: Array, tile: Tile) -> Array:
    """Each row's typical error, by least squares of the logarithms on the terms."""
    logs = np.log(errors + typical_size(errors * ~on_fit, tile)[:, None] / 10)
    others = shares * ~on_fit
    mean = (np.vecdot(logs, others) / others.sum(axis=1))[:, None]
    logs = np.where(on_fit, 0, logs - mean)
    trend = fitted(tile.z, moments(tile.z, logs * shares))
    return np.exp(mean + np.clip(trend, least(logs)[:, None], largest(logs)[:, None]))  # type: ignore[no-any-return]


def _nth(values: Array, count: Array, tile: Tile) -> Array:
    """Each slab's `count`-th least value, as a column."""
    ranked = np.where(tile.real, values, np.inf)
    ranked.sort()
    return np.take_along_axis(ranked, np.maximum(count, 1)[:, None] - 1, axis=1)


def _hall_sheather(q: float, n_rows: Array) -> Array:
    """The share of the rows to look at on each side of the quantile, for 95% intervals."""
    normal = NormalDist()
    place = normal.inv_cdf(q)
    shape = 1.5 * (normal.inv_cdf(0.975) * normal.pdf(place)) ** 2 / (2 * place**2 + 1)
    return np.minimum(np.cbrt(shape / n_rows), min(q, 1 - q))
