"""All that least squares needs to know about each group's rows, and how two of them merge."""

from dataclasses import dataclass, replace

import numpy as np

from polars_regr.core.arrays import Array, norms, ratio
from polars_regr.core.centres import Centres
from polars_regr.core.linalg import join_triangles, triangularize
from polars_regr.core.stacks import Stack


@dataclass(frozen=True)
class Counts(Stack):
    """Rows per group: all of them, the usable ones, and two kinds of unusable ones."""

    rows: Array
    used: Array
    infinite: Array
    outside: Array


@dataclass(frozen=True)
class Factor(Stack):
    """Each group's `k` columns `[X y]`, reduced to a mean and a triangle.

    `r` `(G, m, k)` is upper-trapezoidal, and `rᵀr` is the weighted cross-product of the centred
    columns; `m < k` when every group has few rows. The mean is `shift + offset`, kept apart so
    that a large common level costs no digits.
    """

    counts: Counts
    weight: Array
    log_weight: Array  # Σ log w, for the likelihood
    shift: Array
    offset: Array
    r: Array
    centres: Centres | None = None

    @property
    def n_groups(self) -> int:
        return len(self.weight)

    @property
    def mean(self) -> Array:
        return self.shift + self.offset

    @property
    def spread(self) -> Array:
        """The weighted population standard deviation of each column."""
        return ratio(norms(self.r), np.sqrt(self.weight)[:, None])

    def shifted_to_mean(self) -> "Factor":
        """The same factor, with only the mean's rounding left in `offset`."""
        shift = self.mean
        return replace(self, shift=shift, offset=(self.shift - shift) + self.offset)

    def uncentred(self) -> Array:
        """The triangle of the columns as they are, for models without an intercept."""
        level = (np.sqrt(self.weight)[:, None] * self.mean)[:, None]
        return join_triangles(self.r, level, dense=1)

    def select(self, columns: list[int]) -> "Factor":
        """The factor of some of the columns."""
        r = triangularize(self.r[:, :, columns])
        return replace(self, shift=self.shift[:, columns], offset=self.offset[:, columns], r=r)

    def merge(self, other: "Factor") -> "Factor":
        weight = self.weight + other.weight
        share = ratio(other.weight, weight)
        left, right = self, other
        if self.centres is not None and other.centres is not None:
            centres = self.centres.blend(other.centres, share)
            left, right = self.about(centres), other.about(centres)

        # The heavier side keeps its shift: a light outlier must not become the origin.
        shift = np.where(share[:, None] > 0.5, right.shift, left.shift)
        left_mean = (left.shift - shift) + left.offset
        right_mean = (right.shift - shift) + right.offset
        gap = np.sqrt(self.weight * share)[:, None] * (right_mean - left_mean)
        offset = ratio(self.weight, weight)[:, None] * left_mean + share[:, None] * right_mean
        r = join_triangles(left.r, np.concatenate([gap[:, None], right.r], axis=1), dense=1)
        counts = self.counts.merge(other.counts)
        log_weight = self.log_weight + other.log_weight
        return Factor(counts, weight, log_weight, shift, offset, r, left.centres)

    def about(self, centres: Centres) -> "Factor":
        """The same rows, with polynomial terms taken about other centres."""
        assert self.centres is not None
        distance = self.centres.values - centres.values
        return replace(
            self,
            shift=centres.moved(self.shift[:, None], 1.0, distance)[:, 0],
            offset=centres.moved(self.offset[:, None], 0.0, distance)[:, 0],
            r=centres.moved(self.r, 0.0, distance),
            centres=centres,
        )
