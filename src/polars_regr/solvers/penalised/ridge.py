"""Ridge: minimise `‖y − x·β‖² + ‖damping · β‖²`, for `x` `(G, m, p)` and `damping` `(G, p)`."""

import numpy as np

from polars_regr.linalg.arrays import Array, times
from polars_regr.linalg.triangles import diagonal, invert_upper, join_triangles, solve_upper


def ridge(x: Array, y: Array, damping: Array) -> tuple[Array, Array]:
    """The coefficients, and their effective number. `x` is upper-trapezoidal."""
    width = x.shape[2]
    if is_wide(x):
        return wide_ridge(x, y, damping)
    joined = damped_triangle(x, y, damping)
    square = joined[:, :width, :width]
    shrinkage = damping[:, :, None] * invert_upper(square)
    dof = width - np.einsum("gij,gij->g", shrinkage, shrinkage)
    return solve_upper(square, joined[:, :width, width:])[:, :, 0], np.maximum(dof, 0)


def spectrum(x: Array, rank: Array) -> tuple[Array, Array, Array]:
    """The thin SVD `U·diag(s)·Vᵀ` of `x`, as `U`, `s` and `V`. `s` is zero beyond the `rank`."""
    right, values, left = np.linalg.svd(x.mT, full_matrices=False)
    return left.mT, values * (np.arange(values.shape[1]) < rank[:, None]), right


def is_wide(x: Array) -> bool:
    """Whether a square matrix over the terms would be much larger than `x`."""
    return bool(x.shape[2] > max(2 * x.shape[1], 64))


def damped_triangle(x: Array, y: Array, damping: Array) -> Array:
    """The triangle of `[x y; diag(damping) 0]`. Unlike an SVD, QR does not mind column scales."""
    n_groups, _, width = x.shape
    penalty = np.zeros((n_groups, width + 1, width + 1))
    diagonal(penalty)[:, :-1] = damping
    return join_triangles(penalty, np.concatenate([x, y[:, :, None]], axis=2))


def wide_ridge(x: Array, y: Array, damping: Array) -> tuple[Array, Array]:
    """The same for many more terms than rows, never forming a `p × p` matrix.

    With `[(x / damping)ᵀ; I] = [Q₁; Q₂]·R`, the coefficients are `Q₁·Q₂ᵀ·y / damping`.
    """
    n_groups, height, width = x.shape
    identity = np.broadcast_to(np.eye(height), (n_groups, height, height))
    stacked = np.concatenate([(x / damping[:, None]).mT, identity], axis=1)
    # QR is accurate row by row, whatever the terms' scales, only with the large rows first.
    at = np.arange(n_groups)[:, None], np.argsort(-np.vecdot(stacked, stacked), axis=1)
    stacked[at] = np.linalg.qr(stacked[at])[0]
    upper, lower = stacked[:, :width], stacked[:, width:]
    return times(upper, times(lower.mT, y)) / damping, np.einsum("gij,gij->g", upper, upper)
