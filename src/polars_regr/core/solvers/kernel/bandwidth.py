"""Bandwidths that minimise the leave-one-out error, searched for in all groups at once.

The search halves all features' bandwidths together, from far wider than the data to finer than
its spacing, and then adjusts one feature at a time. Its steps are in doublings.
"""

import numpy as np

from polars_regr.core.arrays import Array
from polars_regr.core.ragged import ranges, starts_of
from polars_regr.core.solvers.kernel.method import Method
from polars_regr.core.solvers.kernel.sample import Sample
from polars_regr.core.solvers.kernel.smooth import mean_squares

# A larger group is searched on about this many of its rows, by number of features.
SEARCHED_ROWS = {1: 100_000, 2: 20_000, 3: 5_000}
_WIDEST, _MOST_HALVINGS, _MOST_ROUNDS = 3.0, 50, 8
# Smaller gains than these are rounding or binning. The target's variance is 1.
_RELATIVE_GAIN, _ABSOLUTE_GAIN = 1e-7, 1e-14
_GOLDEN = (5**0.5 - 1) / 2


def choose_bandwidth(method: Method, sample: Sample) -> Array:
    """`(d, G)` bandwidths, in the features' units."""
    searched = _thinned(sample, SEARCHED_ROWS[method.n_features])
    search = _Search(method, searched)
    sides = search.scan()
    if method.n_features == 1:
        search.try_vertex(0, search.every, 1.0, sides)
    else:
        search.walk()
    for step in (0.35, 0.1):
        for feature in range(method.n_features):
            search.refine(feature, step)
    # The best bandwidth shrinks with the rows, at a known rate.
    rate = 1 / (method.n_features + (8 if method.degree == 2 else 4))
    return search.unit * 2**search.best * (searched.sizes / sample.sizes) ** rate  # type: ignore[no-any-return]


def _thinned(sample: Sample, most: int) -> Sample:
    """About `most` rows of each larger group, spread over its sorted rows without a period."""
    if sample.sizes.max() <= most:
        return sample
    ranks = ranges(np.zeros_like(sample.sizes), sample.sizes)
    kept = ranks * _GOLDEN % 1 < (most / sample.sizes).repeat(sample.sizes)
    sizes = np.add.reduceat(kept, starts_of(sample.sizes), dtype=np.int64)
    return sample.of_rows(np.flatnonzero(kept), sizes)


class _Search:
    """Each group's `best` `(d, G)` bandwidths so far, in doublings of `unit`, and their `score`."""

    def __init__(self, method: Method, sample: Sample) -> None:
        self.method, self.sample, self.every = method, sample, np.arange(len(sample.sizes))
        low, lower, _, upper, high = sample.quantiles
        spread = np.where(upper > lower, upper - lower, high - low)
        # A compact kernel smooths as much as a Gaussian of under half its width.
        self.unit = np.where(spread > 0, spread, 1) * (1 if method.is_gaussian else 2.25)
        self.widest = _WIDEST + np.ceil(np.log2(np.fmax((high - low) / spread / 8, 1)))
        self.best, self.score = self.widest.copy(), np.full(len(self.every), np.inf)

    def attempt(self, groups: Array, trial: Array) -> tuple[Array, Array]:
        """Score some groups' bandwidths and keep the better. Returns the scores and the gainers."""
        if not len(groups):
            return np.empty(0), np.empty(0, bool)
        bandwidth = self.unit[:, groups] * 2**trial
        scores = mean_squares(self.method, self.sample.of_groups(groups), bandwidth, rough=True)[1]
        better = scores < self.score[groups] * (1 - _RELATIVE_GAIN) - _ABSOLUTE_GAIN
        self.best[:, groups[better]], self.score[groups[better]] = trial[:, better], scores[better]
        return scores, better

    def scan(self) -> Array:
        """Halve all the bandwidths together. Returns the scores either side of the best."""
        finest = -np.log2(self.sample.sizes) / self.method.n_features
        groups, level = self.every, self.widest.max(axis=0)
        sides, last = np.full((2, len(groups)), np.nan), np.full(len(groups), np.nan)
        gained = np.zeros(len(groups), bool)
        while len(groups):
            scores, better = self.attempt(groups, np.minimum(level, self.widest[:, groups]))
            sides[0, groups[gained]] = scores[gained]
            sides[0, groups[better]], sides[1, groups[better]] = np.nan, last[better]
            level = level - np.ceil(np.maximum(level - _WIDEST, 1) / 2)
            going = (level >= finest[groups]) | (better & (level > -_MOST_HALVINGS))
            groups, level, last, gained = (a[going] for a in (groups, level, scores, better))
        return sides

    def shifted(
        self, feature: int, groups: Array, start: Array, by: Array | float
    ) -> tuple[Array, Array]:
        trial = start.copy()
        trial[feature] += by
        return self.attempt(groups, trial)

    def walk(self) -> None:
        """Double or halve one feature's bandwidth at a time, for as long as that helps."""
        groups = self.every
        for _ in range(_MOST_ROUNDS):
            before = self.score[groups]
            for feature in range(self.method.n_features):
                start = self.best[feature, groups]
                self._stride(feature, groups, 1.0)
                self._stride(feature, groups[self.best[feature, groups] == start], -1.0)
            groups = groups[self.score[groups] < before * (1 - 1e-3)]

    def _stride(self, feature: int, groups: Array, step: float) -> None:
        for _ in range(_MOST_ROUNDS):
            groups = groups[self.best[feature, groups] + step <= self.widest[feature, groups]]
            groups = groups[self.shifted(feature, groups, self.best[:, groups], step)[1]]

    def refine(self, feature: int, step: float) -> None:
        """Try a step either way, and the lowest point of the parabola through the three scores."""
        groups = self.every[self.best[feature] < self.widest[feature]]
        start, middle = self.best[:, groups], self.score[groups]
        sides = np.array([self.shifted(feature, groups, start, by)[0] for by in (-step, step)])
        self.try_vertex(feature, groups, step, sides, start, middle)

    def try_vertex(
        self,
        feature: int,
        groups: Array,
        step: float,
        sides: Array,
        start: Array | None = None,
        middle: Array | None = None,
    ) -> None:
        start = self.best[:, groups] if start is None else start
        middle = self.score[groups] if middle is None else middle
        bend = sides.sum(axis=0) - 2 * middle
        # Rounding the move keeps the scores' last digits from reaching the result.
        move = np.rint(((sides[0] - sides[1]) / (2 * bend)).clip(-2, 2) * 16) / 16
        useful = (bend > _RELATIVE_GAIN * middle + _ABSOLUTE_GAIN) & (move % 1 != 0)
        self.shifted(feature, groups[useful], start[:, useful], move[useful] * step)
