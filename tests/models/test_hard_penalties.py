"""Penalised fits and paths of hard designs, held to the optimality conditions."""

from fractions import Fraction

import numpy as np
import polars as pl
import pytest

DESIGNS = {
    "near-collinear": lambda rng: (
        rng.normal(size=(60, 4)) @ rng.normal(size=(4, 20)) + 1e-8 * rng.normal(size=(60, 20))
    ),
    "copies": lambda rng: rng.normal(size=(60, 6))[:, [0, 1, 2, 0, 3, 4, 1, 5]],
    "powers": lambda rng: rng.uniform(0, 100, (60, 1)) ** np.arange(1, 11),
    "scales": lambda rng: rng.normal(size=(60, 12)) * 10 ** rng.uniform(-8, 8, 12),
    "square": lambda rng: rng.normal(size=(25, 40)),
    "wide": lambda rng: rng.normal(size=(20, 90)).cumsum(axis=1),
    "ties": lambda rng: (rng.random((20, 80)) < 0.15) * 1.0,
}


def problem(design):
    rng = np.random.default_rng(0)
    x = DESIGNS[design](rng)
    y = x[:, :3] @ (1 / x[:, :3].std(axis=0)) + 0.1 * rng.normal(size=len(x))
    return x - x.mean(axis=0), y - y.mean()


def violation(x, y, alphas, slopes, l1_ratio, positive):
    """The largest scaled gradient that the optimality conditions do not allow."""
    strength, lengths = len(y) * alphas[:, None], np.linalg.norm(x, axis=0)
    pull = (y - slopes @ x.T) @ x - strength * (1 - l1_ratio) * slopes
    idle = np.maximum((pull if positive else np.abs(pull)) - strength * l1_ratio, 0)
    off = np.where(slopes == 0, idle, np.abs(pull - strength * l1_ratio * np.sign(slopes)))
    size = np.linalg.norm(y) + 1e-3 * np.abs(slopes) @ lengths
    return (off[:, lengths > 0] / lengths[lengths > 0] / size[:, None]).max()


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    ("l1_ratio", "positive"), [(1, False), (1, True), (0.5, False), (0, False)]
)
def test_optimal_at_any_alpha(design, l1_ratio, positive):
    x, y = problem(design)
    frame, options = pl.DataFrame({"x": x, "y": y}), {"l1_ratio": l1_ratio, "positive": positive}
    fits = {a: frame.regr.elastic_net("y", "x", alpha=a, **options) for a in (0.1, 1e-6, 1e-14)}
    path = fits[0.1].path().to_numpy()
    alphas = np.r_[list(fits), path[:, 0]]
    slopes = np.vstack(
        [*(fit.coefficients().to_numpy()[:, 1:] for fit in fits.values()), path[:, 4:]]
    )
    assert violation(x, y, alphas, slopes, l1_ratio, positive) < 2e-11
    assert not positive or slopes.min() >= 0


@pytest.mark.parametrize(("l1_ratio", "positive"), [(1, False), (1, True), (0.5, False)])
def test_paths_of_many_small_groups_are_optimal(l1_ratio, positive):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(150), rng.integers(2, 12, 150))
    x = rng.normal(size=(len(groups), 5)).cumsum(axis=1)
    y = x @ [1, -1, 0, 2, 0] + rng.normal(size=len(x))
    options = {"l1_ratio": l1_ratio, "positive": positive, "intercept": False, "by": "g"}
    fit = pl.DataFrame({"x": x, "y": y, "g": groups}).regr.elastic_net("y", "x", alpha=1, **options)
    for group, path in enumerate(fit.path().to_numpy().reshape(150, 100, -1)):
        rows = groups == group
        assert violation(x[rows], y[rows], path[:, 1], path[:, 4:], l1_ratio, positive) < 2e-11


def test_wide_ridge_keeps_the_digits_of_small_terms():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(6, 70)) * 10 ** rng.uniform(-6, 6, 70), rng.normal(size=6)
    exact = np.vectorize(Fraction)
    rows = exact(x)
    system = np.column_stack([rows @ rows.T + exact(np.eye(6)), exact(y)])
    for i in range(6):
        system[i] /= system[i, i]
        for j in set(range(6)) - {i}:
            system[j] -= system[j, i] * system[i]
    fit = pl.DataFrame({"x": x, "y": y}).regr.ridge("y", "x", alpha=1, intercept=False)
    np.testing.assert_allclose(
        fit.coefficients().row(0), (rows.T @ system[:, -1]).astype(float), 1e-10
    )
