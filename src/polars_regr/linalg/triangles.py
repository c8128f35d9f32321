"""Factorisations of stacks of matrices `(G, m, k)`.

LAPACK costs a microsecond or more per matrix, and one singular matrix fails the whole stack. For
many small matrices it is faster to loop over columns, with the group axis last in memory.
Nothing here raises: a matrix that has no answer gets NaN or infinity.
"""

from contextlib import suppress

import numpy as np

from polars_regr.linalg.arrays import Array, ratio

# NumPy solves and inverts by LU. From this size on, OpenBLAS turns to a threaded LU that overflows
# the stacks of Polars' threads. On a triangle, LU wastes too much work well before that.
_THREADED_LU = 100
_WIDEST_LU = 48


def triangularize(matrices: Array) -> Array:
    """The upper-trapezoidal `R` `(G, min(m, k), k)` of a Householder QR."""
    n_groups, height, width = matrices.shape
    if width > 2 * height > 32:  # LAPACK would apply the reflections one at a time
        basis, square = np.linalg.qr(matrices[:, :, :height])
        return np.concatenate([square, basis.mT @ matrices[:, :, height:]], axis=2)
    if not many_small(n_groups, width) or height > 4 * width + 16:
        return np.asarray(np.linalg.qr(matrices, mode="r"))
    work = _group_last(matrices)
    for j in range(min(height - 1, width)):
        _reflect(work[j, j:], work[j + 1 :, j:])
    return _group_first(work[:width])


def join_triangles(top: Array, bottom: Array, dense: int = 0) -> Array:
    """`R` of two stacked upper-trapezoidal matrices. `bottom` starts with `dense` full rows."""
    n_groups, height, width = top.shape
    if not many_small(n_groups, width) or height < width:
        return triangularize(np.concatenate([top, bottom], axis=1))
    upper, lower = _group_last(top), _group_last(bottom)
    for j in range(width):
        _reflect(upper[j, j:], lower[: dense + j + 1, j:])
    return _group_first(upper)


def cholesky(grams: Array) -> Array:
    """The upper-triangular `R` with `RᵀR = gram`. Only the upper triangle is read."""
    n_groups, width, _ = grams.shape
    if not many_small(n_groups, width):
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(grams, upper=True)
    if width > _WIDEST_LU:  # looking for the matrices that fail is faster than the loop
        if n_groups == 1:
            return np.full(grams.shape, np.nan)
        return np.concatenate([cholesky(half) for half in np.array_split(grams, 2)])
    work = _group_last(grams)
    for j in range(width):
        row = work[j, j:]
        if j:
            row -= np.einsum("ig,ikg->kg", work[:j, j], work[:j, j:])
        row /= np.sqrt(row[0])
        work[j, :j] = 0
    return _group_first(work)


def solve_upper(triangles: Array, right: Array, *, transposed: bool = False) -> Array:
    """`R⁻¹ right`, or `R⁻ᵀ right`, for square `R` and `right` of shape `(G, k, r)`."""
    if transposed:  # reversing both axes makes the transpose upper-triangular again
        flipped = triangles.mT[:, ::-1, ::-1]
        return solve_upper(flipped, right[:, ::-1])[:, ::-1]
    n_groups, width, _ = triangles.shape
    if width > _WIDEST_LU:
        half = width // 2
        second = solve_upper(triangles[:, half:, half:], right[:, half:])
        rest = right[:, :half] - triangles[:, :half, half:] @ second
        return np.concatenate([solve_upper(triangles[:, :half, :half], rest), second], axis=1)
    if not many_small(n_groups, width):
        with suppress(np.linalg.LinAlgError):
            return np.linalg.solve(triangles, right)
    upper, work = _read_group_last(triangles), _group_last(right)
    for j in reversed(range(width)):
        work[j] -= np.einsum("ig,ikg->kg", upper[j, j + 1 :], work[j + 1 :])
        work[j] /= upper[j, j]
    return _group_first(work)


def solve_definite(grams: Array, right: Array) -> Array:
    """`gram⁻¹ right` for positive definite matrices, and `right` of shape `(G, k, r)`."""
    n_groups, width, _ = grams.shape
    if width < _THREADED_LU and not many_small(n_groups, width):
        with suppress(np.linalg.LinAlgError):
            return np.linalg.solve(grams, right)
    root = cholesky(grams)
    return solve_upper(root, solve_upper(root, right, transposed=True))


def invert_upper(triangles: Array) -> Array:
    """`R⁻¹` for square upper-triangular `R`."""
    n_groups, width, _ = triangles.shape
    if not many_small(n_groups, width):
        if width > _WIDEST_LU:
            return _invert_by_halves(triangles)
        with suppress(np.linalg.LinAlgError):
            return np.linalg.inv(triangles)
    upper = _read_group_last(triangles)
    inverse = np.zeros(upper.shape)
    for j in reversed(range(width)):
        inverse[j, j] = 1 / upper[j, j]
        rest = np.einsum("ig,ikg->kg", upper[j, j + 1 :], inverse[j + 1 :, j + 1 :])
        np.multiply(rest, -inverse[j, j], out=inverse[j, j + 1 :])
    return _group_first(inverse)


def diagonal(matrices: Array) -> Array:
    """A writable view of the diagonals of square matrices."""
    view: Array = np.einsum("gii->gi", matrices)
    return view


def _invert_by_halves(triangles: Array) -> Array:
    half = triangles.shape[1] // 2
    inverse = np.zeros(triangles.shape)
    inverse[:, :half, :half] = first = invert_upper(triangles[:, :half, :half])
    inverse[:, half:, half:] = second = invert_upper(triangles[:, half:, half:])
    inverse[:, :half, half:] = -first @ triangles[:, :half, half:] @ second
    return inverse


def _reflect(head: Array, body: Array) -> None:
    """Zero the first column of `body` `(m, k, G)` into the row `head` `(k, G)`, in place."""
    tail = body[:, 0]
    length = np.copysign(np.sqrt(head[0] ** 2 + np.einsum("ig,ig->g", tail, tail)), head[0])
    lead = head[0] + length
    shares = lead * head[1:] + np.einsum("ig,ikg->kg", tail, body[:, 1:])
    shares *= ratio(np.ones(1), lead * length)
    head[1:] -= lead * shares
    body[:, 1:] -= tail[:, None] * shares
    head[0] = -length
    tail[:] = 0


def many_small(n_groups: int, width: int) -> bool:
    return width <= 16 and n_groups >= 64


def _group_last(matrices: Array) -> Array:
    return np.array(matrices.transpose(1, 2, 0), order="C")


def _read_group_last(matrices: Array) -> Array:
    is_ready = matrices.strides[0] == matrices.itemsize
    return matrices.transpose(1, 2, 0) if is_ready else _group_last(matrices)


def _group_first(matrices: Array) -> Array:
    return matrices.transpose(2, 0, 1)
