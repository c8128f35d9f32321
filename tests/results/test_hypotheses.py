"""`test`, `contrast` and `anova`, against statsmodels and against their own promises."""

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from linearmodels.iv import IV2SLS
from numpy.testing import assert_allclose

import polars_regr as regr
from tests.support import assert_same, numbers, run, sample

a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
DATA = sample().with_columns(firm=pl.col("t") % 30, late=pl.col("t") % 3 == 0)
PANDAS = pd.DataFrame(DATA.to_dict(as_series=False))
LABEL = regr.categorical("label")
COVARIANCES = {
    "classical": ("classical", {}),
    "hc3": ("hc3", {"cov_type": "HC3"}),
    "cluster": (
        regr.cluster("firm"),
        {"cov_type": "cluster", "cov_kwds": {"groups": PANDAS["firm"]}},
    ),
    "hac": (regr.hac(3), {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}}),
}
every_cov = pytest.mark.parametrize(("cov", "theirs"), COVARIANCES.values(), ids=COVARIANCES)
deficient = pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")


def wald(result):
    return [result.statistic, result.df_num, result.df_denom, result.pvalue]


@every_cov
def test_tests_and_contrasts_agree_with_statsmodels(cov, theirs):
    fit = DATA.regr.ols("y", ["a", "b", "c", LABEL], weights="w", cov=cov)
    peer = smf.wls("y ~ a + b + c + label", PANDAS, weights=PANDAS["w"]).fit(use_t=True, **theirs)
    levels = "label[T.south], label[T.west]"
    for ours, text in [
        (["label"], levels),
        ([cs.starts_with("label")], levels),
        ([["a", "label[west]"], "intercept"], "a, label[T.west], Intercept"),
        ([a + 2 * b - 3, c - a, "label"], f"a + 2 * b = 3, c = a, {levels}"),
        ([a - b, b - c, a - c, a - b], "a = b, b = c"),
    ]:
        assert_allclose(fit.test(*ours).row(0), wald(peer.wald_test(text, scalar=True)), 1e-8)
    wanted = peer.t_test("Intercept + 5 * b - a, c").summary_frame(alpha=0.1)
    ours = fit.contrast(pl.col("intercept") + 5 * b - a, slope="c", level=0.9)
    assert ours["term"].to_list() == ["intercept", "slope"]
    assert_allclose(ours.drop("term"), wanted, 1e-8)


@every_cov
def test_anova_is_type_two(cov, theirs):
    features = [LABEL, "a", regr.poly("b", 2), regr.interact("a", LABEL)]
    ours = DATA.regr.ols("y", features, weights="w", cov=cov).anova()
    formula = "y ~ label + a + np.c_[b, b**2] + a:label"
    peer = smf.wls(formula, PANDAS, weights=PANDAS["w"]).fit(use_t=True, **theirs)
    wanted = sm.stats.anova_lm(peer, typ=2).iloc[[0, 1, 3, 2]]
    assert ours["term"].to_list() == ["label", "a", "b", "a*label"]
    assert_allclose(ours.select("statistic", "df", "p_value"), wanted[["F", "df", "PR(>F)"]], 1e-7)


def test_a_glm_has_chi_squared_tests_and_ratios():
    frame = DATA.with_columns(y=pl.col("y") > 1)
    fit = frame.regr.glm("y", ["a", "b", "c"], family="binomial")
    peer = sm.Logit(frame["y"].to_numpy(), frame.select(pl.lit(1.0), a, b, c).to_numpy()).fit(
        disp=0
    )
    wanted = peer.wald_test(np.eye(4)[2:], scalar=True)
    assert_allclose(numbers(fit.test("b", "c")), [wanted.statistic, 2, np.nan, wanted.pvalue], 1e-6)
    ratios = fit.inference(exponentiate=True)
    assert_allclose(ratios["conf_low", "conf_high"], np.exp(peer.conf_int()), 1e-6)
    assert_allclose(ratios["p_value"], peer.pvalues, 1e-5)
    columns = ["term", "estimate", "std_error"]
    assert_same(ratios[columns], fit.contrast(pl.all().exp())[columns])


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_the_delta_method_finds_its_step(unit):
    frame = DATA.with_columns(a * unit)
    fit = frame.regr.ols("y", ["a", "b", "t"], cov="hc1")
    _, x, y, z = fit.coefficients().row(0)
    t, near = pl.col("t"), y * (1 + 1e-5)
    for expression, value, gradient in [
        (a / t, x / z, [0, 1 / z, 0, -x / z**2]),  # within a standard error of its pole
        (a.log() + b * b, np.log(x) + y * y, [0, 1 / x, 2 * y, 0]),
        (1 / (b - near), 1 / (y - near), [0, 0, -1 / (y - near) ** 2, 0]),
        (b.abs() + 1e6, 1e6 - y, [0, 0, -1, 0]),
    ]:
        variance = gradient @ fit.covariance().drop("term").to_numpy() @ gradient
        assert_allclose(fit.contrast(expression).row(0)[1:3], [value, variance**0.5], 1e-7)
    assert fit.contrast(b.log()).row(0)[1:] == (None,) * 6
    assert fit.contrast(b.sign()).row(0)[1:3] == (-1, None)


@deficient
@pytest.mark.parametrize("cov", ["classical", "hc1"])
def test_only_what_is_identified_is_estimated(cov):
    fit = DATA.with_columns(d=2 * a).regr.ols("y", ["a", "d", "c"], cov=cov)
    plain, d = DATA.regr.ols("y", ["a", "c"], cov=cov), pl.col("d")
    both = a + 2 * d
    assert_same(fit.contrast(x=both, z=both / c), plain.contrast(x=a, z=a / c), 1e-8)
    assert_same(fit.test(both - 4, "c"), plain.test(a - 4, "c"))
    for lost in (a, a + d, a + 2.000001 * d, d * d, a + 2 * d.exp(), c + d.sign()):
        assert fit.contrast(lost).row(0)[1:] == (None,) * 6
        assert fit.test(lost, "c").row(0) == (None,) * 4
    assert fit.test("a", "c").row(0) == (None,) * 4
    assert fit.anova()["df"].to_list() == [None, None, 1]
    assert plain.test(a, a - 1)["statistic"].item() is None


@deficient
def test_an_empty_cell_costs_its_degree_of_freedom():
    frame = DATA.filter((pl.col("label") != "north") | ~pl.col("late"))
    late = regr.categorical("late")
    fit = frame.regr.ols("y", [LABEL, late, regr.interact(LABEL, late)])
    data = pd.DataFrame(frame.to_dict(as_series=False))
    cells = smf.ols("y ~ 0 + C(label + late.astype(str).astype(object))", data).fit()
    ssr = {
        terms: smf.ols(f"y ~ {terms}", data).fit().ssr for terms in ("late", "label", "late+label")
    }
    gains = [ssr["late"] - ssr["late+label"], ssr["label"] - ssr["late+label"]]
    gains.append(ssr["late+label"] - cells.ssr)
    assert fit.anova()["df"].to_list() == [2, 1, 1]
    assert_allclose(fit.anova()["statistic"], np.divide(gains, [2, 1, 1]) / cells.scale)
    assert_same(fit.test("label*late"), fit.anova()[2, 1:])


@deficient
def test_a_blind_covariance_gives_no_test():
    frame = DATA.with_columns(one=pl.col("t") == 7)
    fit = frame.regr.ols("y", ["a", "one"], cov="hc1")
    assert fit.anova()["p_value"].is_null().to_list() == [False, True]
    assert fit.test("a", "one")["p_value"].item() is None
    estimate, error = fit.contrast(a + pl.col("one")).row(0)[1:3]
    assert (estimate is None, error) == (False, None)
    few = DATA.regr.ols("y", ["a", "b", "c"], cov=regr.cluster("label"))
    assert [few.test(*terms)["p_value"].item() is None for terms in ("ab", "abc")] == [False, True]


def test_a_polynomial_far_from_zero_is_tested_in_full():
    near, far = (
        DATA.with_columns(b + shift).regr.ols("y", regr.poly("b", 5)) for shift in (0, 1e5)
    )
    assert_same(far.test("b"), near.test("b"), 1e-8)
    assert_allclose(far.test("b").row(0)[::3], near.metrics()["f_statistic", "f_p_value"].row(0))
    assert near.test(b)["df"].item() == 1


@deficient
@pytest.mark.parametrize("model", ["ols", "ridge", "huber"])
def test_groups_equal_separate_fits(interface, model):
    frame = DATA.filter((pl.col("g") != 1) | (pl.col("label") != "west"))
    frame = frame.with_columns(c=pl.when(pl.col("g") == 2).then(a).otherwise(c))
    frame = pl.concat([frame, frame.head(1).with_columns(g=pl.lit(9, pl.Int64), y=None)])
    features, options = ["a", "c", LABEL], {"alpha": 2.0} if model == "ridge" else {}

    def result(fit, verb):
        if verb == "test":
            return fit.test("label", cs.starts_with("label"), a + c - 1)
        return fit.anova() if verb == "anova" else fit.contrast(x=a / (c + 9), z=a + c)

    for verb in ("test", "anova", "contrast"):
        if interface == "expression":
            column = result(getattr(pl.col("y").regr, model)(features, **options), verb)
            found = frame.group_by("g").agg(column)
            found = (found if verb == "test" else found.explode(verb)).unnest(verb)
        else:
            source = frame.lazy() if interface == "lazy" else frame
            fit = getattr(source.regr, model)("y", features, by="g", **options)
            found = result(fit, verb).lazy().collect()
        assert found.filter(g=9)["statistic"].is_null().all()
        for g in range(3):
            alone = getattr(frame.filter(g=g).regr, model)("y", features, **options)
            assert_same(found.filter(g=g).drop("g"), result(alone, verb), 1e-7)


def test_a_level_that_a_group_lacks_is_null(interface):
    frame = DATA.filter((pl.col("g") != 1) | (pl.col("label") != "west"))
    for rows in (frame, *[frame.filter(g=1)] * (interface == "expression")):
        found = run(interface, rows, "ols", "y", LABEL, "contrast", {"x": "label[west]"}, by="g")
        assert found.filter(pl.col("estimate").is_null())["g"].to_list() == [1]


def test_a_loaded_fit_needs_no_rows(tmp_path):
    fit = DATA.regr.ols(["y", "c"], ["a", LABEL], by="g", cov="hc2")
    fit.save(tmp_path / "fit")
    loaded = regr.load(tmp_path / "fit")
    assert_same(loaded.anova(), fit.anova())
    assert_same(loaded.test("label", a - 1), fit.test("label", a - 1))
    assert_same(loaded.contrast(a.exp()), fit.contrast(a.exp()))


@pytest.mark.parametrize("cov", ["classical", "hc3"])
def test_tests_hold_their_level(cov):
    rng, n = np.random.default_rng(1), 300_000
    x, z, noise = rng.normal(size=(3, n))
    noise *= 1 if cov == "classical" else np.sqrt(0.5 + x**2 / 2)
    frame = pl.DataFrame({"a": x, "b": z, "y": 2 * x + 4 * z + noise, "g": np.arange(n) % 2000})
    fit = frame.with_columns(c=rng.normal(size=n)).regr.ols("y", ["a", "b", "c"], by="g", cov=cov)
    ratio = fit.contrast(a / b)
    missed = [
        (fit.test(a - 2, b - 4)["p_value"] < 0.05).mean(),
        (fit.anova().filter(term="c")["p_value"] < 0.05).mean(),
        ((ratio["conf_low"] > 0.5) | (ratio["conf_high"] < 0.5)).mean(),
    ]
    assert_allclose(missed, 0.05, atol=0.015)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.test(), "needs a restriction"),
        (lambda fit: fit.test("lable"), "did you mean 'label'"),
        (lambda fit: fit.test("label[north]"), "reference level"),
        (lambda fit: fit.test("a = b"), "as a difference"),
        (lambda fit: fit.contrast("a - b"), "as an expression"),
        (lambda fit: fit.test("C(label)"), r"`test\('label'\)` tests all"),
        (lambda fit: fit.test(a == b), "as a difference"),
        (lambda fit: fit.test(a - a.mean()), "other groups"),
        (lambda fit: fit.test(cs.starts_with("z")), "reads no term"),
        (lambda fit: fit.test(3), "names or expressions"),
        (lambda fit: fit.contrast(), "needs an expression"),
        (lambda fit: fit.contrast("label"), "it is a feature"),
        (lambda fit: fit.contrast(a + b, a - b), "two expressions are named 'a'"),
        (lambda fit: fit.contrast(x=pl.all()), "one value"),
        (lambda fit: fit.contrast(a, level=95), "`level`"),
    ],
)
def test_bad_hypotheses_are_refused(call, message):
    with pytest.raises((ValueError, TypeError, pl.exceptions.ColumnNotFoundError), match=message):
        call(DATA.regr.ols("y", ["a", "b", LABEL]))


@pytest.mark.parametrize(("cov", "theirs"), [("classical", "unadjusted"), ("hc1", "robust")])
def test_instrumented_fits_agree_with_linearmodels(cov, theirs):
    frame = DATA.with_columns(z=a + pl.col("t") / 200)
    small, fit = (
        frame.regr.iv("y", xs, endogenous="a", instruments="z", cov=cov) for xs in ([], ["b", "c"])
    )
    peer = IV2SLS.from_formula("y ~ 1 + b + c + [a ~ z]", PANDAS.assign(z=frame["z"].to_numpy()))
    peer = peer.fit(cov_type=theirs, debiased=True)
    assert_allclose(
        fit.test(a - 4, "b")["statistic"], peer.wald_test(formula="a = 4, b = 0").stat / 2
    )
    wanted = peer.wald_test(formula="b = 0, c = 0").stat / 2
    assert_allclose(regr.compare([small, fit])["statistic"][1], wanted)
    checks = [
        "first_stage_f",
        "kleibergen_paap",
        "hansen" if cov == "hc1" else "sargan",
        "wu_hausman",
    ]
    assert fit.diagnose()["check"].to_list() == [*["vif"] * 3, "condition_number", *checks]


@pytest.mark.parametrize("written", ["b*a", "a:b", "b : a"])
def test_a_product_in_another_spelling_is_pointed_to(written):
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match=r"did you mean 'a\*b'"):
        sample().regr.ols("y ~ a * b").test(written)
