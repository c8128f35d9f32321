"""The negative binomial's `theta`, by maximum likelihood together with the coefficients.

The search is for the `excess`, `1 / theta`, which is zero for a Poisson. Scaled by its variance,
the likelihood's slope is nearly linear in that, so secants find its root in a few steps.
"""

from dataclasses import replace

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.status import Status, failed
from polars_regr.solvers.iterative.families import NegativeBinomial
from polars_regr.solvers.iterative.newton import Newton, predictor
from polars_regr.solvers.iterative.reweighting import reweight
from polars_regr.solvers.iterative.tiles import Tile

# A theta that gives the Poisson to rounding.
POISSON = 1e100
# An excess that adds less than this share to the variance counts as none.
_NONE = 1e-6
_TOLERANCE = 1e-9
_MAX_ROUNDS = 100


def estimate_theta(method: Newton, point: Array, groups: Array) -> tuple[Array, Array, Array]:
    """Carry on from the fit `point` at a theta of one; `method` is left with the best theta.

    Returns every group's point, further iterations and status.
    """
    n_groups, family = len(point), method.problem.family
    assert isinstance(family, NegativeBinomial)
    excess, low, high = np.ones(n_groups), np.zeros(n_groups), np.full(n_groups, np.inf)
    before, gap_before = np.full((2, n_groups), np.nan)
    steps, status = np.zeros(n_groups, np.int64), np.zeros(n_groups, np.int8)
    family = replace(family, theta=(theta := np.ones((n_groups, 1))))
    method.problem = replace(method.problem, family=family)
    for _ in range(_MAX_ROUNDS):
        if not len(groups):
            break
        slope, variance = method.sweep(_slope, (family, method.on_axes(point)), groups)
        now, gap = excess[groups], slope / variance
        low[groups] = np.where(gap > 0, now, low[groups])
        high[groups] = np.where(gap > 0, high[groups], now)
        secant = (now - before[groups]) / (gap_before[groups] - gap)
        fallback = np.where(np.isnan(before[groups]), now + gap, np.inf * gap)
        new = np.clip(np.where(secant > 0, now + gap * secant, fallback), now / 30, now * 30)
        new = np.where(gap == 0, now, new)
        astray = (new < low[groups]) | (new > high[groups])
        new = np.where(astray, np.sqrt(low[groups] * high[groups]), new)
        before[groups], gap_before[groups], excess[groups] = now, gap, new

        typical = 1 / method.problem.mean[groups]
        poisson = (low[groups] == 0) & (new < _NONE * np.minimum(typical, 1))
        theta[groups, 0] = np.where(poisson, POISSON, 1 / new)
        point, more, outcome = reweight(method, point, np.zeros_like(point), groups)
        steps, status = steps + more, np.maximum(status, outcome)
        settled = np.abs(new - now) <= _TOLERANCE * new
        groups = groups[~(poisson | settled | failed(status[groups]))]
    status[groups] = Status.NOT_CONVERGED
    return point, steps, status


def _slope(tile: Tile, state: tuple[NegativeBinomial, Array]) -> tuple[Array, Array]:
    """The log-likelihood's slope in the excess, and about its variance."""
    family, point = state
    y, mean, theta = tile.target, family.mean(predictor(tile, point)), np.asarray(family.theta)
    shift = (y - mean) / (theta + mean)
    logged = np.where(shift > -0.5, np.log1p(shift), np.log((theta + y) / (theta + mean)))
    by_theta = _digamma_rest(y + theta) - _digamma_rest(theta) + (logged - shift)
    return -tile.total(by_theta * theta**2), tile.total((mean / (1 + mean / theta)) ** 2) / 2


def _digamma_rest(x: Array) -> Array:
    """`ψ(x) − log x`, which keeps its digits where `x` is large."""
    from scipy.special import digamma

    inverse = 1 / x
    series = -inverse * (0.5 + inverse * (1 / 12 - inverse * inverse / 120))
    return np.where(x > 300, series, digamma(x) - np.log(x))
