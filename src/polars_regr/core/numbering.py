"""Dense group codes from narrow integers, or from hashes."""

import numpy as np

from polars_regr.core import threads
from polars_regr.core.arrays import Array

_PIECE = 1 << 17
_REMIX = np.uint64(0x9E3779B97F4A7C15)


def tally(values: Array, low: int, span: int) -> Array:
    """How often each of `range(low, low + span)` occurs."""
    pieces = threads.spans(len(values), max(_PIECE, 4 * span))
    counts = threads.run(lambda piece: np.bincount(values[piece] - low, minlength=span), pieces)
    return np.sum(counts, axis=0)  # type: ignore[no-any-return]


def translated(values: Array, low: int, table: Array) -> Array:
    """`table[values − low]`, as Int32."""
    table, codes = table.astype(np.int32), np.empty(len(values), np.int32)
    threads.run(
        lambda piece: table.take(values[piece] - low, out=codes[piece], mode="wrap"),
        threads.spans(len(values), _PIECE),
    )
    return codes


def number_hashes(hashes: Array, stride: int = 16) -> tuple[Array, Array]:
    """A number for each distinct hash: that of each row, and a row with each number.

    Every `stride`-th row claims a slot of a table, and all rows look theirs up. Those that find
    another hash there, or none, go on to a smaller round.
    """
    claims = np.arange(0, len(hashes), stride)
    shift = np.uint64(63 - len(claims).bit_length())
    table = np.full(1 << (64 - int(shift)), -1, np.intp)
    table[(hashes[::stride] >> shift).view(np.intp)] = claims
    examples = table[taken := np.flatnonzero(table >= 0)]
    table[taken] = np.arange(len(examples))
    known, numbers = hashes.take(examples), np.empty(len(hashes), np.intp)

    def look_up(piece: slice) -> Array:
        found = table.take((hashes[piece] >> shift).view(np.intp), out=numbers[piece], mode="wrap")
        return np.flatnonzero(known.take(found, mode="wrap") != hashes[piece]) + int(piece.start)

    missed = np.concatenate(threads.run(look_up, threads.spans(len(hashes), _PIECE)))
    if not len(missed):
        return numbers, examples
    more_numbers, more_examples = number_hashes(hashes.take(missed) * _REMIX, stride // 4 or 1)
    numbers[missed] = more_numbers + len(examples)
    return numbers, np.concatenate([examples, missed[more_examples]])
