"""`regr.compare` and `regr.table`."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import polars_regr as regr
from tests.support import assert_same, numbers, sample

DATA = sample().with_columns(count=(pl.col("y").abs() / 2).floor(), size=pl.col("y").abs())
X = DATA.select(pl.lit(1.0), "a", "b", "c").to_numpy()
TEST = ["statistic", "df", "p_value"]
quiet = pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")


def last_test(*fits):
    return regr.compare(fits)[TEST].row(-1)


@pytest.mark.parametrize("weights", [None, "w"])
def test_least_squares_are_compared_by_f(weights):
    w = DATA["w"].to_numpy() if weights else 1.0
    small, large = (sm.WLS(DATA["y"].to_numpy(), x, w).fit() for x in (X[:, :2], X))
    fits = [DATA.regr.ols("y", xs, weights=weights) for xs in ("a", ["c", "a", "b"])]
    found = regr.compare(dict(zip(["one", "all"], fits, strict=True)))
    f, p, df = large.compare_f_test(small)
    wanted = [400, 2, small.aic, small.bic, *[np.nan] * 3, 400, 4, large.aic, large.bic, f, df, p]
    assert found["model"].to_list() == ["one", "all"]
    assert_allclose(numbers(found, "model"), wanted)
    assert_allclose(last_test(*fits[::-1]), [f, df, p])


@quiet
def test_a_robust_fit_is_compared_by_its_own_covariance():
    for model, options in [("ols", {}), ("glm", {"family": "poisson"})]:
        fit = getattr(DATA.regr, model)
        large = fit("count", ["a", "b", "c"], cov="hc1", **options)
        assert_allclose(
            last_test(fit("count", "a", **options), large), large.test("b", "c")[TEST].row(0)
        )
        through_zero = fit("count", "a", intercept=False, **options)
        assert_allclose(
            last_test(through_zero, large), large.test("intercept", "b", "c")[TEST].row(0)
        )


@quiet
def test_a_glm_is_compared_by_its_deviance():
    def peers(target, family):
        return (sm.GLM(DATA[target].to_numpy(), x, family).fit(tol=1e-12) for x in (X[:, :2], X))

    def ours(target, family):
        return last_test(
            *(DATA.regr.glm(target, xs, family=family) for xs in ("a", ["a", "b", "c"]))
        )

    small, large = peers("count", sm.families.Poisson())
    ratio = 2 * (large.llf - small.llf)
    assert_allclose(ours("count", "poisson"), [ratio, 2, stats.chi2.sf(ratio, 2)], 1e-6)
    small, large = peers("size", sm.families.Gamma(sm.families.links.Log()))
    f = (small.deviance - large.deviance) / 2 / large.scale
    assert_allclose(ours("size", "gamma"), [f, 2, stats.f.sf(f, 2, 396)], 1e-5)


@quiet
def test_nesting_is_a_matter_of_columns_and_not_of_names():
    frame = DATA.with_columns(d=2 * pl.col("a"))
    ols = frame.regr.ols
    for small, large, count in [
        ("b", regr.poly("b", 3), 2),
        ("b", regr.spline("b", 5), 4),
        (pl.col("label") == "north", regr.categorical("label"), 1),
        (["a", "d"], ["d", "b", "a"], 1),
        ([], "a", 1),
    ]:
        fits = ols("y", small), ols("y", large)
        (before, _), (after, rank) = (fit.metrics()["rmse", "rank"].row(0) for fit in fits)
        f = (before**2 / after**2 - 1) * (400 - rank) / count
        assert_allclose(last_test(*fits)[:2], [f, count], 1e-7)
    for small, large in [
        (ols("y", "a"), ols("y", ["b", "c"])),
        (ols("y", "a"), ols("y", "d")),
        (ols("y", pl.col("c").log()), ols("y", ["c", "a"])),
        (ols("y", regr.spline("b", 4)), ols("y", regr.spline("b", 5))),
        (ols("y", "a"), ols("y", ["a", "b", "c"], intercept=False)),
        (ols("y", "a"), frame.regr.ridge("y", ["a", "b"], alpha=1.0)),
        (ols("count", "a"), frame.regr.glm("count", ["a", "b"], family="poisson")),
        tuple(
            frame.regr.glm("count", xs, family="poisson", offset=o)
            for xs, o in [("a", "c"), (["a", "b"], None)]
        ),
    ]:
        assert last_test(small, large) == (None,) * 3


@quiet
def test_groups_lazy_and_loaded_fits_are_compared_alike(tmp_path):
    frame = DATA.with_columns(
        b=pl.when(pl.col("g") == 1).then("a").otherwise("b"), y=pl.when(pl.col("g") != 4).then("y")
    )
    features = ["a", ["a", "b"], ["a", "b", regr.categorical("label")]]
    fits = [frame.regr.ols("y", xs, by="g") for xs in features]
    found = regr.compare(fits)
    assert found["df"].to_list()[:6] == [None, 1, 2, None, None, 2]
    assert found.filter(g=4)["aic"].is_null().all()
    for g in range(4):
        alone = regr.compare(frame.filter(g=g).regr.ols("y", xs) for xs in features)
        assert_same(found.filter(g=g).drop("g"), alone)
    lazy = regr.compare([frame.lazy().regr.ols("y", xs, by="g") for xs in features])
    assert_same(lazy.collect(), found)
    for i, fit in enumerate(fits):
        fit.save(tmp_path / str(i))
    assert_same(regr.compare(regr.load(tmp_path / str(i)) for i in range(3)), found)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: DATA[1:].regr.ols("y", "a"), "399 rows, not 400"),
        (lambda: DATA.regr.ols("size", "a"), "other rows, targets or weights"),
        (lambda: DATA.regr.ols("y", "a", weights="w"), "other rows, targets or weights"),
        (lambda: DATA.regr.ols("y", "a", by="g"), "the same `by`"),
        (lambda: DATA.regr.tree("y", "a"), "is a tree fit"),
        (lambda: pl.col("y").regr.ols("a"), "not a Fit"),
    ],
)
def test_fits_that_cannot_be_compared_are_refused(other, message):
    with pytest.raises((TypeError, ValueError), match=message):
        regr.compare([DATA.regr.ols("y", "b"), other()])


def test_a_table_shows_what_inference_gives():
    small = DATA.regr.ols("y", "a")
    large = DATA.lazy().regr.ols("y", ["a", "t"], cov=regr.cluster("g"))
    table = regr.table({"plain": small, "clustered": large})
    assert table.schema == dict.fromkeys(["term", "plain", "clustered"], pl.String)
    lines = ["intercept", "", "a", "", "t", "", "Observations", "R²", "Standard errors"]
    assert table["term"].to_list() == lines
    assert table.row(-1)[1:] == ("classical", "clustered by g")
    assert table["plain"][4:7].to_list() == ["", "", "400"]
    assert float(table["plain"][7]) == round(small.metrics()["r2"].item(), 3)
    cells = table["clustered"]
    for i, row in enumerate(large.inference().collect().iter_rows(named=True)):
        assert cells[2 * i].count("*") == sum(row["p_value"] < p for p in (0.05, 0.01, 0.001))
        shown = [float(cells[2 * i + j].strip("()*")) for j in (0, 1)]
        assert_allclose(shown, [row["estimate"], row["std_error"]], atol=row["std_error"] / 20)


@quiet
def test_a_table_of_groups_and_of_other_models():
    frame = DATA.with_columns(b=pl.when(pl.col("label") == "west").then("a").otherwise("b"))
    table = regr.table(frame.regr.ols("y", ["a", "b"], by="label"), terms={"b": "Bee"}, stars=[])
    assert table.columns == ["term", "north", "south", "west"]
    assert (table[0, "term"], table[0, "west"], table[-1, "west"]) == (
        "Bee",
        "n/a",
        "rank_deficient",
    )
    assert "*" not in table[0, "north"]
    glm = DATA.regr.glm("count", "a", family="poisson")
    table = regr.table([glm, DATA.regr.lasso("y", "a", alpha=0.1)], terms="a", exponentiate=True)
    assert table.row(0) == ("Target", "count", "y")
    assert table[1, 1].strip("*") == f"{np.exp(glm.coefficients()['a'].item()):.3f}"
    assert table[2, 2] == ""
    for arguments, message in [
        ({"fits": DATA.regr.ols("y", [], by="t")}, "400 columns"),
        ({"fits": {"term": glm}}, "two columns named 'term'"),
        ({"fits": glm, "terms": ["z"]}, "no fit has"),
        ({"fits": []}, "empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            regr.table(**arguments)


@quiet
def test_absorbed_effects_count_as_their_dummies():
    frame, g = DATA.with_columns(level=pl.col("g") * 1.5), regr.categorical("g")
    ols, spline = frame.regr.ols, regr.spline("b", 4)
    within = ols("y", ["a", "level", "b"], absorb="g")
    dummies = ols("y", ["a", "b", g])
    for ours, wanted in [
        ((ols("y", "a"), within), (ols("y", "a"), dummies)),
        ((within, ols("y", "a", absorb="g")), (ols("y", ["a", g]), dummies)),
        (
            [ols("y", x, absorb="g") for x in ("b", spline)],
            [ols("y", [x, g]) for x in ("b", spline)],
        ),
    ]:
        assert_allclose(last_test(*ours), last_test(*wanted), 1e-7)
    assert_same(within.anova().drop_nulls(), dummies.anova()[:2])
    assert within.diagnose()["check"].unique().sort().to_list() == ["condition_number", "vif"]
    for other in (ols("y", "c"), ols("y", "a", absorb="label")):
        assert last_test(other, within) == (None,) * 3
    assert last_test(ols("y", "a"), ols("y", "a", absorb="g", cov="hc1")) == (None,) * 3
    with pytest.raises(ValueError, match="alone in an absorbed level"):
        regr.compare([ols("y", "a"), ols("y", "a", absorb=pl.col("t").clip(0, 5))])
    lines = regr.table([ols("y", "a"), within]).rows_by_key("term", unique=True)
    assert lines["g effects"] == ("no", "yes")
    assert lines["Within R²"] == ("", f"{within.metrics()['r2_within'].item():.3f}")


def test_names_stay_text_in_what_great_tables_writes():
    name = "<b>50% & $x_1$</b>"
    fit = DATA.regr.ols("y", pl.col("a").alias(name), by=pl.col("g") > 2)
    table = regr.table({name: fit})
    assert table.columns[1:] == [f"{name}: g=False", f"{name}: g=True"]
    assert table.style.as_raw_html().count(">&lt;b&gt;50% &amp; $x_1$&lt;/b&gt;") == 3
    assert table.style.as_latex().count(r"50\% \& \$x\_1\$") == 3


@pytest.mark.parametrize("name", ["^t.*$", "*"])
def test_great_tables_writes_a_name_that_looks_like_a_pattern(name):
    table = regr.table({name: DATA.regr.ols("y", "a")})
    assert table.columns == ["term", f"{name} "]
    assert table[0, 1] in table.style.as_raw_html()
    assert table[0, 1] in table.style.as_latex()


def lines_of(fits, **options):
    return regr.table(fits, stars=[], **options).rows_by_key("term", unique=True)


def test_a_mixed_fit_is_one_column_of_its_population():
    frame = DATA.with_columns(pl.col("y") + pl.col("g"))
    fit = frame.regr.mixed("y ~ a + C(label)", by="g", varying="intercept")
    lines, common = lines_of([frame.regr.ols("y ~ a"), fit], digits=5), fit.population()
    for term, estimate in common["term", "estimate"].rows():
        assert lines[term][1] == f"{estimate:.5f}"
    assert regr.table(fit, digits=5)[1, 1] == f"({common['std_error'][0]:.5f})"
    assert lines["Observations"] == ("400", "400")
    assert lines["Groups"] == ("", str(frame["g"].n_unique()))
    assert lines["Group SD of intercept"] == ("", f"{common['group_sd'][0]:.5f}")
    assert lines["Residual SD"] == ("", f"{fit.metrics()['sigma'][0]:.5f}")
    assert "Group SD of a" not in lines
    with pytest.warns(regr.FitWarning):
        assert lines_of(frame.filter(g=1).regr.mixed("y ~ a", by="g"))["a"] == ("n/a",)


def test_terms_share_a_row_only_if_they_are_the_same():
    lines = lines_of([DATA.regr.ols(f"y ~ {terms}") for terms in ("a * label", "label * a")])
    assert lines["a*label[west]"][0] == lines["a*label[west]"][1] != ""
    assert "label[west]*a" not in lines
    size = pl.col("size")
    fits = [DATA.regr.ols("w", "size"), DATA.regr.ols(pl.col("w").log(), size.log())]
    for lines in (lines_of(fits), lines_of(fits, terms="size")):
        assert lines["Target"] == ("w", "log(w)")
        assert lines["size"][1] == lines["log(size)"][0] == ""


def test_terms_may_name_a_feature():
    fit = DATA.regr.ols("y ~ poly(a, 2) + label")
    table = regr.table(fit, terms={"label": "Side", "a": "Slope"})
    assert table["term"][:7:2].to_list() == ["Side[south]", "Side[west]", "Slope", "Observations"]
    with pytest.raises(ValueError, match="did you mean 'label'"):
        regr.table(fit, terms="lable")


def test_the_lines_below_the_terms_tell_fits_apart():
    lines = lines_of([DATA.regr.ols("y ~ a + C(g)"), DATA.regr.ols("y ~ a | g + label")])
    assert (lines["g effects"], lines["label effects"]) == (("yes", "yes"), ("no", "yes"))
    lines = lines_of([DATA.regr.quantile("y ~ a", q=q) for q in (0.1, 0.9)])
    assert lines["Model"] == ("quantile (q=0.1)", "quantile (q=0.9)")
    assert "R²" not in lines
    fits = [DATA.regr.glm("I(y > 0) ~ a", family="binomial", link=k) for k in ("logit", "probit")]
    lines = lines_of(fits, exponentiate=True)
    assert lines["Model"] == ("binomial (link=logit)", "binomial (link=probit)")
    assert lines["Estimates"] == ("exponentiated",) * 2
    error = fits[0].inference(exponentiate=True)["std_error"][0]
    assert regr.table(fits, exponentiate=True, digits=5)[1, 1] == f"({error:.5f})"


@quiet
def test_instrumented_fits_have_no_likelihood_to_compare():
    fits = [DATA.regr.iv(f"y ~ {terms} | a ~ c") for terms in ("1", "b")]
    found = regr.compare(fits)
    assert found["aic"].null_count() == found["bic"].null_count() == 2
    assert_allclose(found["statistic"][1], fits[1].test("b")["statistic"].item())
