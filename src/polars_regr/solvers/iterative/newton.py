"""Newton's method for a GLM: minimise `Σ w·loss(y, offset + z·point)`."""

from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from polars_regr.linalg.arrays import Array, dot, times
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.status import Status
from polars_regr.linalg.triangles import diagonal, invert_upper
from polars_regr.solvers.iterative.families import Family
from polars_regr.solvers.iterative.reweighting import Proposal
from polars_regr.solvers.iterative.sweeps import Sweep
from polars_regr.solvers.iterative.tiles import (
    Tile,
    fitted,
    largest,
    lengths,
    products,
    root_of,
    solve_with,
)

# The last step moves no row's predictor by more than this, which leaves an error of its square.
_TOLERANCE = 1e-5
# Cross-products may magnify rounding by this much before the axes are turned to suit the weights.
_MAX_INFLATION = 1e4
# Fits that converge have mostly done so by this step. The rest are checked for separation.
_PATIENCE = 5
# A step separates if it harms no row by more than this share of what it does for some other.
_SEPARATION = 1e-10

# The family, the point, the step that led there if it is to be watched, and any turn.
State: TypeAlias = tuple[Family, Array, Array | None, Array | None]


@dataclass(frozen=True)
class Objective(Stack):
    """Each group's loss, and its sizes. An array in `family` is `(G, 1)`, to suit tiles.

    `mean` is the target's, `unit` a large change of the predictor, and `information` a typical
    total curvature. `idle` is that of the axes.
    """

    family: Family
    idle: Array
    mean: Array
    unit: Array
    information: Array

    def allowing_rounding(self, loss: Array, groups: Array) -> Array:
        """The highest loss that does not count as worse."""
        return loss + 1e-12 * (np.abs(loss) + self.information[groups] * self.unit[groups] ** 2)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Sums(Stack):
    """`products` ends with the score. A loss that is not convex also has `expected` products.

    `peaks` `(G, 3)` are merged by their maximum. They are the longest row, and the most that the
    last step helped and harmed a row.
    """

    loss: Array
    products: Array
    expected: Array | None
    peaks: Array

    def merge(self, other: "Sums") -> "Sums":
        expected = None if self.expected is None else self.expected + other.expected
        peaks = np.maximum(self.peaks, other.peaks)
        return Sums(self.loss + other.loss, self.products + other.products, expected, peaks)

    def gram(self, idle: Array) -> Array:
        """The curvature. Where it does not lead downhill, the expected one stands in."""
        gram = self.products[:, :-1]
        if self.expected is None:
            return gram
        firm = (diagonal(gram) > 0) | idle
        firm &= diagonal(root_of(gram, idle)) ** 2 > 1e-10 * np.abs(diagonal(gram))
        return np.where(np.all(firm, axis=1, keepdims=True)[:, None], gram, self.expected)


class Newton:
    """A method for `reweight`. `runaway` keeps the step along which a group was separated."""

    retreats = True
    may_separate = True

    def __init__(self, problem: Objective, sweep: Sweep) -> None:
        self.problem, self.sweep = problem, sweep
        # Towards a best fit on the edge of the range, the steps may never settle.
        self.max_iter = 60 if problem.family.has_edge else 200
        self._reach, self._passes = np.zeros(len(problem.idle)), 0
        self.runaway = np.zeros(problem.idle.shape)
        # Where the weights make the axes ill-conditioned, products are taken of `turn · z`.
        self.turn: Array | None = None

    def on_axes(self, points: Array, groups: Array | slice = slice(None)) -> Array:
        """The coefficients on the axes that the points of some groups stand for."""
        return points

    def propose(self, points: Array, steps: Array, groups: Array) -> Proposal:
        problem, watching = self.problem, self._passes >= _PATIENCE and self.may_separate
        family, unit = problem.family, problem.unit[groups]
        state = family, self.on_axes(points), steps if watching else None, self.turn
        sums = self._weigh(state, groups)
        self._passes += 1
        reach, helped, harmed = sums.peaks.T
        reach = self._reach[groups] = np.maximum(self._reach[groups], reach)
        merit, step, gain = self._solve(sums, points[groups], groups)

        length, size = lengths(self.on_axes(step, groups)), lengths(state[1][groups])
        moved = length * reach
        # Near an end of its range, a mean is far more sensitive than `unit` says.
        tolerance = _TOLERANCE * unit * (1e-3 if family.bounded else 1)
        done = (moved <= tolerance) | (length <= 1e-14 * size)
        verdict = np.where(done, Status.OK, Status.NOT_CONVERGED)
        if watching:
            # Either the last step could be repeated for ever, or the likelihood is flat to
            # rounding while the predictor still strides on.
            endless = (helped > 1e-3) & (harmed <= _SEPARATION * helped)
            striding = np.minimum(helped, moved) > family.link.stride
            flat = striding & (gain * reach**2 < 1e-15 * problem.information[groups])
            verdict[separated := endless | flat] = Status.SEPARATED
            self.runaway[groups[separated]] = steps[groups[separated]]
        longest = np.maximum(size, 4 * unit)
        step *= (longest / np.maximum(length, longest))[:, None]
        bar = problem.allowing_rounding(merit, groups)
        return Proposal(np.where(np.isfinite(length), merit, np.inf), step, bar, verdict)

    def _weigh(self, state: State, groups: Array) -> Sums:
        return self.sweep(partial(_weigh, not self._passes), state, groups)

    def _solve(self, sums: Sums, point: Array, groups: Array) -> tuple[Array, Array, Array]:
        """The objective, Newton's step, and twice the fall that it promises."""
        idle = self.problem.idle[groups]
        gram, score = sums.gram(idle), sums.products[:, -1]
        turn = None if self.turn is None else self.turn[groups]
        inverse = invert_upper(root_of(gram, idle))
        step = solve_with(inverse, score)

        inflation = (diagonal(gram) * np.einsum("gij,gij->gi", inverse, inverse)).max(axis=1)
        if (skewed := (inflation > _MAX_INFLATION) & np.isfinite(inflation)).any():
            if self.turn is None:
                self.turn = np.tile(np.eye(step.shape[1]), (len(self._reach), 1, 1))
            change = (inverse[skewed] / diagonal(inverse)[skewed, None]).mT
            self.turn[groups[skewed]] = change @ self.turn[groups[skewed]]
        return sums.loss, step if turn is None else times(turn.mT, step), dot(step, score)


@dataclass
class Constant:
    """A method for `reweight` that fits only the offset and, if `free`, a constant."""

    problem: Objective
    sweep: Sweep
    loss: Array
    free: bool
    retreats: bool = True
    max_iter: int = 200

    def propose(self, points: Array, steps: Array, groups: Array) -> Proposal:
        family, unit = self.problem.family, self.problem.unit[groups]
        loss, score, information = self.sweep(_level_sums, (family, points), groups)
        self.loss[groups] = loss
        step = np.clip(family.link.level_step(score / information) / unit, -20, 20) * self.free
        verdict = np.where(np.abs(step) < 1e-7, Status.OK, Status.NOT_CONVERGED)
        bar = self.problem.allowing_rounding(loss, groups)
        return Proposal(loss, (step * unit)[:, None], bar, verdict)


def guess(problem: Objective, sweep: Sweep, groups: Array) -> Array:
    """A start for `groups`: one step from means halfway between the target and its mean."""
    sums = sweep(_first_products, (problem.family, problem.mean[:, None]), groups)
    inverse = invert_upper(root_of(sums[:, :-1], problem.idle[groups]))
    return np.nan_to_num(solve_with(inverse, sums[:, -1]), posinf=0, neginf=0)


def predictor(tile: Tile, point: Array) -> Array:
    eta = fitted(tile.z, point)
    return eta if tile.offset is None else np.add(eta, tile.offset, out=eta)


def weighted_products(tile: Tile, turn: Array | None, curvature: Array, *values: Array) -> Array:
    """`products` under the rows' own weights, of the turned axes. It overwrites its arguments."""
    if tile.weights is not None:
        for each in (curvature, *values):
            each *= tile.weights
    return products(tile.z if turn is None else turn @ tile.z, curvature, *values)


def _information(family: Family, eta: Array) -> Array:
    """The expected curvature, or zero for a mean outside the range."""
    information = family.information(family.inside(mean := family.mean(eta)))
    if family.bounded:
        return information * ((mean > family.lowest) & (mean < family.highest))
    return information


def _first_products(tile: Tile, state: tuple[Family, Array]) -> Array:
    family, mean = state
    between = (np.maximum(tile.target, family.link.lowest) + mean) / 2
    eta = family.link(between)
    score = family.derivatives(tile.target, eta)[1]
    curvature = family.information(family.inside(between))
    score += curvature * (eta if tile.offset is None else eta - tile.offset)
    return weighted_products(tile, None, curvature, score)


def _level_sums(tile: Tile, state: tuple[Family, Array]) -> tuple[Array, ...]:
    family, level = state
    eta = level + (np.zeros(tile.target.shape) if tile.offset is None else tile.offset)
    loss, score, curvature = family.derivatives(tile.target, eta)
    information = curvature if family.canonical else _information(family, eta)
    return tile.total(loss), tile.total(score), tile.total(information)


def _weigh(first: bool, tile: Tile, state: State) -> Sums:
    family, point, step, turn = state
    loss, score, curvature = family.derivatives(tile.target, eta := predictor(tile, point))
    peaks = np.zeros((len(point), 3))
    if first:
        peaks[:, 0] = np.sqrt(largest(np.einsum("skl,skl->sl", tile.z, tile.z)))
    if step is not None:
        moves, escape = fitted(tile.z, step), family.escape(tile.target)
        helped = moves * escape
        peaks[:, 1] = largest(helped)
        peaks[:, 2] = largest(np.abs(moves) - helped)
    expected = None if family.convex else weighted_products(tile, turn, _information(family, eta))
    return Sums(tile.total(loss), weighted_products(tile, turn, curvature, score), expected, peaks)
