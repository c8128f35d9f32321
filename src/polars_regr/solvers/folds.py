"""Each group's rows split into folds, with a summary for every fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Self

import numpy as np

from polars_regr.compat import cached
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array, Ints
from polars_regr.linalg.hashing import row_hashes
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.ragged import Ragged, places_within, starts_of
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.summary import Summary
from polars_regr.solvers.fold_parts import Parts

MAX_FOLDS = 1000
_TALLIES = 32
# Copies of a row share a fold. With more than this many on average, folds are no fair sample.
_MOST_COPIES = 3


@dataclass(frozen=True)
class Folds(Stack):
    """Each of `parts` is left out in turn."""

    parts: Parts

    @cached
    def summary(self) -> Summary:
        """The summary of all the rows."""
        total = partial(Parts.narrowly, combine=Parts.total, groups=slice(None))
        return stacks.in_chunks(total, self.parts, len(self.parts.sizes))

    def merge(self, other: Self) -> Self:
        return replace(self, parts=self.parts.merge(other.parts))

    def changed(self, change: Callable[[Summary, Array], Summary]) -> Self:
        """The same folds, with `change(summaries, their groups)` for all their summaries."""
        own = {name: parts for name, parts in vars(self).items() if isinstance(parts, Parts)}
        new: Any = {name: replace(p, values=change(p.values, p.owners)) for name, p in own.items()}
        return replace(self, **new)

    def trained(self) -> Summary:
        """For each of `parts`, the rows to train on when it is tested."""
        return self.parts.narrowly(Parts.others, self.parts.owners)

    def trained_for(self, place: int) -> list[Summary]:
        """The same for one part of the only group, not yet merged."""
        return [fold for i, fold in enumerate(self.parts.each()) if i != place]

    def shares(self) -> Array:
        """How much each of `parts` counts in its group's mean error."""
        return np.ones_like(self.parts.values.weight)

    def unfair(self, rank: Array) -> Array:
        """The groups whose folds do not stand for their rows."""
        return np.zeros(len(self.parts.sizes), bool)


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
        folds = fold_of(hashes, n_folds)
        places = (hashes & np.uint64(2 * _TALLIES - 1)).view(np.int64)
        if n_groups > 1:
            places += rows.partition.codes * np.int64(2 * _TALLIES)
        places = places if rows.dropped is None else places[~rows.dropped]
        counts = np.bincount(places, minlength=n_groups * 2 * _TALLIES).reshape(-1, 2, _TALLIES)
        codes = folds if n_groups == 1 else rows.partition.codes * np.int64(n_folds) + folds
        return cls(Parts.of(rows, codes, np.full(n_groups, n_folds)), counts[:, 0] - counts[:, 1])

    def merge(self, other: "RandomFolds") -> "RandomFolds":
        return RandomFolds(self.parts.merge(other.parts), self.tallies + other.tallies)

    def shares(self) -> Array:
        return self.parts.values.weight  # the folds of a small group are uneven

    def unfair(self, rank: Array) -> Array:
        used = self.parts.values.counts.used
        n, squares = self.parts.sum(used), np.square(self.tallies, dtype=np.float64).sum(axis=1)
        # Near interpolation, the estimate that would replace the folds is the worse one.
        lumpy = (squares > _MOST_COPIES * n) & (n > 2 * rank)
        return lumpy | (self.parts.sum(np.sign(used)) < 2)  # type: ignore[no-any-return]


def fold_of(hashes: Array, n_folds: int) -> Array:
    return ((hashes >> np.uint64(32)) * np.uint64(n_folds) >> np.uint64(32)).view(np.int64)


@dataclass(frozen=True)
class NamedFolds(Folds):
    """A fold's label is a hash of the user's. Zero is an empty place."""

    def __post_init__(self) -> None:
        _require_few(self.parts.sizes)

    @classmethod
    def of(cls, rows: Rows, codes: Array, labels: Array) -> "NamedFolds":
        """`codes` gives each row's place in `labels`."""
        found, entries = _distinct_labels(rows.partition.codes, codes, rows.partition.n_groups)
        return cls(Parts.of(rows, entries, found.sizes, labels[found.values]))

    @property
    def labels(self) -> Array:
        """Each group's labels `(G, K)`."""
        return self.parts.table(self.parts.labels)


def place_labels(groups: Array, labels: Array, n_groups: int) -> tuple[Array, Array]:
    """Each group's distinct labels `(G, K)`, and the place of every entry among them."""
    found, entries = _distinct_labels(groups, labels, n_groups)
    return found.table(found.values), places_within(found.sizes)[entries]


def _distinct_labels(groups: Array, labels: Array, n_groups: int) -> tuple[Ragged, Array]:
    """Each group's distinct labels, and the place of every entry among those of all groups."""
    distinct = np.unique(labels)
    pairs = groups.astype(np.int64) * len(distinct) + np.searchsorted(distinct, labels)
    if n_groups * len(distinct) <= 4 * len(pairs):  # counting is faster than sorting
        seen = np.bincount(pairs) > 0
        found, inverse = np.flatnonzero(seen), (seen.cumsum() - 1)[pairs]
    else:
        found, inverse = np.unique(pairs, return_inverse=True)
    owner, label = np.divmod(found, max(len(distinct), 1))
    _require_few(sizes := np.bincount(owner, minlength=n_groups))
    return Ragged(distinct[label], sizes), inverse


def _require_few(sizes: Array) -> None:
    if (count := int(sizes.max(initial=0))) > MAX_FOLDS:
        raise ValueError(
            f"`folds` has at least {count:,} labels in one group, and the limit is {MAX_FOLDS:,}; "
            "combine them, for example with `folds=pl.col(...).hash() % 10`"
        )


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

    def passed(self, limits: Array, owners: Array, times: Array) -> Array:
        """How many of its group's `limits`, the starts or the ends, each time has reached."""
        width, flat = limits.shape[1], limits.ravel()
        place = first = owners * np.int64(width)
        stop = first + self.count[owners]
        for bit in reversed(range(width.bit_length())):  # bisection
            last = place + ((1 << bit) - 1)
            place = place + (((last < stop) & (flat.take(last, mode="clip") <= times)) << bit)
        return np.broadcast_to(place - first, times.shape)


@dataclass(frozen=True)
class ForwardFolds(Folds):
    """`parts` are the stretches between the cuts' starts, and `pasts` those between their ends.

    `pieces` counts the summaries that were merged. Stretches only line up if they had one `Cuts`.
    """

    pasts: Parts | None
    pieces: Annotated[Ints, "G"]

    @classmethod
    def of(cls, rows: Rows, times: Array, cuts: Cuts) -> "ForwardFolds":
        owners = np.zeros(1, np.intp) if rows.partition.n_groups == 1 else rows.partition.codes
        sizes = cuts.count + 1

        def stretches(limits: Array) -> Parts:
            codes = starts_of(sizes)[owners] + cuts.passed(limits, owners, times)
            return Parts.of(rows, codes, sizes)

        pasts = None if cuts.ends is None else stretches(cuts.ends)
        return cls(stretches(cuts.starts), pasts, np.ones(len(cuts.count), np.int64))

    def merge(self, other: "ForwardFolds") -> "ForwardFolds":
        pasts = None if self.pasts is None or other.pasts is None else self.pasts.merge(other.pasts)
        return ForwardFolds(self.parts.merge(other.parts), pasts, self.pieces + other.pieces)

    def trained(self) -> Summary:
        return (self.pasts or self.parts).narrowly(Parts.earlier, self.parts.owners)

    def trained_for(self, place: int) -> list[Summary]:
        return (self.pasts or self.parts).each()[:place]
