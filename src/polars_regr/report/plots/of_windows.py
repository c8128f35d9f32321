"""The chart of a moving window's coefficients over time."""

import numpy as np
import polars as pl

from polars_regr.frame.timeline import Timeline
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.ragged import starts_of
from polars_regr.passes.batch import Batch
from polars_regr.report.names import title
from polars_regr.report.plots.drawing import BLUE, Canvas, Chart
from polars_regr.report.plots.facets import Facets, Names, RowPick, named
from polars_regr.report.plots.labels import Axis, as_enum, on_axis, shown
from polars_regr.report.plots.of_groups import choose_terms
from polars_regr.report.plots.sampling import fair_share, spaced
from polars_regr.report.plots.subjects import narrowed
from polars_regr.results.window_fit import Bounds, WindowRun
from polars_regr.results.window_verbs import WindowCoefficients, WindowInference

_MOST_SERIES, _MOST_TERMS, _POINTS = 6, 6, 4800


def window_chart(run: WindowRun, heading: str, pick: RowPick, terms: Names, level: float) -> Chart:
    """A panel for each term, and a line for each group. Only the windows drawn are solved."""
    facets = Facets.of(run.layout, run.batch.grouping[0], pick, most=_MOST_SERIES, points=_POINTS)
    run = narrowed(run, facets)
    layout, timeline = run.layout, run.timeline
    known = layout.design.coefficient_names
    n_terms = len(named("terms", terms, known)) or min(len(known), _MOST_TERMS)
    sizes = timeline.partition.sizes[: timeline.n_groups]
    most = fair_share(sizes, facets.max_points // (len(facets.targets) * n_terms))
    places = spaced(sizes, max(most, 2))
    owner = np.searchsorted(sizes.cumsum(), places, side="right")
    steps = places - starts_of(sizes)[owner]
    rows = places if timeline.partition.order is None else timeline.partition.order[places]

    everywhere, batch = run.bounds(), Batch(run.batch.frame[rows], layout.by)
    in_turn = Timeline.of(Partition.whole(len(rows)), None)
    bounds = Bounds(batch, in_turn, everywhere.start[places], everywhere.stop[places])
    tested = run.model.has_inference
    structs = (WindowInference(level) if tested else WindowCoefficients()).at(run, bounds)
    fields = ("estimate", "conf_low", "conf_high")
    figures = [list(map(each.struct.field, fields)) if tested else [each] for each in structs]
    # target, figure, row, term
    values = np.array([[f.struct.unnest().to_numpy() for f in figures[i]] for i in facets.targets])
    chosen, labels, notes = choose_terms(run.plan, terms, _MOST_TERMS, values[:, 0], intercept=True)

    order = layout.order
    times = batch.read(order) if order else pl.Series(steps)
    x_axis, x = on_axis(title(layout, order) if order else "row", times)
    slots = facets.groups.argsort()[owner]
    tables = [
        pl.DataFrame(
            {
                "panel": as_enum(labels, np.full(len(rows), place)),
                "colour": facets.labels(facets.places(target, slots)),
                "x": x,
                **dict(zip(("y", "low", "high"), values[target, :, :, term], strict=False)),
            }
        )
        for target in range(len(facets.targets))
        for place, term in enumerate(chosen)
    ]
    warmed_up = pl.col("y").is_not_nan().cum_max().over("panel", "colour")
    table = pl.concat(tables).drop_nulls("x").filter(warmed_up)
    if table.is_empty():
        raise ValueError("there is nothing to plot: no window has a result; see `metrics()`")
    if tested and not (cut := _within_reach(table)).equals(table):
        table, notes = cut, [*notes, "the widest intervals are cut off"]
    names = [shown(title(layout, key)) for key in layout.by]
    names += ["target"] * (len(facets.targets) > 1)
    legend = Axis(", ".join(names), "label") if names else None
    canvas = Canvas(table, x_axis, Axis("coefficient"), legend)
    if tested:
        canvas.add("area", {"color": BLUE, "opacity": 0.15}, x="x", y="low", y2="high")
    canvas.add("line", {"color": BLUE, "strokeWidth": 1.6}, x="x", y="y")
    key = "each window's coefficients" + f", with {level * 100:g}% confidence intervals" * tested
    if len(rows) < sizes.sum():
        notes.append(f"{len(rows):,} evenly spaced of {sizes.sum():,} windows")
    return canvas.finish(heading, [key, *facets.notes, *notes], free="y", columns=1)


def _within_reach(table: pl.DataFrame) -> pl.DataFrame:
    """The first windows, of a few rows, can have intervals so wide that they flatten the lines."""
    y, low, high = (pl.col(name).fill_nan(None) for name in ("y", "low", "high"))
    reach = 2 * (high - low).median().over("panel", "colour")
    limits = y.min().over("panel") - reach, y.max().over("panel") + reach
    return table.with_columns(pl.col("low", "high").clip(*limits))
