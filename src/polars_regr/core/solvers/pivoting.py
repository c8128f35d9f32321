"""Elastic-net paths of well-conditioned problems, by block principal pivoting.

Minimises `½ βᵀ·gram·β − pull·β + strength · (Σ l1_j |β_j| + ½ Σ l2_j β_j²)` for descending
strengths. Each step solves the linear system for a guess of the signs, and changes the signs that
break the optimality conditions. While its signs hold, a lasso is linear in the strength, so one
step covers every strength until the next change. Each problem moves at its own pace.
"""

from dataclasses import dataclass

import numpy as np

from polars_regr.core import stacks
from polars_regr.core.arrays import Array, times
from polars_regr.core.linalg import cholesky, diagonal, solve_upper
from polars_regr.core.stacks import Stack

# Changing all wrong signs at once can cycle. After this many tries they change one at a time.
_BOLD_TRIES = 6
_MOST_TRIES = 60


@dataclass(frozen=True)
class Quadratic(Stack):
    """Problems whose `gram` has a unit diagonal. A gradient may be off by `slack`."""

    gram: Array
    pull: Array
    l1: Array
    l2: Array
    slack: Array
    strengths: Array


def pivoting_path(problem: Quadratic, *, positive: bool) -> tuple[Array, Array]:
    """The coefficients `(G, A, p)`, and which problems were solved at every strength."""
    (n_groups, count), width = problem.strengths.shape, problem.pull.shape[1]
    strengths, linear = problem.strengths, not problem.l2.any()
    # Line `lines[g, a]` of `pieces` starts at strength `a`. Line 0 is that of unsolved problems.
    lines, pieces, n_lines = np.zeros((n_groups, count), np.intp), [np.zeros((1, 2, width))], 1
    groups, signs = np.arange(n_groups), np.zeros((n_groups, width))
    place, tries = np.zeros((2, n_groups), np.intp)
    solved = np.zeros(n_groups, bool)

    while len(groups):
        every = np.arange(len(groups))
        strength = problem.strengths[every, place, None]
        line = _line(problem, signs, strength)
        margins = _Margins.of(problem, signs, line, positive)
        right = (margins.signs_at(strength) == signs).all(axis=1)

        found = np.flatnonzero(right)
        lines[groups[found], place[found]] = n_lines + np.arange(len(found))
        pieces.append(line[found])
        n_lines += len(found)
        place, tries = place + right, np.where(right, 0, tries + 1)
        if linear:
            covered = np.count_nonzero(problem.strengths > margins.weakest()[:, None], axis=1)
            place = np.where(right, np.maximum(covered, place), place)

        wanted = margins.signs_at(problem.strengths[every, np.minimum(place, count - 1), None])
        if (tries > _BOLD_TRIES).any():
            last = width - 1 - (wanted != signs)[:, ::-1].argmax(axis=1)
            held = (tries > _BOLD_TRIES)[:, None] & (np.arange(width) != last[:, None])
            wanted = np.where(held, signs, wanted)
        signs = wanted

        if (over := (place == count) | (tries > _MOST_TRIES)).any():
            solved[groups[place == count]] = True
            state = (problem, groups, signs, place, tries)
            problem, groups, signs, place, tries = stacks.take(state, np.flatnonzero(~over))

    table, lines = np.concatenate(pieces), np.maximum.accumulate(lines, axis=1)
    slopes = table[:, 1].take(lines, axis=0)
    slopes *= strengths[:, :, None]
    return np.subtract(table[:, 0].take(lines, axis=0), slopes, out=slopes), solved


def _line(problem: Quadratic, signs: Array, strength: Array) -> Array:
    """`a` and `b` `(G, 2, p)` such that `a − strength·b` is the minimum for these signs."""
    line = np.zeros((len(signs), 2, signs.shape[1]))
    used = np.flatnonzero(signs.any(axis=0))
    if not len(used):
        return line
    gram, active = problem.gram, signs[:, used] != 0
    if len(used) < signs.shape[1]:
        gram = gram.take(used, axis=1).take(used, axis=2)
    gram = gram * (active[:, :, None] & active[:, None])
    diagonal(gram)[:] = 1 + strength * problem.l2[:, used]
    right = np.stack([problem.pull[:, used] * active, (problem.l1 * signs)[:, used]], axis=2)
    if len(used) > 16 or len(signs) < 64:
        line[:, :, used] = np.linalg.solve(gram, right).mT
    else:
        root = cholesky(gram)
        line[:, :, used] = solve_upper(root, solve_upper(root, right, transposed=True)).mT
    return line


@dataclass(frozen=True)
class _Margins:
    """The optimality conditions along a line, as `base + strength · slope ≥ 0` `(2, G, p)`.

    An active term's first condition keeps its sign. The two of an idle term keep it from
    becoming positive and negative.
    """

    signs: Array
    base: Array
    slope: Array

    @classmethod
    def of(cls, problem: Quadratic, signs: Array, line: Array, positive: bool) -> "_Margins":
        idle, slack = signs == 0, problem.slack[:, None]
        pull = problem.pull - times(problem.gram, line[:, 0])
        drift = times(problem.gram, line[:, 1])
        can_fall = idle & (not positive)
        base = np.where(idle, slack - pull, signs * line[:, 0]), can_fall * (slack + pull)
        slope = (
            np.where(idle, problem.l1 - drift, -signs * line[:, 1]),
            can_fall * (problem.l1 + drift),
        )
        return cls(signs, np.stack(base), np.stack(slope))

    def signs_at(self, strength: Array) -> Array:
        first, second = self.base + strength * self.slope < 0
        return np.where(first, self.signs == 0, self.signs) - second  # type: ignore[no-any-return]

    def weakest(self) -> Array:
        """The strength below which conditions that now hold will fail."""
        limits = np.where(self.base < 0, -self.base / self.slope, 0)
        return np.maximum(*limits).max(axis=1, initial=0)  # type: ignore[no-any-return]
