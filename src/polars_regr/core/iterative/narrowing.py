"""One tall quantile regression, solved from the rows near its fit, after Portnoy and Koenker.

Summing some rows into one can only lower the loss, and leaves it as it is if they all lie on one
side of the fit. So a fit of such sums is exact once no row turns out to be on another side.
"""

from collections.abc import Sequence

import numpy as np

from polars_regr.core.arrays import Array
from polars_regr.core.iterative.interior_point import Programme, interior_point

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
