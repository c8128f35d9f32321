"""Least squares by gradient descent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from polars_regr.arguments import each, number, option, positive_number, whole
from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Schema
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.solution import LinearSolution, Solution
from polars_regr.linalg.status import Status, failed, marked
from polars_regr.linalg.system import System
from polars_regr.models.least_squares import LeastSquares
from polars_regr.models.model import State, TargetFit
from polars_regr.passes.training import Training
from polars_regr.solvers.descent import MiniBatches, Schedule, descend, history

T = TypeVar("T")


def _initial(name: str, initial: object) -> tuple[float, ...] | dict[str, float]:
    if isinstance(initial, Mapping):
        return {term: number(name, value) for term, value in initial.items()}
    return each(name, initial, number)


@dataclass(frozen=True, eq=False, kw_only=True)
class GradientDescent(LeastSquares):
    """`initial` lists the coefficients, or gives some of them by name."""

    name = "gradient_descent"

    step_size: float | None = option(positive_number, default=None)
    tol: float | None = option(number, 0, default=None)
    max_iter: int = option(whole)
    initial: tuple[float, ...] | dict[str, float] | None = option(_initial, default=None)
    batch_size: int | None = option(whole, default=None)
    seed: int = option(whole, 0, default=0)

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.step_size, self.tol, self.max_iter, self.batch_size, self.seed)

    @property
    def needs_only_summary(self) -> bool:
        return self.batch_size is None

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

    def advice(self, fit: TargetFit, reason: Status) -> str:
        if self.tol is None:
            return "The steps overflowed; lower `step_size`, or `max_iter` to watch them diverge"
        step = "" if self.step_size is None else ", lower `step_size` or leave it out"
        return f"Raise `max_iter`{step}; `tol=None` reports where the steps got to"

    def metrics_schema(self, layout: Layout) -> Schema:
        return {**super().metrics_schema(layout), "n_iter": pl.Int64()}

    def state(self, layout: Layout) -> State:
        return State(("n_iter",))

    def _in_chunks(
        self,
        task: Callable[[System, Array, Array | None, MiniBatches | None], T],
        training: Training,
    ) -> T:
        summary, intercept, batches = training.summary, training.intercept, None
        if not self.needs_only_summary:
            batches = MiniBatches.of(training.whole().rows, summary.mean, intercept)
        start = self._start(training.layout)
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
