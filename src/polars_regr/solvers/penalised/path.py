"""Penalised least squares at one strength or at many.

Fast solvers go as far as their accuracy allows. QR, which minds neither scale nor collinearity,
does the rest.
"""

from dataclasses import dataclass, replace

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, dot, norms, ratio, times
from polars_regr.linalg.system import System
from polars_regr.linalg.triangles import triangularize
from polars_regr.solvers.penalised.active_set import active_set
from polars_regr.solvers.penalised.block_pivoting import pivoting_path
from polars_regr.solvers.penalised.heavy_ball import heavy_ball_path
from polars_regr.solvers.penalised.homotopy import homotopy_path
from polars_regr.solvers.penalised.path_problem import PathProblem, count_above
from polars_regr.solvers.penalised.ridge import is_wide, ridge, spectrum

GRID_SIZE = 100


@dataclass(frozen=True)
class Penalty:
    """Adds `strength · (l1_ratio·‖s·β‖₁ + (1 − l1_ratio)·‖s·β‖² / 2)` to `½ Σ w·r²`.

    `s` is each term's standard deviation with `standardize`, and otherwise one.
    """

    l1_ratio: float
    standardize: bool
    positive: bool
    tol: float
    max_iter: int

    @property
    def is_ridge(self) -> bool:
        return self.l1_ratio == 0 and not self.positive

    def scales(self, system: System) -> Array:
        return system.scales() if self.standardize else np.ones_like(system.rounding.noise)

    def per_term(self, system: System) -> tuple[Array, Array]:
        """The L1 and L2 penalties `(G, p)` at unit strength."""
        scales = self.scales(system)
        return self.l1_ratio * scales, (1 - self.l1_ratio) * scales**2

    def strongest(self, system: System) -> Array:
        """A strength that leaves nothing of the fit."""
        scales = self.scales(system)
        lengths, pull = norms(system.x) / scales, times(system.x.mT, system.y) / scales
        by_l2 = 1e3 * dot(lengths, lengths) / np.float64(1 - self.l1_ratio)
        return np.fmin(by_l2, np.abs(pull).max(axis=1, initial=0) / self.l1_ratio)  # type: ignore[no-any-return]

    def grid(self, system: System) -> Array:
        """Strengths `(G, A)`, from the strongest to one that barely moves the fit.

        A fixed ratio between the two would stop short on precise data, or on terms of unlike
        scale, so the weakest moves the least-squares fit by a fraction of its standard error.
        """
        scales, l1_ratio, high = self.scales(system), self.l1_ratio, self.strongest(system)
        lengths, size = norms(system.x) / scales, np.sqrt(dot(system.y, system.y))
        n = system.summary.counts.used
        left = n - system.rank - system.intercept
        if (left > 0).any():  # what is left of each term beside the others
            own = ratio(1 / scales, norms(system.inverse_root().mT))
            lengths = np.where(left[:, None] > 0, own, lengths)
        shortest = np.where(lengths > 0, lengths, np.inf).min(axis=1, initial=np.inf)
        noise = np.sqrt(ratio(system.rss(system.least_squares()), left))
        noise = np.where(left > 0, np.maximum(noise, 1e-8 * size), size / np.sqrt(n))
        low = 0.02 * noise * shortest / (l1_ratio + (1 - l1_ratio) * size / shortest)
        low = np.minimum(low, 1e-3 * high)

        usable = (low > 0) & np.isfinite(high)  # otherwise every strength gives one fit
        top, bottom = np.where(usable, high, 1), np.where(usable, low, 1e-3)
        return top[:, None] * np.exp(np.log(bottom / top)[:, None] * np.linspace(0, 1, GRID_SIZE))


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
    start = _guess(system, penalty, strength) if _repays_a_guess(system, penalty, l1) else None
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
    if not penalty.is_ridge:
        used = np.flatnonzero(slopes.any(axis=0))
        if not len(used):
            return np.zeros(len(slopes))
        if 2 * len(used) < x.shape[2] or is_wide(x):
            x, slopes, l2 = x[:, :, used], slopes[:, used], l2[:, used]
            x = x if is_wide(x) else triangularize(x)
        x = x * (slopes != 0)[:, None]
    return ridge(x, np.zeros(x.shape[:2]), np.sqrt(l2))[1]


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
    elif (found := heavy_ball_path(problem, penalty.positive)) is not None:
        slopes, solved = found, np.full(len(strengths), strengths.shape[1])
    else:
        weakest = problem.weakest_safe()
        raised = replace(problem, strengths=np.maximum(strengths, weakest[:, None]))
        slopes, solved = pivoting_path(raised, penalty.positive)
        solved = np.minimum(solved, count_above(strengths, weakest))
    return slopes.swapaxes(0, 1), solved


def _repays_a_guess(system: System, penalty: Penalty, l1: Array) -> bool:
    """A lasso's path has a step for every term, which QR beats where rows are plenty.

    There it also beats an elastic net's, if few terms pull hard enough to enter.
    """
    is_tall = (system.summary.counts.used >= 2 * system.n_terms).all()
    is_long = system.n_groups > 0 and min(system.n_terms, penalty.max_iter) > _FEW_STEPS
    if not is_long or (is_tall and penalty.l1_ratio == 1):
        return False
    contenders = np.count_nonzero(np.abs(times(system.x.mT, system.y)) > l1, axis=1)
    return not is_tall or bool(contenders.max() > _FEW_STEPS)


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
