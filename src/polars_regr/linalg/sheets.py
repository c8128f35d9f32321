"""Reading a piece of a batch as a rectangle of slabs, whatever the order of its rows.

Threads wait for each other at every NumPy call, so all the runs of rows in a piece are cut into
slabs of one length, and each step takes one call.
"""

from collections.abc import Callable
from dataclasses import replace
from math import isqrt
from typing import TypeVar

import numpy as np

from polars_regr.compat import cached
from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition, Slabs, SortedCodes
from polars_regr.linalg.ragged import bundles, ranges, starts_of
from polars_regr.linalg.rows import Rows, SlabReader, buffer, rows_per_block

T = TypeVar("T")

# A piece of scattered groups must have enough rows of each to repay a matrix of products for it.
_ROWS_PER_GROUP = 192
# Runs of `_LONG` rows repay a call each. BLAS is slow to start on slabs that are `SHORT`.
_LONG, SHORT = 16_384, 32


class Sheet:
    """Runs of `rows`, each padded to whole slabs: `counts` of them, from its one of `firsts` on.

    The `shape` is `(S, L)`, and a cell is a flat position in it. Padding holds anything.
    """

    turned = False  # whether `shift` wants the slab axis innermost

    def __init__(self, rows: Rows, runs: Slabs, length: int) -> None:
        self.rows, self.runs = rows, runs
        self.counts: Array = (runs.sizes + (length - 1)) // length
        self.firsts = starts_of(self.counts)
        self.shape = int(self.firsts[-1] + self.counts[-1]), length
        self.corners: Array = self.firsts * length
        self._offsets = runs.starts - self.corners
        self.padding = ranges(self.corners + runs.sizes, self.counts * length - runs.sizes)

    def read(self, column: Array, out: Array) -> Array:
        """A column's values `(S, L)`, for which `out` may be used."""
        return self._reader.gather(column, padded=False)

    def shift(self, column: Array, cells: Array, out: Array) -> Array:
        """Write a column to `out`, less each run's value at its one of `cells`. Returns those."""
        values = self.read(column, out)
        shifts: Array = values.ravel()[cells].astype(np.float64, copy=False)
        self.subtract(values, shifts, out)
        return shifts

    def subtract(self, values: Array, shifts: Array, out: Array) -> None:
        """Take each run's one of `shifts` from values `(..., S, L)`."""
        np.subtract(values, shifts.repeat(self.counts, axis=-1)[..., None], out=out)

    def sum(self, values: Array) -> Array:
        """Each run's sum of its slabs' values."""
        if len(self.firsts) == len(values):
            return values
        return (
            values.sum(axis=0)[None]
            if len(self.firsts) == 1
            else np.add.reduceat(values, self.firsts)
        )

    def _at(self, column: Array, cells: Array) -> Array:
        return column.take(cells + self._offsets, mode="wrap").astype(np.float64, copy=False)

    @cached
    def _reader(self) -> SlabReader:
        partition, (n_slabs, length) = self.rows.partition, self.shape
        if partition.order is not None:  # only with one slab for each run
            return SlabReader(partition, self.runs.starts, self.runs.sizes)
        starts = self._offsets.repeat(self.counts)
        starts += np.arange(0, n_slabs * length, length)
        return SlabReader(partition, starts, np.full(n_slabs, length))


class _LongRuns(Sheet):
    """A few runs, which are shifted on their way in."""

    def read(self, column: Array, out: Array) -> Array:
        for source, target in self._slices:
            out.ravel()[target] = column[source]
        return out

    def shift(self, column: Array, cells: Array, out: Array) -> Array:
        shifts, flat = self._at(column, cells), out.ravel()
        for (source, target), value in zip(self._slices, shifts, strict=True):
            np.subtract(column[source], value, out=flat[target])
        return shifts

    @cached
    def _slices(self) -> list[tuple[slice, slice]]:
        each = zip(
            self.runs.starts.tolist(), self.corners.tolist(), self.runs.sizes.tolist(), strict=True
        )
        return [(slice(row, row + size), slice(cell, cell + size)) for row, cell, size in each]


class _ShortRuns(Sheet):
    """Many runs of one slab each. With the slab axis innermost, they make long loops."""

    turned = True

    def shift(self, column: Array, cells: Array, out: Array) -> Array:
        shifts = self._at(column, cells)
        np.subtract(column.take(self._index, mode="wrap"), shifts, out=out.T)
        return shifts

    @cached
    def _index(self) -> Array:
        return np.arange(self.shape[1])[:, None] + self.runs.starts


class _Scattered(Sheet):
    """A piece of rows in any order.

    Copying each row to its cell is three times as fast as fetching each cell's row.
    """

    def __init__(self, rows: Rows, piece: slice) -> None:
        codes = SortedCodes(rows.partition.codes[piece], rows.partition.n_groups)
        sizes, starts = codes.sizes[groups := np.flatnonzero(codes.sizes)], codes.sizes.copy()
        # This length balances the work for each slab against the padding.
        length = min(
            8 * isqrt(len(rows.target[piece]) // len(groups)), _extent(rows.n_terms + 2)[0]
        )
        super().__init__(rows, Slabs(groups, groups, sizes), length)
        starts[groups] = self.corners
        self._piece, self._cells = piece, codes.places(starts)

    def read(self, column: Array, out: Array) -> Array:
        out.ravel()[self._cells] = column[self._piece]
        return out


def on_sheets(task: Callable[[Sheet], T], rows: Rows, chosen: Array) -> list[T]:
    """What `task` makes of each sheet of the groups that `chosen` marks, and perhaps of others."""
    partition, width = rows.partition, rows.n_terms + 2
    longest, height = _extent(width)
    least = max(height, partition.n_groups * max(_ROWS_PER_GROUP, 16 * width))
    if partition.scattered and (count := partition.n_rows // least // 2 * 2) >= 4:
        pieces = threads.spans(partition.n_rows, -(-partition.n_rows // count))
        return threads.run(lambda piece: task(_Scattered(rows, piece)), pieces)

    # Long runs are taken as they come. Each of the others is one slab, beside some of its size.
    runs, is_long = partition.runs(), partition.sizes > max(longest, 2048)
    most = 2 * height if width <= 12 else height  # their sheets take the fewest passes
    long, short = (
        stacks.take(runs, chosen & is_long).cut(most),
        stacks.take(runs, chosen > is_long),
    )
    members = [*bundles(long.sizes, most if width <= 24 else 1)]
    parts = [stacks.take(long, span) for span in members]
    parts += [stacks.take(short, block) for block in short.blocks(height, None)]
    plan = []
    for own in parts:
        length = size = int(own.sizes.max())
        if size >= SHORT:  # even slabs, of whole cache lines
            length = -(-size // -(-size // (longest if size > 2048 else 2048)))
            length += -length % 8
        plan.append((own, length))
    if partition.scattered:
        rows, plan = _regrouped(rows, plan)

    def apply(job: tuple[Slabs, int]) -> T:
        runs, length = job
        if len(runs.sizes) <= 1 + runs.sizes.sum() // _LONG:
            return task(_LongRuns(rows, runs, length))
        return task((_ShortRuns if length < SHORT and rows.expand is None else Sheet)(rows, *job))

    return threads.run(apply, plan)


def _extent(width: int) -> tuple[int, int]:
    """The length of a long run's slabs, and the rows of a sheet. Short sums round less."""
    height = max(rows_per_block(width) * (2 if width <= 24 else 1), 4 * width)
    longest = 512 if width <= 24 else 2048 if width <= 48 else height + -height % 8
    return longest, height + -height % longest


def _regrouped(rows: Rows, plan: list[tuple[Slabs, int]]) -> tuple[Rows, list[tuple[Slabs, int]]]:
    """A copy of the rows in which each sheet is a slice, and the plan for that."""
    partition, end, moved = rows.partition, 0, []
    for runs, length in plan:
        padded = -(-runs.sizes // length) * length
        moved.append((replace(runs, starts=end + starts_of(padded)), length))
        end += int(padded.sum())
    starts = np.full(partition.n_groups, end)  # the other groups overwrite each other at the end
    for runs, _ in moved:
        np.minimum.at(starts, runs.groups, runs.starts)
    n_rows = int((starts + partition.sizes).max(initial=end))
    places = SortedCodes(partition.codes, partition.n_groups).places(starts)

    columns = [*rows.inputs, rows.target, *([] if rows.weights is None else [rows.weights])]
    copied, count, dropped = buffer(len(columns), n_rows, "regrouped"), len(rows.inputs), None

    def fill(j: int) -> None:
        copied[j][places] = columns[j]

    threads.run(fill, range(len(columns)))
    if rows.dropped is not None:
        dropped = np.zeros(n_rows, bool)
        dropped[places[np.flatnonzero(rows.dropped)]] = True
    together = replace(
        rows,
        partition=Partition.whole(n_rows),
        inputs=list(copied[:count]),
        target=copied[count],
        weights=None if rows.weights is None else copied[-1],
        dropped=dropped,
    )
    return together, moved
