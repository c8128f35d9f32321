"""Which rows belong to which group, and how to cut them into rectangular blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from polars_regr.compat import cached
from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.ragged import ranges, runs_of, spread, starts_of

_PIECE = 1 << 17
_REMIX = np.uint64(0x9E3779B97F4A7C15)


def tally(values: Array, low: int, span: int) -> Array:
    """How often each of `range(low, low + span)` occurs."""
    pieces = threads.spans(len(values), max(_PIECE, 4 * span))
    counts = threads.run(lambda piece: np.bincount(values[piece] - low, minlength=span), pieces)
    return np.sum(counts, axis=0)  # type: ignore[no-any-return]


def translated(values: Array, low: int, table: Array) -> Array:
    """`table[values − low]`, as Int32."""
    table, codes = table.astype(np.int32), np.empty(len(values), np.int32)
    threads.run(
        lambda piece: table.take(values[piece] - low, out=codes[piece], mode="wrap"),
        threads.spans(len(values), _PIECE),
    )
    return codes


def number_hashes(hashes: Array, stride: int = 16) -> tuple[Array, Array]:
    """A number for each distinct hash: that of each row, and a row with each number.

    Every `stride`-th row claims a slot of a table, and all rows look theirs up. Those that find
    another hash there, or none, go on to a smaller round.
    """
    claims = np.arange(0, len(hashes), stride)
    shift = np.uint64(63 - len(claims).bit_length())
    table = np.full(1 << (64 - int(shift)), -1, np.intp)
    table[(hashes[::stride] >> shift).view(np.intp)] = claims
    examples = table[taken := np.flatnonzero(table >= 0)]
    table[taken] = np.arange(len(examples))
    known, numbers = hashes.take(examples), np.empty(len(hashes), np.intp)

    def look_up(piece: slice) -> Array:
        found = table.take((hashes[piece] >> shift).view(np.intp), out=numbers[piece], mode="wrap")
        return np.flatnonzero(known.take(found, mode="wrap") != hashes[piece]) + int(piece.start)

    missed = np.concatenate(threads.run(look_up, threads.spans(len(hashes), _PIECE)))
    if not len(missed):
        return numbers, examples
    more_numbers, more_examples = number_hashes(hashes.take(missed) * _REMIX, stride // 4 or 1)
    numbers[missed] = more_numbers + len(examples)
    return numbers, np.concatenate([examples, missed[more_examples]])


# Padding a block by this many rows costs less than starting another.
_FREE_PADDING = 16_384


def shortest_beside(length: int) -> int:
    """The shortest slab that is worth padding to `length`."""
    return length - length // 5


@dataclass(frozen=True)
class Slabs(stacks.Stack):
    """Runs of rows, each within one group. `starts` counts along the partition's `order`."""

    groups: Array
    starts: Array
    sizes: Array

    def cut(self, longest: Array | int) -> "Slabs":
        """The same rows in slabs of at most `longest`, which may be given for each."""
        pieces = (self.sizes + (longest - 1)) // longest
        if (pieces == 1).all():
            return self
        owner, piece = spread(pieces)
        longest = longest[owner] if isinstance(longest, np.ndarray) else longest
        skipped = piece * longest
        sizes = np.minimum(self.sizes[owner] - skipped, longest)
        return Slabs(self.groups[owner], self.starts[owner] + skipped, sizes)

    def blocks(self, rows_per_block: int, order: Array | None) -> list[Array]:
        """Sets of slabs of similar size, as positions in this table, longest first."""
        if len(self.sizes) < 2:
            return [np.arange(1)] if len(self.sizes) else []
        if order is None:
            shortfall = self.sizes.max() - self.sizes  # a narrow dtype gets a radix sort
            ranked = np.argsort(
                shortfall.astype(np.min_scalar_type(shortfall.max())), kind="stable"
            )
        else:  # slabs that start near each other read the same cache lines
            ranked = np.argsort(order[self.starts] - self.sizes * len(order))
        shortness = -self.sizes[ranked]
        blocks, start = [], 0
        while start < len(ranked):
            length = int(-shortness[start])
            similar = int(np.searchsorted(shortness, -shortest_beside(length), side="right"))
            stop = max(similar, start + _FREE_PADDING // length)
            stop = min(stop, start + max(rows_per_block // length, 1))
            if order is None and length >= 1024:
                stop = start + _up_to_gap(self.starts[ranked[start:stop]], length)
            blocks.append(ranked[start:stop])
            start = stop
        return blocks


def _up_to_gap(starts: Array, length: int) -> int:
    """How many slabs to take, so that a long stretch of adjacent ones is read without a copy."""
    firsts, counts = runs_of(starts - length * np.arange(len(starts)))
    long = np.flatnonzero(counts * length >= _FREE_PADDING)
    return int(firsts[long[0]] or counts[0]) if len(long) else len(starts)


class Partition:
    """The rows of each group, in their original order.

    `order` lists the rows group by group; None means that they already lie that way. If each
    group is known to be one run of rows, but out of turn, `sequence` lists the groups as they lie.
    """

    sequence: Array | None = None

    def __init__(self, sizes: Array, order: Array | None = None) -> None:
        self.sizes = sizes
        self.order = order
        self.n_groups = len(sizes)
        self.starts = starts_of(sizes)
        self.n_rows = int(self.starts[-1] + sizes[-1]) if len(sizes) else 0

    @classmethod
    def whole(cls, n_rows: int) -> "Partition":
        return cls(np.array([n_rows]))

    @classmethod
    def from_codes(cls, codes: Array, n_groups: int, sizes: Array | None = None) -> "Partition":
        """Group rows by integer codes in `range(n_groups)`. They are sorted only on demand."""
        partition = cls(np.bincount(codes, minlength=n_groups) if sizes is None else sizes)
        partition.codes = codes
        del partition.order
        return partition

    @classmethod
    def from_runs(cls, runs: "Partition", lengths: Array) -> "Partition":
        """The rows of consecutive runs of the given lengths, which `runs` groups."""
        sizes = runs.reduce(np.add, lengths, 0)
        if not runs.scattered:
            return cls(sizes)
        partition = cls.from_codes(runs.codes.repeat(lengths), runs.n_groups, sizes)
        if runs.n_groups == runs.n_rows:
            partition.sequence = runs.codes
        return partition

    @cached
    def order(self) -> Array | None:
        return counting_sort(self.codes, self.starts, inverse=False) if self.scattered else None

    @cached
    def scattered(self) -> bool:
        """Whether the rows do not lie group by group. Asking does not sort them."""
        if "order" in vars(self):
            return self.order is not None
        return any((part[:-1] > part[1:]).any() for part in (self.codes[:64], self.codes))

    @cached
    def codes(self) -> Array:
        """The group of each row."""
        ascending = np.repeat(np.arange(self.n_groups, dtype=np.int32), self.sizes)
        if self.order is None:
            return ascending
        codes, order = np.empty_like(ascending), self.order
        threads.run(
            lambda span: codes.put(order[span], ascending[span], mode="wrap"),
            threads.spans(self.n_rows, 1 << 18),
        )
        return codes

    def sum(self, values: Array) -> Array:
        """Per-group sums of a value per row."""
        if self.n_groups == 1:
            return np.array([values.sum(dtype=np.float64)])
        if self.n_groups and ("codes" in vars(self) or self.order is not None):
            sums = np.bincount(self.codes, values, self.n_groups)
            return sums.astype(np.float64, copy=False)  # of no rows, they are integers
        return self.reduce(np.add, values.astype(np.float64, copy=False), 0.0)

    def sums(self, columns: Sequence[Array]) -> Array:
        """Per-group sums `(G, k)` of several columns."""
        first = self.sum(columns[0])  # alone, since it may work out the codes
        return np.stack([first, *threads.run(self.sum, columns[1:])], axis=1)

    def count(self, mask: Array) -> Array:
        """Per-group counts of the marked rows."""
        if self.n_groups == 1:
            return np.array([np.count_nonzero(mask)])
        return np.bincount(self.codes[mask], minlength=self.n_groups)

    def reduce(self, function: np.ufunc, values: Array, empty: float) -> Array:
        """Per-group reductions of a value per row; `empty` for a group without rows."""
        result = np.full(self.n_groups, empty, dtype=values.dtype)
        filled = self.sizes > 0
        if self.n_rows:
            grouped = values if self.order is None else values.take(self.order)
            result[filled] = function.reduceat(grouped, self.starts[filled])
        return result

    def arranged(self, rows: Array) -> Array:
        """All the rows group by group, each group's in the order that they have in `rows`."""
        if self.n_groups == 1:
            return rows
        within = Partition.from_codes(self.codes[rows], self.n_groups, self.sizes).order
        return rows if within is None else rows[within]

    def slabs(self, longest: int, groups: Array | None = None) -> Slabs:
        """Cut the chosen groups (ascending; by default all) into slabs, in group order."""
        runs = self.runs()
        return (runs if groups is None else stacks.take(runs, groups)).cut(longest)

    def runs(self) -> Slabs:
        """Each group as one slab."""
        return Slabs(np.arange(self.n_groups), self.starts, self.sizes)

    def locate(self, starts: Array, sizes: Array) -> Array | slice:
        """The rows `(S, L)` of some slabs, longest first.

        Padding repeats a slab's last row. Rows that lie side by side come as a slice.
        """
        length, first = int(sizes[0]), int(starts[0])
        stop = first + length * len(starts)
        even = sizes[-1] == length
        if even and self.order is None and starts[-1] + length == stop:
            return slice(first, stop)
        if even and self.order is not None:
            return sliding_window_view(self.order, length)[starts].astype(np.intp, copy=False)
        steps = np.arange(length)
        index: Array = starts[:, None] + (steps if even else np.minimum(steps, sizes[:, None] - 1))
        if self.order is not None:
            index = self.order.take(index).astype(np.intp, copy=False)
        return index


def counting_sort(codes: Array, starts: Array, *, inverse: bool) -> Array:
    """A stable argsort of group codes, or its inverse, a cache-sized piece at a time.

    Sorting `code, row` packed in one integer is several times faster than NumPy's argsort.
    """
    n_groups, code_bits = len(starts), (len(starts) - 1).bit_length()
    row_bits = max(min(32 - code_bits, 17), code_bits + 2)
    kind = np.uint32 if row_bits + code_bits <= 32 else np.uint64
    pieces = threads.spans(len(codes), 1 << row_bits)
    keys: Array = (np.arange(n_groups) << row_bits).astype(kind)

    def sort(piece: slice) -> tuple[Array, Array]:
        packed: Array = codes[piece].astype(kind)
        packed <<= row_bits
        packed |= np.arange(len(packed), dtype=kind)
        packed.sort()
        if 64 * n_groups < len(packed):
            return packed, np.diff(packed.searchsorted(keys), append=len(packed))
        return packed, np.bincount(codes[piece], minlength=n_groups)

    sorted_pieces = threads.run(sort, pieces)
    counts = np.array([count for _, count in sorted_pieces])
    firsts = starts + counts.cumsum(axis=0) - counts
    result = np.empty(len(codes), np.intp)

    def place(i: int) -> None:
        rows = (sorted_pieces[i][0] & ((1 << row_bits) - 1)).astype(np.intp)
        places = ranges(firsts[i], counts[i])
        if inverse:
            result[pieces[i]][rows] = places
        else:
            rows += pieces[i].start
            result[places] = rows

    threads.run(place, range(len(pieces)))
    return result
