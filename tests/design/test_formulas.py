"""A formula is another way to write the features."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import patsy
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import polars_regr as regr
from polars_regr.design.arithmetic import Written
from tests.support import INTERFACES, assert_same, run, sample

DATA = sample(300).with_columns(
    k=pl.format("k{}", pl.col("t") % 2), m=pl.format("m{}", pl.col("t") // 2 % 3)
)
ARRAYS = {column.name: column.to_numpy() for column in DATA}
NAMES = st.sampled_from(["a", "b", "label", "k", "m"])
SUMS = st.recursive(
    NAMES,
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("++::*/-"), inner),
    max_leaves=5,
)


def terms(formula, data=DATA):
    return data.regr.ols(formula).coefficients().columns


def test_a_wage_equation_equals_statsmodels():
    fit = DATA.regr.ols("log(w) ~ a + poly(b, 2) + label * c")
    wanted = smf.ols("np.log(w) ~ a + b + I(b**2) + label * c", pd.DataFrame(ARRAYS)).fit()
    names = {"intercept": "Intercept", "b^2": "I(b ** 2)"}
    for term, estimate, error in fit.inference().select("term", "estimate", "std_error").rows():
        term = names.get(term, term.replace("[", "[T.").replace("*", ":"))
        assert_allclose([estimate, error], [wanted.params[term], wanted.bse[term]], rtol=1e-9)


@settings(max_examples=60)
@given(right=SUMS, intercept=st.sampled_from("01"))
def test_generated_formulas_span_what_patsys_span(right, intercept):
    formula = f"{intercept} + c + {right}"
    x = np.asarray(patsy.dmatrix(formula, ARRAYS))
    fit = DATA.regr.ols(f"y ~ {formula}")
    assert fit.coefficients().width == fit.metrics()["rank"][0] == np.linalg.matrix_rank(x)
    assert_allclose(fit.predict()["prediction"], x @ np.linalg.lstsq(x, ARRAYS["y"])[0], atol=1e-8)


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from(
            [*"ab~|+-*/:^(),=<`'[]0129. é", "log(", "I(", "C(", "poly(", "spline(", "label", "=="]
        ),
        max_size=9,
    ).map("".join)
    | st.text(max_size=20)
)
def test_any_text_gives_a_fit_or_a_clear_error(text):
    errors = ValueError, TypeError, pl.exceptions.ColumnNotFoundError, regr.FitError
    try:
        with warnings.catch_warnings(action="ignore", category=regr.FitWarning):
            assert DATA.regr.ols(f"y ~ {text}").metrics().height == 1
    except errors as error:
        assert any(word in str(error) for word in ("formula", "`features`", "no result"))


@pytest.mark.parametrize(
    ("formula", "wanted"),
    [
        ("y ~ a * b + c", "intercept a b c a*b"),
        ("y ~ (a + b + c)^2 - a:c - 1", "a b c a*b b*c"),
        ("y ~ -1 + a + a + b:a + a:b", "a b*a"),
        ("y ~ 1", "intercept"),
        ("y ~ k / a", "intercept k[k1] k[k0]*a k[k1]*a"),
        ("y ~ log(c) + log( c ) + I(a^2) + I(a>0)", "intercept log(c) I(a^2) I(a>0)"),
        ("y ~ poly([a, log(c)], 1) + scale(b)", "intercept a log(c) b"),
        (
            "y ~ C(t > 9) + C(g, c(2, 1, 0, 3, 4), reference=3) - C(t > 9)",
            "intercept g[2] g[1] g[0] g[4]",
        ),
        ("y ~ fourier(t, 7, name='week')", "intercept week_sin1 week_cos1"),
    ],
)
def test_terms_and_their_names(formula, wanted):
    assert terms(formula) == wanted.split()


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize(
    ("model", "options"),
    [("ols", {}), ("tree", {}), ("lasso", {"alpha": 0.1}), ("glm", {"family": "gamma"})],
)
def test_a_formula_equals_its_features(interface, model, options):
    label, root = regr.categorical("label"), pl.col("c").sqrt()
    features = [label, root, regr.interact(label, root)]
    wanted = run("eager", DATA, model, "w", features, "predict", by="g", **options)
    found = run(interface, DATA, model, "w", "~ label * sqrt(c)", "predict", by="g", **options)
    assert_same(found, wanted, 1e-7)


def test_windows_workers_and_offsets_take_formulas():
    listed = DATA.regr.rolling_ols("y", ["a", pl.col("c").exp()], window_size=30)
    assert_same(DATA.regr.rolling_ols("y ~ a + exp(c)", window_size=30).predict(), listed.predict())
    with ThreadPoolExecutor(1) as executor:
        parts = regr.partitioned([DATA[:99].lazy(), DATA[99:].lazy()], executor)
        fit = parts.ols("y ~ label * exp(c)")
    assert_same(fit.coefficients(), DATA.regr.ols("y ~ label * exp(c)").coefficients())
    assert pickle.loads(pickle.dumps(Written.of("log(c)"))).text == "log(c)"
    counts = DATA.regr.glm("t ~ a + offset(log(w))", family="poisson", cov="hc1")
    listed = DATA.regr.glm("t", "a", family="poisson", cov="hc1", offset=pl.col("w").log())
    assert_same(counts.coefficients(), listed.coefficients())


def test_arithmetic_neither_wraps_round_nor_ranks_nan():
    x = pl.Series([100, 50, 20, 120, 7], dtype=pl.UInt8)
    data = pl.DataFrame({"x": x, "z": [1.0, -1, 2, -2, np.nan], "s": list("ababa")})
    values = {
        "I(-x^2 + 2*x/4 - 1)": [-9951, -2476, -391, -14341, -46.5],
        "I((z > 0) - (s == 'b'))": [1, -1, 1, -1, None],
    }
    for text, wanted in values.items():
        assert data.select(Written.of(text)).to_series().to_list() == wanted


@pytest.mark.parametrize("name", ["a b", "*", "^a.*$", "a`b", "y ~ x", "log(c)", "0", "é\n", ""])
def test_any_name_can_be_quoted(name, tmp_path):
    data, quoted = DATA.rename({"a": name}), f"`{name.replace('`', '``')}`"
    fit = data.regr.ols(f"y ~ {quoted} + abs({quoted})")
    assert fit.coefficients().columns == ["intercept", name, f"abs({quoted})"]
    fit.save(tmp_path / "fit")
    wanted = DATA.regr.ols("y ~ a + abs(a)").predict()["prediction"]
    assert_allclose(regr.load(tmp_path / "fit").predict(data)["prediction"], wanted)
    column = pl.col("y").regr.ols(f"~ {quoted} + abs({quoted})").predict()
    assert_allclose(data.select(column).to_series(), wanted)


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("name", ["~b", "~ not (a formula"])
def test_a_column_named_like_a_formula_is_still_a_column(interface, name):
    data = DATA.rename({"a": name, "y": "y ~ b"})
    found = run(interface, data, "ols", "y ~ b", name, "coefficients")
    assert_same(found, DATA.regr.ols("y", "a").coefficients().rename({"a": name}))


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("text", ["1,200", "3.5", " $12", "(7)"])
def test_text_that_looks_like_numbers_is_refused(interface, text):
    data = DATA.with_columns(s=pl.col("label").replace({"north": text, "south": "4"}))
    with pytest.raises(TypeError, match=r"'s' in `features` is String, not numbers.*`C\("):
        run(interface, data, "ols", "y", "~ s", "predict")
    assert len(terms("y ~ C(s)", data)) == 3


@pytest.mark.parametrize(
    ("formula", "message", "marked"),
    [
        ("y ~ a + lable", "did you mean 'label'", "lable"),
        ("y ~ a - bb", "'bb' is not in the data", "bb"),
        ("y ~ sqr(a)", "did you mean `sqrt`", "sqr(a)"),
        ("y ~ bs(a, 4)", "did you mean `spline`", "bs(a, 4)"),
        ("y ~ a + a^2", "`I(x^2)`", "a^2"),
        ("y ~ 2 * a", "inside `I(...)`", "2"),
        ("y ~ I(a == 'b')", "needs text", "a"),
        ("y ~ a + (b", "expected `)`", ""),
        ("y ~ poly(a, 0)", "`degree` must be at least 1", "poly(a, 0)"),
        ("y ~ C(k, ref='k1')", "takes column, levels, reference", "C(k, ref='k1')"),
        ("y ~ a + (1 | g)", "`mixed`", "|"),
        ("y ~ I(a > 0 | b > 0)", "for 'or'", "|"),
        ("y ~ .^2", "`.` can only be added", "."),
        ("y ~ ns(a, 3)", "natural=True", "ns(a, 3)"),
        ("y + w ~ a", "several targets", "y + w"),
        ("y ~ a | g", "`absorb`, which `ridge` does not take", "g"),
        ("y ~ a | b ~ c", "`endogenous`, which `ridge` does not take", "b"),
    ],
)
def test_an_error_points_at_its_place(formula, message, marked):
    with pytest.raises((ValueError, TypeError, pl.exceptions.ColumnNotFoundError)) as caught:
        DATA.regr.ridge(formula, alpha=1)
    problem, line, marks = str(caught.value).splitlines()
    assert message in problem
    assert line[marks.index("^") : len(marks)] == marked


def test_an_argument_cannot_be_given_twice():
    with pytest.raises(ValueError, match="`intercept` is given both"):
        DATA.regr.ols("y ~ 1 + a", intercept=False)
    with pytest.raises(ValueError, match="`offset` is given both"):
        DATA.regr.glm("t ~ a + offset(c)", family="poisson", cov="hc1", offset="w")


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("a + " * 20_000 + "a", "50,000 characters"),
        ("(" * 40 + "a" + ")" * 40, "nested"),
        ("*".join(f"(x{i} + z{i})" for i in range(9)), "2,000 terms"),
        (":".join(f"x{i}" for i in range(11)), "10 factors"),
        ("I(" + "a + " * 300 + "a)", "200 parts"),
    ],
    ids=range(5),
)
def test_limits(right, message):
    with pytest.raises(ValueError, match=message):
        DATA.regr.ols(f"y ~ {right}")


def test_a_formula_reads_only_its_columns(tmp_path):
    DATA.write_parquet(tmp_path / "rows")
    query = pl.scan_parquet(tmp_path / "rows").select(pl.col("y").regr.ols("~ a").coefficients())
    assert f"2/{DATA.width} COLUMNS" in query.explain()


@pytest.mark.parametrize("interface", INTERFACES)
def test_the_second_part_is_absorbed(interface):
    wanted = DATA.regr.ols("y", "a", absorb=["g", ("k", "m")])
    assert_same(run(interface, DATA, "ols", "y", "~ a | g + k^m", "predict"), wanted.predict())
    assert "absorbing g, k^m" in str(wanted)


def test_effects_span_the_constant_and_their_own_levels():
    assert terms("y ~ k | g") == terms("y ~ k | factor(g)") == ["k[k1]"]
    assert terms("y ~ k:m | m") == ["k[k1]*m[m0]", "k[k1]*m[m1]", "k[k1]*m[m2]"]
    with pytest.raises(ValueError, match="`absorb` is given both"):
        DATA.regr.ols("y ~ a | g", absorb="k")


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("absorb", [None, "g"])
def test_the_last_part_has_the_instruments(interface, absorb, tmp_path):
    data = DATA.with_columns(d=pl.col("b") + pl.col("w") * pl.col("c") + pl.col("y") / 9)
    formula = f"~ a + k {f'| {absorb}' * bool(absorb)} | d ~ b + log(w) + w:c"
    instruments = ["b", pl.col("w").log().alias("z"), (pl.col("w") * pl.col("c")).alias("wc")]
    options = {"endogenous": "d", "instruments": instruments, "absorb": absorb}
    wanted = data.regr.iv("y", ["a", regr.categorical("k")], **options)
    assert_same(run(interface, data, "iv", "y", formula, "inference"), wanted.inference())
    data.regr.iv(f"y {formula}").save(tmp_path / "fit")
    assert_same(regr.load(tmp_path / "fit").predict(data), wanted.predict())


def test_instruments_may_be_bases():
    data = DATA.with_columns(d=pl.col("b") ** 2 + pl.col("y"))
    wanted = data.regr.iv("y", endogenous="d", instruments=regr.poly("b", 2))
    assert_same(data.regr.iv("y ~ 1 | d ~ poly(b, 2)").inference(), wanted.inference())


def test_new_data_must_hold_numbers_where_a_value_needs_them(tmp_path):
    DATA.regr.ols("y ~ log1p(t)").save(tmp_path / "fit")
    with pytest.raises(TypeError, match="needs numbers, but column 't' is Date"):
        regr.load(tmp_path / "fit").predict(DATA.cast({"t": pl.Date}))


FLAGGED = DATA.with_columns(f=pl.col("t") % 3 == 0, h=pl.col("t") % 5 < 2)


@pytest.mark.parametrize(
    "right", ["0 + f", "a:f", "f / a", "f:h", "f + f:k", "a:I(b > 0)", "a:f | g"]
)
def test_a_boolean_that_could_mean_two_models_is_refused(right):
    with pytest.raises(ValueError, match=r"Boolean .* two models.*`C\("):
        FLAGGED.regr.ols(f"y ~ {right}")


@pytest.mark.parametrize("right", ["f", "a * f", "a + a:f", "f * h * k", "k / f", "C(f) / a"])
def test_any_other_boolean_means_what_it_does_in_patsy(right):
    x = patsy.dmatrix(right, {column.name: column.to_numpy() for column in FLAGGED})
    found = FLAGGED.regr.ols(f"y ~ {right}").predict()["prediction"]
    assert_allclose(found, x @ np.linalg.lstsq(x, ARRAYS["y"])[0], atol=1e-8)


def test_booleans_multiply_beside_absorbed_effects():
    assert terms("y ~ f:h | g", FLAGGED) == ["f*h"]
    assert terms("y ~ 0 + I(1 * f) + I(a * h) + I((h == TRUE) * b)", FLAGGED)[0] == "I(1 * f)"


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize(
    ("short", "long"),
    [
        (".", "a + b + k + f"),
        (". - b + a:k", "a + k + f + a:k"),
        ("a * k + poly(b, 2) + .", "f + a * k + poly(b, 2)"),
        (". | k", "a + b + f | k"),
    ],
)
def test_a_dot_is_the_other_columns(interface, short, long):
    data = FLAGGED.select("y", "a", "b", "k", "f", "w", "g")
    found, wanted = (
        run(interface, data, "ols", "y", f"~ {right}", "inference", weights="w", by="g")
        for right in (short, long)
    )
    assert_same(found, wanted)


def test_text_inside_a_value_gets_advice_on_reading_it():
    data = pl.DataFrame({"y": ["1,200.5", "3", "4"], "a": [1, 2, 4]})
    with pytest.raises(TypeError, match=r"holds '1,200.5'.*thousands"):
        data.regr.ols("log(y) ~ a")
    with pytest.raises(TypeError, match="no rows"):
        data.clear().regr.ols("log(y) ~ a")


def test_spellings_from_r():
    found = terms("log10(w) ~ factor(k) + as.factor(m) + poly(a, 2, raw = TRUE) + log2(c)")
    assert found == ["intercept", "k[k1]", "m[m1]", "m[m2]", "a", "a^2", "log2(c)"]


def test_a_loaded_fit_with_bases_as_instruments_takes_more_rows(tmp_path):
    data = DATA.with_columns(d=pl.col("b") ** 2 + pl.col("y"))
    formula = "log(w) ~ a | d ~ poly(b, 2) + label + sqrt(c):k"
    data[:150].regr.iv(formula).save(tmp_path / "fit")
    found = regr.load(tmp_path / "fit").update(data[150:])
    assert_same(found.inference(), data.regr.iv(formula).inference())
