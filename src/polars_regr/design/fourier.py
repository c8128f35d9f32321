"""Sines and cosines of a period and its harmonics."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import gcd
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_regr.arguments import duration, flag, option, positive_number, whole
from polars_regr.design.basis import OfColumn, require_few_terms
from polars_regr.frame.inputs import Reader
from polars_regr.frame.numbers import (
    UNITS_PER_DAY,
    as_numbers,
    precision,
    require_numeric,
    ticks_per_day,
)
from polars_regr.linalg.arrays import EPS, Array
from polars_regr.linalg.distinct import Extent
from polars_regr.linalg.partition import Partition

MONTH = duration("", "1mo") / UNITS_PER_DAY["ns"]
# In months: how far a row may lie from its anchor, and how much last working days wander.
NEAR, _WANDER = 0.2, 0.25
_ANCHORS = np.array([0, 4, 2, 6, 1, 3, 5, 7]) / 8  # the first that fits is taken

Spacing: TypeAlias = tuple[Array, tuple[Extent, ...]]


@dataclass(frozen=True, eq=False)
class Fourier(OfColumn):
    """`period` is in the column's units, which are days for a temporal column.

    `nanoseconds` is the same period exactly, if it was given as a duration. Times are read on the
    wall clock of the fitted zone.

    Months differ in length, which would let monthly rows seem to show harmonics that they cannot.
    With `calendar`, a group whose rows all lie near one *anchor*, a share of the average month,
    reads such rows as lying on it. The state is each group's anchor, or -1, and what it observed.
    """

    name = "fourier"
    lesson = None

    period: float = option(positive_number)
    order: int = option(whole)
    nanoseconds: int | None = option(whole, default=None)
    calendar: bool = option(flag, default=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_numeric(self.source)
        require_few_terms(2 * self.order, f"regr.fourier of {self.source.name!r}", "lower `order`")
        if self.nanoseconds is not None and not self.source.dtype.is_temporal():
            raise TypeError(
                f"`period` is a duration, but {self.source} is {self.source.dtype}; "
                "give `period` as a number in that column's units, or convert it to dates"
            )
        if self.source.dtype == pl.Date and self.period < 1:
            raise ValueError(
                f"`period` is shorter than a day, but {self.source} holds whole days; "
                "note that '1m' is a minute, and '1mo' a month"
            )

    @property
    def terms(self) -> Sequence[str]:
        harmonics = range(1, self.order + 1)
        return [f"{self.source.name}_{wave}{k}" for k in harmonics for wave in ("sin", "cos")]

    @property
    def learns(self) -> bool:
        return self.calendar

    @property
    def time_zone(self) -> str | None:
        return getattr(self.source.dtype, "time_zone", None)

    @property
    def leading(self) -> float:
        """The period's first digits, so few that whole turns times them are exact."""
        return float(np.float32(self.period)) if 1e-30 < self.period < 1e30 else self.period

    def cycle(self, dtype: pl.DataType) -> int | None:
        """Ticks that make whole periods. Days since 1970 are too coarse a float for short ones."""
        if self.calendar or not (self.nanoseconds and isinstance(dtype, pl.Datetime | pl.Duration)):
            return None
        ticks = Fraction(self.nanoseconds * ticks_per_day(dtype), UNITS_PER_DAY["ns"]).numerator
        return ticks if ticks < 2**63 else None

    def encode(self, read: Reader) -> list[pl.Series]:
        series = read(self.source)
        if isinstance(series.dtype, pl.Datetime) and series.dtype.time_zone is not None:
            series = series.dt.convert_time_zone(self.time_zone or "UTC").dt.replace_time_zone(None)
        if cycle := self.cycle(series.dtype):
            return [(series.to_physical() % cycle) / float(ticks_per_day(series.dtype))]
        return [as_numbers(series)]

    def observe(
        self, inputs: Sequence[Array], weights: Array | None, groups: Partition
    ) -> tuple[Extent, ...]:
        """The months, and the distances from the nearest start and middle of one."""
        months = inputs[0] / MONTH
        places = months, months - np.rint(months), months - np.floor(months)
        return tuple(Extent.of(place, groups) for place in places)

    def settle(self, observed: tuple[Extent, ...]) -> Spacing:
        months, *places = observed
        fits = np.zeros((len(months.low), len(_ANCHORS)), bool)
        for place in places:
            middle, width = (place.low + place.high)[:, None] / 2, (place.high - place.low)[:, None]
            distance = np.abs((middle - _ANCHORS + 0.5) % 1 - 0.5)
            fits |= (width <= _WANDER) & (distance + width / 2 <= NEAR)
        monthly = fits.any(axis=1) & (months.high - months.low > 0.5)
        return np.where(monthly, _ANCHORS[fits.argmax(axis=1)], -1.0), observed

    def hides_harmonics(self, days: Array) -> bool:
        """Whether these times are whole months apart, and too far so for its `order`."""
        days, period = days[np.isfinite(days)], round(self.period / MONTH)
        (anchor,), _ = self.settle(self.observe([days], None, Partition.whole(len(days))))
        if anchor < 0:
            return False
        months = np.rint(days / MONTH - anchor).astype(np.int64)
        return 2 * self.order * gcd(period, int(np.gcd.reduce(months - months[0]))) >= period

    def expand(
        self, inputs: Sequence[Array], state: Spacing | None, groups: Array, out: Array
    ) -> None:
        time = inputs[0]
        if state is not None and ((anchor := state[0][groups]) >= 0).any():
            nearest = (np.rint(time / MONTH - anchor) + anchor) * MONTH
            time = np.where((anchor >= 0) & (np.abs(time - nearest) <= NEAR * MONTH), nearest, time)
        turns = np.rint(time / self.period)
        angle = time - turns * self.leading
        angle -= turns * (self.period - self.leading)
        angle *= np.pi / self.period
        # One tangent of the half angle gives both waves.
        tangent = np.tan(angle, out=angle)
        scale = 2 / (1 + tangent * tangent)
        sine, cosine = np.multiply(tangent, scale, out=out[0]), np.subtract(scale, 1, out=out[1])
        for k in range(2, 2 * self.order, 2):
            np.multiply(out[k - 2], cosine, out=out[k])
            out[k] += out[k - 1] * sine
            np.multiply(out[k - 1], cosine, out=out[k + 1])
            out[k + 1] -= out[k - 2] * sine

    def absolute_noise(self, sizes: Array, state: Spacing | None) -> Array | float:
        # A wave sampled at its zeros is pure rounding, as large as the error in its phase.
        return max(1e5 * EPS, 100 * precision(self.source.dtype)) * self.order
