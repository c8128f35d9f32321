"""Forward-chaining folds: each is a stretch of time, predicted from what came before it."""

from dataclasses import dataclass
from itertools import accumulate as running

import numpy as np

from polars_regr.core import stacks
from polars_regr.core.arrays import Array
from polars_regr.core.factor import Factor
from polars_regr.core.partition import Partition
from polars_regr.core.rows import Rows
from polars_regr.core.selection.folds import (
    Folds,
    accumulate_folds,
    each_fold,
    merge_folds,
    place_labels,
    side_by_side,
)
from polars_regr.core.stacks import Stack


@dataclass(frozen=True)
class Cuts(Stack):
    """Times `(G, K)`: fold `i` starts at `starts[i]`, and trains on rows before `ends[i]`.

    A group has `count` folds, and the places after those mean nothing. Without a gap, `ends` is
    None.
    """

    count: Array
    starts: Array
    ends: Array | None

    @classmethod
    def of(
        cls, groups: Partition, times: Array, folds: int | Array, gap_rows: int, gap_time: int
    ) -> "Cuts":
        """Cut usable rows into `folds + 1` equal stretches, or where each label in `folds` begins.

        Rows with one time stay together.
        """
        if not len(times):
            none = np.zeros((groups.n_groups, 1), times.dtype)
            count = np.zeros(groups.n_groups, np.int64)
            return cls(count, none, none if gap_rows or gap_time else None)
        in_order = (times[:-1] <= times[1:]).all()
        order = groups.arranged(np.arange(len(times)) if in_order else np.argsort(times))
        times, first = times[order], groups.starts[:, None]
        if isinstance(folds, int):
            count = np.clip(groups.sizes - 1, 0, folds)
            length = groups.sizes // (count + 1)
            ranks = groups.sizes[:, None] - (count[:, None] - np.arange(folds)) * length[:, None]
            ranks += first
        else:
            table, places = place_labels(groups.codes, folds, groups.n_groups)
            ranks = np.full((groups.n_groups, table.shape[1] + 1), len(times))
            np.minimum.at(ranks, (groups.codes[order], places[order]), np.arange(len(times)))
            count, ranks = np.count_nonzero(table[:, 1:], axis=1), np.sort(ranks)[:, 1:]
        ranks = np.minimum(ranks, len(times) - 1)
        starts = times[ranks]
        if not gap_rows:
            return cls(count, starts, starts - gap_time if gap_time else None)
        changes = np.flatnonzero(np.r_[True, times[1:] != times[:-1]])
        ranks = changes[np.searchsorted(changes, ranks, side="right") - 1]
        return cls(count, starts, times.take(np.maximum(ranks - gap_rows, first), mode="clip"))


@dataclass(frozen=True)
class ForwardFolds(Folds):
    """`parts` are the stretches between the cuts' starts, and `pasts` those between their ends.

    `pieces` counts the summaries that were merged. Stretches only line up if they had one `Cuts`.
    """

    pasts: Factor | None
    pieces: Array

    @classmethod
    def of(cls, rows: Rows, times: Array, cuts: Cuts) -> "ForwardFolds":
        codes = rows.partition.codes if rows.partition.n_groups > 1 else slice(None)

        def stretches(limits: Array) -> Factor:
            passed = np.zeros(len(times), np.int64)
            for place, limit in enumerate(np.ascontiguousarray(limits.T)):
                passed += (times >= limit[codes]) & (place < cuts.count)[codes]
            return accumulate_folds(rows, passed, limits.shape[1] + 1)

        pasts = None if cuts.ends is None else stretches(cuts.ends)
        return cls(stretches(cuts.starts), pasts, np.ones(len(cuts.count), np.int64))

    def merge(self, other: "ForwardFolds") -> "ForwardFolds":
        parts, pasts = _merged(self.parts, other.parts), None
        if self.pasts is not None and other.pasts is not None:
            pasts = _merged(self.pasts, other.pasts)
        return ForwardFolds(parts, pasts, self.pieces + other.pieces)

    def splits(self) -> tuple[Factor, Factor]:
        pasts = each_fold(self.parts if self.pasts is None else self.pasts)[:-1]
        tested = stacks.transform(lambda array: array[:, 1:], self.parts)
        return side_by_side(list(running(pasts, Factor.merge))), tested


def _merged(left: Factor, right: Factor) -> Factor:
    count = len(left.weight)
    both = stacks.concat([left, right])  # pads to one number of stretches
    return merge_folds(stacks.take(both, slice(count)), stacks.take(both, slice(count, None)))
