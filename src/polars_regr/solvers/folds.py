"""Each group's rows split into folds, with a summary for every fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate as running
from typing import Annotated, TypeVar

import numpy as np

from polars_regr.compat import cached
from polars_regr.linalg import stacks
from polars_regr.linalg.accumulate import accumulate
from polars_regr.linalg.arrays import Array, Ints
from polars_regr.linalg.hashing import row_hashes
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.summary import Summary

S = TypeVar("S")

MAX_FOLDS = 1000
_TALLIES = 32
# Copies of a row share a fold. With more than this many on average, folds are no fair sample.
_MOST_COPIES = 3


@dataclass(frozen=True)
class Folds(Stack):
    """`parts` has a summary for each group and fold: its arrays are `(G, K, ...)`."""

    parts: Annotated[Summary, "G K"]

    @cached
    def summary(self) -> Summary:
        """The summary of all the rows."""
        return stacks.in_chunks(
            lambda parts: reduce(Summary.merge, each_fold(parts)),
            self.parts,
            len(self.parts.weight),
        )

    def splits(self) -> tuple[Summary, Summary]:
        """The rows to train on and to test on, `(G, K, ...)`. Each fold is left out in turn."""
        folds = each_fold(self.parts)
        if len(folds) == 1:
            return stacks.transform(np.zeros_like, self.parts), self.parts
        before = list(running(folds[:-1], Summary.merge))
        after = list(running(folds[:0:-1], Summary.merge))[::-1]
        middle = map(Summary.merge, before[:-1], after[1:])
        return side_by_side([after[0], *middle, before[-1]]), self.parts

    def shares(self, tested: Summary) -> Array:
        """How much each fold `(G, K)` counts in the mean error."""
        return np.ones_like(tested.weight)

    def unfair(self, rank: Array) -> Array:
        """The groups whose folds do not stand for their rows."""
        return np.zeros(len(self.parts.weight), bool)


@dataclass(frozen=True)
class RandomFolds(Folds):
    """A row's fold is a hash of its values.

    Each row also adds ±1 to one of its group's `tallies`. Copies add up where other rows cancel,
    so the squared tallies estimate the sum of each distinct row's squared count.
    """

    tallies: Annotated[Ints, "G T"]

    @classmethod
    def of(cls, rows: Rows, values: Sequence[Array], n_folds: int, seed: int) -> "RandomFolds":
        rows, hashes, n_groups = rows.screen(), row_hashes(values, seed), rows.partition.n_groups
        folds = ((hashes >> np.uint64(32)) * np.uint64(n_folds) >> np.uint64(32)).view(np.int64)
        places = (hashes & np.uint64(2 * _TALLIES - 1)).view(np.int64)
        if n_groups > 1:
            places += rows.partition.codes * np.int64(2 * _TALLIES)
        places = places if rows.dropped is None else places[~rows.dropped]
        counts = np.bincount(places, minlength=n_groups * 2 * _TALLIES).reshape(-1, 2, _TALLIES)
        return cls(accumulate_folds(rows, folds, n_folds), counts[:, 0] - counts[:, 1])

    def merge(self, other: "RandomFolds") -> "RandomFolds":
        return RandomFolds(merge_folds(self.parts, other.parts), self.tallies + other.tallies)

    def shares(self, tested: Summary) -> Array:
        return tested.weight  # the folds of a small group are uneven

    def unfair(self, rank: Array) -> Array:
        used = self.parts.counts.used
        n, squares = used.sum(axis=1), np.square(self.tallies, dtype=np.float64).sum(axis=1)
        # Near interpolation, the estimate that would replace the folds is the worse one.
        lumpy = (squares > _MOST_COPIES * n) & (n > 2 * rank)
        return lumpy | (np.count_nonzero(used, axis=1) < 2)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class NamedFolds(Folds):
    """`labels` `(G, K)` holds a hash of each fold's label. Zero is an empty place."""

    labels: Annotated[Ints, "G K"]

    @classmethod
    def of(cls, rows: Rows, codes: Array, labels: Array) -> "NamedFolds":
        """`codes` gives each row's place in `labels`."""
        table, places = place_labels(rows.partition.codes, codes + 1, rows.partition.n_groups)
        return cls(accumulate_folds(rows, places, table.shape[1]), np.insert(labels, 0, 0)[table])

    def merge(self, other: "NamedFolds") -> "NamedFolds":
        ours, theirs = np.nonzero(self.labels), np.nonzero(other.labels)
        groups = np.concatenate([ours[0], theirs[0]])
        labels = np.concatenate([self.labels[ours], other.labels[theirs]])
        table, places = place_labels(groups, labels, len(self.labels))

        def placed(values: Array, entries: slice) -> Array:
            result = np.zeros((*table.shape, *values.shape[1:]), values.dtype)
            result[groups[entries], places[entries]] = values
            return result

        count = len(ours[0])
        left = stacks.transform(lambda array: placed(array[ours], slice(count)), self.parts)
        right = stacks.transform(lambda a: placed(a[theirs], slice(count, None)), other.parts)
        return NamedFolds(merge_folds(left, right), table)


def place_labels(groups: Array, labels: Array, n_groups: int) -> tuple[Array, Array]:
    """Each group's distinct labels `(G, K)`, and the place of every entry among them."""
    distinct = np.unique(labels)
    pairs = groups.astype(np.int64) * len(distinct) + np.searchsorted(distinct, labels)
    if n_groups * len(distinct) <= 4 * len(pairs):  # counting is faster than sorting
        seen = np.bincount(pairs) > 0
        found, inverse = np.flatnonzero(seen), (seen.cumsum() - 1)[pairs]
    else:
        found, inverse = np.unique(pairs, return_inverse=True)
    owner, label = np.divmod(found, max(len(distinct), 1))
    places = np.arange(len(found)) - np.searchsorted(owner, owner)
    if (count := int(places.max(initial=0)) + 1) > MAX_FOLDS:
        raise ValueError(
            f"`folds` has at least {count:,} labels in one group, and the limit is {MAX_FOLDS:,}; "
            "combine them, for example with `folds=pl.col(...).hash() % 10`"
        )
    table = np.zeros((n_groups, count), labels.dtype)
    table[owner, places] = distinct[label]
    return table, places[inverse]


def accumulate_folds(rows: Rows, folds: Array, n_folds: int) -> Summary:
    """The summaries `(G, K, ...)` of rows that each have a fold in `range(n_folds)`."""
    n_groups, expand = rows.partition.n_groups, rows.expand
    codes = folds if n_groups == 1 else rows.partition.codes * np.int64(n_folds) + folds
    rows = replace(rows, partition=Partition.from_codes(codes, n_groups * n_folds))
    if expand is not None:
        rows = replace(rows, expand=lambda inputs, at, out: expand(inputs, at // n_folds, out))
    return unflattened(accumulate(rows), n_folds)


def merge_folds(left: Summary, right: Summary) -> Summary:
    return unflattened(flattened(left).merge(flattened(right)), left.weight.shape[1])


def each_fold(parts: Summary) -> list[Summary]:
    def fold(place: int) -> Summary:
        return stacks.transform(lambda array: array[:, place], parts)

    return [fold(place) for place in range(parts.weight.shape[1])]


def side_by_side(folds: Sequence[Summary]) -> Summary:
    """The inverse of `each_fold`."""
    shape = len(folds), folds[0].n_groups
    return stacks.transform(
        lambda array: array.reshape(*shape, *array.shape[1:]).swapaxes(0, 1), stacks.concat(folds)
    )


def flattened(parts: S) -> S:
    """A stack `(G, K, ...)` with every fold as a group of its own."""
    return stacks.transform(lambda a: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]), parts)


def unflattened(stack: S, n_folds: int) -> S:
    return stacks.transform(lambda a: a.reshape(len(a) // n_folds, n_folds, *a.shape[1:]), stack)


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

    pasts: Annotated[Summary, "G K"] | None
    pieces: Annotated[Ints, "G"]

    @classmethod
    def of(cls, rows: Rows, times: Array, cuts: Cuts) -> "ForwardFolds":
        codes = rows.partition.codes if rows.partition.n_groups > 1 else slice(None)

        def stretches(limits: Array) -> Summary:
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

    def splits(self) -> tuple[Summary, Summary]:
        pasts = each_fold(self.parts if self.pasts is None else self.pasts)[:-1]
        tested = stacks.transform(lambda array: array[:, 1:], self.parts)
        return side_by_side(list(running(pasts, Summary.merge))), tested


def _merged(left: Summary, right: Summary) -> Summary:
    count = len(left.weight)
    both = stacks.concat([left, right])  # pads to one number of stretches
    return merge_folds(stacks.take(both, slice(count)), stacks.take(both, slice(count, None)))
