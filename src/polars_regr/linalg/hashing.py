"""Randomness that depends on a row's values alone, and so on neither row order nor batches."""

from collections.abc import Sequence

import numpy as np

from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array

# A computed column's last bits can vary with how its rows were batched, so they are left out.
_IGNORED_BITS = np.uint64(20)


def row_hashes(columns: Sequence[Array], seed: int) -> Array:
    """64 bits for each row of some numeric columns, whatever their dtypes."""
    multipliers = mixed(np.arange(1, len(columns) + 1, dtype=np.uint64)) | np.uint64(1)
    hashes = np.full(len(columns[0]), mixed(np.array([seed % 2**64], np.uint64))[0])

    def fill(span: slice) -> None:
        total, values = hashes[span], np.empty(span.stop - span.start)
        bits = values.view(np.uint64)
        for column, multiplier in zip(columns, multipliers, strict=True):
            np.add(column[span], 0.0, out=values)  # no -0.0
            bits >>= _IGNORED_BITS
            bits *= multiplier
            total += bits
        total[:] = mixed(total)

    threads.run(fill, threads.spans(len(hashes), 1 << 16))
    return hashes


def text_hashes(joined: bytes, sizes: Array) -> Array:
    """64 bits for each of some byte strings, which lie end to end."""
    ends = np.cumsum(sizes, dtype=np.int64)
    places = np.arange(len(joined)) - np.repeat(ends - sizes, sizes)
    totals = np.zeros(len(joined) + 1, np.uint64)
    mixed((places << 8 | np.frombuffer(joined, np.uint8)).view(np.uint64)).cumsum(out=totals[1:])
    return totals[ends] - totals[ends - sizes]


def mixed(bits: Array) -> Array:
    """SplitMix64's output function: every bit of the result depends on every bit given."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    bits ^= bits >> np.uint64(31)
    return bits
