"""Huber's estimator: solve `Σ ψ(√w·r / s)·√w·z = 0`, where `ψ` clips at `±epsilon`.

The scale `s` is the median of `|√w·r|` over 0.6745, at the solution. Plain reweighting can take
thousands of steps to get there. The equations are piecewise linear, so Newton's method on the
coefficients and the scale together lands on the solution once it is near. Groups for which that
fails go on to a search along the scale alone.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import EPS, Array, dot, ratio
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.status import Status
from polars_regr.linalg.triangles import invert_upper
from polars_regr.solvers.iterative.pinball import fit_quantile
from polars_regr.solvers.iterative.reweighting import Proposal, reweight
from polars_regr.solvers.iterative.sweeps import HeldTiles
from polars_regr.solvers.iterative.tiles import (
    Axes,
    Tile,
    fitted,
    lengths,
    medians,
    middle_values,
    moments,
    products,
    root_of,
    solve_with,
    typical_size,
)

_NORMAL_MAD = 0.6744897501960817


@dataclass(frozen=True)
class Spread(Stack):
    """The scale, how many rows are not clipped, and `Σ (s·ψ)²`."""

    scale: Array
    inliers: Array
    squares: Array


def survey(intercept: bool, tile: Tile, weight: Array) -> tuple[Array, Array, Array]:
    """The target's median, the size of the rest, and the least-squares fit of that rest."""
    centre = medians(tile.target, tile) * intercept
    target = tile.target - centre[:, None]
    fit = moments(tile.z, tile.weighed(target)) / weight[:, None]
    return centre, typical_size(target, tile), fit


def weigh(
    epsilon: float, clipped_share: float, tile: Tile, state: tuple[Array, Array, Array | None]
) -> tuple[Array, Array, Spread]:
    """The products with the score and its clipped part, the scale's gradient, and the spread.

    In the products, clipped rows have `clipped_share` of their weight in plain reweighting.
    """
    point, centre, trial = state
    residual = _residuals(tile, point, centre)
    sizes = np.abs(residual * tile.roots if tile.weighted else residual)
    middle = middle_values(sizes, tile)
    scale = (middle[0] + middle[1]) / (2 * _NORMAL_MAD)

    slope, every = np.zeros_like(point), np.arange(len(point))
    for value in middle:
        row = (sizes == value[:, None]).argmax(axis=1)
        slope -= ratio(value, residual[every, row])[:, None] * tile.z[every, :, row]

    limit = np.maximum(epsilon * (scale if trial is None else trial), 1e-300)[:, None]
    clipped = (sizes > limit).astype(np.float64)
    shares = np.divide(limit, np.maximum(sizes, limit, out=sizes), out=sizes)
    residual *= shares
    score = residual
    if tile.weights is not None:
        score = residual * tile.weights
        shares *= tile.weights
    outliers = np.vecdot(clipped, tile.real) if tile.weighted else tile.total(clipped)
    spread = Spread(scale, tile.sizes - outliers, np.vecdot(score, residual))
    if clipped_share < 1:
        shares *= 1 - clipped * (1 - clipped_share)
    return products(tile.z, shares, score, score * clipped), slope / (2 * _NORMAL_MAD), spread


def best_share(tile: Tile, state: tuple[Array, Array, Array, Array]) -> Array:
    """The share of a step, at most one, that lowers the loss most when rows clip at `limit`."""
    point, centre, step, limit = *state[:3], state[3][:, None]
    residual = _residuals(tile, point, centre) * tile.roots
    move = fitted(tile.z, step) * tile.roots
    # Stopping just short keeps rounding from deciding whether to cross a flat stretch.
    falls = move * np.clip(residual, -limit, limit)
    fall = (1 - 1e-6) * falls.sum(axis=1) - 1e-14 * np.abs(falls).sum(axis=1)
    # Along the step the loss falls ever more slowly. A row adds curvature while it is not clipped.
    reach = np.copysign(limit, move)
    knots = np.hstack([ratio(residual - reach, move), ratio(residual + reach, move)]).clip(0, 1)
    order = np.arange(len(knots))[:, None], knots.argsort()
    curvature = np.hstack([move**2, -(move**2)])[order].cumsum(axis=1)
    gaps = np.diff(knots[order], append=1)
    left = fall[:, None] - ((gaps * curvature).cumsum(axis=1) - gaps * curvature)
    walked = np.clip(left / np.maximum(curvature, 1e-300), 0, gaps).sum(axis=1)
    return (knots.min(axis=1) + walked) * (fall > 0)  # type: ignore[no-any-return]


def _residuals(tile: Tile, point: Array, centre: Array) -> Array:
    residual: Array = tile.target - centre[:, None]
    residual -= fitted(tile.z, point)
    return residual


_TOLERANCE = 1e-10
# A scale below this share of the target's size is rounding, and counts as zero.
_NO_SCALE = 1e-12
# Plain steps come first: where there are several solutions, they head for the usual one.
_PLAIN_STEPS = 2
# Newton steps leave clipped rows this share of their weight, so that flat directions stay put.
_CLIPPED_SHARE = 1e-4
# A Newton step of more scales than this shows that too few rows are left to hold the fit.
_LONGEST_STEP = 30


def fit_huber(
    rows: Rows, axes: Axes, groups: Array, weight: Array, epsilon: float, *, intercept: bool
) -> tuple[Array, Array, Array, Spread]:
    """The coefficients on the axes, iteration counts, statuses and spreads of all groups."""
    sweep = HeldTiles(rows, axes, whole=True)
    found = sweep(partial(survey, intercept), weight, groups)
    centre, size, start = stacks.scatter(found, groups, len(weight))
    root, spread = np.sqrt(ratio(weight, rows.partition.sizes)), Spread(*np.zeros((3, len(weight))))
    equations = _Equations(sweep, epsilon, axes.idle, weight, root, centre, size, spread)
    still = np.zeros_like(start)
    points, counts, status = reweight(_Jointly(equations), start, still, groups)
    if len(left := np.flatnonzero(status == Status.NOT_CONVERGED)):
        trials = np.zeros(len(weight))
        trials[left] = equations.tangent(points, None, left, plain=True).trial
        points, more, status = reweight(_ScaleSearch(equations, trials), points, still, left)
        counts += more
    points[:, :1] += centre[:, None]

    # As the scale goes to zero, Huber's loss becomes absolute error.
    if len(flat := groups[(spread.scale[groups] == 0) & (status[groups] == Status.OK)]):
        roots = None if rows.weights is None else np.sqrt(rows.weights, dtype=np.float64)
        median = fit_quantile(replace(rows, weights=roots), axes, flat, 0.5, intercept=intercept)
        points[flat] = median.point[flat]
        status[~median.converged] = Status.NOT_CONVERGED
    return points, counts, status, spread


@dataclass(frozen=True)
class _Tangent:
    """The equations at some point and `trial` scale, taken as linear.

    `step` solves them at that scale, and `drift` is its change with the scale's logarithm.
    `excess` is the residuals' scale less the trial, which Newton would multiply by `factor`.
    """

    trial: Array
    merit: Array
    step: Array
    drift: Array
    excess: Array
    factor: Array
    size: Array  # of the values that the residuals are differences of

    @property
    def balanced(self) -> Array:
        """Whether the score is mere rounding. Along a flat direction, even that asks for a step."""
        return self.merit <= 4 * EPS * self.size


@dataclass(frozen=True)
class _Equations:
    """The target is taken about `centre`, and has `size` there. `spread` is the latest found."""

    sweep: HeldTiles
    epsilon: float
    idle: Array
    weight: Array
    typical_root: Array
    centre: Array
    size: Array
    spread: Spread

    def tangent(self, points: Array, trials: Array | None, groups: Array, plain: bool) -> _Tangent:
        """Without `trials`, rows are clipped by the scale of the residuals."""
        task = partial(weigh, self.epsilon, 1.0 if plain else _CLIPPED_SHARE)
        sums, slope, spread = self.sweep(task, (points, self.centre, trials), groups)
        stacks.put(self.spread, groups, spread)
        inverse = invert_upper(root_of(sums[:, :-2], self.idle[groups]))
        step, drift = solve_with(inverse, sums[:, -2]), solve_with(inverse, sums[:, -1])
        trial = spread.scale if trials is None else trials[groups]
        excess, room = spread.scale - trial, np.maximum(trial - dot(slope, drift), 1e-6 * trial)
        merit = lengths(sums[:, -2]) / self.weight[groups]
        factor = 1 + ratio(excess + dot(slope, step), room)
        # A tangent that points to a scale of zero is followed far, but not one that points beyond.
        usual = np.where(factor < 0, 0.5, np.clip(factor, 0.25, 2))
        factor = np.where(abs(factor) < 1e-3, 1e-3, usual)
        size = self.size[groups] + lengths(points[groups])
        return _Tangent(trial, merit, step, drift, excess, factor, size)

    def verdict(self, tangent: _Tangent, step: Array, groups: Array) -> Array:
        root = self.typical_root[groups]
        scale = self.spread.scale[groups] / root
        distance = lengths(step) * ~tangent.balanced + abs(tangent.excess) / root
        done = distance <= _TOLERANCE * scale + 4 * EPS * tangent.size
        # A scale that creeps towards zero can lose its score in rounding a little earlier.
        flat = scale <= _NO_SCALE * tangent.size * np.where(done & (tangent.factor < 0.9), 1e3, 1)
        self.spread.scale[groups[flat]] = 0
        return np.where(done | flat, Status.OK, Status.NOT_CONVERGED)


class _Jointly:
    """A method for `reweight`: plain steps, then Newton's for as long as they shrink the score."""

    retreats = False
    max_iter = 30

    def __init__(self, equations: _Equations) -> None:
        self._equations, self._passes = equations, 0

    def propose(self, points: Array, steps: Array, groups: Array) -> Proposal:
        self._passes += 1
        plain = self._passes <= _PLAIN_STEPS
        tangent = self._equations.tangent(points, None, groups, plain)
        step = tangent.step + (0 if plain else (tangent.factor - 1)[:, None] * tangent.drift)
        verdict = self._equations.verdict(tangent, step, groups)
        bar = np.full(len(groups), np.inf) if plain else 0.9 * tangent.merit
        wild = lengths(step) * self._equations.typical_root[groups] > _LONGEST_STEP * tangent.trial
        step[wild & (not plain)] = 0  # the score then stays, which ends this method
        return Proposal(tangent.merit, step, bar, verdict)


class _ScaleSearch:
    """A slower and surer method for `reweight`.

    At a fixed trial scale the loss is convex, and exact line searches find its minimum. The
    residuals there tell whether the trial is too high or too low, which brackets the solution.
    """

    retreats = False
    max_iter = 500

    def __init__(self, equations: _Equations, trials: Array) -> None:
        self._equations, self._trials = equations, trials
        self._low, self._high = np.zeros_like(trials), np.full_like(trials, np.inf)

    def propose(self, points: Array, steps: Array, groups: Array) -> Proposal:
        equations = self._equations
        tangent = equations.tangent(points, self._trials, groups, plain=False)
        verdict = equations.verdict(tangent, tangent.step, groups)
        trial = np.where(verdict == Status.OK, tangent.trial, self._next_trial(tangent, groups))
        self._trials[groups] = trial
        steps = np.zeros_like(points)
        steps[groups] = tangent.step + (ratio(trial, tangent.trial) - 1)[:, None] * tangent.drift
        state = (points, equations.centre, steps, equations.epsilon * self._trials)
        step = steps[groups] * equations.sweep(best_share, state, groups)[:, None]
        return Proposal(tangent.merit, step, np.full(len(groups), np.inf), verdict)

    def _next_trial(self, tangent: _Tangent, groups: Array) -> Array:
        """Newton's, or else the middle of the bracket, once the point has settled at this one."""
        trial, excess, root = tangent.trial, tangent.excess, self._equations.typical_root[groups]
        settled = tangent.balanced | (lengths(tangent.step) * root <= abs(excess) / 5)
        low = np.where(settled & (excess > 0), trial, self._low[groups])
        high = np.where(settled & (excess < 0), trial, self._high[groups])
        # A bracket that closes on no solution came from a point that only seemed settled.
        mistaken = high - low < abs(excess) / 100
        low[mistaken], high[mistaken] = 0, np.inf
        self._low[groups], self._high[groups] = low, high
        wanted, middle = trial * tangent.factor, np.minimum((low + high) / 2, 2 * trial)
        wanted = np.where((low < wanted) & (wanted < high), wanted, middle)
        return np.where(settled, wanted, trial)
