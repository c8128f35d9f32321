"""Reducible and irreducible error, on data whose noise is known."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

import polars_regr as regr
from tests.cases import CASES
from tests.support import assert_same, sample


def simulated(n, width, seed=0, step=None):
    """`y` is a steep plane, plus `x_0²` (variance 2), plus noise of variance 1."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, width))
    x = x if step is None else np.round(x / step) * step
    y = 10 * x.sum(axis=1) + x[:, 0] ** 2 + rng.normal(size=n)
    return pl.DataFrame({"y": y, **{f"x_{j}": x[:, j] for j in range(width)}})


def decomposed(frame, square=False, **options):
    features = [name for name in frame.columns if name.startswith("x_")]
    features += [(pl.col("x_0") ** 2).alias("square")] * square
    return frame.regr.ols("y", features, **options).error_decomposition().row(0, named=True)


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize(
    ("n", "width", "step", "method"),
    [
        (6000, 1, None, "neighbours"),
        (6000, 2, None, "neighbours"),
        (6000, 4, None, "neighbours"),
        (60_000, 2, None, "neighbours"),
        (6000, 2, 0.25, "replicates"),
    ],
)
def test_recovers_the_noise(n, width, step, method, right):
    found = decomposed(simulated(n, width, step=step), square=right)
    assert found["method"] == method
    assert found["irreducible"] == pytest.approx(1, abs=0.1)
    assert found["reducible"] == (
        pytest.approx(0, abs=0.06) if right else pytest.approx(2, abs=0.3)
    )
    assert found["irreducible"] + found["reducible"] == pytest.approx(found["mse"])


def test_replicates_give_the_pure_error_of_a_lack_of_fit_test():
    frame = simulated(60, 1, step=1)
    means = sm.OLS(frame["y"].to_numpy(), frame["x_0"].to_dummies().to_numpy().astype(float)).fit()
    assert decomposed(frame)["irreducible"] == pytest.approx(means.mse_resid)


@pytest.mark.parametrize("step", [None, 0.25])
def test_weights_are_precisions(step):
    rng, frame = np.random.default_rng(1), simulated(8000, 1, step=step)
    w = rng.uniform(1, 9, len(frame))
    noise = rng.normal(size=len(w)) / np.sqrt(w)
    frame = frame.with_columns(y=pl.col("x_0") ** 2 + noise, w=w)
    found = decomposed(frame, weights="w")
    assert found["irreducible"] == pytest.approx(np.average(noise**2, weights=w), rel=0.06)
    assert found["mse"] == pytest.approx(
        frame.regr.ols("y", "x_0", weights="w").metrics()["rmse"][0] ** 2
    )


@pytest.mark.parametrize(("n", "width", "copies"), [(2000, 12, 0), (2000, 12, 500), (10, 1, 0)])
def test_makes_no_claim_where_the_data_cannot_tell(n, width, copies):
    frame = simulated(n, width)
    found = decomposed(pl.concat([frame, frame.head(copies)]))
    assert (found["method"], found["irreducible"], found["reducible"]) == (
        "undetermined",
        None,
        None,
    )
    assert found["mse"] > 0


def test_one_chance_tie_is_not_the_whole_estimate():
    frame = simulated(3000, 1)
    found = decomposed(pl.concat([frame, frame.head(1).with_columns(pl.col("y") + 0.01)]))
    assert found["irreducible"] == pytest.approx(1, abs=0.1)


def test_neighbours_share_their_labels():
    frame = simulated(4000, 1).with_columns(kind=pl.int_range(4000) % 2)
    frame = frame.with_columns(y=pl.col("y") + 4 * pl.col("kind") * pl.col("x_0"))
    found = frame.regr.ols("y", ["x_0", regr.categorical("kind")]).error_decomposition()
    assert found["irreducible"][0] == pytest.approx(1, abs=0.1)


def test_an_overfitted_tree_does_not_hide_the_noise():
    def deep(frame):
        fit = frame.regr.tree("y", "x_0", max_depth=30, min_leaf=1)
        return fit.error_decomposition().row(0, named=True)

    frame = simulated(3000, 1)
    assert deep(frame)["method"] == "undetermined"
    again = frame.with_columns(
        y=10 * pl.col("x_0") + pl.col("x_0") ** 2 + np.random.default_rng(5).normal(size=3000)
    )
    found = deep(pl.concat([frame, again]))
    assert found["mse"] < 0.6
    assert found["irreducible"] == pytest.approx(1, abs=0.1)


def test_row_order_does_not_matter():
    frame = simulated(1500, 3, step=0.2)
    assert decomposed(frame.reverse()) == pytest.approx(decomposed(frame))


def test_a_group_without_a_fit_is_null():
    frame = sample().with_columns(y=pl.when(pl.col("g") > 0).then("y"))
    with pytest.warns(regr.FitWarning):
        found = frame.regr.ols("y", "a", by="g").error_decomposition()
    assert found.row(0) == (0, None, None, None, None)
    assert_same(found[1:], frame.drop_nulls().regr.ols("y", "a", by="g").error_decomposition())


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.filterwarnings("ignore:predictions are null")
def test_every_model_has_it(case):
    fit = case.fit(sample(), by="g")
    if not hasattr(fit, "error_decomposition"):
        pytest.skip("a moving window has no fit per group")
    weight = pl.col("w") if case.options.get("weights") else pl.col("residual").is_not_null()
    mse = (weight * pl.col("residual") ** 2).sum() / weight.sum()
    expected = fit.residuals().group_by("g").agg(mse=mse).sort("g")
    assert_same(fit.error_decomposition().select("g", "mse"), expected)


@pytest.mark.parametrize(("bandwidth", "method"), [(None, "neighbours"), (5e-4, "undetermined")])
def test_a_kernel_that_follows_single_rows_cannot_tell(bandwidth, method):
    fit = simulated(2000, 1).regr.kernel("y", "x_0", bandwidth=bandwidth, degree=0)
    assert fit.error_decomposition()["method"][0] == method
