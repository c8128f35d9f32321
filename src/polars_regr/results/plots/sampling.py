"""Samples of rows that are taken a batch at a time, and do not depend on the batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regr.core.arrays import Array
from polars_regr.core.ragged import starts_of


def generator(seed: int) -> np.random.Generator:
    """A stream of its own: data made with `default_rng(seed)` would line up with that one."""
    return np.random.default_rng([seed, *b"polars-regr plots"])


class Lowest:
    """The `size` rows with the lowest scores in each stratum, of all that were offered."""

    def __init__(self, n_strata: int, size: int) -> None:
        self._size, self._bars = size, np.full(n_strata, np.inf)
        self._scores, self._offered = np.zeros(0), 0
        self.strata, self.numbers = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self.rows = pl.DataFrame()

    def offer(self, rows: pl.DataFrame, strata: Array, scores: Array) -> None:
        """A score of NaN keeps a row out. Of tied rows, the earlier stay."""
        new = np.flatnonzero(scores < self._bars[strata])
        strata, scores = np.append(self.strata, strata[new]), np.append(self._scores, scores[new])
        order = np.lexsort((scores, strata))
        ranks = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
        last, kept = order[ranks == self._size - 1], np.sort(order[ranks < self._size])
        self._bars[strata[last]] = scores[last]
        self.strata, self._scores = strata[kept], scores[kept]
        self.numbers = np.append(self.numbers, new + self._offered)[kept]
        self.rows = (pl.concat([self.rows, rows[new]]) if self.rows.width else rows[new])[kept]
        self._offered += rows.height


@dataclass(frozen=True)
class Sample:
    """Rows, the stratum of each, and how many rows each stratum had.

    `side` is -1 or 1 for a row that was kept for its extreme value, and 0 for a random one.
    """

    rows: pl.DataFrame
    strata: Array
    side: Array
    counts: Array


class Sampler:
    """Keeps `size` random rows of each stratum, and its `extremes` lowest and highest."""

    def __init__(self, n_strata: int, size: int, seed: int, extremes: int = 0) -> None:
        self._random, self._counts = generator(seed), np.zeros(n_strata, np.int64)
        self._size, self._body = size, Lowest(n_strata, size)
        self._ends = {side: Lowest(n_strata, extremes) for side in (-1, 1) if extremes}

    def offer(self, rows: pl.DataFrame, strata: Array, values: Array) -> None:
        """Rows whose value is NaN are passed over."""
        missing = np.isnan(values)
        self._counts += np.bincount(strata[~missing], minlength=len(self._counts))
        self._body.offer(rows, strata, np.where(missing, np.nan, self._random.random(len(values))))
        for side, end in self._ends.items():
            end.offer(rows, strata, -side * values)

    def sample(self) -> Sample:
        parts = {**self._ends, 0: self._body}
        numbers = np.concatenate([part.numbers for part in parts.values()])
        strata = np.concatenate([part.strata for part in parts.values()])
        side = np.repeat(list(parts), [len(part.numbers) for part in parts.values()])
        side[self._counts[strata] <= self._size] = 0
        _, first = np.unique(numbers, return_index=True)
        rows = pl.concat([part.rows for part in parts.values()])
        return Sample(rows[first], strata[first], side[first], self._counts)


def slices(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Growing pieces, at least one. The first few set the bar that spares sorting the rest."""
    start, size = 0, 1 << 15
    while not start or start < frame.height:
        yield frame.slice(start, size)
        start, size = start + size, min(size * 4, 1 << 19)


def spaced(sizes: Array, most: int) -> Array:
    """The places of at most `most` evenly spaced entries of each run, both ends included."""
    counts = np.minimum(sizes, most)
    steps = np.arange(counts.sum()) - starts_of(counts).repeat(counts)
    offsets = steps * (sizes - 1).repeat(counts) // np.maximum(counts - 1, 1).repeat(counts)
    places: Array = starts_of(sizes).repeat(counts) + offsets
    return places
