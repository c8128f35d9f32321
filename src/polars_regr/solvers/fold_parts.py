"""The summaries of each group's folds, of which groups may have very different numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate as running
from typing import Annotated, Any

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.accumulate import accumulate
from polars_regr.linalg.arrays import Array, Index, Ints, ratio
from polars_regr.linalg.narrowing import Narrowed, narrowed, own_columns, widened
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.ragged import Ragged, ranges, spread
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.unfactored import Unfactored, triangle_of

# Few folds are merged in turn, or with many columns at one stroke. More are merged in pairs.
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
        folds, own = Partition.from_codes(codes, len(owners)), Narrowed.of(rows)
        values = accumulate((rows if own is None else own.rows).split(folds, owners))
        values = values if own is None else widened(values, own.places[owners], rows.n_terms + 1)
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
        if folds := self.each():
            return pooled(folds) if _are_wide(folds) else reduce(Summary.merge, folds)
        values = stacks.transform(np.copy, self.values)  # it is merged in place
        return stacks.merge_runs(values, self.owners, len(self.sizes))

    def others(self) -> Summary:
        """For each fold, the summary of the rest of its group."""
        if not (folds := self.each()):
            return _around(self.values, self.sizes, later=True)
        found = stacks.concat(_all_but_each(folds))
        order = np.arange(len(self.labels)).reshape(len(folds), -1).T.ravel()
        return found if len(self.sizes) == 1 else stacks.take(found, order)

    def earlier(self) -> Summary:
        """For each fold, the summary of those before it."""
        return _around(self.values, self.sizes, later=False)

    def narrowly(self, combine: Callable[["Parts"], Summary], groups: Index) -> Summary:
        """What `combine` gives for `groups`, working on only the columns that each of them has."""
        places = own_columns(self.values, self.starts) if self.sizes.all() else None
        if places is None:
            return combine(self)
        found = combine(replace(self, values=narrowed(self.values, places[self.owners])))
        return widened(found, places[groups], self.values.shift.shape[1])

    def each(self) -> list[Summary]:
        """Every group's first fold, its second, and so on; none unless all have the same few."""
        count = int(self.sizes.max(initial=0))
        if not 2 <= count <= _FEW_FOLDS or self.sizes.min() < count:
            return []
        return [stacks.take(self.values, slice(place, None, count)) for place in range(count)]


def pooled(folds: Sequence[Summary]) -> Summary:
    """The summary of several folds together, whose triangle waits until it is read."""
    gaps, moments = _between(folds)
    columns = np.concatenate([gaps.mT, *(fold.r.mT for fold in folds)], axis=2)
    return Unfactored.of(columns.mT, **moments)


def _around(values: Summary, sizes: Array, *, later: bool) -> Summary:
    """For each entry, the merge of those before it in its run, and if `later` of those after it.

    That is its neighbour and what lies around the pair of them, so the calls halve the runs.
    """
    owners, places = spread(sizes)
    odd, is_long = np.flatnonzero(places % 2), sizes[owners] > 2
    takers, givers = (np.r_[odd, odd - 1], np.r_[odd - 1, odd]) if later else (odd, odd - 1)
    long, outside = np.flatnonzero(is_long), stacks.take(values, odd[:0])
    if len(long):
        pairs = (places[long] % 2 == 0).cumsum() - 1
        joined = stacks.merge_runs(stacks.take(values, long), pairs, pairs[-1] + 1)
        outside = stacks.take(_around(joined, (sizes[sizes > 2] + 1) // 2, later=later), pairs)
    result = stacks.scatter(outside, long, len(owners))
    is_first = result.counts.rows[takers] == 0
    for chosen, add in (is_first, stacks.put), (~is_first, stacks.merge_into):
        if chosen.any():
            result = add(result, takers[chosen], stacks.take(values, givers[chosen]))
    return result


def _are_wide(folds: list[Summary]) -> bool:
    return folds[0].r.shape[2] > _MANY_COLUMNS and folds[0].centres is None


def _all_but_each(folds: list[Summary]) -> list[Summary]:
    """Wide folds are joined as cross-products, where there are rows enough and that is safe."""
    used = np.sum([fold.counts.used for fold in folds], axis=0)
    if not (_are_wide(folds) and len(folds) > 2 and (used > 1.5 * folds[0].r.shape[2]).all()):
        before = list(running(folds[:-1], Summary.merge))
        after = list(running(folds[:0:-1], Summary.merge))[::-1]
        return [after[0], *map(Summary.merge, before[:-1], after[1:]), before[-1]]
    grams = threads.run(lambda fold: fold.r.mT @ fold.r, folds)

    def without(place: int) -> Summary:
        gaps, moments = _between(own := folds[:place] + folds[place + 1 :])
        gram = np.ascontiguousarray(gaps.mT) @ gaps
        for other in grams[:place] + grams[place + 1 :]:
            gram += other
        return Summary(r=triangle_of(gram, [gaps, *(fold.r for fold in own)]), **moments)

    return threads.run(without, range(len(folds)))


def _between(folds: Sequence[Summary]) -> tuple[Array, dict[str, Any]]:
    """Rows `(G, K, k)` for how the folds' means differ, and their joint summary but for `r`."""
    counts, weights, log_weights, shifts, offsets = stacks.transform(
        lambda *arrays: np.stack(arrays),
        *[(f.counts, f.weight, f.log_weight, f.shift, f.offset) for f in folds],
    )
    weight, shift = weights.sum(axis=0), shifts[weights.argmax(axis=0), np.arange(shifts.shape[1])]
    means = (shifts - shift) + offsets
    offset = (ratio(weights, weight)[:, :, None] * means).sum(axis=0)
    counts, log_weight = stacks.transform(lambda array: array.sum(axis=0), (counts, log_weights))
    gaps = (np.sqrt(weights)[:, :, None] * (means - offset)).swapaxes(0, 1)
    totals = {"counts": counts, "weight": weight, "log_weight": log_weight}
    return gaps, totals | {"shift": shift, "offset": offset}
