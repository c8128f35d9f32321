"""Hundreds of terms: working sets, summaries that wait, and whole paths at once."""

import pickle

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, enet_path

import polars_regr as regr
from polars_regr.solvers.penalised import path
from tests.support import assert_same, numbers, run

X = cs.starts_with("column")
ROW = pl.int_range(pl.len())


def frame_of(height, width, active=5):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(height, width)) * rng.uniform(0.5, 2, width) + rng.normal(size=width)
    y = x[:, :active] @ np.cos(np.arange(active)) + rng.normal(size=height)
    return pl.from_numpy(x).with_columns(y=y, w=rng.uniform(0.2, 3, height), fold=ROW % 3, t=ROW)


def has_waited(fit):
    return "r" not in vars(fit._fitted().targets[0].summary)


def by_full_summary(frame, model, **options):
    """Groups that are solved together have no working set."""
    twice = pl.concat([frame.with_columns(g=0), frame.with_columns(g=1)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("polars_regr.models.elastic_net.MANY_TERMS", 10**6)
        return getattr(twice.regr, model)("y", X, by="g", **options)


def assert_same_fit(fit, grouped, tolerance=1e-9):
    assert_same(fit.coefficients(), grouped.coefficients()[:1, 1:], tolerance)
    metrics = fit.metrics().drop("n_iter")
    assert_same(metrics, grouped.metrics()[:1].select(metrics.columns), tolerance)


@pytest.mark.parametrize("height", [120, 400])
@pytest.mark.parametrize("l1_ratio", [1, 0.5])
@pytest.mark.parametrize(("intercept", "positive"), [(True, False), (False, False), (True, True)])
def test_against_scikit_learn(height, l1_ratio, intercept, positive):
    frame, options = (
        frame_of(height, 260),
        {"alpha": 0.4, "l1_ratio": l1_ratio, "positive": positive},
    )
    fit = frame.regr.elastic_net("y", X, weights="w", intercept=intercept, **options)
    x, peer = frame.select(X).to_numpy(), ElasticNet(fit_intercept=intercept, tol=1e-14, **options)
    peer.fit(x, frame["y"], frame["w"])
    assert_allclose(numbers(fit.coefficients())[intercept:], peer.coef_, atol=1e-9)
    assert_allclose(fit.predict()["prediction"], peer.predict(x), atol=1e-9)
    assert has_waited(fit)


AWKWARD = {
    "nulls": {
        "column_200": pl.when(ROW % 9 > 0).then("column_200"),
        "y": pl.when(ROW > 2).then("y"),
    },
    "nan": {"column_9": pl.when(ROW % 7 > 0).then("column_9").otherwise(np.nan)},
    "hidden infinity": {"column_9": 1 / ROW, "w": pl.col("w") * (ROW > 0)},
    "constant": {"column_8": 0.1, "column_9": 0.0, "column_10": 1e18},
    "constant target": {"y": 0.7},
    "copies": {"column_99": "column_0", "column_98": -pl.col("column_2")},
    "mean of two": {"column_99": (pl.col("column_0") + pl.col("column_1")) / 2},
    "near copy": {"column_99": pl.col("column_0") + 1e-7 * pl.col("column_99")},
    "offsets": {"column_0": pl.col("column_0") + 1e8, "column_9": pl.col("column_9") - 1e11},
    "rounding only": {"column_9": pl.col("y") * 8 + 1e17},
    "light outlier": {"column_0": pl.col("column_0") + 1e9 * (ROW == 0), "w": (ROW > 0) + 1e-30},
    "dtypes": {"column_7": ROW % 3 > 0, "column_8": pl.when(ROW > 1).then(ROW % 5)},
    "narrow floats": {"column_0": pl.col("column_0").cast(pl.Float32)},
}


@pytest.mark.parametrize("case", AWKWARD)
@pytest.mark.parametrize(
    ("model", "height", "standardize"), [("lasso", 90, True), ("elastic_net", 300, False)]
)
def test_awkward_columns(case, model, height, standardize):
    frame = frame_of(height, 260).with_columns(**AWKWARD[case])
    options = {"alpha": 0.3, "weights": "w", "standardize": standardize}
    fit = getattr(frame.regr, model)("y", X, **options)
    assert has_waited(fit) or case in ("copies", "mean of two", "near copy", "rounding only")
    assert_same_fit(fit, by_full_summary(frame, model, **options), 1e-7)


@pytest.mark.parametrize(
    ("column", "message"),
    [(1 / ROW, "'column_9' .* is infinite"), (ROW * 1e200, "overflow"), (np.nan, "0 of 50 rows")],
)
def test_failures_are_explained(column, message):
    with pytest.raises(regr.FitError, match=message):
        frame_of(50, 260).with_columns(column_9=column).regr.lasso("y", X, alpha=0.3)


def test_the_step_limit_holds():
    with pytest.raises(regr.FitError, match="not_converged"):
        frame_of(200, 260).regr.lasso("y", X, alpha=0.1, max_iter=1)


@pytest.mark.parametrize("height", [80, 600])
def test_everything_after_the_fit(height, tmp_path, interface):
    frame = frame_of(height, 260)

    def fit(rows=frame):
        return rows.regr.elastic_net("y", X, alpha=0.5)

    full, (first, rest) = by_full_summary(frame, "elastic_net", alpha=0.5), (frame[:50], frame[50:])
    fit().save(tmp_path / "fit")
    copies = regr.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit()))
    for each in (*copies, fit(first).update(rest), regr.merge([fit(first), fit(rest)])):
        assert_same_fit(each, full)
    assert copies[0].predict(frame).equals(fit().predict())
    assert_same(fit().score(), full.score()[:1, 1:])
    found = run(interface, frame, "elastic_net", "y", X, "coefficients", alpha=0.5)
    assert_same(found, fit().coefficients())


def test_the_fit_does_not_share_the_users_array():
    values = np.asfortranarray(frame_of(60, 260).select(X, "y").to_numpy())
    frame, before = pl.from_numpy(values), values.copy()
    frame.regr.lasso("column_260", X, alpha=0.5)
    assert (values == before).all()


@pytest.mark.parametrize("model", ["lasso", "elastic_net"])
@pytest.mark.parametrize("folds", [{"folds": 3}, {"folds": "fold"}, {"folds": 2, "order_by": "t"}])
@pytest.mark.parametrize("plain", [True, False])
def test_folds_with_working_sets(model, folds, plain):
    frame = frame_of(360, 520).with_columns(
        column_77=0.1, column_0=pl.col("column_0") + 1e3 * plain
    )
    options = {"alpha": regr.cv(alphas=np.geomspace(3, 0.4, 8), **folds), "intercept": plain}
    options |= {} if plain else {"weights": "w", "standardize": True, "positive": True}
    fit, full = (
        getattr(frame.regr, model)("y", X, **options),
        by_full_summary(frame, model, **options),
    )
    assert has_waited(fit) or not plain
    assert_same_fit(fit, full)
    assert_same(fit.path()[:, :9], full.path()[:8, 1:10])


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("unit", [1, 1e-60])
def test_a_whole_path_at_once(positive, unit, monkeypatch):
    frame = frame_of(900, 80, 80).with_columns(pl.col("y") + 0.5 * pl.sum_horizontal(X))
    alphas = np.geomspace(9, 0.001, 30)
    # Only the L1 penalty scales with the target.
    options = {"l1_ratio": unit / (1 + unit), "alpha": regr.cv(3, alphas * (1 + unit) / 2)}
    fit = frame.regr.elastic_net(pl.col("y") * unit, X, positive=positive, **options)
    x, y = frame.select(X - X.mean()).to_numpy(), frame["y"].to_numpy()
    peer = enet_path(x, y - y.mean(), alphas=alphas, positive=positive, tol=1e-15, max_iter=10**4)
    monkeypatch.setattr(path, "pivoting_path", None)
    found = fit.path().select(X).to_numpy().T / unit
    assert_allclose(found, peer[1], atol=1e-10)
    assert ((found == 0) == (peer[1] == 0)).all()
