"""The passes that every fit makes, and what they leave for a model to work with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias, TypeVar

import numpy as np
import polars as pl

from polars_regr.compat import cached
from polars_regr.design.categorical import labels_of, require_few_levels
from polars_regr.design.flags import count_made_nan
from polars_regr.design.layout import Layout
from polars_regr.design.terms import Design, Learned
from polars_regr.frame.inputs import Input
from polars_regr.frame.keys import key_table, look_up
from polars_regr.frame.numbers import to_matrix
from polars_regr.linalg import stacks
from polars_regr.linalg.accumulate import accumulate, summaries_of_targets
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.status import Status, marked, status_of_rows
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.system import Rounding, System
from polars_regr.linalg.unfactored import MANY_TERMS, unfactored
from polars_regr.passes.batch import Batch, Encoding, View
from polars_regr.passes.checksum import CHANGED
from polars_regr.passes.source import MemorySource, Source

T = TypeVar("T")

_UNFACTORED_CELLS = 1 << 26

# Makes a stack of a batch's groups, in place of the plain summary. It has a `summary` attribute.
Summarise: TypeAlias = Callable[[View], Any]


@dataclass(frozen=True, eq=False)
class Training(Encoding):
    """One target's data after the first pass. Arrays have an entry for each of `keys`.

    `accumulated` is the summary, or what a model's summariser made in its place.
    `source` is None for a fit that was loaded, updated or merged. `made_nan` counts the rows that
    each expression made NaN.
    """

    accumulated: Any
    min_samples: int
    source: Source | None
    made_nan: Mapping[Input, int] = field(default_factory=dict)

    @property
    def encoding(self) -> Encoding:
        """What a task for a worker needs."""
        return Encoding(self.layout, self.target, self.keys, self.learned)

    @property
    def summary(self) -> Summary:
        own = self.accumulated
        return own if isinstance(own, Summary) else own.summary

    @property
    def intercept(self) -> bool:
        return self.layout.design.intercept

    @cached
    def rounding(self) -> Rounding:
        return self.layout.design.rounding(self.summary, self.learned)

    @cached
    def status(self) -> Array:
        status = status_of_rows(self.summary.counts, self.min_samples)
        blurred = self.layout.design.blurred(self.summary, self.learned)
        return marked(status, blurred & (status == 0), Status.IMPRECISE)

    def solve(self, solver: Callable[..., T], *more: object) -> T:
        """Call `solver(system, status, *more)` on a run of groups at a time, and join them."""
        return stacks.in_chunks(
            lambda part: solver(System(part[0], part[1], self.intercept), part[2], *part[3]),
            (self.summary, self.rounding, self.status, more),
            self.summary.n_groups,
        )

    def map(self, task: Callable[[View], T]) -> Iterator[T]:
        """One more pass: what `task` makes of each batch."""
        return self.rows_source().map(partial(_through, self.encoding, task), width_of(self.layout))

    def reduce(self, task: Callable[[View], T]) -> T:
        """One more pass: merge the stacks that `task` makes of each batch's groups."""
        task_of_batch = partial(_through, self.encoding, task)
        keys, total = self.rows_source().reduce(task_of_batch, width_of(self.layout))
        if keys.height != self.keys.height:
            raise RuntimeError(CHANGED)
        return total

    def whole(self) -> View:
        """All the rows in memory, grouped like `keys`."""
        return self.training_view(self.rows_source().whole())

    def held(self, groups: Array) -> View | None:
        """The rows of some groups (ascending) in memory, if the source has room for them."""
        source, width = self.rows_source(), width_of(self.layout)
        if int(self.summary.counts.rows[groups].sum()) * width >= source.room:
            return None
        if len(groups) == self.summary.n_groups:
            return self.whole()
        frames = source.map(partial(_rows_with, self.keys[groups]), width)
        view = self.training_view(Batch(pl.concat(frames), self.layout.by))
        if len(view.groups) != len(groups):
            raise RuntimeError(CHANGED)
        return view

    def rows_source(self) -> Source:
        if self.source is None:
            raise ValueError("this needs the fitted rows, which this fit does not hold")
        return self.source


def train(
    layout: Layout,
    source: Source,
    min_samples: int,
    summarise: Summarise | None = None,
    *,
    rereads: bool = False,
    sparse: bool = False,
) -> list[Training]:
    """Let the bases learn, if they need to, and summarise the rows for every target.

    If the bases learn or the model `rereads`, the trainings may hold the source in memory.
    For a `sparse` model, the summary of wide rows may be `Unfactored`.
    """
    if rereads or layout.design.learns or layout.open_labels():
        layout = _with_levels(layout, source)
        source = source.held(width_of(layout))
    layout, keys, learned = learn(layout, source)
    sparse &= isinstance(source, MemorySource)  # the fit of a scan must not keep its rows
    return accumulate_all(layout, source, keys, learned, min_samples, summarise, sparse)


def learn(layout: Layout, source: Source) -> tuple[Layout, pl.DataFrame | None, list[Learned]]:
    """The layout with all levels known, and for each target what the bases learn of each key."""
    if layout.design.plain or not layout.design.learns:
        return layout, None, [Learned()] * len(layout.targets)
    layout = _with_levels(layout, source)
    keys, parts = source.reduce(partial(_observe, layout), len(layout.inputs))
    return layout, keys, [Learned(layout.design.settle(accumulated)) for accumulated in parts]


def accumulate_all(
    layout: Layout,
    source: Source,
    known: pl.DataFrame | None,
    learned: Sequence[Learned],
    min_samples: int,
    summarise: Summarise | None = None,
    sparse: bool = False,
) -> list[Training]:
    """The main pass. `learned` belongs to the keys `known`, if the bases learn."""
    task = partial(_summarise_rows, layout, known, learned, summarise, sparse)
    keys, (parts, nans) = source.reduce(partial(_counting_nan, layout, task), width_of(layout))
    counts = zip(layout.computed_among(layout.inputs), nans.sum(axis=0).tolist(), strict=True)
    made_nan = {each: count for each, count in counts if count}
    trainings = []
    for target, own, accumulated in zip(layout.targets, learned, parts, strict=True):
        own = own if known is None else stacks.take(own, look_up(known, keys))
        own = replace(own, centres=accumulated.centres) if isinstance(accumulated, Summary) else own
        trainings.append(
            Training(layout, target, keys, own, accumulated, min_samples, source, made_nan)
        )
    return trainings


def find_levels(layout: Layout, source: Source, labels: Sequence[Input]) -> dict[Input, pl.Series]:
    """The sorted labels of the usable rows. Too many are refused as soon as they show."""
    levels: dict[Input, pl.Series] = {}
    for found in source.map(partial(_labels_in, layout, labels), len(layout.inputs)):
        for label, more in zip(labels, found, strict=True):
            levels[label] = pl.concat([levels.get(label, more), more]).unique()
            require_few_levels(label, len(levels[label]))
    return {label: series.sort() for label, series in levels.items()}


def _with_levels(layout: Layout, source: Source) -> Layout:
    labels = layout.open_labels()
    return layout.with_levels(find_levels(layout, source, labels)) if labels else layout


def _labels_in(layout: Layout, labels: Sequence[Input], batch: Batch) -> list[pl.Series]:
    whole = Partition.whole(batch.frame.height)
    masks = [batch.rows(layout, target, whole).screen().dropped for target in layout.targets]
    columns = [labels_of(batch.read(label)) for label in labels]
    if all(mask is not None for mask in masks):
        usable = ~np.logical_and.reduce(masks)  # type: ignore[arg-type]
        columns = [series.filter(usable) for series in columns]
    return [series.unique().drop_nulls() for series in columns]


def _observe(layout: Layout, batch: Batch) -> tuple[Any, ...]:
    usable = (batch.rows(layout, target).compact() for target in layout.targets)
    return tuple(layout.design.observe(r.inputs, r.weights, r.partition) for r in usable)


def _counting_nan(layout: Layout, task: Callable[[Batch], T], batch: Batch) -> tuple[T, Array]:
    """The batch's counts are booked to its first group."""
    computed = layout.computed_among(layout.inputs)
    counts = np.zeros((batch.grouping[0].height, len(computed)), np.int64)
    if computed:
        found = count_made_nan(batch.read, computed)
        counts[:1] = [found[source] for source in computed]
    return task(batch), counts


def _summarise_rows(
    layout: Layout,
    known: pl.DataFrame | None,
    learned: Sequence[Learned],
    summarise: Summarise | None,
    sparse: bool,
    batch: Batch,
) -> tuple[Any, ...]:
    if sparse and summarise is None and _is_wide(layout, batch):
        (target,), bare = layout.targets, replace(layout, design=Design(()))
        columns = to_matrix(batch.read, [*layout.design.inputs, target])
        return (unfactored(batch.rows(bare, target), columns),)
    keys = batch.grouping[0] if known is None else known
    views = [
        Encoding(layout, target, keys, own).training_view(batch)
        for target, own in zip(layout.targets, learned, strict=True)
    ]
    if summarise is not None:
        return tuple(map(summarise, views))
    if known is None:  # nothing was learned, so all targets have the same terms
        each = [view.rows for view in views]
        return tuple(summaries_of_targets(each, partial(summary_of, layout, learned=Learned())))
    return tuple(
        summary_of(layout, view.rows, stacks.take(own, view.groups))
        for view, own in zip(views, learned, strict=True)
    )


def _is_wide(layout: Layout, batch: Batch) -> bool:
    """Whether a copy of the rows costs much less than their products, and has room."""
    height, width = batch.frame.height, len(layout.design.terms)
    if width < MANY_TERMS or not 0 < height <= min(32 * width, _UNFACTORED_CELLS // width):
        return False
    return layout.design.plain and len(layout.targets) == batch.grouping[0].height == 1


def summary_of(layout: Layout, rows: Rows, learned: Learned) -> Summary:
    """The summary of some rows, with polynomials about their own centres."""
    if layout.design.plain:
        return accumulate(rows)
    rows = rows.screen()
    centres = layout.design.centres(rows)
    expand = layout.design.expander(replace(learned, centres=centres))
    return replace(accumulate(replace(rows, expand=expand)), centres=centres)


def _through(encoding: Encoding, task: Callable[[View], T], batch: Batch) -> T:
    return task(encoding.training_view(batch))


def _rows_with(keys: pl.DataFrame, batch: Batch) -> pl.DataFrame:
    return batch.frame.filter(look_up(keys, key_table(list(map(batch.read, batch.by)))) >= 0)


def width_of(layout: Layout) -> int:
    instruments = layout.instruments.terms if layout.instruments else ()
    return len(layout.design.terms) + len(instruments) + 2
