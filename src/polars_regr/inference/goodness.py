"""Measures of fit from each group's residual sum of squares, as statsmodels defines them."""

import numpy as np

from polars_regr.linalg.arrays import EPS, Array, dot
from polars_regr.linalg.rank import MARGIN
from polars_regr.linalg.summary import Summary


def total_squares(summary: Summary, *, centred: Array | bool) -> Array:
    """Σ w·y², about the weighted mean if `centred`. NaN where the target does not vary."""
    spread = dot(summary.r[:, :, -1], summary.r[:, :, -1])
    level = summary.weight * summary.mean[:, -1] ** 2
    total = np.where(centred, spread, spread + level)
    return np.where(total > (MARGIN * EPS) ** 2 * level, total, np.nan)


def goodness(
    summary: Summary, rss: Array, dof: Array, *, centred: Array, total: Array | None = None
) -> dict[str, Array]:
    """`dof` is the number of fitted parameters, the intercept included.

    R² is `centred` in the groups whose model holds a constant. `total` replaces the summary's
    total sum of squares.
    """
    n, left = summary.counts.used, summary.residual_dof(dof)
    unexplained = rss / (total_squares(summary, centred=centred) if total is None else total)
    variance = np.where(left > 0, rss / n, np.nan)
    log_likelihood = (summary.log_weight - n * (np.log(2 * np.pi * variance) + 1)) / 2
    return {
        "r2": 1 - unexplained,
        "adj_r2": 1 - unexplained * (n - centred) / left,
        "rmse": np.sqrt(rss / summary.weight),
        "sigma": np.sqrt(rss / left),
        "sigma_ml": np.sqrt(rss / n),
        "log_likelihood": log_likelihood,
        "aic": 2 * dof - 2 * log_likelihood,
        "bic": np.log(n) * dof - 2 * log_likelihood,
    }
