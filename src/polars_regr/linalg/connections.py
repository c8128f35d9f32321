"""How the levels of several effects hang together, from the weight of each pair of levels."""

from collections.abc import Sequence
from itertools import permutations
from typing import TypeAlias

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.multigrid import Matrix

# For effects `a < b`: the weight of the rows with each level of `a` and each of `b`.
Pairs: TypeAlias = dict[tuple[int, int], Matrix]


def cross_table(
    left: Array, right: Array, weights: Array | None, shape: tuple[int, int], *, dense: bool
) -> Matrix:
    from scipy.sparse import csr_array

    weights = np.ones(len(left)) if weights is None else weights
    if dense:
        cells = left * shape[1]
        cells += right
        return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
    kind = np.int32 if max(*shape, len(left)) < 2**31 else np.int64
    return csr_array((weights, (left.astype(kind), right.astype(kind))), shape)


def pair(pairs: Pairs, a: int, b: int) -> Matrix:
    return pairs[a, b] if a < b else pairs[b, a].T


def without_singletons(counts: Sequence[Array], pairs: Pairs) -> list[Array]:
    """Each level's rows, once rows alone in a level are taken out, again and again.

    `pairs` count rows. Each level keeps the sums of its rows' other levels, and so names its
    last row.
    """
    counts, effects = [own.astype(np.int64) for own in counts], range(len(counts))
    partners = {
        (a, b): (pair(pairs, a, b) @ np.arange(len(counts[b]), dtype=float)).astype(np.int64)
        for a, b in permutations(effects, 2)
    }
    suspects = [np.flatnonzero(own == 1) for own in counts]
    while any(map(len, suspects)):
        for a in effects:
            lone = np.unique(suspects[a][counts[a][suspects[a]] == 1])
            rows = [lone if b == a else partners[a, b][lone] for b in effects]
            for b in effects:
                np.subtract.at(counts[b], rows[b], 1)
                suspects[b] = lone[:0] if b == a else np.append(suspects[b], rows[b])
            for (b, c), sums in partners.items():
                np.subtract.at(sums, rows[b], rows[c])
    return counts


def components(table: Matrix) -> tuple[Array, Array]:
    """Numbers for the rows and the columns of a table, equal where its cells connect them."""
    from scipy.sparse import csr_array

    if isinstance(table, np.ndarray):
        if table[:: len(table) // 256 + 1].all(axis=1).any():
            return np.zeros(table.shape[0], np.intp), np.zeros(table.shape[1], np.intp)
        table = csr_array(table)
    columns, degrees = table.indices, np.diff(table.indptr)
    if not len(columns):
        return np.zeros(table.shape[0], np.intp), np.arange(table.shape[1])
    # A row links all its columns to its first. The links to its last mostly do all the work.
    first, last = (columns.take(i, mode="clip") for i in (table.indptr[:-1], table.indptr[1:] - 1))
    numbers = _joined(first[degrees > 1], last[degrees > 1], table.shape[1])
    if numbers.any():
        numbers = _joined(numbers[first].repeat(degrees), numbers[columns], len(numbers))[numbers]
    return numbers[first], numbers


def _joined(left: Array, right: Array, count: int) -> Array:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    apart = np.flatnonzero(left != right)
    graph = coo_array((np.ones(len(apart)), (left[apart], right[apart])), (count, count))
    return connected_components(graph, directed=False)[1]
