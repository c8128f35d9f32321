"""A sample of each group's distinct values that depends on neither row order nor batches."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.ragged import Ragged
from polars_regr.linalg.stacks import Stack

SAMPLE_SIZE = 4096
_BLOCK = 16 * SAMPLE_SIZE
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
    """The largest hashes of each group's values."""

    hashes: Ragged

    @classmethod
    def of(cls, values: Array, groups: Partition) -> "DistinctSample":
        # Adding zero turns -0.0 into 0.0.
        return cls._of(values, groups, lambda part: _scramble(~(part + 0.0).view(np.uint64), _MIX))

    @classmethod
    def _of(
        cls, values: Array, groups: Partition, hashed: Callable[[Array], Array]
    ) -> "DistinctSample":
        slabs = groups.slabs(_BLOCK)
        if not (blocks := slabs.blocks(_BLOCK, groups.order)):
            return cls(Ragged(np.zeros(0, np.uint64), np.zeros(groups.n_groups, np.intp)))

        def sample(chosen: Array) -> DistinctSample:
            index = groups.locate(slabs.starts[chosen], slabs.sizes[chosen])
            return cls(_largest(hashed(values[index].reshape(len(chosen), -1))))

        parts = stacks.concat(threads.run(sample, blocks))
        parts = stacks.take(parts, np.argsort(np.concatenate(blocks)))
        return stacks.merge_runs(parts, slabs.groups, groups.n_groups)

    def merge(self, other: "DistinctSample") -> "DistinctSample":
        ours, theirs = self.hashes, other.hashes
        in_turn = np.arange(2 * len(ours.sizes)).reshape(2, -1).T.ravel()
        both = Ragged.joined([ours, theirs])[in_turn]
        return self._of(both.values, Partition(ours.sizes + theirs.sizes), np.asarray)

    def quantiles(self, shares: Array) -> Array:
        """Interpolated quantiles `(G, len(shares))` of the sample; NaN where it is empty."""
        groups = Partition(self.hashes.sizes)
        slabs, result = groups.slabs(_BLOCK), np.full((groups.n_groups, len(shares)), np.nan)

        def fill(chosen: Array) -> None:
            sizes = slabs.sizes[chosen]
            hashes = self.hashes.values[groups.locate(slabs.starts[chosen], sizes)]
            values = (~_scramble(hashes, _UNMIX)).view(np.float64).reshape(len(chosen), -1)
            values[np.arange(sizes[0]) >= sizes[:, None]] = np.inf
            values.sort()
            places = (sizes[:, None] - 1) * shares
            below, above = (
                np.take_along_axis(values, rounded(places).astype(np.intp), axis=1)
                for rounded in (np.floor, np.ceil)
            )
            result[slabs.groups[chosen]] = below + (places - np.floor(places)) * (above - below)

        threads.run(fill, slabs.blocks(_BLOCK, None))
        return result


def _scramble(bits: Array, multiplier: int) -> Array:
    """A one-to-one mix of 64 bits, undone by the inverse multiplier."""
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(32))  # type: ignore[no-any-return]


def _largest(hashes: Array) -> Ragged:
    """The largest distinct hashes of each row."""
    hashes = np.sort(hashes)[:, ::-1]
    kept = np.ones(hashes.shape, bool)
    kept[:, 1:] = hashes[:, 1:] != hashes[:, :-1]
    if hashes.shape[1] > SAMPLE_SIZE:
        kept &= kept.cumsum(axis=1, dtype=np.int32) <= SAMPLE_SIZE
    return Ragged(hashes[kept], np.count_nonzero(kept, axis=1))
