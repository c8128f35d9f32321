"""All that least squares needs to know about each group's rows, and how two of them merge."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from polars_regr.linalg.arrays import Array, Floats, Index, Ints, norms, ratio
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.triangles import join_triangles, triangularize


@dataclass(frozen=True)
class Centres(Stack):
    """Where each polynomial variable is centred `(G, d)`, and how to move that centre.

    Each step `(term, lower, variable)` adds `distance[variable] * lower` to `term`, where `lower`
    is a term or -1 for the constant. In order, the steps expand `(z + distance)^e`.
    """

    values: Annotated[Floats, "G centred"]
    steps: tuple[tuple[int, int, int], ...]

    def moved(self, rows: Array, constant: Array | float, distance: Array) -> Array:
        """Rows `(G, r, k)` of powers of `z`, as powers of `z + distance`.

        `constant` is each row's value for the constant term: 1 for a point, 0 for a difference.
        """
        rows = rows.copy()
        for term, lower, variable in self.steps:
            source = constant if lower < 0 else rows[:, :, lower]
            rows[:, :, term] += distance[:, variable, None] * source
        return rows

    def blend(self, other: "Centres", share: Array) -> "Centres":
        """The centres `share` of the way to `other`."""
        between = self.values + share[:, None] * (other.values - self.values)
        return replace(self, values=np.where(share[:, None] == 1, other.values, between))


@dataclass(frozen=True)
class Counts(Stack):
    """Rows per group: all of them, the usable ones, and two kinds of unusable ones."""

    rows: Annotated[Ints, "G"]
    used: Annotated[Ints, "G"]
    infinite: Annotated[Ints, "G"]
    outside: Annotated[Ints, "G"]


@dataclass(frozen=True)
class Summary(Stack):
    """Each group's `k` columns `[X y]`, reduced to a mean and a triangle.

    `r` `(G, m, k)` is upper-trapezoidal, and `rᵀr` is the weighted cross-product of the centred
    columns; `m < k` when every group has few rows. The mean is `shift + offset`, kept apart so
    that a large common level costs no digits.
    """

    counts: Counts
    weight: Annotated[Floats, "G"]
    log_weight: Annotated[Floats, "G"]  # Σ log w, for the likelihood
    shift: Annotated[Floats, "G k"]
    offset: Annotated[Floats, "G k"]
    r: Annotated[Floats, "G m k"]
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

    def residual_dof(self, dof: Array) -> Array:
        """The degrees of freedom that `dof` parameters leave for the noise; NaN for none."""
        left = self.counts.used - dof
        return np.where(left > 1e-9, left, np.nan)

    def shifted_to_mean(self) -> "Summary":
        """The same summary, with only the mean's rounding left in `offset`."""
        shift = self.mean
        return replace(self, shift=shift, offset=(self.shift - shift) + self.offset)

    def trimmed(self, groups: Index = slice(None)) -> "Summary":
        """Without the rows of `r` that only pad `groups` to the height of a much larger one."""
        if 2 * self.counts.used[groups].max(initial=0) >= self.r.shape[1] or not self.n_groups:
            return self
        filled = np.asarray(self.r.any(axis=2))[groups].any(axis=0)
        return replace(self, r=self.r[:, : np.flatnonzero(filled).max(initial=0) + 1])

    def uncentred(self) -> Array:
        """The triangle of the columns as they are, for models without an intercept."""
        level = (np.sqrt(self.weight)[:, None] * self.mean)[:, None]
        return join_triangles(self.r, level, dense=1)

    def select(self, columns: list[int]) -> "Summary":
        """The summary of some of the columns."""
        r = triangularize(self.r[:, :, columns])
        return replace(self, shift=self.shift[:, columns], offset=self.offset[:, columns], r=r)

    def merge(self, other: "Summary") -> "Summary":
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
        return Summary(counts, weight, log_weight, shift, offset, r, left.centres)

    def about(self, centres: Centres) -> "Summary":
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
