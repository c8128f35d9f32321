"""Solving the windows of each target, and telling the user what went wrong in them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from polars_regr.columns.inputs import Input
from polars_regr.core.arrays import Array, Index
from polars_regr.core.status import Status, failed, marked
from polars_regr.core.windows.problem import Estimates, Track, Wanted, Windows
from polars_regr.core.windows.solve import solve_windows
from polars_regr.engine.flags import count_made_nan, nan_in_words
from polars_regr.models.windows import OrdinaryFit
from polars_regr.results.windows.run import Outlook, WindowRun

T = TypeVar("T")

# However long ago a window's last usable row was, its weights stay clear of underflow.
_LEAST_FADE = 1e-100
_TROUBLES = {
    Status.RANK_DEFICIENT: "collinear or constant terms; what they do not identify is null",
    Status.NON_FINITE: "infinite values; null results",
}


def for_each_target(
    run: WindowRun, outlook: Outlook, compute: Callable[["TargetWindows"], T]
) -> tuple[list[T], str | None]:
    """What `compute` makes of each target's windows, and what to warn of."""
    results, troubles = [], []
    for target in run.layout.targets:
        with np.errstate(all="ignore"):
            windows = TargetWindows(run, target, outlook)
            results.append(compute(windows))
            troubles.append(windows.trouble())
    message = " ".join(filter(None, troubles))
    return results, f"{message} See `metrics()`." if message else None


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
                now = clock.ticks[outlook.stop - 1]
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
        """What went wrong in the windows solved, other than warming up."""
        found, total = [], len(self.status)
        for reason, what in _TROUBLES.items():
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
        every = TargetWindows(run, self.target, run.outlook()).windows
        if (most := (every.stop - every.start).max()) >= least:
            return None
        return (
            f"all results are null, since `min_samples` is {least:,} and no window has more than "
            f"{most:,} usable rows; lower it, or use longer windows"
        )


def _predictions(span: Index, estimates: Estimates) -> list[Array]:
    assert estimates.predictions is not None
    return [estimates.predictions]
