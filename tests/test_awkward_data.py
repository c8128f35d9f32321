"""Missing, infinite, collinear and otherwise awkward data, through every interface."""

import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import polars_regr as regr
from tests.support import assert_same, numbers, run, sample


def ols(interface, frame, verb="coefficients", features="x", **options):
    return run(interface, pl.DataFrame(frame, strict=False), "ols", "y", features, verb, **options)


def test_intercept_is_not_penalised(interface):
    frame = pl.DataFrame({"x": [-1, 0, 1], "y": [98, 100, 102]})
    assert_allclose(
        numbers(run(interface, frame, "ridge", "y", "x", "coefficients", alpha=2)), [100, 1]
    )


def test_r2_uses_the_weighted_mean(interface):
    frame = {"x": [0, 1, 2], "y": [100, 102, 101], "w": [1, 4, 9]}
    assert ols(interface, frame, "metrics", weights="w")["r2"][0] == pytest.approx(0.0216, abs=5e-5)


@pytest.mark.parametrize("constant", [[0.3] * 5, [0.3, 0.1 + 0.2, 0.3, 0.3, 0.1 + 0.2]])
@pytest.mark.parametrize("features", ["x", regr.poly("x", 2), regr.scale("x"), regr.spline("x", 4)])
def test_constant_feature_in_one_group(interface, constant, features):
    y = [1.0, 2, 3, 4, 10]
    good = pl.DataFrame({"g": 0, "x": np.arange(9.0), "y": 1 + 2 * np.arange(9.0)})
    frame = pl.concat([good, pl.DataFrame({"g": 1, "x": constant, "y": y})])
    with pytest.warns(regr.FitWarning, match=r"rank_deficient.*'x"):
        coefficients = ols(interface, frame, features=features, by="g")
    assert set(coefficients.row(1)[2:]) == {None}
    assert None not in coefficients.row(0)
    with pytest.warns(regr.FitWarning):
        residuals = ols(interface, frame, "residuals", features, by="g")["residual"]
    assert_allclose(residuals, [0] * 9 + [-3, -2, -1, 0, 6], atol=1e-9)


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32])
def test_only_the_dependency_is_null(interface, dtype):
    frame = sample().cast({"a": dtype, "b": dtype}).with_columns(total=pl.col("a") + pl.col("b"))
    features = ["a", "total", "c", "b"]
    with pytest.warns(regr.FitWarning, match="'a', 'total', 'b'"):
        found = ols(interface, frame, features=features)
    reduced = frame.regr.ols("y", ["a", "b", "c"])
    assert found.select("a", "total", "b").row(0) == (None, None, None)
    assert_same(found["intercept", "c"], reduced.coefficients()["intercept", "c"], 1e-5)
    with pytest.warns(regr.FitWarning):
        assert_same(ols(interface, frame, "predict", features), reduced.predict(), 1e-5)


def test_new_rows_outside_what_is_identified():
    frame = sample().with_columns(total=pl.col("a") + pl.col("b"))
    with pytest.warns(regr.FitWarning):
        fit = frame.regr.ols("y", ["a", "b", "total"])
    new = pl.DataFrame({"a": [1.0, 1e6, 1], "b": [2.0, 0.1, 2], "total": [3.0, 1e6 + 0.1, 3.001]})
    with pytest.warns(regr.FitWarning, match="1 row with"):
        assert fit.predict(new)["prediction"].is_null().to_list() == [False, False, True]


def test_poly_of_a_binary_column_identifies_the_intercept(interface):
    frame = {"x": [0, 1, 0, 1, 1], "y": [1, 5, 3, 6, 7]}
    with pytest.warns(regr.FitWarning):
        assert ols(interface, frame, features=regr.poly("x", 3)).row(0) == pytest.approx(
            (2, None, None, None)
        )


def test_fewer_rows_than_terms(interface):
    frame, features = sample(2), ["a", "b", "c", "w"]
    with pytest.warns(regr.FitWarning):
        metrics, residuals = (ols(interface, frame, v, features) for v in ("metrics", "residuals"))
    assert metrics.select("status", "rank", "sigma").row(0) == ("rank_deficient", 2, None)
    assert_allclose(residuals["residual"], 0, atol=1e-12)


@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize("n", [50, 5000])
def test_missing_values_are_left_out(interface, gap, n):
    frame = sample(n)
    frame[0, "y"], frame[1, "a"], frame[2, "w"], frame[3, "w"] = gap, gap, gap, 0
    options = {"features": ["a", "b"], "weights": "w"}
    assert_same(ols(interface, frame, **options), ols("eager", frame[4:], **options))
    metrics = ols(interface, frame, "metrics", **options)
    assert metrics.select("n_obs", "n_dropped").row(0) == (n - 4, 4)
    assert_same(
        metrics.drop("n_dropped"), ols("eager", frame[4:], "metrics", **options).drop("n_dropped")
    )
    rows = ols(interface, frame, "augment", **options)
    assert rows["prediction"].is_null().arg_true().to_list() == [1]
    assert rows["residual"].is_null().arg_true().to_list() == [0, 1]


def test_values_hidden_under_nulls_are_ignored(interface):
    frame = sample(3000).with_columns(a=pl.when(pl.col("t") < 30).then(np.inf).otherwise("a"))
    frame = frame.with_columns(a=pl.when(pl.col("a").is_finite()).then("a"))[7:]
    assert_same(ols(interface, frame, features="a"), ols("eager", frame.drop_nulls(), features="a"))


def test_null_key_is_a_group(interface):
    frame = sample().with_columns(g=pl.when(pl.col("g") > 0).then("g"))
    expected = ols("eager", sample(), "predict", "a", by="g")["prediction"]
    assert_allclose(ols(interface, frame, "predict", "a", by="g")["prediction"], expected)
    assert ols(interface, frame, features="a", by="g")["g"].to_list() == [None, 1, 2, 3, 4]


def test_min_samples(interface):
    frame = sample()
    least = frame["g"].value_counts()["count"].min()
    with pytest.warns(regr.FitWarning, match="too_few_rows"):
        found = ols(interface, frame, "metrics", "a", by="g", min_samples=least + 1)
    assert found["status"].to_list() == ["too_few_rows"] + ["ok"] * 4


@pytest.mark.parametrize("interface", ["eager", "lazy"])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1, np.inf, 3], r"non_finite.*'x'.* 1 row"),
        ([None, None, None], r"too_few_rows.*'x'.*null or NaN in 3 rows"),
        ([1e200, -1e200, 0], "overflow"),
    ],
)
def test_ungrouped_failure_raises(interface, column, message):
    with pytest.raises(regr.FitError, match=message):
        ols(interface, {"x": column, "y": [1, 2, 4]})


def test_one_warning_sums_up_all_groups():
    frame = sample(3000, 1).with_columns(g=pl.col("t") // 3, a=pl.when(pl.col("t") > 29).then("a"))
    with pytest.warns(regr.FitWarning, match="10 of 1,000 groups are too_few_rows") as caught:
        frame.regr.ols("y", "a", by="g")
    assert [warning.filename for warning in caught] == [__file__]


def test_negative_weight(interface):
    with pytest.raises(ValueError, match=r"'w'.*negative"):
        ols(interface, {"x": [1, 2, 3], "y": [1, 2, 4], "w": [1, -1, 1]}, weights="w")


def test_integer_weights_repeat_rows(interface):
    frame = sample().with_columns(w=pl.col("t") % 3 + 1)
    repeated = frame[np.arange(frame.height).repeat(frame["w"])]
    call = ("lasso", "y", ["a", "b", "c"], "coefficients")
    assert_same(
        run(interface, frame, *call, alpha=0.3, weights="w"),
        run("eager", repeated, *call, alpha=0.3),
    )


@pytest.mark.parametrize("batches", [False, True])
def test_large_offset(interface, batches, request):
    if batches:
        request.getfixturevalue("small_batches")
    steps = np.tile(np.arange(10.0), 7)[:67]
    y = np.random.default_rng(0).normal(steps)
    found = ols(interface, {"x": 2e14 + steps, "y": y})["x"][0]
    assert found == pytest.approx(np.polyfit(steps, y, 1)[0], rel=1e-12)


@pytest.mark.parametrize("n", [20, 9000])
def test_light_outlier_costs_no_digits(n):
    frame = sample(n)
    outlier = frame[:1].with_columns(a=1e12, y=-1e12, w=1e-40)
    for parts in ([outlier, frame], [frame[: n // 2], outlier, frame[n // 2 :]]):
        found = ols("eager", pl.concat(parts, rechunk=True), features="a", weights="w")
        assert_same(found, ols("eager", frame, features="a", weights="w"), 1e-12)


def test_units_do_not_change_the_fit(interface):
    frame, features = sample(), ["a", "b"]
    scaled = frame.with_columns(pl.col("a") * 1e-8, pl.col("b") * 1e12)
    assert_same(
        ols(interface, scaled, "metrics", features), ols("eager", frame, "metrics", features)
    )


def test_rank_does_not_depend_on_the_rows():
    frame = sample(500_000).select(pl.col("a") * 1e-6, pl.col("b") * 1e3, "y").cast(pl.Float32)
    expected = ols("eager", frame.cast(pl.Float64), features=["a", "b"])
    assert_same(ols("eager", frame, features=["a", "b"]), expected)


def test_a_penalty_sees_all_of_float32():
    frame = pl.DataFrame({"x": np.arange(1990.0, 2021)}).with_columns(y=(pl.col("x") - 2005) ** 3)
    narrow, wide = (
        data.regr.ridge("y", regr.poly("x", 3), alpha=1e-6).coefficients()
        for data in (frame.cast({"x": pl.Float32}), frame)
    )
    assert_same(narrow, wide)


def test_an_outlier_costs_the_same_digits_anywhere():
    frame = sample(101)
    frame[50, "a"] = frame[50, "b"] = 1e12
    found, wanted = (ols("eager", data, features=["a", "b"]) for data in (frame, frame.sort("a")))
    assert_same(found, wanted, 3e-5)


def test_unseen_groups_are_null_and_counted():
    fit = sample().regr.ols("y", "a", by="g")
    new = pl.DataFrame({"g": [1, 9, None, 1, -3, 2], "a": [0.5, 1, 1, None, 1, 1]})
    for data in (new, new.lazy(), new.cast({"g": pl.Int8}), new.cast({"g": pl.Float64})):
        with pytest.warns(regr.FitWarning, match="3 rows in a group"):
            found = fit.predict(data).lazy().collect()
        assert found["prediction"].is_not_null().arg_true().to_list() == [0, 5]


def test_new_data_is_matched_by_name():
    frame = sample()
    fit = frame.regr.ols("y", pl.selectors.float(), by="g")
    shuffled = frame.select(reversed(frame.drop("y").columns)).with_columns(extra=1.5)
    assert_allclose(fit.predict(shuffled)["prediction"], fit.predict()["prediction"])


@pytest.mark.parametrize("rows", [900, 1500, 20_000])
@pytest.mark.parametrize("model", ["ols", "glm", "expanding_ols"])
@pytest.mark.parametrize("features", [["a", "a2"], ["a", "b", "c"]], ids=["twice", "all levels"])
def test_dependent_dummies_are_found(features, model, rows):
    level = np.searchsorted([2, rows // 3], np.arange(rows), side="right")
    dummies = {name: level == i for name, i in {"a": 0, "a2": 0, "b": 1, "c": 2}.items()}
    frame = pl.DataFrame({**dummies, "y": 1 + np.arange(rows) % 7})
    options = {"family": "poisson"} if model == "glm" else {}
    with warnings.catch_warnings(action="ignore", category=regr.FitWarning):
        metrics = getattr(frame.regr, model)("y", features, **options).metrics()
    metrics = metrics["metrics"].struct.unnest() if model == "expanding_ols" else metrics
    assert "ok" not in metrics["status"] and metrics["status"][-1] == "rank_deficient"
