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
