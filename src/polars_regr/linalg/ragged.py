"""Flat arrays that hold consecutive runs of different lengths."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from polars_regr.compat import cached
from polars_regr.linalg.arrays import Array, Index


@dataclass(frozen=True)
class Ragged:
    """A run of `values` for each group. In a stack, it stands for an array without its padding."""

    values: Array
    sizes: Array

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> "Ragged":
        values, sizes = zip(*((part.values, part.sizes) for part in parts), strict=True)
        return cls(np.concatenate(values), np.concatenate(sizes))

    @cached
    def starts(self) -> Array:
        return starts_of(self.sizes)

    @cached
    def owners(self) -> Array:
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def sum(self, values: Array) -> Array:
        """Each run's sum of values `(N, ...)`."""
        sums, filled = np.zeros((len(self.sizes), *values.shape[1:]), values.dtype), self.sizes > 0
        sums[filled] = np.add.reduceat(values, self.starts[filled])
        return sums

    def table(self, values: Array) -> Array:
        """A number for each item, as a row for each run, filled up with zeros."""
        table = np.zeros((len(self.sizes), self.sizes.max(initial=1)), values.dtype)
        table[self.owners, places_within(self.sizes)] = values
        return table

    @property
    def shape(self) -> tuple[int, int]:
        """The number of runs, and their average length."""
        return len(self.sizes), len(self.values) // max(len(self.sizes), 1)

    def __getitem__(self, index: Index) -> "Ragged":
        sizes = self.sizes[index]
        return Ragged(self.values.take(ranges(self.starts[index], sizes)), sizes)

    def replaced(self, index: Index, runs: "Ragged") -> "Ragged":
        chosen = np.arange(len(self.sizes))
        chosen[index] = len(self.sizes) + np.arange(len(runs.sizes))
        return self.joined([self, runs])[chosen]


def starts_of(sizes: Array) -> Array:
    starts: Array = sizes.cumsum() - sizes
    return starts


def ranges(starts: Array, sizes: Array) -> Array:
    """`arange(start, start + size)` for every run, joined."""
    positions = (starts - starts_of(sizes)).repeat(sizes)
    positions += np.arange(len(positions))
    return positions


def places_within(sizes: Array) -> Array:
    """Each item's position in its run."""
    return ranges(np.zeros_like(sizes), sizes)


def spread(sizes: Array) -> tuple[Array, Array]:
    """Each item's run, and its position there."""
    return np.arange(len(sizes)).repeat(sizes), places_within(sizes)


def runs_of(keys: Array) -> tuple[Array, Array]:
    """Where each run of equal keys starts, and its size."""
    is_edge = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=is_edge[1:-1])
    edges = np.flatnonzero(is_edge)
    return edges[:-1], edges[1:] - edges[:-1]


def bundles(sizes: Array, most: int) -> list[slice]:
    """Cut the runs into bundles of about `most` items in all. A longer run stands alone."""
    cuts = np.diff(starts_of(sizes) // most, prepend=-1).astype(bool) | (sizes > most)
    return [slice(a, b) for a, b in pairwise([*np.flatnonzero(cuts).tolist(), len(sizes)])]


def sort_within(values: Array, sizes: Array) -> Array:
    """The order that sorts each run along the last axis of `values`. Ties fall in any order."""
    order = values.argsort()
    if len(sizes) == 1:
        return order
    owner = np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))).repeat(sizes)
    return np.take_along_axis(order, owner.take(order).argsort(kind="stable"), -1)


def sort_rows(columns: Sequence[Array], sizes: Array) -> Array:
    """The order that sorts each run by its first column, then its second, and so on."""
    order = sort_within(columns[0], sizes)
    is_new = np.zeros(len(order), bool)
    is_new[starts_of(sizes)] = True
    for done, column in pairwise(columns):
        values = done.take(order)
        is_new[1:] |= values[1:] != values[:-1]
        tied = np.flatnonzero(~(is_new & np.append(is_new[1:], True)))
        if not len(tied):
            break
        rows, lengths = order[tied], np.diff(np.flatnonzero(is_new[tied]), append=len(tied))
        order[tied] = rows[sort_within(column.take(rows), lengths)]
    return order
