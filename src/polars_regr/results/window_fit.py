"""A window model on a batch: which rows each window holds."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_regr.arguments import whole
from polars_regr.compat import cached
from polars_regr.design.terms import Learned
from polars_regr.frame.inputs import Input
from polars_regr.frame.timeline import Timeline
from polars_regr.frame.times import Duration, ticks_of
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rows import Rows
from polars_regr.models.look_ahead import refuse_early_targets, refuse_later_rows
from polars_regr.models.moving import WindowModel
from polars_regr.passes.batch import Batch
from polars_regr.results.fitted import Misses, Plan

Length: TypeAlias = int | str | timedelta
Horizon: TypeAlias = int | Duration


@dataclass(frozen=True, eq=False)
class Bounds:
    """For each place of `timeline`, the places `start <= j < stop` of the fitted rows it sees."""

    batch: Batch
    timeline: Timeline
    start: Array
    stop: Array

    def in_row_order(self, values: Array) -> Array:
        if (order := self.timeline.partition.order) is None:
            return values
        placed = np.empty_like(values)
        placed[order] = values
        return placed


def horizon_of(horizon: Length) -> Horizon:
    if not isinstance(horizon, str | timedelta):
        return whole("horizon", horizon, 0)
    length = Duration.of("horizon", horizon, zero=True)
    return length if length.length else 0


def check_horizon(horizon: Horizon, plan: Plan) -> Horizon:
    if isinstance(horizon, Duration):
        horizon.check(plan.layout.order)
    return horizon


class WindowRun:
    """The rows that a window model is fitted to, put in order once for all verbs.

    An expression cannot know that its batch `has_all_groups`. `new` rows are only forecast.
    """

    def __init__(
        self, plan: Plan, batch: Batch, *, has_all_groups: bool = True, new: bool = False
    ) -> None:
        assert isinstance(plan.model, WindowModel)
        self.plan, self.model, self.layout, self.batch = plan, plan.model, plan.layout, batch
        self.has_all_groups = has_all_groups
        self._inputs = self.layout.predictors if new else self.layout.inputs

    @cached
    def timeline(self) -> Timeline:
        order = self.layout.order
        timeline = Timeline.of(
            self.batch.grouping[1], None if order is None else self.batch.read(order)
        )
        self.batch.require_sorted(self.layout)
        refuse_later_rows(self.layout, self._inputs, self.batch, timeline)
        if isinstance(self.model.extent, Duration):
            timeline.require_lengths(self.model.extent)
        return timeline

    def check(self) -> None:
        """Raise now what would be raised by every verb: about the order, or negative weights."""
        _ = self.timeline
        if self.layout.weights is not None:
            self.batch.weights(self.layout.weights)

    def bounds(self, horizon: Horizon = 0) -> Bounds:
        """What each fitted row sees of the window that ended `horizon` before it."""
        timeline = self.timeline
        return self._bounds(self.batch, timeline, self._stops(horizon), timeline.group_starts)

    def _stops(self, horizon: Horizon) -> Array:
        """Where each row's window ends. Nothing about a later target may reach its forecast."""
        timeline = self.timeline
        if isinstance(horizon, Duration):
            stops = timeline.stops_before(horizon, timeline)
        else:
            stops = np.arange(timeline.partition.n_rows)
            stops += 1 - min(horizon, len(stops))
        if horizon and timeline.ties is not None:
            np.minimum(stops, timeline.ties[0], out=stops)
        if horizon:
            shown = horizon.text if isinstance(horizon, Duration) else horizon
            refuse_early_targets(self.layout, self.batch, timeline, stops, shown)
        return stops

    def last_windows(self, n_groups: int) -> Bounds:
        """The last window of each of the first groups, for one row each."""
        groups = self.timeline.partition
        floors, stops = groups.starts[:n_groups], groups.sizes[:n_groups].cumsum()
        return self._bounds(self.batch, Timeline.of(Partition.whole(n_groups), None), stops, floors)

    def bounds_of(self, batch: Batch, horizon: Horizon, misses: Misses) -> Bounds:
        """The same for other rows, placed by their times."""
        if self.layout.computed:  # the features must be as safe in both sets of rows
            self._stops(horizon)
            WindowRun(self.plan, batch, new=True)._stops(horizon)
        ours, (partition, groups) = self.timeline, batch.locate(self.batch.grouping[0])
        codes = groups[partition.codes]
        times = batch.read(self.layout.inputs_of("order_by")[0])
        times = times.to_frame("times").select(pl.when(pl.Series(codes >= 0)).then("times"))[:, 0]
        known = Partition.from_codes(np.maximum(codes, 0), max(ours.n_groups, 1))
        theirs = Timeline.of(known, times)
        if isinstance(horizon, Duration):
            stops = ours.stops_before(horizon, theirs)
        else:
            if ours.ranked or theirs.ranked:
                ours, theirs = self._ranked_with(theirs, times)
            assert theirs.ticks is not None
            stops = ours.search(theirs, theirs.ticks, "left" if horizon else "right")
            stops -= min(max(horizon - 1, 0), ours.partition.n_rows)
        floors = np.full(theirs.partition.n_groups, ours.partition.n_rows)
        floors[: ours.n_groups] = ours.partition.starts[: ours.n_groups]
        bounds = self._bounds(batch, theirs, stops, floors.repeat(theirs.partition.sizes))
        misses.unseen += int(np.count_nonzero(codes < 0))
        misses.count_flags(batch, self.layout)
        if misses.unseen:
            misses.quote_unseen(self.batch.grouping[0], batch.grouping[0])
        return bounds

    def _ranked_with(self, theirs: Timeline, times: pl.Series) -> tuple[Timeline, Timeline]:
        """Our timeline and that of other `times`, with ticks that compare."""
        fitted = self.batch.read(self.layout.inputs_of("order_by")[0])
        both = pl.concat([t.to_frame("times") for t in (fitted, times)], how="vertical_relaxed")
        ticks = ticks_of(both.to_series()).fill_null(0).to_numpy()
        return self.timeline.timed_by(ticks[: len(fitted)]), theirs.timed_by(ticks[len(fitted) :])

    def _bounds(self, batch: Batch, timeline: Timeline, stops: Array, floors: Array) -> Bounds:
        np.maximum(stops, floors, out=stops)
        if (stops[1:] < stops[:-1]).any():  # a calendar moved back, and windows must ascend
            turn, rows = stops.argsort(kind="stable"), timeline.partition
            order = turn if rows.order is None else rows.order[turn]
            timeline = Timeline(Partition(rows.sizes, order), timeline.n_groups)
            stops, floors = stops[turn], floors[turn]
        # A window that is measured in time ends at a time, so it holds all the rows tied there.
        if isinstance(self.model.extent, Duration) and self.timeline.ties is not None:
            stops = np.append(0, self.timeline.ties[1]).take(stops)
        return Bounds(batch, timeline, self.model.starts(self.timeline, stops, floors), stops)

    def rows(self, batch: Batch, target: Input | None) -> Rows:
        """A batch as one group, with its terms. Without a target, only what a prediction needs."""
        design = self.layout.design
        rows = batch.rows(self.layout, target, Partition.whole(batch.frame.height))
        return replace(rows, expand=design.expander(Learned()), n_expanded=len(design.terms))
