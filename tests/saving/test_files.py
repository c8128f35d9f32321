import json
import subprocess
import sys
from base64 import b64decode
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from operator import getitem
from random import Random

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import polars_regr as regr
from polars_regr.saving import file
from tests.cases import CASES
from tests.saving.formats import FOLDER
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


@pytest.mark.filterwarnings("ignore:.*is null in every row")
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


def scaled(factor):
    return pl.col("w").map_batches(lambda s: s * factor, pl.Float64, is_elementwise=True)


def member(letters):
    return pl.col("label").str.head(1).is_in(list(letters))


@pytest.mark.parametrize(
    ("make", "own", "other"),
    [
        (lambda function: function(pl.col("w")), np.log, np.exp),
        (scaled, 2, 3),
        (
            lambda text: pl.col("w").map_batches(eval(text), pl.Float64, is_elementwise=True),
            "lambda s: s * s",
            "lambda s: s + s",
        ),
        (member, "abcdn", "abfgn"),
    ],
)
def test_functions_and_values_are_told_apart(make, own, other, path, monkeypatch):
    fit, wrong = (DATA.regr.ols("y", make(each)) for each in (own, other))
    fit.save(path)
    monkeypatch.setattr(pl, "__version__", "9.9")
    with pl.Config(fmt_table_cell_list_len=1, fmt_str_lengths=2):
        assert_same(regr.load(path, expressions=make(own)).predict(DATA), fit.predict())
    with pytest.raises(ValueError, match="in `expressions`"):
        regr.load(path, expressions=make(other))
    with pytest.raises(ValueError, match=r"an expression|across rows"):
        regr.merge([fit, wrong])


def test_a_function_is_recognised_in_another_process(path):
    script = f"""
import numpy as np, polars as pl, polars_regr as regr, sys
def bend(s): return np.sqrt(s) + len({{"a", "b", "c"}})
rows = pl.DataFrame({{"x": [1.0, 2, 4, 5], "z": [1.0, 3, 2, 7], "y": [1, 3, 4, 4]}})
features = [pl.col("x").map_batches(bend, pl.Float64, is_elementwise=True), np.log(pl.col("z"))]
if sys.argv[1] == "save": rows.regr.ols("y", features).save({str(path)!r})
else: regr.load({str(path)!r}, expressions=features).predict(rows)
"""
    for step, lead in (("save", ""), ("load", "\n\n")):
        subprocess.run([sys.executable, "-c", lead + script, step], check=True)


def test_a_file_holds_no_label_of_a_cluster(path):
    emails = pl.format("{}@example.com", "t").cast(
        pl.Enum([f"{t}@example.com" for t in range(400)])
    )
    DATA.with_columns(email=emails).regr.ols("y", "a", cov=regr.cluster("email")).save(path)
    text = pl.read_parquet_metadata(path.read_bytes())[file.FIT_KEY]
    assert len(text) < 6000 and "example" not in text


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
        (
            lambda: rewrite(path, **{file.VERSION_KEY: "99", file.CHECKSUM_KEY: ""}),
            "version 99.*upgrade",
        ),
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


def test_no_flipped_bit_is_accepted(path):
    DATA.regr.ols("y", "a", by="g").save(path)
    content = path.read_bytes()
    for place in np.random.default_rng(0).choice(8 * len(content), 1500):
        (spoilt := bytearray(content))[place // 8] ^= 1 << place % 8
        path.write_bytes(spoilt)
        with pytest.raises(ValueError, match=r"damaged|not a saved fit"):
            regr.load(path)


def test_the_keys_of_format_1_must_be_in_order(path):
    path.write_bytes((FOLDER / "v1" / "ols.fit").read_bytes())
    rewrite(path, lambda table: table.with_columns(pl.col("g").reverse()))
    with pytest.raises(ValueError, match="keys are not in order"):
        regr.load(path)


def places(node, at=()):
    yield at
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from places(node[key], (*at, key))


ODD = [None, True, -1, 0, 1, 10**9, 1e300, "", "ols", "tree", "poly", "Int8", [], [1], {}, "delete"]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(sorted((FOLDER / "v2").glob("*.fit"))), st.integers(0, 10**6).map(Random))
def test_an_edited_description_loads_or_is_refused(path, original, random):
    found = json.loads(pl.read_parquet_metadata(original)[file.FIT_KEY])
    section = random.choice(list(found))
    *parents, last = random.choice(list(places(found[section], (section,))))
    node = reduce(getitem, parents, found)
    node[last] = random.choice(ODD)
    if node[last] == "delete":
        del node[last]
    path.write_bytes(file.sealed(pl.read_parquet(original), found))
    with suppress(ValueError):
        repr(regr.load(path))


def test_a_cycle_in_a_tree_is_refused(path):
    fit = DATA.regr.tree("y", "a")
    fit._fitted().targets[0].solution.nodes.left[1] = 0
    fit.save(path)
    with pytest.raises(ValueError, match="do not suit"):
        regr.load(path)


def test_an_option_that_a_file_lacks_has_its_default(path):
    found = json.loads(pl.read_parquet_metadata(old := FOLDER / "v2" / "ols.fit")[file.FIT_KEY])
    assert found["model"] == {"kind": "ols", "min_samples": 1, "cov": None, "positive": False}
    path.write_bytes(file.sealed(pl.read_parquet(old), found | {"model": {"kind": "ols"}}))
    assert_same(regr.load(path).inference(), regr.load(old).inference())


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


@pytest.mark.parametrize(
    "options", [{"cov": regr.cluster("pair")}, {"absorb": "pair"}], ids=["cluster", "effect"]
)
def test_a_struct_brings_no_unused_label_into_a_file(options, path):
    labels = pl.col("label").cast(pl.Enum(["north", "south", "west", "secret"]))
    rows = DATA.with_columns(pair=pl.struct(labels, "g"))
    fit = rows.regr.ols("y", "a", **options)
    assert_same_fit(reloaded(fit, path), fit, rows)
    found = json.loads(pl.read_parquet_metadata(path.read_bytes())[file.FIT_KEY])
    (role,) = found["roles"].values()
    assert b"secret" not in b64decode(role[0]["dtype"]["arrow"])
    state = pl.read_parquet(path.read_bytes())["state"].struct.unnest()
    for column in state.select(cs.by_dtype(pl.List(pl.UInt8))):
        assert b"secret" not in bytes(column[0].to_list())


@pytest.mark.parametrize(
    ("name", "array", "change"),
    [
        ("iv", "solution.checks", None),
        ("mixed", "solution.sandwich", None),
        ("clusters", "solution.sandwich.n_clusters", None),
        ("poisson_with_effects", "solution.absorbed.separated", None),
        ("validated_logistic", "solution.alphas", None),
        ("tree", "solution.root", {"dtype": "uint8"}),
        ("kernel", "solution.sample.sizes", {"dtype": "uint8"}),
    ],
)
def test_a_missing_or_retyped_array_is_refused(name, array, change, path):
    original = FOLDER / "v2" / f"{name}.fit"
    found = json.loads(pl.read_parquet_metadata(original)[file.FIT_KEY])
    arrays = found["arrays"][0]
    for key in [key for key in arrays if key.startswith(array)]:
        entry = arrays.pop(key)
        arrays |= {key: entry | change} if change else {}
    path.write_bytes(file.sealed(pl.read_parquet(original), found))
    with pytest.raises(ValueError, match="damaged or altered"):
        regr.load(path)
