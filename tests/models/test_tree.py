"""Trees against scikit-learn, and their rules against the rows."""

import pickle
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeRegressor

import polars_regr as regr
from polars_regr.models import tree
from tests.support import assert_same, run, sample

NAMES = ["a", "b", "c"]


def rows(n, seed=0):
    """Features that scikit-learn's Float32 holds exactly, one of them full of ties."""
    return sample(n, seed=seed).with_columns(
        pl.col("a", "b").cast(pl.Float32).cast(pl.Float64), c=(pl.col("c") * 8).round()
    )


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("n", "depth", "leaf"), [(300, 3, 1), (2000, None, 25), (70_000, 5, 5), (50, 0, 1)]
)
def test_agrees_with_scikit_learn(n, depth, leaf, weights):
    data, new = rows(n), rows(500, seed=1)
    fit = data.regr.tree("y", NAMES, weights=weights, max_depth=depth, min_leaf=leaf)
    x, y, w = data[NAMES].to_numpy(), data["y"].to_numpy(), weights and data["w"].to_numpy()
    peer = DecisionTreeRegressor(
        max_depth=depth or None, min_samples_leaf=leaf if depth != 0 else n
    )
    peer.fit(x, y, w)
    assert_allclose(fit.predict(new)["prediction"], peer.predict(new[NAMES].to_numpy()), 1e-10)
    assert_allclose(fit.importances()["importance"], peer.feature_importances_, atol=1e-10)
    metrics = fit.metrics().row(0, named=True)
    assert (metrics["n_leaves"], metrics["depth"]) == (peer.get_n_leaves(), peer.get_depth())
    assert metrics["r2"] == pytest.approx(peer.score(x, y, w), abs=1e-10)


@pytest.mark.parametrize("weights", [None, "w"])
def test_levels_split_as_their_indicators_do(weights):
    data = rows(3000).with_columns(k=pl.col("t") % 12, y=pl.col("y") + 3 * (pl.col("t") % 12).sin())
    features = ["a", regr.categorical("k"), "c", regr.categorical("label")]
    fit = data.regr.tree("y", features, weights=weights, min_leaf=20)
    x = data.select("a", "k", "c", "label").to_dummies(["k", "label"]).to_numpy()
    peer = DecisionTreeRegressor(max_depth=6, min_samples_leaf=20)
    peer.fit(x, data["y"].to_numpy(), weights and data["w"].to_numpy())
    assert_allclose(fit.predict()["prediction"], peer.predict(x), 1e-10)
    assert fit.importances()["importance"][1] == pytest.approx(
        peer.feature_importances_[1:13].sum()
    )
    rules = fit.rules()
    assert [data.filter(pl.sql_expr(r)).height for r in rules["rule"]] == rules["n_obs"].to_list()
    assert not rules["rule"].str.contains(r"k = .*k != ").any()


def test_each_rule_selects_its_leaf():
    data = sample(600).with_columns(
        pl.col("label").cast(pl.Categorical),
        flag=pl.col("c") > 0.5,
        b=pl.col("b") + 1e9,
        day=pl.lit(date(2024, 1, 1)) + pl.duration(days=pl.col("t")),
        y=pl.col("y") + 9 * (pl.col("label") == "north") + pl.col("t") / 50,
    )
    fit = data.regr.tree("y", ["a", "b", "flag", "label", "day"], max_depth=7)
    rules, predicted = fit.rules(), fit.predict()
    assert rules["leaf"].to_list() == list(range(fit.metrics()["n_leaves"][0]))
    assert rules["n_obs"].sum() == data.height
    for word in ("label = 'north'", "not flag", "day <= date '202", "b > 1000000"):
        assert rules["rule"].str.contains(word, literal=True).any()
    for leaf in rules.iter_rows(named=True):
        chosen = predicted.filter(pl.sql_expr(leaf["rule"]))
        assert chosen.height == leaf["n_obs"]
        assert (chosen["prediction"] == leaf["prediction"]).all()
        assert leaf["rmse"] == pytest.approx(chosen["y"].std(ddof=0))


def test_rules_keep_only_the_tightest_bounds():
    data = pl.DataFrame({"x": range(8), "y": [0, 0, 1, 1, 5, 5, 50, 50]})
    assert data.regr.tree("y", "x", min_leaf=1).rules()["rule"].to_list() == [
        "x <= 1.5",
        "x > 1.5 and x <= 3.5",
        "x > 3.5 and x <= 5.5",
        "x > 5.5",
    ]
    assert data.regr.tree("y", []).rules().row(0)[:4] == (0, "true", 8, 14.0)


@pytest.mark.parametrize(
    ("values", "rule"),
    [
        ([datetime(2024, 3, 1), datetime(2024, 3, 2)], "x <= timestamp '2024-03-01 12:00:00'"),
        ([datetime(2024, 3, 1, h) for h in (5, 6)], "x <= timestamp '2024-03-01 05:30:00'"),
        ([timedelta(days=1), timedelta(days=2)], "x <= interval '1d 12h'"),
        ([1.0, np.nextafter(1.0, 2)], "x <= 1"),
        ([2e14, 2e14 + 1], "x <= 200000000000000.5"),
    ],
)
def test_thresholds_are_written_in_the_features_terms(values, rule):
    fit = pl.DataFrame({"x": values, "y": [0, 1]}).regr.tree("y", "x", min_leaf=1)
    assert fit.rules()["rule"][0] == rule
    assert fit.predict()["prediction"].to_list() == [0, 1]


@pytest.mark.parametrize("feature", ["x", regr.categorical("x")], ids=["number", "label"])
@pytest.mark.parametrize(
    ("dtype", "start", "step"),
    [
        (pl.Datetime("ms", "Europe/Berlin"), 1_729_990_800_000, 1_200_000),  # the clocks go back
        (pl.Datetime("ns", "UTC"), 17 * 10**17, 10**7),
        (pl.Duration("us"), 0, 7_000_000),
        (pl.Date, 0, 1),
    ],
    ids=str,
)
def test_rules_on_times_are_sql(dtype, start, step, feature):
    ticks = np.arange(-6, 6)
    data = pl.DataFrame({"x": pl.Series(start + step * ticks).cast(dtype), "y": ticks**3})
    rules = data.regr.tree("y", feature, max_depth=None, min_leaf=1).rules()
    assert [data.filter(pl.sql_expr(rule))["y"].item() for rule in rules["rule"]] == list(
        rules["prediction"]
    )


def test_ties_do_not_depend_on_row_order_or_other_groups():
    rng = np.random.default_rng(0)
    data = pl.DataFrame(rng.integers(0, 3, (40_000, 4)) / 10, [*NAMES, "y"]).with_columns(
        g=rng.integers(0, 3000, 40_000)
    )
    data = data.with_columns(y=pl.when(g=3).then(pl.col("y") * 1e100).otherwise("y"))

    def rules(frame):
        return frame.regr.tree("y", NAMES, by="g", min_leaf=1).rules().drop("rmse")

    expected = rules(data)
    assert_same(rules(data.sample(fraction=1, shuffle=True, seed=1)), expected)
    assert_same(rules(data.filter(pl.col("g") % 7 == 4)), expected.filter(pl.col("g") % 7 == 4))


def test_a_split_without_gain_opens_the_way_to_others():
    data = pl.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0.1, 0.7, 0.7, 0.1]})
    fit = data.regr.tree("y", ["a", "b"], min_leaf=1)
    assert_allclose(fit.predict()["prediction"], data["y"])


def test_an_outlier_or_an_offset_does_not_blur_other_splits():
    x = np.arange(100.0)
    y = np.where(x == 0, -1e30, 1e9 + (x > 60))
    fit = pl.DataFrame({"x": x, "y": y}).regr.tree("y", "x", min_leaf=1)
    assert fit.rules()["prediction"].to_list() == [-1e30, 1e9, 1e9 + 1]


def test_whole_weights_repeat_rows():
    data = sample().with_columns(w=pl.col("t") % 4)
    repeated = data[np.arange(data.height).repeat(data["w"])]
    weighted = data.regr.tree("y", NAMES, weights="w", min_leaf=1).rules()
    assert_same(
        weighted.drop("n_obs"), repeated.regr.tree("y", NAMES, min_leaf=1).rules().drop("n_obs")
    )


def test_missing_features_and_unseen_levels_have_no_prediction():
    data = sample().with_columns(pl.col("label").cast(pl.Enum(["east", "north", "south", "west"])))
    fit = data.regr.tree("y", ["a", "label"])
    new = pl.DataFrame({"a": [0.0, None, np.nan, 0.0], "label": ["west", "west", "west", "east"]})
    with pytest.warns(regr.FitWarning, match="1 row with a level"):
        predictions = fit.predict(new.cast({"label": data["label"].dtype}))["prediction"]
    assert predictions.is_null().to_list() == [False, True, True, True]
    assert fit.importances()["term"].to_list() == ["a", "label"]


def test_a_failed_group_has_no_rules(interface):
    data = sample().with_columns(y=pl.when(pl.col("g") > 0).then("y"))
    with pytest.warns(regr.FitWarning, match="too_few_rows"):
        rules = run(interface, data, "tree", "y", NAMES, "rules", by="g")
        importances = run(interface, data, "tree", "y", NAMES, "importances", by="g")
    assert rules["g"].unique().sort().to_list() == [1, 2, 3, 4]
    assert importances["importance"].is_null().to_list() == [True] * 3 + [False] * 12


def test_a_tree_holds_no_rows():
    solution = sample(20_000).regr.tree("y", NAMES, max_depth=3)._fitted().targets[0].solution
    assert len(pickle.dumps(solution)) < 5000


def test_bad_options_are_refused(monkeypatch):
    data = sample()
    with pytest.raises(ValueError, match="`intercept=False` means nothing"):
        data.lazy().regr.tree("y", "a", intercept=False)
    with pytest.raises(ValueError, match="`min_leaf` must be at least 1"):
        data.regr.tree("y", "a", min_leaf=0)
    with pytest.raises(TypeError, match="`max_depth` must be a whole number"):
        data.regr.tree("y", "a", max_depth=2.5)
    with pytest.raises(TypeError, match="does not apply to this tree fit"):
        data.regr.tree("y", "a").coefficients()
    monkeypatch.setattr(tree, "MAX_CELLS", 1000)
    with pytest.raises(ValueError, match="fit a sample"):
        data.regr.tree("y", NAMES)
