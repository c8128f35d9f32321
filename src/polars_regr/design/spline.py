"""B-splines and natural cubic splines, with knots per group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polars_regr.arguments import choice, each, flag, number, option, whole
from polars_regr.design.basis import OfColumn, require_few_terms
from polars_regr.frame.numbers import precision, require_numeric
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.distinct import DistinctSample, Extent
from polars_regr.linalg.partition import Partition


@dataclass(frozen=True, eq=False)
class Spline(OfColumn):
    """`knots` include both ends. Without them, `n_knots` are learned: the state `(G, n_knots)`.

    The first function of the basis is left out, because the intercept spans it.
    """

    name = "spline"
    lesson = "knots", "give `regr.spline` its `knots=`"

    n_knots: int = option(whole, 2)
    knots: tuple[float, ...] | None = option(each, number, default=None)
    degree: int = option(whole, default=3)
    natural: bool = option(flag, default=False)
    extrapolate: str = option(choice, ("null", "linear", "constant"), default="null")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_numeric(self.source)
        if (self.natural and self.degree != 3) or len(self.knots or ()) not in (0, self.n_knots):
            raise ValueError("the spline's `degree` or `knots` do not suit its other options")
        require_few_terms(self.df, f"regr.spline of {self.source.name!r}", "lower `df`")

    @property
    def df(self) -> int:
        return self.n_knots - 1 if self.natural else self.n_knots + self.degree - 2

    @property
    def terms(self) -> Sequence[str]:
        return [f"{self.source.name}_spline{i + 1}" for i in range(self.df)]

    @property
    def learns(self) -> bool:
        return self.knots is None

    def knots_of(self, state: Array | None) -> Array:
        return np.array([self.knots]) if state is None else state

    def observe(
        self, inputs: Sequence[Array], weights: Array | None, groups: Partition
    ) -> tuple[Extent, DistinctSample]:
        return Extent.of(inputs[0], groups), DistinctSample.of(inputs[0], groups)

    def settle(self, observed: tuple[Extent, DistinctSample]) -> Array:
        """Knots at quantiles of the distinct values, so that ties never make two coincide."""
        extent, sample = observed
        shares = np.linspace(0, 1, self.n_knots)
        knots = sample.quantiles(shares)
        knots[:, 0], knots[:, -1] = extent.low, extent.high
        # A constant column gets any knots: its terms are then constant, and found redundant.
        rounding = 10 * self.false_variation * np.abs(knots[:, 1:])
        flat = ~((np.diff(knots) > 0).all(axis=1) & (extent.high - extent.low > rounding[:, -1]))
        start = np.where(np.isfinite(extent.low[flat]), extent.low[flat], 0)[:, None]
        knots[flat] = start + shares * np.maximum(np.abs(start), 1)
        return knots

    def expand(
        self, inputs: Sequence[Array], state: Array | None, groups: Array, out: Array
    ) -> None:
        if state is None:
            state, groups = self.knots_of(state), np.zeros(1, np.intp)
        degree, count = self.degree, self.n_knots
        flat, first = state.ravel(), groups * count
        low, high = flat[first], flat[first + count - 1]
        x = np.clip(inputs[0], low, high)
        interval = np.zeros(x.shape, np.intp)
        for i in range(1, count - 1):
            interval += x >= flat[first + i]

        # De Boor's recurrence, for the degree + 1 functions that are not zero at x.
        before = [x - flat[first + np.maximum(interval - i, 0)] for i in range(degree)]
        after = [flat[first + np.minimum(interval + 1 + i, count - 1)] - x for i in range(degree)]
        pieces: list[Array] = [np.ones(x.shape)]
        for order in range(1, degree + 1):
            carried: Array | float = 0.0
            for i in range(order):
                share = pieces[i] / (after[i] + before[order - 1 - i])
                pieces[i] = carried + after[i] * share
                carried = before[order - 1 - i] * share
            pieces.append(np.asarray(carried))
        basis = np.zeros((count + degree - 1, *x.shape))
        cells = interval * x.size + np.arange(x.size).reshape(x.shape)
        for i, piece in enumerate(pieces):
            basis.ravel()[cells + i * x.size] = piece

        ends = ((0, 1, low), (count - 1, -1, high))
        for end, inward, edge in ends:
            near = flat[first + end + inward] - edge
            outer = basis if inward > 0 else basis[::-1]
            if self.extrapolate == "linear":
                beyond = degree * np.minimum((inputs[0] - edge) / near, 0)
                outer[0] -= beyond
                outer[1] += beyond
            if self.natural:  # fold the end function into its neighbours, to no curvature there
                pull = near / (flat[first + np.clip(end + 2 * inward, 0, count - 1)] - edge)
                outer[1] += (1 + pull) * outer[0]
                outer[2] -= pull * outer[0]
        out[:] = basis[2:-1] if self.natural else basis[1:]
        if self.extrapolate == "null" and (outside := x != inputs[0]).any():
            out[:, outside] = np.nan

    def outside(self, inputs: Sequence[Array]) -> Array | None:
        if self.knots is None or self.extrapolate != "null":
            return None
        low, high = np.float64(self.knots[0]), np.float64(self.knots[-1])
        return ((inputs[0] < low) | (inputs[0] > high)) & np.isfinite(inputs[0])

    def learned_range(self, state: Array | None) -> tuple[Array, Array] | None:
        return None if state is None or self.extrapolate != "null" else (state[:, 0], state[:, -1])

    def learned_spread(self, state: Array | None) -> tuple[Array, Array]:
        knots = self.knots_of(state)
        return knots[:, 0], knots[:, -1] - knots[:, 0]

    def relative_noise(self) -> Array:
        return np.zeros(self.df)

    def absolute_noise(self, sizes: Array, state: Array | None) -> Array | float:
        return self.n_knots * self.degree * precision(self.source.dtype)
