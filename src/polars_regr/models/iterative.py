"""What the linear models that iterate over the rows have in common."""

import numpy as np

from polars_regr.core.arrays import Array
from polars_regr.core.solution import LinearSolution, Solution
from polars_regr.core.statistics.goodness import total_squares
from polars_regr.core.status import Status, marked
from polars_regr.core.system import System
from polars_regr.engine.training import Training

MAX_AXES_BYTES = 1 << 30
EXTREMES = "Look for weights or values that are many orders of magnitude from the rest"


def posed(training: Training, *, penalised: bool = False) -> tuple[System, Array]:
    """The least-squares problem of every group, and what its rows say about it."""
    n_groups, height, width = training.factor.r.shape
    needed = 8 * n_groups * width * (width if penalised else min(width, height))
    if needed > MAX_AXES_BYTES:
        raise ValueError(
            f"{width - 1:,} terms in {n_groups:,} groups need {needed / 2**30:,.1f} GiB a step, "
            f"and the limit is {MAX_AXES_BYTES >> 30} GiB; use fewer `features`, or fit some of "
            "the groups at a time"
        )
    system = System(training.factor, training.terms, training.intercept)
    return system, marked(training.status, system.overflowed, Status.NON_FINITE)


def squared_error_metrics(solution: Solution) -> dict[str, Array]:
    """`rank`, `r2` and `rmse` of a fit that did not minimise squared error, and its own figures."""
    assert isinstance(solution, LinearSolution)
    factor = solution.factor
    return {
        "rank": solution.rank,
        "r2": 1 - solution.rss / total_squares(factor, centred=solution.intercept),
        "rmse": np.sqrt(solution.rss / factor.weight),
        **solution.metrics,
    }
