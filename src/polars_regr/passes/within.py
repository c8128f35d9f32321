"""The step that takes fixed effects out of every column, which all models with them share.

One pass sums by level, and the effects are solved from the sums. The next subtracts them, and
summarises what is left.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polars_regr.frame.inputs import Input
from polars_regr.frame.keys import sorted_order
from polars_regr.inference.goodness import total_squares
from polars_regr.linalg.accumulate import accumulate
from polars_regr.linalg.arrays import Array, norms
from polars_regr.linalg.connections import without_singletons
from polars_regr.linalg.dummies import Dummies, Leverage
from polars_regr.linalg.rank import Echelon
from polars_regr.linalg.solution import Absorbed, Effect
from polars_regr.linalg.status import Status, marked, status_of_rows
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.triangles import diagonal
from polars_regr.passes.batch import View
from polars_regr.passes.effect_levels import Levels, codes_of, demeaned, summed_over
from polars_regr.passes.prepared import Prepared

# A column of which a smaller share is left is absorbed once more, to take out the solver's error.
_LITTLE_LEFT = 1e-3
# A smaller share of a column may be nothing but that error.
_DOUBTFUL = 1e-8


@dataclass(frozen=True, eq=False)
class Within:
    """Rows without their effects and without singletons, and their summary.

    `values` and `marks` are as in `Effect`, and `counts` has each level's rows that are left.
    """

    levels: Levels
    dummies: Dummies
    rows: Prepared
    summary: Summary
    status: Array
    centres: Array
    values: Sequence[Array]
    marks: Sequence[Array]
    counts: Sequence[Array]
    singletons: Array
    total_squares: Array

    @classmethod
    def of(
        cls,
        levels: Levels,
        raw: Summary,
        like: "Within | None" = None,
        guess: Sequence[Array] | None = None,
    ) -> "Within":
        """`raw` is the summary of the levels' rows.

        They may be `like` others but for weights, and there may be a `guess` at the values.
        """
        rows, sizes = levels.rows, np.nan_to_num(norms(raw.r).T)
        # A mean that is small beside the spread costs no digits.
        centres = np.where(np.abs(raw.mean) > 4 * raw.spread, raw.mean, 0)
        dummies, sums = levels.tally(rows, centres)
        if like is None:
            values, marks, done = _solved(dummies, sums, sizes, raw.weight)
            del sums
            counts = _counts(levels, dummies, raw)
        else:
            dummies, marks, counts = dummies.like(like.dummies), like.marks, like.counts
            values, done = dummies.solve(sums, sizes, guess)

        gone = [(left == 0) & (own > 0) for left, own in zip(counts, dummies.weights, strict=True)]
        alone = partial(without_levels, gone) if any(map(np.any, gone)) else None
        company = rows if alone is None else rows.then(alone).then(_keeping_target)
        for again in (True, False):
            fitted = company.then(partial(demeaned, centres, values))
            summary, whole = fitted.reduce(_summaries)
            if not (again and _has_little_left(summary, sizes.T)):
                break
            every = fitted if alone is None else rows.then(partial(demeaned, centres, values))
            more, also = _refined(levels, dummies, every, summary, _DOUBTFUL * sizes.T)
            values, done = [a + b for a, b in zip(values, more, strict=True)], done & also
        singletons = raw.counts.used - summary.counts.used
        summary = replace(summary, counts=replace(raw.counts, used=summary.counts.used))
        status = marked(
            status_of_rows(summary.counts, rows.min_samples), ~done, Status.NOT_CONVERGED
        )
        status = marked(status, overflowed(raw), Status.NON_FINITE)
        given = levels, dummies, fitted, summary, status, centres, values, marks, counts
        return cls(*given, singletons, total_squares(whole or raw, centred=True))

    def with_singletons(self) -> Prepared:
        if not self.singletons.any():
            return self.rows
        return self.levels.rows.then(partial(demeaned, self.centres, self.values))

    def after(self, first: "Within") -> "Within":
        """The effects of the terms as they were, if ours are those that `first` left."""
        terms = np.arange(self.centres.shape[1]) < self.centres.shape[1] - 1
        values = [a + b * terms[:, None] for a, b in zip(self.values, first.values, strict=True)]
        centres = self.centres + first.centres * terms
        return replace(self, values=values, centres=centres, dummies=first.dummies)

    def absorbed(self, columns: list[int] | slice = slice(None)) -> Absorbed:
        """What a fit keeps, of the `columns` that are its terms and target."""
        dof = self.dummies.rank(self.marks) - self.singletons
        effects = {
            place: Effect(keys, values[columns], marks)
            for place, keys, values, marks in zip(
                self.levels.order, self.levels.keys, self._normalised(), self.marks, strict=True
            )
        }
        return Absorbed(
            effects=tuple(effects[place] for place in range(len(effects))),
            places=np.arange(len(dof)),
            centres=self.centres[:, columns],
            dof=dof,
            nested=self._nested(dof),
            singletons=self.singletons,
            total_squares=self.total_squares,
        )

    def _normalised(self) -> list[Array]:
        """The values, with those of later effects at zero in their first level, as dummies are.

        That holds in each component of the two largest. A level without rows has NaN.
        """
        dummies, order, values = self.dummies, self.levels.order, list(self.values)
        live = [own > 0 for own in dummies.weights]

        def move(source: int, sink: int, parts: Sequence[Array]) -> None:
            first = np.zeros(max(own.max(initial=0) for own in parts) + 1, np.intp)
            levels = sorted_order(self.levels.keys[source])[::-1]
            levels = levels[live[source][levels]]
            first[parts[source][levels]] = levels
            if len(levels):
                shift = values[source][:, first]
                for effect, sign in ((source, -1), (sink, 1)):
                    own = sign * (shift if len(first) == 1 else shift.take(parts[effect], axis=1))
                    values[effect] = values[effect] + own

        if len(values) > 1:
            move(int(order[1] > order[0]), int(order[1] < order[0]), dummies.components)
        for effect, place in enumerate(order):
            if place and (effect > 1 or min(order[:2]) == place):
                move(effect, order.index(0), dummies.owners)
        return [
            v if own.all() else np.where(own, v, np.nan)
            for v, own in zip(values, live, strict=True)
        ]

    def _nested(self, dof: Array) -> Array:
        """How many of `dof` a cluster's correction leaves out: those of effects that it holds."""
        levels, dummies = self.levels, self.dummies
        clusters = self.rows.layout.inputs_of("cov")
        counted, any_nested = np.ones_like(dof), np.zeros(len(dof), bool)
        for effect, columns in enumerate(levels.effects if clusters else ()):
            own = {(source.column, source.path) for source in columns}
            nested = np.full(len(dof), any((c.column, c.path) in own for c in clusters))
            for cluster in clusters:
                if not nested.all():
                    nested |= dummies.count(effect, self._straddling(effect, cluster)) == 0
            counted += ~nested * (dummies.count(effect, self.counts[effect] > 0) - 1)
            any_nested |= nested
        return np.where(any_nested, np.maximum(dof - counted, 0), 0)

    def _straddling(self, effect: int, cluster: Input) -> Array:
        """Levels that lie in several clusters: at least one in each group that has any."""
        task = partial(_clusters_of_levels, effect, len(self.counts[effect]), cluster)
        seen, mixed = np.zeros(len(self.counts[effect]), np.uint64), False
        if (sample := self.rows.sample()) is not None and (found := task(sample)[1]).any():
            return found
        for more, more_mixed in self.rows.map(task):
            mixed = mixed | more_mixed | ((seen != more) & (seen > 0) & (more > 0))
            seen = np.maximum(seen, more)
            if self.dummies.count(effect, np.asarray(mixed)).all():
                break
        return np.asarray(mixed)

    def with_leverage(self) -> Prepared:
        """The rows, each with the leverage that its effects give it at unit weight."""
        return self.rows.then(partial(_with_leverage, self.dummies.leverage()))


def overflowed(summary: Summary) -> Array:
    return ~np.isfinite(norms(summary.r).sum(axis=1) + summary.weight)  # type: ignore[no-any-return]


def sound_rows(rows: Prepared, raw: Summary) -> Prepared:
    """Without the groups whose values overflow, which would spoil the solver for the others."""
    lost = overflowed(raw)
    return rows.then(partial(_without_groups, lost)) if lost.any() else rows


def _without_groups(lost: Array, view: View) -> View:
    return view.without(lost[view.owners()])


def summary_of(view: View) -> Summary:
    return accumulate(view.rows)


def _keeping_target(view: View) -> View:
    return view.with_rows(extras={**view.rows.extras, "target": view.rows.target})


def _summaries(view: View) -> tuple[Summary, Summary | None]:
    """That of the rows, and of any target that they have kept."""
    if (target := view.rows.extras.get("target")) is None:
        return summary_of(view), None
    return summary_of(view), summary_of(view.with_rows(inputs=[], target=target))


def _solved(
    dummies: Dummies, sums: Sequence[Array], sizes: Array, weight: Array
) -> tuple[list[Array], Sequence[Array], Array]:
    """The effects' values and marks, and which groups have converged."""
    marks: list[Array] = [np.zeros(len(own)) for own in dummies.weights]
    if len(sums) < 3:
        values, done = dummies.solve(sums, sizes)
    else:
        more, given = dummies.probes(1)
        sums = [np.vstack(both) for both in zip(sums, more, strict=True)]
        found, done = dummies.solve(sums, np.vstack([sizes, np.sqrt(np.nan_to_num(weight))]))
        values = [own[:-1] for own in found]
        marks = [start[0] - own[-1] for start, own in zip(given, found, strict=True)]
    if len(sums) > 1:
        first, second = dummies.components
        marks[:2] = marks[0] + first, marks[1] - second
    return values, marks, done


def _refined(
    levels: Levels, dummies: Dummies, rows: Prepared, summary: Summary, doubt: Array
) -> tuple[list[Array], Array]:
    """The values that a solve has left in `rows`, and which groups have converged.

    Each term has an error of its own, which would hide that it depends on others. So for such a
    term, what they leave of it is solved for. `doubt` `(G, c)` is how little counts as nothing.
    """
    echelon = Echelon.of(summary.r, doubt[:, :-1], summary.counts.used)
    shares = echelon.dependencies()
    shares = np.pad(shares * ~echelon.spread(echelon.kept)[:, None], [(0, 0), (0, 1), (0, 1)])
    shares[~(np.abs(shares) * norms(summary.r)[:, :, None] > doubt[:, None])] = 0
    least = np.maximum(norms(summary.r - summary.r @ shares), doubt)
    found, done = dummies.solve(levels.sums(rows.then(partial(_less_shares, shares))), least.T)
    pairs = zip(found, dummies.owners, strict=True)
    return [np.array(_with_shares(own, shares, owner)) for own, owner in pairs], done


def _less_shares(shares: Array, view: View) -> View:
    if not shares.any():
        return view
    return view.with_rows(inputs=_with_shares(view.rows.inputs, -shares, view.owners()))


def _with_shares(columns: Sequence[Array] | Array, shares: Array, owner: Array) -> list[Array]:
    """Each column `j`, plus its group's `shares[k, j]` of each column `k`."""
    found = list(columns)
    for k, j in np.argwhere(shares.any(axis=0)):
        found[j] = found[j] + shares[:, k, j][owner] * columns[k]
    return found


def _counts(levels: Levels, dummies: Dummies, raw: Summary) -> Sequence[Array]:
    """Each level's rows that are no singletons."""
    if raw.log_weight.any() or (raw.weight != raw.counts.used).any():
        counts = levels.counts(levels.rows)
        if not any((own == 1).any() for own in counts):
            return counts
        dummies, _ = levels.tally(levels.rows.then(_unweighted))
    if any((own == 1).any() for own in dummies.weights):
        return without_singletons(dummies.weights, dummies.pairs)
    return dummies.weights


def _has_little_left(summary: Summary, sizes: Array) -> bool:
    left = np.abs(diagonal(summary.r[:, :, : summary.r.shape[1]]))
    left = np.pad(left, [(0, 0), (0, sizes.shape[1] - left.shape[1])])
    return bool((left < _LITTLE_LEFT * sizes)[summary.counts.used > 0].any())


def _unweighted(view: View) -> View:
    return view.with_rows(inputs=[], weights=None, expand=None)


def without_levels(gone: Sequence[Array], view: View) -> View:
    pairs = [both for both in zip(gone, codes_of(view.rows), strict=True) if both[0].any()]
    return view.without(summed_over(*zip(*pairs, strict=True)))


def _with_leverage(leverage: Leverage, view: View) -> View:
    return view.with_rows(extras={**view.rows.extras, "leverage": leverage.of(codes_of(view.rows))})


def _clusters_of_levels(
    effect: int, n_levels: int, cluster: Input, view: View
) -> tuple[Array, Array]:
    """A cluster of each level, as a hash or zero, and whether the level has others."""
    codes, hashes = codes_of(view.rows)[effect], np.maximum(view.read(cluster).hash().to_numpy(), 1)
    seen, mixed = np.zeros(n_levels, np.uint64), np.zeros(n_levels, bool)
    seen[codes] = hashes
    mixed[codes[seen[codes] != hashes]] = True
    return seen, mixed
