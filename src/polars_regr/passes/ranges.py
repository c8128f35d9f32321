"""New rows for a fit whose bases have already learned their ranges."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl

from polars_regr.design.basis import leaves
from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Input
from polars_regr.frame.keys import look_up
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rows import Rows
from polars_regr.passes.batch import Batch
from polars_regr.passes.source import Source
from polars_regr.passes.training import Training

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class _Range:
    """The values of an input that each group covers. The last entry is for unseen groups."""

    position: int
    low: Array
    high: Array


def within_ranges(source: Source, trainings: Sequence[Training]) -> Source:
    """The source, with rows beyond a group's learned range left out, like those beyond `knots`."""
    ranges = {training.target: list(_ranges(training)) for training in trainings}
    if not any(ranges.values()):
        return source
    return _Limited(source, trainings[0].keys, ranges)


def _ranges(training: Training) -> Iterator[_Range]:
    learned = training.summary.counts.used > 0
    for position, (basis, state) in enumerate(leaves(training.design, training.learned.state)):
        if (ends := basis.learned_range(state)) is not None:
            low = np.append(np.where(learned, ends[0], -np.inf), -np.inf)
            yield _Range(position, low, np.append(np.where(learned, ends[1], np.inf), np.inf))


@dataclass(frozen=True, eq=False)
class _Limited(Source):
    source: Source
    keys: pl.DataFrame
    ranges: Mapping[Input, Sequence[_Range]]

    def map(self, task: Callable[[Batch], T], width: int) -> Iterator[T]:
        return self.source.map(partial(self._limit, task), width)

    def reduce(self, task: Callable[[Batch], T], width: int) -> tuple[pl.DataFrame, T]:
        return self.source.reduce(partial(self._limit, task), width)

    def _limit(self, task: Callable[[Batch], T], batch: Batch) -> T:
        return task(_LimitedBatch(batch, self))


class _LimitedBatch(Batch):
    def __init__(self, batch: Batch, limits: _Limited) -> None:
        super().__init__(batch.frame, batch.by)
        self.grouping, self._limits = batch.grouping, limits

    def rows(
        self, layout: Layout, target: Input | None, partition: Partition | None = None
    ) -> Rows:
        assert target is not None
        rows, (keys, own) = super().rows(layout, target, partition), self.grouping
        groups = look_up(self._limits.keys, keys)[own.codes]
        beyond = np.zeros(len(groups), bool)
        for span in self._limits.ranges[target]:
            values = rows.inputs[span.position]
            beyond |= (values < span.low[groups]) | (values > span.high[groups])
        if not beyond.any():
            return rows
        rows = rows.screen()
        beyond = beyond if rows.dropped is None else beyond & ~rows.dropped
        dropped, outside = (
            beyond if m is None else m | beyond for m in (rows.dropped, rows.outside)
        )
        return replace(rows, dropped=dropped, outside=outside)
