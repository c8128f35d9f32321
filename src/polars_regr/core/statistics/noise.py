"""The noise in a target, from how residuals differ between rows with the same or nearby inputs.

A row of weight `w` has noise variance `σ² / w`. Residuals are compared rather than targets, so
that only what the model missed, and not the whole trend, can leak into the estimate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array, dot, ratio
from polars_regr.core.hashing import mixed, row_hashes
from polars_regr.core.partition import Partition

_NEIGHBOURS = 4
_LEAST_CELLS = 20
# Neighbours are close if their mean squared distance is within this share of any two rows'.
_CLOSE = 0.08
_MOST_PROBES = 50_000
_PILOT_PROBES = 16
# Further than any two standardised points lie apart.
_FAR = 1e9


class Method(IntEnum):
    UNDETERMINED = 0
    REPLICATES = 1
    NEIGHBOURS = 2


@dataclass(frozen=True)
class Cells:
    """Runs of rows with the same inputs, sorted by group, then labels, then numbers.

    Cells can be neighbours only within a `block`: one group, with the same labels.
    """

    groups: Partition
    block: Array
    numbers: Sequence[Array]
    weight: Array
    mean: Array


def noise_variance(
    groups: Partition,
    labels: Sequence[Array],
    numbers: Sequence[Array],
    residuals: Array,
    weights: Array,
    parameters: Array,
) -> tuple[Array, Array, Array]:
    """Each group's `σ²`, the degrees of freedom behind it, and its `Method`.

    Rows are sorted by group, then `labels`, then `numbers`.
    """
    new_block = _changes([groups.codes, *labels], len(residuals))
    firsts = np.flatnonzero(new_cell := new_block | _changes(numbers, len(residuals)))
    cell = new_cell.cumsum() - 1
    weight = np.bincount(cell, weights)
    cells = Cells(
        Partition(groups.count(new_cell)),
        new_block.cumsum()[firsts],
        [column[firsts] for column in numbers],
        weight,
        np.bincount(cell, weights * residuals) / weight,
    )
    n, spare = groups.sizes, groups.sizes - cells.groups.sizes
    pure = groups.sum(weights * (residuals - cells.mean[cell]) ** 2)
    # Among many cells, replicates that all agree exactly are copied rows, and say nothing of noise.
    copies = pure <= 1e-24 * groups.sum(weights * residuals**2)
    spare = np.where(copies & (cells.groups.sizes >= _LEAST_CELLS), 0, spare)

    # A few chance ties say less than the neighbours of all the rows.
    replicated = spare >= np.maximum(n / 5, 2)
    # A model that follows single rows has taken their noise out of the residuals.
    wanted = ~replicated & (cells.groups.sizes >= _LEAST_CELLS) & (parameters <= n / 5)
    between = _between_neighbours(cells, wanted)
    near = ~np.isnan(between)
    dof = spare + near * cells.groups.sizes
    variance = (pure + np.where(near, between * cells.groups.sizes, 0)) / dof
    method = np.where(replicated | (spare >= 30), Method.REPLICATES, Method.UNDETERMINED)
    method = np.where(near, Method.NEIGHBOURS, method)
    return np.where(method == Method.UNDETERMINED, np.nan, variance), dof, method


def _changes(columns: Sequence[Array], n_rows: int) -> Array:
    changed = np.zeros(n_rows, bool)
    changed[:1] = True
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def _count(groups: Partition, positions: Array) -> Array:
    return np.bincount(groups.codes[positions], minlength=groups.n_groups)


def _between_neighbours(cells: Cells, wanted: Array) -> Array:
    """`σ²` from the nearest cells; NaN in the groups where they are not close."""
    variance = np.full(len(wanted), np.nan)
    if not wanted.any():
        return variance
    # A run of groups at a time keeps each search tree in cache.
    chosen, sizes, starts = np.flatnonzero(wanted), cells.groups.sizes, cells.groups.starts
    runs = np.split(chosen, np.flatnonzero(np.diff(sizes[chosen].cumsum() >> 15)) + 1)

    def estimate(run: Array) -> None:
        own = Partition(sizes[run])
        index = np.arange(own.n_rows) + np.repeat(starts[run] - own.starts, own.sizes)
        columns = (cells.block, tuple(cells.numbers), cells.weight, cells.mean)
        part = Cells(own, *stacks.take(columns, index))
        variance[run] = _estimate(part, threads.thread_count() if len(runs) == 1 else 1)

    if cells.numbers:
        threads.run(estimate, runs)
    return variance


def _estimate(cells: Cells, workers: int) -> Array:
    points, apart = _standardised(cells)
    if len(cells.numbers) == 1:
        probes, others, distances = _along_a_line(cells.block, points[:, 0])
    else:
        probes, others, distances = _in_space(cells, points, apart, workers)
    found = np.isfinite(distances[:, -1])
    n_probes = _count(cells.groups, probes)
    probes, others, distances = probes[found], others[found], distances[found]
    groups = Partition(_count(cells.groups, probes))

    def mean(values: Array) -> Array:
        return np.stack([groups.sum(column) for column in values.T], 1) / groups.sizes[:, None]  # type: ignore[no-any-return]

    # Each pair counts by its precision, as rows do in the weighted mean squared error.
    halves = (cells.mean[probes, None] - cells.mean[others]) ** 2
    halves /= 1 / cells.weight[probes, None] + 1 / cells.weight[others]
    level, reach = mean(halves), mean(distances)

    # What the model missed makes the differences grow with distance; only noise is left at zero.
    lever = reach - reach.mean(axis=1, keepdims=True)
    lever = ratio(lever, dot(lever, lever)[:, None])
    slopes = dot(halves, lever[groups.codes])
    slope, square = mean(np.stack([slopes, slopes**2], axis=1)).T
    grows = slope > 2 * np.sqrt((square - slope**2) / groups.sizes)
    at_zero = level.mean(axis=1) - slope * reach.mean(axis=1)
    variance = np.where(grows, np.clip(at_zero, 0, level[:, 0]), level[:, :2].mean(axis=1))
    if len(probes) < len(cells.mean):  # the probes are more or less noisy than the rest by chance
        squares = cells.weight * cells.mean**2
        overall = cells.groups.sum(squares) / cells.groups.sizes
        sampled = mean(((squares[probes] + squares[others].mean(axis=1)) / 2)[:, None])[:, 0]
        variance *= np.where(n_probes < cells.groups.sizes, ratio(overall, sampled), 1)
    close = (reach[:, 0] <= _CLOSE * apart) & (groups.sizes > n_probes / 2)
    return np.where(close, variance, np.nan)


def _standardised(cells: Cells) -> tuple[Array, Array]:
    """The cells' numbers `(n, d)`, and each group's mean squared distance between two of them."""
    groups, points = cells.groups, np.empty((len(cells.mean), len(cells.numbers)))
    apart = np.zeros(groups.n_groups)
    for out, column in zip(points.T, cells.numbers, strict=True):
        column = column.astype(np.float64)
        column -= column[groups.starts][groups.codes]
        column -= (groups.sum(column) / groups.sizes)[groups.codes]
        spread = np.sqrt(groups.sum(column**2) / groups.sizes)
        out[:] = ratio(column, spread[groups.codes])
        apart += 2 * (spread > 0)
    return points, apart


def _along_a_line(block: Array, values: Array) -> tuple[Array, Array, Array]:
    """The cells that are probed, and the next cells in order with their squared distances."""
    others = np.arange(len(values))[:, None] + np.arange(1, _NEIGHBOURS + 1)
    within = (others < len(values)) & (block.take(others, mode="clip") == block[:, None])
    distances = (values.take(others, mode="clip") - values[:, None]) ** 2
    return np.arange(len(values)), others, np.where(within, distances, np.inf)


def _in_space(
    cells: Cells, points: Array, apart: Array, workers: int
) -> tuple[Array, Array, Array]:
    """The same for several numbers. A large group is probed at a sample of its cells."""
    from scipy.spatial import KDTree

    groups, hashes = cells.groups, row_hashes(cells.numbers, 0)
    # On a grid many cells are equally near, and the tree must not be what picks among them.
    for place, column in enumerate(points.T):
        column += mixed(hashes + np.uint64(place + 1)) * (1e-6 / 2**64)
    points = np.column_stack([cells.block * _FAR, points])
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    turn = (hashes / 2**64) * groups.sizes[groups.codes]

    def nearest(probes: Array, count: int) -> tuple[Array, Array]:
        ranks = list(range(2, count + 2))
        distances, others = tree.query(
            points[probes], ranks, distance_upper_bound=_FAR / 2, workers=workers
        )
        return np.asarray(others), np.square(distances)

    # A search in many dimensions is slow and finds nothing close, as a few probes will show.
    pilot = np.flatnonzero(turn < _PILOT_PROBES)
    far = nearest(pilot, 1)[1][:, 0] > 2 * _CLOSE * apart[groups.codes[pilot]]
    hopeful = _count(groups, pilot[far]) <= _count(groups, pilot) / 2 + 1
    probes = np.flatnonzero((turn < _MOST_PROBES) & hopeful[groups.codes])
    return probes, *nearest(probes, _NEIGHBOURS)
