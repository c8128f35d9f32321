"""Sines and cosines of a period and its harmonics."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from polars_regr.arguments import (
    option,
    positive_number,
    whole,
)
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


@dataclass(frozen=True, eq=False)
class Fourier(OfColumn):
    """`period` is in the column's units, which are days for a temporal column.

    `nanoseconds` is the same period exactly, if it was given as a duration.
    """

    name = "fourier"
    period: float = option(positive_number)
    order: int = option(whole)
    nanoseconds: int | None = option(whole, default=None)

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

    def encode(self, read: Reader) -> list[pl.Series]:
        series = read(self.source)
        if isinstance(series.dtype, pl.Datetime) and series.dtype.time_zone is not None:
            series = series.dt.replace_time_zone(None)
        if self.nanoseconds is not None and isinstance(series.dtype, pl.Datetime | pl.Duration):
            # Days since 1970 are too coarse a float for short periods, so reduce as integers.
            per_day = ticks_per_day(series.dtype)
            ticks = Fraction(self.nanoseconds * per_day, UNITS_PER_DAY["ns"])
            if ticks.numerator < 2**63:
                return [(series.to_physical() % ticks.numerator) / float(per_day)]
        return [as_numbers(series)]

    def expand(self, inputs: Sequence[Array], state: None, groups: Array, out: Array) -> None:
        # Splitting the period keeps whole turns times its leading part exact.
        leading = float(np.float32(self.period)) if 1e-30 < self.period < 1e30 else self.period
        turns = np.rint(inputs[0] / self.period)
        angle = inputs[0] - turns * leading
        angle -= turns * (self.period - leading)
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

    def absolute_noise(self, sizes: Array, state: None) -> Array | float:
        # A wave sampled at its zeros is pure rounding, as large as the error in its phase.
        return max(1e5 * EPS, 100 * precision(self.source.dtype)) * self.order
