"""A variance that the rows cannot show is null, and R² is centred where a constant is spanned."""

import warnings

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import polars_regr as regr
from tests.support import assert_same, run, sample

C = regr.categorical


def noise(labels, n_groups=1500, **columns):
    """The same design in many groups, each with a target of pure noise."""
    design = pl.DataFrame({"s": labels, **columns})
    rows = pl.DataFrame({"g": np.arange(n_groups)}).join(design, how="cross")
    return rows.with_columns(y=np.random.default_rng(0).normal(size=rows.height))


def test_a_cluster_cannot_show_its_own_variance(interface):
    rows = pl.DataFrame({"s": list("aabbcc"), "y": [0.1, 0.7, 0.2, 0.9, 0.3, 0.4]})
    options = {"cov": regr.cluster("s")}
    for verb, column in (("inference", "std_error"), ("metrics", "f_statistic")):
        with pytest.warns(regr.FitWarning, match="cannot show its own variance"):
            found = run(interface, rows, "ols", "y", C("s", list("abc")), verb, **options)
        assert found[column].null_count() == found.height


@pytest.mark.parametrize("cov", ["hc0", "hc1", "hc2", "hc3"])
@pytest.mark.parametrize("model", ["ols", "glm"])
def test_a_level_of_one_row_is_null_and_changes_nothing_else(model, cov):
    rows = sample(60).with_columns(pl.col("y").abs(), lone=pl.col("t") == 3)
    options = {"cov": cov} | ({"family": "poisson"} if model == "glm" else {})
    with pytest.warns(regr.FitWarning, match="'lone'"):
        found = getattr(rows.regr, model)("y", ["a", "lone"], **options).inference()
    expected = getattr(rows.filter(~pl.col("lone")).regr, model)("y", "a", **options).inference()
    assert_same(found[:2], expected, 1e-7)
    assert found["std_error"][2] is None and found["estimate"][2] is not None


AFTER = [0, 1] * 20


@pytest.mark.parametrize(
    ("rows", "features", "cov"),
    [
        (noise(list("aabbcc")), C("s"), regr.cluster("s")),
        (
            noise([0] * 20 + [1] * 20, after=AFTER),
            ["s", "after", regr.interact("s", "after")],
            regr.cluster("s"),
        ),
        (noise([1] + [0] * 39, x=np.sin(np.arange(40))), ["s", "x"], "hc1"),
        (noise([1] + [0] * 39, x=np.sin(np.arange(40))), ["s", "x"], "hc3"),
        (noise([1] + [0] * 99, t=np.arange(100)), "s", regr.hac(1, "t")),
        (noise(np.arange(40) // 2, one=[1, 1] + [0] * 38), "one", regr.cluster("s")),
    ],
)
def test_noise_is_not_significant_far_more_often_than_the_level(rows, features, cov):
    with warnings.catch_warnings(action="ignore", category=regr.FitWarning):
        found = rows.regr.ols("y", features, cov=cov, by="g").inference()
    shares = found.group_by("term").agg((pl.col("p_value") < 0.05).fill_null(False).mean())
    assert shares["p_value"].max() < 0.09


def test_tied_times_are_one_period(interface):
    rows = sample(300).with_columns(year=pl.col("t") // 10)
    found = run(interface, rows, "ols", "y", ["a", "b"], "inference", cov=regr.hac(2, "year"))
    again = run(interface, rows[::-1], "ols", "y", ["a", "b"], "inference", cov=regr.hac(2, "year"))
    assert_same(found, again)
    options = {"time": rows["year"].to_numpy(), "maxlags": 2, "use_correction": False}
    design = sm.add_constant(rows.select("a", "b").to_numpy())
    peer = sm.OLS(rows["y"].to_numpy(), design).fit(cov_type="nw-groupsum", cov_kwds=options)
    assert_allclose(found["std_error"], peer.bse)


SPANNING = pl.DataFrame({"a": [1, 1, 0, 0], "b": [0, 0, 1, 1], "y": [99, 101, 100, 102]})


def test_terms_that_span_a_constant_are_centred(interface):
    found = run(interface, SPANNING, "ols", "y", ["a", "b"], "metrics", intercept=False)
    assert_allclose(found.select("r2", "f_statistic", "f_p_value").row(0), [0.2, 0.5, 0.5528], 1e-4)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("ols", {"cov": "hc1"}),
        ("quantile", {}),
        ("huber", {}),
        ("glm", {"family": "poisson"}),
        ("glm", {"family": "poisson", "offset": "c"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*overdispersed")
def test_a_spanned_constant_is_as_good_as_an_intercept(model, options):
    rows = sample().with_columns(pl.col("y").abs(), p=pl.col("g") > 2, q=pl.col("g") <= 2)
    fit = getattr(rows.regr, model)
    found = fit("y", ["p", "q", "a"], intercept=False, **options).metrics()
    expected = fit("y", ["q", "a"], **options).metrics()
    assert_same(*(each.drop("n_iter", strict=False) for each in (found, expected)), 1e-6)


def test_windows_that_span_a_constant_are_centred():
    fit = SPANNING.regr.expanding_ols("y", ["a", "b"], intercept=False, min_samples=4)
    assert_allclose(fit.metrics()["metrics"][-1]["r2"], 0.2)


@pytest.mark.parametrize("model", ["ols", "huber", "tree"])
def test_rows_left_out_of_the_fit_are_left_out_of_its_score(model, interface):
    rows = sample().with_columns(w=(pl.col("t") > 0) * 1.0, y=pl.col("y") + 1e4 * (pl.col("t") < 1))
    score, metrics = (
        run(interface, rows, model, "y", "a", verb, weights="w") for verb in ("score", "metrics")
    )
    assert_same(*(each.select("n_obs", "n_dropped", "r2") for each in (score, metrics)))


@pytest.mark.parametrize("model", ["ols", "quantile", "expanding_ols"])
def test_rows_that_an_expression_made_nan_are_counted(model, interface):
    rows = sample().with_columns(a=pl.when(pl.col("t") > 9).then("a").otherwise(float("nan")))
    count = rows.filter(pl.col("a") < 0).height
    with pytest.warns(regr.FitWarning, match=f"is NaN in {count} rows"):
        run(interface, rows, model, "y", pl.col("a").log(), "residuals")


def test_a_selector_skips_clusters_and_folds():
    rows = sample().select("y", "a", "g")
    for fit in (
        rows.regr.ols("y", cs.numeric(), cov=regr.cluster("g")),
        rows.regr.ridge("y", cs.numeric(), alpha=regr.cv("g")),
    ):
        assert fit.coefficients().columns == ["intercept", "a"]


def test_hubers_influence_is_bounded():
    rows = sample(100).with_columns(y=pl.col("y") + 1e3 * (pl.col("t") == 0))
    outlier, rest = rows.filter(t=0), rows.filter(pl.col("t") > 0)
    found = rows.regr.huber("y", ["a", "b"]).augment(diagnostics=True).filter(t=0)
    left_out = rest.regr.huber("y", ["a", "b"]).residuals(outlier)
    assert_allclose(found["loo_residual"], left_out["residual"], atol=0.1)
    assert found["cooks_distance"][0] < 0.5


def panel(n_groups=1):
    """Twelve units in six periods. `one` is the treatment of a single unit."""
    rng, col = np.random.default_rng(0), pl.col
    row = pl.int_range(72 * n_groups)
    rows = pl.select(g=row // 72, unit=row // 6 % 12, year=row % 6)
    post, first = col("year") > 2, col("unit") == 0
    marks = {
        "one": post & first,
        "all_but_one": post & ~first,
        "two": post & (col("unit") < 2),
        "three": post & (col("unit") < 3),
        "event": (col("year") == 4) & (col("unit") < 6),
        "all_but_a_row": ~(first & (col("year") == 4)),
    }
    drawn = {name: rng.normal(size=rows.height) for name in ("x", "y", "z")}
    rows = rows.with_columns(**{name: mark * 1.0 for name, mark in marks.items()}, **drawn)
    return rows.with_columns(price=col("unit") + col("one"), n=rng.poisson(9, rows.height))


BY_UNIT = regr.cluster("unit")


@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
@pytest.mark.parametrize(
    ("terms", "cov", "null"),
    [
        ("one", BY_UNIT, 1),
        ("all_but_one", BY_UNIT, 1),
        ("price", regr.cluster("year", "unit"), 1),
        ("two", BY_UNIT, 0),
        ("two + three", BY_UNIT, 2),
        ("one + two", BY_UNIT, 2),
        ("event", regr.hac(1, "year"), 1),
        ("event", regr.hac(1, "year", within="unit"), 0),
        ("all_but_a_row", "hc1", 1),
        ("one", "hc1", 0),
    ],
)
@pytest.mark.parametrize(("model", "target"), [("ols", "y"), ("glm", "n")])
def test_absorbing_hides_no_blind_error(model, target, terms, cov, null):
    options = {"cov": cov} | ({"family": "poisson"} if model == "glm" else {})
    rows, count = panel(), terms.count("+") + 1
    found, dummies = (
        getattr(rows.regr, model)(f"{target} ~ {terms} + x {effects}", **options).inference()
        for effects in ("| unit + year", "+ C(unit) + C(year)")
    )
    assert found["std_error"][:count].null_count() == null
    assert dummies["std_error"][1 : count + 1].null_count() == null
    assert found["std_error"][count] is not None


@pytest.mark.parametrize("cov", [BY_UNIT, "hc1"], ids=str)
def test_only_the_groups_with_a_lone_term_are_blind(cov, interface, small_batches):
    lone = pl.col("all_but_a_row" if cov == "hc1" else "all_but_one")
    rows = panel(3).with_columns(d=pl.when(pl.col("g") == 1).then(lone).otherwise("two"))
    options = {"absorb": ["unit", "year"], "cov": cov, "by": "g"}
    with pytest.warns(regr.FitWarning, match="cannot show its own variance"):
        found = run(interface, rows, "ols", "y", ["d", "x"], "inference", **options)
    assert found["std_error"].is_null().arg_true().to_list() == [2]


def test_tests_contrasts_and_margins_are_blind_only_along_the_lone_direction():
    with pytest.warns(regr.FitWarning, match="'two', 'three'"):
        fit = panel().regr.ols("y ~ two + three + x | unit + year", cov=BY_UNIT)
    for found in (fit.anova(), fit.margins()):
        assert found["p_value"].is_null().to_list() == [True, True, False]
    assert fit.test("two", "three")["p_value"][0] is None
    both = fit.contrast(pl.col("two") + pl.col("three"))
    assert 0 < both["std_error"][0] < np.inf


@pytest.mark.parametrize("effects", ["", "| unit + year"])
@pytest.mark.filterwarnings("ignore:.*(own variance|instruments are weak)")
def test_an_instrument_of_one_cluster_has_no_robust_first_stage(effects):
    rows = panel().with_columns(d=pl.col("z") + 3 * pl.col("one") + pl.col("n") / 9)
    for instruments, blind, tested in (("one", 1, 0), ("one + z", 0, 0), ("two + z", 0, 1)):
        fit = rows.regr.iv(f"y ~ x {effects} | d ~ {instruments}", cov=BY_UNIT)
        assert fit.inference().filter(term="d")["std_error"].null_count() == blind
        assert fit.diagnose().filter(check="first_stage_f")["statistic"].count() == tested


@pytest.mark.parametrize("cov", ["hc1", BY_UNIT, regr.hac(1, "year")], ids=str)
def test_effects_alone_take_any_covariance(cov):
    found, expected = (panel().regr.ols("y ~ 1 | unit", cov=own) for own in (cov, "classical"))
    assert_same(found.metrics().drop("n_clusters", strict=False), expected.metrics())


def test_cross_validating_counts_the_rows_that_an_expression_made_nan(interface):
    count = sample().filter(pl.col("a") < 0).height
    with pytest.warns(regr.FitWarning, match=f"is NaN in {count} rows") as caught:
        run(interface, sample(), "ols", "y", pl.col("a").log(), "cross_validate")
    assert len(caught) == 1
