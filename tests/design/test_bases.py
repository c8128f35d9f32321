import copy
import pickle
import tracemalloc
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline, CubicSpline

import polars_regr as regr
from tests.support import assert_same, numbers, run, sample

KNOTS = [0.0, 0.2, 0.5, 0.6, 1.0]


def terms(frame, basis):
    return pl.DataFrame(frame).select(basis).to_series().struct.unnest()


@pytest.mark.parametrize(
    ("basis", "column", "names"),
    [
        (regr.poly("a", 3), "a_poly", ["a", "a^2", "a^3"]),
        (regr.poly(["a", "b"], 2), "a_b_poly", ["a", "b", "a^2", "a*b", "b^2"]),
        (regr.poly(regr.scale("b"), 2), "b_poly", ["b", "b^2"]),
        (pl.col("a").regr.poly(2).alias("z"), "z", ["z", "z^2"]),
        (regr.fourier("t", 7, 2), "t_fourier", ["t_sin1", "t_cos1", "t_sin2", "t_cos2"]),
        (pl.col("t").regr.fourier(7, name="week"), "week_fourier", ["week_sin1", "week_cos1"]),
        (pl.col("a").regr.spline(3), "a_spline", ["a_spline1", "a_spline2", "a_spline3"]),
        (
            regr.wavelet("a", levels=2),
            "a_wavelet",
            ["a_wavelet1_1", "a_wavelet2_1", "a_wavelet2_2"],
        ),
        (regr.categorical("g", [4, 0, 1, 2, 3]), "g_categorical", [f"g[{i}]" for i in range(4)]),
        (pl.col("b").regr.scale(), "b_scale", ["b"]),
        (regr.interact("a", regr.poly("b", 2)), "a_b_interact", ["a*b", "a*b^2"]),
    ],
)
def test_a_basis_is_a_feature_and_an_expression(basis, column, names):
    frame = sample()
    extended = frame.lazy().with_columns(basis).collect()
    assert extended.columns == [*frame.columns, column]
    expected = extended.regr.ols("y", column).coefficients()
    assert expected.columns == ["intercept", *names]
    for same in (basis, copy.deepcopy(basis), pickle.loads(pickle.dumps(basis))):
        assert_same(frame.regr.ols("y", same).coefficients(), expected, 1e-8)


def test_an_expression_learns_within_its_groups():
    frame = sample()
    found = terms(frame, regr.scale("b").over("g"))
    b = pl.col("b")
    assert_same(found, frame.select(((b - b.mean()) / b.std(ddof=0)).over("g")))


def test_poly_does_not_overflow():
    found = terms({"x": pl.Series([30, None], dtype=pl.Int8)}, regr.poly("x", 2))
    assert found.rows() == [(30, 900), (None, None)]


def test_poly_far_from_zero():
    year = np.arange(1990.0, 2030)
    y = np.polyval([1e-5, 0, -1e-2, 0.3, 0, 5, 1], year - 2010)
    fit = pl.DataFrame({"year": year, "y": y}).regr.ols("y", regr.poly("year", 6))
    assert_allclose(fit.predict()["prediction"], y, atol=1e-10)


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_fourier_of_dates_uses_the_wall_clock(unit):
    times = pl.datetime_range(datetime(2024, 3, 29, 4), datetime(2024, 4, 2), "5h", eager=True)
    days = times.dt.epoch("s").to_numpy() / 86400
    local = times.dt.cast_time_unit(unit).dt.replace_time_zone("Europe/Paris")
    for period, length in [("1d", 1), ("1y", 365.2425), (timedelta(hours=36), 1.5), ("1w", 7)]:
        angle = 2 * np.pi * days / length
        wanted = np.c_[np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle)]
        assert_allclose(terms({"t": local}, regr.fourier("t", period, 2)), wanted, atol=1e-9)
    dates = terms({"t": [date(1970, 1, 8), date(1970, 1, 2)]}, regr.fourier("t", "1w"))
    assert_allclose(dates["t_cos1"], [1, np.cos(2 * np.pi / 7)])


@pytest.mark.parametrize("wrap", [lambda basis: basis, lambda basis: regr.interact("b", basis)])
def test_a_wave_sampled_at_its_zeros_is_null(wrap):
    with pytest.warns(regr.FitWarning, match="t_sin6"):
        found = sample().regr.ols("y", wrap(regr.fourier("t", 12, 6))).coefficients()
    assert np.flatnonzero(np.isnan(numbers(found))).tolist() == [11]


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_b_splines_are_scipys(degree):
    x = np.r_[np.linspace(0, 1, 41)]
    padded = np.pad(KNOTS, degree, mode="edge")
    wanted = BSpline.design_matrix(x, padded, degree).toarray()[:, 1:]
    assert_allclose(
        terms({"x": x}, regr.spline("x", knots=KNOTS, degree=degree)), wanted, atol=1e-14
    )


@pytest.mark.parametrize("knots", [KNOTS, [0.0, 0.4, 1.0], [0.0, 1.0]])
def test_natural_splines_are_scipys(knots):
    curve = CubicSpline(knots, np.cos(7 * np.array(knots)), bc_type="natural")
    x = np.linspace(0, 1, 30)
    basis = regr.spline("x", knots=knots, natural=True, extrapolate="linear")
    fit = pl.DataFrame({"x": x, "y": curve(x)}).regr.ols("y", basis)
    found = fit.predict(pl.DataFrame({"x": [0.123, -2, 3]}))["prediction"]
    assert_allclose(found, [curve(0.123), curve(0) - 2 * curve(0, 1), curve(1) + 2 * curve(1, 1)])
    assert fit.coefficients().width == len(knots)


def test_spline_knots_are_quantiles():
    frame = sample()
    knots = np.quantile(frame["a"], np.linspace(0, 1, 6))
    assert_same(terms(frame, regr.spline("a", df=7)), terms(frame, regr.spline("a", knots=knots)))


def test_sampled_knots_ignore_order_and_batches(request):
    frame = sample(9000, 1)
    expected = frame.regr.ols("y", regr.spline("b")).coefficients()
    request.getfixturevalue("small_batches")
    assert_same(frame.sort("b").regr.ols("y", regr.spline("b")).coefficients(), expected)


def test_spline_extrapolation():
    frame, new = sample(), pl.DataFrame({"c": [1.0, 5.0]})
    fit = frame.regr.ols("y", regr.spline("c", knots=KNOTS, extrapolate="constant"))
    assert fit.predict(new)["prediction"].n_unique() == 1
    with pytest.warns(regr.FitWarning, match="1 row with"):
        found = frame.regr.ols("y", regr.spline("c", knots=KNOTS)).predict(new)
    assert found["prediction"].is_null().to_list() == [False, True]
    with pytest.warns(regr.FitWarning, match="rows outside a basis's range"):
        fit = frame.regr.ols("y", regr.spline("c", knots=[0, 0.5]))
    assert fit.metrics()["n_dropped"][0] == (frame["c"] > 0.5).sum()


@pytest.mark.parametrize("family", ["haar", "db2", "db6", "sym4"])
def test_wavelets_are_orthonormal(family):
    x = np.linspace(3, 8, 2**16)
    basis = np.c_[np.ones(len(x)), terms({"x": x}, regr.wavelet("x", family, 4)).to_numpy()]
    assert_allclose(basis.T @ basis / len(x), np.eye(16), atol=1e-3)


def test_wavelet_lasso_beats_smooth_bases_on_jumps_and_bursts():
    rng = np.random.default_rng(0)
    x = np.r_[0, 1, rng.random(3998)]
    burst = 2 * np.sin(200 * x) * np.exp(-(((x - 0.45) / 0.03) ** 2))
    truth = 4 * (x > 0.23) - 6 * (x > 0.61) + 2 * (x > 0.86) + burst
    frame = pl.DataFrame({"x": x, "y": truth + rng.normal(size=len(x))})

    def error(basis):
        fits = (frame.regr.lasso("y", basis, alpha=a, standardize=True) for a in (3e-3, 0.01, 0.02))
        return min(np.mean((fit.predict()["prediction"].to_numpy() - truth) ** 2) for fit in fits)

    smooth = error(regr.poly(2 * pl.col("x") - 1, 255)), error(regr.fourier("x", 1, 128))
    assert error(regr.wavelet("x", "db2", 8)) < 0.8 * min(smooth)


def test_categorical_agrees_with_dummies():
    frame = sample()
    dummies = frame.to_dummies("label").regr.ols("y", ["a", "label_south", "label_west"])
    for dtype in (pl.String, pl.Categorical, pl.Enum(["north", "south", "west"])):
        feature = regr.categorical("label") if dtype == pl.String else "label"
        fit = frame.cast({"label": dtype}).regr.ols("y", ["a", feature])
        assert fit.coefficients().columns == ["intercept", "a", "label[south]", "label[west]"]
        assert_allclose(numbers(fit.coefficients()), numbers(dummies.coefficients()))
        west = pl.col("label") == "west"
        found = fit.predict(frame.filter(west))["prediction"]
        assert_allclose(found, fit.predict().filter(west)["prediction"])
        with pytest.warns(regr.FitWarning, match="1 row with a level"):
            new = fit.predict(pl.DataFrame({"a": 1.0, "label": ["east", None, "north"]}))
        assert new["prediction"].is_null().to_list() == [True, True, False]


@pytest.mark.parametrize(("model", "options"), [("ols", {}), ("ridge", {"alpha": 5})])
@pytest.mark.filterwarnings("ignore:.*groups lack the baseline")
def test_each_group_has_the_levels_it_saw(model, options, interface):
    lacks = pl.col("label") == pl.col("g").replace_strict({0: "north", 1: "west"}, default="")
    frame, features = sample().filter(~lacks), ["a", regr.categorical("label")]
    grouped = run(interface, frame, model, "y", features, "predict", by="g", **options)
    for (key,), part in frame.group_by("g"):
        assert_same(
            grouped.filter(g=key), run("eager", part, model, "y", features, "predict", **options)
        )


def test_lazy_columns_need_known_levels():
    fit = sample().lazy().regr.ols("y", regr.categorical("label"))
    with pytest.raises(ValueError, match=r"Enum.*levels="):
        fit.coefficients()
    assert fit.collect().coefficients().width == 3


def test_oversized_designs_are_refused_at_once():
    frame = pl.DataFrame({"id": np.arange(1_000_000), "y": 1.0})
    for basis in (regr.categorical("id"), regr.wavelet("id", levels=40), regr.poly("id", 10**7)):
        with pytest.raises(ValueError, match=r"'id'.*at most 2,000"):
            frame.regr.ols("y", basis)


def test_array_features():
    frame = sample().with_columns(v=pl.concat_arr("a", "b"))
    found = frame.lazy().regr.ols("y", "v").coefficients().collect()
    assert found.columns == ["intercept", "v_0", "v_1"]
    assert_allclose(numbers(found), numbers(frame.regr.ols("y", ["a", "b"]).coefficients()))


def test_one_large_group_does_not_widen_the_others_samples():
    rng = np.random.default_rng(0)
    g = np.r_[np.zeros(5000, int), np.repeat(np.arange(1, 5001), 6)]
    frame = pl.DataFrame({"g": g, "x": rng.normal(size=len(g)), "y": rng.normal(size=len(g))})
    tracemalloc.start()
    fit = frame.regr.ols("y", regr.spline("x", df=4), by="g")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    for key in (0, 77):
        alone = frame.filter(g=key).regr.ols("y", regr.spline("x", df=4))
        assert_same(fit.coefficients().filter(g=key).drop("g"), alone.coefficients(), 1e-7)
