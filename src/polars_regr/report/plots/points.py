"""What the charts of a fit's rows have in common."""

import numpy as np
import polars as pl

from polars_regr.arguments import text
from polars_regr.frame.inputs import Input, require_columns
from polars_regr.report.names import title
from polars_regr.report.plots.curves import column, is_label
from polars_regr.report.plots.labels import Axis, on_axis, shown
from polars_regr.report.plots.sampling import Drawn
from polars_regr.report.plots.subjects import Subject


def named_axis(subject: Subject, name: str | None) -> Input | None:
    """A column of the data, or else a feature."""
    if name is None:
        return None
    features = {source.name: source for source in subject.plan.layout.design.inputs}
    require_columns(
        [text("x", name)], {**subject.schema, **dict.fromkeys(features, pl.Null())}, "x"
    )
    source = column(subject, name) if name in subject.schema else features[name]
    if source.dtype.is_nested() or source.dtype == pl.Object:
        raise TypeError(f"{source} is {source.dtype}, which cannot go on an axis")
    return source


def sampling_note(*samples: Drawn) -> list[str]:
    kept, total = sum(len(s.places) for s in samples), sum(int(s.counts.sum()) for s in samples)
    if kept == total:
        return []
    if extreme := sum(int(np.count_nonzero(s.side)) for s in samples):
        return [f"the {extreme:,} most extreme and a random {kept - extreme:,} of {total:,} points"]
    return [f"a random {kept:,} of {total:,} points"]


def with_axis(
    subject: Subject, table: pl.DataFrame, field: str, source: Input | None
) -> tuple[pl.DataFrame, Axis]:
    name = title(subject.plan.layout, source) if source else "prediction"
    label = source is not None and is_label(subject, source)
    axis, values = on_axis(name, table.get_column(field), label=label)
    if source and source.dtype.is_integer() and not label:
        axis = Axis(axis.title, "whole")
    return table.with_columns(values.alias(field)), axis


def target_axis(subject: Subject) -> Axis:
    layout, targets = subject.plan.layout, subject.facets.targets
    if len(targets) > 1:
        return Axis("target")
    return Axis(shown(title(layout, layout.targets[targets[0]])))


def require_targets(table: pl.DataFrame) -> pl.DataFrame:
    if table.is_empty():
        raise ValueError("no row has a target to set against its prediction; choose an `x`")
    return table


def require_rows(table: pl.DataFrame) -> pl.DataFrame:
    if table.is_empty():
        raise ValueError("there is nothing to plot: no row of these groups has a result")
    return table
