"""Checks of a linear fit: of its terms from the summary, and of its residuals from one pass."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from polars_regr.inference.estimate import wald_test
from polars_regr.linalg import threads
from polars_regr.linalg.accumulate import accumulate
from polars_regr.linalg.arrays import EPS, Array, dot, norms, ratio, times
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rank import QR_NOISE
from polars_regr.linalg.rows import Rows, rows_per_block
from polars_regr.linalg.solution import LinearSolution, combine
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.system import Rounding, System
from polars_regr.linalg.triangles import diagonal, solve_definite

# Statistics and p-values `(G,)`.
Check: TypeAlias = tuple[Array, Array]

_POWERS = 2  # of the fitted values, in RESET: the square and the cube


def collinearity(system: System) -> tuple[Array, Array]:
    """Each term's variance inflation `(G, p)`, and Belsley's condition number.

    Both are of the terms as reported, and NaN where they would be infinite.
    """
    summary, lead = system.summary, int(system.intercept)
    x, mean = system.x, summary.mean[:, None, :-1]
    if (centres := summary.centres) is not None:
        x, mean = centres.moved(x, 0.0, centres.values), centres.moved(mean, 1.0, centres.values)
    points = system.functionals()[:, lead:] @ system.inverse_root()
    inflation = norms(x) ** 2 * np.vecdot(points, points)
    inflation[~system.identified()[:, lead:]] = np.nan

    if system.intercept:
        x = np.pad(x, [(0, 0), (1, 0), (1, 0)])
        x[:, 0, 0], x[:, :1, 1:] = 1, mean
        x[:, 0] *= np.sqrt(summary.weight)[:, None]
    active = system.rounding.active
    count = np.full(system.n_groups, system.n_terms) if active is None else active.sum(axis=1)
    regular = (system.rank == count) & (count + lead > 0) & np.isfinite(x).all(axis=(1, 2))
    condition, x = np.full(system.n_groups, np.nan), x[regular]
    if len(x):
        sizes = np.linalg.svd(ratio(x, norms(x)[:, None]), compute_uv=False)
        condition[regular] = sizes[:, 0] / sizes[np.arange(len(x)), count[regular] + lead - 1]
    return inflation, condition


@dataclass(frozen=True)
class Moments(Stack):
    """Of a series `u`: its ends, `Σ (Δu)²`, and `Σ u⁰` to `Σ u⁴`. Merging appends another."""

    first: Array
    last: Array
    steps: Array
    powers: Array

    @classmethod
    def of(cls, groups: Partition, values: Array, squares: Array) -> "Moments":
        """The values lie group by group."""
        filled = groups.sizes > 0
        starts, ends = groups.starts[filled], np.zeros((2, groups.n_groups))
        ends[:, filled] = values[starts], values[starts + groups.sizes[filled] - 1]

        def total(power: int) -> Array:
            if power:
                low = values if power % 2 else squares
                return groups.reduce(np.add, low * squares if power > 2 else low, 0.0)
            steps = np.empty(len(values))
            np.subtract(values[1:], values[:-1], out=steps[1:])
            steps[starts] = 0
            return groups.reduce(np.add, np.square(steps, out=steps), 0.0)

        steps, *sums = threads.run(total, range(5))
        return cls(ends[0], ends[1], steps, np.column_stack([groups.sizes, *sums]))

    def merge(self, other: "Moments") -> "Moments":
        before, after = self.powers[:, 0] > 0, other.powers[:, 0] > 0
        return Moments(
            np.where(before, self.first, other.first),
            np.where(after, other.last, self.last),
            self.steps + other.steps + before * after * (other.first - self.last) ** 2,
            self.powers + other.powers,
        )

    def durbin_watson(self) -> Check:
        return self.steps / self.powers[:, 2], np.full(len(self.steps), np.nan)

    def jarque_bera(self) -> Check:
        count = self.powers[:, 0]
        mean, second, third, fourth = self.powers.T[1:] / count
        variance = second - mean**2
        skew = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
        kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
        statistic = count / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4)
        statistic[variance < 1e-5 * second] = np.nan  # the sums have cancelled
        return statistic, np.exp(-statistic / 2)


@dataclass(frozen=True)
class Scaling(Stack):
    """Takes terms to fitted values in units of their own spread, and residuals to unit variance.

    All is zero in a group that has no residuals but rounding.
    """

    origin: Array
    slopes: Array
    level: Array
    centre: Array
    per_spread: Array
    per_sigma: Array

    @classmethod
    def of(cls, solution: LinearSolution, precision: float) -> "Scaling":
        """`precision` is the target's relative rounding error."""
        summary, constant = solution.summary, solution.has_constant()
        size = np.hypot(summary.mean[:, -1], summary.spread[:, -1])
        noise = (precision + QR_NOISE) * size + dot(
            np.abs(solution.slopes), solution.rounding.noise
        )
        sound = solution.rss > summary.weight * noise**2
        sound &= solution.residual_dof > 0
        explained = times(summary.r[:, :, :-1], solution.slopes)
        spread = np.where(constant, np.sqrt(dot(explained, explained) / summary.weight), size)
        parts = (
            solution.origin,
            solution.slopes,
            solution.level,
            summary.mean[:, -1] * constant,
            ratio(np.ones(1), spread * (spread > QR_NOISE * size)),
            np.sqrt(solution.residual_dof / solution.rss),
        )
        return cls(*(np.where(sound, part.T, 0).T for part in parts))


@dataclass(frozen=True)
class ResidualSums(Stack):
    """What the checks need of the residuals `r`, and of `u = √w·r`.

    `curved` summarises `[terms, powers of the fitted values, r]`, and perhaps `u²`. Otherwise
    `unweighted` has `[terms, u²]`. `scores` has the terms and powers under weights `(w·r)²`.
    """

    moments: Moments
    curved: Summary
    unweighted: Summary | None
    scores: Summary | None

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling, robust: bool) -> "ResidualSums":
        """Of usable rows that lie group by group."""
        groups, terms, weights = rows.partition, rows.terms(), rows.weights
        slopes, origin = (np.ascontiguousarray(a.T) for a in (scaling.slopes, scaling.origin))
        square, cube, residuals, squares = np.empty((4, groups.n_rows))
        codes = None if groups.n_groups == 1 else groups.codes

        def fill(span: slice) -> None:
            owner = np.zeros(1, np.intp) if codes is None else codes[span].astype(np.intp)
            fitted = combine([term[span] for term in terms], scaling.level, slopes, origin, owner)
            np.multiply(rows.target[span] - fitted, scaling.per_sigma[owner], out=residuals[span])
            np.square(residuals[span], out=squares[span])
            fitted = (fitted - scaling.centre[owner]) * scaling.per_spread[owner]
            np.multiply(np.square(fitted, out=square[span]), fitted, out=cube[span])

        threads.run(fill, threads.spans(groups.n_rows, rows_per_block(1)))

        def summary(columns: list[Array], weights: Array | None = None) -> Summary:
            return accumulate(Rows(groups, columns[:-1], columns[-1], weights, screened=True))

        columns, scaled, unweighted = [*terms, square, cube, residuals], residuals, None
        if weights is None:
            columns.append(squares)
        else:
            scaled, squares = residuals * np.sqrt(weights), squares * weights
            unweighted = summary([*terms, squares])
        scores = None
        if robust:
            scores = summary([*terms, square, cube], squares * (1 if weights is None else weights))
        return cls(
            Moments.of(groups, scaled, squares), summary(columns, weights), unweighted, scores
        )

    def breusch_pagan(self, rounding: Rounding) -> Check:
        """Koenker's form: `n·R²` of `u²` on the terms and a constant."""
        n_terms = rounding.noise.shape[1]
        summary = self.unweighted or self.curved.select([*range(n_terms), -1])
        system = System(summary, rounding, True)
        total = dot(system.y, system.y)
        explained = times(system.x, system.least_squares())
        varies = total > 1e-16 * summary.weight * summary.mean[:, -1] ** 2
        varies &= summary.counts.used > system.rank + 1
        statistic = np.where(
            varies, summary.counts.used * dot(explained, explained) / total, np.nan
        )
        return wald_test(statistic, system.rank, np.full(len(total), np.inf))

    def reset(self, solution: LinearSolution, scaling: Scaling) -> Check:
        """The F test of the powers; with `scores`, Wooldridge's robust score test as an F."""
        n_terms = solution.slopes.shape[1]
        width = n_terms + _POWERS + 1
        whole = self.curved
        summary = replace(
            whole,
            shift=whole.shift[:, :width],
            offset=whole.offset[:, :width],
            r=whole.r[:, :width, :width],
        )
        sizes = np.hypot(summary.spread, summary.mean)[:, n_terms:-1]
        precision = 1e-10 + 4 * EPS * np.abs(scaling.centre) * scaling.per_spread
        noise = np.hstack([solution.rounding.noise, sizes * precision[:, None]])
        system = System(summary, Rounding(noise), solution.intercept)
        count = system.rank + solution.intercept - solution.rank
        left, slopes = solution.residual_dof - count, system.least_squares()
        left = np.where(left > 0, left, np.nan)
        if self.scores is None:
            explained = times(system.x, slopes)
            return wald_test(dot(explained, explained) / system.rss(slopes) * left, count, left)
        return wald_test(_score_statistic(system, self.scores), count, left)


def _score_statistic(system: System, scores: Summary) -> Array:
    """Of the last terms, against the variance that the squared residuals give their scores."""
    root, place = system.inverse_root(), system.rank[:, None] - 1 - np.arange(_POWERS)
    # Whitening makes each term orthogonal to those before it, and leaves out redundant ones.
    directions = np.take_along_axis(root, np.maximum(place, 0)[:, None], axis=2)
    directions *= (directions[:, -_POWERS:].any(axis=1) & (place >= 0))[:, None]
    gap = scores.mean - system.summary.mean[:, :-1] * system.intercept
    rows = np.concatenate([scores.r, np.sqrt(scores.weight)[:, None, None] * gap[:, None]], axis=1)
    meat = (rows @ directions).mT @ (rows @ directions)
    diagonal(meat)[~directions.any(axis=1)] = 1
    sums = times((system.x @ directions).mT, system.y)
    return dot(sums, solve_definite(meat, sums[:, :, None])[:, :, 0])
