"""The likelihood of a mixed model, with the mean and the noise solved for, and its derivatives.

A group has `y = X·β + Z·b + noise`, where `Z` is the first `v` of the `r` columns of `X`, and `b`
has the covariance `σ²·D`. Of the triangle of `[X y]`, only the first `v` rows `[R, ...]` meet `b`,
and their covariance is `σ²·V` with `V = I + R·D·Rᵀ`. The other rows are pooled, once.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np

from polars_regr.compat import cached
from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.triangles import (
    diagonal,
    invert_upper,
    join_triangles,
    solve_upper,
    triangularize,
)
from polars_regr.solvers.mixed.matrices import (
    beside,
    by_matrix,
    chunks,
    moments,
    product,
    tall,
    triangle,
)

_LEAST_NOISE = 1e-10  # of the target's scale: an exact fit would have no greatest likelihood
_LEAST_INFORMATION = 1e-12


class MixedProblem:
    """`rows` `(G, m, r + 1)` come from a `Pool`, and stand for `sizes` rows. `level` is `√Σ w·y²`.

    `X` is multiplied by `stretch`, so that the average group has `XᵀX = I`, and `y` is in `unit`s.
    """

    def __init__(self, rows: Array, sizes: Array, n_varying: int, level: float, reml: bool) -> None:
        n_rows = int(sizes.sum())
        self.n_groups, self.n_rows, self.reml = len(rows), n_rows, reml
        self.n_within = int(np.maximum(sizes - n_varying, 0).sum())
        self.n_varying, self.size = n_varying, rows.shape[2] - 1
        scale = max(float(np.linalg.norm(rows[:, :, -1])), 1e-6 * level, 1e-100)
        self.stretch, self.unit = np.sqrt(self.n_groups), scale / np.sqrt(n_rows)
        factors = np.append(np.full(self.size, self.stretch), 1 / self.unit)
        short = np.zeros((1, max(n_varying - rows.shape[1], 0), self.size + 1))

        def reduce(span: slice) -> tuple[Array, Array]:
            own = np.asfortranarray(triangularize(beside(rows[span] * factors, short, axis=1)))
            return own, triangle(tall(own[:, n_varying:]))

        self.triangles, within = zip(*threads.run(reduce, chunks(rows)), strict=True)
        self.within = triangle(np.vstack(within))
        self.within[-1, -1] = max(abs(self.within[-1, -1]), _LEAST_NOISE * np.sqrt(n_rows))

    @property
    def residual_dof(self) -> int:
        return int(self.n_rows - self.size * self.reml)

    def sample(self) -> "MixedProblem":
        """Roughly the problem of the first chunk of groups, in the same coordinates."""
        part, count = copy(self), len(self.triangles[0])
        part.triangles, part.n_groups = self.triangles[:1], count
        part.n_rows = self.size + (self.n_rows - self.size) * count // self.n_groups
        # A term may be zero in all of them.
        rows = np.vstack(
            [self.within * np.sqrt(count / self.n_groups), 1e-3 * np.eye(self.size, self.size + 1)]
        )
        part.within = triangle(rows)
        return part

    def is_identified(self) -> bool:
        """Whether the rows tell all the variances and covariances apart, and from the noise's."""
        if self.n_within <= self.size - self.n_varying:  # the noise could be fitted away
            return False
        point = Point(self, np.eye(self.n_varying))
        least = np.linalg.eigvalsh(point.information)[0]
        return bool(least > _LEAST_INFORMATION * self.n_groups)


@dataclass(frozen=True)
class Derivatives:
    """Of a deviance, in the entries of `D` as a point's `basis` sees it.

    `mean_cov` `(v², r, r)` is the derivative of the covariance of the whitened `β`.
    """

    gradient: Array
    hessian: Array
    mean_cov: Array


class Point:
    """The model at `D = root·rootᵀ`.

    `root = basis·diag(lengths)`, where a unit along `basis` is a like step at any size of `D`.
    `triangle` is that of `[X y]`, whitened by `V`; `deviance` lacks a constant.
    """

    def __init__(self, problem: MixedProblem, root: Array) -> None:
        self.problem, count = problem, problem.n_varying
        axes, self.spreads, _ = np.linalg.svd(root)
        self.root, steps = axes * self.spreads, np.hypot(self.spreads, 1)
        self.basis, self.lengths = axes * steps, self.spreads / steps

        def whiten(rows: Array) -> tuple[Array, Array, float]:
            reach = by_matrix(rows[:, :count, :count], self.root)
            identity = np.broadcast_to(np.eye(count), reach.shape)
            factor = join_triangles(identity, reach.mT, dense=count)
            whitened = np.asfortranarray(solve_upper(factor, rows[:, :count], transposed=True))
            return whitened, triangle(tall(whitened)), np.log(np.abs(diagonal(factor))).sum()

        self._whitened, parts, logs = zip(*threads.run(whiten, problem.triangles), strict=True)
        self.triangle = triangle(np.vstack([problem.within, *parts]))
        self._weights = np.append(np.full(problem.size, problem.reml), problem.residual_dof)
        self.deviance = 2 * (sum(logs) + self._weights @ np.log(np.abs(self.triangle.diagonal())))

    @property
    def noise(self) -> float:
        """`σ²`."""
        return float(self.triangle[-1, -1] ** 2 / self.problem.residual_dof)

    @cached
    def inverse(self) -> Array:
        """Of the triangle. Its `X` part is a root of the covariance of `β`, over `σ²`."""
        inverse: Array = invert_upper(self.triangle[None])[0]
        return inverse

    @cached
    def derivatives(self) -> Derivatives:
        return self._derivatives(self._weights)

    @cached
    def expected(self) -> Derivatives:
        """Of the restricted deviance's determinants, which do not hold the target."""
        return self._derivatives(np.append(np.ones(self.problem.size), 0))

    @cached
    def information(self) -> Array:
        """Twice Fisher's, on the coordinates of `D` along `symmetric`, and then `log σ²`."""
        pairs = symmetric(self.problem.n_varying)
        mixed = pairs @ self.expected.gradient.ravel()
        left = self.problem.n_rows - self.problem.size
        return np.block([[-pairs @ self.expected.hessian @ pairs.T, mixed[:, None]], [mixed, left]])

    def _derivatives(self, weights: Array) -> Derivatives:
        """Of `Σ log|V| + Σ weights·log(triangle's diagonal²)`."""
        count, inverse = self.problem.n_varying, self.inverse

        def totals(whitened: Array) -> tuple[Array, Array, Array]:
            z = by_matrix(whitened[:, :, :count], self.basis)
            own, shares = product(z.mT, z), product(z.mT, by_matrix(whitened, inverse))
            taken = product(shares * weights, shares.mT)
            gradient = own - taken
            return gradient.sum(axis=0), moments(own, taken - gradient), moments(shares, shares)

        parts = zip(*threads.run(totals, self._whitened), strict=True)
        gradient, within, across = (np.sum(part, axis=0) for part in parts)
        across = across.transpose(0, 2, 1, 3).reshape(count**2, len(weights), len(weights))
        later = weights[np.maximum(*np.indices(across.shape[1:]))]
        hessian = within.transpose(1, 2, 0, 3).reshape(count**2, count**2)
        hessian = hessian - np.tensordot(across * later, across, ((1, 2), (1, 2)))
        return Derivatives(gradient, hessian, across[:, :-1, :-1])


def symmetric(count: int) -> Array:
    """The matrices `Eᵢⱼ + Eⱼᵢ` for `i ≥ j`, each flattened to a row."""
    units = np.eye(count**2).reshape(count, count, count**2)
    pairs: Array = (units + units.swapaxes(0, 1))[np.tril_indices(count)]
    return pairs
