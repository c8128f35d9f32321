import copy
import warnings

import polars as pl
import pytest

import polars_regr as regr
from polars_regr.results.fitted import Plan
from tests.support import assert_same, sample

DATA = sample()
MODEL = pl.col("y").regr.ols(["a", pl.col("b") * 2])
EXPECTED = DATA.regr.ols("y", ["a", pl.col("b") * 2], by="g")


@pytest.fixture(params=["eager", "streaming", "in-memory"])
def query(request):
    def run(build, frame=DATA):
        if request.param == "eager":
            return build(frame)
        lazy = build(frame.lazy())
        schema, result = lazy.collect_schema(), lazy.collect(engine=request.param)
        assert result.schema == schema
        return result

    return run


def test_filter_and_when(query):
    residual, expected = MODEL.residuals().over("g"), EXPECTED.residuals()
    found = query(lambda frame: frame.filter(residual > 1))
    assert_same(found, expected.filter(pl.col("residual") > 1).drop("residual"))
    found = query(lambda frame: frame.select(pl.when(pl.col("a") > 0).then(residual)))
    assert_same(found, expected.select(pl.when(pl.col("a") > 0).then("residual")))


def test_rows_within_agg(query):
    found = query(
        lambda f: f.group_by("g").agg(MODEL.residuals(), top=MODEL.predict().max()).sort("g")
    )
    expected = EXPECTED.augment().group_by("g").agg("residual", top=pl.col("prediction").max())
    assert_same(found, expected.sort("g"))


def test_coefficients_broadcast(query):
    found = query(
        lambda frame: frame.select("g", MODEL.coefficients().over("g")).unnest("coefficients")
    )
    assert_same(
        found, DATA.select("g").join(EXPECTED.coefficients(), on="g", maintain_order="left")
    )
    slope = MODEL.coefficients().struct.field("a").alias("slope")
    found = query(lambda frame: frame.with_columns(slope), pl.concat([DATA] * 3))
    assert found["slope"].unique().item() == pytest.approx(DATA.select(slope).item())


@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_dynamic_and_rolling_groups(query):
    ordered = DATA.sort("t")
    found = query(lambda f: f.group_by_dynamic("t", every="50i").agg(MODEL.coefficients()), ordered)
    expected = ordered.regr.ols("y", ["a", pl.col("b") * 2], by=pl.col("t") // 50 * 50)
    assert_same(found.unnest("coefficients"), expected.coefficients())
    windows = {"period": "30i", "closed": "left"}  # the first window is empty
    found = query(
        lambda f: f.rolling("t", **windows).agg(MODEL.coefficients(), MODEL.predict()), ordered
    )
    assert found["coefficients"][0] == {"intercept": None, "a": None, "b": None}
    assert found["prediction"].list.len().to_list() == [min(i, 30) for i in range(400)]
    assert_same(found[200].select("coefficients"), ordered[170:200].select(MODEL.coefficients()))


def test_empty_frames(query):
    empty = DATA.clear()
    assert query(lambda frame: frame.with_columns(MODEL.residuals()), empty).is_empty()
    found = query(lambda frame: frame.select(MODEL.metrics()), empty).unnest("metrics")
    assert found.select("status", "n_obs").rows() == [("too_few_rows", 0)]


def test_python_is_called_for_many_groups_at_once(query, monkeypatch):
    calls, fit = [], Plan.fit
    monkeypatch.setattr(Plan, "fit", lambda *args: calls.append(1) or fit(*args))
    frame = sample(20_000).with_columns(g=pl.col("t") // 2)
    for build in (
        lambda frame: frame.group_by("g").agg(MODEL.coefficients()),
        lambda frame: frame.with_columns(MODEL.residuals().over("g")),
    ):
        with warnings.catch_warnings(record=True, action="always") as caught:
            query(build, frame)
        assert [warning.category for warning in caught] == [regr.FitWarning]
    assert len(calls) < 200


def test_by_points_to_over():
    with pytest.raises(TypeError, match=r"\.over"):
        pl.col("y").regr.ols("a", by="g")


@pytest.mark.parametrize(
    "keys",
    [
        ["g"],
        ["g", "label"],
        [pl.col("t") % 2, pl.col("t") % 3],
        [pl.lit(1)],
        [pl.struct("g", pl.col("t") % 2), pl.concat_list("g")],
        [pl.when(pl.col("t") % 3 > 0).then("label").cast(pl.Categorical)],
    ],
)
@pytest.mark.parametrize("feature", ["a", pl.col("a") ** 2, pl.col("a").shift()])
@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_over_groups_as_polars_does(query, keys, feature):
    def results(over):
        model = pl.col("y").regr.ols([feature, "b"])
        rows, groups = over(model.residuals()), over(model.coefficients())
        nested = over(model.predict()).over(pl.col("t") < 100)
        return query(lambda frame: frame.select(rows, groups, nested)).unnest()

    assert_same(results(lambda e: e.over(keys)), results(lambda e: pl.Expr.over(e, keys)))


def test_over_takes_options_and_copies():
    frame, residual = sample(), pl.col("y").regr.ols("a").residuals()
    expected = frame.select(residual.over("g"))
    assert_same(frame.select(copy.deepcopy(residual).alias("residual").over("g")), expected)
    assert_same(frame.select(residual.over("g", order_by="b")), expected)
    assert_same(frame.clear().select(residual.over("g")), expected.clear())
