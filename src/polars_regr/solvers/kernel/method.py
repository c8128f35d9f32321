"""A kernel and a local polynomial, and the weighted fit that their moments define."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from polars_regr.linalg.arrays import Array

KERNELS = ("gaussian", "epanechnikov", "tricube")
MAX_FEATURES = 3

_GAUSSIAN_REACH, _GAUSSIAN_NEARBY = 7.0, 5.0
# A term with less than this share of its squares left after the earlier terms is redundant,
# and so is one with less than their rounding could leave.
_REDUNDANT, _ROUNDING = 1e-10, 1e-12
# By degree, how large a binned term may be and still count as zero.
_FAINT = (0.0, 2e-3, 1e-4)

Powers = tuple[int, ...]


@dataclass(frozen=True)
class Method:
    """Distances `u` count in bandwidths, and the kernel is a product over the features.

    The *moments* at a point are `Σ w·K(u)·uᵃ` for each of `weight_powers`, followed by
    `Σ w·K(u)·uᵃ·y` for each of `term_powers`.
    """

    kernel: str
    degree: int
    n_features: int

    @property
    def is_gaussian(self) -> bool:
        return self.kernel == "gaussian"

    @property
    def reach(self) -> float:
        """The distance beyond which a row's weight is zero."""
        return _GAUSSIAN_REACH if self.is_gaussian else 1.0

    @property
    def least_height(self) -> float:
        """The height of the kernel at the farthest row that counts as nearby."""
        return float(np.exp(-(_GAUSSIAN_NEARBY**2) / 2)) if self.is_gaussian else 1e-14

    @property
    def term_powers(self) -> list[Powers]:
        return _powers(self.n_features, self.degree)

    @property
    def weight_powers(self) -> list[Powers]:
        return _powers(self.n_features, 2 * self.degree)

    @property
    def n_moments(self) -> int:
        return len(self.weight_powers) + len(self.term_powers)

    def moments(
        self, distances: list[Array], weights: Array, totals: Array, firsts: Array
    ) -> Array:
        """The moments of the runs that begin at `firsts`. It overwrites `w·K` and `w·K·y`."""
        moments = np.empty((self.n_moments, len(firsts)))
        rows = _rows(self.n_features, self.degree)
        for kind, values in enumerate((weights, totals)):
            # Each product is made from the one before, and only multiplied by later features.
            waiting = [(values, (0,) * self.n_features, 0)]
            while waiting:
                values, own, lowest = waiting.pop()
                np.add.reduceat(values, firsts, out=moments[rows[kind, own]])
                for j in range(lowest, self.n_features):
                    if (kind, raised := _raised(own, j, 1)) in rows:
                        spent = values if j == self.n_features - 1 else None
                        waiting.append((np.multiply(values, distances[j], out=spent), raised, j))
        return moments

    def moved(self, moments: Array, by: Array) -> Array:
        """Turn moments of `u` into those of `u + by`, in place, by Pascal's triangle."""
        for feature, row, lower in _steps(self.n_features, self.degree):
            moments[row] += by[feature] * moments[lower]
        return moments

    def height(self, distances: list[Array]) -> Array:
        """The kernel, which is 1 at its centre, at one array of distances for each feature."""
        total: Array | None = None
        for distance in distances:
            part = distance * distance
            if self.is_gaussian:
                total = part if total is None else np.add(total, part, out=total)
                continue
            if self.kernel == "tricube":
                part *= np.abs(distance)
            np.subtract(1, np.minimum(part, 1, out=part), out=part)
            total = part if total is None else np.multiply(total, part, out=total)
        assert total is not None
        if self.is_gaussian:
            reached = total <= _GAUSSIAN_REACH**2
            np.minimum(total, 100, out=total)  # underflow is slow
            total *= -0.5
            np.exp(total, out=total)
            total *= reached
            return total
        return total * total * total if self.kernel == "tricube" else total

    def solve(
        self,
        moments: Array,
        noise: Array | None = None,
        discrete: Array | None = None,
        strictness: float = 1,
    ) -> Array:
        """`(3, m)`: each local fit's value, the leverage of a unit weight there, and its error.

        Terms that the nearby rows do not determine are left out, highest powers first. `noise`
        `(2, m)` is how far the moments of w and w·y may be off, which makes the error.
        `discrete` `(d, m)` comes with it, and marks the features whose values lie far apart.
        `strictness` scales how well a term must be determined.
        """
        size, count = len(self.term_powers), moments.shape[1]
        # The upper triangle, row by row, beside the target's moments and the point itself.
        rows = [moments[index] for index in _system(self.n_features, self.degree)]
        floors = [_REDUNDANT * row[0] for row in rows]
        rounding = [_ROUNDING * row[0] + (0 if noise is None else 2 * noise[0]) for row in rows]
        point, inverse = np.zeros((size, count)), np.empty((size, count))
        point[0] = 1
        for j, row in enumerate(rows):
            kept = row[0] > strictness * (floors[j] + rounding[j])
            np.divide(1, np.where(kept, row[0], np.inf), out=inverse[j])
            for k in range(j + 1, size):
                share = row[k - j] * inverse[j]
                rows[k] -= share * row[k - j :]
                point[k] -= share * point[j]
                rounding[k] += share * share * rounding[j]
        result, pull = np.zeros((3, count)), point * inverse
        for j, row in enumerate(rows):
            result[0] += pull[j] * row[-1]
            result[1] += pull[j] * point[j]
        result[0, inverse[0] == 0] = np.nan
        if noise is None or discrete is None:
            return result

        slopes = np.array([row[-1] for row in rows]) * inverse
        for j in reversed(range(size - 1)):
            for solved in (pull, slopes):
                solved[j] -= np.einsum("km,km->m", rows[j][1:-1], solved[j + 1 :]) * inverse[j]
        result[2] = np.abs(pull).sum(axis=0) * (noise[1] + noise[0] * np.abs(slopes).sum(axis=0))
        # A term that was lost in the noise may hide a steep slope across a thin spread of rows.
        # It is harmless only if it has a discrete feature, and is zero at the point.
        powers = np.array(self.term_powers)
        zero = np.minimum(20 * noise[0] / moments[0], np.take(_FAINT, powers.sum(axis=1))[:, None])
        lost = (inverse == 0) & ((np.abs(point) > zero) | (powers @ discrete == 0))
        result[2, lost.any(axis=0)] = np.inf
        return result


@cache
def _powers(n_features: int, degree: int) -> list[Powers]:
    """The exponents of the products up to a degree, lowest degree first."""
    every = product(range(degree, -1, -1), repeat=n_features)
    return sorted((powers for powers in every if sum(powers) <= degree), key=sum)


def _raised(powers: Powers, feature: int, by: int) -> Powers:
    return (*powers[:feature], powers[feature] + by, *powers[feature + 1 :])


@cache
def _rows(n_features: int, degree: int) -> dict[tuple[int, Powers], int]:
    """Where each moment stands, by its power of y and those of the features."""
    names = [(kind, own) for kind in (0, 1) for own in _powers(n_features, (2 - kind) * degree)]
    return {name: row for row, name in enumerate(names)}


@cache
def _steps(n_features: int, degree: int) -> list[tuple[int, int, int]]:
    rows = _rows(n_features, degree)
    return [
        (j, row, rows[kind, _raised(own, j, -1)])
        for j in range(n_features)
        for least in range(1, 2 * degree + 1)
        for (kind, own), row in reversed(rows.items())
        if own[j] >= least
    ]


@cache
def _system(n_features: int, degree: int) -> list[list[int]]:
    """For each term, which moments make up its row of the normal equations' upper triangle."""
    terms, rows = _powers(n_features, degree), _rows(n_features, degree)
    return [
        [rows[0, tuple(map(sum, zip(own, other, strict=True)))] for other in terms[j:]]
        + [rows[1, own]]
        for j, own in enumerate(terms)
    ]
