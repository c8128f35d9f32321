"""The noise in a target, from how residuals differ between rows with the same or nearby inputs.

A row of weight `w` has noise variance `σ² / w`. Residuals are compared rather than targets, so
that only what the model missed, and not the whole trend, can leak into the estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import numpy as np

from polars_regr.compat import thread_count
from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, ratio
from polars_regr.linalg.hashing import mixed, row_hashes
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.ragged import bundles, ranges, sort_rows, starts_of

_NEIGHBOURS = 4
_LEAST_CELLS = 20
# Neighbours are close if their mean squared distance is within this share of any two rows'.
_CLOSE = 0.08
_MOST_PROBES = 50_000
_PILOT_PROBES = 16
# Further than any two standardised points lie apart.
_FAR = 1e9
_ROWS_PER_BUNDLE = 1 << 15


class NoiseMethod(IntEnum):
    UNDETERMINED = 0
    REPLICATES = 1
    NEIGHBOURS = 2


@dataclass(frozen=True)
class _Cells:
    """Runs of rows with the same inputs, sorted by group, then labels, then numbers.

    Cells can be neighbours only within a `block`: one group, with the same labels.
    """

    groups: Partition
    block: Array
    numbers: Sequence[Array]
    weight: Array
    mean: Array


def noise_variance(
    sizes: Array,
    labels: Sequence[Array],
    numbers: Sequence[Array],
    residuals: Array,
    weights: Array,
    parameters: Array,
) -> Array:
    """`(3, G)`: each group's `σ²`, the degrees of freedom behind it, and its `NoiseMethod`.

    The rows lie in runs of `sizes`, none of which is empty.
    """
    starts, parts = starts_of(sizes), bundles(sizes, _ROWS_PER_BUNDLE)
    workers = thread_count() if len(parts) == 1 else 1

    def estimate(groups: slice) -> Array:
        own = sizes[groups]
        rows = slice(starts[groups.start], starts[groups.start] + own.sum())
        columns = [column[rows] for column in (*labels, *numbers, residuals, weights)]
        if columns[:-2]:
            order = sort_rows(columns[:-2], own)
            columns = threads.run(lambda column: column.take(order, mode="wrap"), columns)
        cells, pure = _cells(own, columns[: len(labels)], columns[len(labels) : -2], *columns[-2:])
        return _by_best_method(cells, pure, own, parameters[groups], workers)

    return np.concatenate([np.empty((3, 0)), *threads.run(estimate, parts)], axis=1)


def _cells(
    sizes: Array, labels: list[Array], numbers: list[Array], residuals: Array, weights: Array
) -> tuple[_Cells, Array]:
    """The cells of sorted rows, and each group's weighted sum of squares within its cells."""
    groups, is_new = Partition(sizes), np.zeros(len(residuals), bool)
    is_new[groups.starts] = True
    for column in labels:
        is_new[1:] |= column[1:] != column[:-1]
    block = is_new.cumsum()
    for column in numbers:
        is_new[1:] |= column[1:] != column[:-1]
    if is_new.all():
        return _Cells(groups, block, numbers, weights, residuals), np.zeros(len(sizes))
    firsts, cell = np.flatnonzero(is_new), is_new.cumsum() - 1
    weight = np.bincount(cell, weights)
    mean = np.bincount(cell, weights * residuals) / weight
    numbers = [column[firsts] for column in numbers]
    cells = _Cells(Partition(_count(groups, firsts)), block[firsts], numbers, weight, mean)
    return cells, groups.sum(weights * (residuals - mean[cell]) ** 2)


def _by_best_method(cells: _Cells, pure: Array, n: Array, parameters: Array, workers: int) -> Array:
    n_cells = cells.groups.sizes
    # Among many cells, replicates that all agree exactly are copied rows, and say nothing of noise.
    copies = pure <= 1e-24 * cells.groups.sum(cells.weight * cells.mean**2)
    spare = np.where(copies & (n_cells >= _LEAST_CELLS), 0, n - n_cells)

    # A few chance ties say less than the neighbours of all the rows.
    replicated = spare >= np.maximum(n / 5, 2)
    # A model that follows single rows has taken their noise out of the residuals.
    wanted = ~replicated & (n_cells >= _LEAST_CELLS) & (parameters <= n / 5)
    between = np.full(len(n), np.nan)
    if wanted.any() and cells.numbers:
        between[wanted] = _between_neighbours(_of_groups(cells, wanted), workers)
    near = ~np.isnan(between)
    dof = spare + near * n_cells
    variance = (pure + np.where(near, between * n_cells, 0)) / dof
    method = np.where(replicated | (spare >= 30), NoiseMethod.REPLICATES, NoiseMethod.UNDETERMINED)
    method = np.where(near, NoiseMethod.NEIGHBOURS, method)
    return np.array([np.where(method == NoiseMethod.UNDETERMINED, np.nan, variance), dof, method])


def _of_groups(cells: _Cells, chosen: Array) -> _Cells:
    if chosen.all():
        return cells
    columns = (cells.block, tuple(cells.numbers), cells.weight, cells.mean)
    index = ranges(cells.groups.starts[chosen], sizes := cells.groups.sizes[chosen])
    return _Cells(Partition(sizes), *stacks.take(columns, index))


def _count(groups: Partition, positions: Array) -> Array:
    """How many of some ascending positions lie in each group."""
    return np.diff(positions.searchsorted(groups.starts), append=len(positions))


def _between_neighbours(cells: _Cells, workers: int) -> Array:
    """`σ²` from the nearest cells; NaN in the groups where they are not close."""
    points = threads.run(partial(_standardised, cells.groups), cells.numbers)
    # The mean squared distance between any two cells.
    apart = 2.0 * np.sum([cells.groups.reduce(np.maximum, own, 0) > 0 for own in points], axis=0)
    if len(points) == 1:
        n_probes, (probes, others, distances) = cells.groups.sizes, _along_a_line(cells, points[0])
    else:
        n_probes, probes, others, distances = _in_space(cells, points, apart, workers)
    groups = Partition(_count(cells.groups, probes))

    def mean(values: Array) -> Array:
        return np.array([groups.sum(row) / groups.sizes for row in values])

    # Each pair counts by its precision, as rows do in the weighted mean squared error.
    spread = 1 / cells.weight
    halves = (cells.mean[probes] - cells.mean[others]) ** 2 / (spread[probes] + spread[others])
    level, reach = mean(halves), mean(distances)

    # What the model missed makes the differences grow with distance; only noise is left at zero.
    lever = reach - reach.mean(axis=0)
    lever = ratio(lever, (lever**2).sum(axis=0))
    slopes = np.einsum("kn,kn->n", halves, lever.repeat(groups.sizes, axis=1))
    slope, square = mean(np.array([slopes, slopes**2]))
    grows = slope > 2 * np.sqrt((square - slope**2) / groups.sizes)
    at_zero = level.mean(axis=0) - slope * reach.mean(axis=0)
    variance = np.where(grows, np.clip(at_zero, 0, level[0]), level[:2].mean(axis=0))
    if (is_sampled := n_probes < cells.groups.sizes).any():
        # The probes are more or less noisy than the rest by chance.
        squares = cells.weight * cells.mean**2
        overall = cells.groups.sum(squares) / cells.groups.sizes
        sampled = mean(np.array([squares[probes], squares[others].mean(axis=0)])).mean(axis=0)
        variance *= np.where(is_sampled, ratio(overall, sampled), 1)
    close = (reach[0] <= _CLOSE * apart) & (groups.sizes > n_probes / 2)
    return np.where(close, variance, np.nan)


def _standardised(groups: Partition, values: Array) -> Array:
    values = values - values[groups.starts].repeat(groups.sizes)
    values -= (groups.sum(values) / groups.sizes).repeat(groups.sizes)
    values *= ratio(np.ones(1), np.sqrt(groups.sum(values**2) / groups.sizes)).repeat(groups.sizes)
    return values


def _along_a_line(cells: _Cells, values: Array) -> tuple[Array, Array, Array]:
    """The cells that have enough neighbours, those `(k, n)`, and their squared distances."""
    probes = np.flatnonzero(cells.block[_NEIGHBOURS:] == cells.block[:-_NEIGHBOURS])
    others = probes + np.arange(1, _NEIGHBOURS + 1)[:, None]
    return probes, others, (values[others] - values[probes]) ** 2


def _in_space(
    cells: _Cells, columns: list[Array], apart: Array, workers: int
) -> tuple[Array, Array, Array, Array]:
    """The same for several numbers, after how many cells were tried in each group.

    A large group is probed at a sample of its cells.
    """
    from scipy.spatial import KDTree

    groups, hashes = cells.groups, row_hashes(cells.numbers, 0)
    points, turn = np.empty((len(hashes), 1 + len(columns))), hashes / 2**64
    turn *= groups.sizes.repeat(groups.sizes)

    def fill(span: slice) -> None:
        points[span, 0] = cells.block[span] * _FAR
        # On a grid many cells are equally near, and the tree must not be what picks among them.
        for j, column in enumerate(columns, start=1):
            points[span, j] = column[span] + mixed(hashes[span] + np.uint64(j)) * (1e-6 / 2**64)

    threads.run(fill, threads.spans(len(points), _ROWS_PER_BUNDLE))
    tree = KDTree(points, leafsize=24, balanced_tree=False, compact_nodes=False)

    def nearest(probes: Array, count: int) -> tuple[Array, Array]:
        ranks = list(range(2, count + 2))
        distances, others = tree.query(
            points[probes], ranks, distance_upper_bound=_FAR / 2, workers=workers
        )
        return np.transpose(others), np.square(distances).T

    # A search in many dimensions is slow and finds nothing close, as a few probes will show.
    pilot = np.flatnonzero(turn < _PILOT_PROBES)
    n_pilots = _count(groups, pilot)
    far = nearest(pilot, 1)[1][0] > 2 * _CLOSE * apart.repeat(n_pilots)
    hopeful = _count(groups, pilot[far]) <= n_pilots / 2 + 1
    probes = np.flatnonzero((turn < _MOST_PROBES) & hopeful.repeat(groups.sizes))
    others, distances = nearest(probes, _NEIGHBOURS)
    found = np.flatnonzero(np.isfinite(distances[-1]))
    return _count(groups, probes), probes[found], others.take(found, 1), distances.take(found, 1)
