"""The middle of a sandwich covariance, from each row's whitened score `(r, n)`."""

from collections.abc import Sequence

import numpy as np

from polars_regr.core import threads
from polars_regr.core.accumulate import accumulate
from polars_regr.core.arrays import Array
from polars_regr.core.partition import Partition
from polars_regr.core.ragged import places_within
from polars_regr.core.rows import Rows, rows_per_block


def products(partition: Partition, columns: Sequence[Array] | Array) -> Array:
    """Each group's plain cross-products `(G, r, r)` of some finite columns."""
    *others, last = columns
    root = accumulate(Rows(partition, others, last, screened=True)).uncentred()
    return root.mT @ root


def newey_west(partition: Partition, scores: Array, lags: int) -> Array:
    """Cross-products with Bartlett weights on `lags` neighbours. The rows lie group by group."""
    place = places_within(partition.sizes)
    earlier = np.zeros(scores.shape)

    def look_back(span: slice) -> None:
        for lag in range(1, min(lags, int(place[span].max(initial=0))) + 1):
            later = slice(max(span.start, lag), span.stop)
            share = (place[later] >= lag) * (1 - lag / (lags + 1))
            earlier[:, later] += scores[:, later.start - lag : later.stop - lag] * share

    threads.run(look_back, threads.spans(partition.n_rows, rows_per_block(len(scores))))
    size = len(scores)
    both = products(partition, [*scores, *earlier])
    return both[:, :size, :size] + both[:, :size, size:] + both[:, size:, :size]  # type: ignore[no-any-return]
