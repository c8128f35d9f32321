"""Exact fits, from moments summed over each point's neighbours."""

import numpy as np

from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.ragged import bundles, ranges, runs_of, starts_of
from polars_regr.solvers.kernel.cells import Cells, Placed
from polars_regr.solvers.kernel.method import Method

_PAIRS_PER_BLOCK, _PAIRS_PER_TASK = 1 << 16, 1 << 20


def direct_fits(method: Method, cells: Cells, points: Placed, omit: Array | None = None) -> Array:
    """The values and leverages `(2, m)` at points that are sorted by cell, and have neighbours.

    `omit` gives each point a source in its cell to leave out.
    """
    firsts, counts = runs_of(points.keys)
    starts, sizes = cells.neighbours(points.keys[firsts])
    cell = np.arange(len(firsts)).repeat(counts)

    def fit(span: slice) -> Array:
        own, omitted = cell[span], None if omit is None else omit[span]
        runs = starts.take(own, axis=0), sizes.take(own, axis=0)
        return method.solve(_moments(method, cells, points.u[:, span], *runs, omitted))[:2]

    tasks = bundles(sizes.sum(axis=1).repeat(counts) + 32, _PAIRS_PER_TASK)
    return np.concatenate(threads.run(fit, tasks), axis=1)


def _moments(
    method: Method, cells: Cells, u: Array, starts: Array, sizes: Array, omit: Array | None
) -> Array:
    """The moments at `u` `(d, m)` of runs `(m, runs)` of sources; zero where none is nearby."""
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
            height[firsts + place] = 0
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
