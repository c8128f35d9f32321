"""The chart of a moving window's coefficients over time."""

import numpy as np
import polars as pl

from polars_regr.core.partition import Partition
from polars_regr.core.ragged import starts_of
from polars_regr.engine.batch import Batch
from polars_regr.engine.timeline import Timeline
from polars_regr.results.plots.drawing import BLUE, Canvas, Chart
from polars_regr.results.plots.of_groups import choose_terms
from polars_regr.results.plots.panels import Names, Panels, RowPick, named
from polars_regr.results.plots.sampling import fair_share, spaced
from polars_regr.results.plots.subjects import narrowed
from polars_regr.results.plots.text import Axis, as_enum, on_axis, shown
from polars_regr.results.windows.run import Outlook, WindowRun
from polars_regr.results.windows.verbs import Coefficients, Inference

_MOST_SERIES, _MOST_TERMS, _POINTS = 6, 6, 4800


def window_chart(run: WindowRun, title: str, pick: RowPick, terms: Names, level: float) -> Chart:
    """A panel for each term, and a line for each group. Only the windows drawn are solved."""
    panels = Panels.of(run.layout, run.batch.grouping[0], pick, most=_MOST_SERIES, points=_POINTS)
    run = narrowed(run, panels)
    layout, timeline = run.layout, run.timeline
    known = layout.design.coefficient_names
    n_terms = len(named("terms", terms, known)) or min(len(known), _MOST_TERMS)
    sizes = timeline.partition.sizes[: timeline.n_groups]
    most = fair_share(sizes, panels.max_points // (len(panels.targets) * n_terms))
    places = spaced(sizes, max(most, 2))
    owner = np.searchsorted(sizes.cumsum(), places, side="right")
    steps = places - starts_of(sizes)[owner]
    rows = places if timeline.partition.order is None else timeline.partition.order[places]

    everywhere, batch = run.outlook(), Batch(run.batch.frame[rows], layout.by)
    in_turn = Timeline.of(Partition.whole(len(rows)), None)
    outlook = Outlook(batch, in_turn, everywhere.start[places], everywhere.stop[places])
    tested = "inference" in run.model.verbs
    structs, _ = (Inference(level) if tested else Coefficients()).evaluate(run, outlook)
    fields = ("estimate", "conf_low", "conf_high")
    figures = [list(map(each.struct.field, fields)) if tested else [each] for each in structs]
    # target, figure, row, term
    values = np.array([[f.struct.unnest().to_numpy() for f in figures[i]] for i in panels.targets])
    chosen, labels, notes = choose_terms(run.plan, terms, _MOST_TERMS, values[:, 0], intercept=True)

    order = layout.labels.get("order_by")
    x_axis, x = (
        on_axis(order.name, batch.read(order)) if order else on_axis("row", pl.Series(steps))
    )
    slots = panels.groups.argsort()[owner]
    tables = [
        pl.DataFrame(
            {
                "panel": as_enum(labels, np.full(len(rows), place)),
                "colour": panels.labels(panels.places(target, slots)),
                "x": x,
                **dict(zip(("y", "low", "high"), values[target, :, :, term], strict=False)),
            }
        )
        for target in range(len(panels.targets))
        for place, term in enumerate(chosen)
    ]
    warmed_up = pl.col("y").is_not_nan().cum_max().over("panel", "colour")
    table = pl.concat(tables).drop_nulls("x").filter(warmed_up)
    if table.is_empty():
        raise ValueError("there is nothing to plot: no window has a result; see `metrics()`")
    if tested and not (cut := _within_reach(table)).equals(table):
        table, notes = cut, [*notes, "the widest intervals are cut off"]
    names = [shown(key.name) for key in layout.by] + ["target"] * (len(panels.targets) > 1)
    canvas = Canvas(
        table, x_axis, Axis("coefficient"), Axis(", ".join(names), "label") if names else None
    )
    if tested:
        canvas.add("area", {"color": BLUE, "opacity": 0.15}, x="x", y="low", y2="high")
    canvas.add("line", {"color": BLUE, "strokeWidth": 1.6}, x="x", y="y")
    key = "each window's coefficients" + f", with {level * 100:g}% confidence intervals" * tested
    if len(rows) < sizes.sum():
        notes.append(f"{len(rows):,} evenly spaced of {sizes.sum():,} windows")
    return canvas.finish(title, [key, *panels.notes, *notes], free="y", columns=1)


def _within_reach(table: pl.DataFrame) -> pl.DataFrame:
    """The first windows, of a few rows, can have intervals so wide that they flatten the lines."""
    y, low, high = (pl.col(name).fill_nan(None) for name in ("y", "low", "high"))
    reach = 2 * (high - low).median().over("panel", "colour")
    limits = y.min().over("panel") - reach, y.max().over("panel") + reach
    return table.with_columns(pl.col("low", "high").clip(*limits))
