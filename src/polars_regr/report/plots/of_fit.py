"""The chart of a fit's data and predictions."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Input
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.passes.batch import Batch
from polars_regr.report.plots.curves import Curve, is_label, outline
from polars_regr.report.plots.drawing import ORANGE, Canvas, Chart, dots, guide_line
from polars_regr.report.plots.facets import generator
from polars_regr.report.plots.labels import Axis
from polars_regr.report.plots.of_rates import rate_chart
from polars_regr.report.plots.points import (
    named_axis,
    require_rows,
    require_targets,
    sampling_note,
    target_axis,
    with_axis,
)
from polars_regr.report.plots.sampling import Drawn, Sampler
from polars_regr.report.plots.subjects import Subject
from polars_regr.results.group_verbs import finite

_MOST_COLOURS, _CURVE_POINTS = 10, 2000


def fit_chart(subject: Subject, name: str | None) -> Chart:
    """The target and the predictions along `x`; without one, against each other."""
    curve = Curve.of(subject)
    x = named_axis(subject, name) or subject.order or (curve.axis(subject) if curve else None)
    if x is None:
        return _against_predictions(subject)
    curve = curve if curve and curve.covers(subject, x) else None
    samples = _sample_rows(subject, [x.column, *(curve.columns if curve else [])])
    split = curve.split if curve else None
    if split and pl.concat(s.rows[split.column] for s in samples).n_unique() > _MOST_COLOURS:
        if not name:
            return _against_predictions(subject)
        curve = split = None

    facets = subject.facets
    table, x_axis = with_axis(subject, _table(subject, samples, x, curve), "x", x)
    table, colour = with_axis(subject, table, "colour", split) if split else (table, None)
    table, y_axis = require_rows(table.drop_nulls("x")), target_axis(subject)
    # Along a curve, rows without a target are not drawn: they only extend it.
    sampled = sampling_note(*samples[: 1 if curve else 2])
    scatter = dots(max(np.bincount(s.places, minlength=1).max() for s in samples))
    labelled = x_axis.kind == "label"
    canvas = Canvas(_spread(table, facets.seed) if labelled else table, x_axis, y_axis, colour)
    key = "data, and predictions"
    if not labelled and (curve or (not sampled and _is_series(table, x_axis))):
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
        marker = {**scatter, **(bold if curve else {}), "color": ORANGE}
        faint = {**scatter, "opacity": 0.3} if curve else scatter
        canvas.add("circle", faint, part="data", y="y", **place)
        if subject.band:
            bar = {"color": ORANGE, "opacity": marker["opacity"], "strokeWidth": 3 if curve else 1}
            canvas.add("rule", bar, part="fit", y="low", y2="high", **place)
        canvas.add("circle", marker, part="fit", y="y", **place)
        key += " as large dots" if curve else " in orange"
    key += f" with their {subject.band}" if subject.band else ""
    return canvas.finish(subject.title, [key, *facets.notes, *sampled])


def _against_predictions(subject: Subject) -> Chart:
    if subject.binomial:
        return rate_chart(subject)
    known, _ = _sample_rows(subject, [])
    table, x_axis = with_axis(subject, _table(subject, [known], None, None), "x", None)
    ends = (pl.col("x") == pl.min("x")) | (pl.col("x") == pl.max("x"))
    table = require_targets(table.drop_nulls("x"))
    table = table.filter((pl.col("part") == "data") | ends.over("panel", "part"))
    canvas = Canvas(table.select("panel", "part", "x", "y"), x_axis, target_axis(subject))
    canvas.add("circle", dots(np.bincount(known.places).max()), part="data", x="x", y="y")
    canvas.add("line", guide_line(), part="fit", x="x", y="y")
    key = "a perfect fit would lie on the line"
    return canvas.finish(subject.title, [key, *subject.facets.notes, *sampling_note(known)])


def _sample_rows(subject: Subject, more: Sequence[str]) -> tuple[Drawn, Drawn]:
    """Rows with all their features: those with a target, and those without, as in a forecast."""
    layout, facets = subject.plan.layout, subject.facets
    known, blank = Sampler(facets), Sampler(facets)
    for batch, slots in subject.batches(more):
        dropped = batch.rows(layout, None, Partition.whole(len(slots))).screen().dropped
        complete = np.ones(len(slots), bool) if dropped is None else ~dropped
        for i, target in enumerate(facets.targets):
            values = finite(batch.floats(layout.targets[target]))
            known.offer(i, batch.frame, slots, np.where(complete, values, np.nan))
            ahead = np.flatnonzero(complete & np.isnan(values))
            blank.offer(i, batch.frame[ahead], slots[ahead], np.zeros(len(ahead)))
    return known.sample(), blank.sample()


def _table(
    subject: Subject, samples: Sequence[Drawn], x: Input | None, curve: Curve | None
) -> pl.DataFrame:
    """The parts "data" and "fit"."""
    rows, n_targets = pl.concat(sample.rows for sample in samples), len(subject.facets.targets)
    slots, targets = np.divmod(np.concatenate([sample.places for sample in samples]), n_targets)
    return pl.concat(
        _of_target(subject, i, rows.filter(targets == i), slots[targets == i], x, curve)
        for i in range(n_targets)
    )


def _of_target(
    subject: Subject, i: int, rows: pl.DataFrame, slots: Array, x: Input | None, curve: Curve | None
) -> pl.DataFrame:
    layout, facets = subject.plan.layout, subject.facets
    target = facets.targets[i]
    seen = drawn = Batch(rows, layout.by), slots
    if curve and len(slots):
        drawn = curve.rows(subject, rows, slots)
    predicted = subject.predictions(target, drawn[0])

    def part(name: str, batch: Batch, slots: Array, values: Sequence[Array]) -> pl.DataFrame:
        places = {"x": batch.read(x) if x else pl.Series(predicted[0])}
        if x and x.dtype.is_numeric() and not is_label(subject, x):
            places["x"] = places["x"].cast(pl.Float64)
        if curve and curve.split:
            places["colour"] = batch.read(curve.split)
        heights = dict(zip(("y", "low", "high"), values, strict=False))
        table = pl.DataFrame({"panel": facets.labels(facets.places(i, slots)), **places, **heights})
        return table.with_columns(part=pl.lit(name))

    data = part("data", *seen, [finite(seen[0].floats(layout.targets[target]))])
    fit = part("fit", *drawn, predicted)
    if curve and fit.height and not is_label(subject, curve.along):
        fit = outline(fit, _CURVE_POINTS // len(facets.targets))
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
