"""Factoring cross-products `(k, k, m)` as `L·D·Lᵀ`, and telling where rounding may have spoilt it.

A *factored* matrix holds `D` on its diagonal and `L`, whose own diagonal is one, below it.
"""

import numpy as np

from polars_regr.core.arrays import Array

# Rounding in the products may be magnified by the square of this, which leaves about ten digits.
MAX_CONDITION = 700.0


def diagonal_of(matrices: Array) -> Array:
    """A writable view `(k, m)`."""
    view: Array = np.einsum("iim->im", matrices)
    return view


def eliminate(products: Array) -> Array:
    """Factor the products in place, reading them on and above the diagonal."""
    for j in range(len(products)):
        row = products[j, j:]
        if j:
            row -= np.einsum("im,ikm->km", products[j, :j], products[:j, j:])
        np.multiply(row[1:], 1 / row[0], out=products[j + 1 :, j])
    return products


def is_clear(factored: Array, floors: Array) -> Array:
    """Whether the roots of the first pivots exceed `|L⁻¹|·floors`, as in the rule for rank.

    Taking every multiplier as positive gives a bound that spares most windows the inverse.
    """
    factored = factored[: len(floors), : len(floors)]
    pivots, bounds = diagonal_of(factored), floors.copy()
    for j in range(1, len(floors)):
        bounds[j] += np.einsum("im,im->m", np.abs(factored[j, :j]), bounds[:j])
    clear = np.asarray((bounds**2 <= pivots).all(axis=0))
    if not clear.all() and len(open_ := np.flatnonzero(~clear & (floors**2 <= pivots).all(axis=0))):
        inverse = np.abs(invert(factored[:, :, open_]))
        exact = np.einsum("ijm,jm->im", inverse, floors[:, open_])
        clear[open_] = (exact**2 <= pivots[:, open_]).all(axis=0)
    return clear


def invert(factored: Array) -> Array:
    """`L⁻¹`."""
    inverse = np.zeros(factored.shape)
    for j in range(len(factored)):
        inverse[j, j] = 1
        inverse[j, :j] = -np.einsum("im,ikm->km", factored[j, :j], inverse[:j, :j])
    return inverse
