"""Layouts that only large batches reach, beside sums that Polars takes."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import polars_regr as regr
from polars_regr.frame import keys
from polars_regr.linalg import accumulate, regrouping, threads
from polars_regr.linalg.partition import number_hashes
from tests.support import assert_same, run, sample


@pytest.mark.parametrize("groups", [3, 700, 20_000])
@pytest.mark.parametrize("key", [pl.Int64, pl.String])
@pytest.mark.parametrize("interface", ["eager", "expression"])
def test_weighted_slopes_with_gaps(groups, key, interface):
    rng, n = np.random.default_rng(groups), 600_000
    x = rng.normal(50, 1, n)
    y = np.where(rng.random(n) < 0.01, np.nan, rng.normal(x))
    g = (groups * rng.random(n) ** 1.5).astype(int)
    frame = pl.DataFrame({"g": g, "x": x, "y": y, "w": rng.integers(0, 9, n)}).cast({"g": key})
    frame = frame.with_columns(x=pl.when(pl.col("x") < 52.5).then("x"))

    w = pl.col("w")
    dx, dy = (pl.col(name) - (w * pl.col(name)).sum() / w.sum() for name in "xy")
    usable = frame.fill_nan(None).drop_nulls()
    wanted = usable.group_by("g").agg(slope=(w * dx * dy).sum() / (w * dx * dx).sum()).sort("g")
    found = run(interface, frame, "ols", "y", "x", "coefficients", by="g", weights="w")
    assert_allclose(found["x"], wanted["slope"], atol=1e-9)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "features", [["a", "b", "c", "t"], [regr.poly("a", 2), regr.categorical("label"), "near"]]
)
@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_dealing_changes_nothing(features, weights, monkeypatch):
    t, g = pl.col("t"), pl.col("g")
    frame = sample(20_000, groups=8).with_columns(
        g=pl.when(t < 2).then(20).when(t < 9).then(21).otherwise(g),
        a=pl.when(t % 50 > 0).then("a"),
        b=pl.when(t == 77).then(np.inf).when(t % 70 == 1).then(np.nan).otherwise("b"),
        c=pl.when(g == 3).then(0.3).otherwise("c").cast(pl.Float32),
        near=pl.col("a") + pl.when(g == 2).then(1e-4).otherwise(1) * pl.col("c"),
        w=pl.when(t % 9 > 0).then("w").otherwise(0),
    )
    expected = frame.regr.ols("y", features, by="g", weights=weights)
    monkeypatch.setattr(regrouping, "_LEAST_ROWS", 1)
    monkeypatch.setattr(regrouping, "_LEAST_GROUPS", 1)
    fit = frame.regr.ols("y", features, by="g", weights=weights)
    assert_same(fit.coefficients(), expected.coefficients())
    assert_same(fit.metrics(), expected.metrics())


@pytest.mark.parametrize("features", [["a", "b"], [regr.poly("a", 2), regr.spline("b", 4)]])
def test_runs_of_groups_in_any_order(features, monkeypatch):
    frame = sample(4000, groups=8).with_columns(a=pl.when(pl.col("t") % 50 > 0).then("a"))
    expected = frame.regr.ols("y", features, by="g", weights="w")
    monkeypatch.setattr(keys, "_LEAST_ROWS", 1)
    fit = frame.sort(pl.col("g") * 3 % 8).regr.ols("y", features, by="g", weights="w")
    assert_same(fit.coefficients(), expected.coefficients())
    assert_same(fit.metrics(), expected.metrics())
    assert_same(fit.residuals().sort("t"), expected.residuals().sort("t"))


@pytest.mark.parametrize("layout", ["random", "sorted", "regrouped"])
@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_short_groups_get_the_same_fits(layout, gaps, monkeypatch):
    t = pl.col("t")
    frame = sample(6000).with_columns(g=((t * 0.618 % 1) ** 3 * 400).cast(pl.Int64))
    g = pl.col("g")
    frame = frame.with_columns(
        a=pl.when(g == 300).then(0.3).otherwise("a") + 1e6,
        b=pl.when(g == 200).then(pl.col("c") + 1e-5 * pl.col("b")).otherwise("b"),
        c=pl.col("c").cast(pl.Float32),
    )
    if gaps:
        frame = frame.with_columns(
            a=pl.when(t % 7 > 0, g != 100).then("a"), y=pl.when(t == 77).then(np.inf).otherwise("y")
        )
    frame = frame.sort("g") if layout == "sorted" else frame
    expected = frame.regr.ols("y", ["a", "b", "c", "t"], by="g")
    monkeypatch.setattr(accumulate, "_MANY", 1)
    if layout == "regrouped":
        monkeypatch.setattr(regrouping, "_LEAST_ROWS", 1)
    fit = frame.regr.ols("y", ["a", "b", "c", "t"], by="g")
    assert_same(fit.coefficients(), expected.coefficients())
    assert_same(fit.metrics(), expected.metrics())


@pytest.mark.parametrize("sizes", [[70_000], [1, 40_000, 2, 1021, 1, 20_000, 3, 50_000, 1]])
def test_long_sorted_groups(sizes):
    rng, g = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    x, y = rng.normal(size=(2, len(g)))
    frame = pl.DataFrame({"g": g, "x": x, "y": y}).cast({"g": pl.String}).sort("g")
    slope = (pl.col("x") * pl.col("y")).sum() / (pl.col("x") ** 2).sum()
    wanted = frame.group_by("g").agg(x=slope).sort("g")
    assert_same(frame.regr.ols("y", "x", by="g", intercept=False).coefficients(), wanted)


@pytest.mark.parametrize("small_products", [False, True])
def test_both_matrix_products(small_products, monkeypatch):
    monkeypatch.setattr(threads, "has_small_products", lambda: small_products)
    frame = sample(20_000)
    root = frame["w"].sqrt().to_numpy()
    x = np.c_[np.ones(frame.height), frame["a", "b"]] * root[:, None]
    found = frame.regr.ols("y", ["a", "b"], weights="w").coefficients()
    assert_allclose(found.row(0), np.linalg.lstsq(x, frame["y"].to_numpy() * root)[0], 1e-11)


KEYS = [
    [pl.Series(["b", None, "", "a" * 40, "a" * 39 + "b", "é"])],
    [pl.Series(["b", None, "a"], dtype=pl.Categorical)],
    [pl.Series([0.0, -0.0, np.nan, -np.nan, None, np.inf, 1.5])],
    [pl.Series([0.0, -0.0, np.nan, -np.nan], dtype=pl.Float32), pl.Series([1, 1, 2, 2])],
    [pl.Series([True, None, False])],
    [pl.Series([None, None])],
    [pl.Series(np.arange(900) * 2**40).cast(pl.Datetime("ns"))],
    [pl.Series(["1.5", "2", None]).cast(pl.Decimal(9, 2))],
    [pl.Series(["a", None, "a", "b"]), pl.Series([None, "a", "a", None])],
]


@pytest.mark.parametrize("colliding", [False, True])
@pytest.mark.parametrize("layout", ["random", "sorted", "reversed", "runs"])
@pytest.mark.parametrize("columns", KEYS)
def test_keys_group_as_in_polars(columns, layout, colliding, monkeypatch):
    monkeypatch.setattr(keys, "_LEAST_ROWS", 1)
    if colliding:
        monkeypatch.setattr(keys, "number_hashes", lambda h: number_hashes(h % 2))
    table = keys.key_table(columns).sample(3000, with_replacement=True, seed=0)
    if layout == "runs":
        table = table[np.arange(3000) // 10]
    elif layout != "random":
        table = table.sort(table.columns, descending=layout == "reversed")
    wanted = table.with_row_index().group_by(table.columns).agg("index").sort(table.columns)
    found, partition = keys.group_rows(table)
    assert found.equals(wanted.drop("index"))
    order = np.arange(3000) if partition.order is None else partition.order
    assert order.tolist() == wanted["index"].explode(empty_as_null=False).to_list()
    assert partition.sizes.tolist() == wanted["index"].list.len().to_list()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_weights_keep_the_likelihood(scale):
    frame = sample()
    plain, scaled = (
        frame.regr.ols("y", "a", weights=pl.col("w") * factor).metrics() for factor in (1, scale)
    )
    assert scaled["log_likelihood"][0] == pytest.approx(plain["log_likelihood"][0])
