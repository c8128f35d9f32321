"""The summaries of each group's folds, of which groups may have very different numbers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate as running
from typing import Annotated, Any

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.accumulate import accumulate, guarded_root
from polars_regr.linalg.arrays import Array, Index, Ints, ratio
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.ragged import Ragged, ranges, spread
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.triangles import diagonal, triangularize

# With many columns and few folds, joining folds at one stroke beats merging them in turn.
_MANY_COLUMNS, _FEW_FOLDS = 48, 16


@dataclass(frozen=True)
class Parts(Ragged):
    """A run of summaries for each group. `labels` tell a group's folds apart."""

    values: Annotated[Summary, "N"]  # type: ignore[assignment]
    sizes: Annotated[Ints, "G"]
    labels: Annotated[Ints, "N"]

    def __post_init__(self) -> None:
        if self.sizes.min(initial=0) < 0 or self.sizes.sum() != len(self.labels):
            raise ValueError("its folds do not add up")

    @classmethod
    def of(cls, rows: Rows, codes: Array, sizes: Array, labels: Array | None = None) -> "Parts":
        """`codes` gives each row's place among all groups' folds. Labels default to numbers."""
        owners, places = spread(sizes)
        values = accumulate(rows.split(Partition.from_codes(codes, len(owners)), owners))
        return cls(values, sizes, places if labels is None else labels)

    @classmethod
    def joined(cls, parts: Sequence[Any]) -> "Parts":
        return cls(*stacks.concat([(part.values, part.sizes, part.labels) for part in parts]))

    @property
    def shape(self) -> tuple[int, int]:
        count, cells = stacks.extent(self.values)
        return len(self.sizes), count * cells // max(len(self.sizes), 1)

    def __getitem__(self, index: Index) -> "Parts":
        entries = ranges(self.starts[index], self.sizes[index])
        return Parts(stacks.take(self.values, entries), self.sizes[index], self.labels[entries])

    def replaced(self, index: Index, runs: Any) -> Any:
        if not np.array_equal(self.sizes[index], runs.sizes):
            return super().replaced(index, runs)
        entries = ranges(self.starts[index], runs.sizes)
        values, labels = stacks.put((self.values, self.labels), entries, (runs.values, runs.labels))
        return Parts(values, self.sizes, labels)

    def merge(self, other: "Parts") -> "Parts":
        """Merge the folds that share a group and a label."""
        if np.array_equal(self.sizes, other.sizes) and np.array_equal(self.labels, other.labels):
            return replace(self, values=self.values.merge(other.values))
        sides = [(side.values, side.owners, side.labels) for side in (self, other)]
        both = stacks.concat(sides)
        values, owners, labels = stacks.take(both, np.lexsort(both[:0:-1]))
        is_first = np.ones(len(owners), bool)
        is_first[1:] = (owners[1:] != owners[:-1]) | (labels[1:] != labels[:-1])
        values = stacks.merge_runs(values, is_first.cumsum() - 1, int(is_first.sum()))
        sizes = np.bincount(owners[is_first], minlength=len(self.sizes))
        return Parts(values, sizes, labels[is_first])

    def total(self) -> Summary:
        """The summary of each group."""
        return _in_order([(groups, _all_of(folds)) for groups, folds, _ in self._blocks()])

    def others(self) -> Summary:
        """For each fold, the summary of the rest of its group."""
        return self._for_each_fold(_all_but_each)

    def earlier(self) -> Summary:
        """For each fold, the summary of those before it."""
        return self._for_each_fold(_all_before_each)

    def _for_each_fold(self, combine: Callable[[list[Summary]], list[Summary]]) -> Summary:
        found = []
        for groups, folds, real in self._blocks():
            places, owners = np.nonzero(real)
            combined = stacks.concat(combine(folds))
            combined = combined if real.all() else stacks.take(combined, real.ravel())
            found.append((self.starts[groups][owners] + places, combined))
        return _in_order(found)

    def _blocks(self) -> Iterator[tuple[Array, list[Summary], Array]]:
        """Groups with about as many folds, each of those folds, and which `(K, G)` are real."""
        classes = np.frexp(self.sizes)[1]
        for own in np.unique(classes) if len(classes) else [0]:
            groups = np.flatnonzero(classes == own)
            starts, sizes = self.starts[groups], self.sizes[groups]
            real = np.arange(sizes.max(initial=1))[:, None] < sizes
            folds = [
                stacks.scatter(stacks.take(self.values, starts[at] + place), at, len(groups))
                for place, at in enumerate(map(np.flatnonzero, real))
            ]
            yield groups, folds, real


def _in_order(pieces: Sequence[tuple[Array, Summary]]) -> Summary:
    """Summaries that each come with their positions in the whole."""
    positions, joined = stacks.concat(pieces)
    is_sorted = (positions[1:] > positions[:-1]).all()
    return joined if is_sorted else stacks.take(joined, np.argsort(positions))


def _all_of(folds: list[Summary]) -> Summary:
    if _are_wide(folds):
        return _unions(folds, np.ones((1, len(folds)), bool))[0]
    return reduce(Summary.merge, folds)


def _all_but_each(folds: list[Summary]) -> list[Summary]:
    if len(folds) == 1:
        return _all_before_each(folds)
    if _are_wide(folds):
        return _unions(folds, ~np.eye(len(folds), dtype=bool))
    before = list(running(folds[:-1], Summary.merge))
    after = list(running(folds[:0:-1], Summary.merge))[::-1]
    return [after[0], *map(Summary.merge, before[:-1], after[1:]), before[-1]]


def _all_before_each(folds: list[Summary]) -> list[Summary]:
    return [stacks.transform(np.zeros_like, folds[0]), *running(folds[:-1], Summary.merge)]


def _are_wide(folds: list[Summary]) -> bool:
    """Also that there are rows enough for cross-products to have a chance."""
    width, used = folds[0].r.shape[2], np.sum([fold.counts.used for fold in folds], axis=0)
    suits = width > _MANY_COLUMNS and 2 < len(folds) <= _FEW_FOLDS and folds[0].centres is None
    return suits and bool((used > 1.5 * width).all())


def _unions(folds: list[Summary], chosen: Array) -> list[Summary]:
    """The summary of each set `(J, K)` of folds, from cross-products where they are safe."""
    grams = threads.run(lambda fold: fold.r.mT @ fold.r, folds)

    def union(members: Array) -> Summary:
        own = [folds[place] for place in members]
        counts, weights, log_weights, shifts, offsets = stacks.transform(
            lambda *arrays: np.stack(arrays),
            *[(f.counts, f.weight, f.log_weight, f.shift, f.offset) for f in own],
        )
        weight, shift = (
            weights.sum(axis=0),
            shifts[weights.argmax(axis=0), np.arange(len(grams[0]))],
        )
        means = (shifts - shift) + offsets
        offset = (ratio(weights, weight)[:, :, None] * means).sum(axis=0)
        gaps = (np.sqrt(weights)[:, :, None] * (means - offset)).swapaxes(0, 1)
        gram = np.ascontiguousarray(gaps.mT) @ gaps
        for place in members:
            gram += grams[place]
        r, safe = guarded_root(gram, diagonal(gram))
        if len(rest := np.flatnonzero(~safe)):
            stacked = np.concatenate([gaps[rest], *(fold.r[rest] for fold in own)], axis=1)
            r = stacks.put(r, rest, triangularize(stacked))
        counts = stacks.transform(lambda array: array.sum(axis=0), counts)
        return Summary(counts, weight, log_weights.sum(axis=0), shift, offset, r)

    return threads.run(union, list(map(np.flatnonzero, chosen)))
