"""Points sorted into cells as wide as the kernel's reach, so that neighbours are quick to find."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from polars_regr.compat import cached
from polars_regr.linalg.arrays import Array, Index
from polars_regr.linalg.ragged import sort_within, starts_of
from polars_regr.solvers.kernel.sample import Points

MAX_GROUPS = 1 << 15
# A key packs the group and a cell number for each feature, by number of features.
_BITS = {1: 40, 2: 24, 3: 16}
_MOST_ZOOM = 60
_DISCRETE_GAP = 0.1


@dataclass(frozen=True)
class Placed:
    """Points `(d, m)` in bandwidths from their group's origin, and where they lie in their cells.

    `within` is from 0 to 1, except for strays, which are assigned to the nearest cell in use.
    """

    u: Array
    keys: Array
    within: Array

    def take(self, index: Index) -> "Placed":
        if isinstance(index, slice):
            return Placed(self.u[:, index], self.keys[index], self.within[:, index])
        return Placed(*(a.take(index, axis=-1) for a in (self.u, self.keys, self.within)))


class Cells:
    """The points of at most `MAX_GROUPS` groups, sorted by cell. `bandwidth` is `(d, G)`.

    Where a feature's range is below the reach, its cells are halved `zoom` times to fit it.
    A group of at most `few` points has a single cell.
    """

    def __init__(self, points: Points, bandwidth: Array, reach: float, few: int) -> None:
        low, _, median, _, high = points.quantiles
        self.bits, self.n_features = _BITS[len(low)], len(low)
        self._sizes = points.sizes
        self.is_whole: Array = points.sizes <= few
        # The kernel is as flat as can be by then, and powers of the distances would underflow.
        bandwidth = np.where(high > low, np.minimum(bandwidth, 1e15 * (high - low)), bandwidth)
        cover = reach * bandwidth / ((high - low) * (1 + 1e-9))
        zoom = np.where(high > low, np.floor(np.log2(cover)), 0)
        self.zoom: Array = zoom.clip(0, _MOST_ZOOM).astype(np.int64)
        self._origin, self._bandwidth = np.where(cover >= 1, low, median), bandwidth
        self._per_bandwidth = 2.0**self.zoom / reach
        self._ends = [
            (end - self._origin) / bandwidth + s * reach for end, s in ((low, -1), (high, 1))
        ]
        limit = (1 << self.bits - 1) - 2
        self._first, self._last = (
            np.floor((end - self._origin) / bandwidth * self._per_bandwidth).clip(-limit, limit)
            * ~self.is_whole
            for end in (low, high)
        )

        placed = self.place(points.x, points.sizes)
        self.order = order = order_of(placed.keys)
        self.sources = placed.take(order)
        self.weights, self.totals = points.weights[order], points.totals[order]

    def place(self, x: Array, sizes: Array) -> Placed:
        def each(values: Array) -> Array:
            return values if len(sizes) == 1 else values.repeat(sizes, axis=-1)

        u = x - each(self._origin)
        u /= each(self._bandwidth)
        within = u * each(self._per_bandwidth)
        cells = np.floor(within).clip(each(self._first), each(self._last))
        within -= cells
        keys = each(np.arange(len(sizes)))
        for own in cells:
            keys = (keys << self.bits) + (own.astype(np.int64) + (1 << self.bits - 1))
        return Placed(u, keys, within)

    def covers(self, points: Placed) -> Array:
        """Which points are within reach of the range of their group's features."""
        low, high = (end.take(self.group_of(points.keys), axis=1) for end in self._ends)
        return np.logical_and.reduce((points.u >= low) & (points.u <= high))  # type: ignore[no-any-return]

    def group_of(self, keys: Array) -> Array:
        return keys >> self.bits * self.n_features

    def numbers(self, keys: Array) -> Array:
        """The cells' numbers `(d, m)` along each feature."""
        shifts = self.bits * np.arange(self.n_features)[::-1, None]
        return (keys >> shifts) & (1 << self.bits) - 1

    @cached
    def is_discrete(self) -> Array:
        """`(d, G)`: whether a feature's values all lie a fair share of a cell apart."""
        sizes, starts, u = self._sizes, starts_of(self._sizes), self.sources.u
        if len(u) == 1:  # such a feature alone would leave too few neighbours to bin
            return np.zeros((1, len(sizes)), bool)
        gaps = np.diff(np.take_along_axis(u, sort_within(u, sizes), 1), prepend=0)
        gaps[:, starts] = 0
        least = np.minimum.reduceat(np.where(gaps > 0, gaps, np.inf), starts, axis=1)
        return least * self._per_bandwidth > _DISCRETE_GAP

    def steps(self, n_features: int) -> Array:
        """What to add to a key to reach each neighbour, moving along the first few features."""
        strides = [1 << self.bits * (self.n_features - 1 - j) for j in range(n_features)]
        return np.array([sum(steps) for steps in product(*([-s, 0, s] for s in strides))])

    def residents(self, keys: Array) -> tuple[Array, Array]:
        """The starts and sizes of the runs of sources in some cells."""
        starts = self.sources.keys.searchsorted(keys)
        return starts, self.sources.keys.searchsorted(keys + 1) - starts

    def neighbours(self, keys: Array) -> tuple[Array, Array]:
        """The starts and sizes `(m, runs)` of the runs of sources in and around some cells."""
        middles = keys[:, None] + self.steps(self.n_features - 1)
        starts = self.sources.keys.searchsorted(middles - 1)
        return starts, self.sources.keys.searchsorted(middles + 2) - starts


def order_of(keys: Array) -> Index:
    """What sorts the keys stably. Keys that lie close together take the much faster radix sort."""
    if (keys[1:] >= keys[:-1]).all():
        return slice(None)
    if keys.max() - (lowest := keys.min()) < 1 << 16:
        keys = (keys - lowest).astype(np.uint16)
    return keys.argsort(kind="stable")
