"""Lasso paths of wide or collinear problems, followed from one change of sign to the next.

The active columns stay independent by themselves, since a column that they span has no pull on
what they leave. Their pseudo-inverse changes by rank one as a term enters or leaves. That gathers
rounding error, so every line is checked, and a problem is given up at the first that is off.
"""

from dataclasses import dataclass

import numpy as np

from polars_regr.core import stacks
from polars_regr.core.arrays import Array, dot, ratio, times
from polars_regr.core.solvers.lines import Lines, Margins, PathProblem
from polars_regr.core.stacks import Stack

# How many times its slack a gradient may be off before the rounding counts as too much.
_DRIFT = 30


@dataclass(frozen=True)
class _Active(Stack):
    """Slots `(G, k)` that hold a term, or -1, with its column and its pseudo-inverse's row."""

    terms: Array
    columns: Array
    inverse: Array

    def change(self, term: Array, column: Array, enters: Array, top: int) -> None:
        """Let each group's `term` enter or leave. Only the first `top` slots are touched."""
        every, columns, inverse = np.arange(len(term)), self.columns[:, :top], self.inverse[:, :top]
        slot = (self.terms == np.where(enters, -1, term)[:, None]).argmax(axis=1)
        vector = np.where(enters[:, None], column, self.inverse[every, slot])
        shares, direction = times(inverse, vector), vector
        if enters.any():  # what the other columns leave of the new one, projected twice
            direction = vector - times(columns.mT, shares * enters[:, None])
            more = times(inverse, direction) * enters[:, None]
            shares, direction = shares + more, direction - times(columns.mT, more)
        direction = ratio(direction, dot(direction, direction)[:, None])
        inverse -= shares[:, :, None] * direction[:, None]
        self.terms[every, slot] = np.where(enters, term, -1)
        self.columns[every, slot] = column * enters[:, None]
        self.inverse[every, slot] = direction * enters[:, None]


def homotopy_path(problem: PathProblem, positive: bool) -> tuple[Array, Array]:
    """The coefficients `(G, A, p)`, and at how many of the strengths they are right."""
    (n_groups, width, height), count = problem.columns.shape, problem.strengths.shape[1]
    size, top = min(width, height), 0
    active = _Active(np.full((n_groups, size), -1), *np.zeros((2, n_groups, size, height)))
    lines, groups, signs = Lines(problem), np.arange(n_groups), np.zeros((n_groups, width))
    place, solved = np.zeros((2, n_groups), np.intp)

    for _ in range(10 * size + 50):
        every = np.arange(len(groups))
        line, pulls = _line(problem, active, signs, top)
        margins = Margins.of(problem, signs, line, pulls, positive)
        limits = margins.limits()
        # Of interchangeable terms, the first enters.
        term = (limits >= limits.max(axis=1, keepdims=True) * (1 - 1e-12)).argmax(axis=1)
        limit = limits[every, term]
        reached = np.maximum(problem.passed(limit), place)

        sound = np.ones(len(groups), bool)
        if (moves := reached > place).any():
            sound = ~moves | _holds(problem, margins, pulls, problem.strengths[every, place, None])
            moves &= sound
            lines.add(groups[moves], place[moves], line[moves])
            solved[groups] = place = np.where(moves, reached, place)

        enters = signs[every, term] == 0
        signs[every, term] = enters * np.sign(pulls[every, 0, term])
        going = sound & (place < count) & ~(enters & (active.terms >= 0).all(axis=1))
        if not going.any():
            break
        if not going.all():
            state = (problem, active, groups, signs, place, term, enters)
            problem, active, groups, signs, place, term, enters = stacks.take(state, going)
        active.change(term, problem.columns[np.arange(len(term)), term], enters, top)
        top = max(top, int(np.count_nonzero(signs, axis=1).max()))
    return lines.coefficients(), solved


def _line(problem: PathProblem, active: _Active, signs: Array, top: int) -> tuple[Array, Array]:
    """The line of these signs, and the pull on every term along it."""
    at, inverse = (np.arange(len(signs))[:, None], active.terms[:, :top]), active.inverse[:, :top]
    growth = times(inverse.mT, problem.l1[at] * signs[at])  # of the residual, with the strength
    own = np.stack([problem.y, growth], axis=1) @ inverse.mT
    residuals = own @ active.columns[:, :top]
    np.subtract(problem.y, residuals[:, 0], out=residuals[:, 0])
    line = np.zeros((len(signs), 2, signs.shape[1] + 1))  # empty slots write to the spare place
    line.mT[at] = own.mT
    return line[:, :, :-1], residuals @ problem.columns.mT


def _holds(problem: PathProblem, margins: Margins, pulls: Array, strength: Array) -> Array:
    """Whether the optimality conditions hold at `strength`."""
    allowed, signs = _DRIFT * problem.slack[:, None], margins.signs
    error = pulls[:, 0] + strength * (pulls[:, 1] - problem.l1 * signs)
    inside = (margins.base + strength * margins.slope >= -allowed).all(axis=0)
    return (inside & (np.abs(error * signs) <= allowed)).all(axis=1)  # type: ignore[no-any-return]
