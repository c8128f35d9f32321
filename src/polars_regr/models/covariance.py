"""The choices of `cov`: robust estimates of the coefficients' covariance, each a further pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Column
from polars_regr.columns.keys import group_rows, key_table, sorted_order
from polars_regr.core.arrays import Array, ratio
from polars_regr.core.partition import Partition
from polars_regr.core.rows import Rows
from polars_regr.core.solution import LinearSolution, Sandwich
from polars_regr.core.statistics.goodness import residual_dof
from polars_regr.core.statistics.sandwich import newey_west, products
from polars_regr.engine.batch import Batch, Lens, View
from polars_regr.engine.totals import absorb
from polars_regr.engine.training import Training
from polars_regr.errors import warn


@dataclass(frozen=True)
class Scores:
    """The whitened rows `(r, n)`, their working weights, and their weighted residuals.

    All are zero in groups without a result, whose rows are not `fitted`.
    """

    rows: Array
    weights: Array | float
    residuals: Array
    fitted: Array

    def values(self, factor: Array | float = 1.0) -> Array:
        self.rows[:] *= self.residuals * factor
        return self.rows


# Takes only usable rows, and the position in the fit of each of their groups.
Scorer: TypeAlias = Callable[[Rows, Array], Scores]


@dataclass(frozen=True, eq=False)
class Covariance:
    """A robust estimator. `regr.cluster` and `regr.hac` make them."""

    def labels(self) -> Mapping[str, Column]:
        return {}

    def estimate(self, training: Training, solution: LinearSolution, scorer: Scorer) -> Sandwich:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Heteroskedastic(Covariance):
    """White's estimator, with the small-sample correction HC0 to HC3."""

    variant: int

    def __str__(self) -> str:
        return f"hc{self.variant}"

    def estimate(self, training: Training, solution: LinearSolution, scorer: Scorer) -> Sandwich:
        meat = training.reduce(partial(self._products, scorer))
        left = residual_dof(solution.factor, solution.dof)
        if self.variant == 1:
            meat = meat * (solution.counts.used / left)[:, None, None]
        return Sandwich(meat, left)

    def _products(self, scorer: Scorer, view: View) -> Array:
        scores = scorer(rows := view.rows.compact(), view.groups)
        if self.variant < 2:
            return products(rows.partition, scores.values())
        room = 1 - scores.weights * np.einsum("rn,rn->n", scores.rows, scores.rows)
        room[room < 1e-10] = np.inf  # a row that is fitted by itself has no residual to inflate
        return products(rows.partition, scores.values(room ** ((1 - self.variant) / 2)))


@dataclass(frozen=True, eq=False)
class Cluster(Covariance):
    """CR1. With two columns: the first, plus the second, less their intersection."""

    columns: tuple[Column, ...]

    def __str__(self) -> str:
        return "clustered"

    def labels(self) -> Mapping[str, Column]:
        return dict(zip(("cov", "cov (second column)"), self.columns, strict=False))

    def estimate(self, training: Training, solution: LinearSolution, scorer: Scorer) -> Sandwich:
        task = partial(self._sums, training.lens, scorer)
        batches = training.rows_source().map(task, solution.coefficients.shape[1] + 2)
        totals = next(batches)
        for more in batches:
            totals = [absorb(*total, *part) for total, part in zip(totals, more, strict=True)]

        n_groups, n = len(solution.status), solution.counts.used
        correction = (n - 1) / residual_dof(solution.factor, solution.dof)
        meats, counts = [], []
        for keys, sums in totals:
            owner = keys[:, 0].to_numpy() if n_groups > 1 else np.zeros(keys.height, np.intp)
            clusters = Partition.from_codes(owner, n_groups)
            count = clusters.count(sums[:, 0] > 0)
            scale = correction * ratio(count, count - 1.0)
            meats.append(products(clusters, sums.T[1:].copy()) * scale[:, None, None])
            counts.append(count)
        meat = meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2]
        fewest = np.min(counts, axis=0)
        if (fewest == 1).any():
            warn(
                "standard errors are null where all of a fit's rows lie in one cluster; give "
                "regr.cluster a column that varies within each group"
            )
        return Sandwich(meat, np.where((fewest > 1) & (correction > 0), fewest - 1, np.nan), fewest)

    def _sums(self, lens: Lens, scorer: Scorer, batch: Batch) -> list[tuple[pl.DataFrame, Array]]:
        """For each way of clustering: the clusters, and their counts and summed scores."""
        view = lens.training_view(batch)
        partition, order = view.rows.usable_order()
        scores = scorer(view.rows.taken(partition, order), view.groups)
        columns = [scores.fitted, *scores.values()]
        labels = [batch.read(lens.layout.labels[role]) for role in self.labels()]
        labels = labels if order is None else [label.gather(order) for label in labels]
        owner = [pl.Series(view.groups.repeat(partition.sizes))] if lens.keys.height > 1 else []
        found = []
        for way in [[label] for label in labels] + [labels] * (len(labels) > 1):
            keys, clusters = group_rows(key_table([*owner, *way]))
            found.append((keys, clusters.sums(columns)))
        return found


@dataclass(frozen=True, eq=False)
class Hac(Covariance):
    """Newey and West's estimator. It holds the rows in memory, to put them in order."""

    lags: int
    order_by: Column | None

    def __str__(self) -> str:
        return f"hac, {self.lags} lags"

    def labels(self) -> Mapping[str, Column]:
        return {} if self.order_by is None else {"order_by": self.order_by}

    def estimate(self, training: Training, solution: LinearSolution, scorer: Scorer) -> Sandwich:
        view = training.whole()
        partition, order = view.rows.usable_order()
        if self.order_by is not None:
            order = np.arange(partition.n_rows) if order is None else order
            times = view.batch.read(training.lens.layout.labels["order_by"]).gather(order)
            order = order[
                sorted_order(key_table([pl.Series(partition.codes), times, pl.Series(order)]))
            ]
        scores = scorer(view.rows.taken(partition, order), view.groups)
        meat = newey_west(partition, scores.values(), self.lags)
        return Sandwich(meat, residual_dof(solution.factor, solution.dof))
