"""The options of cross-validation, and how they split the rows of a fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Column, Input
from polars_regr.columns.numbers import as_numbers, nanoseconds_per_tick, require_numeric, values
from polars_regr.core import stacks
from polars_regr.core.arrays import Array
from polars_regr.core.partition import Partition
from polars_regr.core.rows import Rows
from polars_regr.core.selection.folds import Folds, NamedFolds, RandomFolds
from polars_regr.core.selection.forward import Cuts, ForwardFolds
from polars_regr.engine.batch import Batch, Lens, View
from polars_regr.engine.layout import Layout
from polars_regr.engine.training import Summarise, Training
from polars_regr.models.fold_labels import distinct_labels, label_aliases, label_hashes


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossValidation:
    """How to choose `alpha`; made by `regr.cv`. `alphas` descend, and `gap_time` is nanoseconds."""

    folds: int | Column = 5
    alphas: tuple[float, ...] | None = None
    rule: str = "min"
    order_by: Column | None = None
    gap_rows: int = 0
    gap_time: int = 0
    seed: int = 0

    def labels(self) -> Mapping[str, Column]:
        columns = {"folds": self.folds, "order_by": self.order_by}
        return {role: c for role, c in columns.items() if isinstance(c, str | pl.Expr)}

    def check(self, layout: Layout) -> None:
        if (folds := layout.labels.get("folds")) and (
            folds.dtype.is_nested() or folds.dtype == pl.Object
        ):
            raise TypeError(f"{folds} is {folds.dtype}, which cannot be used as labels")
        if order := layout.labels.get("order_by"):
            require_numeric(order)
            if self.gap_time and not order.dtype.is_temporal():
                raise TypeError(f"`gap` is a duration, but {order} is {order.dtype}; count rows")

    def summariser(self, layout: Layout) -> Summarise:
        # Only plain values are bound, so that the task can be sent to a worker.
        count = self.folds if isinstance(self.folds, int) else 0
        if self.order_by is not None:
            return partial(_cut_alone, layout, self._cutter(layout))
        if count:
            return partial(_random_folds, layout, count, self.seed)
        return partial(_labelled_folds, layout.labels["folds"])

    def folds_of(self, training: Training) -> Folds:
        """The first pass's folds, unless a group's rows in time order spanned several batches."""
        folds: Folds = training.summary
        if not isinstance(folds, ForwardFolds) or (folds.pieces == 1).all():
            return folds
        lens = training.lens
        found = training.rows_source().map(partial(_timeline_of, lens), len(lens.layout.inputs))
        groups, times, labels = stacks.concat(list(found))
        cut = self._cutter(lens.layout)
        cuts = cut(Partition.from_codes(groups, lens.keys.height), times, labels)
        return training.reduce(partial(_cut_at, lens.layout, cuts))

    def _cutter(self, layout: Layout) -> "_Cutter":
        gap = self.gap_time // nanoseconds_per_tick(layout.labels["order_by"].dtype)
        return _Cutter(self.folds if isinstance(self.folds, int) else 0, self.gap_rows, gap)


@dataclass(frozen=True)
class _Cutter:
    """`gap_time` is in the units of `order_by`."""

    count: int
    gap_rows: int
    gap_time: int

    def __call__(self, groups: Partition, times: Array, labels: Array | None) -> Cuts:
        folds = self.count if labels is None else labels
        return Cuts.of(groups, times, folds, self.gap_rows, self.gap_time)


def _random_folds(layout: Layout, count: int, seed: int, view: View) -> RandomFolds:
    # A label's position among the levels depends on the other groups, so its text stands in.
    labels = set(layout.design.label_inputs())
    named = zip(layout.design.inputs, view.rows.inputs, strict=True)
    inputs = [
        _label_hashes(view.batch, source) if source in labels else column
        for source, column in sorted(named, key=lambda pair: pair[0].name)
    ]
    return RandomFolds.of(view.rows, [*inputs, view.rows.target], count, seed)


def _labelled_folds(source: Input, view: View) -> NamedFolds:
    labels, codes = distinct_labels(view.batch.read(source))
    names = label_hashes(labels), label_aliases(labels)
    return NamedFolds.of(view.rows, codes, *names)


def _label_hashes(batch: Batch, source: Input) -> Array:
    labels, codes = distinct_labels(batch.read(source))
    return label_hashes(labels)[codes]


def _ordered_rows(layout: Layout, view: View) -> tuple[Rows, Array]:
    """The screened rows, and their times without rounding."""
    series = view.batch.read(layout.labels["order_by"])
    series = series.to_physical().cast(pl.Int64) if series.dtype.is_temporal() else series
    return view.rows.screen(), values(as_numbers(series))


def _timeline(
    layout: Layout, view: View, rows: Rows, times: Array
) -> tuple[Array, Array, Array | None]:
    """The group, time and fold label of each usable row."""
    source = layout.labels.get("folds")
    line = (
        rows.partition.codes,
        times,
        None if source is None else _label_hashes(view.batch, source),
    )
    return line if rows.dropped is None else stacks.take(line, ~rows.dropped)


def _timeline_of(lens: Lens, batch: Batch) -> tuple[Array, Array, Array | None]:
    view = lens.training_view(batch)
    codes, times, labels = _timeline(lens.layout, view, *_ordered_rows(lens.layout, view))
    return view.groups.astype(np.int32)[codes], times.copy(), labels


def _cut_alone(layout: Layout, cut: _Cutter, view: View) -> ForwardFolds:
    """The folds that are right if this batch holds all the rows of its groups."""
    rows, times = _ordered_rows(layout, view)
    codes, usable_times, labels = _timeline(layout, view, rows, times)
    cuts = cut(Partition.from_codes(codes, rows.partition.n_groups), usable_times, labels)
    return ForwardFolds.of(rows, times, cuts)


def _cut_at(layout: Layout, cuts: Cuts, view: View) -> ForwardFolds:
    return ForwardFolds.of(*_ordered_rows(layout, view), stacks.take(cuts, view.groups))
