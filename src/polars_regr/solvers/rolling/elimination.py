"""Decomposing cross-products `(k, k, m)` as `L·D·Lᵀ`, and again where rounding may harm."""

import numpy as np

from polars_regr.linalg.arrays import Array, Index
from polars_regr.linalg.ragged import starts_of
from polars_regr.solvers.rolling.pieces import Pieces, holding
from polars_regr.solvers.rolling.problem import Problem
from polars_regr.solvers.rolling.running import unmixed_sums

# Rounding in the products may be magnified by the square of this, which leaves about ten digits.
MAX_CONDITION = 700.0


def diagonal_of(matrices: Array) -> Array:
    """A writable view `(k, m)`."""
    view: Array = np.einsum("iim->im", matrices)
    return view


def eliminate(products: Array) -> Array:
    """Factor the products in place, reading them on and above the diagonal."""
    for j in range(len(products)):
        row = products[j, j:]
        if j:
            row -= np.einsum("im,ikm->km", products[j, :j], products[:j, j:])
        np.multiply(row[1:], 1 / row[0], out=products[j + 1 :, j])
    return products


def is_clear(factored: Array, floors: Array) -> Array:
    """Whether the roots of the first pivots exceed `|L⁻¹|·floors`, as in the rule for rank.

    Taking every multiplier as positive gives a bound that spares most windows the inverse.
    """
    factored = factored[: len(floors), : len(floors)]
    pivots, bounds = diagonal_of(factored), floors.copy()
    for j in range(1, len(floors)):
        bounds[j] += np.einsum("im,im->m", np.abs(factored[j, :j]), bounds[:j])
    clear = np.asarray((bounds**2 <= pivots).all(axis=0))
    if not clear.all() and len(open_ := np.flatnonzero(~clear & (floors**2 <= pivots).all(axis=0))):
        inverse = np.abs(invert(factored[:, :, open_]))
        exact = np.einsum("ijm,jm->im", inverse, floors[:, open_])
        clear[open_] = (exact**2 <= pivots[:, open_]).all(axis=0)
    return clear


def invert(factored: Array) -> Array:
    """`L⁻¹`."""
    inverse = np.zeros(factored.shape)
    for j in range(len(factored)):
        inverse[j, j] = 1
        inverse[j, :j] = -np.einsum("im,ikm->km", factored[j, :j], inverse[:j, :j])
    return inverse


# A pivot below this share of its sum of squares is mostly rounding, and shows nothing.
_LEAST_PIVOT = 1e-14
# The parts that a column is taken apart into may have this many times its own sum of squares.
_MOST_GROWTH = 100.0


def refine(
    problem: Problem,
    block: Pieces,
    factored: Array,
    squares: Array,
    rank_floors: Array,
    unclear: Array,
) -> Array:
    """Factor a block's `unclear` windows again, in place, and say which of them are now clear.

    `squares` were on the diagonal before factoring, and `rank_floors` leave out the target.
    """
    lead, clear = int(problem.model.intercept), np.zeros(len(unclear), bool)
    hopeful = (diagonal_of(factored)[:-1] > _LEAST_PIVOT * squares[:-1]).all(axis=0)
    if not len(local := np.flatnonzero(unclear & hopeful)):
        return clear
    chosen = local + block.span.start
    pieces = holding(block, problem.windows, chosen)
    # Each piece learns from its first window, so no window's rounding depends on a later row.
    mixing = factored[lead:, lead:, local[starts_of(pieces.count)]]
    again = unmixed_sums(problem, pieces, chosen, mixing)[1 - lead :, 1 - lead :]
    parts = diagonal_of(again).copy()
    checked = parts if problem.wanted.goodness else parts[:-1]
    sound = is_clear(eliminate(again), np.sqrt(checked) * (1 / MAX_CONDITION))

    at: Index = slice(local[0], local[-1] + 1) if np.ptp(local) < len(local) else local
    pivots = diagonal_of(again).copy()
    for j in range(len(again)):
        again[j, j], again[j, j + 1 :] = 1, 0
    for j in range(len(again)):
        shares = mixing[j - lead, : max(j - lead, 0)].repeat(pieces.count, axis=1)
        grown = np.einsum("im,im,im->m", shares, shares, parts[lead:j])
        sound &= grown <= _MOST_GROWTH * squares[j, at]
        factored[j][:j, at] = again[j, :j] + np.einsum("im,ikm->km", shares, again[lead:j, :j])
    diagonal_of(factored)[:, at] = pivots
    clear[at] = sound & is_clear(factored[:, :, at], rank_floors[:, at])
    return clear
