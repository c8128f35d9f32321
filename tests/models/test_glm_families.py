"""Every family and link of a GLM beside statsmodels, and what a fit says of its own trouble."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize_scalar
from statsmodels.genmod.families import links

import polars_regr as regr
from tests.support import assert_same, numbers

pytestmark = pytest.mark.filterwarnings("ignore:The .* link function does not respect")
LINKS = {
    "identity": links.Identity(),
    "log": links.Log(),
    "logit": links.Logit(),
    "probit": links.Probit(),
    "cloglog": links.CLogLog(),
}
# Our options, statsmodels' family, and a draw around a mean.
KINDS = {
    "binomial": ({}, sm.families.Binomial, lambda rng, m: rng.binomial(1, m)),
    "poisson": ({}, sm.families.Poisson, lambda rng, m: rng.poisson(m)),
    "quasipoisson": ({}, sm.families.Poisson, lambda rng, m: 3 * rng.poisson(m / 3)),
    "negative_binomial": (
        {"theta": 2.5},
        lambda link: sm.families.NegativeBinomial(link, alpha=0.4),
        lambda rng, m: rng.poisson(rng.gamma(2.5, m / 2.5)),
    ),
    "gamma": ({}, sm.families.Gamma, lambda rng, m: rng.gamma(2, m / 2)),
    "tweedie": (
        {"power": 1.4},
        lambda link: sm.families.Tweedie(link, 1.4),
        lambda rng, m: rng.gamma(rng.poisson(m), 1),
    ),
    "tweedie 3": (
        {"power": 3},
        lambda link: sm.families.Tweedie(link, 3),
        lambda rng, m: rng.wald(m, 5),
    ),
    "gaussian": ({}, sm.families.Gaussian, lambda rng, m: rng.normal(m)),
}
PAIRS = [(kind, link) for kind in KINDS for link in ("log", "identity")]
PAIRS += [("binomial", link) for link in ("logit", "probit", "cloglog")]


def drawn(kind, link, n=500, seed=0):
    rng = np.random.default_rng(seed)
    a, b, o = rng.uniform(-1, 1, (3, n))
    size = {"identity": 1, "log": 0.5}.get(link, 10) * (0.15 if kind == "binomial" else 1)
    eta = LINKS[link](0.4 if kind == "binomial" else 4.0) + size * (a - 0.5 * b + o / 5)
    y = KINDS[kind][2](rng, LINKS[link].inverse(eta))
    w, g = rng.uniform(0.5, 2, n), np.arange(n) % 3
    return pl.DataFrame({"a": a, "b": b, "o": size * o / 5, "w": w, "g": g, "y": y})


def ours(frame, kind, link, **options):
    options = {"family": kind.split()[0], "link": link, **KINDS[kind][0], **options}
    return frame.regr.glm("y", ["a", "b"], **options)


def theirs(frame, kind, link, offset=None, weights=None, **options):
    offset, weights = (name and frame[name].to_numpy() for name in (offset, weights))
    x, family = sm.add_constant(frame["a", "b"].to_numpy()), KINDS[kind][1](LINKS[link])
    model = sm.GLM(frame["y"].to_numpy(), x, family, offset, var_weights=weights)
    scale = "X2" if kind == "quasipoisson" and not options else None
    return model.fit(tol=1e-12, tol_criterion="params", scale=scale, **options)


@pytest.mark.parametrize(("kind", "link"), PAIRS)
@pytest.mark.parametrize("options", [{}, {"offset": "o", "weights": "w"}])
def test_agrees_with_statsmodels(kind, link, options):
    frame = drawn(kind, link)
    fit, expected = ours(frame, kind, link, **options), theirs(frame, kind, link, **options)
    found = fit.inference()["estimate", "std_error"]
    assert_allclose(found, np.c_[expected.params, expected.bse], rtol=1e-7)
    figures = fit.metrics().row(0, named=True)
    known = {
        "deviance": expected.deviance,
        "null_deviance": expected.null_deviance,
        "dispersion": expected.scale,
        "pearson_dispersion": expected.pearson_chi2 / expected.df_resid,
    }
    if kind.startswith(("quasi", "tweedie")):
        assert figures["aic"] is None
    else:
        known |= {"log_likelihood": expected.llf, "aic": expected.aic}
    assert {name: figures[name] for name in known} == pytest.approx(known, rel=1e-7)
    bands = expected.get_prediction(
        expected.model.exog, offset=getattr(expected.model, "offset", None)
    )
    bands = bands.summary_frame().drop(columns="mean_se")
    assert_allclose(fit.predict(interval="confidence")[:, -3:], bands, rtol=1e-7)


@pytest.mark.parametrize(("kind", "link"), PAIRS)
def test_robust_errors(kind, link):
    frame = drawn(kind, link)
    found = ours(frame, kind, link, cov="hc0").inference()["std_error"]
    # statsmodels differentiates some links numerically.
    assert_allclose(found, theirs(frame, kind, link, cov_type="hc0").bse, rtol=1e-6)


@pytest.mark.parametrize("kind", ["gaussian", "gamma", "tweedie", "quasipoisson"])
@pytest.mark.parametrize("link", ["log", "identity"])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_unit_of_the_target_does_not_matter(kind, link, unit):
    frame = drawn(kind, link)
    plain, scaled = (ours(f, kind, link) for f in (frame, frame.with_columns(pl.col("y") * unit)))
    assert_same(*(fit.inference()[1:, "statistic"].to_frame() for fit in (plain, scaled)), 1e-8)
    assert_same(plain.metrics()[["pseudo_r2"]], scaled.metrics()[["pseudo_r2"]], 1e-8)


def test_a_gaussian_far_from_zero_equals_least_squares():
    frame = drawn("gaussian", "identity").with_columns(pl.col("y") + 1e9)
    fit, plain = ours(frame, "gaussian", "identity"), frame.regr.ols("y", ["a", "b"])
    assert_same(fit.inference()[:, :4], plain.inference()[:, :4], 1e-6)
    assert fit.metrics()["pseudo_r2"][0] == pytest.approx(plain.metrics()["r2"][0], rel=1e-6)


@pytest.mark.parametrize(("power", "family"), [(1, "quasipoisson"), (2, "gamma")])
def test_tweedie_powers_with_names_of_their_own(power, family):
    call = drawn("gamma", "log").regr.glm
    assert_same(
        call("y", "a", family="tweedie", power=power).inference(),
        call("y", "a", family=family).inference(),
    )


@pytest.mark.parametrize(("theta", "level"), [(0.05, 1), (2, 1), (20, 1), (3000, 1e5)])
def test_theta_is_the_most_likely(theta, level):
    frame, rng = drawn("poisson", "log"), np.random.default_rng(1)
    mean = level * np.exp(1.5 + frame["a"].to_numpy())
    frame = frame.with_columns(y=rng.poisson(rng.gamma(theta, mean / theta)))
    fit = ours(frame, "negative_binomial", "log", theta=None)
    x, y = sm.add_constant(frame["a", "b"].to_numpy()), frame["y"].to_numpy()

    def given(log_theta):
        family = sm.families.NegativeBinomial(alpha=np.exp(-log_theta))
        return sm.GLM(y, x, family).fit(tol=1e-12, start_params=numbers(fit.coefficients()))

    best = minimize_scalar(lambda t: -given(t).llf, np.log(theta) + np.array([0, 0.1]), tol=1e-7)
    found = fit.metrics().row(0, named=True)
    assert found["theta"] == pytest.approx(np.exp(best.x), rel=1e-3)
    assert found["log_likelihood"] > -best.fun - 1e-6
    expected = given(np.log(found["theta"]))
    assert_allclose(
        fit.inference()["estimate", "std_error"], np.c_[expected.params, expected.bse], 1e-6
    )
    assert found["aic"] == pytest.approx(expected.aic + 2)
    assert found["null_deviance"] == pytest.approx(expected.null_deviance)


def test_each_group_has_its_own_theta():
    frame = drawn("negative_binomial", "log", 900)
    fit = ours(frame, "negative_binomial", "log", theta=None, by="g", cov="hc3")
    for g, theta in enumerate(fit.metrics()["theta"]):
        alone = ours(frame.filter(g=g), "negative_binomial", "log", theta=theta, cov="hc3")
        assert_same(fit.inference().filter(g=g).drop("g"), alone.inference(), 1e-7)
        assert_same(
            fit.augment(diagnostics=True).filter(g=g), alone.augment(diagnostics=True), 1e-7
        )


def test_counts_without_excess_variance_give_the_poisson():
    frame = drawn("poisson", "log").with_columns(y=(1 + pl.col("a")).exp().round())
    fit, poisson = (
        ours(frame, "negative_binomial", "log", theta=None),
        ours(frame, "poisson", "log"),
    )
    assert fit.metrics()["status", "theta"].row(0) == ("ok", None)
    assert_same(fit.inference(), poisson.inference())
    assert_same(
        fit.metrics()["deviance", "log_likelihood"], poisson.metrics()["deviance", "log_likelihood"]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"family": "binomial", "link": "probit"},
        {"family": "binomial", "link": "cloglog"},
        {"family": "negative_binomial", "theta": 1},
        {"family": "tweedie", "power": 1.5},
    ],
)
@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_separation_is_found_exactly_where_there_is_some(options):
    rng, n_groups = np.random.default_rng(0), 120
    x = rng.normal(size=(n_groups, 12, 2))
    x[::2] = x[::2].round()
    y = (x[..., 0] + rng.logistic(size=(n_groups, 12)) > 1.5).astype(int)
    columns = {"a": x[..., 0].ravel(), "b": x[..., 1].ravel(), "y": y.ravel()}
    frame = pl.DataFrame({**columns, "g": np.arange(y.size) // 12})
    found = frame.regr.glm("y", ["a", "b"], by="g", **options).metrics()["status"]
    for terms, outcome, status in zip(x, y, found, strict=True):
        design, sign = np.c_[np.ones(12), terms], outcome * (1 + ("link" in options)) - 1
        gains, fixed = design * sign[:, None], design[sign == 0]
        best = linprog(-gains.sum(0), -gains, np.zeros(12), fixed, np.zeros(len(fixed)), (-1, 1))
        assert status == ("separated" if best.fun < -1e-7 else "ok")


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_separation_names_its_term(family):
    frame = drawn("binomial", "logit").with_columns(rare=(pl.col("w") > 1.9) & (pl.col("y") == 0))
    with pytest.raises(regr.FitError, match="perfectly by 'rare':"):
        frame.regr.glm("y", ["a", "rare", "b"], family=family)
    with pytest.warns(regr.FitWarning, match=r"separated by 'rare'\."):
        frame.regr.glm("y", ["a", "rare", "b"], family=family, by="g")


@pytest.mark.parametrize(
    ("family", "link", "y"),
    [
        ("poisson", "identity", [0, 0, 0, 1, 4, 9]),
        ("binomial", "identity", [0, 0, 0, 1, 0, 1]),
        ("binomial", "log", [0, 0, 1, 1, 1, 1]),
    ],
)
def test_a_best_fit_at_the_end_of_the_range_is_refused(family, link, y):
    frame = pl.DataFrame({"x": range(6), "y": y, "g": 0})
    with pytest.raises(regr.FitError, match="end of its range"):
        frame.regr.glm("y", "x", family=family, link=link)
    with pytest.warns(regr.FitWarning, match="risk ratios" if link == "log" else "margins"):
        frame.regr.glm("y", "x", family=family, link=link, by="g")
    way_out = {"family": "poisson", "cov": "hc1"} if link == "log" else {"family": family}
    assert frame.regr.glm("y", "x", **way_out).margins()["std_error"][0] > 0


def test_an_identity_link_reaches_means_of_very_different_sizes():
    rng, x = np.random.default_rng(0), np.geomspace(1e-3, 1e6, 2000)
    frame = pl.DataFrame({"x": x, "y": rng.poisson(0.5 + x)})
    found = frame.regr.glm("y", "x", family="poisson", link="identity").coefficients()
    assert_allclose(found.row(0), [0.5, 1], rtol=0.1)


@pytest.mark.parametrize("longest", [12, 365, 1e5])
def test_an_exposure_without_its_log(longest):
    rng = np.random.default_rng(0)
    days, x = rng.uniform(1, longest, 500), rng.normal(size=500)
    frame = pl.DataFrame({"days": days, "x": x, "y": rng.poisson(days / longest * np.exp(x / 3))})
    # Warnings are errors here, so this covers a fit that fails and one that does not.
    with pytest.raises((regr.FitError, regr.FitWarning), match=r"col\('days'\)\.log") as caught:
        frame.regr.glm("y", "x", family="poisson", offset="days")
    assert "alpha" not in str(caught.value)
    frame.with_columns(pl.col("days").log()).regr.glm("y", "x", family="poisson", offset="days")


@pytest.mark.parametrize(
    "options", [{}, {"by": "g"}, {"alpha": 0.1}, {"family": "tweedie", "power": 1.5}]
)
def test_a_share_of_a_year_without_its_log(options):
    rng, n = np.random.default_rng(0), 3000
    share = rng.uniform(0, 1, n)
    x = rng.normal(size=n) - 2 * share
    frame = pl.DataFrame({"e": share, "x": x, "g": np.arange(n) % 10})

    def fit(exposure):
        counts = frame.with_columns(y=rng.poisson(exposure * np.exp(x / 2)))
        counts.regr.glm("y", "x", offset="e", **{"family": "poisson", **options})

    with pytest.warns(regr.FitWarning, match=r"col\('e'\)\.log"):
        fit(share)
    fit(np.exp(share))  # the same column is then a logarithm


def test_overdispersed_shares_warn_but_repeated_outcomes_do_not():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.normal(size=300), "trials": 50})

    def fit(y, **options):
        rows = frame.with_columns(y=y)
        return rows.regr.glm("y", "x", family="binomial", weights="trials", **options)

    shares = rng.binomial(50, rng.beta(2, 5, 300)) / 50
    with pytest.warns(regr.FitWarning, match=r"overdispersed.*use `cov='hc1'`\."):
        fit(shares)
    fit(shares, cov="hc1")
    fit(rng.binomial(50, 0.3, 300) / 50)
    assert fit(rng.random(300) < 0.3).metrics()["pearson_dispersion"][0] > 40


def test_losses_compare_fits_whose_thetas_differ():
    rng = np.random.default_rng(0)
    x = rng.random(600)
    frame = pl.DataFrame({"x": x, "y": rng.poisson(np.exp(3 * x) * rng.gamma(2, 0.5, 600))})
    families = {"y ~ x": ["negative_binomial", "poisson"], "y ~ 1": ["negative_binomial"]}
    fits = [frame.regr.glm(f, family=own, cov="hc1") for f in families for own in families[f]]
    losses = [fit.score().row(0)[-1] for fit in fits]
    likelihoods = [fit.metrics()["log_likelihood"][0] for fit in fits]
    assert_allclose(np.diff(losses), -2 * np.diff(likelihoods) / 600)
    right, *wrong = (fit.cross_validate()["cv_error"][0] for fit in fits)
    assert right < min(wrong) - 0.3


def test_an_overdispersed_poisson_warns_only_of_classical_errors():
    frame = drawn("negative_binomial", "log")
    with pytest.warns(regr.FitWarning, match=r"overdispersed \(Pearson.*cov=.*negative_binomial"):
        ours(frame, "poisson", "log")
    assert ours(frame, "poisson", "log", cov="hc1").metrics()["pearson_dispersion"][0] > 2
    # Among many small groups of true Poisson counts, some look overdispersed by chance.
    many = drawn("poisson", "log", 20_000).with_columns(g=pl.int_range(pl.len()) // 20)
    assert ours(many, "poisson", "log", by="g").metrics()["pearson_dispersion"].max() > 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poisson", "link": "probit"}, "poisson family takes a `link` of 'log'"),
        ({"family": "poisson", "link": "sqrt"}, "`link`"),
        ({"family": "poisson", "theta": 1}, "`theta` belongs"),
        ({"family": "gamma", "power": 2}, "`power` belongs"),
        ({"family": "tweedie"}, "needs the `power`"),
        ({"family": "tweedie", "power": 0.5}, "`power`"),
        ({"family": "tweedie", "power": 2.5}, "above 0"),
        ({"family": "negative_binomial", "theta": 0}, "`theta`"),
        ({"family": "poisson", "l1_ratio": 2}, "`l1_ratio`"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        drawn("poisson", "log").regr.glm("y", "a", **options)
