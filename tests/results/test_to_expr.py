"""`to_expr` equals `predict`, nulls included, and needs only Polars."""

import subprocess
import sys
from datetime import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_regr as regr
from tests.cases import CASES
from tests.support import sample

pytestmark = pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
A, T = pl.col("a"), pl.col("t")


def widened(rows):
    time = pl.lit(datetime(2024, 3, 30)) + pl.duration(microseconds=T * 901_000_003)
    return rows.with_columns(
        kind=pl.col("label").cast(pl.Enum(["west", "north", "south", "east"])),
        open=pl.when((pl.col("g") > 0) | (pl.col("label") != "north"))
        .then("label")
        .cast(pl.Categorical),
        day=(19_000 + T).cast(pl.Date),
        month=pl.date(2000 + T // 12, 1 + T % 12, 1),
        time=time.dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Paris"),
        nano=time.cast(pl.Datetime("ns")) + pl.duration(nanoseconds=T),
        span=pl.duration(seconds=T),
        far=1e9 + T,
        pair=pl.struct("a", "b"),
        array=pl.concat_arr("a", "b"),
        twice=pl.when(pl.col("g") > 1).then(2 * A).otherwise("w"),
        won=pl.col("y") > 0,
    )


DATA = widened(sample())
NEW = widened(sample(450, groups=6, seed=1)).with_columns(
    a=pl.when(T == 1).then(np.nan).when(T == 2).then(np.inf).when(T != 3).then(A),
    open=pl.when(T == 4).then(pl.lit("east")).when(T != 5).then("label"),
    kind=pl.when(T == 4).then(pl.lit("east")).otherwise("label"),
)
ROWS = pl.concat([DATA, NEW], how="vertical_relaxed")


def check(fit, rows=ROWS, tolerance=1e-11):
    wanted = fit.predict(rows).drop(rows.columns)
    found = rows.with_columns(fit.to_expr()).drop(rows.columns)
    found = found.unnest("prediction") if found.dtypes == [pl.Struct] else found
    assert wanted.to_series().is_not_null().any()
    assert_frame_equal(found, wanted, rel_tol=tolerance, abs_tol=tolerance)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_model(case):
    fit = case.fit(sample(), by="g")
    if case.model == "kernel" or "wavelet" in repr(fit):
        with pytest.raises(TypeError, match=r"kernel|wavelet"):
            fit.to_expr()
    else:
        check(fit, ROWS.select(sample().columns))


FEATURES = {
    "none": [],
    "levels": ["open", "a", regr.interact("a", "open")],
    "full coding": [regr.interact("a", "open"), regr.categorical(T % 3, reference=1)],
    "unused level": ["kind"],
    "collinear": ["a", "twice", "b"],
    "far": [regr.poly("far", 4), regr.fourier("far", 7.3, order=2), regr.scale("a")],
    "splines": [
        regr.spline("far", df=5),
        regr.spline("b", df=3, natural=True, extrapolate="linear"),
    ],
    "level ends": [regr.spline("a", knots=[-1, 0, 1], degree=2, extrapolate="constant")],
    "dates": [regr.spline("day", df=4), regr.fourier("month", "1y", order=6)],
    "times": [regr.poly("time", 2), regr.fourier("time", "1d")],
    "ends of time": [regr.spline("time", df=4), regr.fourier("span", "1m")],
    "nanoseconds": ["nano", "a"],
    "nested": ["pair", regr.poly(pl.col("c", "w").log(), 2), regr.interact("array", "w")],
    "lag": [A.shift().fill_null(0), "won"],
}


@pytest.mark.parametrize("features", FEATURES.values(), ids=FEATURES)
@pytest.mark.parametrize(("model", "by"), [("ols", None), ("ols", "g"), ("tree", "g")])
def test_features(features, model, by):
    fit = getattr(DATA.regr, model)("y", features, by=by)
    if model == "tree" and "_sin1" in str(fit.importances()["term"].to_list()):
        with pytest.raises(TypeError, match=r"a tree of regr\.fourier"):
            fit.to_expr()
    else:
        check(fit, tolerance=1e-9)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_links_keep_their_tails(link):
    fit = DATA.regr.glm("won", "b", family="binomial", link=link, offset="c", intercept=False)
    rows = pl.DataFrame({"b": 0.0, "c": [-30.0, -5, 0, 2, 800, np.inf, None]})
    assert_frame_equal(
        rows.with_columns(fit.to_expr()), fit.predict(rows), rel_tol=1e-12, abs_tol=0
    )


@pytest.mark.parametrize(
    "by",
    [
        ["open", "won", T % 2],
        "pair",
        pl.col("g") * 2**60,
        pl.col("g").cast(pl.Date),
        (pl.col("g") / pl.col("g")),
    ],
)
def test_keys(by):
    check(DATA.regr.ols(["y", "w"], [], by=by))


def test_keys_of_other_dtypes_and_no_groups():
    fit = DATA.regr.ols("y", "a", by=["g", "label"])
    check(fit, DATA.with_columns(pl.col("g") / 2, label="kind"))
    assert (
        DATA.with_columns(DATA.clear().regr.ols("y", "a", by="g").to_expr())["prediction"]
        .is_null()
        .all()
    )


def test_it_runs_without_this_package(tmp_path):
    features = ["open", regr.spline("b", df=4), regr.fourier("time", "1d"), pl.col("c").log()]
    fits = [DATA.regr.glm("w", features, family="gamma", by="g"), DATA.regr.tree("y", features[:2])]
    both = pl.struct(fit.to_expr().alias(str(i)) for i, fit in enumerate(fits))
    assert both.meta.is_row_separable(schema=ROWS.schema)
    both.meta.serialize(tmp_path / "expr")
    ROWS.write_parquet(tmp_path / "rows")
    script = (
        "import sys; sys.modules['polars_regr'] = sys.modules['numpy'] = None; import polars as pl;"
        "pl.scan_parquet('rows').select(pl.Expr.deserialize('expr').struct.unnest()).sink_parquet('out')"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    wanted = pl.DataFrame({str(i): fit.predict(ROWS)["prediction"] for i, fit in enumerate(fits)})
    assert_frame_equal(pl.read_parquet(tmp_path / "out"), wanted, rel_tol=1e-11)


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        (regr.wavelet("a"), "regr.wavelet of 'a'"),
        (
            A.map_batches(np.tanh, pl.Float64, is_elementwise=True),
            "'a' in `features`, which calls Python",
        ),
        (regr.poly("a", 2).struct[1] + 1, "calls Python"),
        (A - A.mean(), "which other rows come with it"),
    ],
)
def test_refusals(feature, message):
    with pytest.raises(TypeError, match=message):
        DATA.regr.ols("y", feature).to_expr()


def test_a_loaded_fit(tmp_path):
    DATA.regr.ols("y", [(log := pl.col("c").log()), "open"], by="g").save(tmp_path / "fit")
    check(regr.load(tmp_path / "fit", expressions=[log]))
    with pytest.raises(ValueError, match="hand it back"):
        regr.load(tmp_path / "fit").to_expr()


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("features", [["a", regr.poly("far", 2), "time"], ["a", "twice", T % 2]])
def test_absorbed_effects(by, features):
    effects = [("open", T % 2), T % 6 + 6 * (T > 200), T // 50]  # which do not all connect
    fit = DATA.regr.ols("y", features, absorb=effects, by=by)
    check(fit, ROWS.with_columns(t=pl.when(T % 7 == 0).then(T + 1).otherwise(T)), 1e-8)


def test_a_formula():
    check(
        DATA.regr.ols("y ~ log(c) * label + I(a^2) + I(b > 5) + C(won) + spline(w, df=4)", by="g")
    )
