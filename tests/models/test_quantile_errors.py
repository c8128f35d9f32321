"""The standard errors of quantile regression: beside theory, and by their coverage."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.stats import norm

import polars_regr as regr
from tests.saving.formats import FOLDER
from tests.support import assert_same, sample

SPREADS = {
    "equal": pl.lit(1),
    "growing": 0.1 + 2 * pl.col("x"),
    "tenfold in a level": 1 + 9 * pl.col("d"),
    "least in the middle": 0.1 + (pl.col("x") - 0.5).abs(),
}


def simulated(spread, q, n, n_groups=1):
    """Rows whose quantile `q` is zero everywhere."""
    rng, size = np.random.default_rng(0), n * n_groups
    noise = rng.normal(size=size) - norm.ppf(q)
    columns = {"x": rng.random(size), "d": rng.random(size) < 0.2, "g": np.arange(size) // n}
    frame = pl.DataFrame({**columns, "y": noise, "w": rng.uniform(0.2, 3, size)})
    return frame.with_columns(y=pl.col("y") * SPREADS[spread], s=SPREADS[spread])


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize(("q", "weights"), [(0.5, None), (0.9, None), (0.25, "w")])
def test_intervals_cover(spread, q, weights):
    frame = simulated(spread, q, 250, 400)
    found = frame.regr.quantile("y", ["x", "d"], q=q, weights=weights, by="g").inference()
    covered = found.group_by("term").agg(share=(pl.col("p_value") > 0.05).mean())["share"]
    assert covered.is_between(0.9, 0.99).all(), covered


@pytest.mark.parametrize("spread", SPREADS)
def test_many_rows_give_the_covariance_of_theory(spread, q=0.75):
    frame = simulated(spread, q, 60_000)
    x, density = np.c_[np.ones(frame.height), frame["x", "d"]], norm.pdf(norm.ppf(q)) / frame["s"]
    bread = np.linalg.inv(x.T * density.to_numpy() @ x)
    expected = np.sqrt(np.diag(q * (1 - q) * bread @ x.T @ x @ bread))
    found = frame.regr.quantile("y", ["x", "d"], q=q).inference()["std_error"]
    assert_allclose(found, expected, rtol=0.1)


def test_equal_variances_give_about_the_errors_of_statsmodels():
    frame = simulated("equal", 0.5, 10_000)
    expected = sm.QuantReg(frame["y"].to_numpy(), sm.add_constant(frame["x"].to_numpy())).fit()
    assert_allclose(frame.regr.quantile("y", "x").inference()["std_error"], expected.bse, rtol=0.1)


def test_errors_of_a_relative_fit_match_its_scatter():
    frame = simulated("equal", 0.5, 400, 300)
    frame = frame.with_columns(y=(1 + pl.col("x")) * (pl.col("y") / 2).exp())
    found = frame.regr.quantile("y", "x", relative=True, by="g").inference().filter(term="x")
    assert found["std_error"].mean() == pytest.approx(found["estimate"].std(), rel=0.15)


def test_units_outliers_and_redundant_terms_change_nothing():
    frame = simulated("growing", 0.5, 501)
    expected = frame.regr.quantile("y", ["d", "x"]).inference()[1:, "statistic"]
    moved = frame.with_columns(pl.col("y") * 1e-9, pl.col("x") + 1e5, w=1e6, twice=pl.col("d") * 2)
    found = moved.regr.quantile("y", ["d", "x"], weights="w").inference()[1:, "statistic"]
    assert_allclose(found, expected, rtol=1e-6)
    with pytest.warns(regr.FitWarning, match="rank_deficient"):
        found = moved.regr.quantile("y", ["d", "twice", "x"]).inference()["statistic"]
    assert found[-1] == pytest.approx(expected[-1], rel=1e-6)
    wild = frame.with_columns(y=pl.when(pl.col("y") == pl.col("y").max()).then(1e12).otherwise("y"))
    assert_allclose(wild.regr.quantile("y", ["d", "x"]).inference()[1:, "statistic"], expected, 0.1)


def test_what_the_rows_cannot_show_is_null():
    frame = simulated("equal", 0.5, 201).with_columns(lone=pl.int_range(pl.len()) == 0)

    def nulls(target, features, **options):
        fit = frame.regr.quantile(target, features, **options)
        return fit.inference()["std_error"].is_null().to_list()

    with pytest.warns(regr.FitWarning, match="null for 'lone', which one row decides"):
        assert nulls("y", ["x", "lone"]) == [False, False, True]
    with pytest.warns(regr.FitWarning, match="null because fewer than 3 rows"):
        assert nulls("y", "x", q=0.995) == [True, True]
    with pytest.warns(regr.FitWarning, match="null because many rows are tied"):
        assert nulls(pl.col("y").round(), "x") == [True, True]
    with pytest.warns(regr.FitWarning, match="null in 1 of 2 groups because fewer"):
        assert nulls("y", "x", by=pl.int_range(pl.len()) < 4) == [False, False, True, True]
    assert nulls(pl.col("y").round(2), "x") == [False, False]


@pytest.mark.parametrize("features", [["disea"], ["disea", "lncoins", "idp", "physlm"]])
def test_a_median_that_rests_on_tied_counts_has_no_errors(features):
    """Visits to a doctor in the RAND Health Insurance Experiment, which come with statsmodels."""
    frame = pl.DataFrame(sm.datasets.randhie.load_pandas().data.to_dict("list"))
    with pytest.warns(regr.FitWarning, match="many rows are tied"):
        assert frame.regr.quantile("mdvis", features).inference()["std_error"].is_null().all()


def test_predictions_have_confidence_intervals_only():
    fit = sample().regr.quantile("y", "a")
    at_zero = fit.predict(pl.DataFrame({"a": [0.0]}), interval="confidence")[:, -2:]
    expected = fit.inference()[0].select(prediction_low="conf_low", prediction_high="conf_high")
    assert_same(at_zero, expected)
    with pytest.raises(ValueError, match="use 'confidence'"):
        fit.predict(interval="prediction")
    with pytest.raises(TypeError, match="`diagnostics`"):
        fit.augment(diagnostics=True)


def test_a_fit_saved_without_errors_says_to_fit_it_again():
    fit = regr.load(FOLDER / "v1" / "median.fit")
    assert "quantile" in repr(fit)
    with pytest.raises(TypeError, match="fit it again"):
        fit.inference()
