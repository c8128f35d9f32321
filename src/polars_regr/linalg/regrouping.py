"""Bringing each group's rows together, in a layout whose blocks are plain slices.

Collecting a group from all over a batch misses the cache at every value. Copying the rows in
their own order misses it far less.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition, Slabs, counting_sort, shortest_beside
from polars_regr.linalg.ragged import starts_of
from polars_regr.linalg.rows import Rows

# With fewer rows or groups, reading the rows where they lie is as fast, and takes no memory.
_LEAST_ROWS = 1 << 16
_LEAST_GROUPS = 200


@dataclass(frozen=True)
class Runs:
    """Each group's rows as one of `slabs`, and the `lengths` of the pieces to cut them into."""

    rows: Rows
    slabs: Slabs
    lengths: Array

    @classmethod
    def of(cls, rows: Rows, longest: int) -> "Runs":
        """The rows where they lie, or regrouped if that pays."""
        partition = rows.partition
        if partition.scattered:
            if partition.n_rows >= _LEAST_ROWS and partition.n_groups >= _LEAST_GROUPS:
                return _regrouped(rows, longest)
            # Short slabs of scattered groups start near each other, and so share cache lines.
            longest = max(longest // 4, 4 * (rows.n_terms + 1))
        return cls(rows, partition.runs(), np.full(partition.n_groups, longest))

    def only(self, groups: Array) -> "Runs":
        if len(groups) == len(self.lengths):
            return self
        return Runs(self.rows, *stacks.take((self.slabs, self.lengths), groups))


def _regrouped(rows: Rows, longest: int) -> Runs:
    """A copy of the rows, group by group.

    Dropped rows pad each run to whole pieces, and runs with pieces of one length lie side by side.
    """
    codes, sizes = rows.partition.codes, rows.partition.sizes
    pieces = np.maximum(-(-sizes // longest), 1)
    lengths = _slab_lengths(longest).take(-(-sizes // pieces))
    padded = -(-sizes // lengths) * lengths
    ranked = np.argsort(lengths.astype(np.min_scalar_type(longest)), kind="stable")
    starts = np.empty_like(padded)
    starts[ranked] = starts_of(padded[ranked])
    places = counting_sort(codes, starts, inverse=True)

    columns = [*rows.inputs, rows.target, *([] if rows.weights is None else [rows.weights])]
    buffer = np.empty((len(columns), n_rows := int(padded.sum())))
    copied = [row.view(column.dtype)[:n_rows] for row, column in zip(buffer, columns, strict=True)]
    rows_and_padding = np.stack([sizes[ranked], (padded - sizes)[ranked]], axis=1)
    dropped = np.tile([False, True], len(sizes)).repeat(rows_and_padding.ravel())
    if rows.dropped is not None:
        dropped[places[np.flatnonzero(rows.dropped)]] = True

    def fill(j: int) -> None:
        copied[j][places] = columns[j]

    threads.run(fill, range(len(columns)))
    count = len(rows.inputs)
    together = replace(
        rows,
        partition=Partition.whole(n_rows),
        inputs=copied[:count],
        target=copied[count],
        weights=None if rows.weights is None else copied[-1],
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
