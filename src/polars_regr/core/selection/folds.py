"""Each group's rows split into folds, with a factor for every fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate as running
from typing import TypeVar

import numpy as np

from polars_regr.core import stacks
from polars_regr.core.accumulate import accumulate
from polars_regr.core.arrays import Array
from polars_regr.core.caching import cached
from polars_regr.core.factor import Factor
from polars_regr.core.hashing import row_hashes
from polars_regr.core.partition import Partition
from polars_regr.core.rows import Rows
from polars_regr.core.stacks import Stack

S = TypeVar("S")

MAX_FOLDS = 1000
DTYPE_BITS = np.uint64(0xFFFF)  # aliases can be compared only if these bits agree
_TALLIES = 32
# Copies of a row share a fold. With more than this many on average, folds are no fair sample.
_MOST_COPIES = 3


@dataclass(frozen=True)
class Folds(Stack):
    """`parts` has a factor for each group and fold: its arrays are `(G, K, ...)`."""

    parts: Factor

    @cached
    def factor(self) -> Factor:
        """The factor of all the rows."""
        return stacks.in_chunks(
            lambda parts: reduce(Factor.merge, each_fold(parts)), self.parts, len(self.parts.weight)
        )

    def splits(self) -> tuple[Factor, Factor]:
        """The rows to train on and to test on, `(G, K, ...)`. Each fold is left out in turn."""
        folds = each_fold(self.parts)
        if len(folds) == 1:
            return stacks.transform(np.zeros_like, self.parts), self.parts
        before = list(running(folds[:-1], Factor.merge))
        after = list(running(folds[:0:-1], Factor.merge))[::-1]
        middle = map(Factor.merge, before[:-1], after[1:])
        return side_by_side([after[0], *middle, before[-1]]), self.parts

    def shares(self, tested: Factor) -> Array:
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

    tallies: Array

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

    def shares(self, tested: Factor) -> Array:
        return tested.weight  # the folds of a small group are uneven

    def unfair(self, rank: Array) -> Array:
        used = self.parts.counts.used
        n, squares = used.sum(axis=1), np.square(self.tallies, dtype=np.float64).sum(axis=1)
        # Near interpolation, the estimate that would replace the folds is the worse one.
        lumpy = (squares > _MOST_COPIES * n) & (n > 2 * rank)
        return lumpy | (np.count_nonzero(used, axis=1) < 2)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class NamedFolds(Folds):
    """`labels` `(G, K)` holds a hash of each fold's label. Zero is an empty place.

    `aliases` holds the hashes that release 0.1.0 gave to the same labels, or zero. A fold that it
    saved has its alias for a label, until it meets a fold that knows both.
    """

    labels: Array
    aliases: Array

    @classmethod
    def of(cls, rows: Rows, codes: Array, labels: Array, aliases: Array) -> "NamedFolds":
        """`codes` gives each row's place in `labels` and `aliases`."""
        table, places = place_labels(rows.partition.codes, codes + 1, rows.partition.n_groups)
        names = (np.insert(each, 0, 0)[table] for each in (labels, aliases))
        return cls(accumulate_folds(rows, places, table.shape[1]), *names)

    def merge(self, other: "NamedFolds") -> "NamedFolds":
        ours, theirs = np.nonzero(self.labels), np.nonzero(other.labels)
        groups = np.concatenate([ours[0], theirs[0]])
        aliases = np.concatenate([self.aliases[ours], other.aliases[theirs]])
        labels = _renamed(np.concatenate([self.labels[ours], other.labels[theirs]]), aliases)
        table, places = place_labels(groups, labels, len(self.labels))

        def placed(values: Array, entries: slice) -> Array:
            result = np.zeros((*table.shape, *values.shape[1:]), values.dtype)
            result[groups[entries], places[entries]] = values
            return result

        count = len(ours[0])
        left = stacks.transform(lambda array: placed(array[ours], slice(count)), self.parts)
        right = stacks.transform(lambda a: placed(a[theirs], slice(count, None)), other.parts)
        return NamedFolds(merge_folds(left, right), table, placed(aliases, slice(None)))


def _renamed(labels: Array, aliases: Array) -> Array:
    """The labels, with those that are only aliases replaced where another entry tells how."""
    if not (old := labels == aliases).any():
        return labels
    if np.ptp(aliases & DTYPE_BITS):
        raise ValueError(
            "a fit saved by polars-regr 0.1.0 knows the labels of `folds` only by their hashes in "
            "Polars 2.2; update or merge it under that version, with labels of the fitted dtype, "
            "or fit it again"
        )
    order = np.lexsort((old, aliases))
    return np.where(old, labels[order[np.searchsorted(aliases[order], aliases)]], labels)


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


def accumulate_folds(rows: Rows, folds: Array, n_folds: int) -> Factor:
    """The factors `(G, K, ...)` of rows that each have a fold in `range(n_folds)`."""
    n_groups, expand = rows.partition.n_groups, rows.expand
    codes = folds if n_groups == 1 else rows.partition.codes * np.int64(n_folds) + folds
    rows = replace(rows, partition=Partition.from_codes(codes, n_groups * n_folds))
    if expand is not None:
        rows = replace(rows, expand=lambda inputs, at, out: expand(inputs, at // n_folds, out))
    return unflattened(accumulate(rows), n_folds)


def merge_folds(left: Factor, right: Factor) -> Factor:
    return unflattened(flattened(left).merge(flattened(right)), left.weight.shape[1])


def each_fold(parts: Factor) -> list[Factor]:
    def fold(place: int) -> Factor:
        return stacks.transform(lambda array: array[:, place], parts)

    return [fold(place) for place in range(parts.weight.shape[1])]


def side_by_side(folds: Sequence[Factor]) -> Factor:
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
