"""The middle of a sandwich covariance, from each row's whitened score `(r, n)`."""

from collections.abc import Sequence

import numpy as np

from polars_regr.core.accumulate import accumulate
from polars_regr.core.arrays import Array
from polars_regr.core.partition import Partition
from polars_regr.core.rows import Rows


def products(partition: Partition, columns: Sequence[Array] | Array) -> Array:
    """Each group's plain cross-products `(G, r, r)` of some finite columns."""
    *others, last = columns
    root = accumulate(Rows(partition, others, last, screened=True)).uncentred()
    return root.mT @ root


def newey_west(partition: Partition, scores: Array, lags: int) -> Array:
    """Cross-products with Bartlett weights on `lags` neighbours. The rows lie group by group."""
    place = np.arange(partition.n_rows) - partition.starts[partition.codes]
    earlier = np.zeros_like(scores)
    for lag in range(1, min(lags, int(partition.sizes.max(initial=0)) - 1) + 1):
        earlier[:, lag:] += scores[:, :-lag] * ((place[lag:] >= lag) * (1 - lag / (lags + 1)))
    size = len(scores)
    both = products(partition, [*scores, *earlier])
    return both[:, :size, :size] + both[:, :size, size:] + both[:, size:, :size]  # type: ignore[no-any-return]
