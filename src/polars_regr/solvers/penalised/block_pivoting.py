"""Elastic-net paths of well-conditioned problems, by block principal pivoting.

Each step solves the normal equations for a guess of the signs, and changes all the signs that
break the optimality conditions. Each problem moves down its strengths at its own pace.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array, Index, times
from polars_regr.linalg.triangles import diagonal, solve_definite
from polars_regr.solvers.penalised.path_problem import PathProblem

# Changing all wrong signs at once can cycle. After this many tries they change one at a time.
_BOLD_TRIES = 10
_MOST_TRIES = 60
_CELLS_PER_STEP = 1 << 15  # with less work than this, a step's time is that of its calls


def pivoting_path(problem: PathProblem, positive: bool) -> tuple[Array, Array]:
    """The slopes `(p, G, A)`, and at how many of the strengths they are right."""
    (n_groups, count), width = problem.strengths.shape, problem.l1.shape[1]
    # A few small problems are cut into stretches of strengths, which are followed side by side.
    length = -(-count // np.clip(_CELLS_PER_STEP // (n_groups * width**2), 1, count))
    if (pieces := -(-count // length)) == 1:
        return _follow(problem, positive)
    places = np.minimum(np.arange(pieces * length), count - 1)
    strengths = problem.strengths[:, places].reshape(-1, length)
    copies = stacks.take(problem, np.arange(n_groups).repeat(pieces))
    slopes, solved = _follow(replace(copies, strengths=strengths), positive)
    right = (np.arange(length) < solved[:, None]).reshape(n_groups, -1)[:, :count]
    return slopes.reshape(width, n_groups, -1)[:, :, :count], right.cumprod(axis=1).sum(axis=1)


def _follow(problem: PathProblem, positive: bool) -> tuple[Array, Array]:
    (n_groups, count), width = problem.strengths.shape, problem.l1.shape[1]
    problem = stacks.groups_innermost(problem)
    slopes, groups = np.zeros((width, n_groups * count)), np.arange(n_groups)
    place, tries, solved = np.zeros((3, n_groups), np.intp)
    signs, last_score = np.zeros_like(problem.l1), problem.pull
    strength = problem.strengths[:, :1]

    while len(groups):
        active, bound = signs != 0, strength * problem.l1
        tilt, solve = bound * signs, _solve_wide if problem.gram is None else _solve_tall
        side = np.where(active, problem.pull - tilt, 0)
        beta, fitted = solve(problem, active, strength * problem.l2, side)
        slopes[:, groups * count + place] = (beta / problem.lengths).T
        # A term belongs among the active where this is beyond its bound.
        score = np.where(active, beta + tilt, problem.pull - fitted)
        wanted = _signs(score, bound + problem.slack[:, None], positive) * ~active
        wanted += signs * (signs * beta > 0)
        right = (wanted == signs).all(axis=1)
        place, tries = place + right, (tries + 1) * ~right
        if (timid := tries > _BOLD_TRIES).any():
            last = width - 1 - (wanted != signs)[:, ::-1].argmax(axis=1)
            wanted = np.where(timid[:, None] & (np.arange(width) != last[:, None]), signs, wanted)

        # The scores are continuous in the strength, so their trend tells the next signs.
        strength = problem.strengths[np.arange(len(groups)), np.minimum(place, count - 1), None]
        guess = score + (score - last_score) * (place > 1)[:, None]
        signs = np.where(right[:, None], _signs(guess, strength * problem.l1, positive), wanted)
        last_score = np.where(right[:, None], score, last_score)

        if (over := (place == count) | (tries > _MOST_TRIES)).any():
            solved[groups] = place
            state = problem, groups, signs, place, tries, last_score, strength
            state = stacks.transform(partial(_without, over), state)
            problem, groups, signs, place, tries, last_score, strength = state
    return slopes.reshape(width, n_groups, count), solved


def _without(groups: Array, array: Array) -> Array:
    """Unlike indexing, this keeps the order in memory."""
    return array[~groups] if array.flags.c_contiguous else array.T.compress(~groups, axis=-1).T


def _signs(score: Array, bound: Array, positive: bool) -> Array:
    above = (score > bound).astype(np.float64)
    return above if positive else above - (score < -bound)


def _solve_tall(
    problem: PathProblem, active: Array, ridges: Array, side: Array
) -> tuple[Array, Array]:
    """The solution `β` of the active terms' normal equations, and `xᵀx·β`."""
    assert problem.gram is not None
    beta = np.zeros_like(side)
    used: Index = slice(None)
    if side.shape[1] <= 32:
        gram = problem.gram * (active[:, :, None] & active[:, None])
    else:
        used = np.flatnonzero(active.any(axis=0))
        gram, idle = problem.gram.take(used, axis=1).take(used, axis=2), ~active[:, used]
        gram[idle] = gram.mT[idle] = 0
    beta[:, used] = _solve(gram, 1 + ridges[:, used], side[:, used])
    return beta, times(problem.gram, beta)


def _solve_wide(
    problem: PathProblem, active: Array, ridges: Array, side: Array
) -> tuple[Array, Array]:
    """The same from the active columns, through the smaller of their two products."""
    count, beta = int(active.sum(axis=1).max()), np.zeros_like(side)
    at = np.arange(len(side))[:, None], np.argsort(~active, axis=1, kind="stable")[:, :count]
    chosen, real, ridges, side = problem.columns[at], active[at], ridges[at], side[at]
    if count <= chosen.shape[2]:
        chosen *= real[:, :, None]
        beta[at] = found = _solve(chosen @ chosen.mT, 1 + ridges, side)
    else:  # Woodbury's identity
        roots = real / np.sqrt(ridges)
        chosen *= roots[:, :, None]
        products, side = chosen.mT @ chosen, side * roots
        inner = _solve(products, 1 + diagonal(products), times(chosen.mT, side))
        found = side - times(chosen, inner)
        beta[at] = found * roots
    return beta, times(problem.columns, times(chosen.mT, found))


def _solve(products: Array, squares: Array, side: Array) -> Array:
    """Solve positive definite equations, whose diagonal `squares` is written into `products`."""
    diagonal(products)[:] = squares
    return solve_definite(products, side[:, :, None])[:, :, 0]
