"""How uncertain linear coefficients and predictions are.

Everything is worked out on *whitened* rows, whose weighted cross-product is the identity. That
keeps the accuracy of the summary, which forming `(XᵀX)⁻¹` would square away.
"""

from dataclasses import dataclass, replace

import numpy as np

from polars_regr.compat import cached
from polars_regr.inference.goodness import total_squares
from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array, dot, norms, times
from polars_regr.linalg.rank import MARGIN
from polars_regr.linalg.rows import Rows, rows_per_block
from polars_regr.linalg.solution import LinearSolution
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.status import Status, failed
from polars_regr.linalg.system import System
from polars_regr.linalg.triangles import cholesky, diagonal, solve_upper

# The share of a variance, under equal noise, that may lie in blind directions.
MOST_UNSEEN = 0.01
_ROUNDING = 1e-14


@dataclass(frozen=True)
class Whitening(Stack):
    """Maps a row of terms to `[constant, (terms − shift − offset) · root]`, of length `r`.

    `root` is `(G, p, ·)`. `constant` is None without an intercept.
    """

    root: Array
    shift: Array
    offset: Array
    constant: Array | None

    @classmethod
    def of(cls, system: System, root: Array | None = None) -> "Whitening":
        summary, root = system.summary, system.inverse_root() if root is None else root
        if not system.intercept:
            return cls(root, np.zeros_like(system.noise), np.zeros_like(system.noise), None)
        constant = np.sqrt(system.base_leverage())
        return cls(root, summary.shift[:, :-1], summary.offset[:, :-1], constant)

    def of_coefficients(self, system: System) -> Array:
        """The whitened points `(G, q, r)` that stand for the reported coefficients."""
        if system.summary.centres is None and self.constant is None:
            return self.root
        points: Array = system.functionals() @ self.root
        if self.constant is not None:
            points = np.pad(points, [(0, 0), (0, 0), (1, 0)])
            points[:, 0, 0] = self.constant
        return points

    def of_rows(self, rows: Rows, groups: Array) -> Array:
        """The whitened rows `(r, n)`. `groups` gives the position here of each group of `rows`."""
        lead, partition = int(self.constant is not None), rows.partition
        out = np.empty((lead + self.root.shape[2], partition.n_rows))
        slabs = partition.slabs(max(2048, rows.n_terms))

        def whiten(chosen: Array) -> None:
            block = rows.load(slabs.groups[chosen], slabs.starts[chosen], slabs.sizes[chosen])
            owner, terms = groups[block.groups], block.terms
            terms -= self.shift[owner].T[:, :, None]
            terms -= self.offset[owner].T[:, :, None]
            whitened = (self.root[owner].mT @ terms.transpose(1, 0, 2)).transpose(1, 0, 2)
            for row, values in zip(out[lead:], whitened, strict=True):
                block.scatter(values, row)
            if self.constant is not None:
                block.scatter(np.broadcast_to(self.constant[owner, None], terms.shape[1:]), out[0])

        threads.run(whiten, slabs.blocks(rows_per_block(rows.n_terms + 2), partition.order))
        return out


@dataclass(frozen=True)
class Estimate:
    """All that tests and intervals need of a linear fit. They read nothing else.

    The `solution` has the coefficients, which of them are identified, and the model's and the
    residuals' degrees of freedom. Two whitened points `a` and `b` have covariance `aᵀ · meat · b`.
    `meat` `(G, r, r)` is None where it is `noise` times the identity. `noise` is the variance of
    a row of unit weight, and `dof` belongs to the t distribution (infinite for the normal).
    A `robust` meat comes from the residuals, and has the `blind` directions of its `Sandwich`.
    """

    solution: LinearSolution
    whitening: Whitening
    noise: Array
    dof: Array
    meat: Array | None = None
    blind: Array | None = None
    robust: bool = False

    @cached
    def points(self) -> Array:
        """The whitened points `(G, q, r)` that stand for the coefficients."""
        return self.whitening.of_coefficients(self.solution.system)

    def covariance(self) -> Array:
        points = self.points
        matrix: Array = self._weighted(points) @ points.mT
        unknown = np.isnan(self._of_points(diagonal(matrix), points) + self.solution.coefficients)
        matrix[unknown[:, :, None] | unknown[:, None]] = np.nan
        return matrix

    def std_errors(self) -> Array:
        return np.where(np.isnan(self.solution.coefficients), np.nan, self.errors_at(self.points))

    def about_mean(self, weights: Array, *, as_read: bool = False) -> Array:
        """Combinations `(G, m, q)` of the coefficients, as of the fit at the mean and the slopes.

        Weights `as_read` are sums of rows `[1, terms]`, with polynomials about their centres.
        """
        system = self.solution.system
        if not system.intercept:
            return weights
        constant, terms = weights[:, :, :1], weights[:, :, 1:]
        if as_read or system.summary.centres is None:
            terms = terms - constant * self.whitening.shift[:, None]
            terms -= constant * self.whitening.offset[:, None]
        else:
            terms = weights @ system.functionals()
        return np.concatenate([constant, terms], axis=2)

    def whitened(self, combinations: Array) -> Array:
        """The whitened points `(G, m, r)` of combinations `about_mean`."""
        root, constant = self.whitening.root, self.whitening.constant
        if constant is None:
            return combinations @ root
        parts = combinations[:, :, :1] * constant[:, None, None], combinations[:, :, 1:] @ root
        return np.concatenate(parts, axis=2)

    def identifies(self, combinations: Array, rounding: Array | float = 0.0) -> Array:
        """Which combinations `about_mean` `(G, m)` the data identifies.

        `rounding` is their relative error, for all groups or each, if they are not exact.
        """
        system, status = self.solution.system, self.solution.status
        lead = int(system.intercept)
        terms = combinations[:, :, lead:]
        known: Array = ~failed(status)[:, None] & np.isfinite(combinations).all(axis=2)
        if (active := system.rounding.active) is not None:
            known &= ((terms == 0) | active[:, None]).all(axis=2)
        if (echelon := system.echelon) is not None:
            chosen = system.deficient
            slack = (norms(system.x).T * rounding).T[chosen] / MARGIN**2
            echelon = replace(echelon, noise=echelon.noise + slack)
            base = combinations[chosen, :, 0] ** 2 * system.base_leverage()[chosen, None]
            # A penalty identifies every term, and leaves the status as it is.
            regular = (status != Status.RANK_DEFICIENT)[chosen, None]
            known[chosen] &= regular | echelon.identifies(terms[chosen], base)
        return known

    def variance_of_rows(self, whitened: Array, owner: Array) -> Array:
        """The variance of each row's fitted value, given its group."""
        squares: Array = np.einsum("rn,rn->n", whitened, whitened)
        if self.meat is None:
            return squares * self.noise[owner]
        unseen = 0.0 if self.blind is None else _quadratic(self.blind, whitened, owner)
        variances = _quadratic(self.meat, whitened, owner)
        return self._shown(variances, squares, unseen, self.noise[owner])

    def errors_at(self, points: Array) -> Array:
        """The standard errors `(G, m)` at whitened points."""
        variances = np.einsum("gqr,gqr->gq", self._weighted(points), points)
        return np.sqrt(self._of_points(variances, points))

    def standardised(self, basis: Array, values: Array, unused: Array) -> Array:
        """The `values` at orthonormal whitened points `(G, m, r)`, made independent in turn.

        Their squares add up to Wald's statistic. `unused` projects on what the points leave of
        `m` dimensions. All are NaN where the covariance is singular or blind among the points.
        """
        noise = self.noise[:, None]
        if self.meat is None:
            return values / np.sqrt(noise)
        meat = basis @ self.meat @ basis.mT + unused * noise[:, :, None]
        root = cholesky(meat)
        least = np.maximum(1e-10 * diagonal(meat), _ROUNDING * noise * self.robust)
        regular: Array = np.all(diagonal(root) ** 2 > least, axis=1)
        if self.blind is not None:
            regular &= np.einsum("gij,gij->g", basis @ self.blind, basis) <= MOST_UNSEEN
        scores = solve_upper(root, values[:, :, None], transposed=True)[:, :, 0]
        return np.where(regular[:, None], scores, np.nan)

    def _weighted(self, points: Array) -> Array:
        return points * self.noise[:, None, None] if self.meat is None else points @ self.meat

    def _of_points(self, variances: Array, points: Array) -> Array:
        if not self.robust:
            return variances
        unseen = 0.0 if self.blind is None else np.vecdot(points @ self.blind, points)
        return self._shown(variances, np.vecdot(points, points), unseen, self.noise[:, None])

    def _shown(
        self, variances: Array, squares: Array, unseen: Array | float, noise: Array
    ) -> Array:
        """NaN for a robust variance that misses a part, or is rounding beside the classical one."""
        lost = (unseen > MOST_UNSEEN * squares) | (variances < _ROUNDING * noise * squares)
        return np.where(lost & self.robust, np.nan, variances)


def _quadratic(matrices: Array, rows: Array, owner: Array) -> Array:
    """`rowᵀ · matrix · row` for rows `(r, n)`, each with the symmetric matrix of its group."""
    if len(matrices) == 1:
        return np.einsum("rn,rn->n", matrices[0] @ rows, rows)  # type: ignore[no-any-return]
    total = np.zeros(rows.shape[1])
    for i, row in enumerate(rows):
        for j in range(i + 1):
            total += row * rows[j] * ((2 - (i == j)) * matrices[:, i, j])[owner]
    return total


def wald_test(statistic: Array, count: Array, dof: Array) -> tuple[Array, Array]:
    """F and its p-value, from Wald's statistic of `count` restrictions; χ² if `dof` is infinite."""
    from scipy.special import chdtrc, fdtrc

    statistic, normal = np.where(count > 0, statistic, np.nan), np.isinf(dof)
    ratio = statistic / np.where(normal, 1, count)
    p_value = fdtrc(count, np.where(normal, np.nan, dof), ratio)
    p_value[normal] = chdtrc(count[normal], statistic[normal])
    return ratio, p_value


def f_test(statistic: Array, count: Array, dof: Array) -> dict[str, Array]:
    """The same, as columns of `metrics()`."""
    return dict(zip(("f_statistic", "f_p_value"), wald_test(statistic, count, dof), strict=True))


def classical_f_test(solution: LinearSolution) -> dict[str, Array]:
    """The F test that only the constant matters, if there is one, from the sums of squares."""
    left, constant = solution.residual_dof, solution.has_constant()
    explained = total_squares(solution.summary, centred=constant) - solution.rss
    wald = np.maximum(explained, 0) / solution.rss * left
    return f_test(wald, solution.dof - constant, left)


def robust_f_test(estimate: Estimate) -> dict[str, Array]:
    """The same as Wald's test; NaN where the covariance is singular or blind in what it tests."""
    assert estimate.meat is not None
    system, slopes = estimate.solution.system, estimate.solution.slopes
    lead, count = int(system.intercept), system.rank
    size = estimate.meat.shape[1] - lead
    tested = np.eye(size) * (np.arange(size) < count[:, None])[:, None]
    if not system.intercept:  # leave out the direction of a constant that the terms span
        constant = system.spans_constant()
        mean = system.summary.mean[:, :-1] * np.sqrt(system.summary.weight * constant)[:, None]
        direction = times(estimate.whitening.root.mT, mean)
        tested, count = tested - direction[:, :, None] * direction[:, None], count - constant
    basis = np.pad(tested, [(0, 0), (0, 0), (lead, 0)])
    values = times(tested, times(system.x[:, :size], slopes))
    scores = estimate.standardised(basis, values, np.eye(size) - tested)
    return f_test(dot(scores, scores), count, estimate.dof)
