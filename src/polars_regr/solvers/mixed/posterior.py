"""Each group's coefficients and their errors, given the covariance that was found.

The error has three parts: what the group's rows leave open, the uncertainty of the common mean,
and that of the covariance (to second order, after Kackar and Harville, and Prasad and Rao).
"""

from dataclasses import dataclass, replace

import numpy as np

from polars_regr.linalg.arrays import EPS, Array, dot, norms, times
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.triangles import (
    cholesky,
    diagonal,
    invert_upper,
    join_triangles,
    solve_upper,
    triangularize,
)
from polars_regr.solvers.mixed.marginal import Point, symmetric
from polars_regr.solvers.mixed.matrices import beside, by_matrix, product


@dataclass(frozen=True)
class Groups(Stack):
    """In the pool's coordinates, less the pooled fit.

    `root` `(G, r, r)` is the triangle of the first two parts' precision, times `σ²`. `inflation`
    is the whole error over `σ²`, whitened by it. `borrowed` is 0 for a group that stands by itself
    and 1 for one that leans on the others. `dof` is the trace of its rows' hat matrix.
    """

    coefficients: Array
    root: Array
    inflation: Array
    borrowed: Array
    dof: Array
    rss: Array


class Posterior:
    """`axes` are those of the problem's rows."""

    def __init__(self, point: Point, axes: Array) -> None:
        self.point, self.problem = point, point.problem
        self.axes = axes * self.problem.stretch
        self.sigma = np.sqrt(point.noise) * self.problem.unit
        self._mean_root = point.inverse[:-1, :-1]
        self._mean = self._mean_root @ point.triangle[:-1, -1]

        count, information = self.problem.n_varying, point.information
        scales = np.outer(*[np.sqrt(np.abs(information.diagonal()) + EPS)] * 2)
        # Rounding can leave a direction that the rows barely show with a negative information.
        sizes, turn = np.linalg.eigh(information / scales)
        root = turn * np.where(np.abs(sizes) > 1e-12, np.abs(sizes), np.inf) ** -0.5
        self._uncertainty = 2 * root @ root.T / scales
        pairs = symmetric(count)
        # Takes a matrix `S` to the expectation of `A·S·A`, for the error `A` in `D`.
        spread = (pairs.T @ self._uncertainty[:-1, :-1] @ pairs).reshape((count,) * 4)
        self._through_errors = spread.transpose(1, 2, 0, 3).reshape(count**2, count**2)

    def of_points(self, points: Array) -> tuple[Array, Array, Array]:
        """For points `(q, r)`: the mean's error, Satterthwaite's dof, and the groups' spread."""
        points, count = points @ self.axes, self.problem.n_varying
        whitened = points @ self._mean_root
        variances = dot(whitened, whitened)
        slopes = np.einsum("qi,aij,qj->qa", whitened, self.point.expected.mean_cov, whitened)
        slopes = np.column_stack([slopes @ symmetric(count).T, variances]) / variances[:, None]
        dof = np.maximum(2 / dot(slopes @ self._uncertainty, slopes), 1)
        spreads = np.linalg.norm(points[:, :count] @ self.point.root, axis=1)
        return self.sigma * np.sqrt(variances), dof, self.sigma * spreads

    def of_groups(self, rows: Array) -> Groups:
        """For triangles `(G, m, r + 1)` like the problem's. Zeros are a group without rows."""
        count, size, root = self.problem.n_varying, self.problem.size, self.point.root
        top = rows[:, :count]
        data = beside(by_matrix(top[:, :, :count], root), top)
        joint = triangularize(beside(np.eye(count, data.shape[2])[None], data, axis=1))
        joint = np.asfortranarray(joint)
        # `own` is a root of what the rows leave open. `gain` takes a row's part to the group's.
        own = by_matrix(invert_upper(joint[:, :count, :count]).mT, root.T)
        gain = product(own.mT, joint[:, :count, count:])
        coefficients = np.tile(self._mean[:, None], len(rows)).T
        coefficients[:, :count] += times(gain, np.append(-self._mean, 1)[None])
        follows = np.broadcast_to(np.eye(size), (len(rows), size, size)).copy("F")
        follows[:, :count] -= gain[:, :, :-1]

        errors = beside(own, np.zeros((1, count, size - count)))
        errors = beside(errors, by_matrix(follows, self._mean_root).mT, axis=1)
        # With the columns reversed, the triangle of a covariance inverts to that of its precision.
        flipped = triangularize(by_matrix(errors, self.axes.T[:, ::-1]))
        precision = np.asfortranarray(invert_upper(flipped.mT[:, ::-1, ::-1]))
        precision *= np.sign(diagonal(precision))[:, :, None]

        added, shrinkage = self._from_covariance(joint[:, count : 2 * count, count : 2 * count])
        reach = product(by_matrix(precision, self.axes[:, :count] @ self.point.basis), shrinkage)
        inflation = product(product(reach, added), reach.mT) + np.eye(size)

        residuals = times(rows[:, :, :-1], coefficients) - rows[:, :, -1]
        leverages = norms(product(rows[:, :, :-1], errors.mT))
        return Groups(
            coefficients @ self.axes.T * self.problem.unit,
            precision,
            inflation,
            np.minimum(np.einsum("gij,gji->g", shrinkage, shrinkage), 1),
            dot(leverages, leverages),
            dot(residuals, residuals) * self.problem.unit**2,
        )

    def of_unseen(self) -> Groups:
        """A group without rows, whose error is mostly `D` itself, and so shares its uncertainty.

        The t distribution allows for what the number of groups leaves open. Small groups leave
        more, `s²`, and may well give a variance `d` of zero. So `d/2 + √(d²/4 + s²/2)` stands
        for it: a second-order change for a small `s`, whose size is set by simulated coverage.
        """
        count, variances = self.problem.n_varying, self.point.lengths**2
        empty = self.of_groups(np.zeros((1, *self.problem.triangles[0].shape[1:])))
        doubt = self._through_errors.diagonal()[:: count + 1]
        doubt = np.maximum(doubt - 2 * variances**2 / (self.problem.n_groups - 1), 0)
        added = np.sqrt(variances**2 / 4 + doubt / 2) - variances / 2
        reach = empty.root @ self.axes[:, :count] @ self.point.basis
        return replace(empty, inflation=empty.inflation + reach * added @ reach.mT)

    def _from_covariance(self, z: Array) -> tuple[Array, Array]:
        """The third part of the error is `shrinkage·added·shrinkageᵀ`, for `Z` whitened by `V`.

        Both are along the point's basis, where variances of any size have errors of a like size.
        """
        z, identity = by_matrix(z, self.point.basis), np.eye(z.shape[2])
        seen = product(z.mT, z)
        added = by_matrix(seen.reshape(len(z), 1, -1, order="F"), 2 * self._through_errors)
        added = added.reshape(seen.shape, order="F")
        # The expansion has no bound, but no covariance moves a group beyond its own fit. This
        # levels it off at that fit's error, and changes nothing to second order.
        # It is `(added⁻¹ + seen)⁻¹`, by roots: a difference would cancel where `added` is huge.
        diagonal(added)[:] = diagonal(added) * (1 + 1e-10) + 1e-100
        root, ones = np.asfortranarray(cholesky(added)), np.broadcast_to(identity, z.shape)
        joint = join_triangles(ones, product(z, root.mT), dense=len(identity))
        root = np.asfortranarray(solve_upper(joint, root, transposed=True))
        added = product(root.mT, root)
        return added, identity - self.point.lengths[:, None] ** 2 * seen
