"""A window model on a batch: which rows each window holds, and its results in the rows' order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

import numpy as np
import polars as pl

from polars_regr.columns.expressions import follows_row_order
from polars_regr.columns.inputs import Input
from polars_regr.columns.times import Duration, ticks_of
from polars_regr.core.arrays import Array, Index
from polars_regr.core.caching import cached
from polars_regr.core.partition import Partition
from polars_regr.core.rows import Rows
from polars_regr.core.status import Status, failed, marked
from polars_regr.core.windows.problem import Estimates, Track, Wanted, Windows
from polars_regr.core.windows.solve import solve_windows
from polars_regr.engine.batch import Batch
from polars_regr.engine.timeline import Timeline
from polars_regr.features.design import Learned
from polars_regr.models.windows import OrdinaryFit, WindowModel
from polars_regr.results.fitted import Plan

T = TypeVar("T")
Horizon: TypeAlias = int | Duration

# However long ago a window's last usable row was, its weights stay clear of underflow.
_LEAST_FADE = 1e-100


@dataclass(frozen=True, eq=False)
class Outlook:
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


class WindowRun:
    """The rows that a window model is fitted to, put in order once for all verbs."""

    def __init__(self, plan: Plan, batch: Batch) -> None:
        assert isinstance(plan.model, WindowModel)
        self.plan, self.model, self.layout, self.batch = plan, plan.model, plan.layout, batch

    @cached
    def timeline(self) -> Timeline:
        order = self.layout.labels.get("order_by")
        timeline = Timeline.of(
            self.batch.grouping[1], None if order is None else self.batch.read(order)
        )
        for expression in self.layout.computed.values() if timeline.resorted else ():
            if follows_row_order(expression):
                raise ValueError(
                    f"{expression} follows the order of the rows, which are not sorted by "
                    "`order_by`, so it would look ahead; sort the frame first"
                )
        return timeline

    def outlook(self, horizon: Horizon = 0) -> Outlook:
        """What each fitted row sees of the window that ended `horizon` before it."""
        timeline = self.timeline
        if isinstance(horizon, Duration):
            stops = timeline.stops_before(horizon, timeline)
        else:
            stops = np.arange(timeline.partition.n_rows)
            stops += 1 - min(horizon, len(stops))
        if horizon and timeline.ties is not None:
            np.minimum(stops, timeline.ties[0], out=stops)
        return self._outlook(self.batch, timeline, stops, timeline.group_starts)

    def outlook_of(self, batch: Batch, horizon: Horizon) -> tuple[Outlook, int]:
        """The same for other rows, placed by their times, and how many are of unseen groups."""
        ours, (partition, groups) = self.timeline, batch.locate(self.batch.grouping[0])
        codes = groups[partition.codes]
        times = batch.read(self.layout.labels["order_by"])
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
        outlook = self._outlook(batch, theirs, stops, floors.repeat(theirs.partition.sizes))
        return outlook, int(np.count_nonzero(codes < 0))

    def _ranked_with(self, theirs: Timeline, times: pl.Series) -> tuple[Timeline, Timeline]:
        """Our timeline and that of other `times`, with ticks that compare."""
        fitted = self.batch.read(self.layout.labels["order_by"])
        both = pl.concat([t.to_frame("times") for t in (fitted, times)], how="vertical_relaxed")
        ticks = ticks_of(both.to_series()).fill_null(0).to_numpy()
        return self.timeline.timed_by(ticks[: len(fitted)]), theirs.timed_by(ticks[len(fitted) :])

    def _outlook(self, batch: Batch, timeline: Timeline, stops: Array, floors: Array) -> Outlook:
        np.maximum(stops, floors, out=stops)
        if (stops[1:] < stops[:-1]).any():  # a calendar moved back, and windows must ascend
            turn, rows = stops.argsort(kind="stable"), timeline.partition
            order = turn if rows.order is None else rows.order[turn]
            timeline = Timeline(Partition(rows.sizes, order), timeline.n_groups)
            stops, floors = stops[turn], floors[turn]
        # A window that is measured in time ends at a time, so it holds all the rows tied there.
        if isinstance(self.model.extent, Duration) and self.timeline.ties is not None:
            stops = np.append(0, self.timeline.ties[1]).take(stops)
        return Outlook(batch, timeline, self.model.starts(self.timeline, stops, floors), stops)

    def for_each_target(
        self, outlook: Outlook, compute: Callable[["TargetWindows"], T]
    ) -> tuple[list[T], str | None]:
        """What `compute` makes of each target's windows, and what to warn of."""
        results, troubles = [], []
        for target in self.layout.targets:
            with np.errstate(all="ignore"):
                windows = TargetWindows(self, target, outlook)
                results.append(compute(windows))
            troubles.append(windows.trouble())
        message = " ".join(filter(None, troubles))
        return results, f"{message} See `metrics()`." if message else None

    def rows(self, batch: Batch, target: Input | None) -> Rows:
        """A batch as one group, with its terms. Without a target, only what a prediction needs."""
        design = self.layout.design
        rows = batch.rows(self.layout, target, Partition.whole(batch.frame.height))
        return replace(rows, expand=design.expander(Learned()), n_expanded=len(design.terms))


class TargetWindows:
    """The windows of an outlook, among the usable rows of one target."""

    def __init__(self, run: WindowRun, target: Input, outlook: Outlook) -> None:
        self.run, self.target, self.outlook = run, target, outlook
        timeline, model = run.timeline, run.model
        rows, order = run.rows(run.batch, target).screen(), timeline.partition.order
        order = None if order is None else order.astype(np.intp, copy=False)

        def placed(mask: Array) -> Array:
            return mask.copy() if order is None else mask.take(order)

        def within(mask: Array) -> tuple[Array, Array]:
            totals = np.zeros(len(mask) + 1, np.intp)
            np.cumsum(mask, out=totals[1:])
            return totals.take(outlook.start), totals.take(outlook.stop)

        start, stop, index, fade = outlook.start, outlook.stop, order, None
        clock = model.clock(timeline)
        if rows.dropped is not None or timeline.n_timed < len(rows.target):
            usable = np.ones(len(rows.target), bool) if rows.dropped is None else ~rows.dropped
            usable = placed(usable)
            usable[timeline.n_timed :] = False
            (start, stop), places = within(usable), np.flatnonzero(usable)
            index = places if order is None else order[places]
            if clock is not None:
                now, clock = (
                    clock.ticks[outlook.stop - 1],
                    replace(clock, ticks=clock.ticks[places]),
                )
                if model.alpha and len(places):  # only a penalty minds the scale of the weights
                    fade = np.maximum(clock.decay(clock.ticks[stop - 1], now), _LEAST_FADE)

        status = (stop - start < model.least_rows(run.layout)) * np.int8(Status.TOO_FEW_ROWS.value)
        self.n_infinite: Array | int = 0
        if rows.infinite is not None:
            before, through = within(placed(rows.infinite))
            self.n_infinite = through - before
            status = marked(status, through > before, Status.NON_FINITE)
        self.n_outside = 0 if rows.outside is None else int(np.count_nonzero(rows.outside))
        self.n_uncovered = 0
        self.track = Track(rows, index, clock)
        self.windows = Windows(start, stop, status, model.expanding, fade)
        self.status = status.copy()

    def solve(
        self, wanted: Wanted, width: int, read: Callable[[Index, Estimates], Sequence[Array]]
    ) -> Array:
        """The `width` columns that `read` makes of the estimates; NaN where there are none.

        Afterwards `status` tells of each window, place by place.
        """
        order = self.outlook.timeline.partition.order
        columns = np.full((width, len(self.status)), np.nan)

        def emit(span: Index, estimates: Estimates) -> None:
            self.status[span] = estimates.status
            lost = np.flatnonzero(failed(estimates.status))
            index = span if order is None else order[span].astype(np.intp, copy=False)
            for column, values in zip(columns, read(span, estimates), strict=True):
                values[lost] = np.nan
                if (infinite := np.isinf(values)).any():
                    values[infinite] = np.nan
                column[index] = values

        fresh = OrdinaryFit(self.run.layout, self.run.model.alpha)
        solve_windows(self.track, self.windows, fresh, wanted, emit)
        return columns

    def predictions(self) -> Array:
        """Each row's prediction from the window that it sees."""
        rows = self.run.rows(self.outlook.batch, None)
        wanted = Wanted(points=Track(rows, self.outlook.timeline.partition.order))
        predictions: Array = self.solve(wanted, 1, _predictions)[0]
        if rows.outside is not None and self.outlook.batch is not self.run.batch:
            self.n_uncovered = int(np.count_nonzero(rows.outside))
        for mask in (rows.dropped, rows.outside):
            if mask is not None:
                predictions[mask] = np.nan
        return predictions

    def trouble(self) -> str | None:
        """What went wrong in the windows solved, other than too few rows."""
        found, total = [], len(self.status)
        for reason, what in _TROUBLES.items():
            if count := np.count_nonzero(self.status == reason.value):
                verb = "are" if count > 1 else "is"
                found.append(f"{count:,} of {total:,} windows {verb} {reason.label} ({what})")
        if self.n_outside:
            found.append(
                f"{self.n_outside:,} rows outside the given `knots` or `levels` were left out"
            )
        if self.n_uncovered:
            found.append(
                f"predictions are null for {self.n_uncovered:,} of {total:,} rows of `data`, "
                "outside the given `knots` or `levels`"
            )
        lead = f"{self.run.model.name} of {self.target.name!r}"
        return f"{lead}: {'; '.join(found)}." if found else None


_TROUBLES = {
    Status.RANK_DEFICIENT: "collinear or constant terms; what they do not identify is null",
    Status.NON_FINITE: "infinite values; null results",
}


def _predictions(span: Index, estimates: Estimates) -> list[Array]:
    assert estimates.predictions is not None
    return [estimates.predictions]
