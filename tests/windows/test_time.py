"""Order, calendars, and never looking ahead."""

from contextlib import nullcontext
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import polars_regr as regr
from tests.cases.windows import CASES, ewm, expanding, rolling, series
from tests.support import assert_same, sample

DATA = series()


@given(st.sampled_from(list(CASES)), st.integers(0, 10**6))
@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_later_and_tied_rows_never_change_a_forecast(name, seed):
    case, rng = CASES[name], np.random.default_rng(seed)
    order = case.options.get("order_by")
    time = DATA[order].to_physical().fill_null(-1).to_numpy() if order else np.arange(DATA.height)
    row = int(rng.integers(DATA.height))
    others = pl.Series((time >= time[row]) & (np.arange(DATA.height) != row))

    def spoilt(column, where):
        noise = rng.choice([1.0, 1e9, np.nan, np.inf], DATA.height) * rng.random(DATA.height)
        return pl.when(where).then(noise).otherwise(column).alias(column)

    changed = DATA.with_columns(
        *(spoilt(column, others) for column in "abcw"), spoilt("y", pl.Series(time >= time[row]))
    )
    kept = (time < time[row]) | (np.arange(DATA.height) == row)
    before, after = (case.fit(frame, by="g").predict().filter(kept) for frame in (DATA, changed))
    assert_same(after.select("prediction"), before.select("prediction"), 1e-9)


def stamps(dtype, n=1500):
    """Irregular, often tied times through month ends and both changes of the clocks."""
    rng = np.random.default_rng(0)
    days = rng.choice([*range(27, 34), *range(57, 61), *range(86, 93), *range(296, 303)], n)
    minutes = days * 1440 + rng.integers(0, 48, n) * 30
    utc = pl.Series(np.datetime64("2024-01-01", "us") + minutes * np.timedelta64(1, "m"))
    return sample(n).with_columns(at=utc.cast(dtype))


@pytest.mark.parametrize(
    "dtype", [pl.Date, pl.Datetime("ms"), pl.Datetime("ns", "Europe/London")], ids=str
)
@pytest.mark.parametrize("size", ["1d", "36h", "1w", "1mo", "1mo2d", "2q", timedelta(2)], ids=str)
def test_durations_are_those_of_polars(dtype, size):
    frame = stamps(dtype)
    mean = pl.col("y").rolling_mean_by("at", size)
    case = rolling(size, (), order_by="at", min_samples=1)
    for by, expected in ((None, mean), ("g", mean.over("g"))):
        found = case.run("eager", frame, "coefficients", by)["intercept"]
        assert_allclose(found, frame.select(expected)["y"], 1e-9, 1e-9)


def test_time_unit_and_its_range_do_not_matter():
    frame = series(groups=12, n=400).with_columns(day=pl.col("day").to_physical() * 300 - 20_000)
    frame = frame.cast({"day": pl.Date})
    for case in (rolling("9000d", order_by="day"), ewm("3000d", order_by="day")):
        expected = case.run("eager", frame, "predict", "g", horizon="1000d")["prediction"]
        for dtype in (pl.Datetime("ns"), pl.Duration("us")):
            days = pl.col("day") - pl.date(1970, 1, 1) if dtype == pl.Duration else pl.col("day")
            other = frame.with_columns(days.cast(dtype))
            found = case.run("eager", other, "predict", "g", horizon="1000d")["prediction"]
            assert_allclose(found, expected, 1e-9)


@pytest.mark.parametrize("size", ["400y", "1000y", "150000d", "300000y", "99999999y", "99999999d"])
@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ns"), pl.Datetime("us", "UTC")], ids=str)
def test_window_longer_than_the_range_of_the_times(size, dtype):
    frame = DATA.with_columns(pl.col("day").cast(dtype))
    found, expected = (rolling(s, order_by="day").fit(frame).predict() for s in (size, "5y"))
    assert_same(found, expected)


def test_anything_sortable_gives_an_order(interface):
    frame, t = sample(100), pl.col("t")
    expected = expanding(order_by="t").run("eager", frame, "predict")
    for order in (t / 7, t.cast(pl.String).str.zfill(3), [t // 10, t % 10], t.cast(pl.Int128)):
        assert_same(expanding(order_by=order).run(interface, frame, "predict"), expected)


@pytest.mark.parametrize("name", ["days", "ewm days", "index", "nearly collinear"])
@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_fitted_rows_given_as_data_get_the_same_forecasts(name):
    fit = CASES[name].fit(DATA, by="g")
    for horizon in (0, 1, "5i" if name == "index" else "5d"):
        expected = fit.augment(horizon=horizon)
        assert_same(fit.augment(DATA[::-3], horizon=horizon), expected[::-3], 1e-8)
        assert_same(fit.augment(DATA.lazy(), horizon=horizon).collect(), expected, 1e-8)
    used = DATA.filter(pl.col("w") > 0) if "weights" in CASES[name].options else DATA
    assert_same(fit.score(used).drop("n_dropped"), fit.score().drop("n_dropped"), 1e-8)


def test_new_rows_use_the_last_window_of_their_group():
    frame = sample().with_columns(pl.col("g").cast(pl.String))
    new = pl.DataFrame({"g": ["3", "new", "0"], "t": 999, "a": 1.0, "b": 2.0})
    last = frame.sort("t").group_by("g").tail(20).regr.ols("y", ["a", "b"], by="g")
    for source in (frame, frame.lazy()):
        with pytest.warns(regr.FitWarning, match="1 row in a group .* not seen .such as '?new"):
            found = rolling(20, order_by="t").fit(source, by="g").predict(new).lazy().collect()
        with pytest.warns(regr.FitWarning):
            assert_same(found, last.predict(new))
    assert rolling(20, order_by="t").fit(frame, by="g").predict(new.clear()).is_empty()
    with pytest.warns(regr.FitWarning):
        found = rolling(20, order_by="t").fit(frame.clear(), by="g").predict(new)
    assert found["prediction"].null_count() == 3


def test_calendar_horizon():
    days = pl.date_range(datetime(2024, 1, 1), datetime(2024, 4, 1), eager=True)
    frame = pl.DataFrame({"day": days, "y": days.dt.ordinal_day()})
    fit = rolling(1, (), order_by="day").fit(frame)
    expected = days.dt.offset_by("-1mo").dt.ordinal_day()
    assert_allclose(fit.predict(horizon="1mo")["prediction"][31:], expected[31:])


@pytest.mark.parametrize("by", [None, "g"])
def test_a_calendar_horizon_is_measured_from_each_row_alone(by):
    times = pl.datetime_range(datetime(2018, 2, 20), datetime(2018, 4, 3), "5h", eager=True)
    data = pl.DataFrame({"t": times}).with_columns(y=pl.int_range(pl.len()), g=0)
    data = pl.concat([data, data.with_columns(g=pl.lit(1))]) if by else data
    fit = data.regr.rolling_ols("y", [], window_size=1, order_by="t", by=by)
    earlier = times.search_sorted(data["t"].dt.offset_by("-1mo"), "right").to_numpy() - 1.0
    expected = np.where(earlier < 0, np.nan, earlier)
    assert_allclose(fit.predict(horizon="1mo")["prediction"], expected)
    assert_allclose(fit.predict(data.reverse(), horizon="1mo")["prediction"], expected[::-1])


BEYOND_INT64 = pl.col("t").cast(pl.UInt64) + pl.lit(2**63 - 20, pl.UInt64)


@pytest.mark.parametrize("time", [pl.col("t").cast(pl.Decimal(10, 2)), BEYOND_INT64])
def test_new_rows_are_placed_by_any_kind_of_number(time):
    data = sample(40).with_columns(t=39 - pl.int_range(40)).with_columns(time)
    fit = data.regr.rolling_ols("y", "a", window_size=5, order_by="t")
    for rows in (slice(3, 9), slice(25, 30), slice(10, 30, 3)):
        assert_same(fit.predict(data[rows]), fit.predict()[rows])


def test_lengths_are_refused_on_integers_beyond_int64():
    data = sample(40).with_columns(t=10 * pl.int_range(40)).with_columns(BEYOND_INT64)
    with pytest.raises(ValueError, match="`window_size` cannot be measured"):
        data.regr.rolling_ols("y", "a", window_size="30i", order_by="t").coefficients()
    with pytest.raises(ValueError, match="`half_life` cannot be measured"):
        data.regr.ewm_ols("y", "a", half_life="30i", order_by="t").coefficients()


def test_weights_may_not_look_ahead():
    weights = 1 / (pl.col("y") - pl.col("y").mean()) ** 2
    with pytest.raises(ValueError, match=r"weights.*look ahead"):
        sample(40).regr.expanding_ols("y", "a", weights=weights)


@pytest.mark.parametrize(
    ("feature", "refused"),
    [
        (pl.col("a").rank() / 2, True),
        (pl.col("a").rank().over("g"), True),
        (pl.col("a") - pl.col("a").mean().over("g"), True),
        (pl.col("a") / pl.col("a").first().over("g"), False),
        (pl.col("a").rank().over("g", "t"), False),
        (pl.col("a").mean().rolling("t", period="9i"), False),
        (pl.col("a").rolling_rank(3), False),
        (pl.concat_list("a", "b").list.eval(pl.element().rank()).list.first(), False),
    ],
)
def test_ranks_and_aggregates_of_a_whole_group_are_refused(feature, refused):
    with pytest.raises(ValueError, match="look ahead") if refused else nullcontext():
        sample(40).sort("t").regr.expanding_ols("y", feature, order_by="t", by="g")


def test_new_rows_of_an_unknown_level_are_counted():
    data = sample(40).with_columns(t=pl.int_range(40), kind=pl.Series(["u", "v"] * 20))
    kind = regr.categorical("kind", levels=["u", "v"])
    fit = data.regr.expanding_ols("y", kind, order_by="t")
    with pytest.warns(regr.FitWarning, match="null for 1 of 3 rows"):
        found = fit.predict(pl.DataFrame({"t": 50, "kind": ["u", "new", "v"]}))
    assert found["prediction"].is_null().to_list() == [False, True, False]


def test_a_lag_of_unsorted_rows_is_refused():
    frame = pl.DataFrame({"t": [5, 4, 3, 2, 1, 0], "y": [9.0, 7, 4, 3, 1, 0]})
    lag = pl.col("y").shift().alias("lag")
    with pytest.raises(ValueError, match="sort the frame"):
        frame.regr.expanding_ols("y", lag, order_by="t")
    expected = frame.sort("t").regr.expanding_ols("y", lag, order_by="t").predict()
    found = frame.regr.expanding_ols("y", lag.over(order_by="t"), order_by="t").predict()
    assert found.sort("t").equals(expected)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("model", "options"),
    [("rolling_ols", {"window_size": 20}), ("ewm_ols", {"half_life": 9}), ("expanding_ols", {})],
)
def test_a_penalised_window_of_close_datetimes_is_imprecise(model, options, intercept):
    row = pl.int_range(900)
    step = pl.lit(pl.Series([1, 100_000, 0])).gather(row // 300)  # in microseconds
    steps = pl.select(g=row // 300, t=row % 300 * step, y=(row % 300).sqrt())
    times = steps.with_columns((pl.col("t") + 1_715_000_000_000_000).cast(pl.Datetime))
    options = {**options, "by": "g", "alpha": 1e-25, "intercept": intercept, "min_samples": 20}
    fit = getattr(times.regr, model)("y ~ t", **options)
    with pytest.warns(regr.FitWarning, match="281 of 900 windows are imprecise"):
        slopes = fit.coefficients()["coefficients"].struct["t"]
    assert slopes[:300].null_count() == 300
    assert slopes[319:600].null_count() == slopes[619:].null_count() == 0
    if intercept:
        days = steps.with_columns(pl.col("t") / 86_400e6)
        wanted = getattr(days.regr, model)("y ~ t", **options).coefficients()["coefficients"]
        assert_allclose(slopes[319:], wanted.struct["t"][319:], rtol=1e-4)
