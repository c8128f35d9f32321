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
_DAMPING = 0.9
# Values that are constant in an aggregate fall short of a smooth error.
_OVERSHOOT = 1.6
_MOST_EXACT = 256


class Blocks:
    """Which of `n_groups` independent systems each unknown belongs to."""

    def __init__(self, owners: Array, n_groups: int) -> None:
        self.owners, self.n_groups = owners, n_groups

    def dots(self, left: Array, right: Array) -> Array:
        """The inner products `(c, G)` of vectors `(c, n)`."""
        if self.n_groups == 1:
            return np.vecdot(left, right)[:, None]  # type: ignore[no-any-return]
        sums = [np.bincount(self.owners, each, self.n_groups) for each in left * right]
        return np.reshape(sums, (len(sums), self.n_groups))

    def spread(self, values: Array) -> Array:
        return values if self.n_groups == 1 else values.take(self.owners, axis=1)


def conjugate_gradients(
    apply: Operator,
    precondition: Operator,
    blocks: Blocks,
    problem: tuple[Array, Array, Array],
    patience: float | None = None,
) -> Array:
    """Improve `x` in place, for the `problem` of `x`, right-hand sides `(c, n)` and goals `(c, G)`.

    A goal bounds the square of the preconditioned residual. Returns which groups met theirs.
    It gives up once, at the pace of its last step, it would need more than `patience` further.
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
        if patience and (active & (size * (size / before) ** patience > goals)).any():
            break
        direction *= blocks.spread(np.where(active, size / before, 0))
        direction += smoothed
    return np.asarray((size <= goals).all(axis=0))


def times(matrix: Matrix, vectors: Array) -> Array:
    """The product with each of `vectors` `(c, n)`. SciPy takes few of them faster one by one."""
    if isinstance(matrix, np.ndarray) or len(vectors) > 2:
        return (matrix @ vectors.T).T  # type: ignore[no-any-return]
    found = matrix @ vectors[0] if len(vectors) == 1 else [matrix @ vector for vector in vectors]
    return np.reshape(found, (len(vectors), matrix.shape[0]))  # one row can give a scalar


def without_diagonal(matrix: Matrix) -> Matrix:
    matrix = matrix.tocsr()
    rows = np.arange(matrix.shape[0], dtype=matrix.indices.dtype).repeat(np.diff(matrix.indptr))
    matrix.data[matrix.indices == rows] = 0
    matrix.eliminate_zeros()
    return matrix


class Cycle:
    """About the inverse of the Laplacian of a graph, given the weights of its `links`.

    A step of Jacobi comes before and after the same cycle on a smaller graph, in which each node
    has joined its heaviest neighbour. A much smaller graph gets two cycles, and the smallest is
    solved exactly.
    """

    def __init__(self, links: Matrix) -> None:
        from scipy.sparse import csc_array, csr_array

        cells, count = links.tocoo(copy=False), links.shape[0]
        # Listed by column, short ragged rows cost neither branches nor chains of additions.
        self.links, self.degrees = cells.T, links @ np.ones(count)
        self._step = ratio(np.array(_DAMPING), self.degrees)
        self._coarse: Cycle | None = None
        self._gain = 1.0  # the most by which it can overshoot
        self._inverse = _inverse(links, self.degrees) if count <= _MOST_EXACT else None
        if links.nnz and self._inverse is None:
            self._joined = joined = _aggregates(links)
            kind, size = links.indices.dtype, int(joined.max()) + 1
            nodes = np.arange(count + 1, dtype=kind)
            self._members = csc_array((np.ones(count), joined.astype(kind), nodes), (size, count))
            pattern = self._members.indices.take(links.indices), links.indptr
            coarse = self._members.tocsr() @ csr_array((links.data, *pattern), (count, size))
            self._coarse = coarse = Cycle(without_diagonal(coarse))
            self._repeats = coarse._coarse is not None and 3 * coarse.links.nnz < links.nnz
            self._gain = _OVERSHOOT * (1 if self._repeats else coarse._gain)

    def __call__(self, residuals: Array) -> Array:
        if self._inverse is not None:
            return residuals @ self._inverse
        x: Array = self._step * residuals
        if self._coarse is not None:
            left = times(self._members, (1 - _DAMPING) * residuals + times(self.links, x))
            coarse = self._coarse._twice(left) if self._repeats else self._coarse(left)
            x += (_OVERSHOOT * coarse).take(self._joined, axis=1, mode="wrap")
        return (1 - _DAMPING) * x + self._step * (residuals + times(self.links, x))  # type: ignore[no-any-return]

    def _twice(self, residuals: Array) -> Array:
        """Again on what is left. Steps of twice the error would make it indefinite."""
        length = min(1, 1.9 / self._gain)
        x = length * self(residuals)
        return x + length * self(residuals - self.degrees * x + times(self.links, x))


def _inverse(links: Matrix, degrees: Array) -> Array:
    """Of a small Laplacian, in which the heaviest node of each component is tied to zero."""
    from scipy.sparse.csgraph import connected_components

    scale = ratio(np.ones(1), np.sqrt(degrees))
    matrix, ranked = -links.toarray() * scale * scale[:, None], np.argsort(-degrees)
    heaviest = np.unique(connected_components(links, directed=False)[1][ranked], return_index=True)
    ties = np.bincount(ranked[heaviest[1]], minlength=len(degrees))
    # Links that are next to nothing must not make it singular.
    np.fill_diagonal(matrix, 1 + 1e-10 + ties)
    return np.linalg.inv(matrix) * scale * scale[:, None]  # type: ignore[no-any-return]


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
