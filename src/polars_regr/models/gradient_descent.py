"""Least squares by gradient descent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Schema
from polars_regr.core.arrays import Array
from polars_regr.core.solution import LinearSolution, Solution
from polars_regr.core.solvers.gradient_descent import Schedule, descend, history
from polars_regr.core.solvers.mini_batches import MiniBatches
from polars_regr.core.status import Status, failed, marked
from polars_regr.core.system import System
from polars_regr.engine.layout import Layout
from polars_regr.engine.training import Training
from polars_regr.models.linear import LeastSquares

T = TypeVar("T")


@dataclass(frozen=True, eq=False, kw_only=True)
class GradientDescent(LeastSquares):
    """`initial` lists the coefficients, or gives some of them by name."""

    name = "gradient_descent"

    schedule: Schedule
    initial: tuple[float, ...] | dict[str, float] | None

    @property
    def verbs(self) -> frozenset[str]:
        return super().verbs | {"history"}

    @property
    def needs_only_factor(self) -> bool:
        return self.schedule.batch_size is None

    def check(self, layout: Layout) -> None:
        if not layout.design.open_labels():
            self._start(layout)

    def fit(self, training: Training) -> Solution:
        return self._in_chunks(self._descend, training)

    def history(self, training: Training) -> tuple[Array, list[Array]]:
        """Steps per group, and their iteration, loss, gradient norm and coefficients.

        The walk is repeated rather than stored, since few fits are asked for it.
        """
        sizes, *columns = self._in_chunks(self._history, training)
        return sizes, columns

    def advice(self, reason: Status) -> str:
        if self.schedule.tol is None:
            return "The steps overflowed; lower `step_size`, or `max_iter` to watch them diverge"
        step = "" if self.schedule.step_size is None else ", lower `step_size` or leave it out"
        return f"Raise `max_iter`{step}; `tol=None` reports where the steps got to"

    def metrics_schema(self) -> Schema:
        return {**super().metrics_schema(), "n_iter": pl.Int64()}

    def _in_chunks(
        self,
        task: Callable[[System, Array, Array | None, MiniBatches | None], T],
        training: Training,
    ) -> T:
        factor, intercept, batches = training.factor, training.intercept, None
        if not self.needs_only_factor:
            batches = MiniBatches.of(training.whole().rows, factor.mean, intercept)
        start = self._start(training.lens.layout)
        return training.solve(lambda system, status, own: task(system, status, start, own), batches)

    def _descend(
        self, system: System, status: Array, start: Array | None, batches: MiniBatches | None
    ) -> LinearSolution:
        slopes, bias, steps, converged = descend(system, self.schedule, start, batches)
        status = marked(status, ~converged, Status.NOT_CONVERGED)
        return LinearSolution.of(system, slopes, status, bias=bias, metrics={"n_iter": steps})

    def _history(
        self, system: System, status: Array, start: Array | None, batches: MiniBatches | None
    ) -> tuple[Array, ...]:
        return history(system, self.schedule, start, batches, ~failed(status))

    def _start(self, layout: Layout) -> Array | None:
        names, initial = layout.design.coefficient_names, self.initial
        if initial is None:
            return None
        if isinstance(initial, dict):
            if initial.keys() <= set(names):
                return np.array([initial.get(name, 0.0) for name in names])
        elif len(initial) == len(names):
            return np.array(initial)
        raise ValueError(
            f"`initial` must list the {len(names)} coefficients, or name some: {names}"
        )
