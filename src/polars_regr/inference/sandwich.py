"""The middle of a sandwich covariance, from each row's whitened score `(r, n)`."""

from collections.abc import Sequence

import numpy as np

from polars_regr.linalg import threads
from polars_regr.linalg.accumulate import accumulate
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rows import Rows, rows_per_block
from polars_regr.linalg.triangles import cholesky, diagonal

# A share of a variance that counts as none.
_NONE = 1e-7


def products(partition: Partition, columns: Sequence[Array] | Array) -> Array:
    """Each group's plain cross-products `(G, r, r)` of some finite columns."""
    if not len(columns):
        return np.zeros((partition.n_groups, 0, 0))
    *others, last = columns
    root = accumulate(Rows(partition, others, last, screened=True)).uncentred()
    return root.mT @ root


def newey_west(partition: Partition, scores: Array, clock: Array, lags: int, reach: int) -> Array:
    """Cross-products with Bartlett weights on rows up to `lags` apart on the `clock`.

    It rises from each row to the next. Rows over `reach` apart belong to different series.
    """
    earlier = np.zeros(scores.shape)

    def look_back(span: slice) -> None:
        for back in range(1, min(lags + 1, span.stop)):
            later = slice(max(span.start, back), span.stop)
            before = slice(later.start - back, later.stop - back)
            apart = clock[later] - clock[before]
            if not (near := apart <= min(lags, reach)).any():
                break
            earlier[:, later] += scores[:, before] * (near * (1 - apart / (lags + 1)))

    threads.run(look_back, threads.spans(partition.n_rows, rows_per_block(len(scores))))
    size = len(scores)
    both = products(partition, [*scores, *earlier])
    return both[:, :size, :size] + both[:, :size, size:] + both[:, size:, :size]  # type: ignore[no-any-return]


def may_be_singular(meat: Array, rank: Array, noise: Array) -> Array:
    """The groups in which some direction among the first `rank` has next to no variance."""
    scale = _scale(meat, noise)
    meat = meat / scale[:, None, None]
    diagonal(meat)[np.arange(meat.shape[1]) >= rank[:, None]] = 1
    return ~(diagonal(cholesky(meat)) ** 2 > _NONE).all(axis=1) & np.isfinite(scale)


def mark_moments(partition: Partition, rows: Array, hashes: Array) -> tuple[Array, Array]:
    """`Σ c zzᵀ` and `Σ c² zzᵀ` of weighted whitened rows, with a mark `c` for each cluster."""
    marks = 1 + hashes / 2**64
    return products(partition, rows * np.sqrt(marks)), products(partition, rows * marks)


def blind_directions(moments: tuple[Array, Array], meat: Array, noise: Array) -> Array:
    """The projection `(G, r, r)` on the directions that only one cluster's rows have.

    The fit leaves that cluster's residuals no part along such a direction. It is an eigenvector
    of the first of the `moments`, under which the marks do not vary. That finds them all without
    a matrix for each cluster.
    """
    first, second = map(np.nan_to_num, moments)
    marks, axes = np.linalg.eigh(first)
    spread = np.einsum("gij,gij->gj", second @ axes, axes) - marks**2
    unseen = np.einsum("gij,gij->gj", meat @ axes, axes) <= _NONE * _scale(meat, noise)[:, None]
    axes = axes * (unseen & (marks > 0.5) & (spread < _NONE))[:, None]
    return axes @ axes.mT  # type: ignore[no-any-return]


def _scale(meat: Array, noise: Array) -> Array:
    return np.maximum(diagonal(meat).max(axis=1, initial=0), noise)  # type: ignore[no-any-return]
