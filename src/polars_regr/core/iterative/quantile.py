"""Quantile regression: minimise `Σ w·ρ(y − z·β)`, where `ρ(r) = r·(q − [r < 0])`."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array, times
from polars_regr.core.iterative.interior_point import Programme, interior_point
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

    def solve(damped: bool, job: tuple[Slabs, Array]) -> None:
        panel = Panel.load(rows, axes, *job)
        centre = medians(panel.target, panel) * intercept
        programme, back = _pose(panel, centre, axes.idle[panel.groups])
        if panel.sizes[0] < _MANY_ROWS:
            point, steps, converged = interior_point(programme, q, damped)
        else:
            point, steps, converged = _by_narrowing(programme, q, damped, _ranking(rows, *job))
        residual = programme.y - fitted(programme.z, point)
        loss = np.vecdot(residual * (q - (residual < 0)), programme.real)
        point = point if back is None else times(back, point)
        point[:, :1] += centre[:, None]
        stacks.put(
            result,
            panel.groups,
            Optimum(point, loss, steps + result.steps[panel.groups], converged),
        )

    n_groups = len(axes.idle)
    result = Optimum(
        np.zeros(axes.idle.shape),
        np.zeros(n_groups),
        np.zeros(n_groups, np.int64),
        np.ones(n_groups, bool),
    )
    with threads.single_threaded_blas():
        for damped in (True, False):
            threads.run(partial(solve, damped), _jobs(rows, groups))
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


def _by_narrowing(
    programme: Programme, q: float, damped: bool, ranking: Array
) -> tuple[Array, Array, Array]:
    """Solve one tall problem from the rows near its fit, after Portnoy and Koenker.

    A sample tells which rows are almost surely above the fit, or below it. Each of those two sets
    is summed into one row. If all turn out to be on their side, the solution is exact.
    """
    z, y = programme.z[0], programme.y[0]
    width, n_rows = z.shape
    n_sampled = int(width ** (1 / 2) * n_rows ** (2 / 3))
    if n_sampled > n_rows // 4:
        return interior_point(programme, q, damped)

    def solve(z: Array, y: Array) -> tuple[Array, Array, Array]:
        part = Programme(z[None], y[None], np.ones((1, len(y))), programme.idle, programme.size)
        return interior_point(part, q, damped)

    sample = ranking[((np.arange(n_sampled) + 0.5) * (n_rows / n_sampled)).astype(np.intp)]
    point, steps, _ = solve(z.take(sample, axis=1), y[sample])
    residual = y - point[0] @ z
    rounding = 1e-11 * (programme.size[0] + np.linalg.norm(point))
    reach = np.sqrt(np.einsum("kl,kl->l", z, z))
    distance = np.nan_to_num(np.maximum(np.abs(residual) / reach - rounding, 0))
    n_kept, near = 2 * n_sampled, np.zeros(n_rows, bool)
    while n_kept < n_rows:
        # The margin keeps rows together that only rounding tells apart.
        near |= distance <= np.partition(distance, n_kept)[n_kept] * (1 + 1e-6)
        for _ in range(4):
            sides = np.stack([~near & (residual > 0), ~near & (residual < 0)]).astype(np.float64)
            kept = np.flatnonzero(near)
            point, more, converged = solve(
                np.concatenate([z.take(kept, axis=1), z @ sides.T], axis=1),
                np.concatenate([y[kept], sides @ y]),
            )
            steps += more
            astray = (y - point[0] @ z) * (sides[0] - sides[1]) < -1e-3 * rounding * reach
            if not astray.any() and (converged[0] or damped):
                return point, steps, converged
            if not astray.any() or np.count_nonzero(astray) > n_kept // 2:
                break
            near |= astray
        n_kept *= 2
    point, more, converged = interior_point(programme, q, damped)
    return point, steps + more, converged
