"""Charts of residuals: against predictions, a column, or normal quantiles."""

import polars as pl

from polars_regr.frame.inputs import Input
from polars_regr.report.plots.drawing import Canvas, Chart, dots, guide_line, once_a_panel
from polars_regr.report.plots.labels import Axis
from polars_regr.report.plots.of_rates import binned_residual_chart
from polars_regr.report.plots.points import named_axis, require_rows, sampling_note, with_axis
from polars_regr.report.plots.sampling import Sampler
from polars_regr.report.plots.subjects import Subject
from polars_regr.results.group_verbs import finite

_MOST_EXTREMES = 25


def residual_chart(subject: Subject, name: str | None) -> Chart:
    x = named_axis(subject, name) or subject.order
    if subject.binomial:
        return binned_residual_chart(subject, x)
    table, notes = _sample_residuals(subject, x)
    table, x_axis = with_axis(subject, table, "x", x)
    table = require_rows(table.drop_nulls("x")).select("panel", "x", "y")
    canvas = Canvas(once_a_panel(table), x_axis, Axis("residual"))
    canvas.add("rule", guide_line(), part="zero", y=0)
    canvas.add("circle", dots(table.height // table["panel"].n_unique()), x="x", y="y")
    return canvas.finish(subject.title, ["residuals", *notes])


def quantile_chart(subject: Subject) -> Chart:
    """The extreme residuals stand at their ranks among all rows, and the random ones between."""
    from scipy.special import ndtri

    table, notes = _sample_residuals(subject, None)
    side, count, y = pl.col("side"), pl.col("count"), pl.col("y")
    below, above = ((side == end).sum().over("panel") for end in (-1, 1))
    rank, size = (each.over("panel", "side") for each in (y.rank("ordinal") - 0.5, pl.len()))
    place = (
        pl.when(side < 0)
        .then(rank)
        .when(side > 0)
        .then(count - size + rank)
        .otherwise(below + rank / size * (count - below - above))
    )
    if table.is_empty() and subject.standardised:
        raise ValueError("there is nothing to plot: the fit is exact, so residuals have no scale")
    shares = require_rows(table).select(place / count).to_series().to_numpy()
    table = table.with_columns(x=pl.Series(ndtri(shares))).sort("panel", "x")
    low, high = (y.filter(side == 0).quantile(q, "linear") for q in (0.25, 0.75))
    line = (low + high) / 2 + (high - low) / (2 * float(ndtri(0.75))) * pl.col("x")
    table = table.select("panel", "x", "y", line=line.over("panel"))
    name = "standardised residual" if subject.standardised else "residual"
    canvas = Canvas(table, Axis("normal quantile"), Axis(name))
    canvas.add("line", guide_line(), x="x", y="line")
    canvas.add("circle", dots(min(table.height // table["panel"].n_unique(), 500)), x="x", y="y")
    key = "normal residuals would follow the line through the quartiles"
    return canvas.finish(subject.title, [key, *notes])


def _sample_residuals(subject: Subject, x: Input | None) -> tuple[pl.DataFrame, list[str]]:
    """A table and its notes. A random sample alone would hide the outliers, so they are added."""
    facets = subject.facets
    sampler = Sampler(facets, min(facets.max_points // len(facets) // 20, _MOST_EXTREMES))
    for batch, slots in subject.batches([x.column] if x else []):
        for i, target in enumerate(facets.targets):
            predictions, residuals = subject.residuals(target, batch)
            rows = pl.DataFrame({"x": batch.read(x) if x else predictions, "y": residuals})
            sampler.offer(i, rows, slots, finite(residuals))
    sample = sampler.sample()
    table = sample.rows.with_columns(
        panel=facets.labels(sample.places),
        side=pl.Series(sample.side),
        count=pl.Series(sample.counts[sample.places]),
    )
    return table, [*facets.notes, *sampling_note(sample)]
