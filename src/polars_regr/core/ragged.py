"""Flat arrays that hold consecutive runs of different lengths."""

from itertools import pairwise

import numpy as np

from polars_regr.core.arrays import Array


def starts_of(sizes: Array) -> Array:
    starts: Array = sizes.cumsum() - sizes
    return starts


def ranges(starts: Array, sizes: Array) -> Array:
    """`arange(start, start + size)` for every run, joined."""
    positions = (starts - starts_of(sizes)).repeat(sizes)
    positions += np.arange(len(positions))
    return positions


def bundles(sizes: Array, most: int) -> list[slice]:
    """Cut the runs into bundles of about `most` items in all. A longer run stands alone."""
    cuts = np.diff(starts_of(sizes) // most, prepend=-1).astype(bool) | (sizes > most)
    return [slice(a, b) for a, b in pairwise([*np.flatnonzero(cuts).tolist(), len(sizes)])]


def sort_within(values: Array, sizes: Array) -> Array:
    """The order that sorts each run along the last axis of `values`. Ties fall in any order."""
    order = values.argsort()
    if len(sizes) == 1:
        return order
    owner = np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))).repeat(sizes)
    return np.take_along_axis(order, owner.take(order).argsort(kind="stable"), -1)
