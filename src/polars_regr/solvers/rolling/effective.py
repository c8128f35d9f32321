"""How many rows each window is worth, and the statistics that follow from that."""

from dataclasses import dataclass

import numpy as np

from polars_regr.inference.goodness import goodness
from polars_regr.linalg.arrays import Array, Index
from polars_regr.linalg.summary import Counts, Summary
from polars_regr.solvers.rolling.problem import Goodness, Track, Windows
from polars_regr.solvers.rolling.running import running_sums

_LANE = 32


@dataclass(frozen=True)
class EffectiveRows:
    """Each window's `count` of rows, their Σ log w, and what to multiply their weights by.

    Decay is not precision: if old rows counted in full, standard errors would shrink for ever.
    So rows with decays `d` count as `(Σd)² / Σd²`, and the decays are scaled to sum to that.
    """

    count: Array
    log_weight: Array
    scale: Array

    @classmethod
    def of(cls, track: Track, windows: Windows) -> "EffectiveRows":
        start, stop, weights = windows.start, windows.stop, track.rows.weights
        logs = None
        if weights is not None:
            logs = np.log(weights[track.locate(slice(None))], dtype=np.float64)
        none = np.broadcast_to(0.0, len(start))
        if track.clock is None or not len(track):
            totals = None if logs is None else np.append(0, logs.cumsum())
            log_weight = none if totals is None else totals[stop] - totals[start]
            return cls(stop - start, log_weight, np.broadcast_to(1.0, len(start)))

        ticks = track.clock.ticks
        decay = track.clock.decay(np.roll(ticks, 1), ticks)
        decay[start[start < len(decay)]] = 0
        total = _decayed_sums(1.0, decay)[stop - 1]
        scale = total / _decayed_sums(1.0, decay * decay)[stop - 1]
        log_weight = none if logs is None else scale * _decayed_sums(logs, decay)[stop - 1]
        return cls(total * scale, log_weight, scale / (1 if windows.fade is None else windows.fade))

    def at(self, index: Index) -> "EffectiveRows":
        return EffectiveRows(self.count[index], self.log_weight[index], self.scale[index])

    def measures(self, fit: Goodness) -> dict[str, Array]:
        """R² and the like, as for any other fit."""
        counts = Counts(self.count, self.count, self.count, self.count)
        r = np.sqrt(fit.squares * self.scale)[:, None, None]
        target = Summary(
            counts, fit.weight * self.scale, self.log_weight, fit.mean[:, None], np.zeros(1), r
        )
        return goodness(target, fit.rss * self.scale, fit.dof, centred=fit.has_constant)

    def residual_dof(self, fit: Goodness) -> Array:
        return np.where((left := self.count - fit.dof) > 1e-9, left, np.nan)


def _decayed_sums(values: Array | float, decay: Array) -> Array:
    """`sums[i] = values[i] + decay[i] · sums[i − 1]`."""

    def in_lanes(column: Array | float) -> Array:
        padded = np.zeros(-(-len(decay) // _LANE) * _LANE)
        padded[: len(decay)] = column
        return padded.reshape(-1, _LANE).T.copy()

    sums = in_lanes(values)
    running_sums(sums[:, None], np.ones(sums.shape[1], bool), in_lanes(decay))
    return sums.T.ravel()
