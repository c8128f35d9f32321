"""What a solver returns: enough to predict, and to report on each group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array, dot, times
from polars_regr.core.factor import Counts, Factor
from polars_regr.core.partition import Partition
from polars_regr.core.rows import Rows, rows_per_block
from polars_regr.core.stacks import Stack
from polars_regr.core.status import Status, failed, marked
from polars_regr.core.system import System, Terms


@dataclass(frozen=True)
class Solution(Stack):
    """Base of every model's result. `metrics` holds the model's own per-group figures."""

    status: Array
    counts: Counts
    metrics: dict[str, Array]

    def predict(self, rows: Rows, groups: Array) -> Array:
        """A prediction for every row, NaN where there is none.

        `groups` gives the position here of each group of `rows`. The rows' target is not used.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Sandwich(Stack):
    """A robust covariance of whitened points `(G, r, r)`, and the degrees of freedom it has.

    `blind` `(G, r, r)` projects on the directions whose variance `meat` cannot show, because one
    row or one cluster decides them. It is None where `meat` is plainly positive definite.
    """

    meat: Array
    dof: Array
    n_clusters: Array | None = None
    blind: Array | None = None


@dataclass(frozen=True)
class LinearSolution(Solution):
    """Predicts `level + slopes · (terms − origin)`, in the basis in which the rows were read.

    `coefficients` `(G, q)` are in the user's terms, intercept first, NaN where unidentified.
    `dof` counts the fitted parameters, or their effective number under a penalty.
    """

    factor: Factor
    terms: Terms
    intercept: bool
    level: Array
    slopes: Array
    coefficients: Array
    rank: Array
    dof: Array
    rss: Array
    sandwich: Sandwich | None = None

    @classmethod
    def of(
        cls,
        system: System,
        slopes: Array,
        status: Array,
        *,
        dof: Array | None = None,
        bias: Array | None = None,
        metrics: dict[str, Array] | None = None,
    ) -> "LinearSolution":
        """Report `slopes`.

        A penalised fit gives `dof`, without the intercept, and is never rank-deficient.
        `bias` is how far the fit lies above the target's mean at the terms' mean.
        """
        factor, intercept, active = system.factor, system.intercept, system.terms.active
        rss, level, coefficients = system.rss(slopes), np.zeros(system.n_groups), slopes
        if intercept:
            lift = factor.offset[:, -1]
            if bias is not None:
                lift, rss = lift + bias, rss + factor.weight * bias**2
            level = factor.shift[:, -1] + (lift - dot(slopes, factor.offset[:, :-1]))
            if factor.centres is None:
                constant = level - dot(slopes, factor.shift[:, :-1])
                coefficients = np.concatenate([constant[:, None], slopes], axis=1)
            else:
                coefficients = times(system.functionals(), slopes)
                coefficients[:, 0] += factor.shift[:, -1] + lift

        status = marked(status, system.overflowed, Status.NON_FINITE)
        if dof is None and system.echelon is not None:
            expected = system.n_terms if active is None else active.sum(axis=1)
            status = marked(status, system.rank < expected, Status.RANK_DEFICIENT)
            coefficients = np.where(system.identified(), coefficients, np.nan)
        if active is not None:
            coefficients = coefficients.copy()
            coefficients[:, intercept:][~active] = np.nan
        if (lost := failed(status)).any():
            coefficients = np.where(lost[:, None], np.nan, coefficients)
            level, rss = np.where(lost, np.nan, level), np.where(lost, np.nan, rss)
        return cls(
            status=status,
            counts=factor.counts,
            metrics=metrics or {},
            factor=factor,
            terms=system.terms,
            intercept=intercept,
            level=level,
            slopes=slopes,
            coefficients=coefficients,
            rank=system.rank + intercept,
            dof=(system.rank if dof is None else dof) + float(intercept),
            rss=rss,
        )

    @property
    def origin(self) -> Array:
        return self.factor.shift[:, :-1] if self.intercept else np.zeros_like(self.slopes)

    def has_constant(self) -> Array:
        """Which groups have an intercept, or terms that span one."""
        if self.intercept:
            return np.ones(len(self.rank), bool)
        return self.system().spans_constant()

    def system(self) -> System:
        return System(self.factor, self.terms, self.intercept)

    def predict(self, rows: Rows, groups: Array) -> Array:
        level = self.level[groups]
        slopes, origin = (np.ascontiguousarray(a[groups].T) for a in (self.slopes, self.origin))
        predictions = np.empty(rows.partition.n_rows)
        codes = None if len(groups) == 1 else rows.partition.codes

        def fill(span: slice) -> None:
            owner = None if codes is None else codes[span].astype(np.intp, copy=False)
            predictions[span] = combine(rows.terms(span), level, slopes, origin, owner)

        width = 1 if rows.expand is None else rows.n_terms
        threads.run(fill, threads.spans(len(predictions), 2 * rows_per_block(width)))
        if (self.status[groups] == Status.RANK_DEFICIENT).any():
            self._blank_unidentified(rows, groups, predictions)
        return predictions

    def _blank_unidentified(self, rows: Rows, groups: Array, predictions: Array) -> None:
        local = np.flatnonzero(self.status[groups] == Status.RANK_DEFICIENT)
        chosen = stacks.take(self, groups[local])
        with np.errstate(all="ignore"):
            echelon = chosen.system().echelon
        assert echelon is not None
        mean = chosen.factor.mean[:, :-1] * self.intercept
        partition: Partition = rows.partition
        slabs = partition.slabs(max(2048, rows.n_terms), local)

        def check(picked: Array) -> None:
            block = rows.load(slabs.groups[picked], slabs.starts[picked], slabs.sizes[picked])
            owner = np.searchsorted(local, block.groups)
            points = block.terms.transpose(1, 2, 0) - mean[owner, None]
            known = stacks.take(echelon, owner).identifies(
                points, 1 / chosen.factor.weight[owner, None]
            )
            predictions[block.positions()[~known]] = np.nan

        threads.run(check, slabs.blocks(rows_per_block(rows.n_terms), partition.order))


def combine(
    terms: Sequence[Array] | Array, level: Array, slopes: Array, origin: Array, owner: Array | None
) -> Array:
    """`level + slopes · (terms − origin)` for each row's group; `slopes` and `origin` are `(p, G)`.

    `owner` broadcasts against each term. None stands for the only group.
    """

    def of(values: Array) -> Array:
        return values if owner is None else values.take(owner, mode="wrap")

    total: Array | None = None
    for term, slope, start in zip(terms, slopes, origin, strict=True):
        part = term - of(start)
        part *= of(slope)
        total = part if total is None else np.add(total, part, out=total)
    return of(level) if total is None else np.add(total, of(level), out=total)
