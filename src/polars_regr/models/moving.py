"""Least squares in rolling, expanding and exponentially weighted windows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import ClassVar

import numpy as np
import polars as pl

from polars_regr.arguments import as_columns, number, option, positive_number, whole
from polars_regr.design.instant import BLUR
from polars_regr.design.layout import Layout, Role
from polars_regr.design.terms import Learned
from polars_regr.frame.inputs import Column, Schema, exact
from polars_regr.frame.timeline import Timeline
from polars_regr.frame.times import Duration
from polars_regr.inference.estimate import Whitening
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.rank import MARGIN
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.solution import LinearSolution
from polars_regr.linalg.status import Status
from polars_regr.linalg.summary import Centres, Summary
from polars_regr.linalg.system import System
from polars_regr.models.elastic_net import Ridge
from polars_regr.models.least_squares import GOODNESS
from polars_regr.models.look_ahead import refuse_look_ahead
from polars_regr.models.model import Model, floats
from polars_regr.passes.training import summary_of
from polars_regr.solvers.rolling.problem import Clock
from polars_regr.solvers.rolling.solve import MAX_TERMS


def _least_rows(name: str, value: object) -> int:
    return 0 if value is None else whole(name, value)


def _order(name: str, order_by: object) -> Column | None:
    """One column to sort by. Several make a struct, which sorts by each field in turn."""
    if len(columns := as_columns(name, order_by)) < 2:
        return columns[0] if columns else None
    parts = [exact(column) if isinstance(column, str) else column for column in columns]
    complete = pl.all_horizontal(part.is_not_null() for part in parts)
    fields = [part.alias(str(i)) for i, part in enumerate(parts)]
    return pl.when(complete).then(pl.struct(fields)).alias(name)


def _length(name: str, value: object, of_rows: Callable[[str, object], float]) -> object:
    return Duration.of(name, value) if isinstance(value, str | timedelta) else of_rows(name, value)


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowModel(Model):
    """One fit for each row, of rows that end with it. A `min_samples` of 0 asks for the default."""

    expanding: ClassVar[bool] = True

    linear = moving = True
    shown = ("alpha",)

    min_samples: int = option(_least_rows)
    order_by: Column | None = option(_order, default=None)
    alpha: float = option(number, 0, default=0.0)

    @property
    def has_inference(self) -> bool:
        return not self.alpha

    @property
    def penalised(self) -> bool:
        return self.alpha > 0

    @property
    def shift_invariant(self) -> bool:
        return self.alpha == 0

    @property
    def extent(self) -> float | Duration | None:
        """The option that says how far back a window reaches."""
        return None

    def roles(self) -> Sequence[Role[Column]]:
        return () if self.order_by is None else [Role("order_by", (self.order_by,), predicts=True)]

    def metrics_schema(self, layout: Layout) -> Schema:
        return {"rank": pl.Int64(), **GOODNESS}

    def least_rows(self, layout: Layout) -> int:
        return self.min_samples or len(layout.design.coefficient_names) + 1

    def starts(self, timeline: Timeline, stops: Array, floors: Array) -> Array:
        """The first places of the windows that end at `stops`, in groups that start at `floors`."""
        return floors

    def clock(self, timeline: Timeline) -> Clock | None:
        """The age of each place, if weights decay."""
        return None

    def check(self, layout: Layout) -> None:
        order = layout.order
        if order is not None and isinstance(order.dtype, pl.Object | pl.List | pl.Array):
            raise TypeError(f"{order} is {order.dtype}, which gives no order; use times or numbers")
        if isinstance(self.extent, Duration):
            self.extent.check(order)
        refuse_look_ahead(layout, self.name)
        if not layout.design.coefficient_names:
            raise ValueError("`features` make no term and `intercept` is False: nothing to fit")
        if (count := len(layout.design.terms)) > MAX_TERMS:
            raise ValueError(
                f"`features` make {count:,} terms, and {self.name} takes at most {MAX_TERMS}; "
                "use fewer, or fit periods as groups with `ols(by=...)`"
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class Expanding(WindowModel):
    name = "expanding_ols"


@dataclass(frozen=True, eq=False, kw_only=True)
class Rolling(WindowModel):
    name = "rolling_ols"
    expanding = False

    window_size: int | Duration = option(_length, whole)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(size := self.window_size, int) and self.min_samples > size:
            raise ValueError(
                f"`min_samples` must be at most `window_size`, {size}, not {self.min_samples}"
            )

    @property
    def extent(self) -> int | Duration:
        return self.window_size

    def least_rows(self, layout: Layout) -> int:
        if isinstance(self.window_size, int):
            return self.min_samples or self.window_size
        return super().least_rows(layout)

    def starts(self, timeline: Timeline, stops: Array, floors: Array) -> Array:
        if isinstance(self.window_size, int):
            starts = stops - min(self.window_size, timeline.partition.n_rows)
        else:
            starts = np.append(0, timeline.stops_before(self.window_size, timeline))
            if (starts[1:] < starts[:-1]).any():  # as in Polars, a start never moves back
                np.maximum.accumulate(starts, out=starts)
            starts = starts.take(stops)
        np.maximum(starts, floors, out=starts)
        return starts


@dataclass(frozen=True, eq=False, kw_only=True)
class Exponential(WindowModel):
    name = "ewm_ols"

    half_life: float | Duration = option(_length, positive_number)

    @property
    def extent(self) -> float | Duration:
        return self.half_life

    def metrics_schema(self, layout: Layout) -> Schema:
        return {**super().metrics_schema(layout), **floats("n_effective")}

    def clock(self, timeline: Timeline) -> Clock:
        if isinstance(self.half_life, Duration):
            assert timeline.ticks is not None
            return Clock(timeline.ticks, self.half_life.in_ticks(timeline.dtype))
        return Clock(np.arange(timeline.partition.n_rows, dtype=np.int64), self.half_life)


@dataclass(frozen=True, eq=False)
class OrdinaryFit:
    """The fit that `ols` or `ridge` makes of a layout, for the windows that need its care."""

    layout: Layout
    alpha: float

    @property
    def intercept(self) -> bool:
        return self.layout.design.intercept

    @property
    def least_variation(self) -> float:
        has_datetimes = any(source.dtype == pl.Datetime for source in self.layout.design.inputs)
        return 2 * MARGIN * BLUR * has_datetimes

    def summary(self, rows: Rows) -> Summary:
        return summary_of(self.layout, rows, Learned())

    def solve(self, summary: Summary) -> LinearSolution:
        design = self.layout.design
        system = System(summary, design.rounding(summary, Learned()), self.intercept)
        status = design.blurred(summary, Learned()) * np.int8(Status.IMPRECISE)
        return Ridge(alpha=self.alpha).solve(system, status)

    def predict(self, solution: LinearSolution, rows: Rows) -> Array:
        return solution.predict(self._about(solution, rows), np.arange(len(rows.target)))

    def leverages(self, solution: LinearSolution, rows: Rows) -> Array:
        whitening = Whitening.of(solution.system)
        whitened = whitening.of_rows(self._about(solution, rows), np.arange(len(rows.target)))
        return np.einsum("rn,rn->n", whitened, whitened)  # type: ignore[no-any-return]

    def _about(self, solution: LinearSolution, rows: Rows) -> Rows:
        expand = self.layout.design.expander(Learned(centres=solution.summary.centres))
        return replace(rows, expand=expand)

    def centres(self, rows: Rows) -> Centres | None:
        return self.layout.design.centres(rows)

    def terms(self, inputs: Sequence[Array], centres: Centres | None) -> Sequence[Array]:
        design = self.layout.design
        if (expand := design.expander(Learned(centres=centres))) is None:
            return inputs
        out = np.empty((len(design.terms), *inputs[0].shape))
        expand(inputs, np.arange(out.shape[-1]), out)
        return list(out)

    def noise(self, sizes: Array, centres: Centres | None) -> Array:
        return self.layout.design.noise(sizes, None, centres)
