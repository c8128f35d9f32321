"""Directions that only one row, period or cluster has, such as the treatment of a single unit.

That part of the data cannot show its own variance. Absorbing spreads the direction over the other
parts, so the sandwich cannot tell. It is found as what cannot be estimated without the part.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Input
from polars_regr.frame.keys import key_table, look_up
from polars_regr.inference.estimate import Whitening
from polars_regr.linalg.arrays import Array, norms, ratio
from polars_regr.linalg.hashing import mixed, row_hashes
from polars_regr.linalg.solution import Sandwich
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.triangles import diagonal
from polars_regr.passes.batch import View
from polars_regr.passes.effect_levels import Levels, codes_of, demeaned, owners_of
from polars_regr.passes.prepared import Prepared
from polars_regr.passes.totals import absorb
from polars_regr.passes.within import summary_of

# The columns whose labels make the parts. Without any, each row is a part.
Way: TypeAlias = Sequence[Input]

# A part with less leverage is not tried: most of any direction lies in the others.
_SUSPECT = 1 / 3
# A share of a direction that counts as none.
_NONE = 1e-10
_RANK = "rank of suspect"


def may_be_lone(sandwich: Sandwich) -> bool:
    """Where no cluster comes near being a suspect, the pass that looks for them is spared."""
    return sandwich.leverage is None or not (sandwich.leverage < _SUSPECT / 2).all()


@dataclass(frozen=True, eq=False)
class LoneTerms:
    """`rows` have this `summary`. They are the `raw` ones without the effects of any `levels`."""

    raw: Prepared
    rows: Prepared
    summary: Summary
    levels: Levels | None

    def marked(self, sandwich: Sandwich, ways: Sequence[Way], variables: Array) -> Sandwich:
        """The sandwich of some `variables`, blind in their lone directions."""
        if not (found := self.directions(ways, variables)).any():
            return sandwich
        return replace(sandwich, blind=found if sandwich.blind is None else found + sandwich.blind)

    def directions(self, ways: Sequence[Way], variables: Array) -> Array:
        """The projection `(G, r, r)` on them, among orthonormal `variables` of the terms."""
        variables = np.nan_to_num(variables, posinf=0, neginf=0)
        found = np.zeros((len(variables), variables.shape[2], variables.shape[2]))
        for way in ways if variables.any() else ():
            if not self._suspects(way, variables).height:
                continue
            # Terms that are zero outside one part can be many, and need no trial.
            known = self._confined(way, variables)
            suspects = self._suspects(way, variables - variables @ known)
            found = _projection(found + known + self._tried(way, suspects, variables))
        return found

    def _whitening(self, variables: Array) -> Whitening:
        means = self.summary.shift, self.summary.offset
        shift, offset = (own[:, :-1] * self.rows.intercept for own in means)
        return Whitening(variables, shift, offset, None)

    def _root(self, summary: Summary) -> Array:
        root = summary.r if self.rows.intercept else summary.uncentred()
        return np.nan_to_num(root, posinf=0, neginf=0)

    def _suspects(self, way: Way, variables: Array) -> pl.DataFrame:
        """The keys of the parts that have much leverage, group by group."""
        task = partial(_leverages, way, len(variables) > 1, self._whitening(variables))
        keys, sums = reduce(lambda total, more: absorb(*total, *more), self.rows.map(task))
        keys = keys.filter(sums > _SUSPECT).unique()
        return keys.sort(keys.columns)

    def _confined(self, way: Way, variables: Array) -> Array:
        terms = self._root(self.summary)[:, :, :-1]
        parts = ratio((terms @ variables).mT @ terms, norms(terms)[:, None])
        lone = self.raw.reduce(partial(_Support.of, way)).is_lone()
        parts *= (lone & (norms(parts) > 1 - _NONE))[:, None]
        return parts @ np.linalg.pinv(parts, 1e-8)

    def _tried(self, way: Way, suspects: pl.DataFrame, variables: Array) -> Array:
        """Leave out half of each group's suspects, and then halves of any half that is missed."""
        n_groups, _, size = variables.shape
        found, owners = np.zeros((n_groups, size, size)), owners_of(suspects, n_groups)
        if not len(owners):
            return found
        counts = np.bincount(owners, minlength=n_groups)
        ranks = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        rows = self.rows.then(partial(_ranked, way, n_groups > 1, suspects, ranks))
        trials = [(range(counts.max()), np.eye(size) * (norms(variables) > 0)[:, None])]
        while trials:
            span, space = trials.pop()
            for half in filter(None, (span[: len(span) // 2], span[len(span) // 2 :])):
                own = space * (counts > half.start)[:, None, None]
                if not own.any():
                    continue
                own = own @ self._missed(rows, half, variables @ own)
                if len(half) == 1:
                    found += own @ own.mT
                else:
                    trials.append((half, own))
        return found

    def _missed(self, rows: Prepared, ranks: range, variables: Array) -> Array:
        """Orthonormal combinations of the variables that vanish without those suspects."""
        (n_groups, _, size), used = variables.shape, norms(variables) > 0
        tried = used.sum(axis=1) > 0
        rows = rows.then(partial(_left, ranks, tried, self._whitening(variables)))
        if self.levels is not None:
            centres = np.zeros((n_groups, size))
            dummies, sums = self.levels.tally(rows)
            values, _ = dummies.solve(sums, np.ones((size, n_groups)))
            rows = rows.then(partial(demeaned, centres, values))
        root = self._root(rows.reduce(summary_of))
        products = root.mT @ root
        diagonal(products)[~used] = 1
        squares, axes = np.linalg.eigh(products)
        missed = squares < _NONE
        return (axes * missed[:, None])[:, :, missed.any(axis=0)]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Support(Stack):
    """The highest hash and negated hash `(G, p, 2)` of the parts in which a term is not zero."""

    highest: Array

    @classmethod
    def of(cls, way: Way, view: View) -> "_Support":
        groups, hashes = view.rows.partition, _hashes(way, view)
        highest = np.zeros((groups.n_groups, view.rows.n_terms, 2), np.uint64)
        for j, term in enumerate(view.rows.terms()):
            for side, values in enumerate((hashes, ~hashes)):
                highest[:, j, side] = groups.reduce(np.maximum, values * (term != 0), 0)
        return cls(highest)

    def merge(self, other: "_Support") -> "_Support":
        return _Support(np.maximum(self.highest, other.highest))

    def is_lone(self) -> Array:
        return self.highest[..., 0] == ~self.highest[..., 1]  # type: ignore[no-any-return]


def _hashes(way: Way, view: View) -> Array:
    """Of each row's part. Rows that are alike in every column have one residual, and are one."""
    if not way:
        return row_hashes([*view.rows.terms(), view.rows.target, *codes_of(view.rows)], 0)
    return reduce(lambda a, b: mixed(a) + b, (view.read(own).hash().to_numpy() for own in way))


def _labels(way: Way, grouped: bool, view: View) -> pl.DataFrame:
    if way:
        return view.labels(way, grouped)
    return key_table([*view.labels((), grouped), pl.Series(_hashes(way, view))])


def _leverages(
    way: Way, grouped: bool, whitening: Whitening, view: View
) -> tuple[pl.DataFrame, Array]:
    """The parts and their leverages. Of single rows, only the suspects are listed."""
    rows, weights = whitening.of_rows(view.rows, view.groups), view.rows.weights
    leverage = np.einsum("rn,rn->n", rows, rows)
    leverage = leverage if weights is None else leverage * weights
    if way:
        keys, parts = view.levels(way, grouped)
        return keys, parts.sums([leverage])[:, 0]
    high = leverage > _SUSPECT
    keys = _labels(way, grouped, view.without(~high)).unique()
    return keys, np.ones(keys.height)


def _ranked(way: Way, grouped: bool, suspects: pl.DataFrame, ranks: Array, view: View) -> View:
    found = np.append(ranks, -1)[look_up(suspects, _labels(way, grouped, view))]
    return view.with_rows(extras={**view.rows.extras, _RANK: found})


def _left(ranks: range, tried: Array, whitening: Whitening, view: View) -> View:
    """The variables as the columns of the `tried` groups, without the suspects of some ranks."""
    own = view.rows.extras[_RANK]
    view = view.without((own >= ranks.start) & (own < ranks.stop) | ~tried[view.owners()])
    *inputs, target = whitening.of_rows(view.rows, view.groups)
    return view.with_rows(inputs=inputs, target=target, expand=None)


def _projection(products: Array) -> Array:
    """On the directions that some projections, added up, have."""
    squares, axes = np.linalg.eigh(products)
    axes = axes * (squares > 1e-8)[:, None]
    return axes @ axes.mT  # type: ignore[no-any-return]
