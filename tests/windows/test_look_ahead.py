"""No forecast sees the future, and no prediction depends on the rows that come with it."""

import warnings
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import polars_regr as regr
from tests.support import assert_same, run

x, y = pl.col("x"), pl.col("y")
RNG = np.random.default_rng(0)
N = 60
ROWS = pl.DataFrame({name: RNG.normal(size=N) for name in "xyz"}).with_columns(
    t=pl.int_range(N), month=pl.int_range(N) // 20, g=pl.int_range(N) % 2
)
ROWS = ROWS.with_columns(gappy=pl.when(pl.col("t") % 7 != 3).then("x"))
GAPPY = pl.col("gappy")

AHEAD = [
    x.shift(-1),
    x.diff(-1),
    GAPPY.interpolate(),
    GAPPY.backward_fill(),
    x.rolling_mean(3, center=True),
    x.reverse(),
    x.sort(),
    x.cum_sum(reverse=True),
    x.map_batches(lambda s: s.shift(-1), pl.Float64),
    x.mean().over("month"),
    x.mean().over(pl.lit(1)) * x,
    x.mean().over("g", order_by="t"),
    x.shift().over("g", order_by=-pl.col("t")),
    pl.col("x", "z").rank(),
    pl.col("x", "z") / pl.col("x", "z").nan_max(),
    pl.pipe_with_dtype([x], lambda typed: typed[0][0] - typed[0][0].mean()),
]
BEHIND = [
    x.shift(),
    y.shift(),
    x.diff(2),
    x.pct_change(),
    x.rolling_mean(3),
    x.rolling_mean_by("t", "3i"),
    x.mean().rolling("t", period="3i"),
    x.cum_sum(),
    x.cumulative_eval(pl.element().mean()),
    x.ewm_mean(alpha=0.5),
    GAPPY.forward_fill(),
    x.shift().over("g"),
    x - x.first(),
    x * 2 - x.mean().over("t"),
]


@pytest.mark.parametrize("feature", AHEAD, ids=range(len(AHEAD)))
def test_features_that_read_later_rows_are_refused(feature, interface):
    with pytest.raises(Exception, match="look ahead"):
        run(interface, ROWS, "expanding_ols", "y", feature, "residuals", order_by="t")


@pytest.mark.parametrize("feature", BEHIND, ids=range(len(BEHIND)))
def test_features_that_read_earlier_rows_work(feature, interface):
    found = run(interface, ROWS, "expanding_ols", "y", feature, "residuals", order_by="t")
    expected = ROWS.with_columns(f=feature).regr.expanding_ols("y", "f", order_by="t").residuals()
    assert_same(found, expected.drop("f"))


def test_cross_sections_within_a_date_work():
    panel = ROWS.with_columns(date=pl.col("t") // 4, unit=pl.col("t") % 4)
    feature = x.rank().over("date") + x - x.mean().over("date")
    found = panel.regr.expanding_ols("y", feature, order_by="date").residuals()
    expected = panel.with_columns(f=feature).regr.expanding_ols("y", "f", order_by="date")
    assert_same(found, expected.residuals().drop("f"))


def test_a_target_is_not_read_before_its_horizon(interface):
    with pytest.raises(Exception, match="not yet known at `horizon=12`"):
        run(interface, ROWS, "expanding_ols", "y", y.shift(), "score", {"horizon": 12})
    found = run(interface, ROWS, "expanding_ols", "y", y.shift(12), "score", {"horizon": 12})
    assert found["n_obs"][0] > 20


@pytest.mark.parametrize("feature", [GAPPY.fill_null(strategy="zero"), pl.col("price.diff(1)") * 2])
def test_rowwise_features_need_no_order(feature):
    rows = ROWS.with_columns(x.alias("price.diff(1)"))
    fits = (each.regr.expanding_ols("y", feature, order_by="t") for each in (rows, rows[::-1]))
    assert_same(*(fit.residuals().sort("t") for fit in fits))


@pytest.mark.parametrize(
    ("model", "feature", "options"),
    [
        ("ols", y.shift(), {"cov": regr.hac(2, "t")}),
        ("ridge", y.shift(), {"alpha": regr.cv(order_by="t")}),
        ("expanding_ols", y.shift(), {"order_by": "t"}),
        ("expanding_ols", y.shift(), {"order_by": ["month", "t"]}),
        ("expanding_ols", x.cumulative_eval(pl.element().mean()), {"order_by": "t"}),
    ],
)
def test_a_lag_on_unsorted_rows_is_refused(model, feature, options, interface):
    feature = feature.alias("f")
    run(interface, ROWS, model, "y", feature, "residuals", **options)
    with pytest.raises(Exception, match="not sorted by `order_by`"):
        run(interface, ROWS[::-1], model, "y", feature, "residuals", **options)


def test_a_lag_on_unsorted_new_rows_is_refused():
    fit = ROWS.regr.ols("y", x.shift(), cov=regr.hac(2, "t"))
    assert_same(fit.predict(ROWS.drop("t")), fit.predict().drop("t"))
    with pytest.raises(ValueError, match="not sorted by `order_by`"):
        fit.predict(ROWS[::-1])


@pytest.mark.parametrize(
    "feature", [x - x.mean().over("g"), x.rank(), x.qcut(3).to_physical(), x.cum_sum()]
)
@pytest.mark.parametrize("model", ["ols", "tree"])
def test_features_that_depend_on_their_company_are_refused_on_new_data(model, feature):
    with pytest.raises(ValueError, match="which other rows come with it"):
        getattr(ROWS.regr, model)("y", feature).predict(ROWS[5:8])


@pytest.mark.parametrize("lazy", [False, True])
def test_a_lag_without_its_earlier_rows_says_so(lazy):
    fit, new = ROWS[:48].regr.ols("y", x.shift(12)), ROWS[48:]
    with pytest.warns(regr.FitWarning, match="pass the earlier rows too"):
        found = fit.predict(new.lazy() if lazy else new).lazy().collect()
    assert found["prediction"].null_count() == 12
    assert fit.predict(ROWS[36:])[12:]["prediction"].null_count() == 0


STEPS = [
    *(lambda e, n=n: e.shift(n) for n in (-2, -1, 0, 1, 3)),
    lambda e: e.shift(1, fill_value=0),
    lambda e: e.diff(),
    lambda e: e.rolling_mean(3, min_samples=1),
    lambda e: e.rolling_max(4, center=True),
    lambda e: e.cum_max(),
    lambda e: e.ewm_mean(alpha=0.3),
    lambda e: e.forward_fill(),
    lambda e: e.backward_fill(),
    lambda e: e.fill_null(0),
    lambda e: e.fill_null(strategy="mean"),
    lambda e: e.interpolate(),
    lambda e: e.sin(),
    lambda e: e.rank(),
    lambda e: e - e.mean(),
    lambda e: e + e.last(),
    lambda e: e + e.first(),
    lambda e: e.over("g"),
    lambda e: e.over("month"),
    lambda e: e.over("t"),
    lambda e: e.over("g", order_by="t", descending=True),
]
EXPRESSIONS = st.recursive(
    st.sampled_from([x, GAPPY, pl.col("z"), y.shift(), y.shift(3)]),
    lambda inner: (
        st.builds(lambda step, e: step(e), st.sampled_from(STEPS), inner)
        | st.builds(pl.Expr.add, inner, inner)
    ),
    max_leaves=3,
)
FEATURES = st.builds(lambda step, e: step(e).alias("f"), st.sampled_from(STEPS), EXPRESSIONS)


@settings(max_examples=150)
@given(FEATURES, st.integers(15, N - 2), st.integers(1, 4))
def test_no_accepted_feature_lets_a_forecast_see_too_far(feature, now, horizon):
    other = ROWS.with_columns(
        pl.when(pl.col("t") > now)
        .then(pl.col("x", "z", "gappy") * 9 + 4)
        .otherwise(pl.col("x", "z", "gappy")),
        y=pl.when(pl.col("t") > now - horizon).then(y * 9 + 4).otherwise(y),
    )
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):
        left, right = (
            rows.regr.expanding_ols("y", feature, order_by="t").predict(horizon=horizon)
            for rows in (ROWS, other)
        )
        assert_same(*(each[now].select("prediction") for each in (left, right)))


@settings(max_examples=150)
@given(FEATURES, st.integers(0, N - 5), st.integers(1, 20))
def test_a_prediction_is_the_same_or_null_in_any_stretch_of_rows(feature, start, length):
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):
        fit = ROWS.regr.ols("y", feature)
        part = fit.predict(ROWS.slice(start, length))["prediction"].to_numpy()
        whole = fit.predict()["prediction"].slice(start, length).to_numpy()
        assert_allclose(part[~np.isnan(part)], whole[~np.isnan(part)])
