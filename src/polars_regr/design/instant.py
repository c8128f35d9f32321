"""A datetime as a number of days that loses no microsecond."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regr.design.basis import Number
from polars_regr.frame.inputs import Reader
from polars_regr.frame.numbers import UNITS_PER_DAY, as_numbers, ticks_per_day
from polars_regr.linalg.arrays import EPS, Array

# A day in microseconds is this times an odd number, so multiples of its inverse convert exactly.
_SPLIT = 2**13
# A datetime that is not centred counts as this imprecise, a thousand times its rounding, so that
# a fit is either right to some four digits or null. Today that asks for a spread of 4 ms.
BLUR = 1e3 * EPS


@dataclass(frozen=True, eq=False)
class Instant(Number):
    """Days since 1970 round to 0.3 µs, so it is read in microseconds, and centred before that."""

    name = "instant"
    unit = UNITS_PER_DAY["us"]

    def encode(self, read: Reader) -> list[pl.Series]:
        series = read(self.source)
        if not series.dtype.is_temporal():
            return [as_numbers(series)]
        ticks, per_day = series.to_physical(), ticks_per_day(series.dtype)
        if per_day > self.unit:
            return [(ticks // 1000).cast(pl.Float64) + ticks % 1000 / 1000]
        return [ticks.cast(pl.Float64) * (self.unit // per_day)]

    def expand(self, inputs: Sequence[Array], state: None, groups: Array, out: Array) -> None:
        np.divide(inputs[0], self.unit, out=out[0])

    def less(self, values: Array, centres: Array) -> Array:
        coarse = np.rint(centres * _SPLIT) / _SPLIT
        return (values - coarse * self.unit) - (centres - coarse) * self.unit  # type: ignore[no-any-return]

    def absolute_noise(self, sizes: Array, state: None) -> Array | float:
        # Nanoseconds are rounded to a quarter of a microsecond.
        return 0.07 / self.unit if ticks_per_day(self.source.dtype) > self.unit else 0.0
