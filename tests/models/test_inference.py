import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.stats import multivariate_normal
from sklearn.linear_model import BayesianRidge

import polars_regr as regr
from tests.support import assert_same, numbers, reference_data, run, sample
from tests.test_certified import digits, problem

DATA = sample().with_columns(firm=pl.col("t") // 8, year=pl.col("t") % 11).sort("t")
FEATURES = ["a", regr.poly("b", 2)]
X = DATA.select("a", "b", b2=pl.col("b") ** 2).to_numpy()
Y, W = DATA["y"].to_numpy(), DATA["w"].to_numpy()
COVS = {
    "classical": ("classical", {}),
    **{f"hc{i}": (f"hc{i}", {"cov_type": f"HC{i}"}) for i in range(4)},
    "cluster": (
        regr.cluster("firm"),
        {"cov_type": "cluster", "cov_kwds": {"groups": DATA["firm"].to_numpy()}},
    ),
    "two-way": (
        regr.cluster("firm", pl.col("year").cast(pl.String)),
        {"cov_type": "cluster", "cov_kwds": {"groups": DATA["firm", "year"].to_numpy()}},
    ),
    "hac": (regr.hac(4, "t"), {"cov_type": "HAC", "cov_kwds": {"maxlags": 4}}),
}


def statsmodels(weighted, intercept=True, **options):
    return sm.WLS(Y, sm.add_constant(X) if intercept else X, W if weighted else 1.0).fit(
        use_t=True, **options
    )


@pytest.mark.parametrize("cov", COVS)
@pytest.mark.parametrize(("weights", "intercept"), [(None, True), ("w", True), ("w", False)])
def test_agrees_with_statsmodels(cov, weights, intercept, interface, small_batches):
    ours, theirs = COVS[cov]
    peer = statsmodels(weights, intercept, **theirs)
    frame = pl.concat([DATA.reverse(), DATA.head(3).with_columns(y=None)], how="vertical_relaxed")

    def result(verb, **verb_options):
        options = {"cov": ours, "weights": weights, "intercept": intercept}
        return run(interface, frame, "ols", "y", FEATURES, verb, verb_options, **options)

    wanted = np.c_[peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int(0.1)]
    assert_allclose(result("inference", level=0.9).drop("term"), wanted, rtol=1e-8)
    assert_allclose(result("covariance").drop("term"), peer.cov_params(), rtol=1e-8)
    assert_allclose(
        numbers(result("metrics")["f_statistic", "f_p_value"]), [peer.fvalue, peer.f_pvalue], 1e-7
    )
    found = result("predict", interval="confidence")[:400].reverse()
    error = peer.get_prediction().se_mean * (peer.conf_int()[0, 1] - peer.params[0]) / peer.bse[0]
    assert_allclose(found["prediction_high"] - found["prediction"], error, rtol=1e-8)


@pytest.mark.parametrize(
    ("cov", "error"),
    [
        ("classical", 0.028583),
        ("hc1", 0.028395),
        (regr.cluster("firmid"), 0.050596),
        (regr.cluster("year"), 0.033389),
        (regr.cluster("firmid", "year"), 0.053558),
    ],
)
def test_petersen(cov, error):
    fit = pl.scan_csv(reference_data("petersen.csv")).regr.ols("y", "x", cov=cov)
    found = fit.inference().collect()["estimate", "std_error"].row(1)
    assert found == pytest.approx((1.034833, error), abs=5e-7)


def test_fama_macbeth_is_two_calls():
    slopes = DATA.regr.ols("y", "a", by="year").coefficients()
    found = slopes.regr.ols(["intercept", "a"], []).inference()
    assert_allclose(found["std_error"], numbers(slopes.std(), "year") / np.sqrt(11))


@pytest.mark.parametrize("name", ["Norris", "Pontius", "NoInt1", "Filip", "Longley", "Wampler4"])
def test_certified_standard_errors(name):
    frame, certified = problem(name)
    fit = frame.regr.ols("y", frame.drop("y").columns, intercept=certified["intercept"])
    assert digits(fit.inference()["std_error"], certified["std_errors"]) >= (
        7 if name == "Filip" else 10
    )


@pytest.mark.parametrize("weights", [None, "w"])
def test_prediction_intervals_and_diagnostics(weights, interface):
    peer, root = statsmodels(weights), np.sqrt(W if weights else np.ones(len(W)))
    call = (interface, DATA, "ols", "y", FEATURES)
    found = run(*call, "predict", {"interval": "prediction", "name": "p"}, weights=weights)
    assert_allclose(found["p_low", "p_high"], peer.get_prediction().conf_int(obs=True))
    influence = sm.OLS(Y * root, sm.add_constant(X) * root[:, None]).fit().get_influence()
    wanted = [
        influence.hat_matrix_diag,
        influence.resid_studentized_internal,
        influence.cooks_distance[0],
        influence.resid_press / root,
    ]
    found = run(*call, "augment", {"diagnostics": True}, weights=weights)
    assert_allclose(found[:, -4:].to_numpy().T, wanted, rtol=1e-7)


def test_prediction_intervals_need_the_weights():
    fit = DATA.regr.ols("y", "a", weights="w")
    assert fit.predict(DATA.select("a"), interval="confidence").width == 4
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="'w' in `weights`"):
        fit.predict(DATA.select("a"), interval="prediction")


@pytest.mark.parametrize("cov", ["classical", "hc2", regr.cluster("firm")])
def test_a_dependency_leaves_the_other_errors(cov):
    frame = DATA.with_columns(twice=pl.when(g=0).then(2 * pl.col("a")).otherwise("w"))
    with pytest.warns(regr.FitWarning):
        fit = frame.regr.ols("y", ["a", "twice", "b"], by="g", cov=cov)
    reduced = frame.filter(g=0).regr.ols("y", ["a", "b"], by="g", cov=cov)
    assert fit.inference()["std_error"][:4].is_null().to_list() == [False, True, True, False]
    assert_same(fit.inference()[[0, 3]], reduced.inference()[[0, 2]])
    assert_same(fit.metrics()[0, 2:], reduced.metrics()[0, 2:])


def test_units_do_not_change_p_values():
    scaled = DATA.with_columns(pl.col("c") * 1e-8)
    found, wanted = (
        frame.regr.ols("y", ["b", "c"]).inference()["p_value"] for frame in (scaled, DATA)
    )
    assert_allclose(found, wanted)


def test_no_degrees_of_freedom_no_errors():
    assert DATA[:2].regr.ols("y", "a", cov="hc0").inference()["std_error"].null_count() == 2
    with pytest.warns(regr.FitWarning, match="one cluster"):
        found = DATA.regr.ols("y", "a", by="g", cov=regr.cluster("g")).inference()
    assert found["std_error"].null_count() == 10


@pytest.mark.parametrize(
    ("model", "options"),
    [("ols", {}), ("ols", {"cov": "hc3"}), ("bayesian_ridge", {"prior_scale": 1})],
)
def test_intervals_cover(model, options):
    rng = np.random.default_rng(0)
    groups, size = 4000, 61
    g, x = np.arange(groups).repeat(size), rng.normal(size=groups * size)
    slope = rng.normal(size=groups)
    frame = pl.DataFrame({"g": g, "x": x, "y": slope[g] * x + rng.normal(size=len(x))})
    first = pl.col("g").is_first_distinct()
    fit = getattr(frame.filter(~first).regr, model)("y", "x", by="g", **options)
    found = fit.inference().filter(term="x")
    assert ((found["conf_low"] < slope) & (found["conf_high"] > slope)).mean() == pytest.approx(
        0.95, abs=0.012
    )
    new = fit.predict(frame.filter(first), interval="prediction")
    covered = new.select(pl.col("y").is_between("prediction_low", "prediction_high").mean())
    assert covered.item() == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize("standardize", [False, True])
def test_ridge_uses_effective_degrees_of_freedom(standardize):
    fit = DATA.regr.ridge("y", FEATURES, alpha=40, standardize=standardize)
    design = sm.add_constant(X)
    penalty = 40 * np.r_[0, X.var(axis=0) if standardize else np.ones(3)]
    estimator = np.linalg.solve(design.T @ design + np.diag(penalty), design.T)
    hat = design @ estimator
    variance = np.sum((Y - hat @ Y) ** 2) / (len(Y) - np.trace(hat))
    assert_allclose(fit.covariance().drop("term"), variance * estimator @ estimator.T)
    assert fit.metrics()["sigma"][0] == pytest.approx(variance**0.5)
    rows = fit.augment(diagnostics=True)
    assert_allclose(rows["leverage"], np.diag(hat))
    if not standardize:
        without = DATA[1:].regr.ridge("y", FEATURES, alpha=40).residuals(DATA[0])
        assert rows["loo_residual"][0] == pytest.approx(without["residual"][0])


def test_a_gaussian_prior_is_ridge():
    fit = DATA.regr.bayesian_ridge("y", FEATURES, prior_scale=0.2, noise_scale=1.5, weights="w")
    assert_same(
        fit.coefficients(),
        DATA.regr.ridge("y", FEATURES, alpha=(1.5 / 0.2) ** 2, weights="w").coefficients(),
    )
    design = sm.add_constant(X)
    precision = design.T @ (design * W[:, None]) / 1.5**2 + np.diag([0, 1, 1, 1]) / 0.2**2
    assert_allclose(fit.covariance().drop("term"), np.linalg.inv(precision))


def test_evidence_agrees_with_scikit_learn():
    contrasts = null_space(np.ones((1, len(Y)))).T  # what a flat prior on the intercept leaves
    x, y = contrasts @ X, contrasts @ Y
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    peer = BayesianRidge(fit_intercept=False, tol=1e-13, max_iter=5000, **flat).fit(x, y)
    prior, noise = peer.lambda_**-0.5, peer.alpha_**-0.5
    density = multivariate_normal(cov=prior**2 * x @ x.T + noise**2 * np.eye(len(y))).logpdf(y)
    for given in ({}, {"prior_scale": prior}, {"noise_scale": noise}):
        fit = DATA.regr.bayesian_ridge("y", FEATURES, **given)
        found = fit.metrics()["prior_scale", "noise_scale", "log_evidence"]
        assert_allclose(numbers(found), [prior, noise, density - np.log(len(Y)) / 2], rtol=1e-8)
        assert_allclose(numbers(fit.coefficients())[1:], peer.coef_, rtol=1e-8)


@pytest.mark.parametrize(("n", "p", "signal"), [(20, 3, 0), (20, 3, 1), (9, 12, 0.1), (60, 15, 1)])
@pytest.mark.parametrize("noise_scale", [None, 1.5])
def test_an_estimated_prior_scale_is_integrated_out(n, p, signal, noise_scale):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(n, p)) * rng.uniform(0.5, 3, p)
    y = signal * x.sum(axis=1) + rng.normal(size=n)
    options = {"intercept": False, "noise_scale": noise_scale}
    fit = pl.DataFrame({"x": x, "y": y}).regr.bayesian_ridge("y", "x", **options)
    typical = 1 / np.mean(np.linalg.svd(x, compute_uv=False) ** -2)
    logs, errors, estimate = [], [], numbers(fit.coefficients())
    for alpha in typical * np.exp(np.linspace(-15, 15, 301)):
        inverse = np.linalg.inv(x.T @ x + alpha * np.eye(p))
        mean = inverse @ x.T @ y
        misfit, shrunk = y @ (y - x @ mean), alpha / (alpha + typical)
        variance = misfit / n if noise_scale is None else noise_scale**2
        cost = n * np.log(variance) + misfit / variance - np.linalg.slogdet(alpha * inverse)[1]
        logs.append(np.log(shrunk * (1 - shrunk)) - cost / 2)
        gap = mean - estimate
        errors.append(variance * inverse + np.outer(gap, gap))
    expected = np.average(errors, axis=0, weights=np.exp(logs - np.max(logs)))
    assert_allclose(fit.covariance().drop("term"), expected, atol=1e-3 * expected.max())


@pytest.mark.parametrize("prior_scale", [0.2, 0.5, 3])
def test_bayesian_intervals_cover_weak_signals(prior_scale):
    rng = np.random.default_rng(0)
    groups, slopes = np.arange(1000).repeat(30), rng.normal(0, prior_scale, (1000, 3))
    x = rng.normal(size=(len(groups), 3))
    y = (x * slopes[groups]).sum(axis=1) + rng.normal(size=len(x))
    fit = pl.DataFrame({"x": x, "y": y, "g": groups}).regr.bayesian_ridge("y", "x", by="g")
    low, high = fit.inference().filter(pl.col("term") != "intercept")["conf_low", "conf_high"]
    covered = (low.to_numpy() < slopes.ravel()) & (slopes.ravel() < high.to_numpy())
    assert 0.91 < covered.mean() < 0.97


def test_bayesian_errors_of_precise_data_do_not_mind_units():
    frame = DATA.with_columns(
        pl.col("a") * 1e-5, pl.col("b") * 1e5, y=pl.col("y") * 1e-3 + 9 * pl.col("a")
    )
    found, plain = (
        m("y", ["a", "b", "c"]).inference() for m in (frame.regr.bayesian_ridge, frame.regr.ols)
    )
    assert_allclose(found["std_error"], plain["std_error"], rtol=0.01)


def test_a_flat_prior_has_the_intervals_of_least_squares():
    flat = DATA.head(9).regr.bayesian_ridge("y", ["a", "c"], prior_scale=1e5)
    assert_same(flat.inference(), DATA.head(9).regr.ols("y", ["a", "c"]).inference(), 1e-6)


def test_a_posterior_through_every_row_claims_no_certainty():
    fit = pl.DataFrame({"x": [0, 1], "y": [1, 5]}).regr.bayesian_ridge("y", "x", prior_scale=99)
    assert fit.inference()["std_error"].null_count() == 2


def test_models_without_standard_errors_say_so():
    for fit in (DATA.regr.lasso("y", "a", alpha=0.1), DATA.regr.ols("y", "a", positive=True)):
        with pytest.raises(TypeError, match="does not apply"):
            fit.inference()
        with pytest.raises(TypeError, match="`interval` does not apply"):
            fit.predict(interval="confidence")


def _sandwich_by_pairs(frame, kernel):
    """Standard errors of y on a, when `kernel` weighs the product of every two rows' scores."""
    x, y = frame.select(pl.lit(1.0), "a").to_numpy(), frame["y"].to_numpy()
    solver = np.linalg.pinv(x)
    scores = solver * (y - x @ solver @ y)
    return np.sqrt(np.diag(scores @ kernel @ scores.T))


def test_three_ways_of_clustering():
    ways = [DATA[name].to_numpy() for name in ("firm", "year", "g")]
    same, n, kernel = [way[:, None] == way for way in ways], DATA.height, 0
    for chosen in ([0], [1], [2], [0, 1], [0, 2], [1, 2], [0, 1, 2]):
        together = np.all([same[i] for i in chosen], axis=0)
        count = len(np.unique(together, axis=0))
        kernel = kernel - (-1) ** len(chosen) * together * count / (count - 1) * (n - 1) / (n - 2)
    fit = DATA.regr.ols("y", "a", cov=regr.cluster("firm", "year", "g"))
    assert_allclose(fit.inference()["std_error"], _sandwich_by_pairs(DATA, kernel), 1e-10)
    assert fit.metrics()["n_clusters"][0] == 5


@pytest.mark.parametrize("lags", [0, 1, 3, 10_000])
def test_newey_west_within_units_counts_the_periods_of_the_panel(lags):
    panel = DATA.sample(300, seed=0, shuffle=True).with_columns(year=pl.col("year") * 5)
    panel = pl.concat([panel, panel.head(20).with_columns(pl.col("y") + 1)])  # with gaps and ties
    firm, period = panel["firm"].to_numpy(), panel["year"].to_numpy() // 5
    bartlett = np.maximum(1 - np.abs(period[:, None] - period) / (lags + 1), 0)
    fit = panel.regr.ols("y", "a", cov=regr.hac(lags, "year", within="firm"))
    expected = _sandwich_by_pairs(panel, bartlett * (firm[:, None] == firm))
    assert_allclose(fit.inference()["std_error"], expected, 1e-10)
    with pytest.raises(ValueError, match="needs `order_by`"):
        regr.hac(1, within="firm")


def test_a_wide_group_beside_an_empty_and_a_deficient_one():
    values = np.random.default_rng(0).normal(size=(300, 26))
    data = pl.DataFrame(values, schema=[*(names := [f"x{j}" for j in range(25)]), "y"])
    empty = data.with_columns(y=pl.lit(None, pl.Float64), g=1)
    flat = data.with_columns(pl.col(names[3:]) * 0, g=2)
    with pytest.warns(regr.FitWarning):
        fit = pl.concat([data.with_columns(g=0), empty, flat]).regr.ols("y", names, by="g")
    assert_same(fit.inference().filter(g=0).drop("g"), data.regr.ols("y", names).inference())
    found = flat.select(fit.to_expr()).to_series()
    assert_allclose(found, flat.regr.ols("y", names[:3]).predict()["prediction"], atol=1e-12)
