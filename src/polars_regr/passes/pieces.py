"""Cache-sized pieces of compact rows, on which threads can work apart."""

from dataclasses import replace

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rows import Rows


def piece_of(rows: Rows, groups: Array, span: slice) -> tuple[Rows, Array]:
    """A span of the rows, and those of their `groups` that it touches."""
    whole = rows.partition
    if span.stop - span.start == whole.n_rows:
        return rows, groups
    first, last = whole.starts.searchsorted([span.start, span.stop - 1], "right") - 1
    starts = np.maximum(whole.starts[first : last + 1], span.start)
    rows = rows.split(Partition(np.diff(starts, append=span.stop)), np.arange(first, last + 1))
    return replace(
        rows,
        inputs=[column[span] for column in rows.inputs],
        target=rows.target[span],
        weights=None if rows.weights is None else rows.weights[span],
        extras={name: column[span] for name, column in rows.extras.items()},
    ), groups[first : last + 1]
