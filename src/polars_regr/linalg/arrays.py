"""Array types and constants shared by the core."""

from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Dtypes and shapes are stated in docstrings: NumPy's stubs lose both through arithmetic.
Array: TypeAlias = NDArray[Any]
# A field that is saved declares its kind and shape, as in `Annotated[Floats, "G p"]`. There are
# `G` groups, `p` terms, `k = p + 1` columns and `q` coefficients; other letters are free.
Floats: TypeAlias = Annotated[Array, "f"]
Ints: TypeAlias = Annotated[Array, "iu"]
Bools: TypeAlias = Annotated[Array, "b"]
Index: TypeAlias = Array | slice

EPS = float(np.finfo(np.float64).eps)


def ratio(top: Array, bottom: Array) -> Array:
    """`top / bottom`, and zero where `bottom` is zero."""
    result: Array = top / np.where(bottom == 0, np.inf, bottom)
    return result


def norms(matrices: Array) -> Array:
    """The column norms `(G, k)` of a stack `(G, m, k)`."""
    result: Array = np.sqrt(np.einsum("gij,gij->gj", matrices, matrices))
    return result


def dot(left: Array, right: Array) -> Array:
    """Row-wise inner products of two `(G, k)` arrays."""
    result: Array = np.einsum("gj,gj->g", left, right)
    return result


def times(matrices: Array, vectors: Array) -> Array:
    """`(G, m, k)` times `(G, k)`."""
    if matrices.shape[1] * matrices.shape[2] > 1024:
        return np.matmul(matrices, vectors[:, :, None])[:, :, 0]  # type: ignore[no-any-return]
    result: Array = np.einsum("gij,gj->gi", matrices, vectors)
    return result
