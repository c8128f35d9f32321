"""Columns that put rows in order, and lengths of time along them."""

import re
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from polars_regr.arguments import duration
from polars_regr.compat import from_plan, plan_of, with_part
from polars_regr.frame.inputs import Input, Schema, exact
from polars_regr.frame.numbers import UNITS_PER_DAY, nanoseconds_per_tick, ticks_per_day
from polars_regr.linalg.arrays import Array

_EARLIEST = int(np.iinfo(np.int64).min)
# Polars' calendar ends some 260,000 years back. Longer durations count in average months.
_LONGEST_ON_CALENDAR = duration("", "100000y")


@dataclass(frozen=True)
class Duration:
    """A duration in Polars' notation, passed as `argument`.

    `length` is in nanoseconds, with months of average length, or for `"5i"` in whole numbers.
    """

    argument: str
    text: str
    length: int

    @classmethod
    def of(cls, argument: str, value: str | timedelta, *, zero: bool = False) -> "Duration":
        if isinstance(value, timedelta):
            text = f"{value.days}d" * bool(value.days) + f"{value.seconds}s{value.microseconds}us"
            return cls(argument, text, duration(argument, value, zero=zero))
        if re.fullmatch(r"\d+i", value) and (zero or int(value[:-1])):
            return cls(argument, value, int(value[:-1]))
        return cls(argument, value, duration(argument, value, zero=zero))

    def check(self, order: Input | None) -> None:
        """Refuse a column that this duration cannot be measured on."""
        lead = f"`{self.argument}` is the duration {self.text!r}"
        if order is None:
            raise ValueError(f"{lead}, so `order_by` must name the column of times")
        dtype = order.dtype
        if self.text.endswith("i"):
            fits, needed = dtype.is_integer(), "integers"
        elif re.search("mo|q|y", self.text):
            fits, needed = isinstance(dtype, pl.Date | pl.Datetime), "dates or datetimes"
        else:
            fits, needed = dtype.is_temporal(), "dates, datetimes or durations"
        if not fits:
            way_out = "a length in its units such as '30i', " * dtype.is_integer()
            raise TypeError(
                f"{lead}, which needs {needed}, but {order} is {dtype}; "
                f"give {way_out}a number of rows, or cast the column"
            )

    def in_ticks(self, dtype: pl.DataType) -> float:
        return self.length / nanoseconds_per_tick(dtype)

    def before(self, ticks: Array, dtype: pl.DataType) -> Array:
        """The last tick that lies at least this long before each of `ticks`."""
        zoned = getattr(dtype, "time_zone", None) is not None
        length, per_day = -(-self.length // nanoseconds_per_tick(dtype)), ticks_per_day(dtype)
        if not len(ticks) or length >= 2**64:
            return np.full(len(ticks), _EARLIEST)
        on_calendar = re.search("mo|q|y|d|w" if zoned else "mo|q|y", self.text)
        if not on_calendar or self.length > _LONGEST_ON_CALENDAR:
            earlier = (ticks.view(np.uint64) - np.uint64(length)).view(np.int64)
        elif zoned or (ticks.max() // per_day - (first := ticks.min() // per_day)) > len(ticks):
            earlier = self._on_calendar(ticks, dtype)
        else:  # all of a day moves alike, and days are fewer than rows
            day = ticks // per_day - first
            midnights = (first + np.arange(day.max() + 1)) * per_day
            earlier = ticks + (self._on_calendar(midnights, dtype) - midnights).take(day)
        earlier[earlier > ticks] = _EARLIEST  # they fell out of their range, and wrapped round
        return earlier

    def _on_calendar(self, ticks: Array, dtype: pl.DataType) -> Array:
        moved = pl.col("ticks").cast(dtype)
        moved = moved.cast(pl.Datetime("ms")) if dtype == pl.Date else moved
        moved = moved.dt.offset_by(f"-{self.text}").to_physical()
        moved = moved // UNITS_PER_DAY["ms"] if dtype == pl.Date else moved
        result = pl.LazyFrame({"ticks": ticks}).select(moved).collect()
        return result.to_series().to_numpy(writable=True)


def ticks_of(times: pl.Series) -> pl.Series:
    """Numbers that sort as `times` does: its own ticks if it has any. Null and NaN are null."""
    dtype = times.dtype
    if dtype.is_float():
        return times.cast(pl.Float64).fill_nan(None)
    if dtype.is_temporal() or dtype.is_integer() or isinstance(dtype, pl.Enum):
        ticks = times.to_physical().cast(pl.Int64, strict=False)
        if ticks.null_count() == times.null_count():
            return ticks
    return times.rank("dense").cast(pl.Int64)


def require_zones(source: Input, schema: Schema) -> None:
    """Refuse other zones in the columns of an expression, which may read their wall clock."""
    for name, zone in source.zones:
        now = schema.get(name, pl.Null())
        if now != pl.Null and zone != (getattr(now, "time_zone", None) or ""):
            raise TypeError(
                f"{source} reads {name!r}, which had {zone or 'no time zone'} when fitted, but is "
                f"{now}; use `.dt.convert_time_zone(...)`, or `.dt.replace_time_zone(...)` for "
                "naive times"
            )


def in_fitted_zones(expression: pl.Expr, source: Input) -> pl.Expr:
    """The expression behind `source`, for data whose zones cannot be checked."""
    for name, zone in source.zones:
        if zone:
            converted = plan_of(exact(name).dt.convert_time_zone(zone))
            expression = from_plan(with_part(plan_of(expression), plan_of(exact(name)), converted))
    return expression
