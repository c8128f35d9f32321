"""Telling whether two passes over a query saw the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Input, Reader
from polars_regr.frame.numbers import as_numbers, precision, scale_of
from polars_regr.linalg.arrays import Array

CHANGED = (
    "the rows are not those that were fitted: the query gives other rows each time it runs, or "
    "its files have changed. `.collect()` the frame before fitting, or write it to a file"
)
_LARGEST = 1e100
# BLAS would start its own threads for a longer product.
_RUN = 8192


@dataclass(frozen=True)
class Checksum:
    """Sums that do not depend on the order of the rows.

    `counts` has the rows, then each input's nulls. `products` has each input's sum of squares,
    and its product with the first input, which ties the columns of a row together. Sums of values
    are used, not hashes, because Polars' own aggregates differ in their last bits between runs.
    """

    counts: Array
    products: Array

    @classmethod
    def of(cls, frame: pl.DataFrame, inputs: Sequence[Input]) -> "Checksum":
        columns = list(map(Reader(frame), inputs))
        counts = np.array([frame.height, *(series.null_count() for series in columns)])
        products, first = np.empty((len(columns), 2)), None
        for series, own in zip(columns, products, strict=True):
            values = _values(series)
            if not (squares := _dot(values, values)) < _LARGEST**2:
                values = np.nan_to_num(values, nan=0.5, posinf=2, neginf=-2)
                squares = _dot(values := values.clip(-_LARGEST, _LARGEST), values)
            own[:] = squares, values.sum() if first is None else _dot(values, first)
            first = values if first is None else first
        return cls(counts, products)

    def __add__(self, other: "Checksum") -> "Checksum":
        return Checksum(self.counts + other.counts, self.products + other.products)

    def matches(self, other: "Checksum", inputs: Sequence[Input]) -> bool:
        lengths = np.sqrt(self.products[:, 0])
        partners = np.append(np.sqrt(self.counts[0]), lengths[0].repeat(len(inputs) - 1))
        rounding = np.array([1e-12 + 10 * precision(source.dtype) for source in inputs])
        slack = (rounding + rounding[0]) * lengths * [lengths, partners]
        close = np.abs(self.products - other.products) <= slack.T
        return bool(close.all() and (self.counts == other.counts).all())


class SameRows:
    """Remembers the first pass over some inputs, and refuses any later one that differs."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self.inputs = list(dict.fromkeys(inputs))
        self.first: Checksum | None = None

    def require(self, seen: Checksum) -> None:
        if self.first is None:
            self.first = seen
        elif not self.first.matches(seen, self.inputs):
            raise RuntimeError(CHANGED)


def _values(series: pl.Series) -> Array:
    is_quantity = scale_of(series.dtype) is not None
    numbers = (as_numbers(series) if is_quantity else series.hash()).cast(pl.Float64)
    return (numbers.fill_null(0) if numbers.has_nulls() else numbers).to_numpy()


def _dot(left: Array, right: Array) -> float:
    even = len(left) - len(left) % _RUN
    with np.errstate(all="ignore"):
        runs = np.vecdot(left[:even].reshape(-1, _RUN), right[:even].reshape(-1, _RUN))
        return float(runs.sum() + left[even:] @ right[even:])
