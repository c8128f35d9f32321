"""The gradients of functions that can only be evaluated, for the delta method."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from polars_regr.linalg.arrays import EPS, Array

# Takes points `(n, k)` to values `(n, m)`.
Function: TypeAlias = Callable[[Array], Array]

# The relative error that a gradient may have, unless its function is linear.
GRADIENT_ERROR = 1e-6
_ENOUGH = 1e-9
_HALVINGS = range(2, 34, 2)
_FAR = 2.0**100


def linearised(function: Function, points: Array, scales: Array) -> tuple[Array, Array, Array]:
    """The values `(G, m)` and gradients `(G, m, k)` at some points, and where those are exact.

    `scales` `(G, k)` tell how far each coordinate is from being known.
    """
    size, values = points.shape[1], function(points)
    scales = np.fmax(np.abs(points), scales)
    scales = np.where(scales > 0, scales, 1.0)
    # So far out, a linear function's constant is lost in rounding, and its weights lose nothing.
    probes = function(_FAR * np.eye(size + 1, size, -1))
    constant, weights = probes[0], (probes[1:] - probes[0]) / _FAR

    def is_linear(at: Array, found: Array) -> Array:
        allowed = 4 * (size + 4) * EPS * (np.abs(constant) + np.abs(at) @ np.abs(weights))
        return (np.abs(found - constant - at @ weights) <= allowed) & np.isfinite(allowed)  # type: ignore[no-any-return]

    nearby = points + scales / np.sqrt(np.arange(size) + np.pi)
    exact = is_linear(points, values) & is_linear(nearby, function(nearby))
    gradients = np.tile(weights.T, (len(points), 1, 1))
    if len(curved := np.flatnonzero((~exact & np.isfinite(values)).any(axis=1))):
        for j in range(size):
            found = _derivative(function, points[curved], values[curved], j, scales[curved, j])
            gradients[curved, :, j] = np.where(exact[curved], gradients[curved, :, j], found)
    return values, gradients, exact


def _derivative(function: Function, points: Array, values: Array, j: int, scale: Array) -> Array:
    """Extrapolated central differences, at the step where they change least; NaN if they never do.

    No one step suits both a ratio near its pole and a sum with a large part.
    """
    both, unit = np.asfortranarray(np.tile(points, (2, 1))), 2 ** np.floor(np.log2(scale))
    negligible = 1e-5 * np.abs(values) / unit[:, None] + 1e-300
    difference = slope = best = np.full(values.shape, np.nan)
    least = np.full(values.shape, GRADIENT_ERROR)
    for halvings in _HALVINGS:
        step, rounding = unit / 2**halvings, EPS * 2**halvings
        if not (open_ := (least > max(_ENOUGH, rounding)) & np.isfinite(values)).any():
            break
        both[:, j] = np.concatenate([points[:, j] + step, points[:, j] - step])
        above, below = np.split(function(both), 2)
        coarser, difference = difference, (above - below) / (2 * step[:, None])
        before, slope = slope, difference + (difference - coarser) / 15
        error = np.abs(slope - before) / (np.abs(slope) + negligible) + rounding
        better = open_ & (error < least)
        best, least = np.where(better, slope, best), np.where(better, error, least)
    return best
