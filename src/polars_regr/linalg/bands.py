"""Products through the first effect, a band of its levels at a time.

Bands are independent, so threads share them, and each stays in cache while it is used both ways.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import iadd

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.multigrid import Matrix, times
from polars_regr.linalg.sums import even_spans

_LEAST_CELLS = 1 << 18
# With fewer cells in a row, a list of the cells is multiplied several times faster.
_SHORT_ROWS = 4


@dataclass(frozen=True, eq=False)
class Band:
    """Some `levels` of the first effect, and the `inverse` of their weights.

    It has their `tables` with each other effect, and those `transposed`.
    """

    levels: slice
    inverse: Array
    tables: Sequence[Matrix]
    transposed: Sequence[Matrix]

    def means(self, values: Sequence[Array]) -> Array:
        """Each level's mean `(c, l)` of the other effects' `values`."""
        total: Array = reduce(iadd, map(times, self.tables, values))
        total *= self.inverse
        return total

    def sums(self, means: Array) -> Array:
        """The weighted sums of this band's `means`, for all the levels of the other effects."""
        return np.hstack([times(table, means) for table in self.transposed])

    def linked(self, left: int, right: int) -> Matrix:
        """The weight that passes between the levels of two other effects, through this band's."""
        from scipy.sparse import coo_array

        first, second = self.tables[left], self.tables[right]
        if isinstance(first, np.ndarray):
            return (first.T * self.inverse) @ second
        cells = first.tocoo(copy=False)
        shares = coo_array(
            (cells.data * self.inverse.take(cells.row), cells.coords[::-1]), first.shape[::-1]
        )
        return shares @ second


def bands_of(inverse: Array, tables: Sequence[Matrix]) -> list[Band]:
    cells, width = sum(table.size for table in tables), sum(table.shape[1] for table in tables)
    step = len(inverse) * max(_LEAST_CELLS, 16 * width) // max(cells, 1) + 1
    bands = []
    for levels in even_spans(len(inverse), step):
        own, transposed = zip(*(_rows(table, levels) for table in tables), strict=True)
        bands.append(Band(levels, inverse[levels], own, transposed))
    return bands


def _rows(table: Matrix, span: slice) -> tuple[Matrix, Matrix]:
    """Some rows of a table, and their transpose. SciPy's own slices would copy the cells."""
    from scipy.sparse import csc_array, csr_array

    if isinstance(table, np.ndarray):
        return table[span], table[span].T
    ends = table.indptr[span.start : span.stop + 1]
    cells, shape = slice(ends[0], ends[-1]), (len(ends) - 1, table.shape[1])
    both = csr_array(shape), csc_array(shape[::-1])
    for own in both:
        own.data, own.indices, own.indptr = table.data[cells], table.indices[cells], ends - ends[0]
    if table.nnz < _SHORT_ROWS * table.shape[0]:
        return (listed := both[0].tocoo(copy=False)), listed.T
    return both
