"""Newton's method under an elastic net: each step is a penalised least-squares problem."""

from dataclasses import dataclass

import numpy as np

from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array, dot, ratio, times
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.system import System
from polars_regr.linalg.triangles import solve_upper
from polars_regr.solvers.iterative.families import Family
from polars_regr.solvers.iterative.newton import Newton, Objective, State, Sums, predictor
from polars_regr.solvers.iterative.sweeps import Sweep
from polars_regr.solvers.iterative.tiles import Tile, lengths, moments, root_of
from polars_regr.solvers.penalised.active_set import active_set
from polars_regr.solvers.penalised.path import Penalty, effective_dof
from polars_regr.solvers.penalised.ridge import ridge

# While no row's predictor has moved by more than this, its curvature is within a factor of 1.7.
_NEAR = 0.5
# With no more axes than this, a new curvature costs less than the further steps of an old one.
_FEW_AXES = 12


@dataclass(frozen=True)
class TermPenalties(Stack):
    """`lift` `(G, k, q)` takes any level and then the slopes to coefficients on the axes.

    `l1` and `l2` `(G, p)` are the penalties of the slopes at an `alpha` of one.
    """

    lift: Array
    l1: Array
    l2: Array

    @classmethod
    def of(cls, system: System, n_axes: int, penalty: Penalty) -> "TermPenalties":
        first, weight = int(system.intercept), system.summary.weight[:, None]
        lift = np.zeros((system.n_groups, n_axes, first + system.n_terms))
        lift[:, :first, :first] = 1
        lift[:, first:, first:] = ratio(system.x[:, : n_axes - first], np.sqrt(weight)[:, None])
        l1, l2 = penalty.per_term(system)
        return cls(lift, l1 * weight, l2 * weight)


class Proximal(Newton):
    """Its points are any level and the slopes, so that a slope of zero is exactly that."""

    may_separate = False
    # Along a path, the last curvature serves while the predictor stays near. Steps then leave an
    # error of a small share of their length, not of its square.
    reuses_curvature = False

    def __init__(
        self, problem: Objective, sweep: Sweep, terms: TermPenalties, penalty: Penalty, alpha: Array
    ) -> None:
        super().__init__(problem, sweep)
        self.terms, self.penalty, self.alpha = terms, penalty, alpha
        self.first = terms.lift.shape[2] - terms.l1.shape[1]
        self._grams = np.zeros((*problem.idle.shape, problem.idle.shape[1]))
        self._taken_at = np.full(problem.idle.shape, np.inf)

    def on_axes(self, points: Array, groups: Array | slice = slice(None)) -> Array:
        return times(self.terms.lift[groups], points)

    def shrunk(self, null: Array, start: Array, groups: Array) -> tuple[Array, Array]:
        """The points for the null model and for a start without the penalty, both on the axes."""
        first, lift = self.first, self.terms.lift[groups]
        base, point = np.zeros((2, len(null), lift.shape[2]))
        base[:, :first] = point[:, :first] = null[:, :first]
        root, goal = np.sqrt(self.problem.information[groups])[:, None], start[groups, first:]
        x = root[:, None] * lift[:, first:, first:]
        point[groups, first:] = np.nan_to_num(self._slopes(x, root * goal, None, groups))
        kept = self.on_axes(point[groups], groups)[:, first:]
        share = ratio(dot(kept, kept), dot(goal, goal))[:, None]
        point[groups, :first] += share * (start - null)[groups, :first]
        return base, point

    def dof(self, gram: Array, slopes: Array) -> Array:
        """The effective number of every group's `slopes`, under the curvature `gram`."""
        x = (root_of(gram, self.problem.idle) @ self.terms.lift)[:, self.first :, self.first :]
        l2 = np.nan_to_num(self.alpha[:, None] * self.terms.l2)
        return effective_dof(np.nan_to_num(x), slopes, np.where(l2 > 0, l2, 1), self.penalty)

    def _weigh(self, state: State, groups: Array) -> Sums:
        family, points = state[:2]
        if not (self.reuses_curvature and family.convex and points.shape[1] > _FEW_AXES):
            return super()._weigh(state, groups)
        near = lengths(points[groups] - self._taken_at[groups]) * self._reach[groups] <= _NEAR
        sums = Sums(
            np.empty(len(groups)),
            np.empty((len(groups), points.shape[1] + 1, points.shape[1])),
            None,
            np.zeros((len(groups), 3)),
        )
        if len(far := groups[~near]):
            stacks.put(sums, ~near, fresh := super()._weigh(state, far))
            self._grams[far], self._taken_at[far] = fresh.products[:, :-1], points[far]
        if len(close := groups[near]):
            sums.loss[near], sums.products[near, -1] = self.sweep(_scores, (family, points), close)
            sums.products[near, :-1] = self._grams[close]
        return sums

    def _solve(self, sums: Sums, point: Array, groups: Array) -> tuple[Array, Array, Array]:
        first, idle, terms = self.first, self.problem.idle[groups], self.terms
        root, score = root_of(sums.gram(idle), idle), sums.products[:, -1]
        x = root @ terms.lift[groups]
        y = times(x, point) + solve_upper(root, score[:, :, None], transposed=True)[:, :, 0]
        slopes, goal = point[:, first:], np.empty_like(point)
        goal[:, first:] = self._slopes(x[:, first:, first:], y[:, first:], slopes, groups)
        if first:
            goal[:, 0] = (y[:, 0] - dot(x[:, 0, 1:], goal[:, 1:])) / x[:, 0, 0]
        size = dot(terms.l1[groups], np.abs(slopes)) + dot(terms.l2[groups], slopes**2) / 2
        return sums.loss + self.alpha[groups] * size, goal - point, np.zeros(len(groups))

    def _slopes(self, x: Array, y: Array, start: Array | None, groups: Array) -> Array:
        """The penalised least-squares slopes; NaN where there are none."""
        slopes, penalty = np.full((len(x), x.shape[2]), np.nan), self.penalty
        if not slopes.size:
            return slopes
        sound = np.isfinite(np.einsum("gij,gij->g", x, x) + dot(y, y))
        x, y, groups = x[sound], y[sound], groups[sound]
        alpha = self.alpha[groups, None]
        l1, l2 = alpha * self.terms.l1[groups], alpha * self.terms.l2[groups]
        if penalty.is_ridge:
            slopes[sound] = ridge(x, y, np.sqrt(l2))[0]
        else:
            start = None if start is None else start[sound]
            tol, most = penalty.tol, penalty.max_iter
            found, _, converged = active_set(
                x, y, l1, l2, positive=False, tol=tol, max_iter=most, start=start
            )
            slopes[sound] = np.where(converged[:, None], found, np.nan)
        return slopes


def _scores(tile: Tile, state: tuple[Family, Array]) -> tuple[Array, Array]:
    loss, score, _ = state[0].derivatives(tile.target, predictor(tile, state[1]))
    return tile.total(loss), moments(tile.z, tile.weighed(score))
