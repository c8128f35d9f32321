"""The charts of a binomial fit's observed rates and residuals, in bins."""

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Input
from polars_regr.report.plots.drawing import (
    BLUE,
    GREY,
    Canvas,
    Chart,
    dots,
    guide_line,
    once_a_panel,
)
from polars_regr.report.plots.labels import Axis
from polars_regr.report.plots.points import require_rows, require_targets, with_axis
from polars_regr.report.plots.subjects import Subject

_MOST_BINS = 20
_MOST_CELLS = 2000  # for each panel, while the rows are read: a bin's edges are no sharper


def rate_chart(subject: Subject) -> Chart:
    table = require_targets(_bins(subject, None)[0]).select("panel", "weight", "x", y="observed")
    table = _with_limits(table, subject.level or 0)
    canvas = Canvas(table, Axis("prediction"), Axis("observed rate"))
    canvas.add("line", guide_line(), x="x", y="x")
    key = "rates in bins of predictions"
    if subject.level:
        canvas.add("rule", {"color": BLUE}, x="x", y="low", y2="high")
        key += f", with {subject.level * 100:g}% confidence intervals"
    canvas.add("circle", {**dots(1), "opacity": 1}, x="x", y="y")
    notes = [key, "a calibrated fit would follow the line", *subject.facets.notes]
    return canvas.finish(subject.title, notes)


def binned_residual_chart(subject: Subject, x: Input | None) -> Chart:
    """Single residuals of a target of 0 or 1 lie on two lines, however well the model fits."""
    table, x_axis = _bins(subject, x)
    margin = 1.96 * (pl.col("variance") / pl.col("weight")).sqrt()
    residual = pl.col("observed") - pl.col("expected")
    table = require_rows(table).select("panel", "x", y=residual, low=-margin, high=margin)
    canvas = Canvas(once_a_panel(table), x_axis, Axis("mean residual"))
    band = {"color": GREY, "opacity": 0.25}
    if x_axis.kind == "label" or table["panel"].is_unique().any():
        canvas.add("rule", {**band, "strokeWidth": 14}, x="x", y="low", y2="high")
    else:
        canvas.add("area", band, x="x", y="low", y2="high")
    canvas.add("rule", guide_line(), part="zero", y=0)
    canvas.add("circle", {**dots(1), "opacity": 1}, x="x", y="y")
    notes = ["residuals, averaged in bins", "a right model would leave 95% of them in the grey"]
    return canvas.finish(subject.title, [*notes, *subject.facets.notes])


def _bins(subject: Subject, x: Input | None) -> tuple[pl.DataFrame, Axis]:
    """Each panel's weights and means, for each label of `x` or in bins of about equally many rows.

    All rows count, since a sample would miss rare events. The default `x` is the prediction.
    """
    facets, targets, cells = subject.facets, subject.plan.layout.targets, pl.DataFrame()
    p, w = pl.col("expected"), pl.col("weight")
    for batch, slots in subject.batches([x.column] if x else []):
        weights = np.ones(len(slots)) if subject.weights is None else batch.floats(subject.weights)
        for i, target in enumerate(facets.targets):
            predictions, _ = subject.residuals(target, batch)
            rows = pl.DataFrame(
                {
                    "panel": facets.places(i, slots),
                    "x": batch.read(x) if x else predictions,
                    "weight": weights,
                    "expected": predictions,
                    "observed": batch.floats(targets[target]),
                }
            ).filter((p + w + pl.col("observed")).is_finite())
            placed, axis = with_axis(subject, rows, "x", x)
            labelled = axis.kind == "label"
            rows = rows if labelled else placed.cast({"x": pl.Float64})
            rows = rows.drop_nulls("x").with_columns(variance=p * (1 - p), rows=pl.lit(1, pl.Int64))
            if labelled:
                cells = _merged(cells.vstack(rows), pl.col("x"))
                continue
            # Ranks are quicker than to group by each distinct value.
            cell = (pl.col("x").rank("min") * (_MOST_CELLS / pl.len())).floor().over("panel")
            cells = _merged(cells.vstack(_merged(rows, cell)), pl.col("x"))
            cells = _merged(cells, _equal_shares(pl.lit(_MOST_CELLS)))
    if labelled:
        cells, axis = with_axis(subject, cells, "x", x)
    else:
        n_bins = (pl.sum("rows").sqrt() / 2).ceil().clip(upper_bound=_MOST_BINS)
        cells = _merged(cells, _equal_shares(n_bins))
    return cells.with_columns(panel=facets.labels(cells["panel"].to_numpy())), axis


def _equal_shares(count: pl.Expr) -> pl.Expr:
    """Which of its panel's `count` runs of about equally many rows a sorted cell lies in."""
    rows = pl.col("rows")
    return ((rows.cum_sum() - rows / 2) / rows.sum() * count).floor().over("panel")


def _merged(cells: pl.DataFrame, key: pl.Expr) -> pl.DataFrame:
    """The cells that share a panel and a `key` as one, sorted."""
    weight, is_same = pl.col("weight"), key.meta.is_column()
    means = pl.col("expected", "observed", "variance", *["x"] * (not is_same))
    merged = cells.group_by("panel", key if is_same else key.alias("bin")).agg(
        pl.sum("weight", "rows"), (means * weight).sum() / weight.sum()
    )
    return merged.select(cells.columns).sort("panel", "x")


def _with_limits(table: pl.DataFrame, level: float) -> pl.DataFrame:
    """Wilson's interval, which has a width at rates of 0 and 1. Weights count trials."""
    from scipy.special import ndtri

    rate, pull = pl.col("y"), float(ndtri((1 + level) / 2)) ** 2 / pl.col("weight")
    centre, margin = rate + pull / 2, (pull * rate * (1 - rate) + pull**2 / 4).sqrt()
    limits = {"low": (centre - margin) / (1 + pull), "high": (centre + margin) / (1 + pull)}
    return table.with_columns(**limits).drop("weight")
