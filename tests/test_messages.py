"""What a newcomer is told after a slip."""

import polars as pl
import pytest

import polars_regr as regr
from tests.support import sample

DATA = sample()


@pytest.mark.parametrize("verb", ["predict", "score"])
@pytest.mark.parametrize("lazy", [False, True])
def test_an_unseen_group_is_quoted(verb, lazy):
    fit = DATA.regr.ols("y", "a", by=["label", "g"])
    new = DATA.with_columns(pl.col("label").replace("west", "West")).filter(g=2)
    with pytest.warns(regr.FitWarning, match=r"has not seen \(such as \('West', 2\)\)"):
        getattr(fit, verb)(new.lazy() if lazy else new).lazy().collect()


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: DATA.regr.ols("y"), "`ols` needs `features`, or a formula"),
        (lambda: DATA.regr.ols("y", "a", "b"), "one list of `features`"),
        (lambda: DATA.regr.ols("y", "a", fit_intercept=False), "'fit_intercept'.*, intercept,"),
        (lambda: DATA.regr.rolling_ols("y", "a", window=5), "by name: window_size"),
        (lambda: pl.col("y").regr.tree("a", min_samples_leaf=3), "by name: .*min_leaf"),
        (lambda: DATA.regr.ols("y", "a", intercept="no"), "^`intercept` must be True or False"),
        (lambda: DATA.regr.ols("y", "a").predict({"a": [1]}), r"`pl.DataFrame\(...\)` converts"),
        (lambda: DATA.with_columns(a=pl.lit("2020-01-31")).regr.ols("y", "a"), r"'\). For dates"),
        (lambda: DATA.with_columns(a=pl.lit("1 Jan 2020")).regr.ols("y", "a"), "month comes first"),
    ],
)
def test_a_foreign_call_gets_a_way_out(slip, message):
    with pytest.raises(TypeError, match=message):
        slip()


@pytest.mark.parametrize("term", ["a+label", "a, b", "C(label)", "a:label"])
def test_a_formula_term_is_not_taken_for_a_typo(term):
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="a formula stands for both"):
        DATA.regr.ols("y", term)


@pytest.mark.parametrize(
    ("owner", "name", "message"),
    [
        (DATA.regr, "logit", 'family="binomial"'),
        (DATA.lazy().regr, "OLS", "it has .*, ols,"),
        (regr, "ols", r"`df.regr.ols\(...\)`"),
        (DATA.regr.ols("y", "a"), "fit", "was fitted when it was made"),
    ],
)
def test_a_foreign_name_gets_a_way_out(owner, name, message):
    with pytest.raises(AttributeError, match=message):
        getattr(owner, name)


def test_too_few_rows_are_not_blamed_on_the_terms():
    with pytest.warns(regr.FitWarning, match="fewer rows than coefficients; null coef"):
        DATA.head(2).regr.ols("y", ["a", "b"])
    with pytest.warns(regr.FitWarning, match="collinear or constant terms; null coef"):
        DATA.with_columns(b="a").regr.ols("y", ["a", "b"])


def test_many_targets_are_summed_up():
    targets = [pl.col("y").alias(f"y{i}") for i in range(9)]
    with pytest.warns(regr.FitWarning, match=r"'y4'[^.]*\. There is trouble with 4 more targets"):
        fit = DATA.with_columns(b="a").regr.ols(targets, ["a", "b"])
    assert str(fit).endswith("... 1 more target")


def test_each_group_of_a_glm_prints_how_well_it_fits():
    fit = DATA.regr.glm("w", "a", family="gamma", by="g")
    assert f"{fit.metrics()['pseudo_r2'][0]:.6g}" in str(fit)


@pytest.mark.parametrize("model", ["ols", "expanding_ols"])
def test_a_model_without_a_verb_asks_for_one(model):
    unfinished, frame = getattr(pl.col("y").regr, model)("a"), sample()
    for context in (frame.select, frame.with_columns, frame.group_by("g").agg):
        with pytest.raises(TypeError, match="choose a result"):
            context(unfinished)


def test_a_file_without_rows_or_with_a_title():
    with pytest.raises(TypeError, match="the data has no rows"):
        pl.read_csv(b"x,y\n").regr.ols("y ~ x")
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="`skip_rows=`"):
        pl.read_csv(b"Sales,,\nx,y,z\n1,2,3\n").regr.ols("y", "x")


def test_a_key_that_is_all_null_is_warned_of():
    with pytest.warns(regr.FitWarning, match="'k' in `by` is null in every row"):
        DATA.with_columns(k=None).regr.ols("y", "a", by="k")


def test_prints_and_charts_show_what_was_fitted():
    features = [pl.col("c").log(), (pl.col("a") + 9).sqrt(), pl.col("b").exp().alias("z")]
    fit = DATA.regr.ols(pl.col("w").log(), features, cov=regr.cluster("g", "label"))
    assert str(fit).startswith("ols of log(w) on log(c), sqrt(a + 9), z\n")
    assert "clustered standard errors (g, label)" in str(fit)
    assert fit.coefficients().columns == ["intercept", "c", "a", "z"]
    assert "log(w) on log(c)" in fit.plot.fit().to_json()


def test_a_grouped_print_shows_standard_errors():
    fit = DATA.regr.ols("y ~ a", by="g", cov="hc1")
    estimate, error = fit.inference().select("estimate", "std_error").row(3)
    assert f"{estimate:.6g} ({error:.3g})" in str(fit)
    assert "hc1 standard errors, in parentheses" in str(fit)


@pytest.mark.parametrize("verb", ["predict", "score"])
@pytest.mark.parametrize(
    ("formula", "culprit"),
    [
        ("y ~ a + label", "'West' of column 'label' in `features`, which was not fitted"),
        ("y ~ a | label", "'West' of column 'label' in `absorb`"),
        ("y ~ spline(c, 4)", r"9\.0 of column 'c' in `features`; splines can `extrapolate=`"),
    ],
)
def test_an_uncovered_row_is_quoted(verb, formula, culprit):
    new = DATA.with_columns(pl.col("label").replace("west", "West"), c=9.0)
    with pytest.warns(regr.FitWarning, match=rf"does not cover \(such as {culprit}\)"):
        getattr(DATA.regr.ols(formula), verb)(new)


def test_standard_errors_go_by_their_own_name():
    data = sample(300)
    kinds = {
        "posterior": [data.regr.mixed("y ~ a", by="g"), data.regr.bayesian_ridge("y ~ a")],
        "sandwich": [data.regr.quantile("y ~ a")],
        "classical": [data.regr.ols("y ~ a")],
    }
    for kind, fits in kinds.items():
        for fit in fits:
            assert f"{kind} standard errors" in str(fit)
            assert ("Standard errors", kind) in [row[:2] for row in regr.table([fit]).rows()]


def test_a_print_spells_out_the_columns_of_a_basis():
    logs, shifted = regr.poly(pl.col("w").log(), 2), regr.interact(pl.col("c") + 1, "b")
    lines = str(sample(50).regr.ols("y", [logs, regr.scale("a"), shifted])).splitlines()
    shown = [line.split("  ")[0] for line in lines[-4:]]
    assert shown == ["log(w)", "log(w)^2", "scale(a)", "(c + 1)*b"]
