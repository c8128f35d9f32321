"""Quantile regression: minimise `Σ w·ρ(y − z·β)`, where `ρ(r) = r·(q − [r < 0])`."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array, times
from polars_regr.core.iterative.interior_point import Programme, interior_point
from polars_regr.core.iterative.narrowing import by_narrowing
from polars_regr.core.iterative.panels import Axes, Panel, cut, fitted, medians, typical_size
from polars_regr.core.linalg import invert_upper, triangularize
from polars_regr.core.partition import Slabs
from polars_regr.core.rows import Rows
from polars_regr.core.stacks import Stack

# From this many rows on, it pays to set most of a group's rows aside.
_MANY_ROWS = 16_384


@dataclass(frozen=True)
class Optimum(Stack):
    """Coefficients on the axes, and the loss `Σ w·ρ` there."""

    point: Array
    loss: Array
    steps: Array
    converged: Array


def fit_quantile(rows: Rows, axes: Axes, groups: Array, q: float, *, intercept: bool) -> Optimum:
    """Fit the chosen groups (ascending) of usable rows. The other groups get zeros."""

    def solve(first_try: bool, job: tuple[Slabs, Array]) -> None:
        panel = Panel.load(rows, axes, *job)
        centre = medians(panel.target, panel) * intercept
        programme, back = _pose(panel, centre, axes.idle[panel.groups])
        if panel.sizes[0] < _MANY_ROWS:
            point, steps, converged = interior_point(programme, q, first_try)
        else:
            point, steps, converged = by_narrowing(programme, q, first_try, _ranking(rows, *job))
        residual = programme.y - fitted(programme.z, point)
        loss = np.vecdot(residual * (q - (residual < 0)), programme.real)
        point = point if back is None else times(back, point)
        point[:, :1] += centre[:, None]
        steps += result.steps[panel.groups]
        stacks.put(result, panel.groups, Optimum(point, loss, steps, converged))

    n_groups = len(axes.idle)
    result = Optimum(
        np.zeros(axes.idle.shape),
        np.zeros(n_groups),
        np.zeros(n_groups, np.int64),
        np.ones(n_groups, bool),
    )
    with threads.single_threaded_blas():
        for first_try in (True, False):
            if len(groups):
                threads.run(partial(solve, first_try), _jobs(rows, groups))
                groups = groups[~result.converged[groups]]
    return result


def _jobs(rows: Rows, groups: Array) -> list[tuple[Slabs, Array]]:
    """A panel for each large group, and shared ones for the rest."""
    large = rows.partition.sizes[groups] >= _MANY_ROWS
    alone = rows.partition.slabs(rows.partition.n_rows + 1, groups[large])
    slabs, blocks = cut(rows, groups[~large], whole=True)
    singles = np.arange(len(alone.groups))[:, None]
    return [(alone, chosen) for chosen in singles] + [(slabs, chosen) for chosen in blocks]


def _pose(panel: Panel, centre: Array, idle: Array) -> tuple[Programme, Array | None]:
    """The panel without weights, and the matrices that bring coefficients back to its axes."""
    z, y, real, back = panel.z, panel.target - centre[:, None], panel.real.astype(np.float64), None
    if panel.weighted:
        # `w·ρ(r) = ρ(w·r)`. Scaling the rows spoils their orthogonality, which QR restores.
        assert panel.weights is not None
        weights = panel.padded(panel.weights)
        z, y = z * weights[:, None], y * weights
        units = idle[:, None] * np.eye(idle.shape[1])
        scaled = (z * (real / np.sqrt(panel.sizes)[:, None])[:, None]).mT
        back = invert_upper(triangularize(np.concatenate([scaled, units], axis=1)))
        z = back.mT @ z
    return Programme(z, y, real, idle, typical_size(y, panel)), back


def _ranking(rows: Rows, slabs: Slabs, chosen: Array) -> Array:
    """An order for one slab's rows that depends on their values alone."""
    index = rows.partition.locate(slabs.starts[chosen], slabs.sizes[chosen])
    key = rows.target[index].astype(np.float64).ravel()
    for position, column in enumerate(rows.inputs):
        key += column[index].ravel() * np.cos(position + 1.0)
    return key.argsort()
