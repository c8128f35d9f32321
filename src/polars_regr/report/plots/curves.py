"""Rows along which a fit can be drawn as a smooth curve."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Input, is_rowwise
from polars_regr.frame.numbers import scale_of
from polars_regr.linalg.arrays import Array
from polars_regr.passes.batch import Batch
from polars_regr.report.plots.subjects import Subject, roots

_GRID_ROWS = 100_000


def column(subject: Subject, name: str, argument: str = "x") -> Input:
    return Input(name, subject.schema[name], name, argument)


def is_label(subject: Subject, source: Input) -> bool:
    """Whether the model reads this column as labels, or it can be nothing else."""
    labels = {(each.column, each.path) for each in subject.plan.layout.design.label_inputs()}
    quantity = scale_of(source.dtype) is not None and source.dtype != pl.Boolean
    return (source.column, source.path) in labels or not quantity


@dataclass(frozen=True)
class Curve:
    """The data's column that predictions vary along, and any column of labels that splits them."""

    along: Input
    split: Input | None

    @classmethod
    def of(cls, subject: Subject) -> "Curve | None":
        """None if predictions depend on more than that."""
        layout, names = subject.plan.layout, []
        for source in _varying(subject):
            expression = layout.computed.get(source.column)
            if source.path or not (expression is None or is_rowwise(expression, subject.schema)):
                return None
            names += roots(layout, source)
        keys = {key.column for key in layout.by}
        used = [column(subject, name) for name in dict.fromkeys(names) if name not in keys]
        used.sort(key=lambda each: is_label(subject, each))
        if not (subject.fixed and used) or any(each.dtype.is_nested() for each in used):
            return None
        if len(used) == 1:
            return cls(used[0], None)
        return cls(*used) if len(used) == 2 and is_label(subject, used[1]) else None

    @property
    def columns(self) -> list[str]:
        return [root.column for root in (self.along, self.split) if root is not None]

    def axis(self, subject: Subject) -> Input:
        """A lone feature that was given a name, such as `log_price`, or else the column."""
        features = {s.column: s for s in _varying(subject) if not is_label(subject, s)}
        named = [s for s in features.values() if s.name not in subject.schema]
        return named[0] if len(features) == len(named) == 1 else self.along

    def covers(self, subject: Subject, x: Input) -> bool:
        return set(roots(subject.plan.layout, x)) == {self.along.column} and not x.path

    def rows(self, subject: Subject, sample: pl.DataFrame, slots: Array) -> tuple[Batch, Array]:
        """Rows that span the sample, for each group and label, and their slots."""
        layout, name = subject.plan.layout, self.along.column
        labelled = is_label(subject, self.along)
        splits = self.columns if labelled else self.columns[1:]
        series = sample.get_column(name)
        index = pl.DataFrame({str(i): sample.get_column(split) for i, split in enumerate(splits)})
        index = pl.DataFrame({"slot": slots, "value": series.to_physical(), **index.to_dict()})
        curves = (
            index.with_row_index("row")
            .group_by(pl.exclude("row", "value"), maintain_order=True)
            .agg(pl.first("row"), low=pl.min("value"), high=pl.max("value"))
        )
        first = curves.get_column("row").to_numpy()
        if labelled:
            return Batch(sample[first], layout.by), slots[first]
        simple = subject.straight and not layout.computed
        count = 60 if simple else int(np.clip(_GRID_ROWS // len(first), 200, 8000))
        first = first.repeat(count)
        grid = self._grid(subject, curves, series, count)
        kept = pl.DataFrame({"row": first, "x": grid}).select(pl.struct("row", "x"))
        new = kept.to_series().is_first_distinct().to_numpy()
        rows = layout.attach(sample[first].with_columns(grid.alias(name)), _varying(subject))
        return Batch(rows.filter(new), layout.by), slots[first[new]]

    def _grid(self, subject: Subject, ends: pl.DataFrame, like: pl.Series, count: int) -> pl.Series:
        shares = pl.Series(np.tile(np.linspace(0, 1, count), ends.height))
        low, high = (
            ends.get_column(end)[np.arange(ends.height).repeat(count)] for end in ("low", "high")
        )
        dtype = like.dtype
        if dtype.is_decimal():
            low, high = (end.cast(pl.Float64) / 10**dtype.scale for end in (low, high))  # type: ignore[attr-defined]
        # Whole numbers stay whole where an expression might count on it.
        whole = dtype.is_temporal() or (dtype.is_integer() and bool(subject.plan.layout.computed))
        low_float, high_float = low.cast(pl.Float64), high.cast(pl.Float64)
        grid = low_float + (high_float - low_float) * shares
        if not whole:
            return grid.clip(low_float, high_float)
        return grid.round().cast(low.dtype, strict=False).clip(low, high).cast(dtype)


def outline(curves: pl.DataFrame, budget: int) -> pl.DataFrame:
    """About `budget` rows: the ends of each curve, and its peak and trough in each stretch.

    Evenly spaced points would turn a fast cycle into a slow one that is not there.
    """
    keys, y = [name for name in ("panel", "colour") if name in curves.columns], pl.col("y")
    stretches = max(budget // (2 * curves.n_unique(keys)), 30)
    place = pl.int_range(pl.len())
    end = ((place == 0) | (place == pl.len() - 1)).over(keys)
    turn = (place == y.arg_min()) | (place == y.arg_max()) | (y.is_nan() & y.is_first_distinct())
    cut = curves.with_columns(stretch=(place * stretches // pl.len()).over(keys))
    return cut.filter(end | turn.over(*keys, "stretch")).drop("stretch")


def _varying(subject: Subject) -> list[Input]:
    return [source for source in subject.inputs if source.argument != "by"]
