"""Solving each window's cross-products, and telling where rounding may have spoilt the answer."""

import numpy as np

from polars_regr.core.arrays import Array
from polars_regr.core.rank import MARGIN
from polars_regr.core.windows.problem import Estimates, FreshFit, Goodness, Wanted
from polars_regr.core.windows.products import Products

# Rounding in the products may be magnified by the square of this, which leaves about ten digits.
_MAX_CONDITION = 500.0
# Products this small have lost digits to underflow.
_SMALLEST_NORM = 1e-140


def solve_products(
    products: Products, fresh: FreshFit, wanted: Wanted, points: Array | None
) -> tuple[Estimates, Array]:
    """The estimates, and which of them can be trusted. `points` `(p, m)` are to be predicted."""
    sums, shift = products.sums, products.shift
    width, count = len(sums), sums.shape[2]
    weight, squares = sums[0, 0], np.einsum("iim->im", sums)
    norms = np.sqrt(squares)
    level = np.abs(shift[:-1]) + norms[1:-1] / norms[0]
    # What a pivot's root must exceed: far above both its own rounding and the rank threshold.
    floors = norms * (1 / _MAX_CONDITION)
    floors[1:-1] += fresh.noise(level.T).T * (10 * MARGIN * norms[0]) + _SMALLEST_NORM
    offset = sums[0, -1] / weight * fresh.intercept
    spread = squares[-1] - offset * sums[0, -1]
    safe = (floors[-1] ** 2 <= spread) & (spread < np.inf)

    first = 1 - fresh.intercept
    if fresh.alpha:
        if wanted.goodness:  # the rank is that of the terms without their penalty
            safe &= _eliminate(sums[first:-1, first:-1].copy(), floors[first:-1]).all(axis=0)
        squares[1:-1] += fresh.alpha
    system = sums[first:, first:]
    clear = _eliminate(system, floors[first:])
    safe &= clear[:-1].all(axis=0)

    solution = system[-1, :-1]
    for j in reversed(range(len(solution) - 1)):
        solution[j] -= np.einsum("im,im->m", system[j + 1 : -1, j], solution[j + 1 :])
    slopes = solution[fresh.intercept :]
    predictions = None
    if points is not None:
        predictions = np.einsum("im,im->m", slopes, points - shift[:-1])
        if fresh.intercept:
            predictions += solution[0]
            predictions += shift[-1]
    if fresh.intercept:
        solution[0] += shift[-1] - np.einsum("im,im->m", slopes, shift[:-1])

    goodness = variances = None
    if wanted.variances or (wanted.goodness and fresh.alpha):
        variances = _variances(system[:-1, :-1], shift[:-1] if fresh.intercept else None)
    if wanted.goodness:
        rank = np.full(count, width - 1 - first)
        rss, dof = system[-1, -1], rank.astype(np.float64)
        if fresh.alpha and variances is not None:
            rss = rss - fresh.alpha * np.einsum("im,im->m", slopes, slopes)
            dof -= fresh.alpha * variances[fresh.intercept :].sum(axis=0)
        safe &= clear[-1] & (floors[-1] ** 2 <= rss)
        goodness = Goodness(rss, rank, dof, weight, shift[-1] + offset, spread)
    variances = variances.T if wanted.variances and variances is not None else None
    return Estimates(np.zeros(count, np.int8), solution.T, goodness, variances, predictions), safe


def _eliminate(system: Array, floors: Array) -> Array:
    """Factor `system` `(k, k, m)` as `L·D·Lᵀ` in place: `D·Lᵀ` above, and `L` below the diagonal.

    Returns whether each pivot is clear of its floor, and of those that it inherits. Taking every
    multiplier as positive bounds that inheritance without inverting `L`.
    """
    inherited, clear = floors.copy(), np.empty(floors.shape, bool)
    for j in range(len(system)):
        row = system[j, j:]
        if j:
            row -= np.einsum("im,ikm->km", system[j, :j], system[:j, j:])
            inherited[j] += np.einsum("im,im->m", np.abs(system[j, :j]), inherited[:j])
        system[j + 1 :, j] = row[1:] * (1 / row[0])
        np.less_equal(inherited[j] ** 2, row[0], out=clear[j])
    return clear


def _variances(system: Array, shift: Array | None) -> Array:
    """The diagonal of the inverse of a factored system, with the intercept moved to the origin."""
    variances = np.zeros(system.shape[1:])
    inverse = np.zeros(system.shape)
    for j in range(len(system)):
        row = inverse[j, : j + 1]
        row[j] = 1
        row[:j] = -np.einsum("im,ikm->km", system[j, :j], inverse[:j, :j])
        squared = row * row
        if shift is not None and j:
            squared[0] = (row[0] - np.einsum("im,im->m", row[1:], shift[:j])) ** 2
        variances[: j + 1] += squared / system[j, j]
    return variances
