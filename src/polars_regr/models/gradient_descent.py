"""Least squares by gradient descent."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Schema
from polars_regr.core.arrays import Array
from polars_regr.core.rows import Rows
from polars_regr.core.solution import LinearSolution, Solution
from polars_regr.core.solvers.gradient_descent import Observer, Schedule, descend
from polars_regr.core.status import Status, failed, marked
from polars_regr.core.system import System
from polars_regr.engine.layout import Layout
from polars_regr.engine.training import Training
from polars_regr.models.linear import LeastSquares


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
        if self.needs_only_factor:
            start = self._start(training.lens.layout)
            return training.solve(lambda system, status: self._descend(system, status, start))
        return self._descend_all(training, None)

    def history(self, training: Training) -> tuple[Array, list[Array]]:
        """Steps per group, and their iteration, loss, gradient norm and coefficients.

        The walk is repeated rather than stored, since few fits are asked for it.
        """
        steps: list[tuple[Array, ...]] = []
        usable = ~failed(training.status)

        def observe(step: int, groups: Array, *figures: Array) -> None:
            record = (groups, np.full(len(groups), step), *figures)
            steps.append(tuple(column[usable[groups]] for column in record))

        self._descend_all(training, observe)
        groups, *columns = map(np.concatenate, zip(*steps, strict=True))
        order = np.argsort(groups, kind="stable")
        *figures, coefficients = (column[order] for column in columns)
        return np.bincount(groups, minlength=len(usable)), [*figures, *coefficients.T]

    def advice(self, reason: Status) -> str:
        if self.schedule.tol is None:
            return "The steps overflowed; lower `step_size`, or `max_iter` to watch them diverge"
        step = "" if self.schedule.step_size is None else ", lower `step_size` or leave it out"
        return f"Raise `max_iter`{step}; `tol=None` reports where the steps got to"

    def metrics_schema(self) -> Schema:
        return {**super().metrics_schema(), "n_iter": pl.Int64()}

    def _descend_all(self, training: Training, observe: Observer | None) -> LinearSolution:
        system = System(training.factor, training.terms, training.intercept)
        rows = None if self.needs_only_factor else training.whole().rows
        return self._descend(
            system, training.status, self._start(training.lens.layout), rows, observe
        )

    def _descend(
        self,
        system: System,
        status: Array,
        start: Array | None,
        rows: Rows | None = None,
        observe: Observer | None = None,
    ) -> LinearSolution:
        slopes, bias, steps, converged = descend(system, self.schedule, start, rows, observe)
        status = marked(status, ~converged, Status.NOT_CONVERGED)
        return LinearSolution.of(system, slopes, status, bias=bias, metrics={"n_iter": steps})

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
