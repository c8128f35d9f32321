"""The rows that a pass could not predict, carried beside its sums."""

from dataclasses import dataclass

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.stacks import Stack
from polars_regr.results.fitted import Misses


@dataclass(frozen=True)
class Missed(Stack):
    """A batch's `Misses` as a stack. They are all booked to its first group."""

    counts: Array
    culprit: str

    @classmethod
    def of(cls, misses: Misses, n_groups: int) -> "Missed":
        counts = np.zeros((n_groups, 4), np.int64)
        counts[:1] = misses.unseen, misses.uncovered, misses.hopeless, misses.undefined
        return cls(counts, misses.culprit)

    def total(self, *, new: bool) -> Misses:
        misses = Misses(new, *self.counts.sum(axis=0).tolist())
        misses.culprit = self.culprit
        return misses
