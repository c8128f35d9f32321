"""A window fit as text and as HTML: its model, and the last window of its first groups."""

from html import escape

import polars as pl

from polars_regr.frame.times import Duration
from polars_regr.models.moving import WindowModel
from polars_regr.report.printing import framed, headline
from polars_regr.results.fitted import Plan
from polars_regr.results.window_fit import WindowRun
from polars_regr.results.window_verbs import WindowCoefficients, WindowMetrics

_MOST_GROUPS = 8


def describe(plan: Plan) -> str:
    assert isinstance(plan.model, WindowModel)
    order, extent = plan.layout.order, plan.model.extent
    line = headline(plan) + (f", in order of {order.name}" if order else "")
    if extent is None:
        return line
    length = extent.text if isinstance(extent, Duration) else f"{extent:,} rows".replace(".0 ", " ")
    return f"{line}, {'half-life' if plan.model.expanding else 'window'} {length}"


def as_text(run: WindowRun) -> str:
    return f"WindowFit: {describe(run.plan)}\n{_caption(run)}\n{_last_windows(run)}"


def as_html(run: WindowRun) -> str:
    body = f"<p>{escape(_caption(run))}</p>{_last_windows(run)._repr_html_()}"
    return framed(describe(run.plan), body)


def _caption(run: WindowRun) -> str:
    layout, n_groups = run.layout, run.timeline.n_groups
    text = f"{run.batch.frame.height:,} rows, each with a fit of its own. The last window"
    text += f" for {layout.targets[0].name}" * layout.several_targets
    some = f"the first {_MOST_GROUPS} of {n_groups:,} groups" * (n_groups > _MOST_GROUPS)
    return f"{text} of {some or 'each group'}:" if layout.by else f"{text}:"


def _last_windows(run: WindowRun) -> pl.DataFrame:
    count = min(run.timeline.n_groups, _MOST_GROUPS)
    bounds = run.last_windows(count)
    coefficients, metrics = (
        verb.at(run, bounds)[0].struct.unnest() for verb in (WindowCoefficients(), WindowMetrics())
    )
    keys = run.batch.grouping[0].head(count).iter_columns()
    columns = [key.alias(source.name) for key, source in zip(keys, run.layout.by, strict=True)]
    shown: dict[str, pl.Series] = {}
    for column in (*columns, *coefficients, *metrics.select("n_obs", "r2", "status")):
        name = column.name
        while name in shown:  # a key or a term may be named like another column
            name += " "
        shown[name] = column
    return pl.DataFrame(shown)
