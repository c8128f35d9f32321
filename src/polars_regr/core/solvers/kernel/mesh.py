"""The grids on which rows are binned, and the kernel's powers between their nodes."""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np

from polars_regr.core.arrays import Array, ratio
from polars_regr.core.solvers.kernel.method import Method

# Rows and points are both interpolated, and roughness is read as an average, not at its peak.
_CAUTION = 4


@dataclass(frozen=True)
class Mesh:
    """A cell has `steps` intervals along each feature, and a point touches `order` nodes.

    Binning on it pays for points with more than `few` neighbours, in cells where exact fits
    would sum more than `pairs` of points.
    """

    steps: int
    order: int
    few: int
    pairs: float = 0

    @property
    def pools(self) -> bool:
        """Whether the rows in each box are pooled, rather than spread over a grid's nodes."""
        return self.order == 1

    @property
    def side(self) -> int:
        """A cell's nodes along one feature, with those that overhang it."""
        return self.steps + self.order - 1

    def first_nodes(self, within: Array) -> Array:
        return (within * self.steps).astype(np.intp).clip(0, self.steps - 1)

    def stencils(self, within: Array, slots: Array, box: list[slice]) -> tuple[Array, Array]:
        """The nodes `(orderᵈ, m)` around some points, and their weights.

        Nodes are counted through the `box` of one cell after another; `slots` are those cells.
        """
        index, offsets, weights = slots, np.zeros(1, np.intp), None
        for position, span in zip(within, box, strict=True):
            first, width = self.first_nodes(position), span.stop - span.start
            own = _lagrange(position * self.steps - first, self.order)
            index = index * width + (first - span.start)
            offsets = (offsets[:, None] * width + np.arange(self.order)).ravel()
            weights = own if weights is None else (weights[:, None] * own).reshape(-1, len(first))
        assert weights is not None
        return offsets[:, None] + index, weights


@dataclass(frozen=True)
class Binning:
    """Ever finer meshes to try, and when to believe them, in standard deviations of the target.

    A fit stands if its estimated error, which is pessimistic, is within `tolerance`. If a grid's
    fit is within `agreement` of that on the grid before, the estimate may be ten times that.
    Predictions are never binned in a group of up to `exact` distinct points.
    """

    meshes: tuple[Mesh, ...]
    tolerance: float
    agreement: float
    exact: int = 1000

    @staticmethod
    def of(method: Method) -> "Binning":
        return (_GAUSSIAN if method.is_gaussian else _COMPACT)[method.n_features]


def _pools(steps: int) -> tuple[Mesh, ...]:
    return Mesh(steps, 1, 1000, 3e5), Mesh(4 * steps, 1, 5000, 1e6), Mesh(16 * steps, 1, 25_000)


_GAUSSIAN = {
    1: Binning((Mesh(84, 8, 64), Mesh(252, 8, 1000), *_pools(7168)), 1e-5, 1e-5, exact=250),
    2: Binning((Mesh(35, 6, 300, 2e4), Mesh(84, 8, 1000, 3e5), *_pools(56)), 2e-2, 2e-3),
    3: Binning((Mesh(21, 4, 1000, 5e5), Mesh(30, 6, 3000, 8e6), *_pools(28)), 0.1, 1e-2),
}
_COMPACT = {
    1: Binning((Mesh(128, 4, 64), Mesh(300, 4, 1000), *_pools(1024)), 2e-4, 1e-4),
    2: Binning((Mesh(32, 4, 300), Mesh(128, 6, 1000, 5e5), *_pools(32)), 2e-2, 4e-3),
    3: Binning((Mesh(12, 4, 1000, 2e5), Mesh(24, 4, 2500, 2e6), *_pools(12)), 0.1, 1e-2),
}


@lru_cache(maxsize=16)
def transfer(method: Method, mesh: Mesh, zoom: int) -> Array:
    """Matrices from the nodes of three cells in a row to those of the middle one.

    There is one of `K(u)·uᵃ` for each power. The last two give the *roughness* of the highest
    and the lowest: differences of the mesh's order, scaled to the error of interpolating.
    """
    half, powers = 2 * mesh.steps + 2 * mesh.order, np.arange(2 * method.degree + 1)[:, None]

    def moments_at(nodes: Array) -> Array:
        distances = nodes * (method.reach / mesh.steps)
        return np.asarray(method.height([distances / 2.0**zoom]) * distances**powers)

    nodes, overhang = np.arange(-half, half + 1.0), mesh.order // 2
    shares = _lagrange(np.array([0.5]), mesh.order)[:, 0]
    guessed = sum(share * moments_at(nodes + k + 1 - overhang) for k, share in enumerate(shares))
    error = np.abs(guessed - moments_at(nodes + 0.5)).max(axis=1)
    rough = np.diff(moments_at(np.arange(-half - overhang, half + overhang + 1.0)), mesh.order)
    rough *= _CAUTION * np.minimum(ratio(error, np.abs(rough).max(axis=1)), 1)[:, None]
    gaps = np.arange(2 * mesh.steps + mesh.side)[:, None] - mesh.steps - np.arange(mesh.side)
    return np.vstack([moments_at(nodes), rough[[-1, 0]]]).take(gaps + half, axis=1)


def _lagrange(shares: Array, order: int) -> Array:
    """The weights `(order, m)` of even nodes, for points `shares` along the middle interval."""
    powers = np.empty((order, len(shares)))
    powers[0], powers[1] = 1, shares - 0.5
    for k in range(2, order):
        np.multiply(powers[k - 1], powers[1], out=powers[k])
    return _lagrange_coefficients(order) @ powers


@cache
def _lagrange_coefficients(order: int) -> Array:
    return np.linalg.inv(np.vander(np.arange(order) - (order - 1) / 2, increasing=True)).T
