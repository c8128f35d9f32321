"""How probable the data is for each scale of a Gaussian prior and of the noise.

With `alpha = noise² / prior²`, the singular values `s` of `x` and the target's components `z`,
`−2 log evidence = n log(2π noise²) + Σ log(1 + s² / alpha) + Q / noise² − Σ log w`, where
`Q = leftover + Σ z² alpha / (s² + alpha)`. Whichever scale is free follows from `alpha`, so all
the work is along one line.
"""

import numpy as np

from polars_regr.linalg.arrays import EPS, Array, dot, ratio, times
from polars_regr.linalg.system import System
from polars_regr.linalg.triangles import diagonal
from polars_regr.solvers.penalised.ridge import spectrum

_GRID, _HALVINGS = 48, 44
_NODES = np.linspace(-1, 1, 33)[:, None]


class Evidence:
    """A scale that is None is free. The group axis comes last in `squares` and `components`."""

    def __init__(self, system: System, prior_scale: float | None, noise_scale: float | None):
        self.system, self.prior_scale, self.noise_scale = system, prior_scale, noise_scale
        left, values, self.directions = spectrum(system.x, system.rank)
        components, self.total = times(left.mT, system.y), dot(system.y, system.y) + 1e-300
        leftover = system.y - times(left, components)
        self.leftover = dot(leftover, leftover) + EPS**2 * self.total + 1e-300
        self.squares, self.components = values.T.copy() ** 2, components.T.copy()
        # The intercept has a flat prior; integrating it out uses up one row.
        self.n = np.maximum(system.summary.counts.used - system.intercept, 1)

    def peak(self) -> tuple[Array, Array, Array]:
        """Each group's most probable `alpha`, with its noise variance and log evidence."""
        system = self.system
        if self.prior_scale is None or self.noise_scale is None:
            alpha = self._search(*self._range())
        else:
            alpha = np.full(system.n_groups, (self.noise_scale / self.prior_scale) ** 2)
        cost, variance = self._cost(alpha)
        constant = system.summary.log_weight - system.intercept * np.log(system.summary.weight)
        return alpha, variance, (constant - cost) / 2

    def squared_error(self, alpha: Array, root: Array) -> Array:
        """The posterior mean `(G, p, p)` of `e·eᵀ`, for `e = root · (slopes − those at alpha)`.

        The prior's scale is integrated out, where the peak alone would claim to know it.
        """
        alphas, chances, variances = self._posterior()
        size, scaled = len(self.squares), np.sqrt(self.squares) * self.components
        gains = 1 / (self.squares + alphas[:, None])
        gaps = (gains - 1 / (self.squares + alpha)) * scaled * np.sqrt(chances)[:, None]
        inner = gaps.T @ gaps.T.mT
        diagonal(inner)[:] += np.einsum("kg,krg->gr", chances * variances, gains)
        seen = root @ self.directions  # first, so that the condition number is not squared
        errors: Array = seen @ inner @ seen.mT
        if size < self.system.n_terms:  # the prior is all that is known of the other directions
            unseen = root - seen @ self.directions.mT
            errors += unseen @ unseen.mT * (chances * variances / alphas).sum(axis=0)[:, None, None]
        return errors

    def _posterior(self) -> tuple[Array, Array, Array]:
        """Values of `alpha` `(K, G)`, the probability of each, and the noise variance there.

        Beforehand, the share by which a direction of average sampling variance is shrunk is
        uniform on (0, 1). That prior is proper, and has no units.
        """
        typical = np.log(self.system.rank / ratio(np.ones(1), self.squares).sum(axis=0))
        low, high = self._range()
        centre, reach = (high + low) / 2, (high - low) / 2
        for _ in range(3):  # each grid closes in on where the last one found the probability
            logs = centre + reach * _NODES
            costs, variances = np.stack([self._cost(np.exp(each)) for each in logs], axis=1)
            costs += 4 * np.log(np.cosh((logs - typical) / 2))
            chances = np.exp((costs.min(axis=0) - costs) / 2)
            chances /= chances.sum(axis=0)
            centre = (chances * logs).sum(axis=0)
            spread = np.sqrt((chances * (logs - centre) ** 2).sum(axis=0))
            reach = 8 * spread + logs[1] - logs[0]
        return np.exp(logs), chances, variances

    def _range(self) -> tuple[Array, Array]:
        """Values of `log alpha` beyond which nothing changes."""
        high = self.squares.max(axis=0, initial=0)
        high[high == 0] = 1
        low = np.where(self.squares > EPS**2 * high, self.squares, high).min(axis=0, initial=np.inf)
        low = np.minimum(low, high)
        if self.prior_scale is not None:
            all_noise = self.total / self.prior_scale**2
            low, high = np.minimum(low, all_noise), np.maximum(high, all_noise)
        elif self.noise_scale is not None:
            low = low * np.minimum(self.noise_scale**2 / self.total, 1)
        return np.log(low) - 32, np.log(high) + 24

    def _search(self, low: Array, high: Array) -> Array:
        """A grid for the highest peak, then bisection."""
        step = (high - low) / _GRID
        costs = np.stack([self._cost(np.exp(low + i * step))[0] for i in range(_GRID + 1)])
        # Of equally good points, take the one that shrinks most.
        best = _GRID - (costs <= costs.min(axis=0) + 1e-9)[::-1].argmax(axis=0)
        point = low + best * step
        for _ in range(_HALVINGS):
            step /= 2
            point -= np.where(self._slope(np.exp(point)) > 1e-14, step, -step)
        return np.exp(point)  # type: ignore[no-any-return]

    def _cost(self, alpha: Array) -> tuple[Array, Array]:
        """Minus twice the log evidence, without the weights' term; and the noise variance."""
        ratios = self.squares / alpha
        misfit = self.leftover + (self.components**2 / (1 + ratios)).sum(axis=0)
        variance, volume = self._variance(alpha, misfit), np.log1p(ratios).sum(axis=0)
        return self.n * np.log(2 * np.pi * variance) + volume + misfit / variance, variance

    def _slope(self, alpha: Array) -> Array:
        """The derivative of the cost in `log alpha`."""
        damped = self.squares + alpha
        kept, lost = self.squares / damped, self.components**2 * (alpha / damped)
        misfit = self.leftover + lost.sum(axis=0)
        variance = self._variance(alpha, misfit)
        slope: Array = (lost * kept).sum(axis=0) / variance - kept.sum(axis=0)
        return slope if self.prior_scale is None else slope + self.n - misfit / variance

    def _variance(self, alpha: Array, misfit: Array) -> Array:
        if self.noise_scale is not None:
            return np.full(len(alpha), self.noise_scale**2)
        return misfit / self.n if self.prior_scale is None else alpha * self.prior_scale**2
