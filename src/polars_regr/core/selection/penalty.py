"""An elastic-net penalty, and the strengths of it that are worth trying."""

from dataclasses import dataclass

import numpy as np

from polars_regr.core.arrays import Array, dot, norms, ratio, times
from polars_regr.core.system import System

GRID_SIZE = 100


@dataclass(frozen=True)
class Penalty:
    """Adds `strength · (l1_ratio·‖s·β‖₁ + (1 − l1_ratio)·‖s·β‖² / 2)` to `½ Σ w·r²`.

    `s` is each term's standard deviation with `standardize`, and otherwise one.
    """

    l1_ratio: float
    standardize: bool
    positive: bool
    tol: float
    max_iter: int

    @property
    def is_ridge(self) -> bool:
        return self.l1_ratio == 0 and not self.positive

    def scales(self, system: System) -> Array:
        return system.scales() if self.standardize else np.ones_like(system.noise)

    def per_term(self, system: System) -> tuple[Array, Array]:
        """The L1 and L2 penalties `(G, p)` at unit strength."""
        scales = self.scales(system)
        return self.l1_ratio * scales, (1 - self.l1_ratio) * scales**2

    def strongest(self, system: System) -> Array:
        """A strength that leaves nothing of the fit."""
        scales = self.scales(system)
        lengths, pull = norms(system.x) / scales, times(system.x.mT, system.y) / scales
        by_l2 = 1e3 * dot(lengths, lengths) / np.float64(1 - self.l1_ratio)
        return np.fmin(by_l2, np.abs(pull).max(axis=1, initial=0) / self.l1_ratio)  # type: ignore[no-any-return]

    def grid(self, system: System) -> Array:
        """Strengths `(G, A)`, from the strongest to one that barely moves the fit.

        A fixed ratio between the two would stop short on precise data, or on terms of unlike
        scale, so the weakest moves the least-squares fit by a fraction of its standard error.
        """
        scales, l1_ratio, high = self.scales(system), self.l1_ratio, self.strongest(system)
        lengths, size = norms(system.x) / scales, np.sqrt(dot(system.y, system.y))
        n = system.factor.counts.used
        left = n - system.rank - system.intercept
        if (left > 0).any():  # what is left of each term beside the others
            own = ratio(1 / scales, norms(system.inverse_root().mT))
            lengths = np.where(left[:, None] > 0, own, lengths)
        shortest = np.where(lengths > 0, lengths, np.inf).min(axis=1, initial=np.inf)
        noise = np.sqrt(ratio(system.rss(system.least_squares()), left))
        noise = np.where(left > 0, np.maximum(noise, 1e-8 * size), size / np.sqrt(n))
        low = 0.02 * noise * shortest / (l1_ratio + (1 - l1_ratio) * size / shortest)
        low = np.minimum(low, 1e-3 * high)

        usable = (low > 0) & np.isfinite(high)  # otherwise every strength gives one fit
        top, bottom = np.where(usable, high, 1), np.where(usable, low, 1e-3)
        return top[:, None] * np.exp(np.log(bottom / top)[:, None] * np.linspace(0, 1, GRID_SIZE))
