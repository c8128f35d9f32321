"""Stacks of small matrices `(G, m, k)` in Fortran order, so that loops run over the groups."""

import numpy as np

from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array

_CELLS_PER_CHUNK = 1 << 17
_MOST_LOOPED = 512  # multiplications in a product, beyond which BLAS is worth a call a group


def chunks(stack: Array) -> list[slice]:
    """Cache-sized runs of the groups."""
    return threads.spans(len(stack), _CELLS_PER_CHUNK // max(stack.shape[2] ** 2, 1))


def tall(stack: Array) -> Array:
    """The rows of all the groups, as one matrix."""
    return stack.reshape(stack.shape[0] * stack.shape[1], stack.shape[2], order="F")


def triangle(rows: Array) -> Array:
    """The square `R` of one matrix's QR."""
    found = np.zeros((rows.shape[1], rows.shape[1]))
    found[: len(rows)] = np.linalg.qr(rows, mode="r")
    return found


def by_matrix(stack: Array, matrix: Array) -> Array:
    """Each group's matrix times one that they share."""
    rows: Array = (matrix.T @ tall(stack).T).T
    return rows.reshape(*stack.shape[:2], matrix.shape[1], order="F")


def product(left: Array, right: Array) -> Array:
    """Each group's two matrices, multiplied."""
    if left.shape[1] * left.shape[2] * right.shape[2] > _MOST_LOOPED:
        return np.ascontiguousarray(left) @ np.ascontiguousarray(right)  # type: ignore[no-any-return]
    return np.einsum("gij,gjk->gik", left, right, order="F")  # type: ignore[no-any-return]


def beside(*stacks: Array, axis: int = 2) -> Array:
    """Stacks joined along their columns, or their rows. One group's matrix serves for all."""
    count = max(map(len, stacks))
    parts = [np.broadcast_to(stack, (count, *stack.shape[1:])).T for stack in stacks]
    shape = list(parts[0].shape)
    shape[2 - axis] = sum(stack.shape[axis] for stack in stacks)
    return np.concatenate(parts, axis=2 - axis, out=np.empty(shape)).T


def moments(left: Array, right: Array) -> Array:
    """`Σ left[a, b] · right[c, d]` over the groups, with the axes `a b c d`."""
    flat = [stack.reshape(len(stack), -1, order="F") for stack in (left, right)]
    total: Array = flat[0].T @ flat[1]
    return total.reshape(*left.shape[1:], *right.shape[1:], order="F")
