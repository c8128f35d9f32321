"""Minimise `Σ ρ(y − z·β)`, where `ρ(r) = r·(q − [r < 0])`, for many small problems at once.

This is Mehrotra's predictor-corrector method on the dual linear programme: maximise `Σ a·y`
subject to `Σ (a − 1 + q)·z = 0` and `0 ≤ a ≤ 1`. With `s = 1 − a` and each residual split as
`above − below`, the duality gap is `Σ a·below + s·above`. Ties need no special care, and the
steps do not depend on the order of the rows.
"""

from dataclasses import dataclass

import numpy as np

from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array, ratio
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.triangles import diagonal, invert_upper
from polars_regr.solvers.iterative.tiles import (
    fitted,
    largest,
    least,
    lengths,
    moments,
    products,
    root_of,
    solve_with,
)

_MAX_ITER = {True: 200, False: 1000}
_TALL = 1000
# The gap per row, relative to the size of the values, at which only rounding is left.
_TOLERANCE = 1e-14
# How closely, per row, the constraint must hold for the gap to mean anything. Without
# damping, only rounding in an ill-conditioned step breaks it.
_FEASIBLE = {True: 1e-10, False: 1e-6}
# Added to the curvature: a share of itself, and an amount per row over the size of the values.
_RELATIVE_DAMPING, _ABSOLUTE_DAMPING = 1e-12, 1e-6


@dataclass(frozen=True)
class Programme(Stack):
    """`z` `(S, k, L)` has columns that are about orthogonal, with a mean square of one.

    `real` `(S, L)` is zero for padding, which repeats another row and so never limits a step.
    `size` is the size of an ordinary `y`, outliers aside.
    """

    z: Array
    y: Array
    real: Array
    idle: Array
    size: Array


@dataclass(frozen=True)
class _Iterate(Stack):
    point: Array
    a: Array
    s: Array
    above: Array
    below: Array


def interior_point(programme: Programme, q: float, first_try: bool) -> tuple[Array, Array, Array]:
    """Each problem's coefficients `(S, k)`, its number of steps, and whether it converged.

    A first try is damped, which keeps rounding from choosing among several optima, and takes
    longer steps. Either may prevent convergence; a second try is plain.
    """
    counts = programme.real.sum(axis=1)
    now = _start(programme, q, counts)
    points, steps = now.point.copy(), np.zeros(len(counts), np.int64)
    converged, live = np.zeros(len(counts), bool), np.arange(len(counts))
    waiting = np.ones(len(counts), bool)
    for step in range(_MAX_ITER[first_try]):
        gap = np.vecdot(now.a * now.below + now.s * now.above, programme.real)
        size = programme.size + lengths(now.point)
        closeness = ratio(gap, counts[live] * size * 2 * min(q, 1 - q))
        points[live[waiting]], steps[live[waiting]] = now.point[waiting], step
        if (closed := waiting & (closeness <= _TOLERANCE)).any():
            slope = moments(programme.z, _imbalance(programme, now, q))[closed]
            allowed = _FEASIBLE[first_try] * counts[live[closed]] * 2 * min(q, 1 - q)
            converged[live[closed]] = lengths(slope) <= allowed
        waiting &= closeness > _TOLERANCE
        if not waiting.any():
            break
        if waiting.mean() < 0.7:
            programme, now, gap, live = stacks.take((programme, now, gap, live), waiting)
            waiting = waiting[waiting]
        _advance(programme, now, q, gap, counts[live], first_try)
    return points, steps, converged


def _start(programme: Programme, q: float, counts: Array) -> _Iterate:
    z, y, real = programme.z, programme.y, programme.real
    sums = products(z, real, y * real)
    point = solve_with(invert_upper(root_of(sums[:, :-1], programme.idle)), sums[:, -1])
    residual = y - fitted(z, point)
    margin = (np.vecdot(np.abs(residual), real) / counts)[:, None] / 2
    above, below = np.maximum(residual, 0) + margin, np.maximum(-residual, 0) + margin
    return _Iterate(point, np.full(y.shape, 1 - q), np.full(y.shape, q), above, below)


def _advance(
    programme: Programme, now: _Iterate, q: float, gap: Array, counts: Array, first_try: bool
) -> None:
    """Take one step, in place."""
    z, real = programme.z, programme.real
    point, a, s, above, below = now.point, now.a, now.s, now.above, now.below
    # Residuals are computed afresh: an outlier makes the early steps huge, and their rounding too.
    residual = programme.y - fitted(z, point)
    over_a, over_s = 1 / a, 1 / s
    low, high = below * over_a, above * over_s
    ease = 1 / (low + high)
    weights = ease * real
    infeasible = _imbalance(programme, now, q)
    sums = products(z, weights, weights * residual + infeasible)
    gram = sums[:, :-1]
    if first_try:
        size = programme.size + lengths(point)
        squares = diagonal(gram)
        squares += _RELATIVE_DAMPING * squares + _ABSOLUTE_DAMPING * ratio(counts, size)[:, None]
    inverse = invert_upper(root_of(gram, programme.idle))

    # The predictor aims at a gap of zero. How far it gets sets the corrector's aim.
    pull = residual - fitted(z, solve_with(inverse, sums[:, -1]))
    change = ease * pull
    u, v = change * over_a, change * over_s
    primal = 1 / np.maximum(np.maximum(-least(u), largest(v)), 1)
    dual = 1 / np.maximum(1 + np.maximum(largest(u), -least(v)), 1)
    change *= real
    linear, square = np.vecdot(change, below - above), np.vecdot(change, pull)
    reached = gap * (1 - dual) + linear * (primal - dual - primal * dual) - primal * dual * square
    shrink = np.clip(reached / gap, 0, 1)
    aim = (np.minimum(shrink**3, 0.2) * gap / (2 * counts))[:, None]

    more_below = aim * over_a + below * u * (1 + u)
    more_above = aim * over_s + above * v * (v - 1)
    residual += more_below
    residual -= more_above
    step = solve_with(inverse, moments(z, weights * residual + infeasible))
    residual -= fitted(z, step)
    change = np.multiply(residual, ease, out=residual)
    more_below -= below + low * change
    more_above -= above - high * change

    # Keeping clear of the bounds while progress is slow halves the steps on hard problems.
    share = 1 - np.maximum(shrink / 10, 1e-5)
    primal = _length(share, least(change * over_a), -largest(change * over_s))
    dual = _length(share, least(more_below / below), least(more_above / above))
    # In a tall problem a few rows can block every step. Go further, and hold those rows back.
    tall = (counts >= _TALL)[:, None] & first_try
    if overshoots := (tall & (np.minimum(primal, dual) < 0.5)).any():
        primal, dual = (np.where(tall, np.clip(0.5, t, 4 * t), t) for t in (primal, dual))
    change *= primal
    more_below *= dual
    more_above *= dual
    if overshoots:
        most = share[:, None]
        np.clip(change, -most * a, most * s, out=change)
        lift = np.maximum(-np.minimum(more_below + most * below, more_above + most * above), 0)
        more_below += lift
        more_above += lift
    a += change
    s -= change
    point += dual * step
    below += more_below
    above += more_above


def _imbalance(programme: Programme, now: _Iterate, q: float) -> Array:
    """`a − 1 + q`, from whichever of `a` and `s` is mostly small."""
    return (now.a - (1 - q) if q > 0.5 else q - now.s) * programme.real


def _length(share: Array, *relative_changes: Array) -> Array:
    """The step `(S, 1)` that goes `share` of the way to the nearest bound, and at most 1."""
    return (share / np.maximum(-np.minimum(*relative_changes), share))[:, None]
