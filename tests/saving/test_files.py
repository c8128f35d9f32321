import json
import subprocess
import sys
import zlib
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import polars.selectors as cs
import pytest

import polars_regr as regr
from polars_regr.results.saving import file
from tests.cases import CASES
from tests.saving.helpers import DATA, assert_same_fit, expressions_of
from tests.support import assert_same, sample

pytestmark = pytest.mark.filterwarnings("ignore:predictions are null")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit[1].parquet"


def reloaded(fit, path, **options):
    fit.save(path)
    return regr.load(path, **options)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("by", [None, "g"])
def test_round_trip(case, by, path):
    fit, expressions = case.fit(DATA, by=by), expressions_of(case)
    # Saving again, without the expressions at hand, loses nothing.
    loaded = reloaded(reloaded(fit, path), path, expressions=expressions)
    assert_same_fit(loaded, fit, DATA, case.verbs, 1e-12)
    assert repr(loaded) == repr(fit)


def test_plain_polars_reads_the_coefficients(path):
    data = DATA.with_columns(y=pl.when(pl.col("g") != 1).then("y"))
    with pytest.warns(regr.FitWarning):
        fit = data.regr.ols(["y", "w"], ["a", regr.categorical("label")], by="g")
    assert_same_fit(reloaded(fit, path), fit, data)
    table = pl.read_parquet(path, glob=False).sort("g", maintain_order=True)
    assert_same(table.drop("status", "state"), fit.coefficients())
    assert_same(table.select("status"), fit.metrics().select("status"))


def test_size_does_not_grow_with_the_rows(path):
    sizes = []
    for n in (100, 50_000):
        sample(n).lazy().regr.ols("y", regr.spline("a"), by="g").collect().save(path)
        sizes.append(path.stat().st_size)
    assert sizes[1] < 1.1 * sizes[0]


KEYS = [
    pl.Series(["x", None, ""]),
    pl.Series(["z", "x", None], dtype=pl.Enum(["z", "unused", "x"])),
    pl.Series(["z", "x", None], dtype=pl.Categorical),
    pl.Series([1.5, float("nan"), None]),
    pl.Series([True, False, None]),
    pl.Series([1, 2**100, None], dtype=pl.Int128),
    pl.Series([date(2020, 1, 1), date(1900, 1, 1), None]),
    pl.Series([datetime(2020, 1, d) for d in (1, 2, 3)]).dt.replace_time_zone("Asia/Tokyo"),
    pl.Series([time(1), time(2), None]),
    pl.Series([timedelta(1), timedelta(2), None]),
    pl.Series([Decimal("1.10"), Decimal("2.25"), None]),
    pl.Series([b"a", b"\xff", None]),
    pl.Series([[1], [1, 2], None]),
    pl.Series([{"p": 1, "q": "x"}, {"p": 2, "q": None}, None]),
    pl.Series([None] * 3),
]


@pytest.mark.parametrize("key", KEYS, ids=lambda key: str(key.dtype.base_type()))
def test_keys_and_levels_of_any_dtype(key, path):
    data = DATA.with_columns(key=key.gather(DATA["t"] % 3))
    fit = data.regr.ols("y", "a", by="key")
    assert_same_fit(reloaded(fit, path), fit, data)
    if not (key.dtype.is_nested() or key.dtype in (pl.Null, pl.Enum)):
        fit = data.regr.ols("y", regr.categorical("key"))
        assert_same_fit(reloaded(fit, path), fit, data)


def test_awkward_names_and_no_groups(path):
    data = DATA.rename({"g": "status", "a": "state", "b": "target", "c": "^.*$", "label": ""})
    for rows in (data, data.clear()):
        features = ["state", "target", regr.spline("^.*$"), pl.col("w").alias("renamed")]
        fit = rows.regr.ols("y", features, by=["status", ""])
        assert_same_fit(reloaded(fit, path), fit, data, ["coefficients", "augment"])


def test_per_row_verbs_need_data(path):
    with pytest.raises(ValueError, match="pass `data`"):
        reloaded(DATA.regr.ols("y", "a"), path).predict()


def test_an_expression_is_refused_by_name_until_handed_back(path):
    features = ["a", pl.col("w").log(), regr.poly(pl.col("c").sqrt(), 2), cs.by_name("t", "b") ** 2]
    options = {"weights": pl.col("w") * 2, "by": pl.col("g") % 2}
    fit = DATA.regr.ols(pl.col("y") + 1, features, **options)
    loaded = reloaded(fit, path, expressions=options["by"])
    assert_same(loaded.coefficients(), fit.coefficients())
    for verb in (loaded.predict, loaded.score, loaded.update):
        with pytest.raises(ValueError, match=r"'w' in `features` is the expression.*log.*load"):
            verb(DATA.lazy())

    loaded = regr.load(path, expressions=[*features, options["by"]])
    assert_same(loaded.predict(DATA), fit.predict())
    with pytest.raises(ValueError, match="'y' in `target` is the expression"):
        loaded.residuals(DATA)


def test_another_expression_is_refused(path):
    fit = DATA.regr.ols("y", saved := pl.col("b").round(2))
    with pytest.raises(ValueError, match=r"sqrt.*is not among the fit's.*round"):
        reloaded(fit, path, expressions=pl.col("b").sqrt())
    with pytest.raises(ValueError, match="has other options"):
        regr.load(path, expressions=pl.col("b").round(1))
    vouched = regr.load(path, expressions={str(saved): saved + 0})
    assert_same(vouched.predict(DATA), fit.predict())


def test_python_functions_are_matched_by_text(path):
    def doubled():
        return pl.col("b").map_batches(lambda s: s * 2, pl.Float64, is_elementwise=True)

    fit = DATA.regr.ols("y", doubled())
    assert_same(reloaded(fit, path, expressions=doubled()).predict(DATA), fit.predict())


def rewrite(path, change_table=lambda table: table, **changes):
    content = path.read_bytes()
    metadata = {k: v for k, v in pl.read_parquet_metadata(content).items() if "regr" in k}
    change_table(pl.read_parquet(content)).write_parquet(path, metadata=metadata | changes)


def test_bad_files(path):
    DATA.regr.ols("y", "a", by="g").save(path)
    content = path.read_bytes()
    for length in (0, 3, 100, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="truncated"):
            regr.load(path)
    for spoil, message in [
        (lambda: DATA.write_csv(path), "not a Parquet file"),
        (lambda: DATA.write_parquet(path), "not a saved fit"),
        (lambda: rewrite(path, **{file.VERSION_KEY: "99"}), "version 99.*upgrade"),
        (lambda: rewrite(path, **{file.FIT_KEY: "{}"}), "damaged or altered"),
        (lambda: rewrite(path, pl.DataFrame.reverse), "damaged or altered"),
        (lambda: rewrite(path, lambda table: table[1:]), "damaged or altered"),
        (lambda: rewrite(path, lambda table: table.drop("state")), "damaged or altered"),
        (lambda: rewrite(path, lambda table: table.drop("g")), "damaged or altered"),
    ]:
        path.write_bytes(content)
        spoil()
        with pytest.raises(ValueError, match=message):
            regr.load(path)
    with pytest.raises(FileNotFoundError):
        regr.load(path.with_name("absent"))


def test_only_the_package_s_classes_are_built(path):
    DATA.regr.ols("y", "a").save(path)
    description = json.loads(pl.read_parquet_metadata(path.read_bytes())[file.FIT_KEY])
    text = json.dumps(description | {"plan": {"object": ["Fraction", {"numerator": 1}]}})
    rewrite(path, **{file.FIT_KEY: text, file.CHECKSUM_KEY: str(zlib.crc32(text.encode()))})
    with pytest.raises(ValueError, match="has no Fraction"):
        regr.load(path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("ending", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "killed"])
def test_a_failed_write_leaves_the_old_file(ending, path):
    DATA.regr.ols("y", "a").save(path)
    content = path.read_bytes()
    script = f"""
import resource, signal, polars as pl, polars_regr
rows = pl.select(x=pl.int_range(9000)).with_columns(y=pl.col("x").sin(), g=pl.col("x") // 3)
fit = rows.regr.ols("y", "x", by="g")
signal.signal(signal.SIGXFSZ, signal.{ending})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
fit.save({str(path)!r})
"""
    ended = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert path.read_bytes() == content
    if ending == "SIG_IGN":
        assert "OSError" in ended.stderr.splitlines()[-1]
        assert list(path.parent.iterdir()) == [path]
    else:
        assert ended.returncode < 0


def test_bad_paths(tmp_path):
    fit = DATA.regr.ols("y", "a")
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        fit.save(tmp_path / "absent" / "fit.parquet")
    with pytest.raises(ValueError, match="must name a file"):
        fit.save(tmp_path)
    with pytest.raises(TypeError, match="`path`"):
        fit.save(3)
