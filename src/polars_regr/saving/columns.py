"""A target's arrays as the columns of its rows, of which there is one per group."""

import zlib
from base64 import b64decode, b64encode
from typing import Any

import numpy as np
import polars as pl

from polars_regr.arguments import choice
from polars_regr.linalg.arrays import Array

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = ["bool", "float64", *_INTEGERS]


class ArrayColumns:
    """Collects `columns`. `dtypes` is common to all targets, since they share the columns."""

    def __init__(self, height: int, dtypes: dict[str, pl.DataType]) -> None:
        self.columns: dict[str, pl.Series] = {}
        self._height, self._dtypes = height, dtypes
        self._stored: dict[tuple[object, ...], list[tuple[Array, dict[str, Any]]]] = {}

    def store(self, path: str, array: Array) -> dict[str, Any]:
        """Keep the array, and say where. Without rows to hold it, it goes in the description."""
        flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
        checksum = zlib.crc32(flat.data)
        entry = {"dtype": array.dtype.name, "shape": list(array.shape)}
        if not (self._height and flat.size):
            return {**entry, "bytes": b64encode(flat.data).decode()}
        alike = self._stored.setdefault((checksum, array.dtype, array.shape), [])
        for other, described in alike:  # a solution repeats the summary
            if np.array_equal(flat.view(np.uint8), other.view(np.uint8)):
                return described
        series = self._as_column(pl.Series(flat), array.shape)
        while path in self.columns or self._dtypes.setdefault(path, series.dtype) != series.dtype:
            path += "_"
        self.columns[path] = series
        alike.append((flat, entry := {**entry, "column": path}))
        return entry

    def _as_column(self, flat: pl.Series, shape: tuple[int, ...]) -> pl.Series:
        if shape == (self._height,):
            return flat
        if shape[:1] == (self._height,):
            return flat.reshape((self._height, len(flat) // self._height)).arr.to_list()
        return flat.implode().extend_constant(None, self._height - 1)


def fetch(state: pl.DataFrame, entry: dict[str, Any]) -> Array:
    """The array that `entry` describes, from a target's columns."""
    dtype = np.dtype(choice("dtype", entry["dtype"], _DTYPES)).newbyteorder("<")
    if "bytes" in entry:
        flat = np.frombuffer(b64decode(entry["bytes"]), dtype)
    else:
        series = state.get_column(entry["column"])
        if isinstance(series.dtype, pl.List):
            series = series.explode(empty_as_null=False, keep_nulls=False)
        flat = np.ascontiguousarray(series.to_numpy().astype(dtype, casting="equiv", copy=False))
    if "crc32" in entry and zlib.crc32(flat.data) != entry["crc32"]:  # as format 1 has
        raise LookupError(f"the values of {entry.get('column')} are not those that were saved")
    return flat.astype(entry["dtype"]).reshape(entry["shape"])
