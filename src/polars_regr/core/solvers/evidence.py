"""The scales of a Gaussian prior and of the noise that make the data most probable.

With `alpha = noise² / prior²`, the singular values `s` of `x` and the target's components `z`,
`−2 log evidence = n log(2π noise²) + Σ log(1 + s² / alpha) + Q / noise² − Σ log w`, where
`Q = leftover + Σ z² alpha / (s² + alpha)`. Whichever scale is free follows from `alpha`, so the
search is along one line: a grid for the highest peak, then bisection.
"""

from dataclasses import dataclass

import numpy as np

from polars_regr.core.arrays import EPS, Array, dot, times
from polars_regr.core.system import System

_GRID, _HALVINGS = 48, 44


@dataclass(frozen=True)
class _Evidence:
    values: Array  # s², with the group axis last
    components: Array  # z²
    leftover: Array
    n: Array
    prior_scale: float | None
    noise_scale: float | None

    def variance(self, alpha: Array, misfit: Array) -> Array:
        if self.noise_scale is not None:
            return np.full(len(alpha), self.noise_scale**2)
        return misfit / self.n if self.prior_scale is None else alpha * self.prior_scale**2

    def cost(self, alpha: Array) -> tuple[Array, Array]:
        """Minus twice the log evidence, without the weights' term; and the noise variance."""
        misfit = self.leftover + (self.components * (alpha / (self.values + alpha))).sum(axis=0)
        variance = self.variance(alpha, misfit)
        volume = np.log1p(self.values / alpha).sum(axis=0)
        return self.n * np.log(2 * np.pi * variance) + volume + misfit / variance, variance

    def slope(self, alpha: Array) -> Array:
        """The derivative of the cost in `log alpha`."""
        shrunk = alpha / (self.values + alpha)
        kept, lost = self.values / (self.values + alpha), self.components * shrunk
        misfit = self.leftover + lost.sum(axis=0)
        variance = self.variance(alpha, misfit)
        slope: Array = (lost * kept).sum(axis=0) / variance - kept.sum(axis=0)
        return slope if self.prior_scale is None else slope + self.n - misfit / variance


def maximise_evidence(
    system: System, prior_scale: float | None, noise_scale: float | None
) -> tuple[Array, Array, Array]:
    """Each group's `alpha`, noise variance and log evidence. A given scale stays as it is."""
    left, values, _ = np.linalg.svd(system.x, full_matrices=False)
    components, total = times(left.mT, system.y), dot(system.y, system.y) + 1e-300
    leftover = system.y - times(left, components)
    factor, squares = system.factor, np.ascontiguousarray(values.T) ** 2
    # The intercept has a flat prior; integrating it out uses up one row.
    n = np.maximum(factor.counts.used - system.intercept, 1)
    floor = EPS**2 * total + 1e-300
    evidence = _Evidence(
        squares, components.T**2, dot(leftover, leftover) + floor, n, prior_scale, noise_scale
    )

    if prior_scale is not None and noise_scale is not None:
        alpha = np.full(system.n_groups, (noise_scale / prior_scale) ** 2)
    else:
        high = squares.max(axis=0, initial=0)
        high[high == 0] = 1
        low = np.where(squares > EPS**2 * high, squares, high).min(axis=0, initial=np.inf)
        low = np.minimum(low, high)
        if prior_scale is not None:
            low, high = (
                f(end, total / prior_scale**2) for f, end in ((np.minimum, low), (np.maximum, high))
            )
        elif noise_scale is not None:
            low = low * np.minimum(noise_scale**2 / total, 1)
        alpha = _search(evidence, np.log(low) - 32, np.log(high) + 24)
    cost, variance = evidence.cost(alpha)
    constant = factor.log_weight - system.intercept * np.log(factor.weight)
    return alpha, variance, (constant - cost) / 2


def _search(evidence: _Evidence, low: Array, high: Array) -> Array:
    step = (high - low) / _GRID
    costs = np.stack([evidence.cost(np.exp(low + i * step))[0] for i in range(_GRID + 1)])
    # Of equally good points, take the one that shrinks most.
    best = _GRID - (costs <= costs.min(axis=0) + 1e-9)[::-1].argmax(axis=0)
    point = low + best * step
    for _ in range(_HALVINGS):
        step /= 2
        point -= np.where(evidence.slope(np.exp(point)) > 1e-14, step, -step)
    return np.exp(point)  # type: ignore[no-any-return]
