"""`cross_validate`, against fits of each fold's rows."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, model_selection, tree

import polars_regr as regr
from polars_regr.passes import source
from tests.support import assert_same, run, sample

DATA = sample(groups=2).with_columns(fold=pl.col("t") % 3, count=(pl.col("c") * 6).floor())
MODELS = {
    "ols": ("ols", "y", {"cov": "hc1"}, "mse"),
    "absorbed": ("ols", "y", {"absorb": "label"}, "mse"),
    "iv": ("iv", "y", {"endogenous": "c", "instruments": (pl.col("c") ** 2).alias("z")}, "mse"),
    "lasso": ("lasso", "y", {"alpha": 0.1}, "mse"),
    "nested": ("ridge", "y", {"alpha": regr.cv("label", [1, 10])}, "mse"),
    "descent": ("gradient_descent", "y", {}, "mse"),
    "poisson": ("glm", "count", {"family": "poisson"}, "deviance"),
    "quantile": ("quantile", "y", {"q": 0.3}, "loss"),
    "huber": ("huber", "y", {}, "loss"),
    "tree": ("tree", "y", {"max_depth": 2}, "mse"),
    "kernel": ("kernel", "y", {"bandwidth": 2.0}, "mse"),
}


@pytest.mark.parametrize(("model", "target", "options", "loss"), MODELS.values(), ids=MODELS)
def test_equals_fits_of_the_other_folds(interface, model, target, options, loss):
    def held_out(fold):
        fit = getattr(DATA.filter(pl.col("fold") != fold).regr, model)
        return fit(target, ["a", "b"], by="g", **options).score(DATA.filter(fold=fold))[loss]

    errors, cv = np.array([held_out(fold) for fold in range(3)]), {"cv": regr.cv(pl.col("t") % 3)}
    found = run(interface, DATA, model, target, ["a", "b"], "cross_validate", cv, by="g", **options)
    assert_allclose(found["cv_error"], errors.mean(axis=0))
    assert_allclose(found["cv_std_error"], errors.std(axis=0, ddof=1) / np.sqrt(3))
    assert found["n_folds"].to_list() == [3, 3]


@pytest.mark.parametrize("gap", [0, 7])
@pytest.mark.parametrize("model", ["ols", "tree"])
def test_time_order_with_weights(interface, model, gap, small_batches):
    rows, errors = DATA.sort("t"), []
    x, y, w = rows.select("a", "b").to_numpy(), rows["y"].to_numpy(), rows["w"].to_numpy()
    theirs, options = linear_model.LinearRegression(), {}
    if model == "tree":
        theirs, options = tree.DecisionTreeRegressor(max_depth=1), {"max_depth": 1, "min_leaf": 1}
    for past, test in model_selection.TimeSeriesSplit(3, gap=gap).split(x):
        predictions = theirs.fit(x[past], y[past], w[past]).predict(x[test])
        errors.append(np.average((y[test] - predictions) ** 2, weights=w[test]))
    call = interface, pl.concat(DATA.iter_slices(150)), model, "y", ["a", "b"], "cross_validate"
    found = run(*call, {"cv": regr.cv(3, order_by="t", gap=gap)}, weights="w", **options)
    assert_allclose(found["cv_error"], np.mean(errors))


def test_random_folds_follow_the_columns_and_not_the_bases():
    def error(features, model="ols", **options):
        return getattr(DATA.regr, model)("y", features, by="g", **options).cross_validate()

    a, b = pl.col("a"), pl.col("b")
    square = error([regr.poly("a", 2), "b"])
    assert_same(error([(b * 2).alias("z"), a.pow(2).alias("aa"), "a"]), square)
    assert_same(error([regr.scale("b").alias("A"), "a", regr.interact("a", "a")]), square)
    assert_same(error(["b"], "tree", max_depth=0), error(["b"], "lasso", alpha=1e9))
    chosen = DATA.regr.ridge("y", ["a", "b"], alpha=regr.cv(alphas=[3.0]), by="g").path()
    assert_same(
        error(["a", "b"], "ridge", alpha=3.0),
        pl.concat([chosen.select("g", "cv_error", "cv_std_error")]).with_columns(
            n_folds=pl.lit(5, pl.Int64)
        ),
    )


@pytest.mark.parametrize("cv", [regr.cv("fold"), regr.cv(3, order_by="t", gap=2)])
def test_polynomials_far_from_zero(cv, small_batches):
    def error(shift):
        frame = pl.concat(DATA.with_columns(x=pl.col("t") + shift).iter_slices(150)).lazy()
        return frame.regr.ols("y", regr.poly("x", 4), by="g").cross_validate(cv).collect()

    assert_same(error(10**9), error(0), 1e-7)


def test_least_squares_reads_a_scan_once(monkeypatch):
    passes, read = [], source.read_batches
    monkeypatch.setattr(source, "read_batches", lambda frame: passes.append(1) or read(frame))
    DATA.lazy().regr.ols("y", regr.poly("a", 3), by="g", cov="hc3").cross_validate().collect()
    assert len(passes) == 1


@pytest.mark.parametrize("model", ["ols", "tree"])
def test_copies_are_spread_over_the_folds(model, request):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.integers(0, 2, (600, 3)), schema=["g", "x", "y"])
    found = getattr(frame.regr, model)("y", "x", by="g").cross_validate()
    assert_allclose(found["cv_error"], 0.25, atol=0.01)
    assert_same(found[1, 1:], getattr(frame.filter(g=1).regr, model)("y", "x").cross_validate())
    request.getfixturevalue("small_batches")
    shuffled = pl.concat(frame.sort("y").iter_slices(150)).lazy()
    assert_same(getattr(shuffled.regr, model)("y", "x", by="g").cross_validate().collect(), found)


def test_rows_that_other_folds_cannot_predict():
    cv, twice = regr.cv("fold"), (2 * pl.col("a")).alias("twice")
    wanted = DATA.regr.ols("y", "a").cross_validate(cv)
    assert_same(DATA.lazy().regr.ols("y", ["a", twice]).cross_validate(cv).collect(), wanted)
    rare = DATA.with_columns(kind=pl.col("t") == 0)
    with pytest.warns(regr.FitWarning, match="1 held-out rows are left out"):
        found = rare.regr.ols("y", ["a", regr.categorical("kind")]).cross_validate(cv)
    assert_same(found, rare.filter(~pl.col("kind")).regr.ols("y", "a").cross_validate(cv))
    with pytest.warns(regr.FitWarning, match="null in 1 of 1 groups"):
        found = DATA.regr.ols("y", regr.categorical("fold")).cross_validate(cv)
    assert found.row(0) == (None, None, 0)


@pytest.mark.parametrize("model", ["ols", "quantile"])
@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
def test_trouble_stays_in_its_group(interface, model):
    def found(frame):
        return run(interface, frame, model, ["y", "c"], "a", "cross_validate", by="g")

    odd = DATA[:9].with_columns(
        g=pl.Series([7] + [8] * 8), a=pl.Series([1, np.inf, *range(7)], dtype=float)
    )
    every = found(pl.concat([DATA, odd]))
    assert_same(every[:4], found(DATA))
    assert every["cv_error"][4:].is_null().all()
    assert found(DATA.clear()).is_empty()


def test_bad_arguments():
    fit = DATA.regr.ols("y", "a")
    with pytest.raises(TypeError, match=r"regr.cv\(10\)"):
        fit.cross_validate(10)
    with pytest.raises(ValueError, match="only splits the rows"):
        fit.cross_validate(regr.cv(alphas=[1]))
    with pytest.raises(pl.exceptions.ColumnNotFoundError, match="`folds`"):
        fit.cross_validate(regr.cv("absent"))
    with pytest.raises(ValueError, match="does not hold them"):
        fit.update(DATA).cross_validate()


@pytest.mark.parametrize("folds", [4, "fold", pl.int_range(pl.len()) % 3])
def test_over_gives_each_row_its_group(folds):
    column = pl.col("y").regr.ols(pl.col("b").exp()).cross_validate(regr.cv(folds))
    found = DATA.select("g", column.over("g")).unique().sort("g").unnest("cross_validate")
    assert_same(found, DATA.regr.ols("y", pl.col("b").exp(), by="g").cross_validate(regr.cv(folds)))


@pytest.mark.parametrize("timed", [False, True])
def test_mixed_groups_hold_out_together(timed):
    frame = sample().with_columns(fold=pl.col("t") // 100).filter(pl.col("fold") != pl.col("g"))

    def held_out(fold):
        rows = frame.filter(pl.col("fold") < fold if timed else pl.col("fold") != fold)
        return rows.regr.mixed("y", "a", by="g").score(frame.filter(fold=fold))

    wanted = pl.concat(map(held_out, range(timed, 4))).group_by("g").agg(pl.mean("mse")).sort("g")
    cv = regr.cv("fold", order_by="t" if timed else None)
    found = frame.regr.mixed("y", "a", by="g").cross_validate(cv)
    assert_allclose(found["cv_error"], wanted["mse"], rtol=1e-6)


def test_datetimes_are_centred():
    frame = DATA.with_columns(time=(pl.col("t") * 1000 + 1_700_000_000 * 10**6).cast(pl.Datetime))
    found, wanted = (
        frame.regr.ols("y", regr.poly(x, 2)).cross_validate(regr.cv("fold")) for x in ("time", "t")
    )
    assert_same(found, wanted)


def test_lags_must_follow_the_folds_order(interface):
    with pytest.raises(ValueError, match="not sorted by `order_by`"):
        run(
            interface,
            DATA,
            "ols",
            "y",
            pl.col("a").shift(),
            "cross_validate",
            {"cv": regr.cv(order_by="t")},
        )


def test_absorbed_effects_in_batches_equal_dummies(small_batches):
    frame = pl.concat(DATA.iter_slices(150)).lazy()
    found = frame.regr.ols("y", ["a", "b"], absorb="label", weights="w", by="g").cross_validate()
    wanted = frame.regr.ols("y ~ C(label) + b + a", weights="w", by="g").cross_validate()
    assert_same(found.collect(), wanted.collect())
