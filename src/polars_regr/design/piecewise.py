"""A spline's terms as a polynomial between each pair of knots, and beyond each end."""

from dataclasses import dataclass, replace

import numpy as np

from polars_regr.compat import cached
from polars_regr.design.spline import Spline
from polars_regr.linalg.arrays import Array


@dataclass(frozen=True)
class Piecewise:
    """In piece `i`, the terms are `Σ coefficients[g, i, k] · ((x − centres) / widths)^k`.

    `knots` are `(G, K)`, and there are `K + 1` pieces. Those beyond the ends are NaN unless the
    spline extrapolates.
    """

    knots: Array
    centres: Array
    widths: Array
    coefficients: Array

    @classmethod
    def of(cls, spline: Spline, state: Array | None) -> "Piecewise":
        """Interpolate the basis itself, so that the two cannot disagree."""
        knots, powers = spline.knots_of(state), np.arange(spline.degree + 1)
        widths = np.diff(knots)[:, :, None]
        centres = knots[:, :-1, None] + widths / 2
        wanted = np.cos(np.pi * (powers + 0.5) / len(powers)) / 2
        x = centres + wanted * widths
        values = np.empty((spline.df, *x.shape))
        groups = np.arange(len(knots))[:, None, None]
        replace(spline, extrapolate="constant").expand([x], knots, groups, values)
        # Far from zero, the points have rounded. Only knots a few roundings apart make them meet.
        places = (x - centres) / widths
        places = np.where(np.abs(places - wanted) < 0.1 / len(powers) ** 2, places, wanted)
        inner = np.linalg.solve(places[..., None] ** powers, np.moveaxis(values, 0, -1))

        def beyond(end: int) -> Array:
            place = (knots[:, end, None] - centres[:, end]) / widths[:, end]
            piece = np.zeros_like(inner[:, [end]])
            piece[:, :, 0] = (place**powers)[:, None] @ inner[:, end]
            if spline.extrapolate == "linear":
                piece[:, :, 1] = (powers * place ** (powers - 1.0))[:, None] @ inner[:, end]
            return piece * np.nan if spline.extrapolate == "null" else piece

        return cls(
            knots,
            np.hstack([knots[:, :1], centres[:, :, 0], knots[:, -1:]]),
            np.pad(widths[:, :, 0], [(0, 0), (1, 1)], "edge"),
            np.hstack([beyond(0), inner, beyond(-1)]),
        )

    def slopes(self, x: Array, groups: Array) -> Array:
        """The terms' derivatives `(t, ...)` at `x`, against which `groups` broadcasts."""
        groups = groups if len(self.knots) > 1 else np.zeros(1, np.intp)
        cell = groups * self.centres.shape[1] + (x > self.knots[groups, -1])
        for knot in self.knots.T[:-1]:
            cell += x >= knot[groups]
        place = (x - self.centres.take(cell)) / (widths := self.widths.take(cell))
        _, _, count, n_terms = self.coefficients.shape
        total = np.zeros((n_terms, *x.shape))
        for power in range(count - 1, 0, -1):
            total *= place
            total += self._derived[power - 1].take(cell, axis=1)
        total /= widths
        return total

    @cached
    def _derived(self) -> Array:
        """The derivative's coefficients, by power, term and cell."""
        flat = self.coefficients.reshape(-1, *self.coefficients.shape[2:])[:, 1:]
        scaled = flat * np.arange(1, flat.shape[1] + 1)[:, None]
        return np.ascontiguousarray(scaled.transpose(1, 2, 0))
