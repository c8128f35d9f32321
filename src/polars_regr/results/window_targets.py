"""Solving the windows of each target, and telling the user what went wrong in them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import TypeVar

import numpy as np
import polars as pl

from polars_regr.design.flags import count_made_nan, nan_in_words
from polars_regr.errors import warn
from polars_regr.frame.inputs import Input
from polars_regr.linalg.arrays import Array, Index
from polars_regr.linalg.status import Status, failed, marked
from polars_regr.models.moving import OrdinaryFit
from polars_regr.passes.batch import Batch
from polars_regr.passes.source import MemorySource, Source
from polars_regr.results.fitted import Misses, Plan, Predicted
from polars_regr.results.window_fit import Bounds, Horizon, WindowRun
from polars_regr.solvers.rolling.problem import Estimates, Track, Wanted, Windows
from polars_regr.solvers.rolling.solve import solve_windows

T = TypeVar("T")

# However long ago a window's last usable row was, its weights stay clear of underflow.
_LEAST_FADE = 1e-100
_PROBLEMS = {
    Status.RANK_DEFICIENT: "collinear or constant terms; what they do not identify is null",
    Status.NON_FINITE: "infinite values; null results",
    Status.IMPRECISE: "datetimes too close together to be counted in days since 1970; subtract "
    "their start first",
}


@dataclass(frozen=True, eq=False)
class MovingFit:
    """A `Predictor` that gives each row the window that ended `horizon` before it."""

    run: WindowRun
    horizon: Horizon = 0
    warn: Callable[[str], None] = warn

    @property
    def plan(self) -> Plan:
        return self.run.plan

    @property
    def keys(self) -> pl.DataFrame:
        return self.run.batch.grouping[0]

    def own_rows(self) -> Source:
        return MemorySource(self.run.batch)

    def without_rows(self) -> "MovingFit":
        return self

    def predictions(self, batch: Batch, misses: Misses) -> Iterator[Predicted]:
        values = self.each_target(self.bounds(batch, misses), TargetWindows.predictions)
        return map(Predicted, self.run.layout.targets, repeat(batch), values)

    def bounds(self, batch: Batch, misses: Misses) -> Bounds:
        """The windows that forecast the batch's rows."""
        run, by = self.run, self.run.layout.by
        if not misses.new:
            return run.bounds(self.horizon)
        return run.bounds_of(
            batch if batch.by == by else Batch(batch.frame, by), self.horizon, misses
        )

    def each_target(self, bounds: Bounds, compute: Callable[["TargetWindows"], T]) -> list[T]:
        """What `compute` makes of each target's windows."""
        results, problems = [], []
        for target in self.run.layout.targets:
            with np.errstate(all="ignore"):
                windows = TargetWindows(self.run, target, bounds)
                results.append(compute(windows))
                problems.append(windows.problem())
        if message := " ".join(filter(None, problems)):
            self.warn(f"{message} See `metrics()`.")
        return results


class TargetWindows:
    """The windows of some bounds, among the usable rows of one target."""

    def __init__(self, run: WindowRun, target: Input, bounds: Bounds) -> None:
        self.run, self.target, self.bounds = run, target, bounds
        timeline, model = run.timeline, run.model
        rows, order = run.rows(run.batch, target).screen(), timeline.partition.order
        order = None if order is None else order.astype(np.intp, copy=False)

        def placed(mask: Array) -> Array:
            return mask.copy() if order is None else mask.take(order)

        def within(mask: Array) -> tuple[Array, Array]:
            totals = np.zeros(len(mask) + 1, np.intp)
            np.cumsum(mask, out=totals[1:])
            return totals.take(bounds.start), totals.take(bounds.stop)

        start, stop, index, fade = bounds.start, bounds.stop, order, None
        clock = model.clock(timeline)
        if rows.dropped is not None or timeline.n_timed < len(rows.target):
            usable = np.ones(len(rows.target), bool) if rows.dropped is None else ~rows.dropped
            usable = placed(usable)
            usable[timeline.n_timed :] = False
            (start, stop), places = within(usable), np.flatnonzero(usable)
            index = places if order is None else order[places]
            if clock is not None:
                now = clock.ticks[bounds.stop - 1]
                clock = replace(clock, ticks=clock.ticks[places])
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
        limit = model.extent if isinstance(model.extent, int) and not model.expanding else None
        self.windows = Windows(start, stop, status, model.expanding, fade, limit)
        self.status = status.copy()

    def solve(
        self, wanted: Wanted, width: int, read: Callable[[Index, Estimates], Sequence[Array]]
    ) -> Array:
        """The `width` columns that `read` makes of the estimates; NaN where there are none.

        Afterwards `status` tells of each window, place by place.
        """
        order = self.bounds.timeline.partition.order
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

        ordinary = OrdinaryFit(self.run.layout, self.run.model.alpha)
        solve_windows(self.track, self.windows, ordinary, wanted, emit)
        return columns

    def predictions(self) -> Array:
        """Each row's prediction from the window that it sees."""
        return self.at_rows(Wanted(), 1, _predictions)[0]  # type: ignore[no-any-return]

    def at_rows(
        self, wanted: Wanted, width: int, read: Callable[[Index, Estimates], Sequence[Array]]
    ) -> Array:
        """Like `solve`, with each row's features as the point that its window predicts."""
        rows = self.run.rows(self.bounds.batch, None)
        points = Track(rows, self.bounds.timeline.partition.order)
        columns = self.solve(replace(wanted, points=points), width, read)
        if rows.outside is not None and self.bounds.batch is not self.run.batch:
            self.n_uncovered = int(np.count_nonzero(rows.outside))
        for mask in (rows.dropped, rows.outside):
            if mask is not None:
                columns[:, mask] = np.nan
        return columns

    def problem(self) -> str | None:
        """What went wrong in the windows solved, other than warming up."""
        found, total = [], len(self.status)
        for reason, what in _PROBLEMS.items():
            if count := np.count_nonzero(self.status == reason.value):
                verb = "are" if count > 1 else "is"
                found.append(f"{count:,} of {total:,} windows {verb} {reason.label} ({what})")
        if (never := self._never_full()) is not None:
            found.append(never)
        layout = self.run.layout
        own = [s for s in layout.inputs if s == self.target or s.argument != "target"]
        made_nan = count_made_nan(self.run.batch.read, layout.computed_among(own))
        found += [
            f"{text}; those were left out" for text in nan_in_words(made_nan, layout.computed)
        ]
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

    def _never_full(self) -> str | None:
        """Why the whole fit has no result, if it is for want of rows."""
        run, least = self.run, self.run.model.least_rows(self.run.layout)
        if not len(self.status) or (self.status != Status.TOO_FEW_ROWS.value).any():
            return None
        # Groups that are only warming up may have longer ones beside them in another batch.
        if run.timeline.partition.sizes.max(initial=0) < (1 if run.has_all_groups else least):
            return None
        every = TargetWindows(run, self.target, run.bounds()).windows
        if (most := (every.stop - every.start).max()) >= least:
            return None
        return (
            f"all results are null, since `min_samples` is {least:,} and no window has more than "
            f"{most:,} usable rows; lower it, or use longer windows"
        )


def _predictions(span: Index, estimates: Estimates) -> list[Array]:
    assert estimates.predictions is not None
    return [estimates.predictions]
