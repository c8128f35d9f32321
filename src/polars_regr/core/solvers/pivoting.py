"""Elastic-net paths of well-conditioned problems, by block principal pivoting.

Each step solves the normal equations for a guess of the signs, and changes all the signs that
break the optimality conditions. For a lasso, one step covers every strength until the next
change. Each problem moves at its own pace.
"""

import numpy as np

from polars_regr.core import stacks
from polars_regr.core.arrays import Array, times
from polars_regr.core.linalg import diagonal, solve_definite
from polars_regr.core.solvers.lines import Lines, Margins, PathProblem

# Changing all wrong signs at once can cycle. After this many tries they change one at a time.
_BOLD_TRIES = 10
_MOST_TRIES = 60


def pivoting_path(problem: PathProblem, gram: Array | None, positive: bool) -> tuple[Array, Array]:
    """The coefficients `(G, A, p)`, and at how many of the strengths they are right.

    A problem that is too wide for a `gram` must have an L2 penalty.
    """
    (n_groups, count), width = problem.strengths.shape, problem.l1.shape[1]
    lines, linear, pull = Lines(problem), not problem.l2.any(), times(problem.columns, problem.y)
    groups, signs = np.arange(n_groups), np.zeros((n_groups, width))
    place, tries, solved = np.zeros((3, n_groups), np.intp)

    while len(groups):
        every = np.arange(len(groups))
        strength = problem.strengths[every, place, None]
        sides = np.stack([pull * (signs != 0), problem.l1 * signs], axis=1)
        if gram is None:
            line = _wide_line(problem.columns, signs != 0, strength * problem.l2, sides)
            pulls = line @ problem.columns @ problem.columns.mT
        else:
            line = _line(gram, signs != 0, strength * problem.l2, sides)
            pulls = line @ gram
        np.subtract(pull, pulls[:, 0], out=pulls[:, 0])
        margins = Margins.of(problem, signs, line, pulls, positive)
        right = (margins.signs_at(strength) == signs).all(axis=1)

        lines.add(groups[right], place[right], line[right])
        place, tries = place + right, np.where(right, 0, tries + 1)
        if linear:
            place = np.maximum(place, right * problem.passed(margins.limits().max(axis=1)))
        wanted = margins.signs_at(problem.strengths[every, np.minimum(place, count - 1), None])
        if (tries > _BOLD_TRIES).any():
            last = width - 1 - (wanted != signs)[:, ::-1].argmax(axis=1)
            held = (tries > _BOLD_TRIES)[:, None] & (np.arange(width) != last[:, None])
            wanted = np.where(held, signs, wanted)
        signs = wanted

        if (over := (place == count) | (tries > _MOST_TRIES)).any():
            solved[groups] = place
            state = (problem, gram, pull, groups, signs, place, tries)
            problem, gram, pull, groups, signs, place, tries = stacks.take(state, ~over)
    return lines.coefficients(), solved


def _line(gram: Array, active: Array, ridges: Array, sides: Array) -> Array:
    """Solve the active terms' normal equations for both `sides` `(G, 2, p)`."""
    line, used = np.zeros_like(sides), np.flatnonzero(active.any(axis=0))
    if len(used) < active.shape[1]:
        gram, active = gram.take(used, axis=1).take(used, axis=2), active[:, used]
    gram = gram * (active[:, :, None] & active[:, None])
    diagonal(gram)[:] = 1 + ridges[:, used]
    line[:, :, used] = _solve(gram, sides[:, :, used])
    return line


def _wide_line(columns: Array, active: Array, ridges: Array, sides: Array) -> Array:
    """The same from the active columns, through the smaller of their two products."""
    count = int(active.sum(axis=1).max())
    at = np.arange(len(active))[:, None], np.argsort(~active, axis=1, kind="stable")[:, :count]
    chosen, ridges, own = columns[at], ridges[at], sides.mT[at].mT
    if count <= columns.shape[2]:
        chosen *= active[at][:, :, None]
        gram = chosen @ chosen.mT
        diagonal(gram)[:] = 1 + ridges
        found = _solve(gram, own)
    else:  # Woodbury's identity
        roots = active[at] / np.sqrt(ridges)
        chosen *= roots[:, :, None]
        gram, own = chosen.mT @ chosen, own * roots[:, None]
        diagonal(gram)[:] += 1
        found = (own - _solve(gram, own @ chosen) @ chosen.mT) * roots[:, None]
    line = np.zeros_like(sides)
    line.mT[at] = found.mT
    return line


def _solve(gram: Array, sides: Array) -> Array:
    return solve_definite(gram, sides.mT).mT
