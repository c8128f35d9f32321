"""Some rows of a frame, and their conversion to the core's arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from polars_regr.compat import cached
from polars_regr.design.categorical import labels_of
from polars_regr.design.flags import INCOMPLETE, flag, is_unsorted
from polars_regr.design.layout import Layout
from polars_regr.design.terms import Design, Learned
from polars_regr.frame.inputs import Input, Reader
from polars_regr.frame.keys import NO_KEYS, group_rows, key_table, look_up
from polars_regr.frame.numbers import as_numbers, values_and_nulls
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rows import Rows
from polars_regr.passes.checksum import CHANGED

T = TypeVar("T")


class Batch:
    """A frame that holds a layout's columns, grouped by `by` when first asked."""

    def __init__(self, frame: pl.DataFrame, by: Sequence[Input]) -> None:
        self.frame, self.by, self.read = frame, by, Reader(frame)

    @classmethod
    def of_runs(cls, frame: pl.DataFrame, sizes: Array) -> "Batch":
        """A batch whose groups are consecutive runs of rows, and have no keys."""
        batch = cls(frame, ())
        batch.grouping = pl.DataFrame(height=len(sizes)), Partition(sizes)
        return batch

    @cached
    def grouping(self) -> tuple[pl.DataFrame, Partition]:
        """The sorted keys of this batch's groups, and their rows."""
        if not self.by:
            return NO_KEYS, Partition.whole(self.frame.height)
        return group_rows(key_table([self.read(key) for key in self.by]))

    def locate(self, keys: pl.DataFrame) -> tuple[Partition, Array]:
        """This batch's groups, and the position of each in `keys`, or -1."""
        if "grouping" in vars(self) or not self.by or self.frame.height < keys.height:
            own, partition = self.grouping
            return partition, look_up(keys, own)
        codes = look_up(keys, key_table([self.read(key) for key in self.by]))
        groups = np.arange(keys.height)
        if codes.min(initial=0) < 0:
            codes, groups = codes + 1, np.arange(-1, keys.height)
        return Partition.from_codes(codes, len(groups)), groups

    def rows(
        self, layout: Layout, target: Input | None, partition: Partition | None = None
    ) -> Rows:
        """The inputs, before any expansion. Without a target, only what a prediction needs."""
        self.require_sorted(layout)
        roles = [role for role in layout.roles if role.predicts or target is not None]
        named = [(role, i, source) for role in roles for i, source in enumerate(role.columns)]
        numbers = {f"{r.name}_{i}" if i else r.name: source for r, i, source in named if r.numeric}
        labels = [labels_of(self.read(source)) for role, _, source in named if not role.numeric]
        columns = layout.design.encode(self.read)
        n_inputs = len(columns)
        columns += [as_numbers(self.read(source)) for source in numbers.values()]
        instruments = None if target is None else layout.instruments
        columns += instruments.encode(self.read) if instruments else []
        n_predictors = len(columns)
        if target is not None:
            columns.append(as_numbers(self.read(target)))
            columns += [] if layout.weights is None else [self.weights(layout.weights)]
        found, dropped = values_and_nulls(columns, labels)
        if layout.computed and (incomplete := flag(self.frame, INCOMPLETE)) is not None:
            dropped = incomplete.to_numpy() | (False if dropped is None else dropped)
        arrays, extras = found[:n_inputs], found[n_inputs:n_predictors]
        goal, *weights = found[n_predictors:] or [np.broadcast_to(0.0, self.frame.height)]
        outside = None if layout.design.plain else layout.design.outside(arrays)
        if outside is not None and target is not None and outside.any():
            outside = outside if dropped is None else outside & ~dropped
            dropped = outside if dropped is None else outside | dropped
        more = dict(zip(numbers, extras, strict=False))
        if instruments:
            terms = _instrument_terms(instruments, extras[len(numbers) :], dropped)
            more |= {f"instrument_{i}": term for i, term in enumerate(terms)}
        return Rows(
            partition or self.grouping[1],
            arrays,
            goal,
            weights[0] if weights else None,
            dropped,
            more,
            outside=outside,
        )

    def require_sorted(self, layout: Layout) -> None:
        for source in layout.computed_among(layout.inputs) if layout.order else ():
            if is_unsorted(self.frame, source.column):
                raise ValueError(
                    f"{layout.describe(source)}, which follows the order of the rows, but they "
                    "are not sorted by `order_by`; sort the frame first, and in a panel add "
                    "`.over(unit)`"
                )

    def floats(self, source: Input) -> Array:
        """A numeric input as Float64, with NaN for null."""
        series = as_numbers(self.read(source)).cast(pl.Float64)
        return (series.fill_null(np.nan) if series.has_nulls() else series).to_numpy()

    def weights(self, source: Input) -> pl.Series:
        weights = as_numbers(self.read(source))
        lowest = weights.min()
        if isinstance(lowest, int | float) and lowest < 0:
            raise ValueError(
                f"{source} holds {lowest}, and weights cannot be negative; "
                "use zero or null to leave a row out"
            )
        return weights


def _instrument_terms(design: Design, inputs: list[Array], dropped: Array | None) -> list[Array]:
    if design.plain or design.open_labels():
        return inputs
    outside = design.outside(inputs)
    if outside is not None and (outside if dropped is None else outside & ~dropped).any():
        raise ValueError(
            "some rows are outside the levels or knots of `instruments`; give the basis `levels=` "
            "or `knots=` that cover all the rows"
        )
    terms = np.empty((len(design.terms), len(inputs[0])))
    with np.errstate(all="ignore"):
        design.expand([own.astype(np.float64) for own in inputs], None, np.zeros(1, np.intp), terms)
    return list(terms)


@dataclass(frozen=True, eq=False)
class View:
    """A batch as one target's fit sees it. `groups` gives the fit's position of each group.

    `picked` says which of the batch's rows are in `rows`, unless all are, in their order. Some
    columns may be `numbered`: they have known keys, and one of the rows' extras holds positions.
    """

    batch: Batch
    rows: Rows
    groups: Array
    picked: Array | None = None
    numbered: Mapping[object, tuple[pl.DataFrame, str]] = field(default_factory=dict)
    _kept: dict[object, Any] = field(default_factory=dict)

    def compact(self) -> "View":
        """Only the usable rows, lying group by group, as Float64."""
        return self.taken(*self.rows.usable_order())

    def taken(self, partition: Partition, order: Array | None) -> "View":
        """The usable rows at `order` (None for all), in the groups of `partition`."""
        rows = self.rows.taken(partition, order)
        if order is None:
            return replace(self, rows=rows)
        picked = order if self.picked is None else self.picked[order]
        return View(self.batch, rows, self.groups, picked, self.numbered)

    def without(self, dropped: Array) -> "View":
        """A compact view, less some more rows."""
        if not dropped.any():
            return self
        return replace(self, rows=replace(self.rows, dropped=dropped)).compact()

    def with_rows(self, **changes: Any) -> "View":
        """The same rows with other columns."""
        return replace(self, rows=replace(self.rows, **changes))

    def read(self, source: Input) -> pl.Series:
        series = self.batch.read(source)
        return series if self.picked is None else series.gather(self.picked)

    def owners(self) -> Array:
        """The fit's position of each row's group."""
        return self.groups[self.rows.partition.codes]

    def labels(self, sources: Sequence[Input], grouped: bool) -> pl.DataFrame:
        """Each row's labels as a key, which starts with its owner if the fit is `grouped`."""
        owner = [pl.Series(self.owners(), dtype=pl.Int64)] if grouped else []
        return key_table([*owner, *map(self.read, sources)])

    def levels(self, sources: Sequence[Input], grouped: bool) -> tuple[pl.DataFrame, Partition]:
        """The distinct `labels` in any order, and their rows. Numbered ones may have none."""

        def group() -> tuple[pl.DataFrame, Partition]:
            if name not in self.numbered:
                return group_rows(self.labels(sources, grouped), ordered=False)
            keys, extra = self.numbered[name]
            return keys, Partition.from_codes(self.rows.extras[extra], keys.height)

        return self.kept(name := name_of(sources), group)

    def kept(self, name: object, make: Callable[[], T]) -> T:
        """What depends only on the labels of these rows, made once for all passes over them."""
        if name not in self._kept:
            self._kept[name] = make()
        return self._kept[name]  # type: ignore[no-any-return]


def name_of(sources: Sequence[Input]) -> object:
    """Equal for the same columns in different arguments."""
    return tuple((source.column, source.path) for source in sources)


@dataclass(frozen=True, eq=False)
class Encoding:
    """All that it takes to read any batch in one target's terms. `keys` are sorted."""

    layout: Layout
    target: Input
    keys: pl.DataFrame
    learned: Learned

    @property
    def design(self) -> Design:
        return self.layout.design

    def training_view(self, batch: Batch) -> View:
        """The rows as they were fitted."""
        own, _ = batch.grouping
        groups = look_up(self.keys, own)
        if groups.min(initial=0) < 0:
            raise RuntimeError(CHANGED)
        return View(batch, self.expanded(batch.rows(self.layout, self.target), groups), groups)

    def predictor_view(self, batch: Batch, partition: Partition, groups: Array) -> View:
        """The features alone, for groups at the given positions."""
        return View(batch, self.expanded(batch.rows(self.layout, None, partition), groups), groups)

    def expanded(self, rows: Rows, groups: Array) -> Rows:
        design = self.layout.design
        if design.plain:
            return rows
        expand = design.expander(stacks.take(self.learned, groups))
        return replace(rows, expand=expand, n_expanded=len(design.terms))
