"""Quantile regression: minimise `Σ w·ρ(y − z·β)`, where `ρ(r) = r·(q − [r < 0])`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, times
from polars_regr.linalg.partition import Slabs
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.triangles import invert_upper, triangularize
from polars_regr.solvers.iterative.interior_point import Programme, interior_point
from polars_regr.solvers.iterative.tiles import Axes, Tile, cut, fitted, medians, typical_size

# Rows that a fit passes through are summed into about this many.
_BUNDLES = 500
_MOST_ROUNDS = 12


def by_narrowing(
    programme: Programme, q: float, first_try: bool, ranking: Array
) -> tuple[Array, Array, Array]:
    """Like `interior_point`. An even sample of `ranking` tells which rows lie on which side."""
    z, y = programme.z[0], programme.y[0]
    width, n_rows = z.shape
    n_sampled, steps = int(width ** (1 / 2) * n_rows ** (2 / 3)), np.zeros(1, np.int64)
    if n_sampled > n_rows // 4:
        return interior_point(programme, q, first_try)

    def solve(*parts: Sequence[Array]) -> tuple[Array, Array]:
        z, y = (np.hstack(pieces)[None] for pieces in zip(*parts, strict=True))
        problem = Programme(z, y, np.ones(y.shape), programme.idle, programme.size)
        point, more, converged = interior_point(problem, q, first_try)
        steps[:] += more
        return point, converged

    def pick(rows: Array) -> tuple[Array, Array]:
        return z.take(rows, axis=1), y[rows]

    def summed(side: Array) -> tuple[Array, Array]:
        sets = np.stack([side > 0, side < 0]).astype(np.float64)
        return z @ sets.T, sets @ y

    sample = ranking[((np.arange(n_sampled) + 0.5) * (n_rows / n_sampled)).astype(np.intp)]
    point, _ = solve(pick(sample))
    rounding = 1e-11 * (programme.size[0] + np.linalg.norm(point))
    reach = np.sqrt(np.einsum("kl,kl->l", z, z))
    guessed = y - point[0] @ z
    distance = np.fmax(np.abs(guessed) / reach - rounding, 0)
    slack, n_kept = 1e-3 * rounding * reach, 2 * n_sampled

    if len(tied := np.flatnonzero(distance == 0)) > n_kept:
        # Most likely the fit stays on these rows. Their sums can hold it there, if they are
        # taken along the direction in which the other rows pull.
        side = np.sign(guessed) * (distance > 0)
        others = summed(side)
        tied = tied[(others[0] @ [q, q - 1] @ z)[tied].argsort()]
        each = len(tied) // _BUNDLES + 1
        sums = [np.add.reduceat(v, np.arange(0, len(tied), each), axis=-1) for v in pick(tied)]
        point, converged = solve([v / each for v in sums], [v / each for v in others])
        residual = y - point[0] @ z
        if converged[0] and (np.abs(residual) - residual * side <= 10 * slack).all():
            return point, steps, converged

    side = np.sign(guessed) * ~_least(distance, n_kept)
    for _ in range(_MOST_ROUNDS):
        point, converged = solve(pick(np.flatnonzero(side == 0)), summed(side))
        residual = y - point[0] @ z
        astray = np.flatnonzero(residual * side < -slack)
        if not len(astray):
            if converged[0] or first_try:
                return point, steps, converged
            break
        # Those that the fit met first, on its way from the sample's, would have stopped it.
        side[astray[_least(-guessed[astray] / residual[astray], n_kept // 2)]] = 0
    point, more, converged = interior_point(programme, q, first_try)
    return point, steps + more, converged


def _least(values: Array, count: int) -> Array:
    """Marks the `count` least values, and those that only rounding tells apart from them."""
    count = min(count, len(values) - 1)
    return values <= np.partition(values, count)[count] * (1 + 1e-6)  # type: ignore[no-any-return]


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
        tile = Tile.load(rows, axes, *job)
        centre = medians(tile.target, tile) * intercept
        programme, back = _pose(tile, centre, axes.idle[tile.groups])
        if tile.sizes[0] < _MANY_ROWS:
            point, steps, converged = interior_point(programme, q, first_try)
        else:
            point, steps, converged = by_narrowing(programme, q, first_try, _ranking(rows, *job))
        residual = programme.y - fitted(programme.z, point)
        loss = np.vecdot(residual * (q - (residual < 0)), programme.real)
        point = point if back is None else times(back, point)
        point[:, :1] += centre[:, None]
        steps += result.steps[tile.groups]
        stacks.put(result, tile.groups, Optimum(point, loss, steps, converged))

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
    """A tile for each large group, and shared ones for the rest."""
    large = rows.partition.sizes[groups] >= _MANY_ROWS
    alone = rows.partition.slabs(rows.partition.n_rows + 1, groups[large])
    slabs, blocks = cut(rows, groups[~large], whole=True)
    singles = np.arange(len(alone.groups))[:, None]
    return [(alone, chosen) for chosen in singles] + [(slabs, chosen) for chosen in blocks]


def _pose(tile: Tile, centre: Array, idle: Array) -> tuple[Programme, Array | None]:
    """The tile without weights, and the matrices that bring coefficients back to its axes."""
    z, y, real, back = tile.z, tile.target - centre[:, None], tile.real.astype(np.float64), None
    if tile.weighted:
        # `w·ρ(r) = ρ(w·r)`. Scaling the rows spoils their orthogonality, which QR restores.
        assert tile.weights is not None
        weights = tile.padded(tile.weights)
        z, y = z * weights[:, None], y * weights
        units = idle[:, None] * np.eye(idle.shape[1])
        scaled = (z * (real / np.sqrt(tile.sizes)[:, None])[:, None]).mT
        back = invert_upper(triangularize(np.concatenate([scaled, units], axis=1)))
        z = back.mT @ z
    return Programme(z, y, real, idle, typical_size(y, tile)), back


def _ranking(rows: Rows, slabs: Slabs, chosen: Array) -> Array:
    """An order for one slab's rows that depends on their values alone."""
    index = rows.partition.locate(slabs.starts[chosen], slabs.sizes[chosen])
    key = rows.target[index].astype(np.float64).ravel()
    for position, column in enumerate(rows.inputs):
        key += column[index].ravel() * np.cos(position + 1.0)
    return key.argsort()
