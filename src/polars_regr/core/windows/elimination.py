"""Solving each window's cross-products, and telling where rounding may have spoilt the answer."""

import numpy as np

from polars_regr.core.arrays import Array
from polars_regr.core.rank import MARGIN
from polars_regr.core.windows.problem import Estimates, FreshFit, Goodness, Wanted
from polars_regr.core.windows.products import Products

# Rounding in the products may be magnified by the square of this, which leaves about ten digits.
_MAX_CONDITION = 700.0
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
            safe &= _is_clear(_eliminate(sums[first:-1, first:-1].copy()), floors[first:-1])
        squares[1:-1] += fresh.alpha
    system = _eliminate(sums[first:, first:])
    # The last pivot is the residual sum of squares, which the coefficients do not depend on.
    safe &= _is_clear(system, floors[first:] if wanted.goodness else floors[first:-1])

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
        safe &= floors[-1] ** 2 <= rss
        goodness = Goodness(rss, rank, dof, weight, shift[-1] + offset, spread)
    variances = variances.T if wanted.variances and variances is not None else None
    return Estimates(np.zeros(count, np.int8), solution.T, goodness, variances, predictions), safe


def _eliminate(system: Array) -> Array:
    """Factor `system` `(k, k, m)` as `L·D·Lᵀ` in place: `D·Lᵀ` above, `L` below the diagonal."""
    for j in range(len(system)):
        row = system[j, j:]
        if j:
            row -= np.einsum("im,ikm->km", system[j, :j], system[:j, j:])
        system[j + 1 :, j] = row[1:] * (1 / row[0])
    return system


def _is_clear(factored: Array, floors: Array) -> Array:
    """Whether the roots of the first pivots exceed `|L⁻¹|·floors`, as in the rule for rank.

    Taking every multiplier as positive gives a bound that spares most windows the inverse.
    """
    factored = factored[: len(floors), : len(floors)]
    pivots, bounds = np.einsum("iim->im", factored), floors.copy()
    for j in range(1, len(floors)):
        bounds[j] += np.einsum("im,im->m", np.abs(factored[j, :j]), bounds[:j])
    clear: Array = (bounds**2 <= pivots).all(axis=0)
    if not clear.all():
        open_ = np.flatnonzero(~clear & (floors**2 <= pivots).all(axis=0))
        inverse = np.abs(_invert(factored.take(open_, axis=2)))
        exact = np.einsum("ijm,jm->im", inverse, floors[:, open_])
        clear[open_] = (exact**2 <= pivots[:, open_]).all(axis=0)
    return clear


def _invert(factored: Array) -> Array:
    """`L⁻¹`."""
    inverse = np.zeros(factored.shape)
    for j in range(len(factored)):
        inverse[j, j] = 1
        inverse[j, :j] = -np.einsum("im,ikm->km", factored[j, :j], inverse[:j, :j])
    return inverse


def _variances(factored: Array, shift: Array | None) -> Array:
    """The diagonal of the system's inverse, with the intercept moved from `shift` to zero."""
    inverse = _invert(factored)
    if shift is not None:
        inverse[:, 0] -= np.einsum("ijm,jm->im", inverse[:, 1:], shift)
    inverse *= inverse
    variances: Array = np.einsum("ijm,im->jm", inverse, 1 / np.einsum("iim->im", factored))
    return variances
