"""Joining a scanned batch's chunks and sorting its rows by group, in one copy."""

import numpy as np
import polars as pl

from polars_regr.columns.numbers import to_frame
from polars_regr.core import threads
from polars_regr.core.arrays import Array
from polars_regr.core.partition import Partition
from polars_regr.core.rows import LEAST_DEALT_GROUPS
from polars_regr.engine.batch import Batch

_DEALT = (pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8)


class Dealer:
    """Reuses its buffers, since fresh pages are slow to touch: a batch is valid until the next."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}

    def deal(self, batch: Batch) -> Batch:
        """The same rows group by group, each group's in their order, where that saves time."""
        keys, partition = batch.grouping
        if partition.n_groups < LEAST_DEALT_GROUPS:
            return batch
        # A key column is its groups' keys repeated, unless it has floats: 0.0 and -0.0 are one key.
        repeated = {
            key.column: keys.to_series(i).alias(key.column)
            for i, key in enumerate(batch.by)
            if not (key.path or key.dtype.is_float() or key.dtype.is_nested())
        }
        numbers = [series for series in batch.frame if series.name not in repeated]
        if any(series.has_nulls() or series.dtype not in _DEALT for series in numbers):
            return batch
        if (places := partition.places()) is None:
            return batch

        def fill(name: str) -> Array:
            column, start = self._buffer(name, len(places), chunks[name][0].dtype), 0
            for chunk in chunks[name]:
                column[places[start : (start := start + len(chunk))]] = chunk
            return column

        chunks = {s.name: [chunk.to_numpy() for chunk in s.get_chunks()] for s in numbers}
        columns = list(map(pl.Series, chunks, threads.run(fill, list(chunks))))
        owners = pl.Series(np.repeat(np.arange(keys.height, dtype=np.uint32), partition.sizes))
        columns += [series.gather(owners) for series in repeated.values()]
        dealt = Batch(to_frame(columns), batch.by)
        dealt.grouping = keys, Partition(partition.sizes)
        return dealt

    def _buffer(self, name: str, length: int, dtype: np.dtype[np.generic]) -> Array:
        if len(self._buffers.get(name, ())) < length:
            self._buffers[name] = np.empty(length + length // 4, dtype)
        return self._buffers[name][:length]
