"""Windows against independent answers, and on the data that makes running sums drift."""

import tracemalloc
from functools import cache

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.regression.rolling import RollingOLS, RollingWLS

import polars_regr as regr
from polars_regr.linalg import threads
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rows import Rows
from polars_regr.solvers.rolling import solve
from polars_regr.solvers.rolling.problem import Track
from tests.cases.windows import ewm, expanding, flat, rolling
from tests.support import sample


def prices(n, seed=0):
    """Random walks far from zero."""
    rng = np.random.default_rng(seed)
    a, b = 1e6 + rng.normal(size=n).cumsum(), 5e4 + rng.normal(size=n).cumsum() / 10
    return pl.DataFrame({"a": a, "b": b, "y": 7e5 + 2 * a - 3 * b + rng.normal(size=n)})


def direct(part, weights=None):
    """The intercept and slopes of the centred rows, by NumPy."""
    weights = np.ones(part.height) if weights is None else weights
    data = part.select("a", "b", "y").to_numpy()
    mean = np.average(data - data[-1], axis=0, weights=weights)
    centred = np.sqrt(weights)[:, None] * (data - data[-1] - mean)
    slopes = np.linalg.lstsq(centred[:, :2], centred[:, 2])[0]
    return np.r_[(data[-1] + mean) @ np.r_[-slopes, 1], slopes]


def table(case, frame, interface="eager"):
    return case.run(interface, frame, "coefficients").to_numpy()


@pytest.mark.parametrize("weights", [None, "w"])
def test_agrees_with_statsmodels(interface, weights):
    frame = sample(300)
    y, x = frame["y"].to_numpy(), sm.add_constant(frame.select("a", "b").to_numpy())
    theirs = (
        RollingWLS(y, x, 40, weights=frame["w"].to_numpy()) if weights else RollingOLS(y, x, 40)
    )
    theirs, case = theirs.fit(use_t=True), rolling(40, weights=weights)
    assert_allclose(table(case, frame, interface), theirs.params, 1e-9)
    tests = case.run(interface, frame, "inference")
    for ours, expected in {"std_error": theirs.bse, "p_value": theirs.pvalues}.items():
        assert_allclose(tests.select(pl.selectors.starts_with(ours)), expected, 1e-8)
    metrics = case.run(interface, frame, "metrics")
    expected = [theirs.rsquared, theirs.rsquared_adj, np.sqrt(theirs.mse_resid)]
    assert_allclose(metrics.select("r2", "adj_r2", "sigma").to_numpy().T, expected, 1e-9)
    expected = [theirs.llf, theirs.aic, theirs.bic]
    assert_allclose(metrics.select("log_likelihood", "aic", "bic").to_numpy().T, expected, 1e-9)


def test_window_is_not_off_by_one(interface):
    frame = pl.DataFrame({"x": [1, 2, 3, 4], "y": [1, 0, 2, 1]})
    found = table(rolling(2, ("x",), intercept=False), frame, interface)
    assert_allclose(found.ravel(), [np.nan, 1 / 5, 6 / 13, 2 / 5], 1e-14)


@pytest.mark.filterwarnings("ignore:.*all results are null")
def test_window_longer_than_the_data_is_all_null(interface):
    case, frame = rolling(50), sample(5)
    assert case.run(interface, frame, "coefficients").null_count().row(0) == (5, 5, 5)
    assert case.run(interface, frame, "predict")["prediction"].null_count() == 5


@cache
def clean_windows():
    frame = prices(400)
    return np.array([direct(frame[max(i - 29, 0) : i + 1]) for i in range(400)])


@pytest.mark.parametrize("column", ["a", "y"])
@pytest.mark.parametrize("bad", [[1e15], [1e200], [np.nan] * 70, [np.inf]], ids=str)
@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_bad_values_do_not_outlive_their_windows(interface, column, bad):
    clean = prices(400)
    for at in (119, 130):  # the first is a row that windows take as their origin
        spoilt = clean.with_columns(clean[column].clone().scatter(range(at, at + len(bad)), bad))
        found = table(rolling(30), spoilt, interface)
        rows = [*range(29, at), *range(at + len(bad) + 29, 400)]
        assert_allclose(found[rows], clean_windows()[rows], 1e-8)


def test_outlier_fades_from_exponential_windows():
    frame = prices(3000)
    frame = frame.with_columns(frame["a"].clone().scatter(255, 1e15))
    found = table(ewm(5), frame)
    for i in range(900, 3000, 97):
        expected = direct(frame[: i + 1], 0.5 ** (np.arange(i, -1, -1) / 5))
        assert_allclose(found[i], expected, 1e-8)


def test_constant_stretch_is_null_and_then_right(interface):
    frame = prices(200)
    frame = frame.with_columns(frame["a"].clone().scatter(range(80, 130), 1e6 + 0.3))
    with pytest.warns(regr.FitWarning, match="31 of 200 windows are rank_deficient"):
        found = table(rolling(20), frame, interface)
    assert np.isnan(found[99:130, :2]).all() and not np.isnan(found[99:130, 2]).any()
    rows = [*range(19, 99), *range(130, 200)]
    assert_allclose(found[rows], [direct(frame[i - 19 : i + 1]) for i in rows], 1e-8)
    with pytest.warns(regr.FitWarning):
        forecasts = rolling(20).run(interface, frame, "predict")["prediction"]
    assert forecasts[20:].is_null().arg_true().to_list() == [130 - 20]  # where `a` moves again


def test_long_series_does_not_drift():
    n = 500_000
    frame = prices(n)
    cases = [
        (rolling(252), 252, None),
        (rolling(100_003), 100_003, None),
        (expanding(), n, None),
        (ewm(50), 5000, 0.5 ** (np.arange(4999, -1, -1) / 50)),
    ]
    for case, length, weights in cases:
        found = table(case, frame)
        for i in (354_321, n - 1):
            expected = direct(frame[max(i + 1 - length, 0) : i + 1], weights)
            assert_allclose(found[i], expected, 1e-8)


@pytest.mark.parametrize(
    "case", [rolling(1500), expanding(min_samples=50), ewm(40, min_samples=50)]
)
def test_ill_conditioned_windows_keep_their_digits_without_factors(case, monkeypatch):
    monkeypatch.delattr(solve, "solve_summaries")
    rng = np.random.default_rng(0)
    a = 1000 + rng.normal(size=3000).cumsum()
    b = 2 * a + rng.normal(size=3000) / 1000
    frame = pl.DataFrame({"a": a, "b": b, "y": 5 + a - 3 * b + rng.normal(size=3000) / 1e4})
    found, rmse = table(case, frame), case.run("eager", frame, "metrics")["rmse"]
    for i in range(1500, 3000, 299):
        part = frame[i + 1 - case.options.get("window_size", i + 1) : i + 1]
        weights = 0.5 ** (np.arange(part.height)[::-1] / case.options.get("half_life", np.inf))
        expected = direct(part, weights)
        assert_allclose(found[i], expected, 1e-8)
        residuals = part.to_numpy() @ np.r_[-expected[1:], 1] - expected[0]
        assert_allclose(rmse[i], np.sqrt(np.average(residuals**2, weights=weights)), 1e-8)


def test_trends_and_dummies_need_no_factors(monkeypatch):
    monkeypatch.delattr(solve, "solve_summaries")
    frame = (
        sample(400).with_columns(t=pl.int_range(400) + 1000).with_columns(late=pl.col("t") > 1300)
    )
    with pytest.warns(regr.FitWarning):
        found = table(rolling(100, (regr.poly("t", 2), "late")), frame)
    expected = np.polynomial.Polynomial.fit(frame["t"][100:200], frame["y"][100:200], 2).convert()
    assert_allclose(found[199], [*expected.coef, np.nan], 1e-9)


def test_float32_dependency_is_found():
    frame = sample(200).cast({"a": pl.Float32, "b": pl.Float32})
    frame = frame.with_columns(both=pl.col("a") + pl.col("b"))
    with pytest.warns(regr.FitWarning):
        metrics = rolling(50, ("a", "b", "both")).run("eager", frame, "metrics")
    assert set(metrics["rank"][49:]) == {3}


def test_exponential_errors_use_the_effective_rows():
    frame, decay = sample(600), 0.5 ** (np.arange(599, -1, -1) / 20)
    count = decay.sum() ** 2 / (decay**2).sum()
    x = sm.add_constant(frame.select("a", "b").to_numpy())
    theirs = sm.WLS(frame["y"].to_numpy(), x, decay * frame["w"].to_numpy()).fit()
    fit = ewm(20, weights="w").fit(frame)
    errors = flat(fit.inference(), "inference").select(pl.selectors.starts_with("std_error"))
    assert_allclose(errors.row(-1), theirs.bse * np.sqrt((600 - 3) / (count - 3)), 1e-9)
    last = fit.metrics()["metrics"][-1]
    assert_allclose([last["n_effective"], last["r2"]], [count, theirs.rsquared], 1e-9)
    assert_allclose(last["sigma"] ** 2, theirs.ssr / decay.sum() * count / (count - 3), 1e-9)


def test_endless_half_life_is_an_expanding_window():
    frame = sample(100)
    for verb in ("metrics", "inference"):
        expected = expanding(weights="w").run("eager", frame, verb).drop("status", strict=False)
        found = ewm(1e15, weights="w").run("eager", frame, verb).select(expected.columns)
        assert_allclose(found.to_numpy(), expected.to_numpy(), 1e-8)


@pytest.mark.parametrize("case", [rolling(100), rolling(20_000), ewm(50)])
def test_memory_is_not_rows_times_features_squared(case, monkeypatch):
    monkeypatch.setattr(solve, "_CELLS_PER_BLOCK", 1)
    monkeypatch.setattr(threads, "thread_count", lambda: 1)
    rows, width = 40_000, 16
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(rows, width + 1)))
    fit = getattr(frame.regr, case.model)("column_0", pl.all(), **case.options)
    tracemalloc.start()
    try:
        fit.predict()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * rows * width**2 / 5


def test_picking_rows_does_not_copy_a_column_of_one_value():
    rows = Rows(Partition.whole(2**58), [], np.broadcast_to(1.0, 2**58))
    assert Track(rows, None).pick(np.array([3, 5])).target.tolist() == [1, 1]
