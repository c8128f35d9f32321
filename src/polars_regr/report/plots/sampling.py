"""Samples of rows that are taken a batch at a time, and do not depend on the batches."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.ragged import places_within, starts_of
from polars_regr.report.plots.facets import Facets, generator


def fair_share(sizes: Array, total: int) -> int:
    """The most that each may keep of `total`, when the small leave their rest to the large."""
    sizes = np.sort(sizes)
    return int(((total - starts_of(sizes)) // np.arange(len(sizes), 0, -1)).max(initial=1))


class Lowest:
    """The rows with the lowest scores in each panel, of all that were offered."""

    def __init__(self, n_facets: int) -> None:
        self._bars, self._scores, self._offered = np.full(n_facets, np.inf), np.zeros(0), 0
        self.places, self.numbers = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self.rows = pl.DataFrame()

    def offer(self, rows: pl.DataFrame, places: Array, scores: Array, size: int) -> None:
        """`size` must never grow. A score of NaN keeps a row out. Of ties, the earlier stay."""
        new = np.flatnonzero(scores < self._bars[places])
        places, scores = np.append(self.places, places[new]), np.append(self._scores, scores[new])
        order = np.lexsort((scores, places))
        ranks = np.arange(len(order)) - np.searchsorted(places[order], places[order])
        first_out, kept = order[ranks == size], np.sort(order[ranks < size])
        self._bars[places[first_out]] = scores[first_out]
        self.places, self._scores = places[kept], scores[kept]
        self.numbers = np.append(self.numbers, new + self._offered)[kept]
        self.rows = self.rows.vstack(rows[new])[kept]
        self._offered += rows.height


@dataclass(frozen=True)
class Drawn:
    """Rows, the place of each one's panel, and how many rows each panel had.

    `side` is -1 or 1 for a row that was kept for its extreme value, and 0 for a random one.
    """

    rows: pl.DataFrame
    places: Array
    side: Array
    counts: Array


class Sampler:
    """Shares `max_points` random rows among the panels, and adds each one's `extremes` a side."""

    def __init__(self, facets: Facets, extremes: int = 0) -> None:
        self._facets, self._extremes = facets, extremes
        self._random = [generator(facets.seed) for _ in facets.targets]
        self._counts, self._body = np.zeros(len(facets), np.int64), Lowest(len(facets))
        self._ends = {side: Lowest(len(facets)) for side in (-1, 1) if extremes}

    def offer(self, target: int, rows: pl.DataFrame, slots: Array, values: Array) -> None:
        """Rows of the `target`th target shown. Those whose value is NaN are passed over."""
        places, missing = self._facets.places(target, slots), np.isnan(values)
        self._counts += np.bincount(places[~missing], minlength=len(self._counts))
        scores = np.where(missing, np.nan, self._random[target].random(len(values)))
        self._body.offer(rows, places, scores, fair_share(self._counts, self._facets.max_points))
        for side, end in self._ends.items():
            end.offer(rows, places, -side * values, self._extremes)

    def sample(self) -> Drawn:
        """Panel by panel, in the order of the rows."""
        parts = {**self._ends, 0: self._body}
        numbers = np.concatenate([part.numbers for part in parts.values()])
        places = np.concatenate([part.places for part in parts.values()])
        side = np.repeat(list(parts), [len(part.numbers) for part in parts.values()])
        side[self._counts[places] <= fair_share(self._counts, self._facets.max_points)] = 0
        _, first = np.unique(numbers, return_index=True)
        first = first[places[first].argsort(kind="stable")]
        rows = pl.concat([part.rows for part in parts.values()])
        return Drawn(rows[first], places[first], side[first], self._counts)


def slices(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Growing pieces, at least one. The first few set the bar that spares sorting the rest."""
    start, size = 0, 1 << 15
    while not start or start < frame.height:
        yield frame.slice(start, size)
        start, size = start + size, min(size * 4, 1 << 19)


def spaced(sizes: Array, most: int) -> Array:
    """The places of at most `most` evenly spaced entries of each run, both ends included."""
    counts = np.minimum(sizes, most)
    steps = places_within(counts)
    offsets = steps * (sizes - 1).repeat(counts) // np.maximum(counts - 1, 1).repeat(counts)
    places: Array = starts_of(sizes).repeat(counts) + offsets
    return places
