"""Bringing each group's rows together, in a layout whose blocks are plain slices.

Collecting a group from all over a batch misses the cache at every value. Dealing the rows out in
their own order misses it far less.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array
from polars_regr.core.partition import Partition, Slabs, counting_sort, shortest_beside
from polars_regr.core.ragged import starts_of
from polars_regr.core.rows import Rows

_LEAST_ROWS = 1 << 16  # fewer lie in the cache anyway
# The allocator recycles a buffer of this size, where a larger one has to touch fresh pages.
_CELLS_PER_STRETCH = 3 << 20
_LEAST_ROWS_PER_GROUP = 128


@dataclass(frozen=True)
class Runs:
    """Each group's rows as one of `slabs`, and the `lengths` of the pieces to cut them into."""

    rows: Rows
    slabs: Slabs
    lengths: Array

    @classmethod
    def of(cls, rows: Rows, longest: int) -> "Runs":
        """The rows where they lie."""
        return cls(rows, rows.partition.runs(), np.full(rows.partition.n_groups, longest))

    def only(self, groups: Array) -> "Runs":
        if len(groups) == len(self.lengths):
            return self
        return Runs(self.rows, *stacks.take((self.slabs, self.lengths), groups))


def stretches(rows: Rows) -> list[slice]:
    """The ranges of rows to deal out, each by itself; none if dealing would not pay."""
    partition = rows.partition
    if partition.n_rows < _LEAST_ROWS or not partition.scattered:
        return []
    least = partition.n_groups * max(_LEAST_ROWS_PER_GROUP, 4 * rows.n_terms)
    rounds = -(-partition.n_rows * (len(rows.inputs) + 2) // _CELLS_PER_STRETCH)
    count = -(-rounds // threads.thread_count()) * threads.thread_count()
    if partition.n_rows < count * least:
        return [slice(0, partition.n_rows)]
    return threads.spans(partition.n_rows, max(-(-partition.n_rows // count), _LEAST_ROWS))


def deal(rows: Rows, stretch: slice, longest: int) -> Runs:
    """A copy of some rows, group by group.

    Dropped rows pad each run to whole pieces, and runs with pieces of one length lie side by side.
    """
    codes, sizes = rows.partition.codes[stretch], rows.partition.sizes
    if len(codes) < rows.partition.n_rows:
        sizes = np.bincount(codes, minlength=len(sizes))
    pieces = np.maximum(-(-sizes // longest), 1)
    lengths = _slab_lengths(longest).take(-(-sizes // pieces))
    padded = -(-sizes // lengths) * lengths
    ranked = np.argsort(lengths.astype(np.min_scalar_type(longest)), kind="stable")
    starts = np.empty_like(padded)
    starts[ranked] = starts_of(padded[ranked])
    places = counting_sort(codes, starts, inverse=True)

    columns = [*rows.inputs, rows.target, *([] if rows.weights is None else [rows.weights])]
    buffer = np.empty((len(columns), n_rows := int(padded.sum())))
    dealt = [row.view(column.dtype)[:n_rows] for row, column in zip(buffer, columns, strict=True)]
    rows_and_padding = np.stack([sizes[ranked], (padded - sizes)[ranked]], axis=1)
    dropped = np.tile([False, True], len(sizes)).repeat(rows_and_padding.ravel())
    if rows.dropped is not None:
        dropped[places[np.flatnonzero(rows.dropped[stretch])]] = True

    def fill(j: int) -> None:
        dealt[j][places] = columns[j][stretch]

    threads.run(fill, range(len(columns)))
    count = len(rows.inputs)
    together = replace(
        rows,
        partition=Partition.whole(n_rows),
        inputs=dealt[:count],
        target=dealt[count],
        weights=None if rows.weights is None else dealt[-1],
        dropped=dropped,
        extras={},
        infinite=None,
        outside=None,
    )
    return Runs(together, Slabs(np.arange(len(sizes)), starts, padded), lengths)


@cache
def _slab_lengths(longest: int) -> Array:
    """Each size up to `longest`, rounded up to one of the lengths that share no block."""
    lengths, length = np.empty(longest + 1, np.intp), longest
    while length:
        lengths[: length + 1] = length
        length = shortest_beside(length) - 1
    return lengths
