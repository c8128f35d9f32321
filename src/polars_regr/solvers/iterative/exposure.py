"""Whether an offset under a log link is an exposure that lacks its log.

The test is of the score along the change from the offset to its log, beyond what the terms can
follow. So it needs no second fit, and a term that goes with the exposure does not mislead it.
"""

from dataclasses import dataclass

import numpy as np

from polars_regr.linalg.arrays import Array, dot, times
from polars_regr.linalg.stacks import Stack
from polars_regr.solvers.iterative.tiles import Tile, moments, solve_with

# The gains in the scaled deviance that count. Chance passes the first in under 1 of 10,000 fits.
# Offsets that all lie from 0 to 1 are far more often shares of a year than logarithms.
_LEAST_GAIN, _LEAST_GAIN_OF_SHARES = 15, 2


@dataclass(frozen=True)
class OffsetSums(Stack):
    """`sums` `(G, 2, k + 1)` are the score and the change's curvature, along the axes and itself.

    `negative` and `large` count the offsets below 0 and above 1.
    """

    sums: Array
    negative: Array
    large: Array

    @classmethod
    def of(cls, tile: Tile, score: Array, information: Array, turn: Array | None) -> "OffsetSums":
        assert tile.offset is not None
        offset, sums = tile.offset, np.zeros((len(score), 2, tile.z.shape[1] + 1))
        if not (negative := np.sum(offset < 0, axis=1)).all():
            change = offset * np.exp(1 - offset)  # of the mean; at most 1, so no one row decides
            for row, values in enumerate((score, information * change)):
                along = moments(tile.z, tile.weighed(values))
                sums[:, row, :-1] = along if turn is None else times(turn, along)
                sums[:, row, -1] = tile.total(values * change)
        return cls(sums, negative, np.sum(offset > 1, axis=1))

    def favour_log(self, inverse_root: Array, dispersion: Array) -> bool:
        """Whether the log fits better in these groups together."""
        sums, followed = self.sums, solve_with(inverse_root, self.sums[:, 1, :-1])
        score, curvature = (sums[:, row, -1] - dot(followed, sums[:, row, :-1]) for row in (0, 1))
        least = _LEAST_GAIN if self.large.any() else _LEAST_GAIN_OF_SHARES
        return bool(np.sum((2 * score - curvature) / dispersion) > least)
