"""What a moving-window regression is given, and what it finds for each window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from polars_regr.linalg.arrays import Array, Index
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.solution import LinearSolution
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.summary import Centres, Summary


class OrdinaryModel(Protocol):
    """How an ordinary fit treats the same terms. A window gets the answer that it would give."""

    @property
    def intercept(self) -> bool: ...

    @property
    def alpha(self) -> float: ...

    @property
    def least_variation(self) -> float:
        """The share of its level by which a term must vary, or else `solve` might refuse it."""

    def summary(self, rows: Rows) -> Summary: ...

    def solve(self, summary: Summary) -> LinearSolution: ...

    def predict(self, solution: LinearSolution, rows: Rows) -> Array:
        """Predictions for one row of each group."""

    def leverages(self, solution: LinearSolution, rows: Rows) -> Array:
        """The variances of those predictions, for unit noise."""

    def centres(self, rows: Rows) -> Centres | None:
        """Where each group's polynomials would be centred, if there are any."""

    def terms(self, inputs: Sequence[Array], centres: Centres | None) -> Sequence[Array]:
        """The terms of inputs whose last axis runs over the groups of `centres`."""

    def noise(self, sizes: Array, centres: Centres | None) -> Array:
        """The rounding error `(G, p)` that terms of these sizes may carry."""


@dataclass(frozen=True)
class Clock:
    """The times of some rows, in integer ticks, for weights that halve with age."""

    ticks: Array
    half_life: float

    def decay(self, earlier: Array, later: Array) -> Array:
        """What is left at the tick `later` of a unit weight at `earlier`."""
        # As unsigned numbers, ticks any distance apart subtract exactly.
        age = (later - earlier).view(np.uint64)
        share: Array = np.exp2(age / -self.half_life)
        return share


@dataclass(frozen=True)
class Track:
    """Some of the screened `rows`, in the order `index`. None stands for all, as they lie."""

    rows: Rows
    index: Array | None
    clock: Clock | None = None

    def __len__(self) -> int:
        return len(self.rows.target if self.index is None else self.index)

    def locate(self, places: Index) -> Index:
        return places if self.index is None else self.index[places]

    def inputs(self, places: Index) -> list[Array]:
        index = self.locate(places)
        return [_picked(column, index) for column in self.rows.inputs]

    def pick(self, places: Array, partition: Partition | None = None) -> Rows:
        """The rows at these places as Float64; by default as one group."""
        index, rows = self.locate(places), self.rows
        return replace(
            rows,
            partition=partition or Partition.whole(places.size),
            inputs=[_picked(column, index) for column in rows.inputs],
            target=_picked(rows.target, index),
            weights=None if rows.weights is None else _picked(rows.weights, index),
            dropped=None,
            infinite=None,
            outside=None,
        )


def _picked(column: Array, index: Index) -> Array:
    # `take` is the faster, but would first copy all of a column that only repeats one value.
    if isinstance(index, slice) or not column.flags.contiguous:
        picked: Array = column[index]
    else:
        picked = column.take(index, mode="wrap")
    return picked.astype(np.float64, copy=False)


@dataclass(frozen=True)
class Windows:
    """Window `i` holds the places `start[i] <= j < stop[i]` of a track. Neither bound falls.

    Windows with a `status` other than zero need no result. `expanding` windows start where their
    group does, and only they can have a clock. `fade` is the share of weight left to a window's
    last row; None means all of it. `limit` is the most rows in a window, if the model sets one.
    """

    start: Array
    stop: Array
    status: Array
    expanding: bool
    fade: Array | None = None
    limit: int | None = None


@dataclass(frozen=True)
class Wanted:
    """What to find besides the coefficients. `points` has a row to predict for each window."""

    goodness: bool = False
    variances: bool = False
    points: Track | None = None
    leverages: bool = False


@dataclass(frozen=True)
class Problem:
    """All that solving some of the windows takes. `tiles` holds the bases of their runs."""

    track: Track
    windows: Windows
    model: OrdinaryModel
    wanted: Wanted
    tiles: Summary | None


@dataclass(frozen=True)
class Goodness(Stack):
    """Each window's residual sum of squares, and what to compare it with."""

    rss: Array
    rank: Array
    dof: Array
    weight: Array
    mean: Array
    squares: Array  # of the target about `mean`
    has_constant: Array


@dataclass(frozen=True)
class Estimates(Stack):
    """The results of some windows. For unit noise, the coefficients have `variances`.

    `leverages` are the same for the predictions.
    """

    status: Array
    coefficients: Array
    goodness: Goodness | None
    variances: Array | None
    predictions: Array | None
    leverages: Array | None
