"""Generalised linear models beside statsmodels and scikit-learn."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor

import polars_regr as regr
from polars_regr.passes import source
from tests.support import assert_same, numbers, run, sample

pytestmark = pytest.mark.filterwarnings("ignore:glm of .y.. the counts are overdispersed")
FEATURES = ["a", "b", "c"]
FAMILIES = {
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}
every_family = pytest.mark.parametrize("family", FAMILIES)


def outcomes(family, n=400):
    frame, rng = sample(n).with_columns(o=pl.col("w").log()), np.random.default_rng(1)
    eta = frame.select(1 + pl.col("a") - 0.3 * pl.col("b") + pl.col("o")).to_numpy()[:, 0]
    mean = FAMILIES[family].link.inverse(eta)
    draw = {"binomial": lambda: rng.binomial(1, mean), "poisson": lambda: rng.poisson(mean)}
    return frame.with_columns(y=draw.get(family, lambda: rng.gamma(2, mean / 2))())


def reference(frame, family, offset=None, weights=None, intercept=True, **options):
    x = np.c_[np.ones((frame.height, int(intercept))), frame[FEATURES]]
    offset, weights = (name and frame[name].to_numpy() for name in (offset, weights))
    model = sm.GLM(frame["y"].to_numpy(), x, FAMILIES[family], offset, var_weights=weights)
    return model.fit(tol=1e-13, tol_criterion="params", **options)


@every_family
@pytest.mark.parametrize(
    "options", [{}, {"offset": "o"}, {"weights": "w", "offset": "o"}, {"intercept": False}]
)
@pytest.mark.parametrize("n", [60, 5000])
def test_agrees_with_statsmodels(family, options, n):
    frame = outcomes(family, n)
    fit = frame.regr.glm("y", FEATURES, family=family, **options)
    expected = reference(frame, family, **options)
    tests = [expected.params, expected.bse, expected.tvalues, expected.pvalues, expected.conf_int()]
    assert_allclose(numbers(fit.inference(), "term"), np.column_stack(tests).ravel(), 1e-7, 1e-12)
    figures = fit.metrics()["deviance", "dispersion", "log_likelihood", "aic", "bic"]
    known = [expected.deviance, expected.scale, expected.llf, expected.aic, expected.bic_llf]
    assert_allclose(numbers(figures), known, rtol=1e-9)
    if options.get("intercept", True):
        assert fit.metrics()["null_deviance"][0] == pytest.approx(expected.null_deviance)
    bands = expected.get_prediction(
        expected.model.exog, offset=expected.model.offset if "offset" in options else None
    )
    bands = bands.summary_frame().drop(columns="mean_se")
    assert_allclose(fit.predict(interval="confidence")[:, -3:], bands, rtol=1e-8)


@every_family
@pytest.mark.parametrize("kind", ["hc0", "cluster", "hac"])
@pytest.mark.filterwarnings("ignore:cov_type not fully supported")
def test_robust_errors(family, kind):
    frame = outcomes(family)
    cov, keywords = {
        "hc0": ("hc0", None),
        "cluster": (regr.cluster("g"), {"groups": frame["g"].to_numpy()}),
        "hac": (regr.hac(3), {"maxlags": 3}),
    }[kind]
    options = {"offset": "o", "weights": "w"}
    found = frame.regr.glm("y", FEATURES, family=family, cov=cov, **options).inference()
    expected = reference(frame, family, cov_type=kind, cov_kwds=keywords, **options)
    assert_allclose(found["std_error"], expected.bse, rtol=1e-8)


@every_family
def test_diagnostics(family):
    frame = outcomes(family)
    found = frame.regr.glm("y", FEATURES, family=family).augment(diagnostics=True)
    expected = reference(frame, family).get_influence(observed=False)
    assert_allclose(found["leverage"], expected.hat_matrix_diag, rtol=1e-8)
    assert_allclose(found["cooks_distance"], expected.cooks_distance[0], rtol=1e-7)


@every_family
@pytest.mark.parametrize("n", [3, 400])
def test_penalty_agrees_with_scikit_learn(family, n):
    frame = outcomes(family).unique("y", maintain_order=True).vstack(outcomes(family)).head(n)
    options = {"solver": "newton-cholesky", "tol": 1e-12}
    peer = {
        "binomial": LogisticRegression(C=1 / (0.05 * frame["w"].sum()), **options),
        "poisson": PoissonRegressor(alpha=0.05, **options),
        "gamma": GammaRegressor(alpha=0.05, **options),
    }[family].fit(frame[FEATURES].to_numpy(), frame["y"].to_numpy(), frame["w"].to_numpy())
    fit = frame.regr.glm("y", FEATURES, family=family, alpha=0.05, weights="w")
    assert_allclose(numbers(fit.coefficients()), np.r_[peer.intercept_, peer.coef_.ravel()], 1e-6)
    with pytest.raises(TypeError, match="does not apply"):
        fit.inference()


def test_shares_with_trials_equal_the_single_outcomes():
    single = outcomes("binomial").with_columns(pl.col("a").round())
    shares = single.group_by("a").agg(pl.col("y").mean(), trials=pl.len())
    assert_same(
        shares.regr.glm("y", "a", family="binomial", weights="trials").inference(),
        single.regr.glm("y", "a", family="binomial").inference(),
    )


@given(st.integers(0, 2**32), st.sampled_from(["binomial", "poisson"]), st.booleans())
@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_separation_is_found_exactly_where_there_is_some(seed, family, discrete):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 3, (4, 12, 2)) if discrete else rng.normal(size=(4, 12, 2))
    y = (x[..., 0] + rng.logistic(size=(4, 12)) > 1.5).astype(int)
    columns = {"a": x[..., 0].ravel(), "b": x[..., 1].ravel(), "y": y.ravel()}
    frame = pl.DataFrame({**columns, "g": np.arange(48) // 12})
    found = frame.regr.glm("y", ["a", "b"], family=family, by="g").metrics()["status"]
    for terms, outcome, status in zip(x, y, found, strict=True):
        design, sign = np.c_[np.ones(12), terms], outcome * (1 + (family == "binomial")) - 1
        gains, fixed = design * sign[:, None], design[sign == 0]
        best = linprog(-gains.sum(0), -gains, np.zeros(12), fixed, np.zeros(len(fixed)), (-1, 1))
        assert status in (["separated"] if best.fun < -1e-7 else ["ok", "rank_deficient"])


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_level_without_events_is_separated(interface, family):
    frame = outcomes(family, 3000).with_columns(rare=(pl.col("t") < 15) & (pl.col("y") == 0))
    frame = frame.with_columns(g=0).vstack(frame.with_columns(g=1, rare=pl.col("t") < 99))
    call = (interface, frame, "glm", "y", ["a", "rare"])
    with pytest.warns(regr.FitWarning, match="1 of 2 groups is separated"):
        found = run(*call, "coefficients", family=family, by="g")
    assert found.row(0) == (0, None, None, None)
    assert None not in found.row(1)
    assert run(*call, "coefficients", family=family, by="g", alpha=0.01)["rare"][0] < 0


@pytest.mark.parametrize("y", [[0, 0, 1, 1], [1, 1, 1, 1]])
def test_ungrouped_separation_raises(y):
    with pytest.raises(regr.FitError, match=r"separated.*`alpha`"):
        pl.DataFrame({"x": [1, 2, 3, 4], "y": y}).regr.glm("y", "x", family="binomial")


def test_a_far_row_on_its_own_side_changes_nothing():
    frame = outcomes("binomial")
    far = frame.vstack(frame.filter(y=1).head(1).with_columns(a=1e8))
    fits = [data.regr.glm("y", FEATURES, family="binomial").inference() for data in (far, frame)]
    assert_same(*fits, 1e-7)


def test_means_of_very_unlike_size():
    frame = pl.DataFrame({"big": [0, 0, 0, 1, 1], "y": [1.0, 2, 3, 1e12, 3e12]})
    found = frame.regr.glm("y", "big", family="poisson").inference()
    assert_allclose(found["estimate"], np.log([2, 1e12]), rtol=1e-8)
    assert_allclose(found["std_error"], np.sqrt([1 / 6, 1 / 6 + 1 / 4e12]), rtol=1e-8)


@every_family
def test_collinear_terms(family):
    frame = outcomes(family).with_columns(total=pl.col("a") + pl.col("b"))
    with pytest.warns(regr.FitWarning, match="'a', 'total', 'b'"):
        fit = frame.regr.glm("y", ["a", "total", "b", "c"], family=family, cov="hc0")
    reduced = frame.regr.glm("y", FEATURES, family=family, cov="hc0")
    assert_same(fit.inference()[[0, 4]], reduced.inference()[[0, 3]])
    assert_same(fit.predict(interval="confidence"), reduced.predict(interval="confidence"))


@pytest.mark.parametrize(("family", "bad"), [("binomial", 2), ("poisson", -1e9), ("gamma", 0)])
def test_target_outside_the_range(interface, family, bad):
    frame = outcomes(family).with_columns(y=pl.when(t=5).then(bad).otherwise("y"))
    with pytest.raises(ValueError, match=f"'y' in `target` holds .* {family}"):
        run(interface, frame, "glm", "y", "a", "coefficients", family=family, by="g")


def test_new_data_brings_its_own_offset():
    fit = outcomes("poisson").regr.glm("y", "a", family="poisson", offset=pl.col("w").log())
    one, two, missing = fit.predict(pl.DataFrame({"a": 0.5, "w": [1, 2, None]}))["prediction"]
    assert (two, missing) == (pytest.approx(2 * one), None)


def test_a_scan_is_read_once_per_iteration(monkeypatch):
    passes, read = [], source.read_batches
    monkeypatch.setattr(source, "read_batches", lambda *call: passes.append(1) or read(*call))
    monkeypatch.setattr(source, "_HELD_CELLS", 1)
    monkeypatch.delattr(source.ScanSource, "whole")
    fit = outcomes("binomial").lazy().regr.glm("y", FEATURES, family="binomial", by="g").collect()
    assert len(passes) == fit.metrics()["n_iter"].max() + 2


@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_slow_groups_of_a_large_scan_are_held(monkeypatch):
    frame = outcomes("poisson", 3000).with_columns(g=pl.when(pl.col("t") > 30).then("g"))
    frame = frame.with_columns(pl.col("y") * (pl.col("g").is_not_null() | (pl.col("a") > 1)))
    call = ("glm", "y", ["a", regr.poly("b", 2)])
    expected = run("eager", frame, *call, "inference", family="poisson", by="g")
    passes, read = [], source.read_batches
    monkeypatch.setattr(source, "read_batches", lambda *call: passes.append(1) or read(*call))
    monkeypatch.setattr(source, "_HELD_CELLS", 1000)
    assert_same(run("lazy", frame, *call, "inference", family="poisson", by="g"), expected)
    assert len(passes) <= 9


@pytest.mark.parametrize("family", ["poisson", "gamma"])
@pytest.mark.parametrize("offset", [None, "o"])
def test_terms_without_effect_take_few_steps(family, offset):
    frame = outcomes(family, 20_000).with_columns(pl.col("t").sin())
    fit = frame.regr.glm("y", "t", family=family, offset=offset)
    assert fit.metrics()["n_iter"][0] <= 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "logit"}, "`family`"),
        ({"alpha": -1}, "`alpha`"),
        ({"alpha": 1, "cov": "hc0"}, "`cov`"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        sample().regr.glm("y", "a", **{"family": "poisson", **options})


def test_gamma_likelihood_of_a_nearly_exact_fit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=50)
    y = np.exp(5 + x + 1e-9 * rng.normal(size=50))
    fit = pl.DataFrame({"x": x, "y": y}).regr.glm("y", "x", family="gamma")
    mean, found = fit.predict()["prediction"].to_numpy(), fit.metrics().row(0, named=True)
    # With so little spread, the gamma distribution is normal.
    squares, variance = (y / mean - 1) ** 2, found["dispersion"]
    normal = -np.sum(squares / variance + np.log(2 * np.pi * variance * mean**2)) / 2
    assert_allclose([found["deviance"], found["log_likelihood"]], [squares.sum(), normal], 1e-5)


@pytest.mark.parametrize("cov", ["classical", "hc0"])
def test_standard_errors_of_a_feature_far_from_zero(cov):
    # The rows that carry the working weight vary by little more than rounding at this level.
    data = pl.DataFrame(
        {
            "a": [2.0, 1, -1, -3, 2, 2, -3, 2, -1, -2, -2, 2],
            "b": [-1, -5, 2, 0, 0, -1, 2, 1, -2, 3, 4, 2],
            "y": [1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0],
            "w": [2, 4, 4, 2, 2, 1, 2, 4, 4, 1, 2, 4],
        }
    )
    near, far = (
        rows.regr.glm("y", ["a", "b"], family="binomial", weights="w", cov=cov).inference()
        for rows in (data, data.with_columns(pl.col("a") + 2e14))
    )
    assert_allclose(far["std_error"][1:], near["std_error"][1:], rtol=1e-6)


def test_a_row_without_a_finite_offset_is_like_one_without_a_finite_feature():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.gamma(2, size=(100, 3)), schema=["y", "a", "years"])

    def fit(rows):
        return rows.regr.glm("y", "a", family="gamma", offset="years", link="log", alpha=0.1)

    frame = frame.with_columns(pl.col("years").log(), y=pl.col("y") * pl.col("years"))
    unknown, endless = (frame[:30].with_columns(years=bad) for bad in (np.nan, -np.inf))
    found, expected = fit(pl.concat([frame, unknown])).metrics(), fit(frame).metrics()
    assert found["n_dropped"][0] == 30
    columns = "n_obs", "deviance", "dispersion"
    assert_allclose(found.select(columns), expected.select(columns))
    with pytest.raises(regr.FitError, match=r"'years'.* is infinite in 30 rows"):
        fit(pl.concat([frame, endless]))
