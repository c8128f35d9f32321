"""How well probabilities foretell outcomes. A share counts as that much of a success."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polars_regr.linalg.arrays import EPS, Array
from polars_regr.linalg.partition import Partition


def log_losses(target: Array, predictions: Array) -> Array:
    """NaN where the target is no share."""
    inside = np.clip(predictions, 1e-300, 1 - EPS / 2)
    losses = -target * np.log(inside) - (1 - target) * np.log1p(-inside)
    return np.where((target >= 0) & (target <= 1), losses, np.nan)


@dataclass(frozen=True)
class Ranking:
    """Each group's distinct predictions in ascending order, with their successes and failures."""

    sizes: Array
    predictions: Array
    successes: Array
    failures: Array

    @classmethod
    def of(cls, partition: Partition, target: Array, predictions: Array) -> "Ranking":
        kept = np.isfinite(target - predictions)
        shares = np.where((target >= 0) & (target <= 1), target, np.nan)[kept]
        groups = Partition.from_codes(partition.codes[kept], partition.n_groups)
        return cls._sorted(groups, predictions[kept], shares, 1 - shares)

    @classmethod
    def joined(cls, parts: Sequence["Ranking"], places: Sequence[Array], count: int) -> "Ranking":
        """`places` gives the position of each part's groups among all `count`."""
        if len(parts) == 1:
            return parts[0]
        codes = [own.repeat(part.sizes) for part, own in zip(parts, places, strict=True)]
        columns = zip(*((p.predictions, p.successes, p.failures) for p in parts), strict=True)
        groups = Partition.from_codes(np.concatenate(codes), count)
        return cls._sorted(groups, *map(np.concatenate, columns))

    @classmethod
    def _sorted(cls, groups: Partition, predictions: Array, *counts: Array) -> "Ranking":
        order = groups.arranged(predictions.argsort())
        ascending, first = predictions[order], np.ones(len(order), bool)
        first[1:] = ascending[1:] != ascending[:-1]
        first[groups.starts[groups.sizes > 0]] = True
        starts = np.flatnonzero(first)
        sizes = np.bincount(groups.codes[order[starts]], minlength=groups.n_groups)
        return cls(sizes, ascending[starts], *(np.add.reduceat(c[order], starts) for c in counts))

    def auc(self) -> Array:
        """The chance that a success outranks a failure. Ties count half."""
        groups = Partition(self.sizes)
        running = np.append(0, np.nan_to_num(self.failures).cumsum())
        below = running[:-1] - running[groups.starts].repeat(self.sizes)
        pairs = groups.sum(self.successes) * groups.sum(self.failures)
        wins = groups.sum(self.successes * (below + self.failures / 2))
        return wins / np.where(pairs > 0, pairs, np.nan)
