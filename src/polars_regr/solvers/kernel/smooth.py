"""Local fits at any points: binned where that pays and can be trusted, and exact elsewhere.

How a point is fitted depends on it and its group's rows, never on the other points asked for.
"""

from collections.abc import Callable

import numpy as np

from polars_regr.compat import thread_count
from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.ragged import bundles, runs_of, sort_rows, starts_of
from polars_regr.solvers.kernel.cells import MAX_GROUPS, Cells, Placed, order_of
from polars_regr.solvers.kernel.direct import direct_fits
from polars_regr.solvers.kernel.grid import Binning, grid_fits
from polars_regr.solvers.kernel.method import Method
from polars_regr.solvers.kernel.pools import pooled_fits
from polars_regr.solvers.kernel.sample import Points, Sample, distinct

_MOST_LEVERAGE = 0.9


def per_bundle(sample: Sample, task: Callable[[Sample, Array], Array]) -> Array:
    """Call `task(part, groups)` on a few groups at a time, and join its results' last axes."""
    starts, every = starts_of(sample.sizes), np.arange(len(sample.sizes))
    # Each bundle costs many calls, so they are as large as still keeps the threads busy.
    scale = min(len(sample.y) // (4 * thread_count() * MAX_GROUPS) + 1, 4)
    with threads.single_threaded_blas():  # the products are small, and waking BLAS costs more
        parts = threads.run(
            lambda span: task(sample.of_groups(every[span], starts), every[span]),
            bundles(np.maximum(sample.sizes, scale), scale * MAX_GROUPS),
        )
    return np.concatenate(parts, axis=-1)


def predict(method: Method, sample: Sample, bandwidth: Array, x: Array, sizes: Array) -> Array:
    """The fits at finite points `x` `(d, m)`, which lie in a non-empty run for each group."""
    starts = starts_of(sizes)

    def task(part: Sample, groups: Array) -> Array:
        points, own_sizes = Points.of(part), sizes[groups]
        own = x[:, starts[groups[0]] :][:, : own_sizes.sum()]
        cells = Cells(points, bandwidth[:, groups], method.reach, Binning.of(method).exact)
        if 2 * len(points.counts) > len(part.y):
            return _fit(method, cells, cells.place(own, own_sizes))[0]  # type: ignore[no-any-return]
        # The rows repeat, so the points asked for are likely to as well.
        order, values = sort_rows(list(own), own_sizes), np.empty(own.shape[1])
        firsts, counts, own_sizes = distinct(own.take(order, axis=1), own_sizes)
        placed = cells.place(own.take(order[firsts], axis=1), own_sizes)
        values[order] = _fit(method, cells, placed)[0].repeat(counts)
        return values

    return per_bundle(sample, task)


def mean_squares(method: Method, sample: Sample, bandwidth: Array, *, rough: bool = False) -> Array:
    """`(2, G)`: the weighted mean squares of the residuals, and of the leave-one-out errors.

    A row with no other nearby is predicted by their mean, and no error counts for more than the
    target's range: a stray row must not decide the bandwidth. `rough` bins small groups too.
    """
    points, sizes, starts = Points.of(sample), sample.sizes, starts_of(sample.sizes)
    few = Binning.of(method).meshes[0].few if rough else Binning.of(method).exact
    cells = Cells(points, bandwidth, method.reach, few)
    fits = np.empty((2, len(points.counts)))
    fits[:, cells.order] = _fit(method, cells, cells.sources, 10 if rough else 1)
    values, leverage = fits if len(fits[0]) == len(sample.y) else fits.repeat(points.counts, axis=1)
    residuals = sample.y - values
    errors = residuals / (1 - sample.weights * leverage)

    # That division magnifies the error of a fit that leans on its own row, so it is redone without.
    leans = (points.counts == 1) & ~(points.weights * fits[1] < _MOST_LEVERAGE)
    if len(sources := np.flatnonzero(leans[cells.order])):
        rows = starts_of(points.counts)[cells.order][sources]
        others = direct_fits(method, cells, cells.sources.take(sources), omit=sources)[0]
        errors[rows] = sample.y[rows] - others
    lone = np.flatnonzero(~np.isfinite(errors))
    owner = starts.searchsorted(lone, side="right") - 1
    errors[lone] = sample.y[lone] / (1 - sample.weights[lone] / sizes[owner])
    extent = np.maximum.reduceat(sample.y, starts) - np.minimum.reduceat(sample.y, starts)
    errors = np.fmin(np.abs(errors), extent.repeat(sizes))
    squares = np.array(
        [np.add.reduceat(sample.weights * e * e, starts) for e in (residuals, errors)]
    )
    squares[1, sizes < 2] = np.nan
    return squares / sizes  # type: ignore[no-any-return]


def _fit(method: Method, cells: Cells, points: Placed, slack: float = 1) -> Array:
    """The values and leverages `(2, m)` of the fits at some points."""
    binning, order = Binning.of(method), order_of(points.keys)
    points = points.take(order)
    firsts, sizes = runs_of(points.keys)
    keys = points.keys[firsts]
    neighbours = cells.neighbours(keys)[1].sum(axis=1)
    fits = np.full((2, len(points.keys)), np.nan)
    is_open = (neighbours > 0).repeat(sizes) & cells.covers(points)

    # The sources in a cell stand in for the number of points, which must not affect the result.
    pairs = (cells.residents(keys)[1] + 16) * neighbours
    neighbours[cells.is_whole[cells.group_of(keys)]] = 0
    inside = ((points.within >= 0) & (points.within <= 1)).all(axis=0)
    for mesh in binning.meshes:
        pays = (neighbours > mesh.few) & (pairs > mesh.pairs)
        chosen = np.flatnonzero(pays.any() and pays.repeat(sizes) & inside & is_open)
        if not len(chosen):
            continue
        binned_fits = pooled_fits if mesh.pools else grid_fits
        values, leverage, error = binned_fits(method, mesh, cells, points.take(chosen))
        values[~np.isfinite(error)] = np.nan
        agrees = np.abs(values - fits[0].take(chosen)) <= binning.agreement * slack
        trusted = error <= binning.tolerance * slack * np.where(agrees & (not mesh.pools), 10, 1)
        fits[0, chosen], fits[1, chosen], is_open[chosen] = values, leverage, ~trusted

    if len(rest := np.flatnonzero(is_open)):
        fits[0, rest], fits[1, rest] = direct_fits(method, cells, points.take(rest))
    fits[:, order] = fits.copy()
    return fits
