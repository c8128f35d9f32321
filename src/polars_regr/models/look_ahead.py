"""Refusing the columns through which a window would see later rows, or a target too soon."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from polars_regr.design.basis import leaves
from polars_regr.design.fourier import Fourier
from polars_regr.design.layout import Layout
from polars_regr.design.terms import Design
from polars_regr.frame.inputs import Input, exact
from polars_regr.frame.reach import Reach, Row, Times
from polars_regr.frame.timeline import Timeline
from polars_regr.linalg.arrays import Array
from polars_regr.passes.batch import Batch

_WAY_OUT = (
    "use a lag, a rolling or cumulative form, or `.over` the time; if it is known in time after "
    "all, compute the column before fitting"
)


def refuse_look_ahead(layout: Layout, model: str) -> None:
    """What can be told before any rows are read."""
    _refuse_learning(layout.design, model)
    for source, reach in _across_rows(layout, layout.inputs).items():
        if reach.looks_ahead:
            raise ValueError(
                f"{layout.describe(source)}, which may read later rows, and so lets {model} look "
                f"ahead; {_WAY_OUT}"
            )


def refuse_later_rows(
    layout: Layout, inputs: Sequence[Input], batch: Batch, timeline: Timeline
) -> None:
    """Refuse inputs that, in these rows, read a row with a later time or with none."""
    if layout.targets[0] in inputs:
        _refuse_hidden_harmonics(layout.design, batch)
    for source, reach in _across_rows(layout, inputs).items():
        ticks = _ticks(timeline)
        if (_latest(source, reach, None, batch, timeline) > ticks)[: timeline.n_timed].any():
            raise ValueError(
                f"{layout.describe(source)}, which reads rows with a later `order_by`, or a null "
                f"one, and so would look ahead; sort the frame and drop those nulls, or {_WAY_OUT}"
            )


def refuse_early_targets(
    layout: Layout, batch: Batch, timeline: Timeline, stops: Array, horizon: object
) -> None:
    """Refuse predictors that read a target of a later time than that at `stops − 1`."""
    outcomes = _outcomes(layout)
    for source in layout.predictors:
        if outcomes.isdisjoint((reach := layout.reach(source)).columns):
            continue
        known_until = _ticks(timeline)[np.maximum(stops - 1, 0)]
        late = _latest(source, reach, outcomes, batch, timeline) > known_until
        if (late & (stops > timeline.group_starts))[: timeline.n_timed].any():
            name = min(outcomes.intersection(reach.columns))
            raise ValueError(
                f"{layout.describe(source)}, which reads values of the target's column {name!r} "
                f"that are not yet known at `horizon={horizon!r}`, and so would look ahead; lag "
                "it by at least the horizon, or lower `horizon`"
            )


def _outcomes(layout: Layout) -> set[str]:
    """The columns that the targets are made of.

    One that a feature reads in the same row is known by then, as the rate in `return − rate` is,
    unless that leaves nothing to forecast.
    """
    reaches = map(layout.reach, layout.predictors)
    known = {name for reach in reaches if isinstance(reach, Row) for name in reach.columns}
    each = (layout.reach(target).columns.keys() for target in layout.targets)
    return {name for own in each for name in own - known or own}


def _across_rows(layout: Layout, inputs: Sequence[Input]) -> Mapping[Input, Reach]:
    reaches = {s: layout.reach(s) for s in inputs if s.argument != "order_by"}
    return {source: reach for source, reach in reaches.items() if not isinstance(reach, Row)}


def _ticks(timeline: Timeline) -> Array:
    """The time at each place. Without times, that is the row's position."""
    if timeline.ticks is not None:
        return timeline.ticks
    order = timeline.partition.order
    return np.arange(timeline.partition.n_rows) if order is None else order.astype(np.int64)


def _latest(
    source: Input, reach: Reach, columns: Collection[str] | None, batch: Batch, timeline: Timeline
) -> Array:
    """For each place, the latest time at which `source` reads any of `columns`."""
    ticks, order = _ticks(timeline).copy(), timeline.partition.order
    is_float = ticks.dtype.kind == "f"
    earliest, last = (-np.inf, np.inf) if is_float else (-(2**63), 2**63 - 1)
    ticks[timeline.n_timed :] = last
    if order is not None:
        ticks[order] = ticks.copy()
    own = {"__regr_time": ticks, "__regr_never": np.full(len(ticks), earliest, ticks.dtype)}
    latest = reach.latest(Times(pl.col("__regr_time"), pl.col("__regr_never"), columns))
    if source.argument != "by" and (groups := batch.grouping[1]).n_groups > 1:
        own["__regr_group"], latest = groups.codes, latest.over("__regr_group")
    read = batch.frame.select(exact(name) for name in reach.columns if name in batch.frame)
    found = pl.DataFrame(own).hstack(read).select(latest).to_series().to_numpy()
    return found if order is None else found[order]


def _refuse_learning(design: Design, model: str) -> None:
    for basis, _ in leaves(design):
        if basis.learns and basis.lesson:
            what, way_out = basis.lesson
            raise ValueError(
                f"the {what} of {basis.source} would be learned from all rows, which lets {model} "
                f"look ahead; {way_out}"
            )


def _refuse_hidden_harmonics(design: Design, batch: Batch) -> None:
    """Other models learn the rows' spacing, and report those as unidentified."""
    for basis, _ in leaves(design):
        if isinstance(basis, Fourier) and basis.calendar:
            days = basis.encode(batch.read)[0].cast(pl.Float64).to_numpy()
            if basis.hides_harmonics(days):
                raise ValueError(
                    f"the rows of {basis.source} are whole months apart, and cannot show all the "
                    f"waves of regr.fourier up to `order={basis.order}`; lower `order`, or use "
                    "the month's number as a categorical"
                )
