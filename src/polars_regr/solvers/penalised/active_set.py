"""Lasso, elastic net and non-negative least squares, by an active-set method.

Minimises `½‖y − x·β‖² + Σ l1_j |β_j| + ½ Σ l2_j β_j²`, for `x` `(G, m, p)` and penalties `(G, p)`.
Given the signs of `β` this is least squares, which QR solves exactly however correlated the
terms are. Each step solves it for the current signs, then either drops the terms that would
change sign or admits those that break the optimality conditions.
"""

from dataclasses import dataclass

import numpy as np

from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import EPS, Array, dot, norms, ratio, times
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.triangles import diagonal, solve_upper, triangularize
from polars_regr.solvers.penalised.ridge import is_wide, wide_ridge

# Damping that keeps a step finite when the active terms are collinear, on unit-norm columns.
_GUARD = 1e-13
_FIRST_INTAKE = 8


@dataclass(frozen=True)
class _Problem(Stack):
    """The groups still being solved, with columns of unit norm."""

    groups: Array
    x: Array
    y: Array
    l1: Array
    l2: Array

    def objective(self, beta: Array) -> Array:
        residual = self.y - times(self.x, beta)
        smooth = dot(residual, residual) + dot(self.l2 * beta, beta)
        return smooth / 2 + dot(self.l1, np.abs(beta))  # type: ignore[no-any-return]


def active_set(
    x: Array,
    y: Array,
    l1: Array,
    l2: Array,
    *,
    positive: bool,
    tol: float,
    max_iter: int,
    start: Array | None = None,
) -> tuple[Array, Array, Array]:
    """The coefficients, the steps taken, and whether each group converged.

    A group has converged when no term's gradient breaks the optimality conditions by more than
    `tol · ‖x_j‖ · ‖y‖`.
    """
    n_groups, height, width = x.shape
    scales = norms(x)
    scales[scales == 0] = 1
    problem = _Problem(np.arange(n_groups), x / scales[:, None], y, l1 / scales, l2 / scales**2)
    beta = np.zeros((n_groups, width)) if start is None else start * scales
    signs = np.sign(beta)
    settled = np.count_nonzero(signs, axis=1) == 0  # optimal for the current signs
    result, steps = np.zeros_like(beta), np.full(n_groups, max_iter)
    converged = np.zeros(n_groups, bool)

    for step in range(max_iter + 1):
        residual = problem.y - times(problem.x, beta)
        pull = times(problem.x.mT, residual)
        size = np.sqrt(dot(problem.y, problem.y))
        rounding = 8 * EPS * (size + np.abs(beta).sum(axis=1))
        excess = (pull if positive else np.abs(pull)) - problem.l1
        wanted = (excess > (tol * size + rounding)[:, None]) & (signs == 0) & settled[:, None]

        done = settled & ~wanted.any(axis=1)
        if done.any():
            finished = problem.groups[done]
            result[finished], steps[finished], converged[finished] = beta[done], step, True
            state = (problem, beta, signs, residual, pull, excess, wanted, rounding)
            problem, beta, signs, residual, pull, excess, wanted, rounding = stacks.take(
                state, np.flatnonzero(~done)
            )
        if not len(beta) or step == max_iter:
            break
        if width > _FIRST_INTAKE:
            wanted &= _strongest(np.where(wanted, excess, 0), signs, problem.l2, height)
        signs = np.where(wanted, np.sign(pull), signs)
        move = _newton_step(problem, beta, signs, residual, rounding)
        beta, signs, settled = _advance(problem, beta, signs, move)
    return result / scales, steps, converged


def _strongest(excess: Array, signs: Array, l2: Array, height: int) -> Array:
    """The terms to admit: at most doubling the active set, and keeping a lasso's independent."""
    active = np.count_nonzero(signs, axis=1)
    intake = np.maximum(active, _FIRST_INTAKE)
    intake = np.where(l2.any(axis=1), intake, np.minimum(intake, (height - active) // 2))
    ranked = np.sort(excess, axis=1)
    weakest = ranked[np.arange(len(excess)), -np.clip(intake, 1, excess.shape[1])]
    return excess >= weakest[:, None] * (1 - 1e-9)  # type: ignore[no-any-return]


def _newton_step(
    problem: _Problem, beta: Array, signs: Array, residual: Array, rounding: Array
) -> Array:
    """The move to the minimum over the active terms, if they kept their signs."""
    active = signs != 0
    count = max(int(active.sum(axis=1).max()), 1)
    chosen = np.argsort(~active, axis=1, kind="stable")[:, :count]
    every = np.arange(len(beta))[:, None]
    real, l2 = active[every, chosen], problem.l2[every, chosen]
    x = problem.x.mT[every, chosen].mT * real[:, None]
    tilt = (problem.l1 * signs + problem.l2 * beta)[every, chosen]
    damping = np.where(real, np.sqrt(l2 + _GUARD**2), 1)

    if is_wide(x) and l2.all():
        drift = -tilt / damping**2
        step = drift + wide_ridge(x, residual - times(x, drift), damping)[0]
    else:
        stacked = np.zeros((len(x), x.shape[1] + count, count + 1))
        # Damping can dwarf the data, and QR is accurate row by row only with the large rows first.
        diagonal(stacked[:, :count, :-1])[:] = damping
        stacked[:, count:, :-1], stacked[:, count:, -1] = x, residual
        triangle = triangularize(stacked)
        square = triangle[:, :count, :count]
        gain = triangle[:, :count, count:] - solve_upper(square, tilt[:, :, None], transposed=True)
        # Between interchangeable terms the slope is only rounding: the first keeps the weight.
        pivots = np.abs(diagonal(square))
        gain[(pivots < 10 * _GUARD) & (np.abs(gain[:, :, 0]) * pivots < rounding[:, None])] = 0
        step = solve_upper(square, gain)[:, :, 0]
    move = np.zeros_like(beta)
    move[every, chosen] = step * real
    return move


def _advance(
    problem: _Problem, beta: Array, signs: Array, move: Array
) -> tuple[Array, Array, Array]:
    """Go as far along `move` as the signs allow, or clip at zero if that is better."""
    goal = beta + move
    crossing = (goal * signs <= 0) & (signs != 0)
    settled = ~crossing.any(axis=1)
    if settled.all():
        return goal, signs, settled
    reach = np.where(crossing, ratio(beta, -move), 1)
    length = reach.min(axis=1, keepdims=True)
    stopped = crossing & (reach <= length)
    cautious = np.where(stopped, 0, beta + length * move)
    clipped = np.where(crossing, 0, goal)
    bold = (problem.objective(clipped) < problem.objective(cautious))[:, None]
    signs = np.where(np.where(bold, crossing, stopped), 0, signs)
    return np.where(bold, clipped, cautious), signs, settled
