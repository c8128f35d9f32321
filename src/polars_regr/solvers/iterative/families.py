"""The distributions of a GLM, each with its link. `eta` is the linear predictor."""

from typing import ClassVar

import numpy as np

from polars_regr.linalg.arrays import EPS, Array, dot


class Family:
    """Figures are for a row of unit weight. Logarithmic unless a subclass says otherwise."""

    range: ClassVar[str]
    has_dispersion: ClassVar[bool] = False
    largest_mean: ClassVar[float] = np.inf
    # Where `start` has longer slopes than this, a pass over the rows guesses better.
    steepest_start: ClassVar[float] = 1.0

    def covers(self, y: Array) -> Array:
        raise NotImplementedError

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def inside(self, mean: Array) -> Array:
        """A mean that has rounded to an end of its range, moved just inside."""
        return np.clip(mean, 1e-300, self.largest_mean)

    def information(self, mean: Array) -> Array:
        """The expected curvature of the loss."""
        raise NotImplementedError

    def slope(self, mean: Array) -> Array:
        """The change of the mean with `eta`."""
        return mean

    def start(self, mean: Array, linear: Array) -> tuple[Array, Array]:
        """The level and slopes that would fit standard normal terms, given least squares'."""
        slopes = linear / mean[:, None]
        return np.log(mean) - dot(slopes, slopes) / 2, slopes

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        """The loss (half the deviance, up to a constant), its downward slope, and its curvature."""
        raise NotImplementedError

    def level_step(self, newton_step: Array) -> Array:
        """The best change of a constant predictor, given Newton's."""
        return newton_step

    def least_loss(self, y: Array) -> Array:
        """That constant: the loss where the mean equals `y`."""
        raise NotImplementedError

    def half_deviance(self, y: Array, mean: Array, loss: Array) -> Array:
        return loss - self.least_loss(y)

    def best_likelihood(self, y: Array, precision: Array) -> Array:
        """The log-likelihood where the mean equals `y`; `precision` is weight over dispersion."""
        raise NotImplementedError

    def escape(self, y: Array) -> Array:
        """The direction, +1 or -1, in which `eta` improves a row for ever; 0 if there is none."""
        return np.zeros_like(y)


class Binomial(Family):
    range = "from 0 to 1; for counts, pass successes / trials, with the trials as `weights`"
    largest_mean = 1 - EPS / 2
    steepest_start = np.inf

    def covers(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def link(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean))  # type: ignore[no-any-return]

    def mean(self, eta: Array) -> Array:
        return 1 / (1 + np.exp(-eta))  # type: ignore[no-any-return]

    def information(self, mean: Array) -> Array:
        return mean * (1 - mean)  # type: ignore[no-any-return]

    slope = information

    def start(self, mean: Array, linear: Array) -> tuple[Array, Array]:
        """Fisher's linear discriminant."""
        variance = mean * (1 - mean)
        unexplained = np.maximum(1 - dot(linear, linear) / variance, 0.3)
        slopes = linear / (variance * unexplained)[:, None]
        # Rare outcomes can make it absurdly steep.
        slopes *= 3 / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 3)
        return self.link(mean) + (mean - 0.5) * dot(slopes, slopes) * unexplained, slopes

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        # Everything comes from the odds of the less likely outcome, so neither tail cancels.
        odds = np.copysign(eta, -1.0)
        np.exp(odds, out=odds)
        total = odds + 1
        rare = np.divide(odds, total, out=odds)
        score = y - ~np.signbit(eta)
        loss = np.log(total)
        loss -= eta * score
        score += np.copysign(rare, eta)
        return loss, score, np.divide(rare, total, out=total)

    def least_loss(self, y: Array) -> Array:
        return -(_x_log_x(y) + _x_log_x(1 - y)) if _has_shares(y) else np.zeros_like(y)

    def best_likelihood(self, y: Array, precision: Array) -> Array:
        if not _has_shares(y):
            return np.zeros_like(y)
        ways = -_log_gamma(1 + y) - _log_gamma(2 - y)
        return precision * (ways - self.least_loss(y))  # type: ignore[no-any-return]

    def escape(self, y: Array) -> Array:
        return (y == 1).astype(np.float64) - (y == 0)  # type: ignore[no-any-return]


class Poisson(Family):
    range = "at least 0"

    def covers(self, y: Array) -> Array:
        return y >= 0

    def information(self, mean: Array) -> Array:
        return mean

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        mean = np.exp(eta)
        return mean - y * eta, y - mean, mean

    def level_step(self, newton_step: Array) -> Array:
        return np.log1p(newton_step)

    def least_loss(self, y: Array) -> Array:
        return y - _x_log_x(y)

    def best_likelihood(self, y: Array, precision: Array) -> Array:
        def of(y: Array) -> Array:
            return -self.least_loss(y) - _log_gamma(y + 1)

        if (top := y.max(initial=0)) < y.size and ((counts := y.astype(np.intp)) == y).all():
            return precision * of(np.arange(top + 1))[counts]
        return precision * of(y)

    def escape(self, y: Array) -> Array:
        return -(y == 0).astype(np.float64)  # type: ignore[no-any-return]


class Gamma(Family):
    range = "above 0"
    has_dispersion = True

    def covers(self, y: Array) -> Array:
        return y > 0

    def information(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        share = y * np.exp(-eta)
        return share + eta, share - 1, share

    def level_step(self, newton_step: Array) -> Array:
        return -np.log1p(-newton_step)

    def half_deviance(self, y: Array, mean: Array, loss: Array) -> Array:
        # The likelihood divides this by the dispersion, so it needs its digits however small it is.
        share = y / mean
        return (share - 1) - np.log(share)

    def best_likelihood(self, y: Array, precision: Array) -> Array:
        peak = _x_log_x(precision) - precision - _log_gamma(precision)
        if (large := precision > 1e4).any():  # those terms cancel; Stirling's series does not
            peak = np.where(large, np.log(precision / (2 * np.pi)) / 2 - 1 / (12 * precision), peak)
        return peak - np.log(y)  # type: ignore[no-any-return]


FAMILIES: dict[str, Family] = {"binomial": Binomial(), "poisson": Poisson(), "gamma": Gamma()}


def _has_shares(y: Array) -> bool:
    return bool(((y > 0) & (y < 1)).any())


def _x_log_x(x: Array) -> Array:
    return x * np.log(np.maximum(x, 1e-300))


def _log_gamma(x: Array) -> Array:
    from scipy.special import gammaln

    return gammaln(x)
