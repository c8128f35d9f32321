"""A summary posed as a least-squares problem, with its rank decided."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from polars_regr.linalg.arrays import Array, Bools, Floats, dot, ratio, times
from polars_regr.linalg.rank import MARGIN, Echelon, has_full_rank
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.triangles import invert_upper, solve_upper

# Below this, squares underflow: smaller variation counts as none.
_SMALLEST = 1e-150


@dataclass(frozen=True)
class Rounding(Stack):
    """What the design knows about each group's terms `(G, p)`.

    `noise` is the typical rounding error in one value. `active` is False for a term that does
    not exist in a group, such as a level that it lacks; None means that all do.
    """

    noise: Annotated[Floats, "G p"]
    active: Annotated[Bools, "G p"] | None = None


class System:
    """Minimise `‖y − x·slopes‖²` over `slopes` `(G, p)`, for triangles `x` and `y` of `m` rows.

    With an intercept the columns are centred. In groups with redundant terms, the part of those
    terms that is only rounding has been removed.
    """

    def __init__(self, summary: Summary, rounding: Rounding, intercept: bool) -> None:
        self.summary, self.rounding, self.intercept = summary, rounding, intercept
        self.n_groups, self.n_terms = rounding.noise.shape
        self.noise: Array = np.sqrt(summary.weight)[:, None] * rounding.noise + _SMALLEST
        matrix = summary.trimmed().r if intercept else summary.trimmed().uncentred()
        self.overflowed: Array = ~np.isfinite(np.einsum("gij,gij->g", matrix, matrix))
        if self.overflowed.any():
            matrix = np.where(self.overflowed[:, None, None], 0, matrix)

        most = summary.counts.used - intercept
        full, self._inverse = has_full_rank(matrix[:, :, :-1], self.noise)
        full &= most >= self.n_terms
        self.full: Array = full
        self.deficient: Array = np.flatnonzero(~full)
        self.rank: Array = np.full(self.n_groups, self.n_terms)
        self.echelon: Echelon | None = None
        if len(self.deficient):
            chosen = self.deficient
            self.echelon = echelon = Echelon.of(matrix[chosen], self.noise[chosen], most[chosen])
            self.rank[chosen] = echelon.rank
            size = echelon.rows.shape[1]
            cleaned = np.zeros((self.n_groups, max(size + 1, matrix.shape[1]), self.n_terms + 1))
            cleaned[full, : matrix.shape[1]] = matrix[full]
            cleaned[chosen, :size] = echelon.rows
            cleaned[chosen, size, -1] = echelon.leftover
            matrix = cleaned
        self.x: Array = matrix[:, :, :-1]
        self.y: Array = matrix[:, :, -1]

    def least_squares(self) -> Array:
        """A least-squares solution; redundant terms get zero."""
        if self.echelon is None:
            return solve_upper(self.x[:, : self.n_terms], self.y[:, : self.n_terms, None])[:, :, 0]
        slopes = np.empty((self.n_groups, self.n_terms))
        slopes[self.deficient] = self.echelon.slopes()
        if self.full.any():
            x, y = self.x[self.full, : self.n_terms], self.y[self.full, : self.n_terms, None]
            slopes[self.full] = solve_upper(x, y)[:, :, 0]
        return slopes

    def inverse_root(self) -> Array:
        """`V` `(G, p, r)` such that `V Vᵀ` is a generalised inverse of `xᵀx`."""
        if self.echelon is None:
            return self._inverse if self.n_groups else invert_upper(self.x[:, : self.n_terms])
        own = self.echelon.spread(self.echelon.inverse)  # narrow, if most terms are zero
        width = self.n_terms if self.full.any() else own.shape[2]
        root = np.zeros((self.n_groups, self.n_terms, width))
        root[self.deficient, :, : own.shape[2]] = own
        if self.full.any():
            root[self.full] = self._inverse[self.full]
        return root

    def rss(self, slopes: Array) -> Array:
        """Σ w·r² at `slopes`, with the best intercept for them."""
        residual = self.y - times(self.x, slopes)
        return dot(residual, residual)

    def scales(self) -> Array:
        """Each term's weighted standard deviation, or 1 where it is constant."""
        spread = self.summary.spread[:, :-1]
        return np.where(spread > MARGIN * self.rounding.noise + _SMALLEST, spread, 1.0)

    def functionals(self, terms: Array | None = None) -> Array:
        """Points `(G, q, p)` whose product with the slopes gives the reported coefficients.

        The intercept comes first, less the target's mean. `terms` `(G, r)` picks some terms.
        """
        every = np.arange(self.n_terms)
        chosen = np.broadcast_to(every, self.noise.shape) if terms is None else terms
        if self.intercept:
            chosen = np.concatenate([np.full((self.n_groups, 1), -1), chosen], axis=1)
        points: Array = (chosen[:, :, None] == every).astype(np.float64)
        if (centres := self.summary.centres) is not None:
            points = centres.moved(points, chosen < 0, -centres.values)
        if self.intercept:
            points[:, 0] -= self.summary.shift[:, :-1]
            points[:, 0] -= self.summary.offset[:, :-1]
        return points

    def identified(self) -> Array:
        """Which reported coefficients `(G, q)` the data identifies."""
        known = np.ones((self.n_groups, self.intercept + self.n_terms), bool)
        if (echelon := self.echelon) is not None:
            # A redundant term is never identified, so only the pivots need a look.
            pivots = np.zeros((self.n_groups, echelon.pivots.shape[1]), np.intp)
            pivots[self.deficient] = echelon.pivots
            points = self.functionals(pivots)[self.deficient]
            base = np.zeros(points.shape[:2])
            base[:, : self.intercept] = self.base_leverage()[self.deficient, None]
            answers = echelon.identifies(points, base)
            known[self.deficient, : self.intercept] = answers[:, : self.intercept]
            known[self.deficient, self.intercept :] = echelon.spread(answers[:, self.intercept :])
        return known

    def spans_constant(self) -> Array:
        """Which groups' terms add up to a constant, in a system without an intercept."""
        return System(self.summary, self.rounding, True).rank < self.rank

    def base_leverage(self) -> Array:
        """The leverage that the intercept gives to a row of unit weight."""
        return ratio(np.array(float(self.intercept)), self.summary.weight)
