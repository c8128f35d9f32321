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
from polars_regr.linalg.arrays import Array, Index
from polars_regr.linalg.partition import Partition, Slabs, SortedCodes, translated
from polars_regr.linalg.ragged import bundles, ranges, starts_of
from polars_regr.linalg.rows import Rows, SlabReader, buffer, rows_per_block

T = TypeVar("T")

# A piece of scattered groups must have enough rows of each to repay a matrix of products for it.
_ROWS_PER_GROUP = 192
_SHORT = 32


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
        self.padding = ranges(self.corners + runs.sizes, self.counts * length - runs.sizes)

    def read(self, column: Array, out: Array) -> Array:
        """A column's values `(S, L)`, for which `out` may be used."""
        return self._reader.gather(column)

    def shift(self, column: Array, cells: Array, out: Array) -> Array:
        """Write a column to `out`, less each run's value at its one of `cells`. Returns those."""
        values = self.read(column, out)
        shifts: Array = values.ravel()[cells].astype(np.float64, copy=False)
        self.subtract(values, shifts, out)
        return shifts

    def subtract(self, values: Array, shifts: Array, out: Array) -> None:
        """Take each run's one of `shifts` from values `(..., S, L)`."""
        if 1 < len(self.firsts) < self.shape[0]:  # otherwise they broadcast
            shifts = shifts.repeat(self.counts, axis=-1)
        np.subtract(values, shifts[..., None], out=out)

    def sum(self, values: Array) -> Array:
        """Each run's sum of its slabs' values."""
        if len(self.firsts) == len(values):
            return values
        if len(self.firsts) == 1:
            return values.sum(axis=0, keepdims=True)  # type: ignore[no-any-return]
        return np.add.reduceat(values, self.firsts)

    @cached
    def _reader(self) -> SlabReader:
        n_slabs, length = self.shape
        starts = (self.runs.starts - self.corners).repeat(self.counts)
        starts += np.arange(0, n_slabs * length, length)
        return SlabReader(self.rows.partition, starts, np.full(n_slabs, length))


class _OneRun(Sheet):
    """A single run, which needs no copy of its own. That saves a quarter of the time."""

    def read(self, column: Array, out: Array) -> Array:
        if len(rest := column[self.runs.starts[0] :]) >= out.size:
            return rest[: out.size].reshape(self.shape)
        out.ravel()[: len(rest)] = rest
        return out

    def shift(self, column: Array, cells: Array, out: Array) -> Array:
        values = column[self.runs.starts[0] :][: self.runs.sizes[0]]
        shifts = values[cells].astype(np.float64, copy=False)
        np.subtract(values, shifts[0], out=out.ravel()[: len(values)])
        return shifts


class _ShortRuns(Sheet):
    """Many runs of one slab each. With the slab axis innermost, they make long loops."""

    turned = True

    def shift(self, column: Array, cells: Array, out: Array) -> Array:
        shifts: Array = column.take(cells - self.corners + self.runs.starts).astype(np.float64)
        np.subtract(column.take(self._index, mode="wrap"), shifts, out=out.T)
        return shifts

    @cached
    def _index(self) -> Array:
        index: Array = np.arange(self.shape[1])[:, None] + self.runs.starts
        return index


class _Scattered(Sheet):
    """A piece of rows in any order.

    Copying each row to its cell is three times as fast as fetching each cell's row.
    """

    def __init__(self, rows: Rows, piece: slice) -> None:
        codes = SortedCodes(rows.partition.codes[piece], rows.partition.n_groups)
        groups, starts = np.flatnonzero(codes.sizes), np.zeros_like(codes.sizes)
        # This length balances the work for each slab against the padding.
        length = min(8 * isqrt((piece.stop - piece.start) // len(groups)), extent(rows)[0])
        super().__init__(rows, Slabs(groups, groups, codes.sizes[groups]), length)
        starts[groups] = self.corners
        self._piece, self._cells = piece, codes.places(starts)

    def read(self, column: Array, out: Array) -> Array:
        out.ravel()[self._cells] = column[self._piece]
        return out


def on_sheets(task: Callable[[Sheet], T], rows: Rows, chosen: Array) -> list[T]:
    """What `task` makes of each sheet of the groups that `chosen` marks, and perhaps of others."""
    partition, width = rows.partition, rows.n_terms + 2
    longest, height = extent(rows)
    least = max(height, partition.n_groups * max(_ROWS_PER_GROUP, 16 * width))
    if partition.scattered and (count := partition.n_rows // least // 2 * 2) >= 4:
        pieces = threads.spans(partition.n_rows, -(-partition.n_rows // count))
        return threads.run(lambda piece: task(_Scattered(rows, piece)), pieces)

    # Long runs are taken as they come. Each of the others is one slab, beside some of its size.
    runs, is_long = partition.runs(), partition.sizes > max(longest, 2048)
    short = stacks.take(runs, chosen > is_long)
    parts = [stacks.take(short, block) for block in short.blocks(height, None)]
    if is_long.any():
        long = stacks.take(runs, chosen & is_long).cut(height)
        parts[:0] = [
            stacks.take(long, own) for own in bundles(long.sizes, height if width <= 24 else 1)
        ]
    lengths = [slab_length(int(own.sizes.max()), longest) for own in parts]
    if partition.scattered:
        rows, parts = regrouped(rows, parts, lengths)

    def apply(i: int) -> T:
        count = len(parts[i].sizes)
        turns = is_short(count, lengths[i], width) and rows.expand is None
        kind = _ShortRuns if turns else _OneRun if count == 1 else Sheet
        return task(kind(rows, parts[i], lengths[i]))

    return threads.run(apply, range(len(parts)), width * partition.n_rows)


def extent(rows: Rows) -> tuple[int, int]:
    """The length of a long run's slabs, and the rows of a sheet. Short sums round less."""
    width = rows.n_terms + 2
    height = rows_per_block(width) * (4 if width <= 4 else 2 if width <= 24 else 1)
    height = max(height, 4 * width)
    longest = 512 if width <= 24 else 2048 if width <= 48 else height + -height % 8
    return longest, height + -height % longest


def is_short(n_slabs: int, length: int, width: int) -> bool:
    """Whether looping over columns beats BLAS, which is slow to start on each slab."""
    return length < _SHORT and n_slabs > 8 * width


def slab_length(size: int, longest: int) -> int:
    """The length that cuts a run into even slabs, of whole cache lines unless they are short."""
    length = size if size <= 2048 else -(-size // -(-size // longest))
    return length if length < _SHORT else length + -length % 8


def regrouped(rows: Rows, parts: list[Slabs], lengths: list[int]) -> tuple[Rows, list[Slabs]]:
    """A copy of scattered rows with the runs of `parts` side by side, and those runs.

    Each run is padded to a multiple of its part's one of `lengths`.
    """
    partition, end, moved = rows.partition, 0, []
    for runs, length in zip(parts, lengths, strict=True):
        padded = -(-runs.sizes // length) * length
        moved.append(Slabs(runs.groups, end + starts_of(padded), runs.sizes))
        end += int(padded.sum())
    starts = np.full(partition.n_groups, end)  # other groups overwrite each other at the end
    for runs in moved:
        np.minimum.at(starts, runs.groups, runs.starts)
    read: Index = slice(None)
    if 2 * end < partition.n_rows:
        read = np.flatnonzero(translated(partition.codes, 0, starts < end) > 0)
    codes = SortedCodes(partition.codes[read], partition.n_groups)
    places, n_rows = codes.places(starts), int((starts + codes.sizes).max(initial=end))

    columns = [*rows.inputs, rows.target, *([] if rows.weights is None else [rows.weights])]
    room, count, dropped = buffer(len(columns), n_rows, "regrouped"), len(rows.inputs), None
    copied = [row.view(column.dtype)[:n_rows] for row, column in zip(room, columns, strict=True)]

    def fill(j: int) -> None:
        copied[j][places] = columns[j][read]

    threads.run(fill, range(len(columns)), room.size)
    if rows.dropped is not None:
        dropped = np.zeros(n_rows, bool)
        dropped[places[np.flatnonzero(rows.dropped[read])]] = True
    together = replace(
        rows,
        partition=Partition.whole(n_rows),
        inputs=copied[:count],
        target=copied[count],
        weights=None if rows.weights is None else copied[-1],
        dropped=dropped,
    )
    return together, moved
