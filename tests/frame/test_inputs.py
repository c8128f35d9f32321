"""Columns as users have them."""

import io
from datetime import date, timedelta

import polars as pl
import polars.selectors as cs
import pytest
from numpy.testing import assert_allclose

import polars_regr as regr
from tests.support import assert_same, numbers, run, sample

DTYPES = [pl.Int8, pl.Int16, pl.Int32, pl.Int128, pl.UInt8, pl.UInt32, pl.UInt64, pl.UInt128]
DTYPES += [pl.Float16, pl.Float32, pl.Decimal(10, 2), pl.Boolean]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("by", [None, "g"])
def test_numeric_dtypes(dtype, by, interface):
    small = pl.when(pl.col("t") > 9)
    frame = sample(9000).select(
        "g", x=small.then(pl.col("t") % 50), y=pl.col("t") % 7, w=pl.col("t") % 3
    )
    frame = frame.cast(dict.fromkeys("xyw", dtype))
    call = ("ols", "y", "x", "augment")
    expected = run("eager", frame.cast(dict.fromkeys("xyw", pl.Float64)), *call, weights="w", by=by)
    assert_same(run(interface, frame, *call, weights="w", by=by)[:, -2:], expected[:, -2:])


@pytest.mark.parametrize(
    "dtype", [pl.Date, pl.Datetime("ms"), pl.Datetime("ns", "UTC"), pl.Duration]
)
def test_time_counts_in_days(dtype, interface):
    start = timedelta() if dtype == pl.Duration else date(1970, 1, 1)
    days = pl.Series([start + timedelta(days) for days in (100, 101, 105)]).cast(dtype)
    frame = pl.DataFrame({"t": days, "y": [203, 205, 213]})
    assert_allclose(numbers(run(interface, frame, "ols", "y", "t", "coefficients")), [3, 2])


@pytest.mark.parametrize(
    "key",
    [
        pl.col("g").cast(pl.String),
        pl.col("g").cast(pl.String).cast(pl.Categorical),
        pl.col("g").cast(pl.String).cast(pl.Enum(list("0123456"))),
        pl.col("g").cast(pl.Date),
        pl.col("g").cast(pl.Datetime),
        pl.col("g").cast(pl.Decimal(5, 1)),
        pl.col("g").cast(pl.UInt64) + 2**63,
        (pl.col("g") * 60 - 128).cast(pl.Int8),
        pl.col("g") * 10**12,
        pl.col("g") / 2,
        pl.struct("g"),
        pl.concat_list("g", "g"),
        [pl.col("g") // 2, (pl.col("g") % 2 == 1).alias("odd")],
    ],
)
@pytest.mark.parametrize("interface", ["eager", "lazy"])
def test_keys_of_any_dtype(key, interface, small_batches):
    frame = sample(150)
    expected = frame.regr.ols("y", "a", by="g")
    found = run(interface, frame, "ols", "y", "a", "coefficients", by=key)
    assert_same(found[:, -2:], expected.coefficients()[:, -2:])
    assert_same(found[:, :-2], frame.sort("g").select(key).unique(maintain_order=True))
    assert_same(run(interface, frame, "ols", "y", "a", "predict", by=key), expected.predict())


@pytest.mark.parametrize(
    "name", ["unit price", "température", "^a.*$", "*", "status", "term", "0", ""]
)
def test_any_name_is_just_a_name(name, interface):
    frame = sample()
    expected = frame.regr.ols("y", regr.poly("c", 2), by="g")
    renamed = frame.rename({"c": name})
    found = run(interface, renamed, "ols", "y", regr.poly(name, 2), "predict", by="g")
    assert_allclose(found["prediction"], expected.predict()["prediction"])
    found = run(interface, renamed, "ols", "y", name, "coefficients")
    assert found.columns == ["intercept", name]
    assert_allclose(found.row(0), frame.regr.ols("y", "c").coefficients().row(0))
    if interface != "expression":
        features = [pl.col("a").shift(), "b"]
        found = run(
            interface, frame.rename({"g": name}), "ols", "y", features, "residuals", by=name
        )
        assert_allclose(
            found["residual"], frame.regr.ols("y", features, by="g").residuals()["residual"]
        )


def test_clashing_names_are_refused():
    frame = sample().with_columns(intercept=1.0, status="g", prediction=0.0)
    with pytest.raises(ValueError, match=r"two terms are named 'intercept'.*alias"):
        frame.regr.ols("y", "intercept")
    with pytest.raises(ValueError, match="two terms are named 'a'"):
        frame.regr.ols("y", ["a", pl.col("a") ** 2])
    fit = frame.regr.ols("y", "a", by="status")
    with pytest.raises(ValueError, match=r"'status'.*alias"):
        fit.metrics()
    with pytest.raises(ValueError, match="`name=`"):
        fit.predict()
    with pytest.raises(ValueError, match="`prefix=`"):
        fit.augment()
    assert fit.augment(prefix="m_").columns[-2:] == ["m_prediction", "m_residual"]
    assert "status" in repr(fit)


@pytest.mark.parametrize("features", [cs.numeric(), cs.numeric() * 2, pl.all()], ids=str)
def test_selectors_skip_target_weights_and_keys(features, interface):
    frame = sample().drop("label", "t")
    found = run(
        interface, frame, "ols", pl.col("y") / 2, features, "coefficients", by="g", weights="w"
    )
    assert found.columns == ["g", "intercept", "a", "b", "c"]
    model = pl.col("y").regr.ols(features, weights="w")
    found = frame.select(model.coefficients().alias("fit").over(cs.by_name("g"))).unnest("fit")
    assert found.columns == ["intercept", "a", "b", "c"]


@pytest.mark.parametrize(
    "feature",
    [cs.float().abs().name.suffix("_abs"), pl.sum_horizontal(cs.float()), pl.struct(cs.float())],
)
def test_a_hidden_selector_never_reads_the_target(feature, interface):
    with pytest.raises(ValueError, match="would also use 'y'"):
        run(interface, sample(), "ols", "y", feature, "coefficients")


def test_a_hidden_selector_must_match_the_fitted_columns():
    frame = sample()
    for feature in (pl.sum_horizontal(cs.starts_with("a", "b")), pl.nth(1).alias("second")):
        fit = frame.regr.ols("y", feature)
        assert_same(fit.predict(frame), fit.predict())
        with pytest.raises(ValueError, match="when fitted, but matches"):
            fit.predict(frame.select(pl.all().reverse(), a2=1.0)[:, ::-1])


def test_wide_keys_stay_apart():
    frame = pl.DataFrame({"k": [2.0**24] * 2 + [2.0**24 + 1] * 2, "y": [1, 1, 5, 5]})
    new = pl.DataFrame({"k": [2.0**24]}, {"k": pl.Float32})
    assert frame.regr.ols("y", [], by="k").predict(new)["prediction"].to_list() == [1]


def test_expressions_stay_within_groups(interface):
    frame = sample()
    lagged = frame.with_columns(pl.col("a").shift().over("g"))
    found = run(interface, frame, "ols", "y", pl.col("a").shift(), "coefficients", by="g")
    assert_same(found, lagged.regr.ols("y", "a", by="g").coefficients())


def test_literal_features_and_weights(interface):
    frame, options = sample(), {"by": "g", "intercept": False, "weights": pl.lit(2)}
    found = run(
        interface, frame, "ols", "y", [pl.lit(1).alias("intercept"), "a"], "coefficients", **options
    )
    assert_same(found, frame.regr.ols("y", "a", by="g").coefficients())


def test_bare_aggregates_are_refused_on_new_data():
    frame, a = sample(), pl.col("a")
    for feature in (
        a - a.mean(),
        regr.scale("a") * 2,
        a.fill_null(strategy="mean"),
        pl.col("a", "b") - pl.col("a", "b").quantile(0.5),
        (a / pl.len()).exp(),
        cs.by_name("a", "b") / pl.col("a", "b").max(),
        a - a.mean().over("g"),
    ):
        fit = frame.regr.ols("y", feature)
        assert fit.predict().height == frame.height
        with pytest.raises(ValueError, match=r"regr\.scale"):
            fit.predict(frame)
    fit = frame.regr.ols("y", regr.poly("a", 2) * 2)
    assert_same(fit.predict(frame), fit.predict())
    fit = frame.regr.ols("y", a.clip(-1, pl.lit(1) + 1))
    assert_same(fit.predict(frame), fit.predict())


@pytest.mark.parametrize(
    ("value", "way_out"),
    [
        ("1,5", "decimal_comma"),
        ("NA", "null_values=..NA"),
        ("1,234.5", "thousands"),
        ("1.234,5", "thousands"),
    ],
)
def test_numbers_read_as_text(value, way_out):
    frame = pl.read_csv(io.StringIO(f"x;y\n1;2\n{value};3\n"), separator=";")
    with pytest.raises(TypeError, match=f"'x'.*holds '{value}'.*{way_out}.*regr.categorical"):
        frame.regr.ols("y", "x")


@pytest.mark.parametrize(
    ("values", "way_out"),
    [
        (["317,6", "1.204,5"], "thousands separators with decimal commas"),
        (["1", "#DIV/0!"], "null_values=..#DIV/0!"),
        (["1", "(1,200)"], "need cleaning"),
        (["1,200"], "decimal commas.*thousands"),
    ],
)
def test_advice_suits_all_the_values(values, way_out):
    with pytest.raises(TypeError, match=way_out):
        pl.DataFrame({"x": values, "y": 1.0}).regr.ols("y", "x")


def test_a_newcomers_slips_get_a_way_out():
    frame = sample().with_columns(day=pl.col("t").cast(pl.Date))
    slips = {
        "also in `features`": lambda: frame.regr.ols("y", ["a", "y"]),
        "'1mo' a month": lambda: frame.regr.ols("y", regr.fourier("day", "1m")),
        "print": lambda: frame.regr.ols("y", "a").summary(),
        "first choose a result": lambda: pl.col("y").regr.ols("a").over("g"),
        "one list": lambda: pl.col("y").regr.ols("a", "b"),
        "computed as.*log": lambda: frame.regr.ols(pl.col("g").log(), "a"),
        "separator=';'": lambda: pl.DataFrame({"x;y": "1;2"}).regr.ols("y", "x"),
    }
    for way_out, slip in slips.items():
        with pytest.raises(Exception, match=way_out):
            slip()


def test_text_is_never_a_feature(interface):
    with pytest.raises(TypeError, match=r"'label'.*String.*regr.categorical"):
        run(interface, sample(), "ols", "y", "label", "metrics")


def test_misspelt_column(interface):
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match=r"(?i)did you mean .label"):
        run(interface, sample(), "ols", "y", "labell", "metrics")


def test_new_data_is_checked_at_the_call():
    frame = sample()
    fit = frame.regr.ols("y", "a", by="g")
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="'g' in `by`"):
        fit.predict(frame.drop("g").lazy())
    with pytest.raises(TypeError, match="'g' in `by` is String, but was Int64"):
        fit.predict(frame.cast({"g": pl.String}).lazy())
    with pytest.raises(TypeError, match="'a' in `features` is Date"):
        fit.predict(frame.with_columns(a=date(2020, 1, 1)))


@pytest.mark.parametrize(
    ("model", "options", "error", "match"),
    [
        ("ols", {"weight": "w"}, TypeError, "weight"),
        ("ols", {"intercept": "no"}, TypeError, "`intercept`"),
        ("ols", {"min_samples": 0}, ValueError, "`min_samples`"),
        ("ols", {"weights": pl.Series([1.0])}, TypeError, "`weights`"),
        ("ridge", {}, TypeError, "alpha"),
        ("ridge", {"alpha": -1}, ValueError, "`alpha`"),
        ("lasso", {"alpha": float("nan")}, ValueError, "`alpha`"),
        ("elastic_net", {"alpha": 1, "l1_ratio": 2}, ValueError, "`l1_ratio`"),
        ("gradient_descent", {"step_size": 0}, ValueError, "`step_size`"),
    ],
)
def test_bad_options(model, options, error, match):
    with pytest.raises(error, match=match):
        getattr(sample().lazy().regr, model)("y", "a", **options)


def test_a_name_that_prints_like_a_selector(interface):
    frame = sample().rename({"y": "metrics.y"})
    lag = pl.col("metrics.y").shift().alias("lag")
    found = run(interface, frame, "ols", "metrics.y", lag, "coefficients")
    assert_same(found, frame.with_columns(lag).regr.ols("metrics.y", "lag").coefficients())


@pytest.mark.parametrize("odd", [pl.col("a").exp(), pl.col("a").shift(), cs.by_name("c").sin()])
def test_many_expressions_are_planned_as_each_is_alone(odd, interface):
    frame = sample().with_columns(
        small=(pl.col("t") % 9).cast(pl.Int8), day=pl.col("t").cast(pl.Date)
    )
    features = [pl.col("small") + 1, pl.col("b").cast(pl.Float32) ** 2, pl.col("day").dt.weekday()]
    features += [(pl.col("a") * pl.col("b")).alias("ab"), (pl.col("t") % 5 > 1).alias("flag"), odd]
    computed = frame.select(*features, "y")
    expected = computed.regr.ols("y", cs.all()).coefficients()
    assert_same(run(interface, frame, "ols", "y", features, "coefficients"), expected)
    inputs = frame.regr.ols("y", features)._plan.layout.design.inputs
    assert [source.dtype for source in inputs] == computed.dtypes[:-1]


def test_many_expressions_may_read_objects():
    frame = sample().with_columns(o=pl.Series(sample()["t"].to_list(), dtype=pl.Object))
    features = [(pl.col("a") ** n).alias(f"a{n}") for n in range(1, 6)]
    own = pl.col("o").map_batches(lambda o: pl.Series(o.to_list()), pl.Int64, is_elementwise=True)
    found, expected = (frame.regr.ols("y", [*features, last]) for last in (own, "t"))
    assert_allclose(numbers(found.coefficients()), numbers(expected.coefficients()))
