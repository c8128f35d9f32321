"""The links of a GLM. Calling one takes a mean to the linear predictor `eta`."""

import numpy as np

from polars_regr.linalg.arrays import EPS, Array, dot


class Link:
    """The identity, unless a subclass says otherwise."""

    name = "identity"
    # The means that it reaches only as `eta` runs away.
    lowest, highest = -np.inf, np.inf
    # Where `start` has longer slopes than this, a pass over the rows guesses better.
    steepest_start = np.inf
    # Far out in a tail, Newton's steps are still longer than this.
    stride = 0.5

    def __call__(self, mean: Array) -> Array:
        return mean

    def mean(self, eta: Array) -> Array:
        return eta

    def slope(self, mean: Array) -> Array:
        """The change of the mean with `eta`."""
        return np.ones_like(mean)

    def curve(self, eta: Array) -> tuple[Array, Array, Array]:
        """The mean, and its first two derivatives."""
        return eta, np.ones_like(eta), np.zeros_like(eta)

    def inside(self, mean: Array) -> Array:
        return clip_inside(mean, self.lowest, self.highest)

    def start(self, mean: Array, linear: Array) -> tuple[Array, Array]:
        """The level and slopes that would fit standard normal terms, given least squares'."""
        return self(mean), linear / self.slope(mean)[:, None]

    def level_step(self, scoring_step: Array) -> Array:
        """The best change of a constant predictor, given that of Fisher's scoring."""
        return scoring_step


class Log(Link):
    name, lowest, steepest_start = "log", 0.0, 1.0

    def __call__(self, mean: Array) -> Array:
        return np.log(mean)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def slope(self, mean: Array) -> Array:
        return mean

    def curve(self, eta: Array) -> tuple[Array, Array, Array]:
        return (mean := self.mean(eta)), mean, mean

    def start(self, mean: Array, linear: Array) -> tuple[Array, Array]:
        level, slopes = super().start(mean, linear)
        return level - dot(slopes, slopes) / 2, slopes

    def level_step(self, scoring_step: Array) -> Array:
        return np.log1p(np.maximum(scoring_step, -1))


class ShareLink(Link):
    """A link for the binomial, whose loss it works out so that neither tail cancels."""

    lowest, highest = 0.0, 1.0

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        raise NotImplementedError


class Logit(ShareLink):
    name = "logit"

    def __call__(self, mean: Array) -> Array:
        return np.log(mean / (1 - mean))  # type: ignore[no-any-return]

    def mean(self, eta: Array) -> Array:
        return 1 / (1 + np.exp(-eta))  # type: ignore[no-any-return]

    def slope(self, mean: Array) -> Array:
        return mean * (1 - mean)  # type: ignore[no-any-return]

    def curve(self, eta: Array) -> tuple[Array, Array, Array]:
        mean = self.mean(eta)
        return mean, (rate := mean / (1 + np.exp(eta))), rate * (1 - 2 * mean)

    def start(self, mean: Array, linear: Array) -> tuple[Array, Array]:
        """Fisher's linear discriminant."""
        variance = mean * (1 - mean)
        unexplained = np.maximum(1 - dot(linear, linear) / variance, 0.3)
        slopes = linear / (variance * unexplained)[:, None]
        # Rare outcomes can make it absurdly steep.
        slopes *= 3 / np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 3)
        return self(mean) + (mean - 0.5) * dot(slopes, slopes) * unexplained, slopes

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        odds = np.copysign(eta, -1.0)  # of the less likely outcome
        np.exp(odds, out=odds)
        total = odds + 1
        rare = np.divide(odds, total, out=odds)
        score = y - ~np.signbit(eta)
        loss = np.log(total)
        loss -= eta * score
        score += np.copysign(rare, eta)
        return loss, score, np.divide(rare, total, out=total)


class Probit(ShareLink):
    name, steepest_start, stride = "probit", 1.0, 0.02

    def __call__(self, mean: Array) -> Array:
        from scipy.special import ndtri

        return ndtri(mean)

    def mean(self, eta: Array) -> Array:
        from scipy.special import ndtr

        return ndtr(eta)

    def slope(self, mean: Array) -> Array:
        return _normal_density(self(mean))

    def curve(self, eta: Array) -> tuple[Array, Array, Array]:
        return self.mean(eta), (rate := _normal_density(eta)), -eta * rate

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        from scipy.special import erfcx

        # `y` is mirrored into the share of the less likely outcome, whose chance is `rare`.
        depth, y = np.abs(eta), np.where(np.signbit(eta), y, 1 - y)
        mills = erfcx(depth / np.sqrt(2)) * np.sqrt(np.pi / 2)
        log_density = -(depth**2 + np.log(2 * np.pi)) / 2
        rare = (density := np.exp(log_density)) * mills
        outer, inner = 1 / mills, density / (1 - rare)
        loss = -y * (np.log(mills) + log_density) - (1 - y) * np.log1p(-rare)
        curvature = y * np.clip(outer * (outer - depth), 0, 1) + (1 - y) * inner * (inner + depth)
        return loss, ((1 - y) * inner - y * outer) * np.copysign(1, eta), curvature


class Cloglog(ShareLink):
    name, steepest_start, stride = "cloglog", 1.0, 0.02

    def __call__(self, mean: Array) -> Array:
        return np.log(-np.log1p(-mean))

    def mean(self, eta: Array) -> Array:
        return -np.expm1(-np.exp(eta))

    def slope(self, mean: Array) -> Array:
        return (mean - 1) * np.log1p(-mean)  # type: ignore[no-any-return]

    def curve(self, eta: Array) -> tuple[Array, Array, Array]:
        hazard = np.exp(np.minimum(eta, 100))
        return -np.expm1(-hazard), (rate := hazard * np.exp(-hazard)), rate * (1 - hazard)

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        rate = np.exp(np.clip(eta, -600, 600))
        mean, missed = -np.expm1(-rate), (1 - y) * rate
        pull = rate * np.exp(-rate) / mean
        loss = missed - y * np.where(eta < -600, eta, np.log(mean))
        return loss, y * pull - missed, missed + y * pull * np.maximum(pull + rate - 1, 0)


LINKS = {link.name: link for link in (Link(), Log(), Logit(), Probit(), Cloglog())}


def clip_inside(mean: Array, lowest: float, highest: float) -> Array:
    """A mean that has rounded to an end of its range, moved just inside."""
    return np.clip(mean, lowest + 1e-300, highest * (1 - EPS / 2))


def _normal_density(x: Array) -> Array:
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)  # type: ignore[no-any-return]
