"""Fits from pooled rows, for points whose neighbours are too flat or bunched for a grid.

A grid blurs the rows' positions, which is all that such a fit has to go on. Here the rows in each
small box keep their exact moments, and only share the kernel's height at their centre. That is a
weighted fit with slightly wrong weights, which a thin spread does not magnify.
"""

from dataclasses import dataclass

import numpy as np

from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.ragged import ranges, runs_of
from polars_regr.solvers.kernel.cells import Cells, Placed, order_of
from polars_regr.solvers.kernel.grid import Mesh
from polars_regr.solvers.kernel.method import Method

_PAIRS_PER_BLOCK = 1 << 16


@dataclass(frozen=True)
class _Pools:
    """The pools in and around a cell, in cells from its corner.

    A cell is `width` `(d, 1)` bandwidths wide. The `moments` are about the `centres`, and are
    followed by `Σ w·r²` and `Σ w²·r²`, where `r` is a row's distance from there in bandwidths.
    """

    width: Array
    centres: Array
    radii: Array
    moments: Array

    @classmethod
    def around(cls, method: Method, mesh: Mesh, cells: Cells, key: Array) -> "_Pools":
        width = method.reach / 2.0 ** cells.zoom[:, cells.group_of(key)]
        rows = ranges(*(runs[0] for runs in cells.neighbours(key)))
        x = cells.sources.within.take(rows, axis=1)
        x += cells.numbers(cells.sources.keys.take(rows)) - cells.numbers(key)
        boxes = _boxes((x + 1) / 3, 3 * mesh.steps)
        order = order_of(boxes)
        firsts, sizes = runs_of(boxes[order])
        rows, x = rows[order], np.ascontiguousarray(x[:, order])
        weights, centres = cells.weights.take(rows), x.take(firsts, axis=1)
        x -= centres.repeat(sizes, axis=1)  # so that equal values are exactly their own mean
        step = np.add.reduceat(x * weights, firsts, axis=1) / np.add.reduceat(weights, firsts)
        x -= step.repeat(sizes, axis=1)
        scatter = weights * ((x * width) ** 2).sum(axis=0)
        scatter = np.add.reduceat([scatter, scatter * weights], firsts, axis=1)
        moments = method.moments(list(x), weights, cells.totals.take(rows), firsts)
        radii = np.maximum.reduceat(np.abs(x), firsts, axis=1)
        return cls(width, centres + step, radii, np.vstack([moments, scatter]))


def pooled_fits(method: Method, mesh: Mesh, cells: Cells, points: Placed) -> Array:
    """Like `grid_fits`, with the mesh's intervals as the boxes."""
    starts, sizes = runs_of(points.keys)
    fits, keys, within = np.full((3, len(points.keys)), np.inf), points.keys[starts], points.within
    # The points of a tile share an origin, which must be near them all for the sake of rounding.
    tiles_per_cell = 4 if method.is_gaussian else 2

    def fit_cell(k: int) -> None:
        pools = _Pools.around(method, mesh, cells, keys[k : k + 1])
        inside = np.flatnonzero(((pools.centres >= 0) & (pools.centres <= 1)).all(axis=0))
        homes = _boxes(pools.centres[:, inside], tiles_per_cell)
        tiles = _boxes(within[:, starts[k] :][:, : sizes[k]], tiles_per_cell)

        def fit_tile(tile: int) -> None:
            own, index = inside[homes == tile], starts[k] + np.flatnonzero(tiles == tile)
            origin = pools.centres[:, own[pools.moments[0, own].argmax()], None]
            fits[:, index] = _fits_near(method, pools, origin, within[:, index])

        threads.run(fit_tile, np.intersect1d(tiles, homes).tolist())

    threads.run(fit_cell, range(len(keys)))
    return fits


def _boxes(x: Array, steps: int) -> Array:
    """Which of `stepsᵈ` boxes of the unit cube each point is in, or nearest to."""
    places = (x * steps).clip(0, steps - 1).astype(np.intp)
    return np.asarray(np.ravel_multi_index(tuple(places), (steps,) * len(x)))


def _fits_near(method: Method, pools: _Pools, origin: Array, x: Array) -> Array:
    """The fits at points `x` near `origin`."""
    width = pools.width
    low, high = x.min(axis=1)[:, None], x.max(axis=1)[:, None]
    gaps = np.maximum(np.maximum(low - pools.centres, pools.centres - high) - pools.radii, 0)
    reached = np.flatnonzero(method.height(list(gaps * width)))
    centres, radii = (a.take(reached, axis=1) for a in (pools.centres, pools.radii))
    moments = method.moved(pools.moments.take(reached, axis=1), centres - origin).T.copy()
    # Single precision is three times as fast, and its errors are nothing beside pooling's.
    centres, radii, u = (
        (a * width).astype(np.float32) for a in (centres - origin, radii, x - origin)
    )

    # Near the edge of a compact kernel, the rows of a pool have very different weights. Drawing
    # the pools inwards, by up to their radius, shows whether that matters.
    sums = np.empty((1 if method.is_gaussian else 2, x.shape[1], moments.shape[1]))
    radii = np.maximum(radii[:, None], 1e-15)
    for span in threads.spans(x.shape[1], _PAIRS_PER_BLOCK // len(reached)):
        distances = np.abs(centres[:, None] - u[:, span, None])
        sums[0, span] = method.height(list(distances)).astype(np.float64) @ moments
        if not method.is_gaussian:
            distances -= radii**2 / np.maximum(1 - distances, radii)
            sums[1, span] = method.height(list(distances)).astype(np.float64) @ moments
    moments, *drawn = (method.moved(own.T.copy(), origin - x) for own in sums)
    fits = method.solve(moments)

    # The weights' errors add up at random, more so where the fit leans on a few rows, and
    # systematically where it extrapolates. The constants cover the worst of many hostile fits.
    (weight, scatter, weighted_scatter), leverage = sums[0].T[[0, -2, -1]], fits[1]
    steepness = 5 if method.is_gaussian else 25
    fits[2] = steepness * np.sqrt(weighted_scatter / weight) * (np.sqrt(leverage) + 10 * leverage)
    fits[2] += 0.5 * leverage * scatter
    for strictness in (0.7, 1.4):  # the errors might tip whether a term is left out
        fits[2] += 4 * np.abs(method.solve(moments, strictness=strictness)[0] - fits[0])
    for check in map(method.solve, drawn):
        fits[2] += 4 * np.abs(check[0] - fits[0]) + 0.5 * np.abs(check[1] / leverage - 1)
    return fits
