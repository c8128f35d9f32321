"""Which rows an expression reads, to give the value of one row.

A `Reach` has the shape of its expression. Its methods give further expressions of that shape,
which carry times or flags in place of values, and so answer exactly for the data at hand.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import inf, isfinite
from typing import Any

import polars as pl

from polars_regr.compat import from_plan, plan_of


@dataclass(frozen=True, eq=False)
class Times:
    """Each row's `time`, and a column that is `never`. Only `columns` count; None means all."""

    time: pl.Expr
    never: pl.Expr
    columns: Collection[str] | None = None


class Reach:
    """`parts` are the reaches of the operands."""

    parts: Sequence["Reach"]

    @property
    def columns(self) -> dict[str, pl.DataType]:
        """The data's columns that are read."""
        return {name: dtype for part in self.parts for name, dtype in part.columns.items()}

    @property
    def is_bounded(self) -> bool:
        """Whether it can be told that a row has all the rows that it needs."""
        return all(part.is_bounded for part in self.parts)

    @property
    def looks_ahead(self) -> bool:
        """Whether it reads rows further down the frame, whatever the data."""
        return any(part.looks_ahead for part in self.parts)

    def latest(self, times: Times) -> pl.Expr:
        """The latest time among the rows that each row reads."""
        return pl.max_horizontal(times.never, *(part.latest(times) for part in self.parts))

    def complete(self, yes: pl.Expr) -> pl.Expr:
        """Which rows have all the rows that they need. `yes` is a column of True."""
        return pl.all_horizontal(yes, *(part.complete(yes) for part in self.parts))

    def out_of_order(self, time: pl.Expr) -> pl.Expr | None:
        """Where a step from row to row goes back in time; None if there are no such steps."""
        found = [flag for part in self.parts if (flag := part.out_of_order(time)) is not None]
        return pl.any_horizontal(found) if found else None


@dataclass(frozen=True, eq=False)
class Row(Reach):
    """Only the row itself."""

    schema: dict[str, pl.DataType]
    parts: Sequence[Reach] = ()

    @property
    def columns(self) -> dict[str, pl.DataType]:
        return self.schema

    def latest(self, times: Times) -> pl.Expr:
        counts = times.columns is None or not self.schema.keys().isdisjoint(times.columns)
        return times.time if counts else times.never


@dataclass(frozen=True, eq=False)
class Each(Reach):
    """A function of the same row of each part."""

    parts: Sequence[Reach]


@dataclass(frozen=True, eq=False)
class Span(Reach):
    """The rows from `nearest` to `farthest` places back. Places ahead are negative."""

    parts: Sequence[Reach]
    nearest: float
    farthest: float

    @property
    def is_bounded(self) -> bool:
        return isfinite(self.farthest - self.nearest) and super().is_bounded

    @property
    def looks_ahead(self) -> bool:
        return self.nearest < 0 or super().looks_ahead

    def latest(self, times: Times) -> pl.Expr:
        own = super().latest(times)
        if self.nearest == -inf:
            own = own.max()
        elif self.nearest == inf:
            own = own.first()
        elif self.farthest == inf:
            own = own.cum_max()
        else:
            own = own.rolling_max(self._size, min_samples=1).shift(int(self.nearest))
        return pl.max_horizontal(times.never, own)

    def complete(self, yes: pl.Expr) -> pl.Expr:
        own = super().complete(yes).cast(pl.Int32).rolling_min(self._size)
        return own.shift(int(self.nearest)).eq_missing(1)

    def out_of_order(self, time: pl.Expr) -> pl.Expr | None:
        inner = super().out_of_order(time)
        if (self.nearest, self.farthest) == (-inf, inf):
            return inner
        own = time < time.shift()
        return own if inner is None else own | inner

    @property
    def _size(self) -> int:
        return int(self.farthest - self.nearest) + 1


@dataclass(frozen=True, eq=False)
class Filled(Span):
    """The last row back that has a `value`."""

    value: pl.Expr

    @property
    def is_bounded(self) -> bool:
        return all(part.is_bounded for part in self.parts)

    def complete(self, yes: pl.Expr) -> pl.Expr:
        own = Reach.complete(self, yes)
        return pl.when(self.value.is_not_null() | ~own).then(own).forward_fill().eq_missing(True)


@dataclass(frozen=True, eq=False)
class Over(Reach):
    """The first part in partitions or windows, which the other parts define.

    `around` gives the same step's plan for another operand. A window `in_time` holds any number
    of rows, and one that is `ordered` does not follow the order of the frame.
    """

    parts: Sequence[Reach]
    around: Callable[[Any], Any]
    ordered: bool
    in_time: bool

    @property
    def is_bounded(self) -> bool:
        return not self.in_time and super().is_bounded

    @property
    def looks_ahead(self) -> bool:
        return False

    def latest(self, times: Times) -> pl.Expr:
        inner, *keys = (part.latest(times) for part in self.parts)
        return pl.max_horizontal(times.never, self._around(inner), *keys)

    def complete(self, yes: pl.Expr) -> pl.Expr:
        inner, *keys = (part.complete(yes) for part in self.parts)
        return pl.all_horizontal(self._around(inner), *keys)

    def out_of_order(self, time: pl.Expr) -> pl.Expr | None:
        inner = None if self.ordered else self.parts[0].out_of_order(time)
        return None if inner is None else self._around(inner)

    def _around(self, operand: pl.Expr) -> pl.Expr:
        return from_plan(self.around(plan_of(operand)))
