"""Rows in coordinates in which each group's terms are orthonormal.

Iterative solvers form cross-products again and again. In these coordinates, which come from the
summary, that costs no digits however ill-conditioned or redundant the terms are.
"""

from dataclasses import dataclass, replace

import numpy as np

from polars_regr.compat import cached
from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array, dot, times
from polars_regr.linalg.partition import Slabs
from polars_regr.linalg.rows import Rows, rows_per_block
from polars_regr.linalg.solution import LinearSolution
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.system import System
from polars_regr.linalg.triangles import cholesky, diagonal

# Keeps Cholesky going where the weights leave some direction with nothing but rounding.
_JITTER = 1e-14
# The `extras` of rows that become a tile's `folds`.
FOLDS = ("fold", "first fold")


@dataclass(frozen=True)
class Axes(Stack):
    """A row's `k` coordinates are `matrix · [1, terms − origin]`; each has a mean square of one.

    With an intercept, the first is the constant. `idle` `(G, k)` marks those that are always
    zero, because the group has redundant terms.
    """

    origin: Array
    matrix: Array
    idle: Array

    @classmethod
    def of(cls, system: System, inverse_root: Array | None = None) -> "Axes":
        summary, first = system.summary, int(system.intercept)
        root = system.inverse_root() if inverse_root is None else inverse_root
        root = root.mT * np.sqrt(summary.weight)[:, None, None]
        matrix = np.zeros((system.n_groups, first + root.shape[1], 1 + system.n_terms))
        matrix[:, first:, 1:] = root
        if first:
            matrix[:, 0, 0] = 1
            matrix[:, 1:, 0] = -times(root, summary.offset[:, :-1])
        return cls(summary.shift[:, :-1] * first, matrix, (matrix == 0).all(axis=2))

    def slopes(self, point: Array) -> Array:
        """The slopes `(G, p)` of the fit with coefficients `point` `(G, k)` on these axes."""
        return times(self.matrix[:, :, 1:].mT, point)


@dataclass
class Tile:
    """`S` slabs of `L` rows. Padding repeats a slab's last row, and is zero in `real`.

    `z` `(S, k, L)` holds the coordinates. `weights` is zero for padding too; None means ones.
    The rows are `weighted` if they have weights of their own. In cross-validation, `folds` has
    the fold that tests each row, and the first that may train on it.
    """

    groups: Array
    sizes: Array
    z: Array
    target: Array
    weights: Array | None
    offset: Array | None
    weighted: bool
    folds: tuple[Array, ...] = ()

    @classmethod
    def load(cls, rows: Rows, axes: Axes, slabs: Slabs, chosen: Array) -> "Tile":
        groups, sizes = slabs.groups[chosen], slabs.sizes[chosen]
        block = rows.load(groups, slabs.starts[chosen], sizes)
        block.data[0] = 1
        block.data[1:-1] -= axes.origin[groups].T[:, :, None]
        z = axes.matrix[groups] @ block.data[:-1].transpose(1, 0, 2)
        offset = rows.extras.get("offset")
        offset = None if offset is None else block.gather(offset).astype(np.float64)
        weights = None if block.weights is None else block.weights.copy()
        folds = tuple(block.gather(rows.extras[name]) for name in FOLDS if name in rows.extras)
        weighted = rows.weights is not None
        return cls(groups, sizes, z, block.target.copy(), weights, offset, weighted, folds)

    @cached
    def real(self) -> Array:
        return np.arange(self.target.shape[1]) < self.sizes[:, None]

    @cached
    def roots(self) -> Array | float:
        return 1.0 if self.weights is None else np.sqrt(self.weights)

    def padded(self, values: Array) -> Array:
        """Values `(S, L)` with each slab's last one repeated as its padding."""
        return np.where(self.real, values, values[np.arange(len(values)), self.sizes - 1, None])

    def weighed(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def total(self, values: Array) -> Array:
        """Each slab's weighted sum."""
        return values.sum(axis=1) if self.weights is None else np.vecdot(values, self.weights)  # type: ignore[no-any-return]


def usable(rows: Rows) -> Rows:
    """The same groups without their unusable rows, as tiles need them."""
    rows = rows.screen()
    return rows if rows.dropped is None else rows.compact()


def cut(rows: Rows, groups: Array, *, whole: bool) -> tuple[Slabs, list[Array]]:
    """The slabs of some groups (ascending), and those of each tile. `whole` splits no group."""
    longest = rows.partition.n_rows + 1 if whole else max(2048, 4 * rows.n_terms)
    slabs = rows.partition.slabs(longest, groups)
    return slabs, slabs.blocks(rows_per_block(rows.n_terms + 2), rows.partition.order)


def fitted(z: Array, point: Array) -> Array:
    """Each row's `z · point`, for `z` `(S, k, L)` and `point` `(S, k)`."""
    return (point[:, None] @ z)[:, 0]


def largest(values: Array) -> Array:
    """Each slab's maximum. On short slabs, finding its place is several times faster than `max`."""
    return values[np.arange(len(values)), values.argmax(axis=1)]  # type: ignore[no-any-return]


def least(values: Array) -> Array:
    return values[np.arange(len(values)), values.argmin(axis=1)]  # type: ignore[no-any-return]


def lengths(points: Array) -> Array:
    return np.sqrt(dot(points, points))


def moments(z: Array, values: Array) -> Array:
    """Each slab's `Σ value · z`."""
    return (z @ values[:, :, None])[:, :, 0]


def products(z: Array, weights: Array, *values: Array) -> Array:
    """Each slab's `Σ weight · z zᵀ`, with a further row `Σ value · z` for each of `values`."""
    n_slabs, width, length = z.shape
    if length > (most := 2 * rows_per_block(width)):  # a long slab would not stay in cache

        def of(span: slice) -> Array:
            return products(z[:, :, span], weights[:, span], *(v[:, span] for v in values))

        return np.sum(threads.run(of, threads.spans(length, most // 2)), axis=0)  # type: ignore[no-any-return]
    height = width + len(values)
    left = threads.scratch(n_slabs * height * length).reshape(n_slabs, height, length)
    np.multiply(z, weights[:, None], out=left[:, :width])
    for row, each in enumerate(values, width):
        left[:, row] = each
    return left @ z.mT


def root_of(grams: Array, idle: Array) -> Array:
    """The Cholesky triangles of `grams`, taking idle axes as unit vectors."""
    grams = grams.copy()
    squares = diagonal(grams)
    squares += _JITTER * squares + (idle | (squares == 0))
    return cholesky(grams)


def solve_with(inverse_root: Array, right: Array) -> Array:
    """`gram⁻¹ right`, given the inverse of the gram's triangle."""
    return times(inverse_root, times(inverse_root.mT, right))


def medians(values: Array, tile: Tile) -> Array:
    """Each slab's median."""
    low, high = middle_values(values, tile)
    return (low + high) / 2  # type: ignore[no-any-return]


def middle_values(values: Array, tile: Tile) -> tuple[Array, Array]:
    """The two values between which each slab's median lies."""
    sizes, length = tile.sizes, values.shape[1]
    if (sizes == length).all() and length > 1024:
        parted = np.partition(values, length // 2)
        return parted[:, : (length + 1) // 2].max(axis=1), parted[:, length // 2]
    ranked = values.copy() if (sizes == length).all() else np.where(tile.real, values, np.inf)
    ranked.sort()
    every = np.arange(len(sizes))
    return ranked[every, (sizes - 1) // 2], ranked[every, sizes // 2]


def typical_size(values: Array, tile: Tile) -> Array:
    """Each slab's lower median of the magnitudes that are not zero; zero if all are."""
    ranked = np.abs(values) * tile.real
    ranked.sort()
    from_end = np.count_nonzero(ranked, axis=1) // 2
    return ranked[np.arange(len(ranked)), -1 - from_end]  # type: ignore[no-any-return]


def solution_at(
    system: System, axes: Axes, point: Array, status: Array, metrics: dict[str, Array]
) -> LinearSolution:
    """Report the fit with coefficients `point` on `axes`."""
    return solution_with(system, point[:, 0], axes.slopes(point), status, metrics)


def solution_with(
    system: System,
    level: Array,
    slopes: Array,
    status: Array,
    metrics: dict[str, Array],
    dof: Array | None = None,
) -> LinearSolution:
    """Report `slopes`. With an intercept, the fit has this `level` at the terms' mean."""
    if not system.intercept:
        return LinearSolution.of(system, slopes, status, penalised_dof=dof, metrics=metrics)
    # An outlier can put the target's mean far from the fit, so the fit becomes the origin.
    summary = system.summary
    shift, offset = summary.shift.copy(), summary.offset.copy()
    offset[:, -1] += shift[:, -1] - level
    shift[:, -1] = level
    system.summary = replace(summary, shift=shift, offset=offset)
    return LinearSolution.of(
        system, slopes, status, penalised_dof=dof, bias=-offset[:, -1], metrics=metrics
    )
