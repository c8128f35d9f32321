"""Lasso paths, followed from one change of sign to the next.

While the signs hold, each active term's coefficient lies on a line `a − strength·b`, and so does
each idle term's pull `xᵀ(y − x·β)`. A term enters or leaves by a pivot on the normal equations,
which changes all the lines by a multiple of one column. The active terms stay independent by
themselves, since a column that they span has no pull on what they leave.
"""

from dataclasses import dataclass, replace

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, Index, times
from polars_regr.linalg.stacks import Stack
from polars_regr.solvers.penalised.path_problem import MAX_INFLATION, PathProblem, count_above

_CELLS_AT_ONCE = 1 << 17
# Pivots keep the rounding of their worst moment. Once that is beyond this, lines are refined.
_HARMLESS_INFLATION = 1e4


@dataclass(frozen=True)
class _Tableau(Stack):
    """The normal equations, with the active terms swept out. Arrays are `(G, p)`.

    The matrix itself is never updated: it is the first one, less `changes[i] ⊗ changes[i] /
    pivots[i]` for every step `i` so far. Its `diagonal` is kept apart, and holds what is left of
    each idle term, and minus the variance inflation of each active one.
    """

    signs: Array
    a: Array
    b: Array
    diagonal: Array
    changes: Array
    pivots: Array

    def limits(self, problem: PathProblem, positive: bool) -> Array:
        """The strength below which each term has to enter or leave."""
        idle = self.signs == 0
        towards = (idle if positive else idle * np.sign(self.a)) - self.signs
        excess = towards * self.a - idle * problem.slack[:, None]
        room = np.maximum(towards * self.b + idle * problem.l1, 1e-300)
        return excess / room  # type: ignore[no-any-return]

    def pivot(self, problem: PathProblem, term: Array, step: int) -> None:
        """Let each group's `term` enter or leave."""
        at = np.arange(len(term)), term
        gram, columns = problem.gram, problem.columns
        change = times(columns, columns[at]) if gram is None else gram[at]
        if step:
            shares = self.changes[at[0], :step, term] / self.pivots[:, :step]
            change -= times(self.changes[:, :step].mT, shares)
        a, pivot, before, l1 = self.a[at], self.diagonal[at], self.signs[at], problem.l1[at]
        after, way = (before == 0) * np.sign(a), np.where(before == 0, 1.0, -1.0)
        a, b = a / pivot, (self.b[at] + l1 * after) / pivot
        change[at] = pivot - way
        self.a[:] -= a[:, None] * change
        self.b[:] -= b[:, None] * change
        self.diagonal[:] -= change * change / pivot[:, None]
        self.a[at], self.b[at], self.diagonal[at] = way * a, way * b - l1 * before, -1 / pivot
        self.signs[at], self.changes[:, step], self.pivots[:, step] = after, change, pivot

    def refine(self, problem: PathProblem, groups: Array, steps: int) -> None:
        """Correct some groups' lines by what they leave of the normal equations."""
        span = slice(groups[0], groups[-1] + 1)  # a few more cost less than a copy
        index: Index = span if span.stop - span.start <= 2 * len(groups) else groups
        problem, own = stacks.take((problem, self), index)
        active, lines = (own.signs != 0)[:, None], np.stack([own.a, own.b], axis=1)
        sides = np.stack([problem.pull, problem.l1 * own.signs], axis=1)
        left = sides - problem.products(lines * active)
        errors, changes = left * active, own.changes[:, :steps]
        swept = (
            problem.products(errors) - errors @ changes.mT / own.pivots[:, None, :steps] @ changes
        )
        # The changes leave the diagonal of an active term too high by two.
        lines = np.where(active, lines + 2 * errors, left) - swept
        self.a[index], self.b[index] = lines.swapaxes(0, 1)

    def with_room(self, steps: int) -> "_Tableau":
        changes = np.empty((len(self.a), steps, self.a.shape[1]))
        pivots, count = np.empty(changes.shape[:2]), self.pivots.shape[1]
        changes[:, :count], pivots[:, :count] = self.changes, self.pivots
        return replace(self, changes=changes, pivots=pivots)


def homotopy_path(problem: PathProblem, positive: bool) -> tuple[Array, Array]:
    """The slopes `(p, G, A)`, and at how many of the strengths they are right.

    A problem is given up when its active terms are too nearly collinear.
    """
    (n_groups, width, height), strengths = problem.columns.shape, problem.strengths
    problem = replace(problem, strengths=strengths[:, :0])  # not worth copying as groups finish
    size, count = min(width, height), strengths.shape[1]
    signs, b = np.zeros((2, n_groups, width))
    history = np.empty((n_groups, size, width)), np.empty((n_groups, size))
    tableau = _Tableau(signs, problem.pull.copy(), b, np.ones_like(b), *history)
    groups, solved = np.arange(n_groups), np.zeros(n_groups, np.intp)
    lines, drifting = [], np.zeros(n_groups, bool)

    for step in range(10 * size + 50):
        sound = np.ones(len(groups), bool)
        if not (inflation := np.abs(tableau.diagonal)).max() <= _HARMLESS_INFLATION:
            drifting[groups] |= (inflation > _HARMLESS_INFLATION).any(axis=1)
            sound &= (inflation <= MAX_INFLATION).all(axis=1)
        limits = tableau.limits(problem, positive)
        limit = limits[np.arange(len(groups)), limits.argmax(axis=1)]
        # Of interchangeable terms, the first enters.
        term = (limits >= limit[:, None] * (1 - 1e-12)).argmax(axis=1)
        place = solved[groups]
        if len(moved := np.flatnonzero(sound & (limit < strengths[groups, place]))):
            if len(chosen := moved[drifting[groups[moved]]]):
                tableau.refine(problem, chosen, step)
            own = stacks.take((tableau.signs, tableau.a, tableau.b, problem.lengths), moved)
            lines.append((groups[moved] * count + place[moved], *own))
            solved[groups[moved]] = count_above(strengths, limit[moved], groups[moved])

        if not (going := sound & (solved[groups] < count)).all():
            state = problem, tableau, groups, term
            problem, tableau, groups, term = stacks.take(state, np.flatnonzero(going))
        if not len(groups):
            break
        if step == tableau.pivots.shape[1]:
            tableau = tableau.with_room(step + step // 2 + 1)
        tableau.pivot(problem, term, step)
    if not lines:
        return np.zeros((width, n_groups, count)), solved
    return _along(strengths, *stacks.concat(lines)), solved


def _along(
    strengths: Array, starts: Array, signs: Array, a: Array, b: Array, lengths: Array
) -> Array:
    """The slopes on lines that each hold from a place in the flattened strengths to the next's."""
    order, scale = np.argsort(starts, kind="stable"), np.abs(signs) / lengths
    runs = np.diff(starts[order], append=strengths.size)
    runs[0] += starts[order[0]]
    slopes = np.empty((signs.shape[1], strengths.size))
    levels, rates = ((each * scale + 0.0).T.take(order, axis=1) for each in (a, b))  # no -0.0
    for terms in threads.spans(len(slopes), _CELLS_AT_ONCE // strengths.size):
        np.multiply(rates[terms].repeat(runs, axis=1), strengths.ravel(), out=slopes[terms])
        np.subtract(levels[terms].repeat(runs, axis=1), slopes[terms], out=slopes[terms])
    return slopes.reshape(-1, *strengths.shape)
