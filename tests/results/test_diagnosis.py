"""`diagnose`, against statsmodels and by simulation."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.outliers_influence import variance_inflation_factor

import polars_regr as regr
from tests.support import assert_same, numbers, run, sample

DATA = sample()
deficient = pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")


def figures(fit, check):
    return numbers(fit.diagnose().filter(check=check), "check", "term")


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weights", [None, "w"])
def test_checks_agree_with_statsmodels(weights, intercept):
    fit = DATA.regr.ols("y", ["a", regr.poly("b", 2)], weights=weights, intercept=intercept)
    every = DATA.select(pl.lit(1.0), "a", "b", pl.col("b").pow(2).alias("b2")).to_numpy()
    x, y = every[:, 1 - intercept :], DATA["y"].to_numpy()
    w = DATA["w"].to_numpy() if weights else np.ones(len(y))
    peer = sm.WLS(y, x, w).fit()
    others = [sm.WLS(x[:, j], np.delete(x, j, 1), w).fit() for j in (-3, -2, -1)]
    assert_allclose(figures(fit, "vif")[::2], [1 / (1 - other.rsquared) for other in others])
    if intercept and not weights:
        assert_allclose(figures(fit, "vif")[2], variance_inflation_factor(x, 2))
    scaled = peer.model.wexog / np.linalg.norm(peer.model.wexog, axis=0)
    assert_allclose(figures(fit, "condition_number")[0], np.linalg.cond(scaled))
    assert_allclose(figures(fit, "breusch_pagan"), het_breuschpagan(peer.wresid, every)[:2])
    assert_allclose(figures(fit, "durbin_watson")[0], sm.stats.durbin_watson(peer.wresid))
    assert_allclose(figures(fit, "jarque_bera"), sm.stats.jarque_bera(peer.wresid)[:2])
    powers = np.column_stack([peer.fittedvalues**2, peer.fittedvalues**3])
    wider = sm.WLS(y, np.hstack([x, powers]), w).fit()
    assert_allclose(figures(fit, "reset"), wider.compare_f_test(peer)[:2])

    robust = DATA.regr.ols(
        "y", ["a", regr.poly("b", 2)], weights=weights, intercept=intercept, cov="hc1"
    )
    rest = np.column_stack([sm.WLS(power, x, w).fit().wresid for power in powers.T])
    ones = sm.OLS(np.ones(len(y)), rest * peer.wresid[:, None]).fit()
    assert_allclose(figures(robust, "reset")[0], (len(y) - ones.ssr) / 2)


@deficient
@pytest.mark.parametrize("options", [{}, {"weights": "w", "cov": "hc3"}])
def test_groups_and_batches_equal_separate_fits(interface, options, request):
    frame = DATA.filter((pl.col("g") != 1) | (pl.col("label") != "west")).with_columns(
        c=pl.when(pl.col("g") == 2).then("a").otherwise("c"),
        y=pl.when(pl.col("t") % 9 > 0, pl.col("g") != 4).then("y"),
    )
    features = ["a", "c", regr.poly("b", 2), regr.categorical("label")]
    alone = [frame.filter(g=g).regr.ols("y", features, **options).diagnose() for g in range(3)]
    request.getfixturevalue("small_batches")
    found = run(interface, frame, "ols", "y", features, "diagnose", by="g", **options)
    assert found.filter(g=4)["statistic"].is_null().all()
    for g, wanted in enumerate(alone):
        ours = found.filter(g=g).drop("g").drop_nulls("statistic")
        assert_same(ours, wanted.drop_nulls("statistic"), 1e-8)


@deficient
@pytest.mark.parametrize("cov", ["classical", "hc0"])
def test_what_cannot_be_checked_is_null(cov):
    frame = DATA.with_columns(d=2 * pl.col("a"), exact=pl.col("a") / 3 + 7)
    repeated = frame.regr.ols("y", ["a", "d", "b"], cov=cov).diagnose()
    assert repeated["statistic"].is_null().to_list()[:4] == [True, True, False, True]
    assert_same(repeated[4:], frame.regr.ols("y", ["a", "b"], cov=cov).diagnose()[3:])
    for change in (pl.col("a"), pl.col("a") + 1e7, pl.col("exact").cast(pl.Float32)):
        exact = frame.with_columns(change).regr.ols("exact", "a", cov=cov)
        assert exact.diagnose()["statistic"][2:].is_null().all()
    for saturated in ([], regr.categorical("label")):
        assert np.isnan(figures(frame.regr.ols("y", saturated, cov=cov), "reset")).all()


def test_dependent_rows_get_no_p_values_and_keep_their_order():
    ordered = DATA.sort("t").regr.ols("y", "a").diagnose()
    found = DATA.regr.ols("y", "a", cov=regr.hac(2, "t")).diagnose()
    assert_same(found.drop("p_value"), ordered.drop("p_value"))
    assert found["p_value"].is_null().all()
    panel = DATA.regr.ols("y", "a", cov=regr.hac(2, pl.col("t") // 4))
    assert np.isnan(figures(panel, "durbin_watson")).all()


def test_other_models_and_loaded_fits_check_their_terms(tmp_path):
    fit = DATA.regr.ols("y", ["a", "b"])
    assert_same(DATA.regr.lasso("y", ["a", "b"], alpha=0.1).diagnose(), fit.diagnose()[:3])
    fit.save(tmp_path / "fit")
    with pytest.warns(regr.FitWarning, match="does not hold its rows"):
        loaded = regr.load(tmp_path / "fit").diagnose()
    assert_same(loaded.drop_nulls("statistic"), fit.diagnose()[:3])


def test_checks_hold_their_level_and_find_faults():
    rng, n = np.random.default_rng(0), 300_000
    x, noise = rng.uniform(-2, 2, n), rng.normal(size=n)
    frame = pl.DataFrame({"x": x, "g": np.arange(n) % 1500})

    def rejected(y, **options):
        checks = frame.with_columns(y=y).regr.ols("y", "x", by="g", **options).diagnose()
        return dict(checks.group_by("check").agg((pl.col("p_value") < 0.05).mean()).rows())

    sound = rejected(x + noise)
    assert_allclose([sound[k] for k in ("breusch_pagan", "jarque_bera", "reset")], 0.05, atol=0.016)
    unequal = rejected(x + noise * np.exp(x / 2), cov="hc1")
    assert unequal["breusch_pagan"] > 0.99
    assert 0.025 < unequal["reset"] < 0.06
    assert rejected(x + x**2 + noise, cov="hc1")["reset"] > 0.99
    assert rejected(x + noise**2)["jarque_bera"] > 0.99


@pytest.mark.parametrize("cov", ["classical", "hc1", regr.cluster("label")])
def test_a_scan_is_read_once_more(cov, small_batches):
    heights = []

    def counted(frame):
        heights.append(frame.height)
        return frame

    fit = DATA.lazy().map_batches(counted).regr.ols("y", ["a", "b"], cov=cov).collect()
    heights.clear()
    fit.diagnose()
    assert sum(heights) == DATA.height
