"""`update` and `regr.merge` equal a fit on all the rows."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import polars_regr as regr
from polars_regr.design.basis import leaves
from tests.cases import CASES
from tests.saving.helpers import DATA, assert_same_fit, expressions_of
from tests.support import assert_same, sample
from tests.test_certified import DIGITS, digits, problem

pytestmark = pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")

LABEL = regr.categorical("label")


def pooled(how, make, parts):
    if how == "merge":
        return regr.merge(map(make, parts))
    fit = make(parts[0])
    for i, part in enumerate(parts[1:]):
        fit = fit.update(part.lazy() if i % 2 else part)
    return fit


either = pytest.mark.parametrize("how", ["update", "merge"])


@either
@pytest.mark.parametrize("name", CASES)
def test_every_model_equals_a_full_fit_or_refuses(how, name, tmp_path):
    case = CASES[name]

    def make(rows):
        case.fit(rows, by="g").save(tmp_path / "fit")
        return regr.load(tmp_path / "fit", expressions=expressions_of(case))

    full = case.fit(DATA, by="g")
    if not full._plan.model.needs_only_summary:
        with pytest.raises(TypeError, match=f"does not apply to this {case.model} fit"):
            full.update(DATA) if how == "update" else regr.merge([full, full])
        return
    # A basis that learns from a part of a group is not that of the whole group.
    if any(basis.learns for basis, _ in leaves(full._plan.layout.design)):
        parts = [DATA.filter(pl.col("g") % 2 == rest) for rest in (1, 0)]
    else:
        parts = [DATA[:200].filter(pl.col("g") > 1), DATA[:200].filter(pl.col("g") < 2), DATA[200:]]
    assert_same_fit(pooled(how, make, parts), full, DATA, case.verbs, case.tolerance)


@either
@pytest.mark.parametrize("name", [*DIGITS, "poly"])
def test_certified_accuracy(how, name):
    frame, certified = problem("Filip" if name == "poly" else name)
    features = regr.poly("x", 10) if name == "poly" else frame.drop("y").columns
    parts = list(frame.iter_slices(-(-frame.height // 4)))
    fit = pooled(how, lambda p: p.regr.ols("y", features, intercept=certified["intercept"]), parts)
    # From plain powers, Filip keeps 7 to 8 digits under one QR, depending on the rows' order.
    wanted = {**DIGITS, "Filip": 6.5, "poly": 12}[name]
    assert digits(fit.coefficients().row(0), certified["estimates"]) >= wanted


DESIGNS = [
    [LABEL],
    [LABEL, regr.poly("b", 3), "a"],
    ["a", LABEL, regr.interact("a", LABEL)],
    [regr.interact(LABEL, regr.poly("b", 2)), regr.poly("b", 2)],
    [LABEL, regr.categorical("k"), regr.interact(LABEL, regr.categorical("k"))],
    [regr.interact(LABEL, regr.categorical("k"))],
    [LABEL, regr.interact(LABEL, regr.categorical("k"))],
    [regr.interact("a", regr.categorical("k")), regr.interact("a", LABEL)],
    [regr.interact("b", regr.interact(LABEL, regr.categorical("k"))), "b", LABEL],
]


@either
@settings(max_examples=20)
@given(
    seed=st.integers(0, 999),
    features=st.sampled_from(DESIGNS),
    intercept=st.booleans(),
    model=st.sampled_from(
        [("ols", {}), ("ridge", {"alpha": 2.0}), ("ridge", {"alpha": regr.cv(3, [1, 9])})]
    ),
)
def test_new_groups_and_levels(how, seed, features, intercept, model):
    data = sample(300, 3, seed).with_columns(k=pl.col("t") % 2)
    # Each part gets whole cells, so that groups and levels arrive in any order.
    owners = np.random.default_rng(seed).integers(0, 3, 64)
    cell = data.select(pl.struct("g", "label", "k").rank("dense")).to_series().to_numpy()
    parts = [data.filter(owners[cell] == part) for part in range(3)]
    options = {"by": "g", "weights": "w", "intercept": intercept, **model[1]}

    def make(rows):
        return getattr(rows.regr, model[0])(["y", "c"], features, **options)

    assert_same_fit(pooled(how, make, parts), make(data), data, within=1e-7)


@pytest.mark.parametrize("options", [{"alpha": 0}, {"alpha": "cv"}])
def test_an_enum_may_gain_categories(options):
    def make(rows):
        features = ["label", regr.poly("a", 2), regr.interact("b", "label"), regr.categorical("k")]
        return rows.regr.ridge("y", features, by="g", **options)

    data = DATA.with_columns(k=pl.col("t") % 3)
    first = data[:200].filter(pl.col("label") != "south")
    wide = pl.concat([first, data[200:]]).cast({"label": pl.Enum(["north", "south", "west"])})
    fit = make(first.cast({"label": pl.Enum(["north", "west"])}))
    assert_same_fit(fit.update(wide[first.height :]), make(wide), wide)
    with pytest.raises(ValueError, match="Enum of column 'label'"):
        fit.update(data.cast({"label": pl.Enum(["south", "north", "west"])}))


def test_old_groups_keep_their_bases_and_new_ones_learn():
    first = DATA[:150].filter(pl.col("g") > 0).with_columns(y=pl.when(pl.col("g") > 1).then("y"))
    data = pl.concat([first, DATA[150:]])
    fit = first.regr.ols("y", [regr.scale("b"), regr.spline("c", 3)], by="g").update(DATA[150:])
    for (key,), rows in data.group_by("g"):
        taught = (first if key > 1 else data).filter(g=key).drop_nulls("y")
        scaled = (pl.col("b") - taught["b"].mean()) / taught["b"].std(ddof=0)
        spline = regr.spline("c", knots=[taught["c"].min(), taught["c"].max()])
        alone = rows.regr.ols("y", [scaled, spline])
        assert_same(fit.coefficients().filter(g=key).drop("g"), alone.coefficients())
        assert_same(fit.metrics().filter(g=key).drop("g"), alone.metrics())


@pytest.mark.parametrize("basis", [regr.spline("c", 4), regr.wavelet("c", levels=2)])
def test_rows_beyond_a_learned_range_are_left_out(basis):
    fit = DATA.regr.ols("y", [basis, LABEL])
    with pytest.warns(regr.FitWarning, match="3 rows outside"):
        later = fit.update(sample(3).with_columns(c=2.0, label=pl.lit("east")))
    assert_same(later.coefficients(), fit.coefficients())


def test_the_old_fits_are_unchanged(tmp_path):
    rows = DATA.filter(pl.col("label") != "north")
    fits = [part.regr.ols("y", [regr.poly("a", 2), LABEL], by="g") for part in (rows, DATA)]

    def contents():
        for fit in fits:
            fit.save(tmp_path / "fit")
            yield (tmp_path / "fit").read_bytes()

    before = list(contents())
    for fit in fits:
        fit.update(DATA), regr.merge([fit, *fits]), regr.merge([fit])
    assert list(contents()) == before


@either
@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (pl.col("g").cast(pl.Int8), pl.col("g") * 100),
        (pl.col("label").cast(pl.Enum(["west", "south", "north"])), pl.col("label").str.head(4)),
    ],
)
def test_keys_may_change_their_dtype(how, narrow, wide):
    parts = [DATA.with_columns(g=narrow), DATA.with_columns(g=wide)]
    data = pl.concat([parts[0].cast({"g": parts[1]["g"].dtype}), parts[1]])
    fit = pooled(how, lambda rows: rows.regr.ols("y", "a", by="g"), parts)
    assert_same_fit(fit, data.regr.ols("y", "a", by="g"), data)


def test_refusals(tmp_path):
    fit = DATA.regr.ols("y", "a")
    for other, difference in [
        (DATA.regr.ridge("y", "a", alpha=1), "the model, ridge"),
        (DATA.regr.ols("y", "b"), "`features`"),
        (DATA.regr.ols("y", "a", by="g"), "`by`"),
        (DATA.regr.ols("y", "a", weights="w"), "`weights`"),
        (DATA.regr.ols("y", "a", positive=True), "`positive`"),
    ]:
        with pytest.raises(ValueError, match=rf"fits\[1\] differs .* in {difference}"):
            regr.merge([fit, other])
    with pytest.raises(ValueError, match="an expression"):
        regr.merge(DATA.regr.ols("y", pl.col("b").round(n)) for n in (1, 2))
    with pytest.raises(ValueError, match=r"bases differ: regr\.spline of column 'b'"):
        regr.merge(part.regr.ols("y", regr.spline("b")) for part in DATA.iter_slices(200))
    with pytest.raises(TypeError, match="LazyFit"):
        regr.merge([DATA.lazy().regr.ols("y", "a")])
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="'y' in `target`"):
        fit.update(DATA.drop("y"))
    with pytest.raises(ValueError, match="pass `data`"):
        fit.update(DATA).residuals()

    lagged = DATA.regr.ols("y", pl.col("a").shift())
    lagged.save(tmp_path / "fit")
    for call in (lambda: lagged.update(DATA), lambda: regr.merge([regr.load(tmp_path / "fit")])):
        with pytest.raises(ValueError, match=r"'a' in `features` is .*shift.*looks across rows"):
            call()


@pytest.mark.parametrize("seed", range(3))
def test_an_empty_cell_stays_empty_when_the_baseline_moves(seed):
    rng = np.random.default_rng(seed)
    a, b = np.repeat([1, 0], 3000), rng.integers(0, 3, 6000)
    a[(b == 2) & (a == 1)] = 2
    a[:3000:7] = 2
    frame = pl.DataFrame({"a": a, "b": b, "y": rng.normal(size=6000)})
    left, right = regr.categorical("a"), regr.categorical("b")
    parts = [
        part.regr.ols("y", [left, right, regr.interact(left, right)])
        for part in frame.iter_slices(3000)
    ]
    assert regr.merge(parts).metrics()["rank"][0] == frame.n_unique(["a", "b"]) == 8
