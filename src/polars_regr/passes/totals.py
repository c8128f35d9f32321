"""Running totals of stacks whose groups differ from one batch to the next."""

from collections.abc import Callable, Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Input, Reader
from polars_regr.frame.keys import key_table, look_up, sorted_order
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.passes.batch import Batch

T = TypeVar("T")

_N_SHARDS = 8
_ROWS_PER_GROUP = 4


def reduced(results: Iterator[tuple[pl.DataFrame, T]]) -> tuple[pl.DataFrame, T]:
    """Merge stacks, each with its sorted keys, into one. They are used up."""
    # Totals wait until they are about as large as the one before. Otherwise rows sorted by key,
    # which bring new groups in every batch, would have the whole total copied for each.
    totals = [next(results)]
    n_sorted = totals[0][0].height
    for result in results:
        totals.append(result)
        del result  # before the next is made
        while len(totals) > 1 and 4 * totals[-1][0].height >= totals[-2][0].height:
            totals.append(absorb(*totals.pop(-2), *totals.pop()))
    while len(totals) > 1:
        totals.append(absorb(*totals.pop(-2), *totals.pop()))
    keys, total = totals.pop()
    return (keys, total) if keys.height == n_sorted else _sorted(keys, total)


def _sorted(keys: pl.DataFrame, total: T) -> tuple[pl.DataFrame, T]:
    order = sorted_order(keys)
    if (order[1:] > order[:-1]).all():
        return keys, total
    return keys[order], stacks.take(total, order)


def absorb(
    keys: pl.DataFrame, total: T, more_keys: pl.DataFrame, more: T
) -> tuple[pl.DataFrame, T]:
    """Merge `more` into `total`, in place where it fits. New keys go at the end."""
    positions = look_up(keys, more_keys)
    new = positions < 0
    if not new.any():
        return keys, stacks.merge_into(total, positions, more)
    if not new.all():
        total = stacks.merge_into(total, positions[~new], stacks.take(more, ~new))
    keys = pl.concat([keys, more_keys.filter(new)], how="vertical_relaxed", rechunk=True)
    return keys, stacks.concat([total, stacks.take(more, new)])


class Shards(Generic[T]):
    """A total of very many groups, split by a hash of their keys.

    Summarising a row or two of each group costs more time and memory than holding the rows. So
    rows wait until they have company, and only one shard's are worked on at a time.
    """

    def __init__(self, keys: pl.DataFrame, total: T, by: Sequence[Input], least_rows: int) -> None:
        self._by, self._least_rows = by, least_rows
        self._totals = [(keys[own], stacks.take(total, own)) for own in _split(keys)]

    def reduce(
        self, frames: Iterator[pl.DataFrame], task: Callable[[Batch], tuple[pl.DataFrame, T]]
    ) -> tuple[pl.DataFrame, T]:
        """Take in the keys and stacks that `task` makes of `frames`, and give the sorted total."""
        waiting: list[list[pl.DataFrame]] = [[] for _ in self._totals]
        heights = [0] * len(waiting)

        def release(shard: int) -> None:
            batch = Batch(pl.concat(waiting[shard]), self._by)
            waiting[shard], heights[shard] = [], 0
            self._totals[shard] = absorb(*self._totals[shard], *task(batch))

        for frame in frames:
            for shard, own in enumerate(_split(key_table(list(map(Reader(frame), self._by))))):
                waiting[shard].append(frame[own])
                heights[shard] += len(own)
                n_groups = self._totals[shard][0].height
                if heights[shard] > max(self._least_rows, _ROWS_PER_GROUP * n_groups):
                    release(shard)
        for shard in np.flatnonzero(heights).tolist():
            release(shard)
        return self._joined()

    def _joined(self) -> tuple[pl.DataFrame, T]:
        keys = pl.concat([own for own, _ in self._totals])
        total = stacks.concat([own for _, own in self._totals])
        self._totals.clear()
        return _sorted(keys, total)


def _split(keys: pl.DataFrame) -> list[Array]:
    """The rows of each shard."""
    shards = keys.hash_rows().to_numpy() >> np.uint64(40)
    shards = (shards % np.uint64(_N_SHARDS)).astype(np.uint8)
    ends = np.bincount(shards, minlength=_N_SHARDS).cumsum()
    return np.split(np.argsort(shards, kind="stable").astype(np.uint32), ends[:-1])
