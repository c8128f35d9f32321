"""A penalised least-squares problem at many strengths, posed on columns of unit norm."""

from dataclasses import dataclass

import numpy as np

from polars_regr.linalg.arrays import EPS, Array, dot, norms, times
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.triangles import cholesky, diagonal, invert_upper
from polars_regr.solvers.penalised.ridge import is_wide

# The normal equations may magnify rounding by this much.
MAX_INFLATION = 1e6


@dataclass(frozen=True)
class PathProblem(Stack):
    """Minimise `½‖y − x·β‖² + strength · (Σ l1_j |β_j| + ½ Σ l2_j β_j²)` at each of `strengths`.

    `columns` `(G, p, m)` is the transpose of `x`, with rows of norm one or zero, and `gram` their
    products, or None if there are too many. The strengths `(G, A)` descend, and a gradient may
    break the optimality conditions by `slack`. Slopes are reported as `β / lengths`.
    """

    columns: Array
    gram: Array | None
    pull: Array  # xᵀy
    l1: Array
    l2: Array
    lengths: Array
    slack: Array
    strengths: Array

    @classmethod
    def of(
        cls, x: Array, y: Array, l1: Array, l2: Array, tol: float, strengths: Array
    ) -> "PathProblem":
        lengths = norms(x)
        lengths[lengths == 0] = 1
        columns = np.divide(x.mT, lengths[:, :, None], order="C")
        gram, pull = None if is_wide(x) else columns @ columns.mT, times(columns, y)
        slack = (tol + 64 * EPS) * np.sqrt(dot(y, y))
        return cls(columns, gram, pull, l1 / lengths, l2 / lengths**2, lengths, slack, strengths)

    def products(self, slopes: Array) -> Array:
        """`xᵀx·β` for `slopes` `(G, r, p)`."""
        if self.gram is None:
            return slopes @ self.columns @ self.columns.mT  # type: ignore[no-any-return]
        return slopes @ self.gram

    def weakest_safe(self) -> Array:
        """Down to this strength, the L2 penalty keeps all normal equations well conditioned."""
        present = self.columns.any(axis=2)
        weakest: Array = np.where(present, 1 / self.l2, 0).max(axis=1) / MAX_INFLATION
        if self.gram is None or (weakest < self.strengths[:, -1]).all():
            return weakest
        damped = self.gram.copy()
        diagonal(damped)[:] = 1 + self.strengths[:, -1:] * self.l2
        inverse = invert_upper(cholesky(damped))
        return np.where((np.vecdot(inverse, inverse) <= MAX_INFLATION).all(axis=1), 0, weakest)


def count_above(strengths: Array, limit: Array, groups: Array | None = None) -> Array:
    """How many of the descending `strengths` of some groups, or all, lie above their `limit`."""
    count, flat = strengths.shape[1], strengths.ravel()
    first = count * (np.arange(len(limit)) if groups is None else groups)
    place = first.copy()
    while count > 1:  # bisection
        half = count // 2
        place += half * (flat.take(place + half) > limit)
        count -= half
    return place - first + (flat.take(place) > limit)  # type: ignore[no-any-return]
