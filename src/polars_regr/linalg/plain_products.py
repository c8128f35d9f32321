"""Shortcuts to one group's products `(1, k, k)` of `[1, columns − shift]`, and that shift."""

from collections.abc import Sequence

import numpy as np

from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array

_FEW_COLUMNS, _PIECE, _SAMPLE = 5, 1 << 16, 256


def of_one_block(columns: Sequence[Array]) -> tuple[Array, Array]:
    """This takes a sixth off a small fit."""
    data = np.empty((len(columns) + 1, len(columns[0])))
    data[0], data[1:] = 1, columns
    shift = data[None, 1:, data.shape[1] // 2].copy()
    data[1:] -= shift.T
    return (data @ data.T)[None], shift


def of_centred(columns: Sequence[Array]) -> tuple[Array, Array] | None:
    """Without a copy, which halves the time, if zero is as good a shift as a typical row.

    That is so of residuals, and of columns that have lost their effects.
    """
    count, width = len(columns[0]), len(columns) + 1
    if len(columns) > _FEW_COLUMNS or any(column.dtype != np.float64 for column in columns):
        return None
    sample = np.array([column[:: count // _SAMPLE] for column in columns])
    if not (2 * sample.mean(axis=1) ** 2 < np.square(sample).mean(axis=1)).all():
        return None
    ones, (left, right) = np.ones(_PIECE), np.triu_indices(width)

    def multiply(span: slice) -> list[float]:
        own = [ones[: span.stop - span.start], *(column[span] for column in columns)]
        return [own[i].dot(own[j]) if j else len(own[0]) for i, j in zip(left, right, strict=True)]

    grams = np.empty((1, width, width))
    with threads.single_threaded_blas():
        sums = np.sum(threads.run(multiply, threads.spans(count, _PIECE)), axis=0)
    grams[0, left, right] = grams[0, right, left] = sums
    return grams, np.zeros((1, width - 1))
