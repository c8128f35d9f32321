"""A batch of rows as arrays, and the blocks in which the core reads it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from polars_regr.compat import cached
from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array, Index
from polars_regr.linalg.partition import Partition


class SlabReader:
    """Reads the rows of some slabs, longest first, in the fastest way that their layout allows."""

    def __init__(self, partition: Partition, starts: Array, sizes: Array) -> None:
        self._partition, self._starts, self._sizes = partition, starts, sizes
        self.length = length = int(sizes[0])
        even = sizes[-1] == length
        self.real = None if even else np.arange(length) < sizes[:, None]
        in_place = even and partition.order is None and not partition.side_by_side(starts, length)
        self._in_runs = in_place and length >= 16 and starts.max() + length <= partition.n_rows

    @cached
    def index(self) -> Index:
        return self._partition.locate(self._starts, self._sizes)

    def gather(self, column: Array) -> Array:
        if self._in_runs:  # each is copied whole
            shape = (len(column) - self.length + 1, self.length)
            return as_strided(column, shape, column.strides * 2)[self._starts]
        if isinstance(self.index, slice):
            return column[self.index].reshape(-1, self.length)
        return column.take(self.index, mode="wrap")


# Fills `out` (terms first) from the inputs. The groups broadcast against each input.
Expand: TypeAlias = Callable[[Sequence[Array], Array, Array], None]

_CELLS_PER_BLOCK = 400_000
_ROWS_PER_BLOCK = 32_768


def rows_per_block(width: int) -> int:
    """How many rows of `width` columns to work on at a time, so that they stay in cache."""
    fitting = min(_ROWS_PER_BLOCK, _CELLS_PER_BLOCK // max(width, 1))
    # In wide data, the cost of a call for each column outweighs the cache.
    return max(fitting, min(8192, 4 * _CELLS_PER_BLOCK // max(width, 1)), 16)


def buffer(height: int, count: int, purpose: str = "block") -> Array:
    """This thread's scratch space `(height, count)`. BLAS needs each row to start a cache line."""
    # A stride that is a power of two would map every row to the same cache sets.
    stride = (count + 7 | 15) - 7
    flat = threads.scratch(height * stride + 8, purpose)
    flat = flat[-flat.ctypes.data // 8 % 8 :]
    return flat[: height * stride].reshape(height, stride)[:, :count]


class Block:
    """`S` slabs of `L` rows, each slab from one group. It is valid until the next is loaded.

    `data` `(1 + p + 1, S, L)` holds a spare row for the constant, the terms and the target.
    `weights` `(S, L)` is zero for padding and unusable rows; None means all ones. Padding repeats
    a slab's last row.
    """

    def __init__(self, width: int, groups: Array, cells: SlabReader) -> None:
        self.groups, self._cells = groups, cells
        self.flat = buffer(width, len(groups) * cells.length)
        self.data = self.flat.reshape(width, len(groups), cells.length)
        self.real: Array | None = cells.real  # not padding or dropped; None if all are

    @cached
    def weights(self) -> Array | None:
        return None if self.real is None else self.real.astype(np.float64)

    @property
    def terms(self) -> Array:
        return self.data[1:-1]

    @property
    def target(self) -> Array:
        return self.data[-1]  # type: ignore[no-any-return]

    @property
    def index(self) -> Index:
        return self._cells.index

    def positions(self) -> Array:
        """Where this block's rows `(S, L)` lie in the batch."""
        if isinstance(self.index, slice):
            return np.arange(self.index.start, self.index.stop).reshape(self.data.shape[1:])
        return self.index

    def gather(self, column: Array) -> Array:
        """This block's values `(S, L)` of a column."""
        return self._cells.gather(column)

    def scatter(self, values: Array, column: Array) -> None:
        """Write values `(S, L)` to this block's rows of a column."""
        if isinstance(self.index, slice):
            column[self.index].reshape(values.shape)[:] = values
        else:
            column[self.index] = values


@dataclass(frozen=True)
class Rows:
    """The numeric columns of one batch, for one target. Columns may have any numeric dtype.

    `dropped` marks rows to leave out, whose values are arbitrary. Until `screened`, other rows
    may hold NaN or infinity. Without `expand`, the inputs are the terms.
    """

    partition: Partition
    inputs: Sequence[Array]
    target: Array
    weights: Array | None = None
    dropped: Array | None = None
    extras: Mapping[str, Array] = field(default_factory=dict)
    expand: Expand | None = None
    n_expanded: int = 0
    screened: bool = False
    infinite: Array | None = None  # rows dropped only for an infinite value
    outside: Array | None = None  # rows dropped only because a basis does not cover them

    @property
    def n_terms(self) -> int:
        return len(self.inputs) if self.expand is None else self.n_expanded

    @property
    def plain(self) -> bool:
        return self.weights is None and self.dropped is None and self.expand is None

    def screen(self) -> "Rows":
        """Also drop the rows with NaN, infinity or zero weight."""
        if self.screened:
            return self
        columns = [*self.inputs, self.target, *self.extras.values()]
        columns += [] if self.weights is None else [self.weights]
        columns = [column for column in columns if column.dtype.kind == "f"]
        usable = np.ones(len(self.target), bool) if self.dropped is None else ~self.dropped
        infinite = np.zeros(len(usable), bool)

        def check(span: slice) -> None:
            if self.weights is not None:
                usable[span] &= self.weights[span] != 0
            finite = np.ones(span.stop - span.start, bool)
            for column in columns:
                finite &= np.isfinite(column[span])
            if not finite.all():
                bad = np.flatnonzero(~finite & usable[span]) + span.start
                usable[bad] = False
                for column in columns:
                    bad = bad[~np.isnan(column[bad])]
                infinite[bad] = True

        threads.run(check, threads.spans(len(usable), 1 << 17))
        return replace(
            self,
            dropped=None if usable.all() else ~usable,
            infinite=infinite if infinite.any() else None,
            screened=True,
        )

    def split(self, partition: Partition, owners: Array) -> "Rows":
        """The same rows in other groups, each of which lies within its one of `owners`."""
        if (expand := self.expand) is None:
            return replace(self, partition=partition)
        return replace(
            self, partition=partition, expand=lambda x, at, out: expand(x, owners[at], out)
        )

    def usable_order(self) -> tuple[Partition, Array | None]:
        """The usable rows group by group: their partition, and their positions unless all stay."""
        rows, order, sizes = self.screen(), self.partition.order, self.partition.sizes
        if rows.dropped is not None:
            order = np.flatnonzero(~rows.dropped) if order is None else order[~rows.dropped[order]]
            sizes = sizes - self.partition.count(rows.dropped)
        return Partition(sizes), order

    def compact(self) -> "Rows":
        """Only the usable rows, lying group by group, as Float64."""
        return self.taken(*self.usable_order())

    def taken(self, partition: Partition, order: Array | None) -> "Rows":
        """The usable rows at `order` (None for all), as Float64, in the groups of `partition`."""
        index = None if order is None else order.astype(np.intp, copy=False)

        def pick(column: Array) -> Array:
            return column if index is None else column.take(index, mode="wrap")

        numbers = [*self.inputs, self.target, *([] if self.weights is None else [self.weights])]
        picked = threads.run(lambda column: pick(column).astype(np.float64, copy=False), numbers)
        count = len(self.inputs)
        return Rows(
            partition,
            inputs=picked[:count],
            target=picked[count],
            weights=None if self.weights is None else picked[-1],
            extras={name: pick(column) for name, column in self.extras.items()},
            expand=self.expand,
            n_expanded=self.n_expanded,
            screened=True,
        )

    def terms(self, index: Index = slice(None)) -> Sequence[Array]:
        """The terms of the chosen rows, one Float64 array each."""
        inputs = [column[index].astype(np.float64, copy=False) for column in self.inputs]
        if self.expand is None:
            return inputs
        out = np.empty((self.n_expanded, len(self.target[index])))
        single = self.partition.n_groups == 1
        self.expand(inputs, np.zeros(1, np.intp) if single else self.partition.codes[index], out)
        return list(out)

    def open(self, groups: Array, starts: Array, sizes: Array) -> Block:
        """A block for some slabs, longest first, in this thread's buffer, with only its weights."""
        block = Block(self.n_terms + 2, groups, SlabReader(self.partition, starts, sizes))
        if self.dropped is not None:
            dropped = block.gather(self.dropped)
            block.real = ~dropped if block.real is None else block.real > dropped
        if self.weights is not None:
            block.weights = weights = block.gather(self.weights).astype(np.float64)
            if block.real is not None:
                weights.ravel()[np.flatnonzero(~block.real)] = 0
        return block

    def load(self, groups: Array, starts: Array, sizes: Array) -> Block:
        """The same with its terms and target, which once screened are zero in dropped rows."""
        block = self.open(groups, starts, sizes)
        block.target[:] = block.gather(self.target)
        if self.expand is None:
            for column, out in zip(self.inputs, block.terms, strict=True):
                out[:] = block.gather(column)
        else:
            inputs = [block.gather(column).astype(np.float64, copy=False) for column in self.inputs]
            self.expand(inputs, groups[:, None], block.terms)
        if self.screened and self.dropped is not None:
            block.flat[:, np.flatnonzero(block.gather(self.dropped))] = 0
        return block
