"""Choosing alpha by cross-validation, and paths."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn import linear_model as sk
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import polars_regr as regr
from polars_regr.passes.source import ScanSource
from tests.support import assert_same, numbers, run, sample

FEATURES = ["a", "b", "c"]
GRID = [10, 1, 0.3, 0.1, 0.01]
TIGHT = {"tol": 1e-14, "max_iter": 100_000}
PEERS = {
    "ridge": lambda alpha, **kw: sk.Ridge(alpha, solver="svd", **kw),
    "lasso": lambda alpha, **kw: sk.Lasso(alpha, **TIGHT, **kw),
    "elastic_net": lambda alpha, **kw: sk.ElasticNet(alpha, **TIGHT, **kw),
}
DATA = sample(203).with_columns(fold=(pl.col("t") ** 2 % 7))  # four uneven folds
every_model = pytest.mark.parametrize("model", PEERS)


def fold_errors(estimator, frame, splits, weighted=False):
    """Each alpha's and each fold's mean squared error, by refitting."""
    x, y = frame.select(FEATURES).to_numpy(), frame["y"].to_numpy()
    w = frame["w"].to_numpy() if weighted else np.ones(len(y))

    def error(alpha, train, test):
        weights = {"sample_weight": w[train]} if weighted else {}
        fitted = estimator(alpha).fit(x[train], y[train], **weights)
        return np.average((y[test] - fitted.predict(x[test])) ** 2, weights=w[test])

    splits = list(splits)
    return np.array([[error(alpha, *split) for split in splits] for alpha in GRID])


def assert_errors(path, errors):
    np.testing.assert_allclose(path["cv_error"], errors.mean(axis=1), rtol=1e-8)
    spread = errors.std(axis=1, ddof=1) / np.sqrt(errors.shape[1])
    np.testing.assert_allclose(path["cv_std_error"], spread, rtol=1e-7)


@every_model
@pytest.mark.parametrize(("weighted", "intercept"), [(False, True), (True, True), (True, False)])
def test_errors_are_those_of_refitting(model, weighted, intercept):
    options = {"weights": "w" if weighted else None, "intercept": intercept}
    path = run("eager", DATA, model, "y", FEATURES, "path", alpha=regr.cv("fold", GRID), **options)
    splits = PredefinedSplit(DATA["fold"]).split()
    peer = lambda alpha: PEERS[model](alpha, fit_intercept=intercept)  # noqa: E731
    assert_errors(path, fold_errors(peer, DATA, splits, weighted))


def test_agrees_with_lasso_cv():
    x, y = DATA.select(FEATURES).to_numpy(), DATA["y"].to_numpy()
    peer = sk.LassoCV(cv=PredefinedSplit(DATA["fold"]), **TIGHT).fit(x, y)
    fit = DATA.regr.lasso("y", FEATURES, alpha=regr.cv("fold", peer.alphas_))
    assert_errors(fit.path(), peer.mse_path_)
    assert fit.metrics()["alpha"][0] == peer.alpha_
    np.testing.assert_allclose(numbers(fit.coefficients()), [peer.intercept_, *peer.coef_], 1e-8)


@every_model
def test_standardises_within_the_training_rows(model):
    path = run(
        "eager", DATA, model, "y", FEATURES, "path", alpha=regr.cv("fold", GRID), standardize=True
    )
    peer = lambda alpha: make_pipeline(StandardScaler(), PEERS[model](alpha))  # noqa: E731
    assert_errors(path, fold_errors(peer, DATA, PredefinedSplit(DATA["fold"]).split()))


@pytest.mark.parametrize("gap", [0, 3, 33])
@pytest.mark.parametrize("batches", [False, True])
def test_ordered_folds_are_a_time_series_split(gap, batches, request):
    if batches:
        request.getfixturevalue("small_batches")
    fit = DATA.lazy().regr.lasso("y", FEATURES, alpha=regr.cv(5, GRID, order_by="t", gap=gap))
    splits = TimeSeriesSplit(5, gap=gap).split(DATA["t"])
    assert_errors(fit.path().collect(), fold_errors(PEERS["lasso"], DATA.sort("t"), splits))


@pytest.mark.parametrize("start", [date(2020, 1, 1), datetime(2020, 1, 1)])
def test_ties_stay_together_and_a_gap_can_be_a_duration(start):
    day = (DATA["t"] // 10).to_numpy()
    frame = DATA.with_columns(when=pl.Series([start + timedelta(int(d)) for d in day]))
    path = frame.regr.ridge("y", FEATURES, alpha=regr.cv(2, GRID, order_by="when", gap="2d")).path()
    splits = [(day < 4, (day >= 6) & (day < 13)), (day < 11, day >= 13)]
    assert_errors(path, fold_errors(PEERS["ridge"], frame, splits))


@pytest.mark.parametrize("batches", [False, True])
def test_labelled_folds_in_time_order(batches, request):
    if batches:
        request.getfixturevalue("small_batches")
    year = (DATA["t"] // 60).to_numpy()
    frame = DATA.with_columns(year=pl.Series(year).cast(pl.String))
    path = frame.regr.ridge("y", FEATURES, alpha=regr.cv("year", GRID, order_by="t")).path()
    splits = [(year < each, year == each) for each in (1, 2, 3)]
    assert_errors(path, fold_errors(PEERS["ridge"], frame, splits))


def test_rules():
    path = DATA.regr.lasso("y", FEATURES, alpha="cv").path()
    best = path.row(path["cv_error"].arg_min(), named=True)
    near = path.filter(pl.col("cv_error") <= best["cv_error"] + best["cv_std_error"])
    chosen = [
        DATA.regr.lasso("y", FEATURES, alpha=regr.cv(rule=rule)).metrics()["alpha"][0]
        for rule in ("min", "1se")
    ]
    assert chosen == [best["alpha"], near["alpha"].max()]
    assert chosen[0] < chosen[1]


@every_model
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("shape", ["plain", "collinear", "wide", "powers"])
def test_path_is_the_fit_at_each_alpha(model, positive, shape):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(20, 70) if shape == "wide" else (60, 8))
    x += 2 * x[:, :1]
    if shape == "collinear":
        x[:, 3] = x[:, 1] + 1e-7 * x[:, 2]
    if shape == "powers":
        x = rng.uniform(10, 200, (60, 1)) ** np.arange(1, 7)
    y = x[:, :3] @ [1, -2, 1] / x[:, :3].std() + rng.normal(size=len(x))
    frame = pl.DataFrame({"x": x, "y": y})
    fit = lambda alpha: getattr(frame.regr, model)("y", "x", alpha=alpha, positive=positive)  # noqa: E731
    path = fit(1.0).path()
    assert path["cv_error"].null_count() == path["cv_std_error"].null_count() == len(path) == 100
    for alpha, _, _, intercept, *slopes in path.gather_every(11).iter_rows():
        expected = fit(alpha).predict()["prediction"]
        np.testing.assert_allclose(intercept + x @ slopes, expected, atol=1e-7)


def test_path_of_an_unpenalised_polynomial_is_in_its_powers():
    paths = (DATA.regr.ridge("y", regr.poly("b", 3), alpha=alpha).path() for alpha in (0, 1))
    assert_same(*paths, 1e-7)


@every_model
def test_default_grid_reaches_precise_data_of_any_scale(model):
    frame = DATA.with_columns(a=pl.col("a") * 1e4, c=pl.col("c") * 1e-3)
    frame = frame.with_columns(y=pl.col("a") + 1e3 * pl.col("c") + 1e-3 * pl.col("y"))
    found = getattr(frame.regr, model)("y", FEATURES, alpha="cv").metrics()["rmse"][0]
    assert found < 1.02 * frame.regr.ols("y", FEATURES).metrics()["rmse"][0]


@every_model
def test_discrete_data_is_not_held_out_a_whole_cell_at_a_time(model, small_batches):
    rng = np.random.default_rng(2)
    x = rng.integers(0, 2, 600)
    frame = pl.DataFrame({"x": x, "y": rng.random(600) < 0.2 + 0.6 * x})
    fit, ols = getattr(frame.regr, model)("y", "x", alpha="cv"), frame.regr.ols("y", "x")
    assert fit.coefficients()["x"][0] == pytest.approx(ols.coefficients()["x"][0], abs=0.02)
    assert fit.metrics()["cv_error"][0] == pytest.approx(ols.metrics()["rmse"][0] ** 2, rel=0.02)
    assert fit.metrics()["n_folds"][0] == 0


@pytest.mark.parametrize("options", [{}, {"order_by": "t"}, {"folds": "t"}])
@every_model
def test_every_group_of_two_rows_or_more_gets_an_alpha(model, options):
    sizes = np.tile(np.arange(1, 7), 20)
    frame = sample(sizes.sum()).with_columns(g=np.repeat(np.arange(len(sizes)), sizes))
    with pytest.warns(regr.FitWarning, match="20 of 120 groups are too_few_rows"):
        fit = getattr(frame.regr, model)("y", FEATURES, alpha=regr.cv(**options), by="g")
    assert (fit.metrics()["alpha"].is_null() == (sizes == 1)).all()
    assert fit.path().filter(g=0).row(0) == (0, *[None] * 7)


@pytest.mark.filterwarnings("ignore:.*lack.* the baseline")
def test_folds_ignore_the_levels_of_other_groups():
    frame = DATA.filter((pl.col("g") != 4) | (pl.col("label") != "north"))
    fit = lambda data: data.regr.ridge("y", ["a", regr.categorical("label")], alpha="cv", by="g")  # noqa: E731
    assert_same(fit(frame).metrics().filter(g=4), fit(frame.filter(g=4)).metrics())


def test_order_of_the_features_does_not_matter():
    fits = (DATA.regr.lasso("y", order, alpha="cv") for order in (FEATURES, FEATURES[::-1]))
    assert_same(*(fit.path().select("alpha", "cv_error", "a") for fit in fits))


def test_each_group_has_its_own_labels(small_batches):
    own = pl.format("{}-{}", "g", "fold")
    fits = (DATA.regr.ridge("y", FEATURES, alpha=regr.cv(f, GRID), by="g") for f in ("fold", own))
    assert_same(*(fit.path() for fit in fits))


@pytest.mark.parametrize("role", ["folds", "order_by"])
@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_row_without_a_fold_is_left_out(role, missing):
    column = "fold" if role == "folds" else "t"
    gappy = DATA.with_columns(pl.when(pl.col("t") > 9).then(column).otherwise(missing))
    whole, rest = (
        frame.regr.lasso("y", FEATURES, alpha=regr.cv(**{role: column})).metrics()
        for frame in (gappy, DATA.filter(pl.col("t") > 9))
    )
    assert whole["n_dropped"][0] == 10
    assert_same(whole.drop("n_dropped"), rest.drop("n_dropped"))


def test_seed_picks_the_folds():
    errors = [
        DATA.regr.ridge("y", "a", alpha=regr.cv(seed=s)).metrics()["cv_error"][0] for s in (0, 1, 0)
    ]
    assert errors[0] == errors[2] != errors[1]


@pytest.mark.parametrize("options", [{}, {"folds": "fold"}, {"order_by": "t"}])
def test_one_pass(options, monkeypatch):
    passes, read = [], ScanSource._read
    monkeypatch.setattr(ScanSource, "_read", lambda *args: passes.append(1) or read(*args))
    DATA.lazy().regr.lasso("y", FEATURES, alpha=regr.cv(**options), by="g").path().collect()
    assert len(passes) == 1


def test_options_can_be_sent_to_a_worker():
    alpha = pickle.loads(pickle.dumps(regr.cv(pl.col("t") % 3, GRID)))
    assert DATA.regr.ridge("y", FEATURES, alpha=alpha).metrics()["n_folds"][0] == 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"folds": 1}, ValueError, "`folds`"),
        ({"folds": 5000}, ValueError, "`folds`"),
        ({"folds": "nothing"}, pl.exceptions.ColumnNotFoundError, "`folds`"),
        ({"folds": "y"}, ValueError, "`folds` has at least 1,200 labels"),
        ({"folds": pl.lit(1)}, regr.FitError, "too_few_rows"),
        ({"alphas": []}, ValueError, "`alphas`"),
        ({"alphas": [1, 0]}, ValueError, "`alphas`"),
        ({"alphas": 10}, TypeError, "`alphas`"),
        ({"rule": "best"}, ValueError, "`rule`"),
        ({"gap": 2}, ValueError, "`order_by`"),
        ({"gap": "2d", "order_by": "t"}, TypeError, "`gap`"),
        ({"order_by": "label"}, TypeError, "`order_by`"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        sample(1200).regr.ridge("y", FEATURES, alpha=regr.cv(**options))


POOLED = DATA.with_columns(label=pl.when(pl.col("t") > 80).then("label").otherwise(pl.lit("west")))
LEVELS = ["a", regr.categorical("label"), regr.poly("b", 2)]


@pytest.mark.parametrize("folds", [4, pl.col("t") // 50])
@pytest.mark.parametrize("features", [FEATURES, LEVELS], ids=["plain", "levels"])
def test_update_and_merge_equal_one_fit(folds, features):
    def fit(frame):
        return frame.regr.ridge("y", features, alpha=regr.cv(folds), by="g")

    early, late = POOLED.filter(pl.col("t") <= 80), POOLED.filter(pl.col("t") > 80)
    for pooled in (fit(early).update(late), regr.merge([fit(early), fit(late)])):
        assert_same(pooled.metrics(), fit(POOLED).metrics())
        assert_same(pooled.predict(POOLED), fit(POOLED).predict())


def test_folds_in_time_order_cannot_be_updated():
    with pytest.raises(TypeError, match="update"):
        DATA.regr.ridge("y", FEATURES, alpha=regr.cv(order_by="t")).update(DATA)


@pytest.mark.parametrize("options", [{}, {"folds": "fold"}, {"order_by": "t", "gap": 1}])
def test_saved_and_partitioned(options, tmp_path):
    call = {"alpha": regr.cv(**options), "by": "g"}
    fit = DATA.regr.lasso("y", FEATURES, **call)
    fit.save(tmp_path / "fit")
    assert_same(regr.load(tmp_path / "fit").path(), fit.path())
    with ThreadPoolExecutor(2) as executor:
        parts = regr.partitioned([part.lazy() for part in DATA.iter_slices(70)], executor)
        assert_same(parts.lasso("y", FEATURES, **call).path(), fit.path())


def test_a_hundred_terms_inside_a_polars_thread():
    """A threaded LU of this size crashes the process there."""
    x = np.random.default_rng(0).normal(size=(400, 100))
    frame = pl.DataFrame({"x": x, "y": x.sum(axis=1)})
    found = frame.lazy().regr.lasso("y", "x", alpha="cv").coefficients().collect()
    np.testing.assert_allclose(found.row(0)[1:], 1, atol=1e-3)
