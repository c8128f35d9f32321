"""Penalised least squares at many strengths: the one driver behind paths and cross-validation."""

from dataclasses import replace

import numpy as np

from polars_regr.core import stacks
from polars_regr.core.arrays import EPS, Array, dot, norms, times
from polars_regr.core.linalg import cholesky, diagonal, invert_upper
from polars_regr.core.selection.penalty import Penalty
from polars_regr.core.solvers.active_set import active_set
from polars_regr.core.solvers.homotopy import homotopy_path
from polars_regr.core.solvers.lines import PathProblem
from polars_regr.core.solvers.pivoting import pivoting_path
from polars_regr.core.solvers.ridge import is_wide, ridge
from polars_regr.core.system import System

# An SVD's error is relative to the largest singular value, so it serves up to this condition.
_MAX_CONDITION = 1e6
# The normal equations may magnify rounding by this much.
_MAX_INFLATION = 1e6


def solve_path(system: System, penalty: Penalty, strengths: Array) -> Array:
    """The slopes `(G, A, p)` for descending `strengths` `(G, A)`; NaN where not converged."""
    if not system.n_terms or not system.n_groups:
        return np.zeros((*strengths.shape, system.n_terms))
    l1, l2 = penalty.per_term(system)
    if penalty.is_ridge:
        slopes, solved = _by_svd(system, np.sqrt(l2), strengths)
    else:
        slopes, solved = _by_signs(system, penalty, l1, l2, strengths)

    # What is left goes to QR, which minds neither scale nor collinearity.
    for place in range(int(solved.min()), strengths.shape[1]):
        rest = np.flatnonzero(solved <= place)
        x, y = stacks.take((system.x, system.y), rest)
        start = np.nan_to_num(slopes[rest, place - 1]) if place else None
        own = strengths[rest, place, None]
        slopes[rest, place] = _by_qr(penalty, x, y, own * l1[rest], own * l2[rest], start)
    return slopes


def effective_dof(x: Array, slopes: Array, l2: Array, penalty: Penalty) -> Array:
    """The effective number of `slopes` `(G, p)` that were fitted under L2 penalties `l2`."""
    if penalty.l1_ratio == 1:
        return np.count_nonzero(slopes, axis=1)  # type: ignore[no-any-return]
    x = x if penalty.is_ridge else x * (slopes != 0)[:, None]
    return ridge(x, np.zeros(x.shape[:2]), np.sqrt(l2))[1]


def _by_svd(system: System, scales: Array, strengths: Array) -> tuple[Array, Array]:
    """The slopes, and at how many of the strengths they can be trusted."""
    x = system.x / scales[:, None]
    right, values, left = np.linalg.svd(x.mT, full_matrices=False)
    real = np.arange(values.shape[1]) < system.rank[:, None]
    gains = 1 / (values[:, None] ** 2 + strengths[:, :, None])
    directions = right / scales[:, :, None] * (real * values * times(left, system.y))[:, None]
    smallest = np.where(real, values, np.inf).min(axis=1, keepdims=True) ** 2 + strengths
    safe = values[:, :1] ** 2 <= _MAX_CONDITION**2 * smallest
    lengths = norms(x)
    safe &= ((lengths == 0) | (values[:, :1] <= 100 * _MAX_CONDITION * lengths)).all(axis=1)[
        :, None
    ]
    return gains @ directions.mT, safe.sum(axis=1)


def _by_signs(
    system: System, penalty: Penalty, l1: Array, l2: Array, strengths: Array
) -> tuple[Array, Array]:
    lengths = norms(system.x)
    empty = lengths == 0
    lengths[empty] = 1
    columns = np.ascontiguousarray(system.x.mT) / lengths[:, :, None]
    slack = (penalty.tol + 64 * EPS) * np.sqrt(dot(system.y, system.y))
    problem = PathProblem(columns, system.y, l1 / lengths, l2 / lengths**2, slack, strengths)

    gram, ridges = None, strengths[:, -1:] * problem.l2 + empty
    if is_wide(system.x):
        inflation = 1 / ridges
    else:
        gram = columns @ columns.mT
        diagonal(gram)[:] = 1 + ridges
        inverse = invert_upper(cholesky(gram))
        inflation = np.vecdot(inverse, inverse)
        diagonal(gram)[:] = 1
    safe = (inflation <= _MAX_INFLATION).all(axis=1)
    if penalty.l1_ratio < 1:  # the L2 penalty makes any problem safe, down to some strength
        weakest = np.where(empty, 0, 1 / problem.l2).max(axis=1) / _MAX_INFLATION * ~safe
        raised = replace(problem, strengths=np.maximum(strengths, weakest[:, None]))
        slopes, solved = pivoting_path(raised, gram, penalty.positive)
        solved = np.minimum(solved, problem.passed(weakest))
    elif gram is None:
        slopes, solved = homotopy_path(problem, penalty.positive)
    elif safe.all():
        slopes, solved = pivoting_path(problem, gram, penalty.positive)
    else:
        slopes, solved = np.zeros((*strengths.shape, system.n_terms)), np.zeros(len(safe), np.intp)
        part = stacks.take((problem, gram), safe)
        slopes[safe], solved[safe] = pivoting_path(*part, penalty.positive)
        slopes[~safe], solved[~safe] = homotopy_path(stacks.take(problem, ~safe), penalty.positive)
    slopes /= lengths[:, None]
    return slopes, solved


def _by_qr(
    penalty: Penalty, x: Array, y: Array, l1: Array, l2: Array, start: Array | None
) -> Array:
    if penalty.is_ridge:
        return ridge(x, y, np.sqrt(l2))[0]
    slopes, _, converged = active_set(
        x,
        y,
        l1,
        l2,
        positive=penalty.positive,
        tol=penalty.tol,
        max_iter=penalty.max_iter,
        start=start,
    )
    return np.where(converged[:, None], slopes, np.nan)
