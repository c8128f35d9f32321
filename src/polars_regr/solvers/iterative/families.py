"""The distributions of a GLM. `eta` is the linear predictor, and figures are for a unit weight."""

from dataclasses import dataclass

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.stacks import Stack
from polars_regr.solvers.iterative.links import Link, Log, ShareLink, clip_inside


@dataclass(frozen=True)
class Family(Stack):
    """A distribution with its link. It needs a `variance` and a `loss`; the rest has defaults."""

    link: Link

    links = ("log", "identity")  # those that it takes, the usual one first
    lowest, highest = 0.0, np.inf  # the ends of the mean's range
    range = "at least 0"
    has_dispersion = False
    has_likelihood = True
    linear_loss = True  # whether the loss is linear in the target

    def variance(self, mean: Array) -> Array:
        raise NotImplementedError

    def variance_slope(self, mean: Array) -> Array:
        raise NotImplementedError

    def loss(self, y: Array, mean: Array) -> Array:
        """Half the deviance, up to a constant."""
        raise NotImplementedError

    def best_likelihood(self, y: Array, precision: Array) -> Array:
        """The log-likelihood where the mean equals `y`; `precision` is weight over dispersion."""
        raise NotImplementedError

    def covers(self, y: Array) -> Array:
        return (y >= self.lowest) & (y <= self.highest)

    @property
    def logarithmic(self) -> bool:
        return isinstance(self.link, Log)

    @property
    def bounded(self) -> bool:
        """Whether the link can give a mean outside the range."""
        return self.link.lowest < self.lowest or self.link.highest > self.highest

    @property
    def has_edge(self) -> bool:
        """Whether a target at an end of the range can draw its mean all the way there."""
        return self.bounded and bool(self.covers(np.array(self.lowest)))

    @property
    def convex(self) -> bool:
        """Whether every row's loss curves upwards."""
        return not self.bounded

    @property
    def canonical(self) -> bool:
        """Whether the curvature is the expected one, whatever the target."""
        return False

    def mean(self, eta: Array) -> Array:
        return self.link.mean(eta)

    def inside(self, mean: Array) -> Array:
        return clip_inside(mean, max(self.lowest, self.link.lowest), self.highest)

    def information(self, mean: Array) -> Array:
        """The expected curvature of the loss, at a mean that is `inside`."""
        slope = self.link.slope(mean)
        return slope if self.canonical else slope / self.variance(mean) * slope

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        """The loss, its downward slope, and its curvature, under an identity or log link.

        For a target at an end of the range, the loss carries on beyond that end. So Newton's
        method cannot get stuck there, on its way to an optimum inside.
        """
        mean = self.mean(eta)
        slope = self.link.slope(mean)
        gain = slope / self.variance(mean)
        score = (y - mean) * gain
        curvature = gain * slope + score * (gain * self.variance_slope(mean) - self.logarithmic)
        return self.loss(y, mean), score, curvature

    def half_deviance(self, y: Array, mean: Array, loss: Array) -> Array:
        """`loss` is that of `derivatives`."""
        return loss - self.loss(y, y)

    def escape(self, y: Array) -> Array:
        """The direction, +1 or -1, in which `eta` improves a row for ever; 0 if there is none."""
        return (y >= self.link.highest).astype(np.float64) - (y <= self.link.lowest)


class Binomial(Family):
    links = ("logit", "probit", "cloglog", "log", "identity")  # type: ignore[assignment]
    highest = 1.0
    range = "from 0 to 1; for counts, pass successes / trials, with the trials as `weights`"

    @property
    def canonical(self) -> bool:
        return self.link.name == "logit"

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)  # type: ignore[no-any-return]

    def variance_slope(self, mean: Array) -> Array:
        return 1 - 2 * mean  # type: ignore[no-any-return]

    def loss(self, y: Array, mean: Array) -> Array:
        return -(_x_log_y(y, mean) + _x_log_y(1 - y, 1 - mean))

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        if isinstance(self.link, ShareLink):
            return self.link.derivatives(y, eta)
        return super().derivatives(y, eta)

    def half_deviance(self, y: Array, mean: Array, loss: Array) -> Array:
        return super().half_deviance(y, mean, loss) if _has_shares(y) else loss

    def best_likelihood(self, y: Array, precision: Array) -> Array:
        if not _has_shares(y):
            return np.zeros_like(y)
        ways = -_log_gamma(1 + y) - _log_gamma(2 - y)
        return precision * (ways - self.loss(y, y))  # type: ignore[no-any-return]


class Poisson(Family):
    @property
    def canonical(self) -> bool:
        return self.logarithmic

    def variance(self, mean: Array) -> Array:
        return mean

    def variance_slope(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def loss(self, y: Array, mean: Array) -> Array:
        return mean - _x_log_y(y, mean)

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        if not self.logarithmic:
            return super().derivatives(y, eta)
        mean = np.exp(eta)
        return mean - y * eta, y - mean, mean

    def best_likelihood(self, y: Array, precision: Array) -> Array:
        def of(y: Array) -> Array:
            return -self.loss(y, y) - _log_gamma(y + 1)

        if (top := y.max(initial=0)) < y.size and ((counts := y.astype(np.intp)) == y).all():
            return precision * of(np.arange(top + 1))[counts]
        return precision * of(y)


class QuasiPoisson(Poisson):
    has_dispersion, has_likelihood = True, False


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """`theta` is one for all rows, or an array that broadcasts against them."""

    theta: Array | float = 1.0

    def variance(self, mean: Array) -> Array:
        return mean * (1 + mean / self.theta)

    def variance_slope(self, mean: Array) -> Array:
        return 1 + 2 * mean / self.theta  # type: ignore[no-any-return]

    def loss(self, y: Array, mean: Array) -> Array:
        return (y + self.theta) * np.log1p(mean / self.theta) - _x_log_y(y, mean)

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        if not self.logarithmic:
            return super().derivatives(y, eta)
        mean, total = np.exp(eta), y + self.theta
        excess = mean / self.theta
        damping = 1 / (1 + excess)
        loss = total * np.log1p(excess) - y * eta
        return loss, (y - mean) * damping, total * damping * (excess * damping)

    def best_likelihood(self, y: Array, precision: Array) -> Array:
        best: Array = Poisson(self.link).best_likelihood(y, np.ones(1)) - self.cost_of_spread(y)
        return precision * best

    def cost_of_spread(self, y: Array) -> Array:
        """How far its best log-likelihood falls short of the Poisson's."""
        # Stirling's formula is taken out of the gamma functions, which cancel if theta is large.
        theta = np.asarray(self.theta)
        return np.log1p(y / theta) / 2 + _stirling_rest(theta) - _stirling_rest(y + theta)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Tweedie(Family):
    """The variance is a `power` of the mean, other than 1 and 2."""

    power: float

    has_dispersion, has_likelihood = True, False

    @property
    def range(self) -> str:  # type: ignore[override]
        return "at least 0" if self.power < 2 else "above 0"

    @property
    def convex(self) -> bool:
        return self.logarithmic and self.power <= 2

    def covers(self, y: Array) -> Array:
        return y >= 0 if self.power < 2 else y > 0

    def variance(self, mean: Array) -> Array:
        return mean**self.power

    def variance_slope(self, mean: Array) -> Array:
        return self.power * mean ** (self.power - 1)

    def information(self, mean: Array) -> Array:
        return mean ** (2 * self.logarithmic - self.power)

    def half_deviance(self, y: Array, mean: Array, loss: Array) -> Array:
        # A power of zero is slow to work out.
        least = (y > 0) * np.where(y > 0, y, 1) ** (2 - self.power)
        return loss - least / ((2 - self.power) * (self.power - 1))

    def loss(self, y: Array, mean: Array) -> Array:
        share = y / np.where(y > 0, mean, 1)
        loss = mean ** (2 - self.power) * (1 / (2 - self.power) + share / (self.power - 1))
        return np.where(mean < 0, np.nan, loss)

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        if not self.logarithmic:
            return super().derivatives(y, eta)
        up, down = 2 - self.power, self.power - 1
        rising, falling = np.exp(up * eta), y * np.exp(np.minimum(-down * eta, 700))
        return rising / up + falling / down, falling - rising, up * rising + down * falling


@dataclass(frozen=True)
class Gamma(Tweedie):
    power: float = 2.0

    has_likelihood = True

    def loss(self, y: Array, mean: Array) -> Array:
        return y / mean + np.log(mean)

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array, Array]:
        if not self.logarithmic:
            return super().derivatives(y, eta)
        share = y * np.exp(-eta)
        return share + eta, share - 1, share

    def half_deviance(self, y: Array, mean: Array, loss: Array) -> Array:
        # The likelihood divides this by the dispersion, so it needs its digits however small it is.
        share = y / mean
        return (share - 1) - np.log(share)

    def best_likelihood(self, y: Array, precision: Array) -> Array:
        return np.log(precision / (2 * np.pi)) / 2 - _stirling_rest(precision) - np.log(y)


class Gaussian(Family):
    links = ("identity", "log")
    lowest, range = -np.inf, "finite"
    has_dispersion, linear_loss = True, False

    @property
    def canonical(self) -> bool:
        return not self.logarithmic

    @property
    def convex(self) -> bool:
        return self.canonical

    def variance(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def variance_slope(self, mean: Array) -> Array:
        return np.zeros_like(mean)

    def loss(self, y: Array, mean: Array) -> Array:
        return (y - mean) ** 2 / 2  # type: ignore[no-any-return]

    def best_likelihood(self, y: Array, precision: Array) -> Array:
        return np.broadcast_to(np.log(precision / (2 * np.pi)) / 2, y.shape)


FAMILIES: dict[str, type[Family]] = {
    "binomial": Binomial,
    "poisson": Poisson,
    "quasipoisson": QuasiPoisson,
    "negative_binomial": NegativeBinomial,
    "gamma": Gamma,
    "tweedie": Tweedie,
    "gaussian": Gaussian,
}


def _has_shares(y: Array) -> bool:
    return bool(((y > 0) & (y < 1)).any())


def _x_log_y(x: Array, y: Array) -> Array:
    return x * np.log(np.where(x == 0, 1, y))


def _log_gamma(x: Array) -> Array:
    from scipy.special import gammaln

    return gammaln(x)


def _stirling_rest(x: Array) -> Array:
    """What Stirling's formula leaves of `log Γ(x)`."""
    direct = _log_gamma(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    return np.where(x > 300, (1 - 1 / (30 * x * x)) / (12 * x), direct)  # type: ignore[no-any-return]
