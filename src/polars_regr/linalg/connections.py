"""How the levels of several effects hang together, from the weight of each pair of levels."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any, TypeAlias

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.multigrid import Matrix, connected

# For effects `a < b`: the weight of the rows with each level of `a` and each of `b`.
Pairs: TypeAlias = dict[tuple[int, int], Matrix]

_SHORT = 1 << 16


class Members:
    """The rows of each of `size` levels, with their weights."""

    def __init__(self, codes: Array, size: int, weights: Array) -> None:
        from scipy.sparse import csc_array, csr_array

        self.matrix: Matrix
        self._codes, self._weights, count = codes, weights, len(codes)
        kind: Any = np.int32 if max(size, count) < 2**31 else np.int64
        self._kind = kind
        rows = np.arange(count + 1, dtype=kind)
        self._ascending = not any((own[1:] < own[:-1]).any() for own in (codes[:256], codes))
        if self._ascending:
            ends, edges = np.zeros(size + 1, kind), np.flatnonzero(codes[1:] != codes[:-1])
            ends[codes[edges] + 1], ends[codes[-1:] + 1] = edges + 1, count
            self.matrix = csr_array(
                (weights, rows[:-1], np.maximum.accumulate(ends)), (size, count)
            )
        else:
            self.matrix = csc_array((weights, codes.astype(kind), rows), (size, count))

    def crossed(self, codes: Array, size: int, *, dense: bool) -> Matrix:
        """The weight that each level shares with each of another effect.

        Cells may repeat, and do if the table is to become `dense`.
        """
        from scipy.sparse import coo_array, csr_array

        shape, codes = (self.matrix.shape[0], size), codes.astype(self._kind)
        if self._ascending:
            table: Matrix = csr_array((self._weights, codes, self.matrix.indptr), shape)
        elif dense:
            table = coo_array((self._weights, (self.matrix.indices, codes)), shape)
        else:
            rows = self.matrix.tocsr()
            table = csr_array((rows.data, codes.take(rows.indices), rows.indptr), shape)
        if dense:
            return table
        if len(codes) > _SHORT:  # adding up repeats takes a sort, so see whether there are many
            sample = table[self._codes[:: len(codes) // 64]]
            before = sample.nnz
            sample.sum_duplicates()
            if sample.nnz > 0.8 * before:
                return table
        (table := table.copy()).sum_duplicates()
        return table.copy()  # which lets go of the longer arrays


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
    first = columns.take(table.indptr[:-1], mode="clip")
    if links is not None:
        numbers = connected_components(links, connection="strong")[1]
        return numbers[first], numbers
    # A row links all its columns to its first. A few of the links to its last mostly do it all.
    some = np.flatnonzero(degrees > 1)[:: len(first) // (8 * table.shape[1]) + 1]
    numbers = connected(first[some], columns[table.indptr[some + 1] - 1], table.shape[1])
    if numbers.any():
        numbers = connected(numbers[first].repeat(degrees), numbers[columns], len(numbers))[numbers]
    return numbers[first], numbers
