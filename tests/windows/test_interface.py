"""Shapes of results, laziness, and what is refused."""

import numpy as np
import polars as pl
import pytest

import polars_regr as regr
from tests.cases.windows import WindowCase, ewm, expanding, rolling
from tests.support import assert_same, sample

DATA = sample(120)


def test_struct_verbs_add_one_column():
    fit = rolling(10).fit(DATA, by="g")
    terms = pl.Struct(dict.fromkeys(["intercept", "a", "b"], pl.Float64))
    assert fit.coefficients().schema == {**DATA.schema, "coefficients": terms}
    assert fit.inference().schema["inference"].to_schema()["std_error"] == terms
    assert_same(fit.metrics().drop("metrics"), DATA)
    assert "rolling_ols of y on a, b, by g, window 10 rows" in repr(fit)


def test_printing_shows_the_last_windows():
    frame = sample(900, groups=10).rename({"b": "r2"})
    fit = rolling(10, ("a", "r2"), order_by="t").fit(frame, by="g")
    last = frame.filter(g=0).sort("t").tail(10).regr.ols("y", ["a", "r2"]).coefficients()
    for view in (repr(fit), fit._repr_html_()):
        assert "first 8 of 10 groups" in view and str(round(last["a"][0], 6)) in view
    assert "&lt;b&gt;" in ewm(5, ("<b>",)).fit(DATA.rename({"a": "<b>"}))._repr_html_()
    for by in (None, "g"):
        for rows in (DATA.clear(), DATA.with_columns(t=pl.lit(None, pl.Int64))):
            assert "The last window" in repr(ewm("5i", order_by="t").fit(rows, by=by))


def test_missing_methods_give_the_way_out():
    eager, lazy = (expanding().fit(frame) for frame in (DATA, DATA.lazy()))
    for fit, name, way_out in [
        (eager, "save", "write out a result"),
        (lazy, "update", "append the new rows"),
        (lazy, "plot", r"\.collect\(\)"),
        (eager, "path", "its verbs are"),
        (pl.col("y").regr.expanding_ols("a"), "over", "first choose a result"),
    ]:
        with pytest.raises(AttributeError, match=way_out):
            getattr(fit, name)


@pytest.mark.parametrize("verb", ["coefficients", "predict", "score"])
def test_windows_that_are_never_full_warn(interface, verb):
    gappy = DATA.with_columns(a=pl.when(pl.int_range(120) % 10 != 0).then("a"))
    with pytest.warns(regr.FitWarning, match="`min_samples` is 20 .* more than 18 usable"):
        rolling(20).run(interface, gappy, verb)


@pytest.mark.filterwarnings("error")
def test_warming_up_is_silent_unless_it_never_ends(interface):
    longest = DATA["g"].value_counts()["count"].max()
    assert rolling(longest).run(interface, DATA, "predict", "g")["prediction"].count() == 0
    if interface != "expression":
        with pytest.warns(regr.FitWarning, match=f"more than {longest} usable"):
            rolling(longest + 1).run(interface, DATA, "predict", "g")


def test_fit_shows_its_rows():
    fit = expanding(order_by=-pl.col("t")).fit(DATA, by=pl.col("g") % 2)
    assert_same(fit.data, DATA)
    assert_same(fit.keys.hstack([fit.order]), DATA.select(pl.col("g") % 2, -pl.col("t")))
    assert expanding().fit(DATA).order is None


def test_several_targets(interface):
    both = WindowCase("expanding_ols", target=["y", "c"])
    alone = WindowCase("expanding_ols", target="c")
    found = both.run(interface, DATA, "augment", "g")
    assert_same(found.select(residual="residual_c"), alone.fit(DATA, by="g").augment()[:, -1:])
    scores = both.run(interface, DATA, "score", "g").filter(target="c").drop("target")
    assert_same(scores, alone.fit(DATA, by="g").score())
    assert both.fit(DATA).coefficients().columns[-2:] == ["coefficients_y", "coefficients_c"]


def test_score_summarises_the_residuals():
    fit, error = ewm(10).fit(DATA, by="g"), pl.col("residual")
    summary = [error.count().cast(pl.Int64).alias("n_obs"), (error**2).mean().alias("mse")]
    residuals = fit.residuals(horizon=2)
    expected = residuals.group_by("label").agg(summary).sort("label")
    assert_same(fit.score(by="label", horizon=2).select(expected.columns), expected)
    assert_same(fit.score(by=[], horizon=2).select("n_obs", "mse"), residuals.select(summary))


def test_expression_in_group_by():
    column = pl.col("y").regr.rolling_ols(["a", "b"], window_size=9).residuals()
    found = DATA.group_by("g").agg("t", column).explode("t", "residual", empty_as_null=False)
    expected = rolling(9).fit(DATA, by="g").residuals().select("g", "t", "residual")
    assert_same(found.sort("t"), expected.sort("t"))


def test_selector_skips_the_keys_of_over():
    frame = DATA.select("g", "a", "b", "y")
    column = pl.col("y").regr.expanding_ols(pl.all()).predict().over("g")
    assert_same(frame.with_columns(column), expanding().fit(frame, by="g").predict())


def test_lazy_fit_reads_nothing_until_collected():
    reads = []
    source = pl.defer(lambda: reads.append(1) or DATA, schema=DATA.schema)
    fit = rolling(10, order_by="t").fit(source, by="g")
    results = [fit.coefficients(), fit.metrics(), fit.inference(), fit.augment(), fit.score()]
    for result in results:
        result.collect_schema()
    assert "LazyWindowFit" in repr(fit) and not reads
    assert_same(results[3].collect(), rolling(10, order_by="t").fit(DATA, by="g").augment())
    assert reads == [1]
    assert_same(fit.collect().score(), results[4].collect())


@pytest.mark.parametrize(
    "then",
    [
        lambda frame: frame.filter(pl.col("a") > 0),
        lambda frame: frame.filter(pl.col("residual") > 0).head(4),
        lambda frame: frame.head(30).filter(pl.col("a") > 0),
        lambda frame: frame.select("residual"),
        lambda frame: frame.select(pl.len()),
        lambda frame: frame.regr.ewm_ols("residual", "c", half_life=9).predict(name="again"),
    ],
)
def test_pushdown_does_not_change_the_windows(then):
    case = rolling(10, ("a", pl.col("b").shift()), order_by="t", min_samples=6)
    data = DATA.sort("t")
    lazy, eager = (then(case.fit(frame, by="g").augment()) for frame in (data.lazy(), data))
    assert_same(lazy.collect(), eager)


def test_infinite_values_warn_once(interface):
    frame = DATA.with_columns(DATA["a"].clone().scatter(50, np.inf))
    with pytest.warns(regr.FitWarning, match="10 of 120 windows are non_finite") as caught:
        metrics = rolling(10).run(interface, frame, "metrics")
    assert len(caught) == 1
    assert metrics["status"][49:61].to_list() == ["ok", *["non_finite"] * 10, "ok"]
    assert metrics["r2"][50:60].null_count() == 10


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        (rolling(0), ValueError, "`window_size` must be at least 1"),
        (rolling(2.5), TypeError, "`window_size` must be a whole number"),
        (rolling("soon"), ValueError, "`window_size` must be a duration"),
        (rolling("0d"), ValueError, "positive duration"),
        (rolling("3d"), ValueError, "`order_by` must name"),
        (rolling("3d", order_by="t"), TypeError, "column 't' in `order_by` is Int64.*'30i'"),
        (rolling("3i", order_by="a"), TypeError, "needs integers"),
        (rolling(5, min_samples=6), ValueError, "`min_samples` must be at most"),
        (rolling(5, order_by="tt"), pl.exceptions.ColumnNotFoundError, "`order_by`"),
        (ewm(0), ValueError, "`half_life`"),
        (expanding(alpha=-1), ValueError, "`alpha`"),
        (expanding(weights="a"), ValueError, "weights cannot be negative"),
        (expanding((regr.spline("a", df=4),)), ValueError, "look ahead.*`knots=`"),
        (expanding((regr.poly(regr.scale("a"), 2),)), ValueError, "look ahead"),
        (expanding((regr.wavelet("a", "haar", 2),)), ValueError, "look ahead"),
        (expanding((regr.categorical("label"),)), ValueError, "look ahead.*levels="),
        (expanding((pl.col("a") - pl.col("a").mean(),)), ValueError, "look ahead"),
        (expanding((regr.scale("a").struct["a"] * 2,)), ValueError, "look ahead"),
        (expanding((regr.fourier("a", 1, 101),)), ValueError, "at most 200"),
    ],
)
def test_refusals(case, error, message):
    with pytest.raises(error, match=message):
        case.fit(DATA)


def test_refusals_of_verbs():
    fit = expanding().fit(DATA.lazy())
    with pytest.raises(ValueError, match="`horizon` must be at least 0"):
        fit.predict(horizon=-1)
    with pytest.raises(ValueError, match="`horizon` is the duration '1d'"):
        fit.score(horizon="1d")
    with pytest.raises(ValueError, match=r"already has a column 'a'.*`name=`"):
        fit.predict(name="a")
    with pytest.raises(ValueError, match="fit with an `order_by`"):
        fit.predict(DATA)
    with pytest.raises(TypeError, match="was Int64 when fitted"):
        expanding(order_by="t").fit(DATA).predict(DATA.cast({"t": pl.Float64}))
    with pytest.raises(TypeError, match=r"`inference\(\)` does not apply"):
        expanding(alpha=1).fit(DATA).inference()
    with pytest.raises(TypeError, match="`by` is for frames"):
        pl.col("y").regr.expanding_ols("a", by="g")
