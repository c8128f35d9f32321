"""The chart of a binomial fit's observed rates against its predictions."""

import numpy as np
import polars as pl

from polars_regr.report.plots.drawing import BLUE, Canvas, Chart, dots, guide_line
from polars_regr.report.plots.labels import Axis
from polars_regr.report.plots.points import require_targets
from polars_regr.report.plots.subjects import Subject

_MOST_BINS = 20
_CELLS_A_LOGIT = 500


def rate_chart(subject: Subject) -> Chart:
    """Bins of about equally many rows. All rows count, since a sample would miss rare events."""
    facets, rows, weight = subject.facets, pl.col("rows"), pl.col("weight")
    n_bins = (rows.sum().sqrt() / 2).ceil().clip(upper_bound=_MOST_BINS)
    bins = ((rows.cum_sum() - rows / 2) / rows.sum() * n_bins).floor().over("panel")
    table = (
        require_targets(_cells(subject))
        .group_by("panel", bin=bins, maintain_order=True)
        .sum()
        .select("panel", "weight", x=pl.col("expected") / weight, y=pl.col("observed") / weight)
    )
    table = table.with_columns(panel=facets.labels(table["panel"].to_numpy()))
    table = _with_limits(table, subject.level or 0)
    canvas = Canvas(table, Axis("prediction"), Axis("observed rate"))
    canvas.add("line", guide_line(), x="x", y="x")
    key = "rates in bins of predictions"
    if subject.level:
        canvas.add("rule", {"color": BLUE}, x="x", y="low", y2="high")
        key += f", with {subject.level * 100:g}% confidence intervals"
    canvas.add("circle", {**dots(1), "opacity": 1}, x="x", y="y")
    notes = [key, "a calibrated fit would follow the line", *facets.notes]
    return canvas.finish(subject.title, notes)


def _cells(subject: Subject) -> pl.DataFrame:
    """Totals of the rows whose predictions all but agree, sorted. Their number is bounded."""
    facets, targets = subject.facets, subject.plan.layout.targets
    p, y, w, cells = pl.col("p"), pl.col("y"), pl.col("w"), pl.DataFrame()
    cell = ((p / (1 - p)).log().clip(-30, 30) * _CELLS_A_LOGIT).round().cast(pl.Int32)
    for batch, slots in subject.batches([]):
        weights = np.ones(len(slots)) if subject.weights is None else batch.floats(subject.weights)
        for i, target in enumerate(facets.targets):
            predictions, _ = subject.residuals(target, batch)
            columns = {"p": predictions, "y": batch.floats(targets[target]), "w": weights}
            totals = (
                pl.LazyFrame({"panel": facets.places(i, slots), **columns})
                .filter((p + y + w).is_finite())
                .group_by("panel", cell=cell)
                .agg(
                    rows=pl.len().cast(pl.Int64),
                    weight=w.sum(),
                    expected=p.dot(w),
                    observed=y.dot(w),
                )
            )
            cells = cells.vstack(totals.collect()).group_by("panel", "cell").sum()
    return cells.sort("panel", "cell")


def _with_limits(table: pl.DataFrame, level: float) -> pl.DataFrame:
    """Wilson's interval, which has a width at rates of 0 and 1. Weights count trials."""
    from scipy.special import ndtri

    rate, pull = pl.col("y"), float(ndtri((1 + level) / 2)) ** 2 / pl.col("weight")
    centre, margin = rate + pull / 2, (pull * rate * (1 - rate) + pull**2 / 4).sqrt()
    limits = {"low": (centre - margin) / (1 + pull), "high": (centre + margin) / (1 + pull)}
    return table.with_columns(**limits).drop("weight")
