"""Binned moments, for points with many neighbours.

Sources are spread onto a grid in each cell with Lagrange weights, the grids are convolved with
the kernel's powers one feature at a time, and the result is interpolated at the points. How rough
it is from node to node tells how far it may be off.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product

import numpy as np

from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array, ratio
from polars_regr.linalg.ragged import ranges, runs_of, starts_of
from polars_regr.solvers.kernel.cells import Cells, Placed
from polars_regr.solvers.kernel.method import Method, Powers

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


_NODES_IN_MEMORY = 1 << 22
_NODES_PER_BLOCK = 1 << 17
_POINTS_PER_BLOCK = 1 << 13
_ROUNDING, _LEAST_NOISE = 1e-12, 1e-9


@dataclass(frozen=True)
class _Grids:
    """Σ w and Σ w·y at the nodes of some cells, and the nodes in use `(d, cells)` in each.

    After the cells `keys` comes an empty one.
    """

    keys: Array
    sums: Array
    low: Array
    high: Array


def grid_fits(method: Method, mesh: Mesh, cells: Cells, points: Placed) -> Array:
    """`Method.solve` at points that are sorted by cell, and lie inside their cells."""
    starts, sizes = runs_of(points.keys)
    fits, keys, within = np.empty((3, len(points.keys))), points.keys[starts], points.within
    volume, steps = mesh.side**method.n_features, cells.steps(method.n_features)
    zoom = cells.zoom[:, cells.group_of(keys)]
    kinds = (zoom << 8 * np.arange(len(zoom))[:, None]).sum(axis=0)
    # A node's roughness takes in its neighbours', whether or not another point needs them.
    low, high = _nodes_in_use(mesh, within, starts)
    low, high = np.maximum(low - 1, 0), np.minimum(high + 1, mesh.side)
    discrete = cells.is_discrete[:, cells.group_of(keys)]

    def fit(job: tuple[_Grids, Array]) -> None:
        grids, own = job
        box = _box(low[:, own], high[:, own])
        window, extent = _window(mesh, grids, keys[own, None] + steps)
        matrices = [
            transfer(method, mesh, int(z))[:, rows, columns]
            for z, rows, columns in zip(zoom[:, own[0]], extent, box, strict=True)
        ]
        nodes = _convolve(method, window, matrices)
        index, slots = ranges(starts[own], sizes[own]), np.arange(len(own)).repeat(sizes[own])

        def read(span: slice) -> None:
            places, where = within.take(index[span], axis=1), slots[span]
            moments = np.empty((nodes.shape[1], len(where)))
            for part in threads.spans(len(where), 2 * _NODES_PER_BLOCK // numbers):
                around, weights = mesh.stencils(places[:, part], where[part], box)
                values = nodes.take(around.T, axis=0, mode="wrap")
                moments[:, part] = (np.ascontiguousarray(weights.T)[:, None] @ values)[:, 0].T
            noise = np.abs(moments[-2:]) + (_ROUNDING * np.abs(moments[0]) + _LEAST_NOISE)
            fits[:, index[span]] = method.solve(moments[:-2], noise, discrete[:, own[where]])

        numbers = nodes.shape[1] * mesh.order**method.n_features
        threads.run(read, threads.spans(len(index), _POINTS_PER_BLOCK))

    for part in threads.spans(len(keys), _NODES_IN_MEMORY // volume):
        grids = _spread(mesh, cells, np.unique(keys[part, None] + steps))
        alike = [np.flatnonzero(kinds[part] == k) + part.start for k in np.unique(kinds[part])]
        most = _NODES_PER_BLOCK // (volume * len(steps))
        threads.run(fit, [(grids, own[s]) for own in alike for s in threads.spans(len(own), most)])
    return fits


def _nodes_in_use(mesh: Mesh, within: Array, starts: Array) -> tuple[Array, Array]:
    """For each run of points, the first node that it touches and the one after the last."""
    low, high = (f.reduceat(within, starts, axis=1) for f in (np.minimum, np.maximum))
    return mesh.first_nodes(low), mesh.first_nodes(high) + mesh.order


def _box(low: Array, high: Array) -> list[slice]:
    return [slice(int(a.min()), int(b.max())) for a, b in zip(low, high, strict=True)]


def _spread(mesh: Mesh, cells: Cells, keys: Array) -> _Grids:
    """The grids of the cells among `keys` that have sources."""
    starts, sizes = cells.residents(keys)
    keys, starts, sizes = keys[sizes > 0], starts[sizes > 0], sizes[sizes > 0]
    rows, slots = ranges(starts, sizes), np.arange(len(keys)).repeat(sizes)
    within = cells.sources.within.take(rows, axis=1).clip(0, 1)
    low, high = _nodes_in_use(mesh, within, starts_of(sizes))
    sums = np.zeros((len(keys) + 1, 2, *[mesh.side] * cells.n_features))

    def spread(span: slice) -> tuple[tuple[slice, ...], Array]:
        own = slice(int(slots[span.start]), int(slots[span.stop - 1]) + 1)
        box = _box(low[:, own], high[:, own])
        index, weights = mesh.stencils(within[:, span], slots[span] - own.start, box)
        shape = [part.stop - part.start for part in (own, *box)]
        totals = [
            np.bincount(index.ravel(), (weights * values.take(rows[span])).ravel(), np.prod(shape))
            for values in (cells.weights, cells.totals)
        ]
        return (own, slice(None), *box), np.stack([t.reshape(shape) for t in totals], axis=1)

    step = min(_NODES_PER_BLOCK // mesh.order**cells.n_features, _POINTS_PER_BLOCK)
    spans = threads.spans(len(rows), step)
    for wave in threads.spans(len(spans), 32):
        for place, part in threads.run(spread, spans[wave]):
            sums[place] += part
    return _Grids(keys, sums, low, high)


def _window(mesh: Mesh, grids: _Grids, around: Array) -> tuple[Array, list[slice]]:
    """For some cells, one grid of each and those `around` it, cut down to the nodes in use."""
    slots = grids.keys.searchsorted(around)
    found = grids.keys.take(slots, mode="clip") == around
    slots[~found] = -1
    corners = np.array(list(product(range(3), repeat=len(grids.low)))) * mesh.steps
    shift = corners[np.nonzero(found)[1]].T
    extent = _box(grids.low[:, slots[found]] + shift, grids.high[:, slots[found]] + shift)
    window = np.zeros((len(slots), 2, *[span.stop - span.start for span in extent]))
    for k in np.flatnonzero(found.any(axis=0)):
        used = slots[found[:, k], k]
        box = _box(grids.low[:, used], grids.high[:, used])
        moved = [
            slice(own.start + corner - span.start, own.stop + corner - span.start)
            for own, corner, span in zip(box, corners[k], extent, strict=True)
        ]
        window[:, :, *moved] += grids.sums[:, :, *box][slots[:, k]]
    return window, extent


def _convolve(method: Method, window: Array, matrices: list[Array]) -> Array:
    """A row for each of the cells' nodes: the moments, then the roughness of w and of w·y."""
    # A sum is named by its grid and by the matrix that it has applied along each feature so far.
    sums: dict[Powers, Array] = {(0,): window[:, 0], (1,): window[:, 1]}
    shape = (len(window), *(matrix.shape[2] for matrix in matrices))

    def total(name: Powers) -> Array:
        if name not in sums:
            matrix = matrices[len(name) - 2][name[-1]]
            lines = total(name[:-1]).reshape(len(window), len(matrix), -1).mT
            sums[name] = (lines[:, 0] if lines.shape[1] == 1 else lines) @ matrix
        return sums[name]

    def roughness(grid: int, kinds: list[int]) -> Array:
        along = np.eye(len(matrices), dtype=int)
        summed = np.zeros(shape)
        for axis, own in enumerate(along, start=1):
            rough = sum(np.abs(total((grid, *map(int, own * kind)))) for kind in kinds)
            # Differences cross zero from node to node, so each takes in its neighbours'.
            lines = np.reshape(rough, shape).swapaxes(0, axis)
            spread = lines.copy()
            np.maximum(spread[1:], lines[:-1], out=spread[1:])
            np.maximum(spread[:-1], lines[1:], out=spread[:-1])
            summed += spread.swapaxes(0, axis)
        return summed

    columns = [total((0, *powers)) for powers in method.weight_powers]
    columns += [total((1, *powers)) for powers in method.term_powers]
    columns += [roughness(0, [-1, -2] if method.degree else [-1]), roughness(1, [-1])]
    sums.clear()  # the closures refer to each other, and would keep these alive
    return np.array([column.ravel() for column in columns]).T.copy()
