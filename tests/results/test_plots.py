"""What the charts hold, checked against the verbs, and that Vega can draw them."""

import subprocess
import sys
from datetime import date, datetime, timedelta
from html import unescape

import numpy as np
import polars as pl
import pytest
from scipy import stats

import polars_regr as regr
from polars_regr.report.plots.facets import Facets
from polars_regr.report.plots.sampling import Sampler
from polars_regr.results.verb import Verb
from tests.cases import CASES
from tests.support import sample

alt = pytest.importorskip("altair")
vl_convert = pytest.importorskip("vl_convert")

DATA = sample()
close = np.testing.assert_allclose


@pytest.fixture(autouse=True)
def validate_only_when_drawn():
    with alt.utils.schemapi.debug_mode(False):
        yield


def rows(chart, **wanted):
    data = chart.data if isinstance(chart.data, pl.DataFrame) else chart.data["values"]
    return pl.DataFrame(data, infer_schema_length=None).filter(True, **wanted)


def notes(chart):
    return " ".join(chart.title["subtitle"]).lower()


def drawn(chart):
    """The text of the chart as Vega draws it."""
    svg = vl_convert.vegalite_to_svg(chart.to_json())
    assert "role-mark" in svg and "NaN" not in svg
    return unescape(svg).replace("\u2060", "")


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_model_has_the_charts_of_its_verbs(case):
    fit = case.fit(DATA, by="g")
    known = fit.augment().filter(g=3)
    if not fit._plan.model.predicts_shares:
        close(rows(fit.plot.residuals(groups=3))["y"], known["residual"], atol=1e-7)
    close(rows(fit.plot.fit(x="t", groups=3), part="fit")["y"], known["prediction"], atol=1e-7)
    assert rows(fit.plot.qq(groups=3)).height == known.height
    for verb in ("coefficients", "path", "history"):
        if any(each.name == verb and each.applies(fit._plan.model) for each in Verb.table):
            assert rows(getattr(fit.plot, verb)(groups=[3, 1]))["y"].count() > 1
        else:
            with pytest.raises(TypeError, match=f"`{verb}\\(\\)` does not apply"):
                getattr(fit.plot, verb)()


@pytest.mark.parametrize("interval", ["confidence", "prediction"])
def test_the_curve_and_band_are_the_predictions(interval):
    fit = DATA.regr.ols("y", regr.spline("a", df=5), by="g")
    chart = fit.plot.fit(interval=interval, level=0.8)
    curve = rows(chart, part="fit", panel="g = 2")
    known = fit.predict(curve.select(a="x", g=2), interval=interval, level=0.8)
    close(curve.select("y", "low", "high"), known.drop("a", "g"))
    own = DATA.filter(g=2)["a"]
    assert (curve["x"].min(), curve["x"].max()) == (own.min(), own.max())
    assert f"80% {interval} interval" in drawn(chart)


def test_the_axis_is_a_named_feature_or_its_column():
    fit = DATA.regr.ols(pl.col("w").log(), pl.col("c").log().alias("log_c"))
    intercept, slope = fit.coefficients().row(0)
    curve = rows(chart := fit.plot.fit(), part="fit")
    close(curve["y"], intercept + slope * curve["x"])
    assert "log(w)" in drawn(chart)
    curve = rows(fit.plot.fit(x="c"), part="fit")
    close(curve["y"], intercept + slope * curve["x"].log())


def test_several_features_are_drawn_against_the_prediction():
    fit = DATA.regr.ols("y", ["a", "b"])
    close(rows(fit.plot.fit(), part="data").select("x", "y"), fit.predict()["prediction", "y"])


OUTCOMES = DATA.with_columns(y=pl.col("y") + 4 * (pl.col("t") % 5) > 10)


@pytest.mark.parametrize("own_rows", [True, False])
def test_a_binomial_fit_is_drawn_as_rates_of_all_rows(own_rows):
    frame = OUTCOMES.with_columns(w=pl.col("t") % 3 + 1)
    fit = frame.regr.glm("y", ["a", "b"], family="binomial", weights="w")
    chart = fit.plot.fit(None if own_rows else frame.lazy(), level=0.9, max_points=10)
    known = fit.predict().sort("prediction").iter_slices(40)
    for point, part in zip(rows(chart).iter_rows(named=True), known, strict=True):
        test = stats.binomtest(part.filter("y")["w"].sum(), part["w"].sum())
        expected = np.average(part["prediction"], weights=part["w"])
        limits = test.proportion_ci(0.9, "wilson")
        shown = [point[name] for name in ("x", "y", "low", "high")]
        close(shown, [expected, test.statistic, *limits], atol=1e-9)
    assert ">observed rate<" in drawn(chart) and "random" not in notes(chart)


@pytest.mark.parametrize("x", [None, "t", "label"])
def test_binomial_residuals_are_binned(x):
    frame = OUTCOMES.with_columns(w=pl.col("t") % 3 + 1)
    fit = frame.regr.glm("y", ["a", "b"], family="binomial", weights="w")
    chart, known = fit.plot.residuals(x=x, max_points=10), fit.augment().sort(x or "prediction")
    parts = known.partition_by(x) if x == "label" else known.iter_slices(40)
    for point, part in zip(rows(chart).iter_rows(named=True), parts, strict=True):
        p, w = part["prediction"], part["w"]
        margin = 1.96 * np.sqrt((w * p * (1 - p)).sum()) / w.sum()
        close([point["y"], point["high"]], [np.average(part["residual"], weights=w), margin])
    assert ">mean residual<" in drawn(chart)


def test_bins_of_many_batches_hold_every_row_once():
    frame = sample(200_000).sort("c").with_columns(y=pl.col("y") > 0, c=pl.col("c") + 1e9)
    fit = frame.regr.glm("y", ["a", "b"], family="binomial")
    known = [part.mean() for part in fit.residuals()["residual"].to_frame().iter_slices(10_000)]
    close(rows(fit.plot.residuals(x="c"))["y"], pl.concat(known)["residual"], atol=1e-3)


def test_rates_keep_panels_and_equal_predictions_apart():
    frame = OUTCOMES.with_columns(a=pl.col("a") > 0, b=pl.col("t") % 2, c=pl.col("c") > 0.5)
    fit = frame.regr.glm("y", ["a", "b", "c"], family="binomial", by="label", alpha=0.01)
    points = rows(fit.plot.fit(frame.filter(b=0, c=True), interval=None), panel="west")
    own = fit.predict(frame.filter(b=0, c=True, label="west")).group_by("prediction")
    close(points.select("x", "y"), own.agg(pl.mean("y")).sort("prediction"))
    with pytest.raises(ValueError, match="choose an `x`"):
        fit.plot.fit(frame.drop("y"))


def test_labels_get_a_curve_or_a_place_each():
    fit = DATA.regr.ols("y", ["a", regr.categorical("label")])
    curve = rows(fit.plot.fit(), part="fit")
    close(curve["y"], fit.predict(curve.select(a="x", label="colour"))["prediction"])
    assert set(curve["colour"]) == set(DATA["label"])
    chart = DATA.regr.ols("y", regr.categorical("label")).plot.fit()
    means = DATA.group_by("label").agg(pl.mean("y")).sort("label")
    close(rows(chart, part="fit").sort("x")["y"], means["y"])
    assert ">south<" in drawn(chart)


@pytest.mark.parametrize(
    "x",
    [
        pl.lit(date(2020, 1, 1)) + pl.duration(days="t"),
        (datetime(2020, 1, 1) + pl.duration(hours="t")).dt.cast_time_unit("ns"),
        (datetime(2020, 1, 1) + pl.duration(hours="t")).dt.replace_time_zone("Asia/Tokyo"),
        pl.duration(hours="t"),
        pl.time(pl.col("t") // 60, pl.col("t") % 60),
        pl.col("t").cast(pl.UInt16),
        (pl.col("t") / 7).cast(pl.Float32),
        (pl.col("t") / 7).cast(pl.Decimal(10, 2)),
    ],
    ids=["date", "nanoseconds", "zoned", "duration", "time", "whole", "single", "decimal"],
)
def test_a_curve_spans_any_quantity(x):
    fit = DATA.with_columns(x=x).regr.ols(pl.col("t").alias("y"), regr.spline("x", df=4))
    curve, points = (rows(fit.plot.fit(), part=part).sort("x") for part in ("fit", "data"))
    close(curve["x"][[0, -1]], points["x"][[0, -1]])
    close(curve["y"], np.interp(curve["x"], points["x"], points["y"]), atol=0.1)


def test_rows_without_a_target_extend_the_curve():
    past = pl.DataFrame({"day": pl.date_range(date(2020, 1, 1), date(2020, 4, 9), eager=True)})
    past = past.with_columns(y=DATA["y"].head(100))
    both = pl.concat([past, pl.DataFrame({"day": [date(2020, 6, 1)]})], how="diagonal")
    chart = both.regr.ols("y", "day", weights=pl.col("y").abs()).plot.fit(max_points=10)
    last = timedelta(milliseconds=rows(chart, part="fit")["x"].max())
    assert date(1970, 1, 1) + last == date(2020, 6, 1)
    assert "a random 10 of 100 points" in notes(chart)
    assert ">March<" in drawn(chart) or ">May<" in drawn(chart)


def test_new_data_needs_no_target():
    ahead = pl.DataFrame({"a": [0.0, 9.0], "b": 1.0})
    chart = DATA.regr.ols("y", "a").plot.fit(ahead)
    assert set(rows(chart)["part"]) == {"fit"} and rows(chart)["x"].max() == 9
    with pytest.raises(ValueError, match="choose an `x`"):
        DATA.regr.ols("y", ["a", "b"]).plot.fit(ahead)


def test_coefficients_are_those_of_inference():
    fit = DATA.regr.ols(["y", "w"], ["a", "b"], by="g", cov="hc1")
    chart = fit.plot.coefficients(groups=[4, 0], level=0.9, terms=["b", "a"])
    known = fit.inference(0.9).filter(g=0, target="w", term="b")
    shown = rows(chart, y="g = 0", colour="w", panel="b").select("x", "low", "high")
    close(shown, known.select("estimate", "conf_low", "conf_high"))
    assert rows(chart).height == 8 and "90% confidence" in drawn(chart)


def order_of_rows(chart):
    spec = chart.to_dict()
    return spec.get("spec", spec)["layer"][-1]["encoding"]["y"]["scale"]["domain"]


def test_coefficients_are_sorted_by_estimate_and_dozens_of_groups_all_show():
    fit = sample(12_000, groups=60).regr.ols("y", ["b", "a"], by="g")
    known = fit.coefficients()
    for sort, term in [(True, "b"), ("a", "a")]:
        expected = [f"g = {g}" for g in known.sort(term, descending=True)["g"]]
        assert order_of_rows(chart := fit.plot.coefficients(sort=sort)) == expected
    assert all(f">{label}<" in text for text in [drawn(chart)] for label in expected)
    alone = DATA.regr.ols("y", ["b", "c", "a"]).plot.coefficients(sort=True)
    assert order_of_rows(alone) == ["a", "c", "b"]
    with pytest.raises(ValueError, match="`sort` must be among"):
        fit.plot.coefficients(sort="z")


@pytest.mark.parametrize("groups", [None, 9])
def test_a_mixed_fit_shows_where_each_group_was_pulled_from_and_to(groups):
    wild = DATA.head(2).with_columns(g=pl.lit(9, pl.Int64), a=pl.Series([0.0, 1e-3]))
    frame = pl.concat([DATA, wild])
    fit = frame.regr.mixed("y", "a", by="g")
    chart = fit.plot.coefficients(groups=groups, terms="a")
    shown, last = rows(chart), slice(0 if groups is None else -1, None)
    close(shown["x"], fit.coefficients()["a"][last])
    close(shown["alone"], frame.regr.ols("y", "a", by="g").coefficients()["a"][last])
    close(shown["mean"], fit.population()["estimate"][1])
    assert shown["ring"].null_count() == 1 and "1 of the rings" in drawn(chart)
    assert rows(fit.plot.fit(groups=9), part="fit")["low"].count()


def test_coefficient_charts_spell_out_what_was_fitted():
    fit = DATA.regr.ols([pl.col("w").log(), "y"], pl.col("c").log(), by=pl.col("g").abs())
    shown = rows(fit.plot.coefficients(terms=["c", "intercept"]))
    assert shown.select("panel", "y", "colour").row(0) == ("log(c)", "abs(g) = 0", "log(w)")


def test_only_the_largest_of_many_terms_are_shown():
    fit = DATA.regr.ridge("y", regr.fourier("t", 400, 30), alpha=1.0)
    chart, sizes = fit.plot.coefficients(), np.abs(fit.coefficients().row(0)[1:])
    close(rows(chart)["x"].abs().sort(), np.sort(sizes)[-40:])
    assert "the 40 largest of 60 terms" in notes(chart)


def test_paths_are_those_of_the_verb():
    fit = DATA.regr.lasso("y", ["a", "b"], alpha="cv", by="g")
    known, chart = fit.path().filter(g=1), fit.plot.path(groups=[3, 1])
    close(rows(chart, panel="g = 1", colour="b").select("x", "y"), known.select("alpha", "b"))
    close(rows(chart, panel="g = 1", part="alpha")["x"], fit.metrics().filter(g=1)["alpha"])
    close(rows(fit.plot.path("cv_error", groups=1), part="path")["y"], known["cv_error"])
    assert ">alpha<" in drawn(chart)


@pytest.mark.parametrize("batch_size", [None, 8])
def test_histories_are_those_of_the_verb(batch_size):
    options = {"step_size": 0.01, "tol": None, "max_iter": 30, "batch_size": batch_size}
    fit = DATA.regr.gradient_descent("y", ["a", "b"], by="g", **options)
    known = fit.history().filter(g=2)
    close(rows(fit.plot.history(groups=[4, 2]), panel="g = 2")["y"], known["loss"])
    close(rows(fit.plot.history("coefficients", groups=2), colour="a")["y"], known["a"])


def test_a_diverging_descent_has_a_history():
    with pytest.warns(regr.FitWarning):
        fit = DATA.regr.gradient_descent("y", "b", by="g", step_size=1.0)
    loss = rows(chart := fit.plot.history(), panel="g = 0")["y"].drop_nulls()
    assert loss[-1] > loss[0] and "loss" in drawn(chart)


@pytest.mark.parametrize("model", ["rolling_ols", "ewm_ols", "expanding_ols"])
def test_windows_are_those_of_the_verb(model):
    options = {"rolling_ols": {"window_size": 20}, "ewm_ols": {"half_life": 9}}.get(model, {})
    fit = getattr(DATA.regr, model)("y", ["a", "b"], by="g", order_by="t", **options)
    chart = fit.plot.coefficients(groups=[4, 2], max_points=120)
    known = fit.coefficients().select("t", known=pl.col("coefficients").struct.field("a"))
    line = rows(chart, panel="a", colour="g = 2").join(
        known.cast(pl.Float64), left_on="x", right_on="t"
    )
    assert 12 <= line.height <= 20 and line["x"].max() == DATA.filter(g=2)["t"].max()
    close(line["y"], line["known"])
    assert "40 evenly spaced" in drawn(chart)
    errors = fit.residuals(horizon=2).filter(g=2).drop_nulls().select("t", "residual")
    close(rows(fit.plot.residuals(groups=2, horizon=2)).select("x", "y"), errors)


def test_wide_first_intervals_do_not_flatten_the_windows():
    fit = DATA.regr.expanding_ols("y", "a")
    known = fit.inference()["inference"].struct["conf_high"].struct["a"].drop_nulls()
    line = rows(chart := fit.plot.coefficients(), panel="a")
    assert line["high"].max() < line["y"].max() + 3 < known.max() and "cut off" in notes(chart)
    close(line["high"][20:], known[20:])


def test_quantiles_are_of_the_standardised_residuals():
    fit = DATA.regr.ols("y", ["a", "b"], weights="w")
    points = rows(fit.plot.qq())
    close(points["y"], fit.augment(diagnostics=True)["std_residual"].sort())
    close(points["x"], stats.norm.ppf((np.arange(400) + 0.5) / 400))


def test_a_sample_keeps_the_outliers_at_their_true_ranks():
    frame = sample(50_000).with_columns(pl.col("y") + 100 * (pl.col("t") == 7))
    fit = frame.regr.lasso("y", ["a", "b"], alpha=0.01)
    residuals, points = fit.residuals()["residual"].sort(), rows(chart := fit.plot.qq())
    close(points["y"][-25:], residuals[-25:])
    close(points["x"][:25], stats.norm.ppf((np.arange(25) + 0.5) / 50_000))
    close(np.searchsorted(residuals, points["y"]) / 50_000, stats.norm.cdf(points["x"]), atol=0.03)
    assert "the 50 most extreme" in notes(chart) and "of 50,000 points" in notes(chart)
    assert rows(fit.plot.residuals())["y"].max() == pytest.approx(residuals.max())


def test_a_sample_is_unbiased_on_data_made_with_the_same_seed():
    frame = pl.DataFrame({"x": np.random.default_rng(0).random(20_000)}).with_columns(y="x")
    points = rows(frame.regr.ols("y", "x").plot.fit(seed=0), part="data")
    assert stats.kstest(points["x"], "uniform").pvalue > 0.01


def test_a_sample_does_not_depend_on_the_batches():
    frame, found = sample(1000), []
    for size in (1000, 37):
        sampler = Sampler(Facets(np.arange(5), [0, 1], [], [], [], 1, 1500), extremes=2)
        for part in frame.sort("g").iter_slices(size):
            for i, target in enumerate("yw"):
                sampler.offer(i, part, part["g"].to_numpy(), part[target].to_numpy())
        found.append(sampler.sample().rows)
    assert found[0].equals(found[1]) and 1490 < found[0].height <= 1540


def test_small_panels_leave_their_share_to_large_ones():
    frame = DATA.with_columns(g=pl.col("t") < 20, w=pl.when(pl.col("t") % 4 == 0).then("w"))
    plot = frame.regr.ols(["y", "w"], ["a", "b"], by="g").plot
    for chart in (plot.residuals(max_points=500), plot.qq(max_points=500)):
        assert rows(chart).height == 500 and "random" not in notes(chart)
    points = rows(plot.fit(max_points=300), part="data")
    assert points["panel"].value_counts()["count"].sort().to_list() == [5, 20, 95, 180]
    windows = frame.regr.expanding_ols("y", "a", by="g").plot.coefficients(max_points=800)
    assert "evenly" not in notes(windows)


def test_a_sample_of_rows_without_a_target_is_stated():
    chart = DATA.regr.ols("y", ["a", "b"]).plot.fit(DATA.drop("y"), x="t", max_points=50)
    assert "a random 50 of 400 points" in notes(chart)


def test_a_collected_lazy_fit_draws_the_same_sample():
    frame = sample(60_000, groups=300)
    eager = frame.regr.ols("y", "a", by="g").plot
    lazy = frame.lazy().regr.ols("y", "a", by="g")
    for name in ("fit", "residuals"):
        ours, theirs = (getattr(p, name)(max_points=240) for p in (eager, lazy.collect().plot))
        close(rows(ours).select("x", "y"), rows(theirs).select("x", "y"), atol=1e-9)
        assert "a random 12 of 300 groups" in notes(theirs)
    assert set(rows(eager.fit(seed=1))["panel"]) != set(rows(eager.fit())["panel"])
    with pytest.raises(AttributeError, match=r"collect\(\).plot"):
        lazy.plot  # noqa: B018


def test_new_data_brings_its_own_groups():
    frame = sample(5000, groups=200)
    chart = frame.regr.ols("y", [], by="g").plot.residuals(frame.filter(g=150))
    assert rows(chart).height == frame.filter(g=150).height
    assert chart.title["text"].endswith("g = 150")


def test_a_fast_cycle_keeps_its_height_in_small_panels():
    frame = pl.DataFrame({"t": np.tile(np.arange(1162), 12), "g": np.arange(12).repeat(1162)})
    frame = frame.with_columns(y=(pl.col("t") * 2 * np.pi / 7).sin())
    curves = rows(frame.regr.ols("y", regr.fourier("t", 7), by="g").plot.fit(), part="fit")
    stretches = curves.group_by("panel", pl.col("x") // 83).agg(pl.max("y") - pl.min("y"))
    assert stretches["y"].min() > 1.9 and curves.height < 2100


def test_ways_to_pick_groups():
    plot = DATA.regr.ols("y", "a", by=["label", (pl.col("g") > 2).alias("high")]).plot
    for groups in [
        [("west", False), ("west", True)],
        pl.col("label") == "west",
        {"label": "west", "high": [False, True]},
        pl.DataFrame({"high": [False, True], "label": "west"}),
    ]:
        points = rows(plot.fit(groups=groups), part="data")
        assert set(points["panel"]) == {"west, high = false", "west, high = true"}
        assert points.height == DATA.filter(label="west").height


def test_unusable_rows_and_groups_are_left_out():
    frame = DATA.with_columns(
        a=pl.when(pl.col("g") > 0, pl.col("t") > 9).then("a"),
        w=pl.when(pl.col("t") < 395).then(pl.col("w") * (pl.col("t") < 390)),
    )
    with pytest.warns(regr.FitWarning):
        fit = frame.regr.ols("y", "a", by="g", weights="w")
    used = fit.metrics()["n_obs"].sum()
    assert rows(fit.plot.fit(), part="data").height == rows(fit.plot.qq()).height == used
    assert rows(fit.plot.residuals()).height == used
    assert "1 group without a fit left out" in notes(fit.plot.residuals())


AWKWARD = ["a.b[0]:Q", 'it\'s "so"\\', "</script><b>&", "constructor", "^.*$", "term"]


def test_names_and_labels_stay_text():
    x, y, key, label, pattern, term = AWKWARD
    names = pl.col("g").replace_strict(dict(enumerate(AWKWARD[:5])))
    frame = DATA.with_columns(g=names, label=names.reverse())
    frame = frame.rename({"a": x, "y": y, "g": key, "label": label, "b": pattern, "c": term})
    fit = frame.regr.ols(y, [x, regr.categorical(label)], by=key)
    for chart in (fit.plot.fit(), fit.plot.coefficients(), fit.plot.residuals(x=label)):
        text = drawn(chart)
        assert all(f">{name}<" in text for name in AWKWARD[:5])
        assert chart.to_html().count("</script") == DATA.regr.ols(
            "y", "a"
        ).plot.qq().to_html().count("</script")
    chart = frame.regr.lasso(y, [x, pattern, term], alpha=0.1).plot.path()
    assert all(f">{name}<" in drawn(chart) for name in (x, pattern, term))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"groups": 9}, ValueError, "9 in `groups` is not a group.*nearest are 4, 3, 2$"),
        ({"group": 1}, TypeError, "no option 'group'.*groups, target, seed, max_points"),
        ({"groups": "a"}, TypeError, "`groups` holds String"),
        ({"groups": []}, ValueError, "picks no group"),
        ({"groups": pl.col("a") > 0}, ValueError, "only the columns of `by`"),
        ({"target": "w"}, ValueError, "`target` must be among 'y'"),
        ({"x": "lable"}, pl.exceptions.ColumnNotFoundError, "did you mean 'label'"),
        ({"data": "a"}, TypeError, "`x='a'`"),
        ({"max_points": 0}, ValueError, "`max_points`"),
        ({"interval": "prediction"}, TypeError, "no standard errors"),
        ({"data": DATA.clear()}, ValueError, "nothing to plot"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        DATA.regr.lasso("y", "a", alpha=0.1, by="g").plot.fit(**options)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_an_unknown_key_is_answered_with_the_most_alike(dtype):
    frame = DATA.with_columns(pl.col("label").cast(dtype))
    with pytest.raises(ValueError, match="nearest are 'west', "):
        frame.regr.ols("y", "a", by="label").plot.fit(groups="East")
    with pytest.raises(ValueError, match=r"nearest are \('south', 2\), "):
        frame.regr.ols("y", "a", by=["label", "g"]).plot.qq(groups=("South", 2))


def test_the_accessor_names_its_charts():
    with pytest.raises(TypeError, match=r"`.plot.fit\(\)`.*`.plot.history\(\)`"):
        DATA.regr.ols("y", "a").plot()
    with pytest.raises(AttributeError, match=r"no 'path'.*`.plot.qq\(\)`$"):
        DATA.regr.expanding_ols("y", "a").plot.path()


def test_a_loaded_fit_needs_data_for_its_rows(tmp_path):
    DATA.regr.ols("y", "a", by="g").save(tmp_path / "fit.parquet")
    plot = regr.load(tmp_path / "fit.parquet").plot
    assert rows(plot.coefficients()).height == 10
    assert rows(plot.residuals(DATA.lazy())).height == 400
    with pytest.raises(ValueError, match="pass `data`"):
        plot.fit()


def test_altair_is_needed_only_to_draw(monkeypatch):
    program = "import sys, polars_regr; assert 'altair' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
    monkeypatch.setitem(sys.modules, "altair", None)
    with pytest.raises(ModuleNotFoundError, match=r"`plot` extra"):
        DATA.regr.ols("y", "a").plot.fit()
