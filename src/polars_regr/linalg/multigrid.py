"""Conjugate gradients for many systems at once, and a preconditioner for a graph's Laplacian."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from polars_regr.linalg.arrays import Array, ratio

# A dense array, or one of SciPy's compressed rows.
Matrix: TypeAlias = Any
# Takes vectors `(c, n)` to others.
Operator: TypeAlias = Callable[[Array], Array]

MOST_STEPS = 10_000
_DAMPING = 0.85
# Values that are constant in an aggregate fall short of a smooth error.
_OVERSHOOT = 1.5


class Blocks:
    """Which of `n_groups` independent systems each unknown belongs to."""

    def __init__(self, owners: Array, n_groups: int) -> None:
        self.owners, self.n_groups = owners, n_groups

    def dots(self, left: Array, right: Array) -> Array:
        """The inner products `(c, G)` of vectors `(c, n)`."""
        if self.n_groups == 1:
            return np.vecdot(left, right)[:, None]  # type: ignore[no-any-return]
        return np.array([np.bincount(self.owners, each, self.n_groups) for each in left * right])

    def spread(self, values: Array) -> Array:
        return values if self.n_groups == 1 else values.take(self.owners, axis=1)


def conjugate_gradients(
    apply: Operator,
    precondition: Operator,
    blocks: Blocks,
    problem: tuple[Array, Array, Array],
    *,
    patient: bool,
) -> Array:
    """Improve `x` in place, for the `problem` of `x`, right-hand sides `(c, n)` and goals `(c, G)`.

    A goal bounds the square of the preconditioned residual. Returns which groups met theirs.
    Unless `patient`, it gives up at the first step that gains little.
    """
    x, wanted, goals = problem
    residual = wanted - apply(x) if x.any() else wanted.copy()
    direction = precondition(residual)
    size = blocks.dots(residual, direction)
    active = size > goals
    for _ in range(MOST_STEPS):
        if not active.any():
            break
        image = apply(direction)
        curvature = blocks.dots(direction, image)
        active &= curvature > 0
        length = blocks.spread(np.where(active, size / curvature, 0))
        x += length * direction
        residual -= length * image
        smoothed = precondition(residual)
        before, size = size, blocks.dots(residual, smoothed)
        active &= size > goals
        if not patient and (active & (size > before / 2)).any():
            break
        direction *= blocks.spread(np.where(active, size / before, 0))
        direction += smoothed
    return np.asarray((size <= goals).all(axis=0))


def times(matrix: Matrix, vectors: Array) -> Array:
    """The product with each of `vectors` `(c, n)`. SciPy is fastest with one at a time."""
    if isinstance(matrix, np.ndarray):
        return vectors @ matrix.T
    if len(vectors) == 1:
        return (matrix @ vectors[0])[None]  # type: ignore[no-any-return]
    found = np.empty((len(vectors), matrix.shape[0]))
    for vector, out in zip(vectors, found, strict=True):
        out[:] = matrix @ vector
    return found


def without_diagonal(matrix: Matrix) -> Matrix:
    matrix = matrix.tocsr()
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    matrix.data[matrix.indices == rows] = 0
    matrix.eliminate_zeros()
    return matrix


class VCycle:
    """About the inverse of the Laplacian of a graph, given the weights of its `links`.

    A step of Jacobi comes before and after the same cycle on a smaller graph, in which each node
    has joined its heaviest neighbour.
    """

    def __init__(self, links: Matrix) -> None:
        from scipy.sparse import csr_array

        self.links, self.degrees = links, links @ np.ones(links.shape[0])
        self._step = ratio(np.array(_DAMPING), self.degrees)
        self._coarse: VCycle | None = None
        if links.nnz:
            self._joined = joined = _aggregates(links)
            left, right = joined.repeat(np.diff(links.indptr)), joined[links.indices]
            if len(apart := np.flatnonzero(left != right)):
                cells = links.data[apart], (left[apart], right[apart])
                self._coarse = VCycle(csr_array(cells, (joined.max() + 1,) * 2))

    def __call__(self, residual: Array) -> Array:
        x: Array = self._step * residual
        if self._coarse is not None:
            left = np.bincount(self._joined, (1 - _DAMPING) * residual + self.links @ x)
            x += (_OVERSHOOT * self._coarse(left)).take(self._joined)
        return (1 - _DAMPING) * x + self._step * (residual + self.links @ x)  # type: ignore[no-any-return]


def _aggregates(links: Matrix) -> Array:
    """Each node's aggregate. The nodes without links make up the first."""
    count, degrees = links.shape[0], np.diff(links.indptr)
    linked = np.flatnonzero(degrees)
    # Without the jitter, equal weights along a chain would make one aggregate of it.
    weights = links.data * np.random.default_rng(0).uniform(1, 1.5, count)[links.indices]
    heaviest = np.maximum.reduceat(weights, links.indptr[linked]).repeat(degrees[linked])
    best = np.flatnonzero(~(weights < heaviest))
    chosen = links.indices[best[best.searchsorted(links.indptr[linked])]]
    joined = np.zeros(count, np.intp)
    found = connected(linked, chosen, count)[linked]
    joined[linked] = (np.bincount(found) > 0).cumsum()[found]
    return joined


def connected(left: Array, right: Array, count: int) -> Array:
    """The component of each of `count` nodes, given the two ends of each link."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    apart = np.flatnonzero(left != right)
    graph = coo_array((np.ones(len(apart)), (left[apart], right[apart])), (count, count))
    return connected_components(graph, directed=False)[1]
