"""What a solver returns: enough to predict, and to report on each group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeVar

import numpy as np

from polars_regr.compat import cached
from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, Floats, Ints, dot, times
from polars_regr.linalg.narrowing import Narrowed
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rows import Rows, rows_per_block
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.status import Status, failed, marked
from polars_regr.linalg.summary import Counts, Summary
from polars_regr.linalg.system import Rounding, System

S = TypeVar("S", bound="LinearSolution")


@dataclass(frozen=True)
class Solution(Stack):
    """Base of every model's result. `metrics` holds the model's own per-group figures."""

    status: Annotated[Ints, "G"]
    counts: Counts
    metrics: dict[str, Array]

    def is_sound(self) -> bool:
        """Whether values that came from a file can be used safely."""
        return bool(((self.status >= 0) & (self.status < len(Status))).all())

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
    `leverage` is the most that one cluster has, where effects are absorbed.
    """

    meat: Annotated[Floats, "G r r"]
    dof: Annotated[Floats, "G"]
    n_clusters: Annotated[Ints, "G"] | None = None
    blind: Annotated[Floats, "G r r"] | None = None
    leverage: Annotated[Floats, "G"] | None = None


@dataclass(frozen=True)
class Effect:
    """The levels of one absorbed effect in all groups, in any order.

    `keys` is a table of the labels, after the group if there are several. `values` are the
    effect's part of each term, and of the target. The `marks` of a row's levels add up to zero if
    the data identifies the sum of their values.
    """

    keys: Annotated[Any, "table"]
    values: Annotated[Floats, "k L"]
    marks: Annotated[Floats, "L"]


@dataclass(frozen=True)
class Absorbed(Stack):
    """What absorbed effects took out of the columns, after their `centres`.

    The `effects` are common to all groups, and know each by its one of `places`. They use up `dof`
    degrees of freedom, of which `nested` lie within clusters. `total_squares` is the target's.
    """

    effects: tuple[Effect, ...]
    places: Annotated[Ints, "G"]
    centres: Annotated[Floats, "G k"]
    dof: Annotated[Ints, "G"]
    nested: Annotated[Ints, "G"]
    singletons: Annotated[Ints, "G"]
    total_squares: Annotated[Floats, "G"]
    separated: Annotated[Ints, "G"] | None = None  # rows that a GLM left out


@dataclass(frozen=True)
class LinearSolution(Solution):
    """Predicts `level + slopes · (terms − origin)`, in the basis in which the rows were read.

    `coefficients` `(G, q)` are in the user's terms, intercept first, NaN where unidentified.
    `dof` counts the fitted parameters, or their effective number under a penalty.
    Where effects were `absorbed`, all of this is about rows from which they have been taken.
    """

    summary: Summary
    rounding: Rounding
    intercept: bool
    level: Annotated[Floats, "G"]
    slopes: Annotated[Floats, "G p"]
    coefficients: Annotated[Floats, "G q"]
    rank: Annotated[Ints, "G"]
    dof: Annotated[Floats, "G"]
    rss: Annotated[Floats, "G"]
    sandwich: Sandwich | None = None
    absorbed: Absorbed | None = None

    @classmethod
    def of(
        cls,
        system: System,
        slopes: Array,
        status: Array,
        *,
        penalised_dof: Array | None = None,
        bias: Array | None = None,
        metrics: dict[str, Array] | None = None,
    ) -> "LinearSolution":
        """Report `slopes`.

        A penalty identifies every term, and uses up `penalised_dof` beside the intercept.
        `bias` is how far the fit lies above the target's mean at the terms' mean.
        """
        summary, intercept, active = system.summary, system.intercept, system.rounding.active
        rss, level, coefficients = system.rss(slopes), np.zeros(system.n_groups), slopes
        if intercept:
            lift = summary.offset[:, -1]
            if bias is not None:
                lift, rss = lift + bias, rss + summary.weight * bias**2
            level = summary.shift[:, -1] + (lift - dot(slopes, summary.offset[:, :-1]))
            if summary.centres is None:
                constant = level - dot(slopes, summary.shift[:, :-1])
                coefficients = np.concatenate([constant[:, None], slopes], axis=1)
            else:
                coefficients = times(system.functionals(), slopes)
                coefficients[:, 0] += summary.shift[:, -1] + lift

        status = marked(status, system.overflowed, Status.NON_FINITE)
        if penalised_dof is None and system.echelon is not None:
            expected = system.n_terms if active is None else active.sum(axis=1)
            status = marked(status, system.rank < expected, Status.RANK_DEFICIENT)
            coefficients = np.where(system.identified(), coefficients, np.nan)
        if active is not None:
            coefficients = coefficients.copy()
            coefficients[:, intercept:][~active] = np.nan
        if (lost := failed(status)).any():
            coefficients = np.where(lost[:, None], np.nan, coefficients)
            level, rss = np.where(lost, np.nan, level), np.where(lost, np.nan, rss)
        solution = cls(
            status=status,
            counts=summary.counts,
            metrics=metrics or {},
            summary=summary,
            rounding=system.rounding,
            intercept=intercept,
            level=level,
            slopes=slopes,
            coefficients=coefficients,
            rank=system.rank + intercept,
            dof=(system.rank if penalised_dof is None else penalised_dof) + float(intercept),
            rss=rss,
        )
        vars(solution)["system"] = system
        return solution

    def extended(self, kind: type[S], **more: Any) -> S:
        """The same solution as a subclass, with further or other fields."""
        return kind(**{**{name: vars(self)[name] for name in self.__dataclass_fields__}, **more})

    @property
    def origin(self) -> Array:
        return self.summary.shift[:, :-1] if self.intercept else np.zeros_like(self.slopes)

    @property
    def residual_dof(self) -> Array:
        return self.summary.residual_dof(self.dof)

    def has_constant(self) -> Array:
        """Which groups have an intercept or effects, or terms that span one."""
        if self.intercept or self.absorbed is not None:
            return np.ones(len(self.rank), bool)
        return self.system.spans_constant()

    @cached
    def system(self) -> System:
        return System(self.summary, self.rounding, self.intercept)

    def predict(self, rows: Rows, groups: Array) -> Array:
        level = self.level[groups]
        read, slopes, origin = rows, self.slopes[groups], self.origin[groups]
        if (narrowed := Narrowed.of(rows)) is not None:
            read, slopes, origin = narrowed.rows, narrowed.picked(slopes), narrowed.picked(origin)
        slopes, origin = np.ascontiguousarray(slopes.T), np.ascontiguousarray(origin.T)
        predictions = np.empty(rows.partition.n_rows)
        codes = None if len(groups) == 1 else rows.partition.codes

        def fill(span: slice) -> None:
            owner = None if codes is None else codes[span].astype(np.intp, copy=False)
            predictions[span] = combine(read.terms(span), level, slopes, origin, owner)

        width = 1 if read.expand is None else read.n_terms
        threads.run(fill, threads.spans(len(predictions), 2 * rows_per_block(width)))
        if (self.status[groups] == Status.RANK_DEFICIENT).any():
            self._blank_unidentified(rows, groups, predictions)
        return predictions

    def _blank_unidentified(self, rows: Rows, groups: Array, predictions: Array) -> None:
        local = np.flatnonzero(self.status[groups] == Status.RANK_DEFICIENT)
        at = groups[local]
        chosen = stacks.take(replace(self, summary=self.summary.trimmed(at)), at)
        with np.errstate(all="ignore"):
            echelon = chosen.system.echelon
        assert echelon is not None
        mean = chosen.summary.mean[:, :-1] * self.intercept
        partition: Partition = rows.partition
        slabs = partition.slabs(max(2048, rows.n_terms), local)

        def check(picked: Array) -> None:
            block = rows.load(slabs.groups[picked], slabs.starts[picked], slabs.sizes[picked])
            owner = np.searchsorted(local, block.groups)
            points = block.terms.transpose(1, 2, 0) - mean[owner, None]
            known = stacks.take(echelon, owner).identifies(
                points, 1 / chosen.summary.weight[owner, None]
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
