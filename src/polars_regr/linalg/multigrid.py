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
_DAMPING = 0.7
# Values that are constant in an aggregate fall short of a smooth error.
_OVERSHOOT = 1.4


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
    residual = wanted - apply(x)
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


def without_diagonal(matrix: Matrix) -> Matrix:
    matrix = matrix.tocsr()
    rows = np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))
    matrix.data[matrix.indices == rows] = 0
    matrix.eliminate_zeros()
    return matrix


class VCycle:
    """About the inverse of the Laplacian of a graph, given the weights of its `links`.

    A step of Jacobi comes before and after the same cycle on a smaller graph, in which each node
    has joined its heaviest neighbour. Both steps are multiplied out.
    """

    def __init__(self, links: Matrix) -> None:
        from scipy.sparse import diags_array

        degrees = links @ np.ones(links.shape[0])
        self.laplacian = (diags_array(degrees) - links).tocsr()
        step = diags_array(ratio(np.array(_DAMPING), degrees), format="csr")
        shrunk = step @ self.laplacian
        self._smooth = 2 * step - shrunk @ step
        self._coarse: VCycle | None = None
        if links.nnz:
            members = _aggregates(links)
            if (coarse := without_diagonal(members.T.tocsr() @ (links @ members))).nnz:
                self._up = members - shrunk @ members
                self._down, self._coarse = self._up.T.tocsr() * _OVERSHOOT, VCycle(coarse)

    def __call__(self, residuals: Array) -> Array:
        """Takes and gives a column for each system."""
        found: Array = self._smooth @ residuals
        if self._coarse is not None:
            found += self._up @ self._coarse(self._down @ residuals)
        return found


def _aggregates(links: Matrix) -> Matrix:
    """Which aggregate each node is a member of. A node without links is in none."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    count, degrees = links.shape[0], np.diff(links.indptr)
    linked = np.flatnonzero(degrees)
    # Without the jitter, equal weights along a chain would make one aggregate of it.
    weights = links.data * np.random.default_rng(0).uniform(1, 1.5, count)[links.indices]
    heaviest = np.maximum.reduceat(weights, links.indptr[linked]).repeat(degrees[linked])
    best = np.flatnonzero(~(weights < heaviest))
    chosen = links.indices[best[best.searchsorted(links.indptr[linked])]]
    ones, starts = np.ones(len(linked)), np.append(0, (degrees > 0).cumsum())
    graph = csr_array((ones, chosen, starts), (count, count))
    found, joined = np.unique(
        connected_components(graph, directed=False)[1][linked], return_inverse=True
    )
    return csr_array((ones, joined, starts), (count, len(found)))
