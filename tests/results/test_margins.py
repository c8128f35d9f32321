"""Average marginal effects, against statsmodels and against differences of predictions."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from patsy import dmatrix

import polars_regr as regr
from tests.support import assert_same, run, sample

A, B, C = pl.col("a"), pl.col("b"), pl.col("c")
DATA = sample(600, groups=2).with_columns(
    pl.col("label").cast(pl.Categorical),
    won=(pl.col("y") + 9 * pl.col("w") > 16).cast(pl.Int8),
    count=pl.col("t") % 4 + (2 * C).floor(),
    flag=pl.col("t") % 3 == 0,
)
LINKS = sm.families.links
FAMILIES = {
    "logit": ("won", "binomial", sm.families.Binomial()),
    "probit": ("won", "binomial", sm.families.Binomial(LINKS.Probit())),
    "cloglog": ("won", "binomial", sm.families.Binomial(LINKS.CLogLog())),
    "log": ("count", "poisson", sm.families.Poisson()),
}


@pytest.mark.parametrize("link", FAMILIES)
def test_against_get_margeff(interface, link):
    target, family, theirs = FAMILIES[link]
    call = interface, DATA, "glm", target, ["a", "b", "flag"], "margins", {"level": 0.9}
    found = run(*call, by="g", family=family, link=link).filter(g=1)
    rows = DATA.filter(g=1)
    x = sm.add_constant(rows.select("a", "b", "flag").to_numpy().astype(float))
    fit = sm.GLM(rows[target].to_numpy(), x, theirs).fit(tol=1e-13)
    assert found["term"].to_list() == ["a", "b", "flag"]
    assert_allclose(
        found[:, 2:], fit.get_margeff(dummy=True).summary_frame(0.1), rtol=1e-5, atol=1e-9
    )


@pytest.mark.parametrize("cov", ["nonrobust", "HC0"])
@pytest.mark.parametrize("family", [None, "poisson"])
def test_errors_through_bases_expressions_and_offsets(family, cov):
    formula = (
        "count ~ bs(c, knots=[0.4], lower_bound=0, upper_bound=1) + a*label + I(a**2) + np.log(w)"
    )
    features = [
        regr.spline("c", knots=[0, 0.4, 1]),
        regr.poly("a", 2),
        "label",
        regr.interact("a", "label"),
        pl.col("w").log(),
    ]
    options = {"weights": "t1", "cov": None if cov == "nonrobust" else "hc0"}
    frame = DATA.with_columns(t1=1 + pl.col("t") / 300)
    rows = pd.DataFrame(frame.to_dict(as_series=False))
    if family:
        ours = frame.regr.glm("count", features, family=family, offset=A / 10, **options)
        model = smf.glm(
            formula, rows, family=sm.families.Poisson(), var_weights=rows.t1, offset=rows.a / 10
        )
        fit = model.fit(cov_type=cov, tol=1e-13)
    else:
        ours = frame.regr.ols("count", features, **options)
        fit = smf.wls(formula, rows, weights=rows.t1).fit(cov_type=cov)

    def mean(**changed):
        both = pd.concat([rows.assign(**changed), rows])  # which keeps all the levels
        x = np.asarray(dmatrix(formula.split("~")[1], both))[: len(rows)]
        eta = x @ fit.params.to_numpy()
        mu = np.exp(eta + both.a.to_numpy()[: len(rows)] / 10) if family else eta
        return np.r_[mu.mean(), (x * (mu[:, None] if family else 1)).mean(axis=0)]

    def slope(name, h=1e-6):
        return (mean(**{name: rows[name] + h}) - mean(**{name: rows[name] - h})) / (2 * h)

    levels = [mean(label=label) - mean(label="north") for label in ("south", "west")]
    wanted = np.array([slope("c"), slope("a"), *levels, slope("w")])
    found = ours.margins()
    assert found["term"].to_list() == ["c", "a", "label[south]", "label[west]", "w"]
    assert_allclose(found["estimate"], wanted[:, 0], rtol=1e-6)
    errors = np.sqrt(np.diag(wanted[:, 1:] @ fit.cov_params().to_numpy() @ wanted[:, 1:].T))
    assert_allclose(found["std_error"], errors, rtol=1e-6)


FEATURES = {
    "fourier": [regr.fourier("a", 3.0, order=2), regr.scale("b").alias("s")],
    "natural": [regr.interact(regr.spline("a", df=3, natural=True, extrapolate="linear"), "b")],
    "constant": [regr.spline(A.exp(), knots=[0.5, 1, 2], degree=1, extrapolate="constant"), "b"],
    "poly": [regr.poly(["a", B.abs().sqrt()], 3)],
    "arithmetic": [(A / (20 + B) - (-B) ** 2).alias("u"), (2**A * B.abs().log1p()).alias("v")],
    "kinks": [
        A.clip(0).alias("u"),
        pl.when(B > 4).then((B - 3).log()).otherwise(A).alias("v"),
        pl.max_horizontal(A, B - 5).alias("z"),
        A.clip(-1, 1),
    ],
    "waves": [
        (A.sin() + B.cos() * A.tanh()).alias("u"),
        (B.arctan() + A.arcsinh() * pl.col("flag")).alias("v"),
    ],
}


@pytest.mark.parametrize("features", FEATURES.values(), ids=FEATURES)
def test_slopes_are_those_of_predictions(features):
    fit = DATA.regr.glm("won", features, family="binomial", by="g")
    for name in "ab":
        up, down = (
            fit.predict(DATA.with_columns(pl.col(name) + h))["prediction"] for h in (1e-7, -1e-7)
        )
        wanted = DATA.select("g", slope=(up - down) / 2e-7).group_by("g").mean().sort("g")["slope"]
        assert_allclose(fit.margins(name)["estimate"], wanted, rtol=1e-5)


def test_levels_are_set_wherever_they_are_read():
    features = [
        regr.categorical("label", reference="west"),
        (A * (pl.col("label") == "south")).alias("u"),
        (B * pl.col("flag")).alias("v"),
    ]
    fit = DATA.regr.glm("won", features, family="binomial")

    def mean(**values):
        return fit.predict(DATA.with_columns(**{k: pl.lit(v) for k, v in values.items()}))[
            "prediction"
        ].mean()

    found = fit.margins(["label", "flag"])
    assert found["term"].to_list() == ["label[north]", "label[south]", "flag"]
    wanted = [mean(label=each) - mean(label="west") for each in ("north", "south")]
    assert_allclose(found["estimate"], [*wanted, mean(flag=True) - mean(flag=False)])


@pytest.mark.parametrize("model", ["ols", "huber", "bayesian_ridge"])
@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_a_straight_line_gives_its_coefficients(interface, model):
    frame = DATA.filter((pl.col("g") == 0) | (pl.col("label") != "north")).with_columns(
        a=pl.when(pl.col("t") > 9).then(A),
        day=pl.col("t").cast(pl.Date),
        time=(pl.col("t") ** 2).cast(pl.Datetime),
    )
    call = (
        interface,
        frame,
        model,
        ["y", "w"],
        ["a", "label", "flag", "day", "time", B.shift().alias("lag")],
    )
    wanted = run(*call, "inference", by="g").filter(pl.col("term") != "intercept")
    assert_same(run(*call, "margins", by="g"), wanted)


def test_only_what_is_identified():
    frame = DATA.with_columns(twice=2 * A)
    for features in ([(2 * A).alias("u"), "a", "b"], ["twice", "a", "b"]):
        with pytest.warns(regr.FitWarning, match="rank_deficient|collinear"):
            found = frame.regr.glm("won", features, family="binomial", cov="hc1").margins()
        wanted = frame.regr.glm("won", ["a", "b"], family="binomial", cov="hc1").margins()
        assert_same(found.drop_nulls(), wanted[len(found) - 2 :])


def test_far_from_zero():
    def found(shift):
        frame = DATA.with_columns(x=pl.col("t") + shift, y=pl.col("y") + shift / 1e3)
        features = [regr.poly("x", 3), regr.interact(regr.spline("x", df=4), "a")]
        return frame.regr.ols("y", features).margins().select("estimate", "std_error")

    assert_allclose(found(1e9), found(0), rtol=1e-6)


def test_other_rows_in_batches(request):
    fit = DATA.regr.glm("won", [regr.poly(C.log(), 2), "label"], family="binomial", by="g")
    assert_same(fit.margins(data=DATA.select("g", "c", "label")), fit.margins())
    new = sample(200, groups=3, seed=1).with_columns(c=pl.when(pl.col("t") > 9).then(C))
    wanted = fit.margins(data=new.drop_nulls().filter(pl.col("g") < 2))
    request.getfixturevalue("small_batches")
    with pytest.warns(regr.FitWarning, match="margins leave out .* has not seen"):
        found = fit.margins(data=pl.concat(new.iter_slices(40)).lazy()).collect()
    assert_same(found.filter(pl.col("g") < 2), wanted)
    assert found.filter(g=2)["estimate"].to_list() == [None] * 3
    assert fit.margins(data=new.clear()).is_empty()


def test_coverage():
    rng = np.random.default_rng(0)
    x = np.tile(np.linspace(-2, 2, 500), 1000)
    chance = 1 / (1 + np.exp(0.3 * x * x - x))
    frame = pl.DataFrame({"g": np.arange(len(x)) // 500, "x": x, "y": rng.random(len(x)) < chance})
    found = frame.regr.glm("y", regr.poly("x", 2), family="binomial", by="g").margins(level=0.9)
    truth = np.mean(chance * (1 - chance) * (1 - 0.6 * x))
    assert ((found["conf_low"] < truth) & (found["conf_high"] > truth)).mean() == pytest.approx(
        0.9, abs=0.03
    )


@pytest.mark.parametrize(
    ("features", "columns", "message"),
    [
        (["a"], "b", "'b', which is not what the features vary with; those are 'a'"),
        (["a", A.sinh().alias("s")], None, "cannot vary 'a'.*change with it is not known"),
        (["a", (A - A.mean()).pow(2).alias("s")], "a", "cannot vary 'a'"),
        ([A.sinh()], None, "another name"),
        ([pl.col("c", "w").log()], None, "another name"),
        ([regr.wavelet("a", "haar", levels=1)], None, "regr.wavelet has no slope"),
        (["a"], [], "is empty"),
    ],
)
def test_refusals(features, columns, message):
    with pytest.raises(ValueError, match=message):
        DATA.lazy().regr.ols("y", features).margins(columns)


def test_an_unknown_expression_is_its_own_variable():
    features = [A.sinh().alias("s"), regr.interact(A.sinh().alias("s"), (B > 5).alias("high"))]
    frame = DATA.with_columns(s=A.sinh(), high=B > 5)
    wanted = frame.regr.ols("y", ["s", regr.interact("s", "high")]).margins()
    assert_same(DATA.regr.ols("y", features).margins(), wanted)
    with pytest.raises(TypeError, match="does not apply to this tree fit"):
        DATA.regr.tree("y", "a").margins()


def test_a_formula():
    found = DATA.regr.glm("won ~ log(c) * label + I(a^2) + a", family="binomial").margins()
    log = C.log()
    features = [log, "label", regr.interact(log, "label"), regr.poly("a", 2)]
    assert_same(found, DATA.regr.glm("won", features, family="binomial").margins(), 1e-7)


def test_absorbed_effects_equal_dummies():
    features = [regr.poly("a", 2), regr.interact("b", "label"), C.log()]
    found = DATA.regr.ols("y", features, absorb="label", by="g")
    wanted = DATA.regr.ols("y", [*features, "label"], by="g").margins(["a", "b", "c"])
    assert_same(found.margins(), wanted)
    with pytest.raises(ValueError, match="its effects are absorbed"):
        found.margins("label")


def test_a_mixed_line_gives_its_coefficients():
    frame = sample().filter((pl.col("g") > 0) | (pl.col("label") != "north"))
    fit = frame.regr.mixed(
        "y", ["a", regr.categorical("label")], by="g", varying=["intercept", "a"]
    )
    assert_same(fit.margins(), fit.inference().filter(pl.col("term") != "intercept"))


def test_a_single_level_has_no_row():
    assert DATA.regr.ols("y ~ C(g) + a", by="label").margins("g")["term"].unique().item() == "g[1]"
    assert DATA.filter(g=0).regr.ols("y ~ C(g) + a").margins()["term"].to_list() == ["a"]


def test_instruments():
    fit = DATA.regr.iv(
        "y",
        "b",
        endogenous=regr.poly("c", 2),
        instruments=[C.exp().alias("u"), C.sqrt().alias("v")],
        cov="hc1",
    )
    wanted = fit.contrast(c=C + 2 * DATA["c"].mean() * pl.col("c^2"))
    assert_allclose(fit.margins("c")[:, 1:], wanted[:, 1:])
