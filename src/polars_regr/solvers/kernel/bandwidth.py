"""Bandwidths that minimise the leave-one-out error, searched for in all groups at once.

The search halves all features' bandwidths together, from far wider than the data to finer than
its spacing, and then adjusts one feature at a time. Its steps are in doublings.
"""

from dataclasses import replace

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.ragged import places_within, starts_of
from polars_regr.solvers.kernel.method import Method
from polars_regr.solvers.kernel.sample import Points, Sample, distinct
from polars_regr.solvers.kernel.smooth import mean_squares

# A larger group is searched on about this many of its rows, by number of features.
SEARCHED_ROWS = {1: 100_000, 2: 20_000, 3: 5_000}
_STEPS_PER_SPREAD = (32, 256, 2048)
_WIDEST, _MOST_HALVINGS, _MOST_ROUNDS = 3.0, 50, 8
# Smaller gains than these are rounding or binning. The target's variance is 1.
_RELATIVE_GAIN, _ABSOLUTE_GAIN = 1e-7, 1e-14
_GOLDEN = (5**0.5 - 1) / 2


def choose_bandwidth(method: Method, sample: Sample) -> Array:
    """`(d, G)` bandwidths, in the features' units."""
    searched = _thinned(sample, SEARCHED_ROWS[method.n_features])
    low, lower, _, upper, high = sample.quantiles
    spread = np.where(upper > lower, upper - lower, np.where(high > low, high - low, 1))
    # A compact kernel smooths as much as a Gaussian of under half its width.
    unit = spread * (1 if method.is_gaussian else 2.25)
    best = np.full(unit.shape, np.nan)

    # Rounding a single feature leaves few points to fit. That is harmless if it hides no pattern
    # in the target, and the bandwidth comes out at several steps.
    for steps in _STEPS_PER_SPREAD if method.n_features == 1 else ():
        pays = (searched.sizes > 4 * steps) & (searched.sizes <= 128 * steps)
        if len(groups := np.flatnonzero(pays & np.isnan(best[0]))):
            rounded, suits = _rounded(searched.of_groups(groups), spread[0, groups] / steps)
            groups, rounded = groups[suits], rounded.of_groups(np.flatnonzero(suits))
            found = _Search(method, rounded, unit[:, groups]).run(np.log2(2 / steps))
            best[:, groups] = np.where(found >= np.log2(3 / steps), found, np.nan)
    groups = np.flatnonzero(np.isnan(best[0]))
    finest = -np.log2(searched.sizes[groups]) / method.n_features
    best[:, groups] = _Search(method, searched.of_groups(groups), unit[:, groups]).run(finest)
    # The best bandwidth shrinks with the rows, at a known rate.
    rate = 1 / (method.n_features + (8 if method.degree == 2 else 4))
    return unit * 2**best * (searched.sizes / sample.sizes) ** rate  # type: ignore[no-any-return]


def _rounded(sample: Sample, step: Array) -> tuple[Sample, Array]:
    """Move the rows in each `step` of the feature to their mean, and say which groups that suits.

    It must at least halve the points, and their targets must not be correlated within the steps.
    """
    points = Points.of(sample)
    median = sample.quantiles[2, 0].repeat(points.sizes)
    x = points.x[0] - median
    # The offset keeps round numbers off the edges, where their last digits would decide.
    firsts, counts, sizes = distinct(
        np.floor(x / step.repeat(points.sizes) + _GOLDEN)[None], points.sizes
    )
    weights = np.add.reduceat(points.weights, firsts)

    def mean(totals: Array) -> Array:
        return (np.add.reduceat(totals, firsts) / weights).repeat(counts)

    rest = (points.totals / points.weights - mean(points.totals)) * np.sqrt(points.weights)
    products = np.append(rest[1:] * rest[:-1], 0)
    products[firsts - 1] = 0
    # Taking out a step's mean makes even pure noise correlate negatively, by a known amount.
    covariance, variance = np.add.reduceat(
        [products + rest**2 / counts.repeat(counts), rest**2], starts_of(points.sizes), axis=1
    )
    suits = (covariance <= 2 * variance / np.sqrt(points.sizes)) & (2 * sizes <= points.sizes)
    x = (median + mean(x * points.weights)).repeat(points.counts)
    return replace(sample, x=x[None]), suits


def _thinned(sample: Sample, most: int) -> Sample:
    """About `most` rows of each larger group, spread over its sorted rows without a period."""
    if sample.sizes.max() <= most:
        return sample
    ranks = places_within(sample.sizes)
    kept = ranks * _GOLDEN % 1 < (most / sample.sizes).repeat(sample.sizes)
    sizes = np.add.reduceat(kept, starts_of(sample.sizes), dtype=np.int64)
    return sample.of_rows(np.flatnonzero(kept), sizes)


class _Search:
    """Each group's `best` `(d, G)` bandwidths so far, in doublings of `unit`, and their `score`."""

    def __init__(self, method: Method, sample: Sample, unit: Array) -> None:
        self.method, self.sample, self.every = method, sample, np.arange(len(sample.sizes))
        low, lower, _, upper, high = sample.quantiles
        tails = np.where(upper > lower, (high - low) / (upper - lower), 1)
        self.unit, self.widest = unit, _WIDEST + np.ceil(np.log2(np.fmax(tails / 8, 1)))
        self.best, self.score = self.widest.copy(), np.full(len(self.every), np.inf)

    def run(self, finest: Array | float) -> Array:
        """The best bandwidths. The search goes below `finest` only while it gains."""
        sides = self.scan(np.broadcast_to(finest, len(self.every)))
        if self.method.n_features == 1:
            self.try_vertex(0, self.every, 1.0, sides, self.best.copy(), self.score.copy())
        else:
            self.walk()
        for step in (0.35, 0.1):
            for feature in range(self.method.n_features):
                self.refine(feature, step)
        return self.best

    def attempt(self, groups: Array, trial: Array) -> tuple[Array, Array]:
        """Score some groups' bandwidths and keep the better. Returns the scores and the gainers."""
        if not len(groups):
            return np.empty(0), np.empty(0, bool)
        bandwidth = self.unit[:, groups] * 2**trial
        scores = mean_squares(self.method, self.sample.of_groups(groups), bandwidth, rough=True)[1]
        better = scores < self.score[groups] * (1 - _RELATIVE_GAIN) - _ABSOLUTE_GAIN
        self.best[:, groups[better]], self.score[groups[better]] = trial[:, better], scores[better]
        return scores, better

    def scan(self, finest: Array) -> Array:
        """Halve all the bandwidths together. Returns the scores either side of the best."""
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
        self, feature: int, groups: Array, step: float, sides: Array, start: Array, middle: Array
    ) -> None:
        """`middle` is the score at `start`, and `sides` those a `step` below and above it."""
        bend = sides.sum(axis=0) - 2 * middle
        # Rounding the move keeps the scores' last digits from reaching the result.
        move = np.rint(((sides[0] - sides[1]) / (2 * bend)).clip(-2, 2) * 16) / 16
        useful = (bend > _RELATIVE_GAIN * middle + _ABSOLUTE_GAIN) & (move % 1 != 0)
        self.shifted(feature, groups[useful], start[:, useful], move[useful] * step)
