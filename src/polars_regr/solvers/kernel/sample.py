"""The rows that a kernel fit remembers."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from polars_regr.linalg.arrays import Array, Floats, Ints
from polars_regr.linalg.ragged import ranges, sort_rows, sort_within, starts_of


@dataclass(frozen=True)
class Sample:
    """Rows lying group by group, sorted so that their order in the data leaves no trace.

    `x` is `(d, n)`. In each group `y` is standardised and `weights` average 1.
    `quantiles` `(5, d, G)` holds each feature's minimum, quartiles and maximum.
    """

    x: Annotated[Floats, "d n"]
    y: Annotated[Floats, "n"]
    weights: Annotated[Floats, "n"]
    sizes: Annotated[Ints, "S"]
    quantiles: Annotated[Floats, "5 d S"]

    @classmethod
    def of(
        cls, x: Array, y: Array, weights: Array | None, sizes: Array
    ) -> tuple["Sample", Array, Array]:
        """The sample, and each group's mean and scale of the target. No group is empty."""
        order = sort_rows([*x, y, *([] if weights is None else [weights])], sizes)
        starts = starts_of(sizes)
        x, y = x.take(order, axis=1), y.take(order)
        weights = np.ones(len(y)) if weights is None else weights.take(order)
        weights /= (np.add.reduceat(weights, starts) / sizes).repeat(sizes)
        mean = np.zeros(len(sizes))
        for _ in range(2):  # the second round removes the rounding of the first
            step = np.add.reduceat(weights * y, starts) / sizes
            mean += step
            y -= step.repeat(sizes)
        scale = np.sqrt(np.add.reduceat(weights * y * y, starts) / sizes)
        y /= np.where(scale > 0, scale, 1).repeat(sizes)
        places = starts + np.arange(5)[:, None] * (sizes - 1) // 4
        quantiles = [x[0, places], *(v[sort_within(v, sizes)[places]] for v in x[1:])]
        return cls(x, y, weights, sizes, np.stack(quantiles, axis=1)), mean, scale

    def of_groups(self, groups: Array, starts: Array | None = None) -> "Sample":
        """The chosen groups. `starts` spares working out where all the groups start."""
        starts, sizes = (starts_of(self.sizes) if starts is None else starts), self.sizes[groups]
        if len(groups) == len(self.sizes) and (groups == np.arange(len(groups))).all():
            return self
        chosen = self.of_rows(ranges(starts[groups], sizes), sizes)
        return replace(chosen, quantiles=self.quantiles[:, :, groups])

    def of_rows(self, rows: Array, sizes: Array) -> "Sample":
        x, y, weights = (column.take(rows, axis=-1) for column in (self.x, self.y, self.weights))
        return Sample(x, y, weights, sizes, self.quantiles)


@dataclass(frozen=True)
class Points:
    """A sample's distinct points, with the number of rows, Σ w and Σ w·y at each."""

    x: Array
    counts: Array
    weights: Array
    totals: Array
    sizes: Array
    quantiles: Array

    @classmethod
    def of(cls, sample: Sample) -> "Points":
        firsts, counts, sizes = distinct(sample.x, sample.sizes)
        x, weights, totals = sample.x, sample.weights, sample.weights * sample.y
        if len(firsts) < len(weights):
            x = x.take(firsts, axis=1)
            weights, totals = np.add.reduceat(weights, firsts), np.add.reduceat(totals, firsts)
        return cls(x, counts, weights, totals, sizes, sample.quantiles)


def distinct(x: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """For sorted runs of points: where each distinct one starts, its count, and the runs' sizes."""
    starts, is_new = starts_of(sizes), np.ones(x.shape[1], bool)
    np.any(x[:, 1:] != x[:, :-1], axis=0, out=is_new[1:])
    is_new[starts] = True
    firsts = np.flatnonzero(is_new)
    own_sizes = np.diff(np.searchsorted(firsts, starts), append=len(firsts))
    return firsts, np.diff(firsts, append=len(is_new)), own_sizes
