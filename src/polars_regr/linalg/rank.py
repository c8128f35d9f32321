"""Which terms the data can tell apart, and which quantities it identifies.

Term `j` is redundant when what is left of it, after regressing it on the terms kept so far with
coefficients `c`, is within `MARGIN · (noise_j + Σ |c_k| noise_k)`. `noise` is the norm of each
column's rounding error, so neither units nor the number of rows move the threshold.
"""

from dataclasses import dataclass

import numpy as np

from polars_regr.linalg.arrays import EPS, Array, dot, ratio, times
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.triangles import diagonal, invert_upper, triangularize

MARGIN = 10.0
# What factorising adds to a column's noise, as a share of its spread. In a column of a few repeated
# values, such as a dummy, the roundings of a slab's sums all lean one way instead of cancelling.
QR_NOISE = 50 * EPS
_FEW_TERMS = 8


def has_full_rank(triangles: Array, noise: Array) -> tuple[Array, Array]:
    """Whether no term of the triangles `(G, m, p)` is redundant, and if so their inverses."""
    n_groups, height, width = triangles.shape
    if height < width:
        return np.zeros(n_groups, bool), np.zeros((n_groups, 0, 0))
    clear, inverse = _stand_out(triangles[:, :width], noise)
    return np.all(clear, axis=1), inverse


def _stand_out(square: Array, noise: Array) -> tuple[Array, Array]:
    """Which terms are not redundant, up to the first that is; and the inverses."""
    flat = diagonal(square) == 0
    if flat.any():
        diagonal(square := square.copy())[flat] = 1
    # Column j of the inverse is (-c, 1) / R_jj, so this is the threshold over R_jj.
    closeness = MARGIN * times(np.abs(inverse := invert_upper(square)).mT, noise)
    return (closeness < 1) & ~flat, inverse


@dataclass(frozen=True)
class Echelon(Stack):
    """`[X y]` with the redundant terms' own directions removed.

    Row `i < rank` of `rows` `(G, m, p + 1)` starts at term `pivots[i]`; later rows are zero.
    `inverse` `(G, m, m)` inverts the pivot columns, and `leftover` is the norm of what they
    leave of `y`.
    """

    rank: Array
    pivots: Array
    rows: Array
    inverse: Array
    leftover: Array
    noise: Array

    @classmethod
    def of(cls, triangles: Array, noise: Array, most: Array) -> "Echelon":
        """Eliminate left to right by Gram-Schmidt, keeping at most `most` terms per group."""
        n_groups, height, width = triangles.shape
        if width > 3 * _FEW_TERMS and (own := cls._without_zeros(triangles, noise, most)):
            return own
        size = min(height, width - 1)
        work, every = triangles.copy(), np.arange(n_groups)
        rank, pivots = np.zeros(n_groups, np.intp), np.zeros((n_groups, size), np.intp)
        rows, inverse = np.zeros((n_groups, size, width)), np.zeros((n_groups, size, size))
        most = np.minimum(most, size)
        first = int(most.min(initial=size))
        if first > _FEW_TERMS:  # the triangles have already eliminated the terms that all keep
            clear = _stand_out(triangles[:, :first, :first], noise[:, :first])[0].all(axis=0)
            first = int(clear.cumprod().sum())
            signs = np.sign(diagonal(triangles[:, :first, :first]))
            rows[:, :first], work[:, :first] = triangles[:, :first] * signs[:, :, None], 0
            inverse[:, :first, :first] = invert_upper(rows[:, :first, :first])
            rank[:], pivots[:, :first] = first, np.arange(first)
        for j in range(int(rank.max(initial=0)), width - 1):
            open_ = rank < most
            if not open_.any():
                break
            top = min(j + 1, size)
            length = np.sqrt(dot(work[:, :, j], work[:, :, j]))
            slopes = times(inverse[:, :top, :top], rows[:, :top, j])
            inherited = dot(np.abs(slopes), noise[every[:, None], pivots[:, :top]])
            kept = open_ & (length > MARGIN * (noise[:, j] + inherited))
            if not kept.any():
                continue
            direction = ratio(work[:, :, j], length[:, None] * kept[:, None])
            live = np.flatnonzero(direction.any(axis=0))  # few rows, in a triangle
            direction = direction[:, live]
            row = times(work[:, live, j:].mT, direction)
            work[:, live, j:] -= direction[:, :, None] * row[:, None]

            group, place = every[kept], rank[kept]
            rows[group, place, j:], pivots[group, place] = row[kept], j
            inverse[group, :top, place] = -slopes[kept] / length[kept, None]
            inverse[group, place, place] = 1 / length[kept]
            rank += kept
        leftover = np.sqrt(dot(work[:, :, -1], work[:, :, -1]))
        return cls(rank, pivots, rows, inverse, leftover, noise)

    @classmethod
    def _without_zeros(cls, triangles: Array, noise: Array, most: Array) -> "Echelon | None":
        """The same sooner, if most terms are zero in each group, as levels that it lacks are."""
        zero = ~np.any(triangles, axis=1)
        zero[:, -1] = False
        if 2 * (count := np.count_nonzero(~zero, axis=1).max(initial=2)) > zero.shape[1]:
            return None
        places = np.sort(np.argsort(zero, axis=1, kind="stable")[:, :count])
        narrow = triangularize(np.take_along_axis(triangles, places[:, None], axis=2))
        own = cls.of(narrow, np.take_along_axis(noise, places[:, :-1], axis=1), most)
        rows = np.zeros((*own.rows.shape[:2], zero.shape[1]))
        np.put_along_axis(rows, places[:, None], own.rows, axis=2)
        pivots = np.take_along_axis(places, own.pivots, axis=1)
        return cls(own.rank, pivots, rows, own.inverse, own.leftover, noise)

    @property
    def kept(self) -> Array:
        """Which of the `m` rows are in use."""
        return np.arange(self.pivots.shape[1]) < self.rank[:, None]

    def spread(self, values: Array) -> Array:
        """Values `(G, m, ...)` for the pivots, placed at their terms `(G, p, ...)`."""
        placed = np.zeros((*self.noise.shape, *values.shape[2:]), values.dtype)
        group, place = np.nonzero(self.kept)
        placed[group, self.pivots[group, place]] = values[group, place]
        return placed

    def dependencies(self) -> Array:
        """Each term as a combination `(G, p, p)` of those that are kept."""
        return self.spread(self.inverse @ self.rows[:, :, :-1])

    def slopes(self) -> Array:
        """The least-squares solution `(G, p)` that leaves the redundant terms at zero."""
        return self.spread(times(self.inverse, self.rows[:, :, -1]))

    def identifies(self, points: Array, base_leverage: Array) -> Array:
        """Whether `point · β` is the same for every solution `β`, for points `(G, r, p)`.

        A point must obey the terms' dependencies as closely as rounding lets them be known,
        which is less closely the further it lies from the data.
        """
        dependencies = self.inverse @ self.rows[:, :, :-1]
        kept_noise = np.take_along_axis(self.noise, self.pivots, axis=1)
        slack = MARGIN**2 * (self.noise + times(np.abs(dependencies).mT, kept_noise))
        on_pivots = np.take_along_axis(points, self.pivots[:, None], axis=2)
        scaled = on_pivots @ self.inverse
        distance = np.sqrt(np.vecdot(scaled, scaled) + base_leverage)
        obeys = np.abs(points - on_pivots @ dependencies) <= distance[:, :, None] * slack[:, None]
        return (obeys | self.spread(self.kept)[:, None]).all(axis=2)  # type: ignore[no-any-return]
