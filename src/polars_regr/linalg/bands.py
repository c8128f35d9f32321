"""Products through the first effect, a band of its levels at a time.

Bands are independent, so threads share them, and each stays in cache while it is used both ways.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from polars_regr.compat import cached
from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.multigrid import Matrix, times

_LEAST_CELLS = 1 << 19
# With fewer cells in a row, a list of the cells is multiplied several times faster.
_SHORT_ROWS = 4


@dataclass(frozen=True, eq=False)
class Band:
    """Some `levels` of the first effect, and the `inverse` of their weights.

    `tables` has their rows of the table with each other effect.
    """

    levels: slice
    inverse: Array
    tables: Sequence[Matrix]

    @cached
    def _operators(self) -> list[tuple[Matrix, Matrix]]:
        """Each table and its transpose, in the form that multiplies fastest."""
        return list(map(_both_ways, self.tables))

    def means(self, values: Sequence[Array]) -> Array:
        """Each level's mean `(c, l)` of the other effects' `values`."""
        total: Array = reduce(iadd, map(times, (table for table, _ in self._operators), values))
        if total.flags.c_contiguous:
            total *= self.inverse
        else:  # NumPy is slow to broadcast along a short last axis
            total *= self.inverse.repeat(len(total)).reshape(-1, len(total)).T
        return total

    def sums(self, means: Array) -> Array:
        """The weighted sums of this band's `means`, for all the levels of the other effects."""
        return np.hstack([times(transposed, means) for _, transposed in self._operators])

    def diagonal(self) -> Array:
        """The weight that each level of the other effects passes to itself, through this band's.

        That of a few levels is left out, since their constant is taken out of each.
        """
        found = []
        for _, own in self._operators:
            if isinstance(own, np.ndarray):
                found.append(np.zeros(len(own)))
            else:
                (squares := copy(own)).data = np.square(own.data)
                found.append(times(squares, self.inverse[None])[0])
        return np.concatenate(found)

    def linked(self, left: int, right: int) -> Matrix:
        """The weight that passes between the levels of two other effects, through this band's.

        The diagonal of one effect's own block is arbitrary.
        """
        from scipy.sparse import csc_array

        first, second, inverse = self.tables[left], self.tables[right], self.inverse
        if isinstance(first, np.ndarray):
            return (first.T * inverse) @ second
        if left == right and first.nnz < _SHORT_ROWS * len(inverse):
            moving = np.flatnonzero(np.diff(first.indptr) > 1)
            first, inverse = (second := first[moving]), inverse[moving]
        cells = first.data * inverse.repeat(np.diff(first.indptr))
        shares = _sharing(csc_array, first.shape[::-1], cells, first.indices, first.indptr)
        return (shares if isinstance(second, np.ndarray) else shares.tocsr()) @ second


def bands_of(inverse: Array, tables: Sequence[Matrix]) -> list[Band]:
    cells, width = sum(table.size for table in tables), sum(table.shape[1] for table in tables)
    step = len(inverse) * max(_LEAST_CELLS, 16 * width) // max(cells, 1) + 1
    spans = threads.even_spans(len(inverse), step)
    return [Band(span, inverse[span], [_rows(table, span) for table in tables]) for span in spans]


def _rows(table: Matrix, span: slice) -> Matrix:
    if isinstance(table, np.ndarray):
        return table[span]
    ends = table.indptr[span.start : span.stop + 1]
    cells, shape = slice(ends[0], ends[-1]), (len(ends) - 1, table.shape[1])
    return _sharing(type(table), shape, table.data[cells], table.indices[cells], ends - ends[0])


def _both_ways(table: Matrix) -> tuple[Matrix, Matrix]:
    from scipy.sparse import csc_array

    if isinstance(table, np.ndarray):
        return table, table.T
    if table.nnz < _SHORT_ROWS * table.shape[0]:
        return (listed := table.tocoo(copy=False)), listed.T
    return table, _sharing(csc_array, table.shape[::-1], table.data, table.indices, table.indptr)


def _sharing(kind: Any, shape: tuple[int, ...], *arrays: Array) -> Matrix:
    """SciPy's constructor would copy arrays that are slices of much longer ones."""
    matrix = kind(shape)
    matrix.data, matrix.indices, matrix.indptr = arrays
    return matrix
