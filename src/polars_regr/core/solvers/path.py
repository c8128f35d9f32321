"""Penalised least squares at many strengths: the one driver behind paths and cross-validation."""

import numpy as np

from polars_regr.core import stacks
from polars_regr.core.accumulate import MAX_INFLATION
from polars_regr.core.arrays import EPS, Array, dot, norms, times
from polars_regr.core.linalg import cholesky, diagonal, invert_upper
from polars_regr.core.penalty import Penalty
from polars_regr.core.solvers.active_set import active_set
from polars_regr.core.solvers.pivoting import Quadratic, pivoting_path
from polars_regr.core.solvers.ridge import is_wide, ridge
from polars_regr.core.system import System

# An SVD's error is relative to the largest singular value, so it serves up to this condition.
_MAX_CONDITION = 1e6


def solve_path(system: System, penalty: Penalty, strengths: Array) -> Array:
    """The slopes `(G, A, p)` for descending `strengths` `(G, A)`; NaN where not converged."""
    if not system.n_terms or not system.n_groups:
        return np.zeros((*strengths.shape, system.n_terms))
    l1, l2 = penalty.per_term(system)
    if penalty.is_ridge:
        slopes, solved = _by_svd(system, np.sqrt(l2), strengths)
    else:
        slopes, solved = _by_pivoting(system, penalty, l1, l2, strengths)
    if not solved.all():
        rest = np.flatnonzero(~solved)
        slopes[rest] = _by_qr(penalty, *stacks.take((system.x, system.y, l1, l2, strengths), rest))
    return slopes


def effective_dof(x: Array, slopes: Array, l2: Array, penalty: Penalty) -> Array:
    """The effective number of `slopes` `(G, p)` that were fitted under L2 penalties `l2`."""
    if penalty.l1_ratio == 1:
        return np.count_nonzero(slopes, axis=1)  # type: ignore[no-any-return]
    x = x if penalty.is_ridge else x * (slopes != 0)[:, None]
    return ridge(x, np.zeros(x.shape[:2]), np.sqrt(l2))[1]


def _by_svd(system: System, scales: Array, strengths: Array) -> tuple[Array, Array]:
    right, values, left = np.linalg.svd((system.x / scales[:, None]).mT, full_matrices=False)
    real = np.arange(values.shape[1]) < system.rank[:, None]
    gains = 1 / (values[:, None] ** 2 + strengths[:, :, None])
    directions = right / scales[:, :, None] * (real * values * times(left, system.y))[:, None]
    smallest = np.where(real, values, np.inf).min(axis=1) ** 2 + strengths[:, -1]
    return gains @ directions.mT, values[:, 0] ** 2 <= _MAX_CONDITION**2 * smallest


def _by_pivoting(
    system: System, penalty: Penalty, l1: Array, l2: Array, strengths: Array
) -> tuple[Array, Array]:
    solved, shape = np.zeros(system.n_groups, bool), (*strengths.shape, system.n_terms)
    if is_wide(system.x):
        return np.empty(shape), solved
    lengths = norms(system.x)
    lengths[lengths == 0] = 1
    x, l1, l2 = system.x / lengths[:, None], l1 / lengths, l2 / lengths**2
    gram = x.mT @ x
    diagonal(gram)[:] = 1 + strengths[:, -1:] * l2
    inverse = invert_upper(cholesky(gram))
    safe = np.flatnonzero((np.vecdot(inverse, inverse) <= 100 * MAX_INFLATION).all(axis=1))
    diagonal(gram)[:] = 1

    slack = (penalty.tol + 64 * EPS) * np.sqrt(dot(system.y, system.y))
    problem = Quadratic(gram, times(x.mT, system.y), l1, l2, slack, strengths)
    found, solved[safe] = pivoting_path(stacks.take(problem, safe), positive=penalty.positive)
    slopes = stacks.scatter(found, safe, system.n_groups)
    slopes /= lengths[:, None]
    return slopes, solved


def _by_qr(penalty: Penalty, x: Array, y: Array, l1: Array, l2: Array, strengths: Array) -> Array:
    """One strength after another, by the solvers that mind neither scale nor collinearity."""
    slopes, start = np.empty((*strengths.shape, x.shape[2])), None
    for place, strength in enumerate(strengths.T[:, :, None]):
        if penalty.is_ridge:
            slopes[:, place] = ridge(x, y, np.sqrt(strength * l2))[0]
            continue
        start, _, converged = active_set(
            x,
            y,
            strength * l1,
            strength * l2,
            positive=penalty.positive,
            tol=penalty.tol,
            max_iter=penalty.max_iter,
            start=start,
        )
        slopes[:, place] = np.where(converged[:, None], start, np.nan)
    return slopes
