"""The options of cross-validation, and how they split the rows of a fit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_regr.arguments import (
    Options,
    as_column,
    choice,
    duration,
    each,
    number,
    option,
    positive_number,
    whole,
)
from polars_regr.design.basis import Number, leaves
from polars_regr.design.categorical import labels_of
from polars_regr.design.layout import Layout, Role
from polars_regr.frame.inputs import Column, Input
from polars_regr.frame.keys import group_rows, key_table
from polars_regr.frame.numbers import (
    as_numbers,
    is_label,
    nanoseconds_per_tick,
    require_numeric,
    scale_of,
    values,
)
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.hashing import mixed, text_hashes
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rows import Rows
from polars_regr.passes.batch import Batch, Encoding, View
from polars_regr.passes.training import Summarise, Training
from polars_regr.solvers.folds import MAX_FOLDS, Cuts, Folds, ForwardFolds, NamedFolds, RandomFolds

_Cutter: TypeAlias = Callable[[Partition, Array, Array | None], Cuts]
_NULL = np.uint64(2)  # the other hashes are odd, so none is zero


def distinct_labels(series: pl.Series) -> tuple[pl.Series, Array]:
    """The distinct labels, and each row's place among them."""
    keys, partition = group_rows(key_table([labels_of(series)]))
    return keys.to_series().cast(
        pl.String if is_label(series.dtype) else series.dtype
    ), partition.codes


def label_hashes(labels: pl.Series) -> Array:
    """A hash of each distinct label's value, whatever the dtype that holds it.

    Polars' own hashes change with its version and with the dtype, so they cannot name a fold.
    """
    if labels.dtype in (pl.String, pl.Binary):
        texts = labels.cast(pl.Binary).fill_null(b"")
        bits = text_hashes(b"".join(texts.to_list()), texts.bin.size().to_numpy())
    elif labels.dtype.is_integer() or labels.dtype.is_temporal():
        numbers = labels.to_physical().cast(pl.Int64, wrap_numerical=True).fill_null(0)
        bits = numbers.to_numpy() * nanoseconds_per_tick(labels.dtype)
    else:
        floats = labels.cast(pl.Float64).fill_null(0).to_numpy()
        whole = labels.cast(pl.Int64, strict=False).fill_null(0).to_numpy()
        bits = np.where(whole == floats, whole, floats.view(np.int64))
    hashes = mixed(bits.view(np.uint64)) | np.uint64(1)
    return np.where(labels.is_null().to_numpy(), _NULL, hashes)


def _folds(name: str, folds: object) -> int | Column:
    return folds if isinstance(folds, str | pl.Expr) else whole(name, folds, 2, MAX_FOLDS)


def _grid(name: str, alphas: object) -> tuple[float, ...]:
    if not (grid := set(each(name, alphas, positive_number))):
        raise ValueError("`alphas` is empty; list the values to try, or leave it out")
    return tuple(sorted(grid, reverse=True))


def _gap(name: str, gap: object) -> int | str:
    if not isinstance(gap, str | timedelta):
        return whole(name, gap, 0)
    return f"{length}ns" if (length := duration(name, gap, zero=True)) else 0


def as_alpha(name: str, alpha: object) -> "float | CrossValidation":
    if isinstance(alpha, CrossValidation):
        return alpha
    if isinstance(alpha, str) and alpha == "cv":
        return CrossValidation()
    if isinstance(alpha, Iterable):
        raise TypeError(
            f"`alpha` must be a number, 'cv' or `regr.cv(...)`, not {alpha!r}; to try several "
            "values use `regr.cv(alphas=[...])`"
        )
    return number(name, alpha, 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossValidation(Options):
    """How to split the rows, and to choose `alpha`; made by `regr.cv`. `alphas` descend."""

    name = "cv"
    folds: int | Column = option(_folds, default=5)
    alphas: tuple[float, ...] | None = option(_grid, default=None)
    rule: str = option(choice, ("min", "1se"), default="min")
    order_by: Column | None = option(as_column, default=None)
    gap: int | str = option(_gap, default=0)
    seed: int = option(whole, 0, default=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gap and self.order_by is None:
            raise ValueError("`gap` separates folds in time, so it needs `order_by`")

    @property
    def folds_type(self) -> type[Folds]:
        if self.order_by is not None:
            return ForwardFolds
        return RandomFolds if isinstance(self.folds, int) else NamedFolds

    def roles(self) -> list[Role[Column]]:
        columns = {"folds": self.folds, "order_by": self.order_by}
        return [Role(name, (c,)) for name, c in columns.items() if isinstance(c, str | pl.Expr)]

    def check(self, layout: Layout) -> None:
        for folds in layout.inputs_of("folds"):
            if folds.dtype.is_nested() or folds.dtype == pl.Object:
                raise TypeError(f"{folds} is {folds.dtype}, which cannot be used as labels")
        if order := layout.order:
            require_numeric(order)
            if isinstance(self.gap, str) and not order.dtype.is_temporal():
                raise TypeError(f"`gap` is a duration, but {order} is {order.dtype}; count rows")

    def summariser(self, layout: Layout, identity: list[Input] | None = None) -> Summarise:
        """Random folds hash the target and `identity`, by default the `identity_of` the layout."""
        # Only plain values are bound, so that the task can be sent to a worker.
        count = self.folds if isinstance(self.folds, int) else 0
        split: Callable[[View], Folds]
        if self.order_by is not None:
            split = partial(_cut_alone, layout, self._cutter(layout))
        elif count:
            inputs = identity_of(layout) if identity is None else identity
            split = partial(_random_folds, inputs, count, self.seed)
        else:
            split = partial(_labelled_folds, layout.inputs_of("folds")[0])
        return partial(_about_centres, layout, split)

    def folds_of(self, training: Training) -> Folds:
        """The first pass's folds, unless a group's rows in time order spanned several batches."""
        folds: Folds = training.accumulated
        if not isinstance(folds, ForwardFolds) or (folds.pieces == 1).all():
            return folds
        split = partial(_cut_at, training.layout, self.cuts(training))
        return training.reduce(partial(_about_centres, training.layout, split))

    def cuts(self, training: Training, *, pooled: bool = False) -> Cuts:
        """Where each group's stretches of time lie. This takes a pass, and holds the times."""
        encoding = training.encoding
        found = training.rows_source().map(
            partial(_timeline_of, encoding), len(encoding.layout.inputs)
        )
        groups, times, labels = stacks.concat(list(found))
        cut = self._cutter(encoding.layout)
        if pooled:
            common = cut(Partition.whole(len(times)), times, labels)
            return stacks.take(common, np.zeros(encoding.keys.height, np.intp))
        return cut(Partition.from_codes(groups, encoding.keys.height), times, labels)

    def _cutter(self, layout: Layout) -> _Cutter:
        count = self.folds if isinstance(self.folds, int) else 0
        if isinstance(self.gap, int):
            return partial(_cut, count, self.gap, 0)
        tick = nanoseconds_per_tick(layout.inputs_of("order_by")[0].dtype)
        return partial(_cut, count, 0, duration("gap", self.gap) // tick)


def _cut(
    count: int, gap_rows: int, gap_time: int, groups: Partition, times: Array, labels: Array | None
) -> Cuts:
    return Cuts.of(groups, times, count if labels is None else labels, gap_rows, gap_time)


def identity_of(layout: Layout) -> list[Input]:
    """What a prediction reads of a row beside its keys: each column once, whatever its bases."""
    return distinct_inputs(layout.predictors[len(layout.by) :])


def distinct_inputs(inputs: Iterable[Input]) -> list[Input]:
    found = {(source.column, source.path): source for source in inputs}
    return sorted(found.values(), key=lambda source: source.name)


def values_to_hash(batch: Batch, inputs: Iterable[Input]) -> list[Array]:
    # A label's position among the levels depends on the other groups, so its text stands in.
    return [
        batch.floats(source) if scale_of(source.dtype) else label_hashes_in(batch, source)
        for source in inputs
    ]


def _about_centres(layout: Layout, split: Callable[[View], Folds], view: View) -> Folds:
    """Folds whose polynomials are all about their group's mean, if the design centres them."""
    if view.rows.expand is None or not layout.design.centred:
        return split(view)
    rows = view.rows.screen()
    centres, inputs = layout.design.centres(rows), list(rows.inputs)
    assert centres is not None
    bases = [basis for basis, _ in leaves(layout.design)]
    for position, centre in zip(layout.design.centred, centres.values.T, strict=True):
        number = bases[position]
        assert isinstance(number, Number)
        inputs[position] = number.less(inputs[position], centre[rows.partition.codes])

    folds = split(replace(view, rows=replace(rows, inputs=inputs)))
    return folds.changed(lambda parts, owners: replace(parts, centres=stacks.take(centres, owners)))


def _random_folds(inputs: list[Input], count: int, seed: int, view: View) -> RandomFolds:
    hashed = [*values_to_hash(view.batch, inputs), view.rows.target]
    return RandomFolds.of(view.rows, hashed, count, seed)


def _labelled_folds(source: Input, view: View) -> NamedFolds:
    labels, codes = distinct_labels(view.batch.read(source))
    return NamedFolds.of(view.rows, codes, label_hashes(labels))


def label_hashes_in(batch: Batch, source: Input) -> Array:
    labels, codes = distinct_labels(batch.read(source))
    return label_hashes(labels)[codes]


def ordered_rows(layout: Layout, view: View) -> tuple[Rows, Array]:
    """The screened rows, and their times without rounding."""
    series = view.batch.read(layout.inputs_of("order_by")[0])
    series = series.to_physical().cast(pl.Int64) if series.dtype.is_temporal() else series
    return view.rows.screen(), values(as_numbers(series))


def _timeline(
    layout: Layout, view: View, rows: Rows, times: Array
) -> tuple[Array, Array, Array | None]:
    """The group, time and fold label of each usable row."""
    source = next(iter(layout.inputs_of("folds")), None)
    labels = None if source is None else label_hashes_in(view.batch, source)
    line = rows.partition.codes, times, labels
    return line if rows.dropped is None else stacks.take(line, ~rows.dropped)


def _timeline_of(encoding: Encoding, batch: Batch) -> tuple[Array, Array, Array | None]:
    view = encoding.training_view(batch)
    codes, times, labels = _timeline(encoding.layout, view, *ordered_rows(encoding.layout, view))
    return view.groups.astype(np.int32)[codes], times.copy(), labels


def _cut_alone(layout: Layout, cut: _Cutter, view: View) -> ForwardFolds:
    """The folds that are right if this batch holds all the rows of its groups."""
    rows, times = ordered_rows(layout, view)
    codes, usable_times, labels = _timeline(layout, view, rows, times)
    cuts = cut(Partition.from_codes(codes, rows.partition.n_groups), usable_times, labels)
    return ForwardFolds.of(rows, times, cuts)


def _cut_at(layout: Layout, cuts: Cuts, view: View) -> ForwardFolds:
    return ForwardFolds.of(*ordered_rows(layout, view), stacks.take(cuts, view.groups))
