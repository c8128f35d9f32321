"""Labels as 64-bit numbers that a saved fit can rely on.

Polars' own hashes change with its version and with the dtype, so they cannot name a fold.
"""

import zlib
from datetime import date

import numpy as np
import polars as pl

from polars_regr.columns.keys import group_rows, key_table
from polars_regr.columns.numbers import nanoseconds_per_tick
from polars_regr.core.arrays import Array
from polars_regr.core.hashing import mixed, text_hashes
from polars_regr.core.selection.folds import DTYPE_BITS
from polars_regr.features.categorical import labels_of

_NULL = np.uint64(2)  # the other hashes are odd, so none is zero
_HASHES_OF_POLARS_2_2 = {
    "a": 12015426485309150842,
    1.5: 4002881855117612688,
    date(2020, 1, 1): 8849829559162280954,
}


def distinct_labels(series: pl.Series) -> tuple[pl.Series, Array]:
    """The distinct labels, and each row's place among them."""
    keys, partition = group_rows(key_table([labels_of(series)]))
    return keys.to_series().cast(_plain(series.dtype)), partition.codes


def label_hashes(labels: pl.Series) -> Array:
    """A hash of each distinct label's value, whatever the dtype that holds it."""
    if labels.dtype in (pl.String, pl.Binary):
        texts = labels.cast(pl.Binary).fill_null(b"")
        bits = text_hashes(b"".join(texts.to_list()), texts.bin.size().to_numpy())
    elif labels.dtype.is_integer() or labels.dtype.is_temporal():
        numbers = labels.to_physical().cast(pl.Int64, wrap_numerical=True).fill_null(0)
        bits = numbers.to_numpy() * nanoseconds_per_tick(labels.dtype)
    else:
        floats = labels.cast(pl.Float64).fill_null(0).to_numpy()
        whole = labels.cast(pl.Int64, strict=False).fill_null(0).to_numpy()
        bits = np.where(whole == floats, whole, floats.view(np.int64))
    hashes = mixed(bits.view(np.uint64)) | np.uint64(1)
    return np.where(labels.is_null().to_numpy(), _NULL, hashes)


def label_aliases(labels: pl.Series) -> Array:
    """The hashes that release 0.1.0 took from Polars; zero where there are none to be had."""
    known = all(pl.Series([v]).hash()[0] == found for v, found in _HASHES_OF_POLARS_2_2.items())
    if not known or labels.dtype.is_integer():
        return np.zeros(len(labels), np.uint64)
    return as_aliases(labels.hash().to_numpy(), labels.dtype)


def as_aliases(hashes: Array, dtype: pl.DataType) -> Array:
    """Polars' hashes, marked with the dtype that they depend on. Zero stays zero."""
    mark = np.uint64(zlib.crc32(str(_plain(dtype)).encode()) | 1) & DTYPE_BITS
    return np.where(hashes == 0, hashes, hashes & ~DTYPE_BITS | mark)


def _plain(dtype: pl.DataType) -> pl.DataType:
    return pl.String() if isinstance(dtype, pl.Categorical | pl.Enum) else dtype
