"""How the levels of several effects hang together, from the weight of each pair of levels."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any, TypeAlias

import numpy as np

from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.multigrid import Matrix, connected
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.ragged import ranges
from polars_regr.linalg.sums import as_column, summed

# For effects `a < b`: the weight of the rows with each level of `a` and each of `b`.
Pairs: TypeAlias = dict[tuple[int, int], Matrix]

_SAMPLE = 64
# Rows that share a cell are added up only if that leaves at most this share of them.
_WORTH_ADDING = 0.8


class Cells:
    """Where each row lies in the table of two effects. That outlasts a change of weights."""

    def __init__(self, first: Partition, other: Partition) -> None:
        self._shape, self._order, self._cell = (first.n_groups, other.n_groups), None, None
        second, ends = other.codes, np.append(first.starts, first.n_rows)
        if first.scattered or _repeats_apart(second, ends):
            self._order, second = _sorted(first.codes, second, self._shape)
        is_new = np.ones(len(second) + 1, bool)
        np.not_equal(second[1:], second[:-1], out=is_new[1:-1])
        is_new[ends] = True
        if np.count_nonzero(is_new) < _WORTH_ADDING * len(second):
            cell = is_new.cumsum(dtype=index_type(len(is_new))) - 1
            self._cell, ends, second = cell[:-1], cell[ends], second[is_new[:-1]]
        kind = index_type(max(*self._shape, len(second)))
        self._pattern = second.astype(kind, copy=False), ends.astype(kind, copy=False)

    def table(self, weights: Array, *, equal: bool) -> Matrix:
        """The weight in each cell, of which some may repeat. `equal` weights need no order."""
        from scipy.sparse import csr_array

        if self._order is not None and not equal:
            weights = weights.take(self._order, mode="wrap")
        if self._cell is not None:
            (weights,) = summed(self._cell, len(self._pattern[0]), [weights])
        return csr_array((weights, *self._pattern), self._shape)


class DenseCells:
    """The same for a table that is to become dense. Until then, it is one sparse column."""

    def __init__(self, first: Partition, other: Partition) -> None:
        self._size = first.n_groups * other.n_groups
        kind = index_type(max(self._size, first.n_rows))
        self._cell = np.multiply(first.codes, other.n_groups, dtype=kind)
        self._cell += other.codes

    def table(self, weights: Array, *, equal: bool) -> Matrix:
        return as_column(self._cell, self._size, weights)


def index_type(count: int) -> Any:
    return np.int32 if count < 2**31 else np.int64


def _repeats_apart(second: Array, ends: Array) -> bool:
    """Whether many rows of one cell are not neighbours, going by some levels of the first."""
    levels = np.unique(ends.searchsorted(np.arange(0, ends[-1], ends[-1] // _SAMPLE + 1), "right"))
    sizes = ends[levels] - ends[levels - 1]
    cells = second[ranges(ends[levels - 1], sizes)] * np.int64(len(ends)) + levels.repeat(sizes)
    return len(np.unique(cells)) < _WORTH_ADDING * int(np.count_nonzero(np.diff(cells)))


def _sorted(first: Array, second: Array, shape: tuple[int, int]) -> tuple[Array, Array]:
    """The rows in the order of their cells, and their `second` levels in that order."""
    row_bits, second_bits = len(first).bit_length(), shape[1].bit_length()
    packed = np.left_shift(first, second_bits, dtype=np.int64)
    packed |= second
    if shape[0].bit_length() + second_bits + row_bits > 63:
        order = np.argsort(packed)
    else:  # several times faster
        packed <<= row_bits
        packed |= np.arange(len(packed), dtype=index_type(len(packed)))
        packed.sort()
        order = np.bitwise_and(packed, (1 << row_bits) - 1, out=packed)
    return order, second.take(order, mode="wrap")


def pair(pairs: Pairs, a: int, b: int) -> Matrix:
    return pairs[a, b] if a < b else pairs[b, a].T


@threads.single_threaded_blas()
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


def components(table: Matrix, links: Matrix = None) -> tuple[Array, Array]:
    """Numbers for the rows and the columns of a table, equal where its cells connect them.

    `links` between the columns that share a row save work, if they are at hand.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    if isinstance(table, np.ndarray):
        if table[:: len(table) // 256 + 1].all(axis=1).any():
            return np.zeros(table.shape[0], np.intp), np.zeros(table.shape[1], np.intp)
        table = csr_array(table)
    columns, degrees = table.indices, np.diff(table.indptr)
    if not len(columns):
        return np.zeros(table.shape[0], np.intp), np.arange(table.shape[1])
    if links is not None:
        numbers = connected_components(links, connection="strong")[1]
    else:  # a few links at random, between two columns of a row, mostly connect them all
        some = np.flatnonzero(degrees > 1)[:: len(degrees) // (8 * table.shape[1]) + 1]
        ends = table.indptr[some] + np.random.default_rng(0).random((2, len(some))) * degrees[some]
        left, right = columns[ends.astype(np.intp)]
        numbers = connected(left, right, table.shape[1])
    if not numbers.any():
        return np.zeros(len(degrees), numbers.dtype), numbers
    first = columns.take(table.indptr[:-1], mode="clip")
    if links is None:
        numbers = connected(numbers[first].repeat(degrees), numbers[columns], len(numbers))[numbers]
    return numbers[first], numbers


def tied_levels(table: Matrix) -> tuple[Array, Array]:
    """`components` for a sparse table with zeros, in which an empty row is one of its own."""
    (table := table.copy()).eliminate_zeros()
    rows, columns = components(table)
    empty = np.flatnonzero(np.diff(table.indptr) == 0)
    rows[empty] = columns.max(initial=0) + 1 + np.arange(len(empty))
    return rows, columns
