"""How uncertain linear coefficients and predictions are.

Everything is worked out on *whitened* rows, whose weighted cross-product is the identity. That
keeps the accuracy of the factor, which forming `(XᵀX)⁻¹` would square away.
"""

from dataclasses import dataclass

import numpy as np

from polars_regr.core import threads
from polars_regr.core.arrays import Array, dot
from polars_regr.core.linalg import cholesky, diagonal, solve_upper
from polars_regr.core.rows import Rows, rows_per_block
from polars_regr.core.solution import LinearSolution
from polars_regr.core.stacks import Stack
from polars_regr.core.statistics.goodness import residual_dof, total_squares
from polars_regr.core.system import System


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
        factor, root = system.factor, system.inverse_root() if root is None else root
        if not system.intercept:
            return cls(root, np.zeros_like(system.noise), np.zeros_like(system.noise), None)
        constant = np.sqrt(system.base_leverage())
        return cls(root, factor.shift[:, :-1], factor.offset[:, :-1], constant)

    def of_coefficients(self, system: System) -> Array:
        """The whitened points `(G, q, r)` that stand for the reported coefficients."""
        if system.factor.centres is None and self.constant is None:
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
class Uncertainty(Stack):
    """The covariance of two whitened points `a` and `b` is `aᵀ · meat · b`.

    `meat` `(G, r, r)` is None where it is `noise` times the identity. `noise` is the variance of
    a row of unit weight, and `dof` belongs to the t distribution (infinite for the normal).
    """

    whitening: Whitening
    noise: Array
    dof: Array
    meat: Array | None = None

    def covariance(self, system: System) -> Array:
        points = self.whitening.of_coefficients(system)
        return self._weighted(points) @ points.mT

    def std_errors(self, system: System) -> Array:
        points = self.whitening.of_coefficients(system)
        errors: Array = np.sqrt(np.einsum("gqr,gqr->gq", self._weighted(points), points))
        return errors

    def variance_of_rows(self, whitened: Array, owner: Array) -> Array:
        """The variance of each row's fitted value, given its group."""
        if self.meat is None:
            return np.einsum("rn,rn->n", whitened, whitened) * self.noise[owner]  # type: ignore[no-any-return]
        if len(self.meat) == 1:
            return np.einsum("rn,rn->n", self.meat[0] @ whitened, whitened)  # type: ignore[no-any-return]
        total = np.zeros(whitened.shape[1])
        for i, row in enumerate(whitened):
            for j in range(i + 1):
                total += row * whitened[j] * ((2 - (i == j)) * self.meat[:, i, j])[owner]
        return total

    def _weighted(self, points: Array) -> Array:
        return points * self.noise[:, None, None] if self.meat is None else points @ self.meat


def f_test(statistic: Array, count: Array, dof: Array) -> dict[str, Array]:
    """The F test of `count` restrictions, given its Wald statistic."""
    from scipy.special import fdtrc

    ratio = statistic / np.where(count > 0, count, np.nan)
    return {"f_statistic": ratio, "f_p_value": fdtrc(count, dof, ratio)}


def classical_f_test(solution: LinearSolution) -> dict[str, Array]:
    """The F test that all slopes are zero, from the sums of squares."""
    left = residual_dof(solution.factor, solution.dof)
    explained = total_squares(solution.factor, centred=solution.intercept) - solution.rss
    wald = np.maximum(explained, 0) / solution.rss * left
    return f_test(wald, solution.dof - solution.intercept, left)


def wald_of_slopes(system: System, slopes: Array, meat: Array) -> Array:
    """The Wald statistic that all slopes are zero; NaN where `meat` is singular in them."""
    meat = meat[:, system.intercept :, system.intercept :].copy()
    size = meat.shape[1]
    diagonal(meat)[np.arange(size) >= system.rank[:, None]] = 1
    root = cholesky(meat)
    scaled = solve_upper(root, system.x[:, :size] @ slopes[:, :, None], transposed=True)[:, :, 0]
    regular = (diagonal(root) ** 2 > 1e-10 * diagonal(meat)).all(axis=1)
    return np.where(regular, dot(scaled, scaled), np.nan)
