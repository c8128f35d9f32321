"""Rows in order within their groups, and which of them lie how far back."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from polars_regr.compat import cached
from polars_regr.frame.numbers import null_rows, values
from polars_regr.frame.times import Duration, ticks_of
from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition

_ROWS_PER_SEARCH = 1 << 15


@dataclass(frozen=True, eq=False)
class Timeline:
    """A *place* is a row's position in `partition.order`: group by group, then by time.

    `ticks` are the times at each place, if there are any. A row without a time comes after the
    `n_groups` real groups, as a group of its own. `ranked` ticks only number the times, so they
    measure no length and do not compare with those of another timeline.
    """

    partition: Partition
    n_groups: int
    ticks: Array | None = None
    dtype: pl.DataType = pl.Null()  # noqa: RUF009
    ranked: bool = False

    @classmethod
    def of(cls, groups: Partition, times: pl.Series | None) -> "Timeline":
        """Tied rows keep their order."""
        if times is None:
            return cls(groups, groups.n_groups)
        series = ticks_of(times)
        n_groups, ticks = groups.n_groups, values(series)
        if (missing := null_rows([series])) is not None:
            alone = n_groups - 1 + missing.cumsum()
            groups = Partition.from_codes(np.where(missing, alone, groups.codes), alone[-1] + 1)
            ticks = np.where(missing, 0, ticks)
        placed = ticks if groups.order is None else ticks.take(groups.order)
        falls = np.zeros(len(ticks) + 1, bool)
        np.less(placed[1:], placed[:-1], out=falls[1:-1])
        falls[groups.starts] = False
        if falls.any():
            order = groups.arranged(_stable_sort(ticks))
            groups, placed = Partition(groups.sizes, order), ticks.take(order)
        return cls(groups, n_groups, placed, times.dtype, _is_ranked(times))

    @property
    def n_timed(self) -> int:
        """How many places belong to real groups."""
        return int(self.partition.sizes[: self.n_groups].sum())

    @cached
    def group_starts(self) -> Array:
        """For each place, the first place of its group."""
        return self.partition.starts.repeat(self.partition.sizes)

    @cached
    def ties(self) -> tuple[Array, Array] | None:
        """For each place, the start and stop of the places with its time; None without any tie."""
        if self.ticks is None:
            return None
        new = np.ones(len(self.ticks) + 1, bool)
        np.not_equal(self.ticks[1:], self.ticks[:-1], out=new[1:-1])
        new[self.partition.starts] = True
        if new.all():
            return None
        edges = np.flatnonzero(new)
        sizes = np.diff(edges)
        return edges[:-1].repeat(sizes), edges[1:].repeat(sizes)

    def stops_before(self, length: Duration, rows: "Timeline") -> Array:
        """For each place of `rows`, the stop of our places at least `length` earlier.

        On a calendar it may move back: a month before 30 March at 09:00 is earlier than a month
        before 29 March at 10:00.
        """
        assert rows.ticks is not None
        self.require_lengths(length)
        rows.require_lengths(length)
        return self.search(rows, length.before(rows.ticks, rows.dtype), "right")

    def require_lengths(self, length: Duration) -> None:
        if self.ranked:
            raise ValueError(
                f"`{length.argument}` cannot be measured on an `order_by` with values outside the "
                "range of Int64; subtract its first value, or give a number of rows"
            )

    def timed_by(self, ticks: Array) -> "Timeline":
        """The same places with other ticks, given in the rows' own order."""
        order = self.partition.order
        return replace(self, ticks=ticks if order is None else ticks.take(order))

    def search(self, rows: "Timeline", ticks: Array, side: Literal["left", "right"]) -> Array:
        """Where `ticks`, one for each place of `rows`, would fall among our places of its group."""
        assert self.ticks is not None
        ours, theirs = self.ticks[: self.n_timed], ticks[: rows.n_timed]
        if self.n_groups > 1 and len(ours):
            ours, theirs = self._across_groups(ours, rows, theirs, side)
        stops = np.empty(len(ticks), np.intp)
        # Rows without a time see nothing.
        stops[len(theirs) :] = self.group_starts[len(theirs) :] if rows is self else len(self.ticks)

        def find(span: slice) -> None:
            if len(wanted := theirs[span]):  # a short haystack stays in cache
                low, high = ours.searchsorted([wanted.min(), wanted.max()], side)
                np.add(ours[low:high].searchsorted(wanted, side), low, out=stops[span])

        threads.run(find, threads.spans(len(theirs), _ROWS_PER_SEARCH))
        return stops

    def _across_groups(
        self, ours: Array, rows: "Timeline", theirs: Array, side: Literal["left", "right"]
    ) -> tuple[Array, Array]:
        """Both sets of ticks as integers that ascend from one group to the next."""
        low, high = ours.min().item(), ours.max().item()
        if isinstance(low, float) or max(-low, high, (high - low + 3) * self.n_groups) >= 2**63 - 1:
            distinct = np.unique(ours)
            theirs = distinct.searchsorted(theirs, side) - (side == "right")
            ours, low, high = distinct.searchsorted(ours), 0, len(distinct)
        lift = np.arange(self.n_groups) * (high - low + 3) - low
        ours = ours + lift.repeat(self.partition.sizes[: self.n_groups])
        theirs = theirs.clip(low - 1, high + 1)
        theirs += lift.repeat(rows.partition.sizes[: self.n_groups])
        return ours, theirs


def _is_ranked(times: pl.Series) -> bool:
    dtype = times.dtype
    if dtype.is_integer():
        return times.cast(pl.Int64, strict=False).null_count() > times.null_count()
    return not (dtype.is_float() or dtype.is_temporal())


def _stable_sort(ticks: Array) -> Array:
    order = pl.DataFrame({"ticks": ticks}).select(pl.arg_sort_by("ticks", maintain_order=True))
    return order.to_series().to_numpy().astype(np.intp)
