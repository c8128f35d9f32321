"""Measures of fit from each group's residual sum of squares, as statsmodels defines them."""

import numpy as np

from polars_regr.core.arrays import EPS, Array, dot
from polars_regr.core.factor import Factor
from polars_regr.core.rank import MARGIN


def total_squares(factor: Factor, *, centred: Array | bool) -> Array:
    """Σ w·y², about the weighted mean if `centred`. NaN where the target does not vary."""
    spread = dot(factor.r[:, :, -1], factor.r[:, :, -1])
    level = factor.weight * factor.mean[:, -1] ** 2
    total = np.where(centred, spread, spread + level)
    return np.where(total > (MARGIN * EPS) ** 2 * level, total, np.nan)


def residual_dof(factor: Factor, dof: Array) -> Array:
    """The degrees of freedom left for the noise; NaN where there are none."""
    left = factor.counts.used - dof
    return np.where(left > 1e-9, left, np.nan)


def goodness(factor: Factor, rss: Array, dof: Array, *, centred: Array) -> dict[str, Array]:
    """`dof` is the number of fitted parameters, the intercept included.

    R² is `centred` in the groups whose model holds a constant.
    """
    n, left = factor.counts.used, residual_dof(factor, dof)
    unexplained = rss / total_squares(factor, centred=centred)
    variance = np.where(left > 0, rss / n, np.nan)
    log_likelihood = (factor.log_weight - n * (np.log(2 * np.pi * variance) + 1)) / 2
    return {
        "r2": 1 - unexplained,
        "adj_r2": 1 - unexplained * (n - centred) / left,
        "rmse": np.sqrt(rss / factor.weight),
        "sigma": np.sqrt(rss / left),
        "sigma_ml": np.sqrt(rss / n),
        "log_likelihood": log_likelihood,
        "aic": 2 * dof - 2 * log_likelihood,
        "bic": np.log(n) * dof - 2 * log_likelihood,
    }
