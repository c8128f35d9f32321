"""Least squares in rolling, expanding and exponentially weighted windows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Column, Schema
from polars_regr.columns.times import Duration
from polars_regr.core.arrays import Array
from polars_regr.core.centres import Centres
from polars_regr.core.factor import Factor
from polars_regr.core.rows import Rows
from polars_regr.core.solution import LinearSolution
from polars_regr.core.system import System
from polars_regr.core.windows.problem import Clock
from polars_regr.core.windows.solve import MAX_TERMS
from polars_regr.engine.layout import Layout
from polars_regr.engine.timeline import Timeline
from polars_regr.engine.training import factor_of
from polars_regr.features.design import Learned
from polars_regr.models.base import Model, floats
from polars_regr.models.linear import GOODNESS
from polars_regr.models.look_ahead import refuse_look_ahead
from polars_regr.models.penalised import Ridge

_VERBS = frozenset({"coefficients", "metrics", "predict", "residuals", "augment", "score"})


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowModel(Model):
    """One fit for each row, of rows that end with it. A `min_samples` of 0 asks for the default."""

    expanding: ClassVar[bool] = True

    order_by: Column | None
    alpha: float

    @property
    def verbs(self) -> frozenset[str]:
        return _VERBS if self.alpha else _VERBS | {"inference"}

    @property
    def shift_invariant(self) -> bool:
        return self.alpha == 0

    @property
    def extent(self) -> float | Duration | None:
        """The option that says how far back a window reaches."""
        return None

    def labels(self) -> Mapping[str, Column]:
        return {} if self.order_by is None else {"order_by": self.order_by}

    def metrics_schema(self) -> Schema:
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
        order = layout.labels.get("order_by")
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

    window_size: int | Duration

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

    half_life: float | Duration

    @property
    def extent(self) -> float | Duration:
        return self.half_life

    def metrics_schema(self) -> Schema:
        return {**super().metrics_schema(), **floats("n_effective")}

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

    def factor(self, rows: Rows) -> Factor:
        return factor_of(self.layout, rows, Learned())

    def solve(self, factor: Factor) -> LinearSolution:
        system = System(factor, self.layout.design.describe(factor, Learned()), self.intercept)
        model = Ridge(alpha=self.alpha, standardize=False, positive=False)
        return model.solve(system, np.zeros(factor.n_groups, np.int8))

    def predict(self, solution: LinearSolution, rows: Rows) -> Array:
        expand = self.layout.design.expander(Learned(centres=solution.factor.centres))
        return solution.predict(replace(rows, expand=expand), np.arange(len(rows.target)))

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
