"""Local fits at any points: binned where that pays and can be trusted, and exact elsewhere.

How a point is fitted depends on it and its group's rows, never on the other points asked for.
"""

from collections.abc import Callable

import numpy as np

from polars_regr.core import threads
from polars_regr.core.arrays import Array
from polars_regr.core.ragged import bundles, starts_of
from polars_regr.core.solvers.kernel.cells import MAX_GROUPS, Cells, Placed, order_of, runs_of
from polars_regr.core.solvers.kernel.direct import direct_moments
from polars_regr.core.solvers.kernel.grid import grid_fits
from polars_regr.core.solvers.kernel.mesh import Binning
from polars_regr.core.solvers.kernel.method import Method
from polars_regr.core.solvers.kernel.pools import pooled_fits
from polars_regr.core.solvers.kernel.sample import Points, Sample, distinct, sort_rows

_PAIRS_PER_TASK = 1 << 19


def per_bundle(sample: Sample, task: Callable[[Sample, Array], Array]) -> Array:
    """Call `task(part, groups)` on a few groups at a time, and join its results' last axes."""
    starts, every = starts_of(sample.sizes), np.arange(len(sample.sizes))
    with threads.single_threaded_blas():  # the products are small, and waking BLAS costs more
        parts = threads.run(
            lambda span: task(sample.of_groups(every[span], starts), every[span]),
            bundles(sample.sizes, MAX_GROUPS),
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


def residual_squares(method: Method, sample: Sample, bandwidth: Array) -> Array:
    """Each group's weighted mean squared residual."""
    points = Points.of(sample)
    cells = Cells(points, bandwidth, method.reach, Binning.of(method).exact)
    values = _at_sources(cells, _fit(method, cells, cells.sources))[0]
    return _mean_square(sample, sample.y - values.repeat(points.counts))


def left_out_squares(method: Method, sample: Sample, bandwidth: Array, *, rough: bool) -> Array:
    """Each group's weighted mean squared error when each row is predicted from the others.

    A row with no other nearby is predicted by their mean, and no error counts for more than the
    target's range: a stray row must not decide the bandwidth. `rough` bins small groups too.
    """
    points, sizes, starts = Points.of(sample), sample.sizes, starts_of(sample.sizes)
    few = Binning.of(method).meshes[0].few if rough else Binning.of(method).exact
    cells = Cells(points, bandwidth, method.reach, few)
    counts = points.counts if cells.order is None else points.counts.take(cells.order)
    omit = np.where(counts == 1, np.arange(len(counts)), -1)
    fits = _at_sources(cells, _fit(method, cells, cells.sources, omit, 10 if rough else 1))
    values, leverage = fits[:2].repeat(points.counts, axis=1)
    errors = (sample.y - values) / (1 - sample.weights * leverage)
    lone = np.flatnonzero(~np.isfinite(errors))
    owner = starts.searchsorted(lone, side="right") - 1
    errors[lone] = sample.y[lone] / (1 - sample.weights[lone] / sizes[owner])
    extent = np.maximum.reduceat(sample.y, starts) - np.minimum.reduceat(sample.y, starts)
    squares = _mean_square(sample, np.fmin(np.abs(errors), extent.repeat(sizes)))
    return np.where(sizes > 1, squares, np.nan)


def _mean_square(sample: Sample, errors: Array) -> Array:
    totals = np.add.reduceat(sample.weights * errors * errors, starts_of(sample.sizes))
    return totals / sample.sizes


def _at_sources(cells: Cells, fits: Array) -> Array:
    """Fits at the sorted sources, in the order of the points."""
    if cells.order is None:
        return fits
    restored = np.empty_like(fits)
    restored[:, cells.order] = fits
    return restored


def _fit(
    method: Method, cells: Cells, points: Placed, omit: Array | None = None, slack: float = 1
) -> Array:
    """The values and leverages `(2, m)` of the fits at some points.

    With `omit`, the points are the sources, and exact fits leave out the ones that it lists.
    Their leverage is then zero.
    """
    binning, count = Binning.of(method), len(points.keys)
    order = np.arange(count)
    if (np.diff(points.keys) < 0).any():
        order = order_of(points.keys)
    keys = points.keys.take(order)
    firsts, sizes = runs_of(keys)
    keys = keys[firsts]
    cell = np.arange(len(keys)).repeat(sizes)
    starts, lengths = cells.neighbours(keys)
    neighbours = lengths.sum(axis=1)

    fits, is_open = np.full((2, count), np.nan), (neighbours > 0).repeat(sizes)
    is_open &= cells.covers(points).take(order)
    binnable = ~cells.is_whole[cells.group_of(keys)] * neighbours
    # The sources in a cell stand in for the number of points, which must not affect the result.
    residents = cells.sources.keys.searchsorted(keys + 1) - cells.sources.keys.searchsorted(keys)
    pairs = (residents + 16) * neighbours
    inside = np.logical_and.reduce((points.within >= 0) & (points.within <= 1)).take(order)
    tolerance = binning.tolerance * slack
    for mesh in binning.meshes:
        pays = (binnable > mesh.few) & (pairs > mesh.pairs)
        chosen = np.flatnonzero(pays.repeat(sizes) & inside & is_open)
        if not len(chosen):
            continue
        counts, index = np.bincount(cell.take(chosen), minlength=len(keys)), order.take(chosen)
        within, used = points.within.take(index, axis=1), counts > 0
        binned_fits = pooled_fits if mesh.pools else grid_fits
        values, leverage, error = binned_fits(method, mesh, cells, within, keys[used], counts[used])
        values[~np.isfinite(error)] = np.nan
        agrees = np.abs(values - fits[0].take(index)) <= binning.agreement * slack
        trusted = error <= tolerance * np.where(agrees & (not mesh.pools), 10, 1)
        if omit is not None:  # taking a row out of a fit that leans on it magnifies the error
            trusted &= (leverage * cells.weights.take(index) < 0.5) | (omit.take(index) < 0)
        fits[0, index], fits[1, index], is_open[chosen] = values, leverage, ~trusted

    rest = np.flatnonzero(is_open)

    def fit_exactly(span: slice) -> None:
        index, own = order.take(rest[span]), cell.take(rest[span])
        omitted = None if omit is None else omit.take(index)
        u = points.u.take(index, axis=1)
        exact = method.solve(direct_moments(method, cells, u, starts[own], lengths[own], omitted))
        fits[0, index], fits[1, index] = exact[0], exact[1] * (omitted is None or omitted < 0)

    threads.run(fit_exactly, bundles(neighbours.take(cell.take(rest)) + 32, _PAIRS_PER_TASK))
    return fits
