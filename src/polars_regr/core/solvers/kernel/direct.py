"""Exact moments, summed over each point's neighbours."""

import numpy as np

from polars_regr.core.arrays import Array
from polars_regr.core.ragged import bundles, ranges, starts_of
from polars_regr.core.solvers.kernel.cells import Cells
from polars_regr.core.solvers.kernel.method import Method

_PAIRS_PER_BLOCK = 1 << 15


def direct_moments(
    method: Method, cells: Cells, u: Array, starts: Array, sizes: Array, omit: Array | None
) -> Array:
    """The moments at points `u` `(d, m)`, which are zero where no source is nearby.

    `starts` and `sizes` `(m, runs)` are the neighbours, of which each point has some.
    `omit` gives each point a source to leave out, or -1.
    """
    counts = sizes.sum(axis=1)
    moments = np.empty((method.n_moments, len(counts)))
    for block in bundles(counts, _PAIRS_PER_BLOCK):
        own = counts[block]
        firsts, index = starts_of(own), ranges(starts[block].ravel(), sizes[block].ravel())
        distances = [column.take(index, mode="wrap") for column in cells.sources.u]
        for distance, centre in zip(distances, u[:, block], strict=True):
            distance -= centre.repeat(own)
        height = method.height(distances)
        if omit is not None:
            middle = sizes.shape[1] // 2
            place = omit[block] - starts[block, middle] + sizes[block, :middle].sum(axis=1)
            height[(firsts + place)[omit[block] >= 0]] = 0
        nearby = np.maximum.reduceat(height, firsts) >= method.least_height
        if len(moments) > 5:  # with many moments, it pays to drop the pairs that add nothing
            counted = height > 0
            counted[firsts] = True
            kept = np.flatnonzero(counted)
            index, height, firsts = index.take(kept), height.take(kept), kept.searchsorted(firsts)
            distances = [distance.take(kept) for distance in distances]

        weights, totals = (a.take(index, mode="wrap") for a in (cells.weights, cells.totals))
        weights *= height
        totals *= height
        moments[:, block] = method.moments(distances, weights, totals, firsts) * nearby
    return moments
