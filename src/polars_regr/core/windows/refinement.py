"""A second pass for windows with nearly collinear terms, or a nearly perfect fit.

Their cross-products lose digits, but still show roughly how each column depends on those before
it. With that taken out of every row, the columns are far from collinear and their products are
safe. Multiplying the two triangles then gives a factor as accurate as that of QR.
"""

import numpy as np

from polars_regr.core.arrays import Array, Index
from polars_regr.core.ragged import starts_of
from polars_regr.core.windows.elimination import MAX_CONDITION, diagonal_of, eliminate, is_clear
from polars_regr.core.windows.pieces import Pieces, holding
from polars_regr.core.windows.problem import Problem
from polars_regr.core.windows.products import unmixed_sums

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
    lead, clear = int(problem.fresh.intercept), np.zeros(len(unclear), bool)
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
