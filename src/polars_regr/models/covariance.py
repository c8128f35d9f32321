"""The choices of `cov`: robust estimates of the coefficients' covariance, each a further pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import combinations
from typing import ClassVar, TypeAlias

import numpy as np
import polars as pl

from polars_regr.arguments import Options, as_column, each, option, whole
from polars_regr.design.layout import Layout, Role
from polars_regr.frame.inputs import Column, Input
from polars_regr.frame.timeline import Timeline
from polars_regr.inference.estimate import Whitening
from polars_regr.inference.sandwich import (
    blind_directions,
    mark_moments,
    may_be_singular,
    newey_west,
    products,
)
from polars_regr.linalg.arrays import Array, ratio
from polars_regr.linalg.hashing import mixed
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.ragged import runs_of
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.solution import LinearSolution, Sandwich
from polars_regr.linalg.sums import sums_by
from polars_regr.linalg.triangles import diagonal
from polars_regr.passes.batch import View
from polars_regr.passes.pieces import piece_of
from polars_regr.passes.totals import absorb
from polars_regr.passes.training import Training

# One less a leverage that counts as one.
_NO_ROOM = 1e-10
# Each further way doubles the work.
_MOST_WAYS = 10
_CELLS_AT_ONCE = 1 << 21
# The clusters' keys, their rows and their sums.
_Clusters: TypeAlias = tuple[pl.DataFrame, tuple[Array, Array]]


@dataclass(frozen=True)
class Scores:
    """The whitened rows `(r, n)`, their working weights, and their weighted residuals.

    All are zero in groups without a result. `absorbed` is the leverage that effects give to a
    row of unit weight, where it is needed.
    """

    rows: Array
    weights: Array | None
    residuals: Array
    absorbed: Array | None

    @classmethod
    def of(cls, whitened: Array, weights: Array | None, residuals: Array, rows: Rows) -> "Scores":
        """From working residuals, which are NaN in groups without a result."""
        residuals = residuals if weights is None else residuals * weights
        if not (fitted := np.isfinite(residuals)).all():
            whitened[:, ~fitted] = residuals[~fitted] = 0
            weights = np.where(fitted, 1.0 if weights is None else weights, 0)
        return cls(whitened, weights, residuals, rows.extras.get("leverage"))

    def values(self, inflation: Array | None = None) -> Array:
        self.rows[:] *= self.residuals if inflation is None else self.residuals * inflation
        return self.rows

    def weighted_rows(self) -> Array:
        return self.rows if self.weights is None else self.rows * np.sqrt(self.weights)

    def leverage(self) -> Array:
        found: Array = np.einsum("rn,rn->n", self.rows, self.rows)
        found = found if self.absorbed is None else found + self.absorbed
        return found if self.weights is None else found * self.weights


def whitened(whitening: Whitening, rows: Rows, groups: Array) -> Array:
    """`whitening.of_rows` for compact rows. A short run of one group needs no blocks."""
    if len(groups) != 1 or rows.partition.n_rows * rows.n_terms > _CELLS_AT_ONCE:
        return whitening.of_rows(rows, groups)
    group, terms = groups[0], np.empty((rows.n_terms, rows.partition.n_rows))
    for term, shift, out in zip(rows.terms(), whitening.shift[group], terms, strict=True):
        np.subtract(term, shift, out=out)
    if whitening.offset[group].any():
        terms -= whitening.offset[group, :, None]
    lead, root = int(whitening.constant is not None), whitening.root[group]
    found = np.empty((lead + root.shape[1], terms.shape[1]))
    np.matmul(root.T, terms, out=found[lead:])
    if whitening.constant is not None:
        found[0] = whitening.constant[group]
    return found


def linear_scores(variables: Whitening, rows: Rows, groups: Array) -> Scores:
    """For `variables` of the terms and the target, of which the last is the residual."""
    values = whitened(variables, with_terms(rows, [rows.target]), groups)
    return Scores.of(values[:-1], rows.weights, values[-1], rows)


def with_terms(rows: Rows, more: Sequence[Array]) -> Rows:
    return replace(rows, inputs=[*rows.inputs, *more], n_expanded=rows.n_expanded + len(more))


# Takes only usable rows, and the position in the fit of each of their groups.
Scorer: TypeAlias = Callable[[Rows, Array], Scores]


@dataclass(frozen=True, eq=False)
class Covariance(Options):
    """A robust estimator. `regr.cluster` and `regr.hac` make them."""

    metrics: ClassVar[tuple[str, ...]] = ()

    def roles(self) -> list[Role[Column]]:
        return []

    def ways(self, layout: Layout) -> list[tuple[Input, ...]]:
        """For each way of summing scores, the columns that label the sums; none for single rows."""
        return [()]

    def test_dof(self, models: Array, own: Array) -> Array:
        """The tests' degrees of freedom, from the model's and the `Sandwich`'s."""
        return np.where(np.isnan(own), np.nan, models)

    def estimate(
        self, training: Training, solution: LinearSolution, scorer: Scorer, noise: Array
    ) -> Sandwich:
        """`noise` is the classical variance. Blind directions take a pass, if there may be any."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Heteroskedastic(Covariance):
    """White's estimator, with the small-sample correction HC0 to HC3."""

    name = "hc"
    variant: int = option(whole, 0, 3)

    def __str__(self) -> str:
        return f"hc{self.variant}"

    def estimate(
        self, training: Training, solution: LinearSolution, scorer: Scorer, noise: Array
    ) -> Sandwich:
        meat, blind = training.reduce(partial(self._products, scorer)), None
        count, left = solution.counts.used, solution.residual_dof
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
    """CR1. With several columns: each way, less the intersections of two, plus those of three."""

    name = "cluster"
    metrics = ("n_clusters",)
    columns: tuple[Column, ...] = option(each, as_column)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < len(self.columns) <= _MOST_WAYS:
            raise ValueError(
                f"regr.cluster takes 1 to {_MOST_WAYS} `columns`, not {len(self.columns)}; to "
                "cluster on a combination, pass `pl.struct(...)`"
            )

    def __str__(self) -> str:
        return "clustered"

    def roles(self) -> list[Role[Column]]:
        return [Role("cov", self.columns)]

    def ways(self, layout: Layout) -> list[tuple[Input, ...]]:
        return [(label,) for label in layout.inputs_of("cov")]

    def test_dof(self, models: Array, own: Array) -> Array:
        return own

    def estimate(
        self, training: Training, solution: LinearSolution, scorer: Scorer, noise: Array
    ) -> Sandwich:
        labels, n_groups = training.layout.inputs_of("cov"), len(solution.status)
        ways = [way for i in range(len(labels)) for way in combinations(labels, i + 1)]
        leverage = solution.absorbed is not None
        batches = training.map(partial(_cluster_sums, ways, n_groups > 1, leverage, scorer))
        totals = reduce(lambda total, more: list(map(_added, total, more)), batches)
        nested = 0 if solution.absorbed is None else solution.absorbed.nested
        correction = (solution.counts.used - 1) / (solution.residual_dof + nested)
        meats, counts, leverages = [], [], []
        for keys, (sizes, sums) in totals:
            clusters = Partition.whole(keys.height)
            if n_groups != 1:
                owner = keys[:, 0].to_numpy() if n_groups else np.zeros(0, np.intp)
                clusters = Partition.from_codes(owner, n_groups)
            count = clusters.count(sizes > 0) * ~np.isnan(solution.rss)
            scale = correction * ratio(count, count - 1.0)
            scores = np.ascontiguousarray(sums.T[int(leverage) :])
            meats.append(products(clusters, scores) * scale[:, None, None])
            counts.append(count)
            leverages += [clusters.reduce(np.maximum, sums[:, 0], 0)] if leverage else []
        signed = [own if len(way) % 2 else -own for way, own in zip(ways, meats, strict=True)]
        meat = np.sum(signed, axis=0)
        blind = np.zeros_like(meat) if may_be_singular(meat, solution.rank, noise).any() else None
        for label, own in zip(labels, meats, strict=False):
            if may_be_singular(own, solution.rank, noise).any():
                moments = training.reduce(partial(_mark_moments, label, scorer))
                blind = blind_directions(moments, own, noise) + (0 if blind is None else blind)
        fewest = np.min(counts, axis=0)
        dof = np.where((fewest > 1) & (correction > 0), fewest - 1, np.nan)
        return Sandwich(meat, dof, fewest, blind, np.max(leverages, axis=0) if leverage else None)


def _cluster_sums(
    ways: Sequence[Sequence[Input]], grouped: bool, leverage: bool, scorer: Scorer, view: View
) -> list[_Clusters]:
    """For each way of clustering: the clusters, their counts, any leverage and summed scores."""
    rows = (view := view.compact()).rows

    def columns(span: slice) -> list[Array]:
        scores = scorer(*piece_of(rows, view.groups, span))
        return [*([scores.leverage()] if leverage else []), *scores.values()]

    levels = [view.levels(way, grouped) for way in ways]
    sums = sums_by([(clusters.codes, keys.height) for keys, clusters in levels], columns)
    return [
        (keys, (clusters.sizes.copy(), own.T))
        for (keys, clusters), own in zip(levels, sums, strict=True)
    ]


def _added(total: _Clusters, more: _Clusters) -> _Clusters:
    return absorb(*total, *more)


def _mark_moments(label: Input, scorer: Scorer, view: View) -> tuple[Array, Array]:
    scores = scorer((view := view.compact()).rows, view.groups)
    hashes = mixed(view.read(label).hash().to_numpy())
    return mark_moments(view.rows.partition, scores.weighted_rows(), hashes)


@dataclass(frozen=True, eq=False)
class Hac(Covariance):
    """Newey and West's estimator. It holds the rows in memory, to put them in order.

    Rows with one time are one period, and their scores are summed, after Driscoll and Kraay.
    That is done for each unit of a panel, if `within` names them.
    """

    name = "hac"
    lags: int = option(whole, 0)
    order_by: Column | None = option(as_column, default=None)
    within: Column | None = option(as_column, default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.within is not None and self.order_by is None:
            raise ValueError("regr.hac needs `order_by` with `within`, to count the periods")

    def __str__(self) -> str:
        return f"hac, {self.lags} lags" + " within units" * (self.within is not None)

    def roles(self) -> list[Role[Column]]:
        given = {"order_by": self.order_by, "within": self.within}
        return [Role(name, (column,)) for name, column in given.items() if column is not None]

    def ways(self, layout: Layout) -> list[tuple[Input, ...]]:
        return [tuple(own for role in self.roles() for own in layout.inputs_of(role.name))]

    def test_dof(self, models: Array, own: Array) -> Array:
        return np.minimum(models, own)  # only periods of several rows limit it

    def estimate(
        self, training: Training, solution: LinearSolution, scorer: Scorer, noise: Array
    ) -> Sandwich:
        view = training.whole().compact()
        rows, groups = view.rows, view.rows.partition
        order, clock = self._clock(training, view)
        rows = rows if order is None else rows.taken(groups, order)
        firsts, periods, sums = runs_of(clock)[0], groups, scorer(rows, view.groups).values()
        if len(firsts) < len(clock):
            periods = Partition(np.bincount(groups.codes[firsts], minlength=groups.n_groups))
            sums = np.add.reduceat(sums, firsts, axis=1)
        meat, blind = newey_west(periods, sums, clock[firsts], self.lags, len(clock)), None
        if may_be_singular(meat, solution.rank, noise).any():
            weighted = scorer(rows, view.groups).weighted_rows()
            moments = mark_moments(groups, weighted, mixed(clock.astype(np.uint64)))
            blind = blind_directions(moments, meat, noise)
        dof = np.where(periods.sizes < groups.sizes, periods.sizes - 1.0, np.inf)
        left = solution.residual_dof
        return Sandwich(meat, np.where((dof > 0) & (left > 0), dof, np.nan), blind=blind)

    def _clock(self, training: Training, view: View) -> tuple[Array | None, Array]:
        """The order of the rows, and the number of their periods in that order.

        The numbers jump by more than the rows from one group or unit to the next.
        """
        series, layout = view.rows.partition, training.layout
        order, periods = None, np.arange(series.n_rows)
        if layout.order is not None:
            timeline = Timeline.of(series, view.read(layout.order))
            order = timeline.partition.order
            if timeline.ties is not None:
                periods = (timeline.ties[0] == periods).cumsum()
        owner = series.codes
        if units := layout.inputs_of("within"):
            owner = view.levels(units, training.keys.height > 1)[1].codes
            owner = owner if order is None else owner[order]
            turn = np.argsort(owner, kind="stable")
            order, owner, periods = (
                turn if order is None else order[turn],
                owner[turn],
                periods[turn],
            )
        return order, periods + owner * np.int64(2 * series.n_rows + 1)


def as_cov(name: str, cov: object) -> Covariance | None:
    """The estimator that `cov` names; None for the classical one."""
    if isinstance(cov, Covariance):
        return cov
    text = cov.lower() if isinstance(cov, str) else ""
    if text in ("hc0", "hc1", "hc2", "hc3"):
        return Heteroskedastic(int(text[-1]))
    if text != "classical":
        raise ValueError(
            f"`{name}` must be 'classical', 'hc0' to 'hc3', regr.cluster(...) or regr.hac(...), "
            f"not {cov!r}"
        )
    return None
