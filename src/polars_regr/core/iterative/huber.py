"""Huber's estimator: solve `Σ ψ(√w·r / s)·√w·z = 0`, where `ψ` clips at `±epsilon`.

The scale `s` is the median of `|√w·r|` over 0.6745, at the solution. Plain reweighting gets there
surely but slowly. The equations are piecewise linear, so Newton's method on the coefficients and
the scale together lands on the solution once it is near; a Newton step that fails is taken back.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polars_regr.core import stacks
from polars_regr.core.arrays import EPS, Array, dot, ratio
from polars_regr.core.iterative.panels import (
    Axes,
    Panel,
    fitted,
    medians,
    middle_values,
    moments,
    products,
    root_of,
    solve_with,
    typical_size,
)
from polars_regr.core.iterative.quantile import fit_quantile
from polars_regr.core.iterative.reweighting import Proposal, reweight
from polars_regr.core.iterative.sweeps import HeldPanels
from polars_regr.core.linalg import invert_upper
from polars_regr.core.rows import Rows
from polars_regr.core.stacks import Stack
from polars_regr.core.status import Status

_NORMAL_MAD = 0.6744897501960817
_TOLERANCE = 1e-10
# A scale below this share of the target's size is rounding, and counts as zero.
_NO_SCALE = 1e-12
# Plain steps at the start, and after a Newton step has failed.
_PLAIN_STEPS = 2
# After this many passes, plain steps that creep along a line are lengthened.
_PATIENCE = 12
# Newton steps leave clipped rows this share of their weight, so that flat directions stay put.
_CLIPPED_SHARE = 1e-4


@dataclass(frozen=True)
class Spread(Stack):
    """The scale, how many rows are not clipped, and `Σ (s·ψ)²`."""

    scale: Array
    inliers: Array
    squares: Array


def fit_huber(
    rows: Rows, axes: Axes, groups: Array, weight: Array, epsilon: float, *, intercept: bool
) -> tuple[Array, Array, Array, Spread]:
    """The coefficients on the axes, iteration counts, statuses and spreads of all groups."""
    n_groups = len(weight)
    sweep = HeldPanels(rows, axes, whole=True)
    centre, size, start = np.zeros(n_groups), np.zeros(n_groups), np.zeros(axes.idle.shape)
    if len(groups):
        survey = partial(_survey, intercept)
        centre[groups], size[groups], start[groups] = sweep(survey, weight, groups)
    method = _Huber(sweep, axes.idle, centre, size, weight, rows, epsilon)
    points, counts, status = reweight(method, np.zeros_like(start), start, groups)
    points[:, :1] += centre[:, None]

    # As the scale goes to zero, Huber's loss becomes absolute error.
    if len(flat := groups[(method.spread.scale[groups] == 0) & (status[groups] == Status.OK)]):
        roots = None if rows.weights is None else np.sqrt(rows.weights, dtype=np.float64)
        median = fit_quantile(replace(rows, weights=roots), axes, flat, 0.5, intercept=intercept)
        points[flat] = median.point[flat]
        status[~median.converged] = Status.NOT_CONVERGED
    return points, counts, status, method.spread


def _survey(intercept: bool, panel: Panel, weight: Array) -> tuple[Array, Array, Array]:
    """The target's median, the size of the rest, and the least-squares fit of that rest."""
    centre = medians(panel.target, panel) * intercept
    target = panel.target - centre[:, None]
    weighted = target if panel.weights is None else target * panel.weights
    return centre, typical_size(target, panel), moments(panel.z, weighted) / weight[:, None]


class _Huber:
    retreat = 0.0
    max_iter = 5000

    def __init__(
        self,
        sweep: HeldPanels,
        idle: Array,
        centre: Array,
        size: Array,
        weight: Array,
        rows: Rows,
        epsilon: float,
    ) -> None:
        self._sweep, self._idle, self._centre, self._size = sweep, idle, centre, size
        self._task = partial(_weigh, epsilon, rows.weights is not None)
        self._root = np.sqrt(ratio(weight, rows.partition.sizes))
        self._best, self._passes = np.full(len(weight), np.inf), 0
        self._limit, self._heading = np.full(len(weight), 0.1), np.zeros(idle.shape)
        self.spread = Spread(*np.zeros((3, len(weight))))

    def propose(self, points: Array, steps: Array, streaks: Array, groups: Array) -> Proposal:
        bold = streaks >= _PLAIN_STEPS
        sums, slope, spread = self._sweep(self._task, (points, self._centre, bold), groups)
        inverse = invert_upper(root_of(sums[:, :-2], self._idle[groups]))
        score, bold = sums[:, -2], bold[groups]
        # `step` solves the equations at this scale, and `drift` is its change with log(scale).
        step, drift = solve_with(inverse, score), solve_with(inverse, sums[:, -1])
        room = np.maximum(spread.scale - dot(slope, drift), 1e-6 * spread.scale)
        step += (bold * np.clip(ratio(dot(slope, step), room), -0.75, 1))[:, None] * drift

        size = self._size[groups] + np.linalg.norm(points[groups], axis=1)
        scale = spread.scale / self._root[groups]
        flat = scale <= _NO_SCALE * size
        done = flat | (np.linalg.norm(step, axis=1) <= _TOLERANCE * scale + 4 * EPS * size)
        self._passes += 1
        if self._passes > _PATIENCE:
            second = (streaks[groups] == 1) & ~done
            own = groups[second]
            step[second] = self._stride(steps[own], step[second], scale[second], own)
        spread.scale[flat] = 0
        stacks.put(self.spread, groups, spread)
        merit = np.linalg.norm(score, axis=1)
        best = self._best[groups] = np.fmin(self._best[groups], merit)
        bar = np.where(bold, 0.9 * best, np.inf)
        return Proposal(merit, step, bar, np.where(done, Status.OK, Status.NOT_CONVERGED))

    def _stride(self, last: Array, step: Array, scale: Array, groups: Array) -> Array:
        """What plain steps would add up to, if they go straight or swing to and fro."""
        before, length = np.linalg.norm(last, axis=1), np.linalg.norm(step, axis=1)
        straight = dot(last, step) > 0.99 * before * length
        # A stride that turns back on the last one has passed the solution.
        self._limit[groups[straight & (dot(self._heading[groups], step) < 0)]] /= 2
        self._heading[groups[straight]] = step[straight]
        times = np.minimum(
            before / np.maximum(before - length, 0), self._limit[groups] * scale / length
        )
        swinging = dot(last, step) < -0.9 * before * length
        return np.where(straight, np.maximum(times, 1), 1 - swinging / 2)[:, None] * step  # type: ignore[no-any-return]


def _weigh(
    epsilon: float, weighted: bool, panel: Panel, state: tuple[Array, Array, Array]
) -> tuple[Array, Array, Spread]:
    """The products with the score and its clipped part, the scale's gradient, and the spread."""
    point, centre, bold = state
    residual = panel.target - centre[:, None]
    residual -= fitted(panel.z, point)
    weights = 1.0 if panel.weights is None else panel.weights
    standard = residual * np.sqrt(weights) if weighted else residual
    sizes = np.abs(standard)
    middle = middle_values(sizes, panel)
    scale = (middle[0] + middle[1]) / (2 * _NORMAL_MAD)

    slope, every = np.zeros_like(point), np.arange(len(point))
    for value in middle:
        row = (sizes == value[:, None]).argmax(axis=1)
        slope -= ratio(value, residual[every, row])[:, None] * panel.z[every, :, row]

    limit = np.maximum(epsilon * scale, 1e-300)[:, None]
    clipped = (sizes > limit).astype(np.float64)
    shares = np.divide(limit, np.maximum(sizes, limit, out=sizes), out=sizes)
    residual *= shares
    score = residual * weights
    outliers = np.vecdot(clipped, panel.real) if weighted else panel.total(clipped)
    spread = Spread(scale, panel.sizes - outliers, np.vecdot(score, residual))
    shares *= weights
    if bold.any():
        shares *= 1 - clipped * (bold * (1 - _CLIPPED_SHARE))[:, None]
    return products(panel.z, shares, score, score * clipped), slope / (2 * _NORMAL_MAD), spread
