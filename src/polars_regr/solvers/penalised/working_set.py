"""Lasso and elastic net for one group with many terms, without the triangle of them all.

Only the active columns are multiplied with each other. The rest meet the residuals alone, to
check the optimality conditions. Whatever is in doubt gives None, and is left to the other solvers.
"""

from typing import NamedTuple

import numpy as np

from polars_regr.linalg.accumulate import MAX_INFLATION
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.rank import MARGIN
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.system import Rounding, System
from polars_regr.linalg.triangles import cholesky, invert_upper, solve_upper
from polars_regr.linalg.unfactored import MANY_TERMS, Unfactored
from polars_regr.solvers.penalised.path import Penalty, solve_path

_FIRST_INTAKE = 32
# Changing all wrong signs at once can cycle. It is given so many steps that gain nothing.
_PATIENCE = 4
# A term with a larger share of rounding may be redundant, which only a rank test tells.
_MOST_BLUR = 1e-6


class _Pivoted(NamedTuple):
    """`root` is that of the active terms' normal equations. `excess` is a pull less its bound."""

    active: Array
    slopes: Array
    root: Array
    excess: Array
    steps: int


class WorkingSet(System):
    """A system of one group, whose `x` need not be a triangle and whose rank is not decided."""

    def __init__(self, summary: Summary, rounding: Rounding, intercept: bool) -> None:
        self.summary, self.rounding, self.intercept = summary, rounding, intercept
        self.n_groups, self.n_terms = rounding.noise.shape
        matrix = summary.rows if isinstance(summary, Unfactored) else summary.r
        sizes, root = summary.spread, np.sqrt(summary.weight)
        if not intercept:
            matrix = np.concatenate([matrix, root * summary.mean[:, None]], axis=1)
            sizes = np.hypot(sizes, summary.mean)
        self.x, self.y = matrix[:, :, :-1], matrix[:, :, -1]
        self.rank, self.echelon = np.zeros(1, np.int64), None
        self.overflowed = ~np.isfinite(summary.weight * np.vecdot(sizes, sizes))
        self._lengths, self._size = root * sizes[0, :-1], root * sizes[0, -1]
        self._blur = np.where(self._lengths > 0, rounding.noise[0] / sizes[0, :-1], 0)

    def solve_at(
        self, penalty: Penalty, strength: Array
    ) -> tuple[Array, Array, Array, Array] | None:
        """As `path.solve_at`."""
        if (found := self._pivot(penalty, strength, self.n_terms)) is None:
            return None
        active, root = found.active, found.root
        inverse = invert_upper(root[None])[0]
        variances = np.vecdot(inverse, inverse)
        is_accurate = (variances * np.vecdot(root.T, root.T) <= MAX_INFLATION).all()
        # A term on its bound could stand in for active ones, so the solution need not be unique.
        is_unique = (found.excess < -self._doubt(active)).all()
        if not (is_accurate and is_unique and (self._blur[active] < _MOST_BLUR).all()):
            return None
        slopes = np.zeros((1, self.n_terms))
        slopes[0, active] = found.slopes
        shrunk = strength * (penalty.per_term(self)[1][0, active] @ variances)
        return slopes, len(active) - shrunk, np.array([found.steps]), np.ones(1, bool)

    def is_sparse(self, penalty: Penalty, strength: Array) -> bool:
        """Whether so few terms are active that each fold's `solve_path` would repay."""
        most = min(self.n_terms, self.summary.counts.used[0]) // 6
        return self.n_terms >= 2 * MANY_TERMS and self._pivot(penalty, strength, most) is not None

    def solve_path(self, penalty: Penalty, strengths: Array) -> Array | None:
        """The slopes `(1, p, A)`, from the summary of the terms that any of `strengths` needs."""
        if (weakest := self._pivot(penalty, strengths[:, -1], self.n_terms // 2)) is None:
            return None
        bounds, working = penalty.per_term(self)[0].T * strengths, np.zeros(self.n_terms, bool)
        wanted = weakest.excess > -0.1 * bounds[:, -1]
        wanted[weakest.active] = wanted[weakest.excess.argmax()] = True
        while wanted.any():
            terms = np.flatnonzero(working := working | wanted)
            narrow = self.summary.select([*terms, -1]), Rounding(self.rounding.noise[:, terms])
            found = solve_path(System(*narrow, self.intercept), penalty, strengths)[0]
            if np.isnan(found).any():
                return None
            pulls = self.x[0].T @ (self.y.T - self.x[0][:, terms] @ found)
            excess = (pulls if penalty.positive else np.abs(pulls)) - bounds
            wanted = (excess.max(axis=1) >= -self._doubt(terms)) & ~working
        slopes = np.zeros((1, *bounds.shape))
        slopes[0, terms] = found
        return slopes

    def _pivot(self, penalty: Penalty, strength: Array, most: int) -> _Pivoted | None:
        """Block principal pivoting, which at most doubles the active terms, up to `most`."""
        l1, l2 = (strength * each[0] for each in penalty.per_term(self))
        columns, y = self.x[0].T, self.y[0]
        most = min(most, self.summary.counts.used[0] * 3 // 4)  # more are nearly dependent
        active, signs, slopes = np.zeros(0, np.intp), np.zeros(0), np.zeros(0)
        gram = root = np.zeros((0, 0))
        pull = first_pull = columns @ y
        fewest, largest, patience = np.inf, 0, _PATIENCE
        for step in range(0 if self.overflowed else penalty.max_iter + 1):
            excess = (pull if penalty.positive else np.abs(pull)) - l1
            excess[active] = -np.inf
            new, kept = np.flatnonzero(excess > 0), np.flatnonzero(slopes * signs > 0)
            if not (wrong := len(new) + len(active) - len(kept)):
                return _Pivoted(active, slopes, root, excess, step)
            patience -= wrong >= fewest and len(kept) <= largest
            fewest, largest = min(fewest, wrong), max(largest, len(kept))
            intake = min(max(len(kept), _FIRST_INTAKE), most - len(kept))
            if not patience or intake <= 0 or np.isnan(slopes).any():
                break
            if len(new) > intake:
                new = new[np.argpartition(-excess[new] / self._lengths[new], intake)[:intake]]
            active, old = np.concatenate([active[kept], new]), len(kept)
            signs = np.concatenate([signs[kept], np.sign(pull[new])])

            # The upper triangle. With the right side as its border, Cholesky does half the solve.
            chosen, before, gram = columns[active], gram, np.zeros((len(active) + 1,) * 2)
            gram[:old, :old], gram[:-1, old:-1] = before[kept][:, kept], chosen @ chosen[old:].T
            gram[:-1, -1], gram[-1, -1] = first_pull[active] - l1[active] * signs, np.inf
            np.fill_diagonal(gram[old:-1, old:-1], gram.diagonal()[old:-1] + l2[new])
            bordered = cholesky(gram[None])[:, :-1]
            root, slopes = (
                bordered[0, :, :-1],
                solve_upper(bordered[:, :, :-1], bordered[:, :, -1:]).ravel(),
            )
            pull = columns @ (y - slopes @ chosen)
        return None

    def _doubt(self, active: Array) -> Array:
        """How much of each term's pull may be rounding: its own, or that of the active terms."""
        blur = self._blur + self._blur[active].max(initial=0)
        return MARGIN * blur * self._lengths * self._size  # type: ignore[no-any-return]


def with_rank(system: System) -> System:
    """The system that the other solvers need."""
    is_open = isinstance(system, WorkingSet)
    return System(system.summary, system.rounding, system.intercept) if is_open else system
