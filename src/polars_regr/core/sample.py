"""A sample of each group's distinct values that depends on neither row order nor batches."""

from dataclasses import dataclass

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array
from polars_regr.core.partition import Partition
from polars_regr.core.stacks import Stack

SAMPLE_SIZE = 4096
_MIX = 0x9E3779B97F4A7C15
_UNMIX = pow(_MIX, -1, 2**64)


@dataclass(frozen=True)
class Extent(Stack):
    """Each group's lowest and highest value."""

    low: Array
    high: Array

    @classmethod
    def of(cls, values: Array, groups: Partition) -> "Extent":
        low = groups.reduce(np.minimum, values, np.inf)
        return cls(low, groups.reduce(np.maximum, values, -np.inf))

    def merge(self, other: "Extent") -> "Extent":
        return Extent(np.minimum(self.low, other.low), np.maximum(self.high, other.high))


@dataclass(frozen=True)
class DistinctSample(Stack):
    """The largest hashes `(G, k)` of the values, descending. Zero is an empty place."""

    hashes: Array

    @classmethod
    def of(cls, values: Array, groups: Partition) -> "DistinctSample":
        slabs = groups.slabs(16 * SAMPLE_SIZE)
        blocks = slabs.blocks(16 * SAMPLE_SIZE, groups.order)
        if not blocks:
            return cls(np.zeros((groups.n_groups, 1), np.uint64))

        def sample(chosen: Array) -> DistinctSample:
            index = groups.locate(slabs.starts[chosen], slabs.sizes[chosen])
            bits = (values[index].reshape(len(chosen), -1) + 0.0).view(np.uint64)  # no -0.0
            return cls(_largest(_scramble(~bits, _MIX)))

        parts = stacks.concat(threads.run(sample, blocks))
        parts = stacks.take(parts, np.argsort(np.concatenate(blocks)))
        return stacks.merge_runs(parts, slabs.groups, groups.n_groups)

    def merge(self, other: "DistinctSample") -> "DistinctSample":
        return DistinctSample(_largest(np.concatenate([self.hashes, other.hashes], axis=1)))

    def quantiles(self, shares: Array) -> Array:
        """Interpolated quantiles `(G, len(shares))` of the sample."""
        values = np.sort((~_scramble(self.hashes, _UNMIX)).view(np.float64))  # empty places: NaN
        places = (np.count_nonzero(self.hashes, axis=1)[:, None] - 1) * shares
        below, above = (
            np.take_along_axis(values, rounded(places).astype(np.intp), axis=1)
            for rounded in (np.floor, np.ceil)
        )
        return below + (places - np.floor(places)) * (above - below)  # type: ignore[no-any-return]


def _scramble(bits: Array, multiplier: int) -> Array:
    """A one-to-one mix of 64 bits, undone by the inverse multiplier."""
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(32))  # type: ignore[no-any-return]


def _largest(hashes: Array) -> Array:
    hashes = np.sort(hashes)
    if (repeated := hashes[:, 1:] == hashes[:, :-1]).any():
        hashes[:, 1:][repeated] = 0
        hashes.sort()
    return hashes[:, ::-1][:, :SAMPLE_SIZE].copy()
