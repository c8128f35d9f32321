"""Penalised least squares at one strength or at many.

Fast solvers go as far as their accuracy allows. QR, which minds neither scale nor collinearity,
does the rest.
"""

from dataclasses import replace

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array, norms, times
from polars_regr.core.selection.penalty import Penalty
from polars_regr.core.solvers.active_set import active_set
from polars_regr.core.solvers.block_pivoting import pivoting_path
from polars_regr.core.solvers.homotopy import homotopy_path
from polars_regr.core.solvers.path_problem import PathProblem, count_above
from polars_regr.core.solvers.ridge import is_wide, ridge, spectrum, wide_ridge
from polars_regr.core.system import System

# An SVD's error is relative to the largest singular value, so it serves up to this condition.
_MAX_CONDITION = 1e6
# Where QR could take more steps than this, a path over a few strengths finds the signs sooner.
_FEW_STEPS, _FEW_STRENGTHS = 64, 4


def solve_at(
    system: System, penalty: Penalty, strength: Array
) -> tuple[Array, Array, Array, Array]:
    """The slopes `(G, p)`, their effective number, the steps taken, and which groups converged."""
    l1, l2 = (strength[:, None] * each for each in penalty.per_term(system))
    if penalty.is_ridge:
        slopes, dof = ridge(system.x, system.y, np.sqrt(l2))
        return slopes, dof, np.zeros(len(dof)), np.ones(len(dof), bool)
    start = _guess(system, penalty, strength) if _repays_a_guess(system, penalty) else None
    slopes, steps, converged = _active_set(penalty, system.x, system.y, l1, l2, start)
    return slopes, effective_dof(system.x, slopes, l2, penalty), steps, converged


def solve_path(system: System, penalty: Penalty, strengths: Array) -> Array:
    """The slopes `(G, p, A)` for descending `strengths` `(G, A)`; NaN where not converged."""
    if not system.n_terms or not system.n_groups:
        return np.zeros((system.n_groups, system.n_terms, strengths.shape[1]))
    slopes, solved = (_by_svd if penalty.is_ridge else _by_signs)(system, penalty, strengths)
    for place in range(int(solved.min()), strengths.shape[1]):
        rest = np.flatnonzero(solved <= place)
        x, y, *units = stacks.take((system.x, system.y, *penalty.per_term(system)), rest)
        l1, l2 = (strengths[rest, place, None] * each for each in units)
        if penalty.is_ridge:
            slopes[rest, :, place] = ridge(x, y, np.sqrt(l2))[0]
        else:
            start = np.nan_to_num(slopes[rest, :, place - 1]) if place else None
            found, _, converged = _active_set(penalty, x, y, l1, l2, start)
            slopes[rest, :, place] = np.where(converged[:, None], found, np.nan)
    return slopes


def effective_dof(x: Array, slopes: Array, l2: Array, penalty: Penalty) -> Array:
    """The effective number of `slopes` `(G, p)` that were fitted under L2 penalties `l2`."""
    if penalty.l1_ratio == 1:
        return np.count_nonzero(slopes, axis=1)  # type: ignore[no-any-return]
    x, y = x if penalty.is_ridge else x * (slopes != 0)[:, None], np.zeros(x.shape[:2])
    if is_wide(x):
        used = slopes.any(axis=0) | penalty.is_ridge
        return wide_ridge(x[:, :, used], y, np.sqrt(l2[:, used]))[1]
    return ridge(x, y, np.sqrt(l2))[1]


def _by_svd(system: System, penalty: Penalty, strengths: Array) -> tuple[Array, Array]:
    """The slopes, and at how many of the strengths they can be trusted."""
    scales = penalty.scales(system)
    x = system.x / scales[:, None]
    left, values, right = spectrum(x, system.rank)
    directions = right / scales[:, :, None] * (values * times(left.mT, system.y))[:, None]
    gains = values[:, :, None] ** 2 + strengths[:, None]
    np.reciprocal(gains, out=gains)

    largest, smallest = values[:, 0], np.where(values > 0, values, np.inf).min(axis=1)
    weakest = (largest / _MAX_CONDITION) ** 2 - smallest**2
    lengths = norms(x)
    alike = ((lengths == 0) | (largest[:, None] <= 100 * _MAX_CONDITION * lengths)).all(axis=1)
    return directions @ gains, alike * count_above(strengths, weakest)


def _by_signs(system: System, penalty: Penalty, strengths: Array) -> tuple[Array, Array]:
    """The same, from the normal equations of the terms that are not zero."""
    problem = PathProblem.of(system.x, system.y, *penalty.per_term(system), penalty.tol, strengths)
    if penalty.l1_ratio == 1:
        with threads.single_threaded_blas():  # its products are too small to share
            slopes, solved = homotopy_path(problem, penalty.positive)
    else:
        weakest = problem.weakest_safe()
        raised = replace(problem, strengths=np.maximum(strengths, weakest[:, None]))
        slopes, solved = pivoting_path(raised, penalty.positive)
        solved = np.minimum(solved, count_above(strengths, weakest))
    return slopes.swapaxes(0, 1), solved


def _repays_a_guess(system: System, penalty: Penalty) -> bool:
    """A lasso's path has a step for every term, which QR beats where rows are plenty."""
    is_tall = (system.factor.counts.used >= 2 * system.n_terms).all()
    is_long = system.n_groups > 0 and min(system.n_terms, penalty.max_iter) > _FEW_STEPS
    return is_long and not (is_tall and penalty.l1_ratio == 1)


def _guess(system: System, penalty: Penalty, strength: Array) -> Array:
    """The slopes at `strength`, or as near to it as the fast solvers get."""
    span = np.fmax(penalty.strongest(system) / strength, 1)
    ladder = span[:, None] ** np.linspace(1, 0, _FEW_STRENGTHS + 1)[1:]
    slopes, solved = _by_signs(system, penalty, strength[:, None] * ladder)
    return np.where(solved[:, None] > 0, slopes[np.arange(len(solved)), :, solved - 1], 0)


def _active_set(
    penalty: Penalty, x: Array, y: Array, l1: Array, l2: Array, start: Array | None
) -> tuple[Array, Array, Array]:
    positive, tol, max_iter = penalty.positive, penalty.tol, penalty.max_iter
    return active_set(x, y, l1, l2, positive=positive, tol=tol, max_iter=max_iter, start=start)
