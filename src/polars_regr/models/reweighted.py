"""What the linear models that iterate over the rows have in common."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from polars_regr.inference.goodness import total_squares
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.solution import LinearSolution
from polars_regr.linalg.status import Status, marked
from polars_regr.linalg.system import System
from polars_regr.models.inferential import Inferential
from polars_regr.models.splits import Splits
from polars_regr.passes.batch import View
from polars_regr.passes.training import Training
from polars_regr.solvers.iterative.sweeps import HeldTiles, sweep_once
from polars_regr.solvers.iterative.tiles import FOLDS, Axes, Tile

T = TypeVar("T")

MAX_AXES_BYTES = 1 << 30
EXTREMES = "Look for weights or values that are many orders of magnitude from the rest"


@dataclass(frozen=True, eq=False, kw_only=True)
class Reweighted(Inferential):
    """A model with z tests, whose solver estimates the dispersion."""

    intervals = ("confidence",)

    def dispersion(self, solution: LinearSolution) -> Array:
        return solution.metrics["dispersion"]

    def test_dof(self, solution: LinearSolution) -> Array:
        return np.full(len(solution.status), np.inf)


class SourceSweep:
    """A sweep that reads the source in each pass, until it can hold the groups still at work.

    `rows_of` gives a view's usable rows, and sees every row at least once. With `splits`, the
    tiles know their rows' folds.
    """

    def __init__(
        self,
        training: Training,
        rows_of: Callable[[View], Rows],
        axes: Axes,
        splits: Splits | None = None,
    ) -> None:
        self._training, self._rows_of, self._axes = training, rows_of, axes
        self._splits, self._seen_all = splits, False
        self._hold(np.arange(len(axes.idle)))

    def __call__(self, task: Callable[[Tile, Any], T], state: Any, groups: Array) -> T:
        if self._seen_all and (self._places[groups] < 0).any():
            self._hold(groups)
        if self._tiles is not None:
            return self._tiles(task, stacks.take(state, self._held), self._places[groups])
        self._seen_all, chosen = True, np.zeros(len(self._places), bool)
        chosen[groups] = True
        task_of_view = partial(_sweep_view, self._reader(), task, (self._axes, state, chosen))
        return stacks.take(self._training.reduce(task_of_view), groups)

    def _reader(self) -> Callable[[View], Rows]:
        """`rows_of` for one pass."""
        splits = self._splits
        return (
            self._rows_of if splits is None else partial(_placed, self._rows_of, splits.for_pass())
        )

    def _hold(self, groups: Array) -> None:
        self._tiles: HeldTiles | None = None
        self._held, self._places = groups, np.full(len(self._axes.idle), -1)
        if (view := self._training.held(groups)) is not None:
            axes = stacks.take(self._axes, groups)
            self._tiles = HeldTiles(self._reader()(view), axes, whole=False)
            self._places[groups] = np.arange(len(groups))


def _placed(rows_of: Callable[[View], Rows], splits: Splits, view: View) -> Rows:
    places, rows = splits(view), view.rows
    since = np.zeros_like(places.fold) if places.since is None else places.since
    folds = {
        name: each.astype(np.int16) for name, each in zip(FOLDS, (places.fold, since), strict=True)
    }
    return rows_of(replace(view, rows=replace(rows, extras={**rows.extras, **folds})))


def _sweep_view(
    rows_of: Callable[[View], Rows],
    task: Callable[[Tile, Any], T],
    per_group: tuple[Axes, Any, Array],
    view: View,
) -> T:
    axes, state, chosen = stacks.take(per_group, view.groups)
    groups = np.flatnonzero(chosen)
    return stacks.scatter(sweep_once(rows_of(view), axes, task, state, groups), groups, len(chosen))


def posed(training: Training, *, penalised: bool = False) -> tuple[System, Array]:
    """The least-squares problem of every group, and what its rows say about it."""
    n_groups, height, width = training.summary.r.shape
    needed = 8 * n_groups * width * (width if penalised else min(width, height))
    if needed > MAX_AXES_BYTES:
        raise ValueError(
            f"{width - 1:,} terms in {n_groups:,} groups need {needed / 2**30:,.1f} GiB a step, "
            f"and the limit is {MAX_AXES_BYTES >> 30} GiB; use fewer `features`, or fit some of "
            "the groups at a time"
        )
    system = System(training.summary, training.rounding, training.intercept)
    return system, marked(training.status, system.overflowed, Status.NON_FINITE)


def squared_error_metrics(solution: LinearSolution) -> dict[str, Array]:
    """`rank`, `r2` and `rmse` of a fit that did not minimise squared error, and its own figures."""
    summary = solution.summary
    return {
        "rank": solution.rank,
        "r2": 1 - solution.rss / total_squares(summary, centred=solution.has_constant()),
        "rmse": np.sqrt(solution.rss / summary.weight),
        **solution.metrics,
    }
