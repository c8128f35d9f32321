"""Sums of columns by an integer code of each row."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array

_PIECE = 1 << 17
# For fewer rows, SciPy's calls cost more than its loop saves.
_SHORT = 1 << 14
# Some rows, and the `_range` of each coding in them.
_Piece: TypeAlias = tuple[slice, list[tuple[int, int]]]


def sums_by(
    codings: Sequence[tuple[Array, int]], columns: Callable[[slice], Iterable[Array]]
) -> list[Array]:
    """The sums `(k, size)` by each of some `(codes, size)`.

    The `columns` are asked for a span of rows at a time, which stays in cache if the codes ascend.
    """
    n_rows = len(codings[0][0])

    def with_ranges(span: slice) -> _Piece:
        return span, [_range(codes[span]) for codes, _ in codings]

    def add(piece: _Piece) -> list[tuple[int, list[Array]]]:
        span, own = piece[0], list(columns(piece[0]))
        return [
            (low, summed(codes[span] - low if low else codes[span], size, own))
            for (codes, _), (low, size) in zip(codings, piece[1], strict=True)
        ]

    pieces = threads.run(with_ranges, threads.even_spans(n_rows, _PIECE))
    # Each piece has sums for its whole range of codes, so it must have more rows than that.
    reach = sum(max(size for _, size in own) for _, own in pieces) // len(pieces)
    if len(pieces) > 1 and 3 * reach > _PIECE:
        pieces = threads.run(with_ranges, threads.even_spans(n_rows, 3 * reach))
    parts = threads.run(add, pieces)
    totals = [np.zeros((len(parts[0][0][1]), size)) for _, size in codings]
    for part in parts:
        for total, (low, sums) in zip(totals, part, strict=True):
            for row, own in zip(total, sums, strict=True):
                row[low : low + len(own)] += own
    return totals


def as_column(codes: Array, size: int, values: Array) -> Any:
    """A sparse matrix of one column, with the `values` in rows that may repeat."""
    from scipy.sparse import csc_array

    return csc_array((values, codes, np.array([0, len(codes)], codes.dtype)), (size, 1))


def summed(codes: Array, size: int, columns: Sequence[Array]) -> list[Array]:
    """Each column's sums by code, in this thread."""
    if len(codes) <= _SHORT or not columns:
        return [np.bincount(codes, column, size).astype(float, copy=False) for column in columns]
    # Its product is twice as fast as `np.bincount`, and lets other threads run.
    matrix, found = as_column(codes, size, columns[0]), []
    for column in columns:
        matrix.data = column
        found.append(matrix @ np.ones(1))
    return found


def _range(codes: Array) -> tuple[int, int]:
    """The lowest code, and the count from there to the highest."""
    low = int(codes.min()) if len(codes) else 0
    return low, int(codes.max(initial=-1)) + 1 - low
