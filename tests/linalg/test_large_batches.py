"""Layouts that only large batches reach, beside sums that Polars takes."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import polars_regr as regr
from polars_regr.frame import keys
from polars_regr.linalg import accumulate, threads
from polars_regr.linalg import rows as rows_module
from polars_regr.linalg.partition import Partition, number_hashes
from polars_regr.linalg.rows import Rows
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


SIZES = {
    "one": [150_001],
    "long": [1, 40_000, 2, 17_021, 0, 200_000, 3, 50_000, 9],
    "medium": np.arange(300) ** 2 % 4099,
    "short": np.append(np.arange(9000) ** 2 % 23, 5000),
}


@pytest.mark.parametrize("form", ["plain", "gaps", "weights", "expanded"])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(("layout", "width"), [*zip(SIZES, [4] * 4, strict=True), ("long", 30)])
def test_summaries_in_every_layout(layout, width, shuffled, form, monkeypatch):
    monkeypatch.setattr(rows_module, "_ROWS_PER_BLOCK", 8192)
    rng, sizes = np.random.default_rng(0), np.array(SIZES[layout]) // (1 + width // 8)
    codes = np.arange(len(sizes)).repeat(sizes)
    codes = rng.permutation(codes) if shuffled else codes
    exact = rng.integers(-(2**20), 2**20, (width, len(codes))) / 2**20
    exact[1, codes % 5 == 1] = 0.25
    exact[2] = np.where(codes % 7 == 5, exact[0] + exact[2] / 2**10, exact[2])  # needs QR
    levels = np.zeros((width, len(sizes)))
    levels[0] = 2**30 + 1000 * np.arange(len(sizes))
    columns = list(exact + levels[:, codes])
    columns[1] = columns[1].astype(np.float32)
    w, options = np.ones(len(codes)), {}
    if form != "plain":
        options["dropped"] = dropped = (rng.random(len(codes)) < 0.2) | (codes % 11 == 3)
        columns[0][dropped], w[dropped] = np.nan, 0
    if form == "weights":
        options["weights"] = rng.integers(0, 4, len(codes))
        w *= options["weights"]
    if form == "expanded":
        options |= {"expand": lambda x, _, out: np.stack(x, out=out), "n_expanded": width - 1}
    partition = Partition.from_codes(codes, len(sizes))
    found = accumulate.accumulate(Rows(partition, columns[:-1], columns[-1], **options))

    def sums(values):
        return np.bincount(codes, values, len(sizes))

    means = np.array([sums(w * column) for column in exact]) / np.maximum(sums(w), 1)
    centred = exact - means[:, codes]
    wanted = np.array([[sums(w * a * b) for a in centred[:4]] for b in centred]).T
    assert_allclose((found.r.mT @ found.r)[:, :4], wanted, 1e-11, 1e-10)
    filled = sums(w) > 0
    assert_allclose((found.shift - levels.T + found.offset)[filled], means.T[filled], atol=1e-12)
    assert not found.r[1::5, :, 1].any()
    assert_allclose(found.log_weight, sums(np.log(np.maximum(w, 1))), 1e-11)
    assert (found.weight == sums(w)).all()
    assert (found.counts.used == sums(w > 0)).all()


@pytest.mark.parametrize("features", [["a", "b"], [regr.poly("a", 2), regr.spline("b", 4)]])
def test_runs_of_groups_in_any_order(features, monkeypatch):
    frame = sample(4000, groups=8).with_columns(a=pl.when(pl.col("t") % 50 > 0).then("a"))
    expected = frame.regr.ols("y", features, by="g", weights="w")
    monkeypatch.setattr(keys, "_LEAST_ROWS", 1)
    fit = frame.sort(pl.col("g") * 3 % 8).regr.ols("y", features, by="g", weights="w")
    assert_same(fit.coefficients(), expected.coefficients())
    assert_same(fit.metrics(), expected.metrics())
    assert_same(fit.residuals().sort("t"), expected.residuals().sort("t"))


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
    [pl.Series([-128, 0, 127], dtype=pl.Int8)],
    [pl.Series([3, 5, 900], dtype=pl.Int32)],
    [pl.Series([2**40, None, 2**40 + 7], dtype=pl.Int128)],
    [pl.Series([2**40, 2**40 + 7], dtype=pl.UInt64)],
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


@pytest.mark.parametrize("skew", [1.05, 3])
def test_hashes_get_one_number_each(skew):
    values = np.random.default_rng(0).zipf(skew, 200_000)
    numbers, examples = number_hashes(pl.Series(values).hash().to_numpy())
    assert (values[examples][numbers] == values).all()
    assert len(examples) == len(np.unique(values))


def test_over_needs_no_order_of_its_keys():
    frame = sample(40_000).with_columns(g=(pl.col("t") * 7 % 301).cast(pl.String))
    found = frame.select(pl.col("y").regr.ols("a").residuals().over("g"))
    a, y = (pl.col(name) - pl.col(name).mean() for name in "ay")
    assert_same(found, frame.select(residual=(y - a * (a * y).sum() / (a * a).sum()).over("g")))


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_tiny_groups_beside_a_large_one(intercept):
    names, g = [f"x{j}" for j in range(20)], np.append(np.arange(50).repeat(3), [7] * 200)
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(len(g), 21)), [*names, "y"])
    frame = frame.with_columns(g=g)
    fit, tiny = frame.regr.ols("y", names, by="g", intercept=intercept), pl.col("g") != 7
    assert_allclose(fit.residuals().filter(tiny)["residual"], 0, atol=1e-12)
    moved = fit.predict(frame.with_columns(pl.col("x0") + 1))
    assert moved.select((pl.col("prediction").is_null() == tiny).all()).item()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_weights_keep_the_likelihood(scale):
    frame = sample()
    plain, scaled = (
        frame.regr.ols("y", "a", weights=pl.col("w") * factor).metrics() for factor in (1, scale)
    )
    assert scaled["log_likelihood"][0] == pytest.approx(plain["log_likelihood"][0])


@pytest.mark.parametrize("fault", [None, np.nan, 1e9])
def test_long_centred_columns_equal_qr(fault):
    x = np.random.default_rng(0).normal(size=(150_000, 3)) @ [[1, 1, 2], [0, 0.1, 1], [0, 0, 1]]
    if fault is not None:
        x[1234, 0] = fault
    found = pl.DataFrame(x, schema=["a", "b", "y"]).regr.ols("y", ["a", "b"]).coefficients()
    x = x[np.isfinite(x[:, 0])]
    q, r = np.linalg.qr(np.column_stack([np.ones(len(x)), x[:, :2]]))
    np.testing.assert_allclose(found.row(0), np.linalg.solve(r, q.T @ x[:, 2]), 1e-9, 1e-14)
