"""Copying slabs out of a batch's columns."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from polars_regr.core.arrays import Array, Index
from polars_regr.core.caching import cached
from polars_regr.core.partition import Partition


class Cells:
    """Reads the rows of some slabs, longest first, in the fastest way that their layout allows."""

    def __init__(self, partition: Partition, starts: Array, sizes: Array) -> None:
        self._partition, self._starts, self._sizes = partition, starts, sizes
        self.length = length = int(sizes[0])
        even = sizes[-1] == length
        self.real = None if even else np.arange(length) < sizes[:, None]
        adjacent = even and starts[-1] - starts[0] == length * (len(starts) - 1)
        # Runs of rows are copied whole, overrunning into the next group, and mended afterwards.
        self._in_runs = (
            partition.order is None
            and not adjacent
            and length >= 16
            and starts.max() + length <= partition.n_rows
        )

    @cached
    def index(self) -> Index:
        return self._partition.locate(self._starts, self._sizes)

    def gather(self, column: Array, padded: bool) -> Array:
        if self._in_runs:
            shape = (len(column) - self.length + 1, self.length)
            values: Array = as_strided(column, shape, column.strides * 2)[self._starts]
            if padded and self.real is not None:
                padding, lasts = self._padding
                values.ravel()[padding] = values.ravel()[lasts]
            return values
        if isinstance(self.index, slice):
            return column[self.index].reshape(-1, self.length)
        return column.take(self.index, mode="wrap")

    @cached
    def _padding(self) -> tuple[Array, Array]:
        """The flat position of each cell of padding, and of the row that it repeats."""
        assert self.real is not None
        lasts = np.arange(len(self._sizes)) * self.length + self._sizes - 1
        return np.flatnonzero(~self.real), lasts.repeat(self.length - self._sizes)
