"""Newton's method for a GLM: minimise `Σ w·loss(y, offset + z·β) + βᵀ·penalty·β / 2`."""

from dataclasses import dataclass
from functools import partial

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


@dataclass(frozen=True)
class _Sums(Stack):
    """`products` ends with the score. `peaks` `(G, 3)` are merged by their maximum.

    They are the longest row, and the most that the last step helped and harmed a row.
    """

    loss: Array
    products: Array
    peaks: Array

    def merge(self, other: "_Sums") -> "_Sums":
        peaks = np.maximum(self.peaks, other.peaks)
        return _Sums(self.loss + other.loss, self.products + other.products, peaks)


class Newton:
    """A method for `reweight`. `information` is a typical total curvature of each group."""

    retreats = True
    max_iter = 200

    def __init__(
        self, family: Family, sweep: Sweep, idle: Array, information: Array, penalty: Array | None
    ) -> None:
        self._family, self._sweep, self._idle = family, sweep, idle
        self._information, self._penalty = information, penalty
        self._reach, self._passes = np.zeros(len(idle)), 0
        # Where the weights make the axes ill-conditioned, products are taken of `turn · z`.
        self.turn: Array | None = None

    def guess(self, mean: Array, groups: Array) -> Array:
        """A start for `groups`: one step from means halfway between the target and `mean`."""
        sums = self._sweep(partial(_first_products, self._family), mean, groups)
        penalty = 0 if self._penalty is None else self._penalty[groups]
        inverse = invert_upper(root_of(sums[:, :-1] + penalty, self._idle[groups]))
        return np.nan_to_num(solve_with(inverse, sums[:, -1]), posinf=0, neginf=0)

    def propose(self, points: Array, steps: Array, groups: Array) -> Proposal:
        watching = self._passes >= _PATIENCE and self._penalty is None
        task = partial(_weigh, self._family, not self._passes)
        sums = self._sweep(task, (points, steps if watching else None, self.turn), groups)
        self._passes += 1
        reach, helped, harmed = sums.peaks.T
        reach = self._reach[groups] = np.maximum(self._reach[groups], reach)
        point, information = points[groups], self._information[groups]
        merit, step, gain = self._solve(sums, point, groups)

        length, size = lengths(step), lengths(point)
        moved = length * reach
        done = (moved <= _TOLERANCE) | (length <= 1e-14 * size)
        verdict = np.where(done, Status.OK, Status.NOT_CONVERGED)
        if watching:
            # Either the last step could be repeated for ever, or the likelihood is flat to
            # rounding while the predictor still strides on.
            endless = (helped > 1e-3) & (harmed <= _SEPARATION * helped)
            flat = (helped > 0.5) & (moved > 0.5) & (gain * reach**2 < 1e-15 * information)
            verdict[endless | flat] = Status.SEPARATED
        longest = np.maximum(size, 4)
        step *= (longest / np.maximum(length, longest))[:, None]
        bar = _allowing_rounding(merit, information)
        return Proposal(np.where(np.isfinite(length), merit, np.inf), step, bar, verdict)

    def _solve(self, sums: _Sums, point: Array, groups: Array) -> tuple[Array, Array, Array]:
        """The objective, Newton's step, and twice the fall that it promises."""
        merit, gram, score = sums.loss, sums.products[:, :-1], sums.products[:, -1]
        turn = None if self.turn is None else self.turn[groups]
        if self._penalty is not None:
            penalty = self._penalty[groups]
            pull = times(penalty, point)
            merit = merit + dot(pull, point) / 2
            if turn is not None:
                penalty, pull = turn @ penalty @ turn.mT, times(turn, pull)
            gram, score = gram + penalty, score - pull
        inverse = invert_upper(root_of(gram, self._idle[groups]))
        step = solve_with(inverse, score)

        inflation = (diagonal(gram) * np.einsum("gij,gij->gi", inverse, inverse)).max(axis=1)
        if (skewed := (inflation > _MAX_INFLATION) & np.isfinite(inflation)).any():
            if self.turn is None:
                self.turn = np.tile(np.eye(step.shape[1]), (len(self._idle), 1, 1))
            change = (inverse[skewed] / diagonal(inverse)[skewed, None]).mT
            self.turn[groups[skewed]] = change @ self.turn[groups[skewed]]
        return merit, step if turn is None else times(turn.mT, step), dot(step, score)


@dataclass
class Constant:
    """A method for `reweight` that fits only the offset and, if `free`, a constant."""

    family: Family
    sweep: Sweep
    loss: Array
    free: bool
    retreats: bool = True
    max_iter: int = 200

    def propose(self, points: Array, steps: Array, groups: Array) -> Proposal:
        loss, score, curvature = self.sweep(partial(_level_sums, self.family), points, groups)
        self.loss[groups] = loss
        step = np.clip(self.family.level_step(score / curvature), -20, 20) * self.free
        verdict = np.where(np.abs(step) < 1e-7, Status.OK, Status.NOT_CONVERGED)
        return Proposal(loss, step[:, None], _allowing_rounding(loss, curvature), verdict)


def _allowing_rounding(loss: Array, information: Array) -> Array:
    """The highest loss that does not count as worse."""
    return loss + 1e-12 * (np.abs(loss) + information)  # type: ignore[no-any-return]


def predictor(tile: Tile, point: Array) -> Array:
    eta = fitted(tile.z, point)
    return eta if tile.offset is None else np.add(eta, tile.offset, out=eta)


def weighted_products(tile: Tile, turn: Array | None, curvature: Array, *values: Array) -> Array:
    """`products` under the rows' own weights, of the turned axes. It overwrites its arguments."""
    if tile.weights is not None:
        for each in (curvature, *values):
            each *= tile.weights
    return products(tile.z if turn is None else turn @ tile.z, curvature, *values)


def _first_products(family: Family, tile: Tile, mean: Array) -> Array:
    between = (tile.target + mean[:, None]) / 2
    eta, curvature = family.link(between), family.information(between)
    score = family.derivatives(tile.target, eta)[1]
    score += curvature * (eta if tile.offset is None else eta - tile.offset)
    return weighted_products(tile, None, curvature, score)


def _level_sums(family: Family, tile: Tile, level: Array) -> tuple[Array, ...]:
    eta = level if tile.offset is None else level + tile.offset
    return tuple(map(tile.total, family.derivatives(tile.target, eta)))


def _weigh(
    family: Family, first: bool, tile: Tile, state: tuple[Array, Array | None, Array | None]
) -> _Sums:
    point, step, turn = state
    loss, score, curvature = family.derivatives(tile.target, predictor(tile, point))
    peaks = np.zeros((len(point), 3))
    if first:
        peaks[:, 0] = np.sqrt(largest(np.einsum("skl,skl->sl", tile.z, tile.z)))
    if step is not None:
        moves, escape = fitted(tile.z, step), family.escape(tile.target)
        helped = moves * escape
        peaks[:, 1] = largest(helped)
        peaks[:, 2] = largest(np.abs(moves) - helped)
    return _Sums(tile.total(loss), weighted_products(tile, turn, curvature, score), peaks)
