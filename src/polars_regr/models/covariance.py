"""The choices of `cov`: robust estimates of the coefficients' covariance, each a further pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Column, Input
from polars_regr.columns.keys import group_rows, key_table
from polars_regr.core.arrays import Array, ratio
from polars_regr.core.hashing import mixed
from polars_regr.core.linalg import diagonal
from polars_regr.core.partition import Partition
from polars_regr.core.ragged import runs_of
from polars_regr.core.rows import Rows
from polars_regr.core.solution import LinearSolution, Sandwich
from polars_regr.core.statistics.goodness import residual_dof
from polars_regr.core.statistics.sandwich import (
    blind_directions,
    mark_moments,
    may_be_singular,
    newey_west,
    products,
)
from polars_regr.engine.batch import Batch, Lens, View
from polars_regr.engine.timeline import Timeline
from polars_regr.engine.totals import absorb
from polars_regr.engine.training import Training

# One less a leverage that counts as one.
_NO_ROOM = 1e-10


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

    def weighted_rows(self) -> Array:
        return self.rows * np.sqrt(self.weights)

    def leverage(self) -> Array:
        return self.weights * np.einsum("rn,rn->n", self.rows, self.rows)  # type: ignore[no-any-return]


# Takes only usable rows, and the position in the fit of each of their groups.
Scorer: TypeAlias = Callable[[Rows, Array], Scores]


@dataclass(frozen=True, eq=False)
class Covariance:
    """A robust estimator. `regr.cluster` and `regr.hac` make them."""

    def labels(self) -> Mapping[str, Column]:
        return {}

    def estimate(
        self, training: Training, solution: LinearSolution, scorer: Scorer, noise: Array
    ) -> Sandwich:
        """`noise` is the classical variance. Blind directions take a pass, if there may be any."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Heteroskedastic(Covariance):
    """White's estimator, with the small-sample correction HC0 to HC3."""

    variant: int

    def __str__(self) -> str:
        return f"hc{self.variant}"

    def estimate(
        self, training: Training, solution: LinearSolution, scorer: Scorer, noise: Array
    ) -> Sandwich:
        meat, blind = training.reduce(partial(self._products, scorer)), None
        count, left = solution.counts.used, residual_dof(solution.factor, solution.dof)
        if may_be_singular(meat, solution.rank, noise).any():
            blind = training.reduce(partial(_lone_rows, scorer))
            count = count - np.rint(diagonal(blind).sum(axis=1))
        if self.variant == 1:
            meat = meat * (count / left)[:, None, None]
        return Sandwich(meat, left, blind=blind)

    def _products(self, scorer: Scorer, view: View) -> Array:
        scores = scorer(rows := view.rows.compact(), view.groups)
        if self.variant < 2:
            return products(rows.partition, scores.values())
        room = 1 - scores.leverage()
        room[room < _NO_ROOM] = np.inf  # a row that is fitted by itself has no residual to inflate
        return products(rows.partition, scores.values(room ** ((1 - self.variant) / 2)))


def _lone_rows(scorer: Scorer, view: View) -> Array:
    """The projection on the directions that only one row has."""
    scores = scorer(rows := view.rows.compact(), view.groups)
    return products(rows.partition, scores.weighted_rows() * (1 - scores.leverage() < _NO_ROOM))


@dataclass(frozen=True, eq=False)
class Cluster(Covariance):
    """CR1. With two columns: the first, plus the second, less their intersection."""

    columns: tuple[Column, ...]

    def __str__(self) -> str:
        return "clustered"

    def labels(self) -> Mapping[str, Column]:
        return dict(zip(("cov", "cov (second column)"), self.columns, strict=False))

    def estimate(
        self, training: Training, solution: LinearSolution, scorer: Scorer, noise: Array
    ) -> Sandwich:
        task = partial(self._sums, training.lens, scorer)
        batches = training.rows_source().map(task, solution.coefficients.shape[1] + 2)
        totals = reduce(lambda total, more: list(map(_absorbed, total, more)), batches)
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
        blind = np.zeros_like(meat) if may_be_singular(meat, solution.rank, noise).any() else None
        for role, own in zip(self.labels(), meats, strict=False):
            if may_be_singular(own, solution.rank, noise).any():
                moments = training.reduce(
                    partial(_mark_moments, training.lens.layout.labels[role], scorer)
                )
                blind = blind_directions(moments, own, noise) + (0 if blind is None else blind)
        fewest = np.min(counts, axis=0)
        dof = np.where((fewest > 1) & (correction > 0), fewest - 1, np.nan)
        return Sandwich(meat, dof, fewest, blind)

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


def _absorbed(
    total: tuple[pl.DataFrame, Array], more: tuple[pl.DataFrame, Array]
) -> tuple[pl.DataFrame, Array]:
    return absorb(*total, *more)


def _mark_moments(label: Input, scorer: Scorer, view: View) -> tuple[Array, Array]:
    partition, order = view.rows.usable_order()
    scores = scorer(view.rows.taken(partition, order), view.groups)
    hashes = mixed(view.batch.read(label).hash().to_numpy())
    return mark_moments(
        partition, scores.weighted_rows(), hashes if order is None else hashes[order]
    )


@dataclass(frozen=True, eq=False)
class Hac(Covariance):
    """Newey and West's estimator. It holds the rows in memory, to put them in order.

    Rows with one time are one period, and their scores are summed, after Driscoll and Kraay.
    """

    lags: int
    order_by: Column | None

    def __str__(self) -> str:
        return f"hac, {self.lags} lags"

    def labels(self) -> Mapping[str, Column]:
        return {} if self.order_by is None else {"order_by": self.order_by}

    def estimate(
        self, training: Training, solution: LinearSolution, scorer: Scorer, noise: Array
    ) -> Sandwich:
        view = training.whole()
        groups, order = view.rows.usable_order()
        periods, firsts = groups, None
        if self.order_by is not None:
            times = view.batch.read(training.lens.layout.labels["order_by"])
            timeline = Timeline.of(groups, times if order is None else times.gather(order))
            if (turn := timeline.partition.order) is not None:
                order = turn if order is None else order[turn]
            if timeline.ties is not None:
                firsts = runs_of(timeline.ties[0])[0]
                periods = Partition(np.bincount(groups.codes[firsts], minlength=groups.n_groups))
        rows = view.rows.taken(groups, order)
        scores = scorer(rows, view.groups).values()
        sums = scores if firsts is None else np.add.reduceat(scores, firsts, axis=1)
        meat, blind = newey_west(periods, sums, self.lags), None
        if may_be_singular(meat, solution.rank, noise).any():
            places = np.arange(groups.n_rows) if firsts is None else timeline.ties[0]  # type: ignore[index]
            weighted = scorer(rows, view.groups).weighted_rows()
            moments = mark_moments(groups, weighted, mixed(places.astype(np.uint64)))
            blind = blind_directions(moments, meat, noise)
        dof = np.where(periods.sizes < groups.sizes, periods.sizes - 1.0, np.inf)
        left = residual_dof(solution.factor, solution.dof)
        return Sandwich(meat, np.where((dof > 0) & (left > 0), dof, np.nan), blind=blind)
