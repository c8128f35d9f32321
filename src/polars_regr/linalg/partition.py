"""Which rows belong to which group, and how to cut them into rectangular blocks."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from polars_regr.compat import cached
from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.ragged import spread, starts_of

_PIECE = 1 << 17
# Padding a block by this many rows costs less than starting another.
_FREE_PADDING = 16_384
_REMIX = np.uint64(0x9E3779B97F4A7C15)


def tally(values: Array, low: int, span: int) -> Array:
    """How often each of `range(low, low + span)` occurs. `bincount` takes half as long again."""
    counts = np.zeros(span, np.intp)
    for piece in threads.spans(len(values), _PIECE // 4):
        np.add.at(counts, _less(values[piece], low), 1)
    return counts


def translated(values: Array, low: int, table: Array) -> Array:
    """`table[values − low]`, as Int32."""
    table, codes = table.astype(np.int32), np.empty(len(values), np.int32)
    threads.run(
        lambda piece: table.take(_less(values[piece], low), out=codes[piece], mode="wrap"),
        threads.spans(len(values), _PIECE),
    )
    return codes


def _less(values: Array, low: int) -> Array:
    values = values.astype(np.intp, copy=False)
    return values - low if low else values


def number_hashes(hashes: Array) -> tuple[Array, Array]:
    """A number for each distinct hash: that of each row, and a row with each number.

    Some rows claim a slot of a table, and all rows look theirs up. Those that find another hash
    there, or none, go on to a smaller round.
    """
    sample = np.sort(hashes[:: len(hashes) // 4096 + 1])
    repeats = np.count_nonzero(sample[1:] == sample[:-1])
    expected = min(len(sample) ** 2 // (2 * int(repeats) + 1) + 1, len(hashes))  # distinct hashes
    bits, stride = (3 * expected).bit_length(), len(hashes) // (6 * expected) + 1
    table = np.full(1 << bits, -1, np.intp)
    table[(hashes[::stride] >> (64 - bits)).view(np.intp)] = np.arange(0, len(hashes), stride)
    examples = table[taken := np.flatnonzero(table >= 0)]
    # A slot's place tells the first bits of its hash. It holds the others, and then the number.
    table[taken] = (hashes.take(examples) << bits).view(np.intp) + np.arange(len(examples))
    numbers = np.empty(len(hashes), np.int32)

    def look_up(piece: slice) -> Array:
        own = hashes[piece]
        room = threads.scratch(2 * len(own), "codes").view(np.uint64).reshape(2, -1)
        slots = np.right_shift(own, 64 - bits, out=room[0]).view(np.intp)
        found = table.view(np.uint64).take(slots, out=room[1], mode="wrap")
        found ^= np.left_shift(own, bits, out=room[0])
        numbers[piece] = found
        return np.flatnonzero(found >= len(examples)) + int(piece.start)

    missed = np.concatenate(threads.run(look_up, threads.spans(len(hashes), _PIECE // 2)))
    if not len(missed):
        return numbers, examples
    more_numbers, more_examples = number_hashes(hashes.take(missed) * _REMIX)
    numbers[missed] = more_numbers + len(examples)
    return numbers, np.concatenate([examples, missed[more_examples]])


@dataclass(frozen=True)
class Slabs(stacks.Stack):
    """Runs of rows, each within one group. `starts` counts along the partition's `order`."""

    groups: Array
    starts: Array
    sizes: Array

    def cut(self, longest: int) -> "Slabs":
        """The same rows in slabs of at most `longest`."""
        pieces = (self.sizes + (longest - 1)) // longest
        if (pieces == 1).all():
            return self
        owner, piece = spread(pieces)
        skipped = piece * longest
        sizes = np.minimum(self.sizes[owner] - skipped, longest)
        return Slabs(self.groups[owner], self.starts[owner] + skipped, sizes)

    def blocks(self, rows_per_block: int, order: Array | None) -> list[Array]:
        """Sets of slabs of similar size, as positions in this table, longest first."""
        if len(self.sizes) < 2:
            return [np.arange(1)] if len(self.sizes) else []
        if order is None:
            shortfall = self.sizes.max() - self.sizes  # a narrow dtype gets a radix sort
            ranked = shortfall.astype(np.min_scalar_type(shortfall.max())).argsort(kind="stable")
        else:  # slabs that start near each other read the same cache lines
            ranked = np.argsort(order[self.starts] - (self.sizes.astype(np.int64) << 32))
        shortness = memoryview(-self.sizes[ranked])  # NumPy's search would hand over the lock
        blocks, start = [], 0
        while start < len(ranked):
            length = -shortness[start]
            stop = max(bisect(shortness, length // 5 - length), start + _FREE_PADDING // length)
            blocks.append(ranked[start : min(stop, start + max(rows_per_block // length, 1))])
            start += len(blocks[-1])
        return blocks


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
        partition = cls(tally(codes, 0, n_groups) if sizes is None else sizes)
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
        if not self.scattered:
            return None
        return SortedCodes(self.codes, self.n_groups).places(self.starts, inverse=True)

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
        marked = np.flatnonzero(mask)
        if self.scattered:
            return tally(self.codes[marked], 0, self.n_groups)
        return np.diff(marked.searchsorted(self.starts), append=len(marked))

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

    def side_by_side(self, starts: Array, length: int) -> bool:
        """Whether slabs of `length` rows make one slice."""
        fits = self.order is None and starts[-1] + length <= self.n_rows
        return bool(fits and (starts[1:] - starts[:-1] == length).all())

    def locate(self, starts: Array, sizes: Array) -> Array | slice:
        """The rows `(S, L)` of some slabs, longest first.

        Padding repeats a slab's last row. Rows that lie side by side come as a slice.
        """
        length, first = int(sizes[0]), int(starts[0])
        even = sizes[-1] == length
        if even and self.side_by_side(starts, length):
            return slice(first, first + length * len(starts))
        if even and self.order is not None:
            return sliding_window_view(self.order, length)[starts].astype(np.intp, copy=False)
        steps = np.arange(length)
        index: Array = starts[:, None] + (steps if even else np.minimum(steps, sizes[:, None] - 1))
        if self.order is not None:
            index = self.order.take(index).astype(np.intp, copy=False)
        return index


class SortedCodes:
    """A stable sort of group codes, a cache-sized piece at a time.

    Sorting `code, row` packed in one integer is several times faster than NumPy's argsort.
    """

    def __init__(self, codes: Array, n_groups: int) -> None:
        code_bits = (n_groups - 1).bit_length()
        row_bits = max(min(32 - code_bits, 18), code_bits + 2)
        kind = np.uint32 if row_bits + code_bits <= 32 else np.uint64
        keys: Array = (np.arange(n_groups) << row_bits).astype(kind)

        def sort(piece: slice) -> Array:
            packed: Array = self._packed[piece]
            packed[:] = codes[piece]
            packed <<= row_bits
            packed |= self._count[: len(packed)]
            packed.sort()
            if 64 * n_groups < len(packed):
                return np.diff(packed.searchsorted(keys), append=len(packed))
            return tally(codes[piece], 0, n_groups)

        self._pieces = threads.even_spans(len(codes), 1 << row_bits)
        self._packed, self._bits = np.empty(len(codes), kind), row_bits
        self._count = np.arange(len(codes) // len(self._pieces) + 1, dtype=np.uint32)
        self._counts = threads.run(sort, self._pieces)
        self.sizes: Array = reduce(np.add, self._counts)

    def places(self, starts: Array, *, inverse: bool = False) -> Array:
        """Where each row goes, if each group begins at its one of `starts`; or the `inverse`."""
        firsts = list(accumulate(self._counts[:-1], initial=starts))
        result = np.empty(self._pieces[-1].stop, np.intp)

        def place(i: int) -> None:
            packed = self._packed[self._pieces[i]]
            rows, places = threads.scratch(2 * len(packed), "codes").view(np.intp).reshape(2, -1)
            np.right_shift(packed, self._bits, out=rows, casting="unsafe")
            (firsts[i] - starts_of(self._counts[i])).take(rows, out=places, mode="wrap")
            places += self._count[: len(packed)]
            np.bitwise_and(packed, (1 << self._bits) - 1, out=rows, casting="unsafe")
            if inverse:
                result[places] = np.add(rows, self._pieces[i].start, out=rows)
            else:
                result[self._pieces[i]][rows] = places

        threads.run(place, range(len(self._pieces)))
        return result
