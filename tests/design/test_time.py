"""Time means what the user meant."""

from datetime import date, datetime, timedelta
from functools import reduce

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import polars_regr as regr
from tests.support import INTERFACES, assert_same, numbers, run

HOURS = pl.datetime_range(
    datetime(2024, 3, 5), datetime(2024, 3, 15), "1h", time_zone="America/New_York", eager=True
)
LOCAL = pl.DataFrame({"t": HOURS, "y": 10 * np.sin(HOURS.dt.hour().to_numpy() * np.pi / 12)})
UTC = LOCAL.with_columns(pl.col("t").dt.convert_time_zone("UTC"))
STARTS = pl.date_range(date(2015, 1, 1), date(2020, 12, 1), "1mo", eager=True)
MONTHS = {
    "starts": STARTS,
    "ends": STARTS.dt.month_end(),
    "twentieths": STARTS.dt.offset_by("19d"),
    "last working days": STARTS.dt.month_end().dt.add_business_days(0, roll="backward"),
    "zoned": STARTS.cast(pl.Datetime).dt.replace_time_zone("Asia/Tokyo"),
}


def daily(rows):
    return rows.regr.ols("y", regr.fourier("t", "1d"))


def test_waves_keep_the_fitted_zone(tmp_path):
    daily(LOCAL).save(tmp_path / "fit")
    for fit in (daily(LOCAL), regr.load(tmp_path / "fit"), daily(LOCAL[:99]).update(UTC[99:])):
        assert fit.score(UTC)["rmse"][0] < 1e-12
    with pytest.raises(ValueError, match=r"America/New_York.*UTC.*convert_time_zone"):
        regr.merge([daily(LOCAL), daily(UTC)])


@pytest.mark.parametrize("feature", ["t", regr.fourier("t", "1d")])
def test_zoned_against_naive_is_refused(feature):
    naive = LOCAL.with_columns(pl.col("t").dt.replace_time_zone(None))
    for fitted, new in ((LOCAL, naive), (naive, LOCAL)):
        fit = fitted.regr.ols("y", feature)
        for verb in (fit.predict, fit.update):
            with pytest.raises(TypeError, match="time_zone=None"):
                verb(new)
        with pytest.raises(ValueError, match=r"differs|clock"):
            regr.merge([fit, new.regr.ols("y", feature)])


def test_a_bare_period_is_refused():
    with pytest.raises(TypeError, match=r"bare number 24.*'24h'"):
        LOCAL.regr.ols("y", regr.fourier("t", 24))


@pytest.mark.parametrize("interface", INTERFACES)
def test_yearly_rows_show_no_season(interface):
    years = [date(year, 1, 1) for year in range(2000, 2008)]
    data = pl.DataFrame({"t": [*years, date(2008, 7, 1), date(2008, 1, 1)]})
    data = data.with_columns(y=pl.Series([3.0, 1, 4, 1, 5, 9, 2, 7, None, None]))
    with pytest.warns(regr.FitWarning, match="rank_deficient|null for 1 row"):
        found = run(interface, data, "ols", "y", [regr.fourier("t", "1y")], "predict")
    assert found["prediction"][-2:].to_list() == [None, pytest.approx(4)]


@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
@pytest.mark.parametrize("name", MONTHS)
def test_monthly_rows_show_twelve_months(name, tmp_path):
    data = pl.DataFrame({"t": MONTHS[name], "y": np.random.default_rng(0).normal(size=72)})

    def make(rows):
        return rows.regr.ols("y", regr.fourier("t", "1y", 6))

    make(data[:36]).save(tmp_path / "fit")
    first = regr.load(tmp_path / "fit")
    means = data.select(pl.mean("y").over(pl.col("t").dt.month()))["y"]
    for fit in (make(data), first.update(data[36:]), regr.merge([first, make(data[36:])])):
        assert fit.metrics()["rank"][0] == 12
        assert_allclose(fit.predict(data)["prediction"], means, atol=1e-9)


@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
@pytest.mark.parametrize("name", ["starts", "last working days"])
@pytest.mark.parametrize(
    ("model", "right", "options"),
    [
        ("ols", "fourier(t, '1y', 6)", {}),
        ("ols", "c * fourier(t, '1y', 2) + poly(x, 2)", {}),
        ("ridge", "x * fourier(t, '1y', 6)", {"alpha": regr.cv(3, [1.0])}),
    ],
)
def test_files_of_one_month_pool_to_the_fit_of_all(name, model, right, options):
    rng, months = np.random.default_rng(0), MONTHS[name][:26]
    data = pl.DataFrame({"t": months.gather(np.arange(520) // 20), "g": np.arange(520) % 2})
    data = data.with_columns(
        x=rng.normal(size=520), y=rng.normal(size=520), c=rng.choice(["a", "b"], 520)
    ).filter((pl.col("g") == 0) | (pl.col("t") > months[2]))

    def make(rows):
        return getattr(rows.regr, model)(f"y ~ {right}", by="g", **options)

    files, wanted = data.partition_by("t"), make(data)
    fits = list(map(make, files))
    grown = reduce(regr.Fit.update, files[1:], fits[0])
    for fit in (regr.merge(fits), regr.merge([regr.merge(fits[:-1]), fits[-1]]), grown):
        assert_same(fit.coefficients(), wanted.coefficients(), 1e-8)
        assert_same(fit.metrics(), wanted.metrics(), 1e-8)


def test_daily_rows_cannot_join_a_monthly_reading():
    days = pl.date_range(date(2015, 1, 1), date(2017, 1, 1), eager=True)
    data = pl.DataFrame({"t": days, "y": np.sin(2 * np.pi * days.to_physical() / 365.2425)})
    first = data.filter(pl.col("t").dt.day() == 1)[:4].regr.ols("y ~ fourier(t, '1y')")
    with pytest.raises(ValueError, match="counted in whole months"):
        first.update(data)
    with pytest.raises(ValueError, match="counted in whole months"):
        regr.merge([first, data.regr.ols("y ~ fourier(t, '1y')")])
    wave, starts = regr.fourier("t", timedelta(days=365.25)), pl.col("t").dt.day() == 1
    found = data.filter(starts).regr.ols("y", wave).update(data.filter(~starts))
    assert_same(found.coefficients(), data.regr.ols("y", wave).coefficients())


@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_a_fit_that_grows_by_the_day_equals_that_of_all_its_rows():
    days = pl.date_range(date(2015, 1, 27), date(2015, 4, 1), eager=True)
    data = pl.DataFrame({"t": days, "y": np.random.default_rng(0).normal(size=len(days))})
    fit = data[:1].regr.ols("y ~ fourier(t, '1y')")
    for day in data[1:].iter_slices(1):
        fit = fit.update(day)
    assert_same(fit.predict(data), data.regr.ols("y ~ fourier(t, '1y')").predict(), 1e-7)


def test_each_group_has_its_own_spacing():
    days = pl.date_range(date(2015, 1, 1), date(2017, 1, 1), eager=True)
    exact = np.sin(2 * np.pi * days.to_physical().to_numpy() / 365.2425)
    monthly = np.sin(np.arange(72) * np.pi / 6)
    data = pl.DataFrame(
        {"g": [0] * len(days) + [1] * 72, "t": pl.concat([days, STARTS]), "y": [*exact, *monthly]}
    )
    fit = data.regr.ols("y", regr.fourier("t", "1y"), by="g")
    assert_allclose(numbers(fit.coefficients(), "g"), [0, 1, 0] * 2, atol=1e-12)


@pytest.mark.parametrize("unit", ["us", "ns"])
@pytest.mark.parametrize("interface", INTERFACES)
def test_a_line_through_close_timestamps(interface, unit):
    times = [datetime(2024, 5, 6, 7, 8, 9) + timedelta(microseconds=i) for i in range(100)]
    data = pl.DataFrame({"t": pl.Series(times).dt.cast_time_unit(unit), "y": np.arange(100.0)})
    assert_allclose(run(interface, data, "ols", "y", ["t"], "residuals")["residual"], 0, atol=1e-9)
    fit = data[:40].regr.ols("y", "t").update(data[40:])
    assert_allclose(fit.coefficients()["t"], 86_400e6, rtol=1e-12)
    assert_allclose(fit.residuals(data)["residual"], 0, atol=1e-9)
    moving = data.regr.rolling_ols("y", "t", window_size=10).residuals()["residual"]
    assert_allclose(moving[10:], 0, atol=1e-9)


@pytest.mark.parametrize("model", ["ols", "huber", "quantile", "rolling_ols"])
def test_a_datetime_still_counts_in_days_since_1970(model):
    days = LOCAL.with_columns(pl.col("t").dt.epoch("us") / 86_400e6)
    options = {"window_size": 50} if model == "rolling_ols" else {}
    found, wanted = (
        getattr(rows.with_columns(y=pl.col("y") + np.sqrt(np.arange(rows.height))).regr, model)(
            "y", "t", **options
        ).coefficients()
        for rows in (LOCAL, days)
    )
    assert_same(found.drop("t", strict=False), wanted.drop("t", strict=False), 1e-6)


def test_a_window_refuses_harmonics_that_its_rows_cannot_show():
    data = pl.DataFrame({"t": STARTS, "y": np.sin(np.arange(72) * np.pi / 6)})
    fit = data.regr.rolling_ols("y ~ fourier(t, '1y', 5)", window_size=36)
    assert_allclose(fit.residuals()["residual"][36:], 0, atol=0.01)
    with pytest.raises(ValueError, match="whole months apart"):
        data.regr.rolling_ols("y ~ fourier(t, '1y', 6)", window_size=36).residuals()


def test_an_expression_is_not_read_on_another_clock(tmp_path):
    hour = regr.categorical(pl.col("t").dt.hour())
    fit = LOCAL.regr.ols("y", hour)
    fit.save(tmp_path / "fit")
    loaded = regr.load(tmp_path / "fit", expressions=hour)
    assert_same(loaded.predict(LOCAL), fit.predict())
    for verb in (fit.predict, loaded.predict, loaded.update, fit.update(LOCAL).predict):
        with pytest.raises(TypeError, match=r"America/New_York.*convert_time_zone"):
            verb(UTC)
    assert_same(UTC.select(loaded.to_expr()), fit.predict().select("prediction"))
    with pytest.raises(ValueError, match="another zone"):
        regr.merge([loaded, UTC.regr.ols("y", hour)])


@pytest.mark.parametrize(
    ("model", "right", "options"),
    [
        ("ridge", "t", {"alpha": 1, "standardize": True}),
        ("lasso", "poly(t, 2)", {"alpha": 0.01, "standardize": True}),
        ("ridge", "scale(t)", {"alpha": 1}),
        ("ols", "spline(t, 4)", {}),
        ("ols", "wavelet(t, levels=2)", {}),
        ("ols", "0 + c + t", {}),
        ("ols", "t * c", {}),
        ("ols", "t | c", {}),
        ("kernel", "t", {}),
    ],
)
def test_close_timestamps_are_right_or_null(model, right, options):
    row = pl.int_range(400)
    steps = pl.select(g=row // 200, c=(row % 2).cast(pl.Boolean), y=(row % 200).sqrt())
    steps = steps.with_columns(c=pl.format("is {}", "c"), t=row % 200 * 100_000 ** pl.col("g"))
    times = steps.with_columns((pl.col("t") + 1_715_000_000_000_000).cast(pl.Datetime))
    wanted = getattr(steps.regr, model)(f"y ~ {right}", by="g", **options).predict()
    with pytest.warns(regr.FitWarning, match="1 of 2 groups is (imprecise|rank_deficient)"):
        fit = getattr(times.regr, model)(f"y ~ {right}", by="g", **options)
    if model != "lasso":  # whose penalty on a power depends on the origin
        assert_allclose(fit.predict()["prediction"][200:], wanted["prediction"][200:], rtol=1e-4)
