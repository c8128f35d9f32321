"""The chart of a moving window's coefficients over time."""

import numpy as np
import polars as pl

from polars_regr.arguments import whole
from polars_regr.core.partition import Partition
from polars_regr.core.ragged import starts_of
from polars_regr.engine.batch import Batch
from polars_regr.engine.timeline import Timeline
from polars_regr.results.plots.drawing import BLUE, Canvas, Chart
from polars_regr.results.plots.of_groups import choose_terms
from polars_regr.results.plots.panels import Names, Panels, named
from polars_regr.results.plots.sampling import spaced
from polars_regr.results.plots.text import Axis, as_enum, on_axis, shown
from polars_regr.results.windows.run import Outlook, WindowRun
from polars_regr.results.windows.verbs import Coefficients, Inference

MOST_SERIES, _MOST_TERMS = 6, 6


def window_chart(
    run: WindowRun, title: str, panels: Panels, terms: Names, level: float, most: int
) -> Chart:
    """A panel for each term, and a line for each group. Only the windows drawn are solved."""
    layout, timeline = run.layout, run.timeline
    known = layout.design.coefficient_names
    n_terms = len(named("terms", terms, known)) or min(len(known), _MOST_TERMS)
    lines = len(panels.groups) * len(panels.targets) * n_terms
    groups = np.sort(panels.groups)
    sizes, starts = timeline.partition.sizes[groups], timeline.partition.starts[groups]
    picks = spaced(sizes, max(whole("max_points", most) // lines, 2))
    owner = np.searchsorted(sizes.cumsum(), picks, side="right")
    steps = picks - starts_of(sizes)[owner]
    places = starts[owner] + steps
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
    slots = panels.slots(timeline.n_groups)[groups[owner]]
    tables = [
        pl.DataFrame(
            {
                "panel": as_enum(labels, np.full(len(rows), place)),
                "colour": panels.labels(target, slots),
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
