"""What Huber's estimator computes from the rows. Each slab of a panel is a whole group."""

from dataclasses import dataclass

import numpy as np

from polars_regr.core.arrays import Array, ratio
from polars_regr.core.iterative.panels import (
    Panel,
    fitted,
    medians,
    middle_values,
    moments,
    products,
    typical_size,
)
from polars_regr.core.stacks import Stack

_NORMAL_MAD = 0.6744897501960817


@dataclass(frozen=True)
class Spread(Stack):
    """The scale, how many rows are not clipped, and `Σ (s·ψ)²`."""

    scale: Array
    inliers: Array
    squares: Array


def survey(intercept: bool, panel: Panel, weight: Array) -> tuple[Array, Array, Array]:
    """The target's median, the size of the rest, and the least-squares fit of that rest."""
    centre = medians(panel.target, panel) * intercept
    target = panel.target - centre[:, None]
    weighted = target if panel.weights is None else target * panel.weights
    return centre, typical_size(target, panel), moments(panel.z, weighted) / weight[:, None]


def weigh(
    epsilon: float, clipped_share: float, panel: Panel, state: tuple[Array, Array, Array | None]
) -> tuple[Array, Array, Spread]:
    """The products with the score and its clipped part, the scale's gradient, and the spread.

    In the products, clipped rows have `clipped_share` of their weight in plain reweighting.
    """
    point, centre, trial = state
    residual = _residuals(panel, point, centre)
    sizes = np.abs(residual * panel.roots if panel.weighted else residual)
    middle = middle_values(sizes, panel)
    scale = (middle[0] + middle[1]) / (2 * _NORMAL_MAD)

    slope, every = np.zeros_like(point), np.arange(len(point))
    for value in middle:
        row = (sizes == value[:, None]).argmax(axis=1)
        slope -= ratio(value, residual[every, row])[:, None] * panel.z[every, :, row]

    limit = np.maximum(epsilon * (scale if trial is None else trial), 1e-300)[:, None]
    clipped = (sizes > limit).astype(np.float64)
    shares = np.divide(limit, np.maximum(sizes, limit, out=sizes), out=sizes)
    residual *= shares
    score = residual
    if panel.weights is not None:
        score = residual * panel.weights
        shares *= panel.weights
    outliers = np.vecdot(clipped, panel.real) if panel.weighted else panel.total(clipped)
    spread = Spread(scale, panel.sizes - outliers, np.vecdot(score, residual))
    if clipped_share < 1:
        shares *= 1 - clipped * (1 - clipped_share)
    return products(panel.z, shares, score, score * clipped), slope / (2 * _NORMAL_MAD), spread


def best_share(panel: Panel, state: tuple[Array, Array, Array, Array]) -> Array:
    """The share of a step, at most one, that lowers the loss most when rows clip at `limit`."""
    point, centre, step, limit = *state[:3], state[3][:, None]
    residual = _residuals(panel, point, centre) * panel.roots
    move = fitted(panel.z, step) * panel.roots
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


def _residuals(panel: Panel, point: Array, centre: Array) -> Array:
    residual: Array = panel.target - centre[:, None]
    residual -= fitted(panel.z, point)
    return residual
