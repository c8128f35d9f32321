"""The chart of a fit's data and predictions."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Input
from polars_regr.core.arrays import Array
from polars_regr.core.partition import Partition
from polars_regr.engine.batch import Batch
from polars_regr.results.group_verbs import finite
from polars_regr.results.plots.curves import Sweep, is_label, outline
from polars_regr.results.plots.drawing import (
    ORANGE,
    Canvas,
    Chart,
    dots,
    guide_line,
)
from polars_regr.results.plots.panels import Panels
from polars_regr.results.plots.points import (
    named_axis,
    points_a_panel,
    require_rows,
    sampling_note,
    with_axis,
)
from polars_regr.results.plots.sampling import Sample, Sampler, generator
from polars_regr.results.plots.subjects import Subject
from polars_regr.results.plots.text import Axis, shown

_MOST_COLOURS, _CURVE_POINTS = 10, 2000


def fit_chart(subject: Subject, panels: Panels, name: str | None, most: int, seed: int) -> Chart:
    """The target and the predictions along `x`; without one, against each other."""
    sweep = Sweep.of(subject)
    x = named_axis(subject, name) or subject.order or (sweep.axis(subject) if sweep else None)
    if x is None or (sweep and not sweep.covers(subject, x)):
        sweep = None
    more = [*([x.column] if x else []), *(sweep.columns if sweep else [])]
    samples = _sample_rows(subject, panels, more, most, seed)
    split = sweep.split if sweep else None
    if split and max(s.rows.get_column(split.column).n_unique() for s in samples) > _MOST_COLOURS:
        x, sweep, split = (x if name else None), None, None

    parts = [_table(subject, panels, i, sample, x, sweep) for i, sample in enumerate(samples)]
    table, x_axis = with_axis(subject, pl.concat(parts), "x", x)
    table, colour = with_axis(subject, table, "colour", split) if split else (table, None)
    table, y_axis = require_rows(table.drop_nulls("x")), Axis(_target_title(subject, panels))
    sampled = sampling_note(samples, slice(0, None, 2))
    scatter = dots(max(int(np.bincount(s.strata, minlength=1).max()) for s in samples))
    if x is None:
        if table.filter(part="data").is_empty():
            raise ValueError("no row has a target to set against its prediction; choose an `x`")
        ends = (pl.col("x") == pl.min("x")) | (pl.col("x") == pl.max("x"))
        table = table.filter((pl.col("part") == "data") | ends.over("panel", "part"))
        canvas = Canvas(table.select("panel", "part", "x", "y"), x_axis, y_axis)
        canvas.add("circle", scatter, part="data", x="x", y="y")
        canvas.add("line", guide_line(), part="fit", x="x", y="y")
        key = "a perfect fit would lie on the line"
        return canvas.finish(subject.title, [key, *panels.notes, *sampled])

    labelled = x_axis.kind == "label"
    canvas = Canvas(_spread(table, seed) if labelled else table, x_axis, y_axis, colour)
    key = "data, and predictions"
    if not labelled and (sweep or (not sampled and _is_series(table, x_axis))):
        if subject.band:
            band = {"opacity": 0.2, "color": ORANGE}
            canvas.add("area", band, part="fit", x="x", y="low", y2="high")
        canvas.add("circle", scatter, part="data", x="x", y="y")
        canvas.add(
            "line", {"color": ORANGE, "strokeWidth": _stroke(table)}, part="fit", x="x", y="y"
        )
    else:
        place = {"x": "x", "xOffset": "offset"} if labelled else {"x": "x"}
        bold = {"size": 90, "opacity": 1, "stroke": "white"}
        marker = {**scatter, **(bold if sweep else {}), "color": ORANGE}
        faint = {**scatter, "opacity": 0.3} if sweep else scatter
        canvas.add("circle", faint, part="data", y="y", **place)
        if subject.band:
            bar = {"color": ORANGE, "opacity": marker["opacity"], "strokeWidth": 3 if sweep else 1}
            canvas.add("rule", bar, part="fit", y="low", y2="high", **place)
        canvas.add("circle", marker, part="fit", y="y", **place)
        key += " as large dots" if sweep else " in orange"
    key += f" with their {subject.band}" if subject.band else ""
    return canvas.finish(subject.title, [key, *panels.notes, *sampled])


def _sample_rows(
    subject: Subject, panels: Panels, more: Sequence[str], most: int, seed: int
) -> list[Sample]:
    """Rows with all their features. Those without a target, as in a forecast, are odd strata."""
    layout, size = subject.plan.layout, points_a_panel(panels, most)
    samplers = [Sampler(2 * len(panels.groups), size, seed) for _ in panels.targets]
    for batch, slots in subject.batches(panels, more):
        rows = batch.rows(layout, None, Partition.whole(len(slots))).screen()
        values = np.zeros(len(slots)) if rows.dropped is None else np.where(rows.dropped, np.nan, 0)
        for target, sampler in zip(panels.targets, samplers, strict=True):
            unknown = ~np.isfinite(batch.floats(layout.targets[target]))
            sampler.offer(batch.frame, 2 * slots + unknown, values)
    return [sampler.sample() for sampler in samplers]


def _table(
    subject: Subject, panels: Panels, i: int, sample: Sample, x: Input | None, sweep: Sweep | None
) -> pl.DataFrame:
    """The parts "data" and "fit" of the `i`th target shown."""
    layout, target = subject.plan.layout, panels.targets[i]
    seen = drawn = Batch(sample.rows, layout.by), sample.strata // 2
    if sweep and len(sample.strata):
        drawn = sweep.rows(subject, sample.rows, seen[1])
    predicted = subject.predictions(target, drawn[0])

    def part(name: str, batch: Batch, slots: Array, values: Sequence[Array]) -> pl.DataFrame:
        places = {"x": batch.read(x) if x else pl.Series(predicted[0])}
        if x and x.dtype.is_numeric() and not is_label(subject, x):
            places["x"] = places["x"].cast(pl.Float64)
        if sweep and sweep.split:
            places["colour"] = batch.read(sweep.split)
        heights = dict(zip(("y", "low", "high"), values, strict=False))
        table = pl.DataFrame({"panel": panels.labels(i, slots), **places, **heights})
        return table.with_columns(part=pl.lit(name))

    data = part("data", *seen, [finite(seen[0].floats(layout.targets[target]))])
    fit = part("fit", *drawn, predicted)
    if sweep and fit.height and not is_label(subject, sweep.along):
        fit = outline(fit, _CURVE_POINTS // len(panels.targets))
    return pl.concat([data.drop_nans("y"), fit], how="diagonal")


def _spread(table: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Each row's `offset` within its label's band: a lane for each colour, and jitter for data."""
    lane = pl.col("colour").to_physical() if "colour" in table.columns else pl.lit(0)
    jitter = pl.Series(generator(seed).uniform(-0.3, 0.3, table.height))
    offset = lane + 0.5 + (pl.col("part") == "data") * jitter
    return table.with_columns(offset=0.1 + 0.8 * offset / (lane.max() + 1))


def _stroke(table: pl.DataFrame) -> float:
    """A line that keeps crossing its panel is drawn thin, or it would hide the data."""
    keys = [name for name in ("panel", "colour") if name in table.columns]
    y = pl.col("y").sort_by("x").fill_nan(None)
    busy = y.diff().abs().sum() > 25 * (y.max() - y.min())
    return 0.6 if table.filter(part="fit").group_by(keys).agg(busy)["y"].any() else 1.8


def _is_series(table: pl.DataFrame, axis: Axis) -> bool:
    """Whether `x` counts time, with one row at each, so that a line can join the rows."""
    places = table.filter(part="fit").select("panel", "x")
    return axis.kind in ("time", "whole") and not places.is_duplicated().any()


def _target_title(subject: Subject, panels: Panels) -> str:
    layout = subject.plan.layout
    if len(panels.targets) > 1:
        return "target"
    target = layout.targets[panels.targets[0]]
    expression = layout.computed.get(target.column)
    disguised = expression is not None and target.name in expression.meta.root_names()
    return shown(target.name) + " (transformed)" * disguised
