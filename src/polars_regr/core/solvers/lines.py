"""While the signs of a lasso's coefficients hold, they lie on a line `a − strength·b`.

A line is an array `(G, 2, p)` of `a` and `b`. Penalties and gradients are those of unit columns.
"""

from dataclasses import dataclass

import numpy as np

from polars_regr.core.arrays import Array
from polars_regr.core.stacks import Stack


@dataclass(frozen=True)
class PathProblem(Stack):
    """Minimise `½‖y − x·β‖² + strength · (Σ l1_j |β_j| + ½ Σ l2_j β_j²)` at each of `strengths`.

    `columns` `(G, p, m)` is the transpose of `x`, with rows of norm one or zero. The strengths
    `(G, A)` descend, and a gradient may break the optimality conditions by `slack`.
    """

    columns: Array
    y: Array
    l1: Array
    l2: Array
    slack: Array
    strengths: Array

    def passed(self, strength: Array) -> Array:
        """How many of the strengths lie above this one."""
        return np.count_nonzero(self.strengths > strength[:, None], axis=1)  # type: ignore[no-any-return]


class Lines:
    """The lines that were found, each holding from its place in the strengths to the next's."""

    def __init__(self, problem: PathProblem) -> None:
        self._strengths = problem.strengths
        self._numbers = np.zeros(problem.strengths.shape, np.intp)
        self._found, self._count = [np.zeros((1, 2, problem.l1.shape[1]))], 1

    def add(self, groups: Array, places: Array, lines: Array) -> None:
        self._numbers[groups, places] = self._count + np.arange(len(lines))
        self._found.append(lines)
        self._count += len(lines)

    def coefficients(self) -> Array:
        """`(G, A, p)`."""
        table, numbers = np.concatenate(self._found), np.maximum.accumulate(self._numbers, axis=1)
        result: Array = table[:, 1].take(numbers, axis=0)
        result *= -self._strengths[:, :, None]
        result += table[:, 0].take(numbers, axis=0)
        return result


@dataclass(frozen=True)
class Margins:
    """The optimality conditions along a line, as `base + strength · slope ≥ 0` `(2, G, p)`.

    An active term's first condition keeps its sign. The two of an idle term keep it from
    becoming positive and negative.
    """

    signs: Array
    base: Array
    slope: Array

    @classmethod
    def of(
        cls, problem: PathProblem, signs: Array, line: Array, pulls: Array, positive: bool
    ) -> "Margins":
        """`pulls` `(G, 2, p)` gives `xᵀ(y − x·β)` as `pulls[:, 0] + strength · pulls[:, 1]`."""
        idle, slack, pull, drift = signs == 0, problem.slack[:, None], pulls[:, 0], pulls[:, 1]
        can_fall = idle & (not positive)
        base = np.where(idle, slack - pull, signs * line[:, 0]), can_fall * (slack + pull)
        rise = np.where(idle, problem.l1 - drift, -signs * line[:, 1])
        return cls(signs, np.stack(base), np.stack([rise, can_fall * (problem.l1 + drift)]))

    def signs_at(self, strength: Array) -> Array:
        """The signs, with those changed whose conditions fail at `strength` `(G, 1)`."""
        first, second = self.base + strength * self.slope < 0
        return np.where(first, self.signs == 0, self.signs) - second  # type: ignore[no-any-return]

    def limits(self) -> Array:
        """The strength `(G, p)` below which each term's conditions fail."""
        limits = np.where(self.base < 0, -self.base / np.maximum(self.slope, 0), 0)
        return np.maximum(*limits)  # type: ignore[no-any-return]
