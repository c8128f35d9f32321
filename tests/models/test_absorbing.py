"""Absorbed effects, against the fit with their dummies."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from linearmodels import PanelOLS
from linearmodels.datasets import wage_panel
from numpy.testing import assert_allclose

import polars_regr as regr
from polars_regr.linalg import multigrid
from tests.support import assert_same, numbers


def panel(kind, seed=0, n=600):
    """Effects `i`, `j` and `t`, features `x` and `z` that follow them, and weights."""
    rng = np.random.default_rng(seed)
    i, j, t = rng.integers(n // 5, size=n), rng.integers(n // 20, size=n), rng.integers(6, size=n)
    if kind == "disconnected":
        j = j // 3 * 3 + i % 3
    elif kind == "nested":
        t = j // 4
    elif kind == "cohorts":  # the third effect follows from the others, as age does
        j = t % 4 + i % 5
    elif kind == "line":
        j = i // 2 + rng.integers(2, size=n)
    elif kind == "chains":  # a tail in which each row is alone once the next has gone
        steps = np.arange(40)
        i[:40], j[:40] = n + steps // 2, np.where(steps, n + (steps + 1) // 2, 0)
    effects = sum(rng.normal(size=2 * n)[codes] for codes in (i, j, t))
    x, z, noise = rng.normal(size=(3, n))
    x, w = x + effects, rng.uniform(0.2, 5, n)
    y = 50 + 2 * x - z + 3 * effects + noise * (1 + np.abs(z))
    return pl.DataFrame({"i": i, "j": j, "t": t, "x": x, "z": z, "y": y, "w": w})


def without_singletons(frame, effects):
    while (kept := frame.filter(pl.len().over(e) > 1 for e in effects)).height < frame.height:
        frame = kept
    return frame


def with_dummies(frame, effects, features=("x", "z")):
    """The features, then a basis of the dummies."""
    dummies = frame.select(effects).to_dummies().to_numpy().astype(float)
    axes, values, _ = np.linalg.svd(dummies, full_matrices=False)
    return np.hstack(
        [frame.select(features).to_numpy().reshape(frame.height, -1), axes[:, values > 1e-9]]
    )


@pytest.mark.parametrize("effects", ["i", "ji", "tij"])
@pytest.mark.parametrize("kind", ["mixed", "disconnected", "nested", "cohorts", "line", "chains"])
def test_equals_the_fit_with_dummies(kind, effects):
    data, effects, weights = panel(kind), list(effects), "w" if len(kind) % 2 else None
    kept = without_singletons(data, effects)
    design = with_dummies(kept, effects)
    theirs = sm.WLS(kept["y"].to_numpy(), design, kept["w"].to_numpy() if weights else 1).fit()
    fit = data.regr.ols("y", ["x", "z"], absorb=effects, weights=weights)
    assert_allclose(fit.inference()["estimate"], theirs.params[:2], 1e-10)
    assert_allclose(fit.inference()["std_error"], theirs.bse[:2], 1e-10)
    assert_allclose(fit.residuals(kept)["residual"], theirs.resid, atol=1e-8)
    alone = fit.residuals().join(kept, on="x", how="anti")["residual"]
    assert_allclose(alone.to_numpy(), 0, atol=1e-8)

    metrics = fit.metrics().row(0, named=True)
    counts = [metrics[name] for name in ("n_obs", "n_singletons", "df_absorbed")]
    assert counts == [kept.height, data.height - kept.height, design.shape[1] - 2]
    figures = [metrics[name] for name in ("r2", "adj_r2", "aic", "f_statistic")]
    wald = theirs.f_test(np.eye(2, design.shape[1])).fvalue
    assert_allclose(figures, [theirs.rsquared, theirs.rsquared_adj, theirs.aic, wald], 1e-9)

    robust = data.regr.ols("y", ["x", "z"], absorb=effects, weights=weights, cov="hc1")
    assert_allclose(robust.inference()["std_error"], theirs.HC1_se[:2], 1e-8)


@pytest.mark.parametrize("effects", ["i", "it", "ijt"])
def test_leverage_counts_the_effects(effects):
    data = without_singletons(panel("mixed"), effects := list(effects))
    design = with_dummies(data, effects)
    theirs = sm.WLS(data["y"].to_numpy(), design, data["w"].to_numpy()).fit()
    ours = data.regr.ols("y", ["x", "z"], absorb=effects, weights="w", cov="hc3").inference()
    assert_allclose(ours["std_error"], theirs.HC3_se[:2], 1e-8)


@pytest.mark.parametrize(("cluster", "counted"), [("j", "it"), ("i", "t"), ("half", "t")])
@pytest.mark.parametrize("lazy", [False, True])
def test_effects_within_a_cluster_are_not_counted(cluster, counted, lazy, request):
    data = without_singletons(panel("mixed", n=300), "it").with_columns(half=pl.col("i") // 2)
    design, groups = with_dummies(data, ["i", "t"]), data[cluster].to_numpy()
    theirs = (
        sm.OLS(data["y"].to_numpy(), design).fit().get_robustcov_results("cluster", groups=groups)
    )
    ratio = theirs.df_resid / (data.height - with_dummies(data, list(counted)).shape[1])
    if lazy:
        request.getfixturevalue("small_batches")
    source = data.lazy() if lazy else data
    ours = source.regr.ols("y", ["x", "z"], absorb=["i", "t"], cov=regr.cluster(cluster))
    assert_allclose(
        ours.inference().lazy().collect()["std_error"], theirs.bse[:2] * ratio**0.5, 1e-9
    )


def test_a_real_panel():
    wages, names = wage_panel.load(), ["expersq", "union", "married"]
    indexed, data = wages.set_index(["nr", "year"]), pl.DataFrame(wages.to_dict("list"))
    model = PanelOLS(indexed["lwage"], indexed[names], entity_effects=True, time_effects=True)
    ours, theirs = data.regr.ols("lwage", names, absorb=["nr", "year"]), model.fit()
    assert_allclose(ours.inference()["estimate"], theirs.params, 1e-10)
    assert_allclose(ours.inference()["std_error"], theirs.std_errors, 1e-10)
    assert_allclose(ours.metrics()["r2_within"], theirs.rsquared, 1e-10)


@pytest.mark.parametrize("kind", ["ring", "movers", "mixed"])
def test_large_graphs_leave_nothing_to_any_level(kind):
    rng, n = np.random.default_rng(1), 60_000
    row = np.arange(n)
    moves = (rng.random((n // 10, 10)) < 0.1).cumsum(axis=1).ravel()
    firm = {"ring": row % 2999, "movers": row // 40 + moves, "mixed": rng.integers(900, size=n)}
    data = pl.DataFrame({"i": row // 10, "j": firm[kind], "t": row % 10, "x": rng.normal(size=n)})
    effects = np.sin(data["j"] / 300) * 9 + np.cos(data["i"]) + data["t"]
    data = data.with_columns(y=2 * pl.col("x") + effects, noisy=effects + rng.normal(size=n))
    fit = data.regr.ols(["y", "noisy"], "x", absorb=["i", "j", "t"])
    found = fit.residuals()
    assert found["residual_y"].abs().max() < 1e-8
    for effect in "ijt":
        assert found.select(pl.col("residual_noisy").mean().over(effect).abs().max()).item() < 1e-8


def test_the_solver_says_when_it_has_not_converged(monkeypatch):
    monkeypatch.setattr(multigrid, "MOST_STEPS", 2)
    with pytest.raises(regr.FitError, match="not_converged"):
        panel("line", n=6000).regr.ols("y", "x", absorb=["i", "j"])


@pytest.mark.parametrize("effects", ["it", "ijt"])
@pytest.mark.parametrize("kind", ["chains", "line"])
def test_absorbed_features_are_null_and_small_ones_are_not(kind, effects):
    i, t = pl.col("i"), pl.col("t")
    data = panel(kind).with_columns(
        fixed=i.sin() * 1e3, both=i.sqrt() + t.cos(), small=44.51 + 0.003 * pl.col("z")
    )
    with pytest.warns(regr.FitWarning, match="'fixed', 'both'"):
        fit = data.regr.ols("y", ["fixed", "x", "both", "small"], absorb=list(effects))
    plain = data.regr.ols("y", ["x", "z"], absorb=list(effects))
    x, z = numbers(plain.coefficients())
    assert_allclose(numbers(fit.coefficients()), [np.nan, x, np.nan, z / 0.003], 1e-8)
    assert_same(fit.predict(data), plain.predict(data), 1e-8)
    with pytest.warns(regr.FitWarning, match="predictions are null"):
        assert fit.predict(data.with_columns(pl.col("fixed") + 1))["prediction"].is_null().all()


@pytest.mark.parametrize("kind", ["mixed", "disconnected", "nested", "cohorts"])
@pytest.mark.filterwarnings("ignore:predictions are null")
def test_new_rows_are_predicted_where_the_dummies_tell(kind, tmp_path):
    data, rng = panel(kind), np.random.default_rng(2)
    new = data.with_columns(data[name][rng.permutation(data.height)] for name in "jt").head(200)
    new = pl.concat([new, data.head(2).with_columns(i=pl.Series([-1, None]))])
    design = pl.concat([data, new]).select("i", "j", "t", "x").to_dummies(list("ijt")).to_numpy()
    old, root = design[: data.height], data["w"].sqrt().to_numpy()
    solver = np.linalg.pinv(old * root[:, None], 1e-10) * root
    points = design[data.height :]
    known = np.abs(points @ solver @ old - points).max(axis=1) < 1e-8
    expected = np.where(known, points @ solver @ data["y"].to_numpy(), np.nan)
    data.regr.ols("y", "x", absorb=list("ijt"), weights="w").save(tmp_path / "fit")
    found = regr.load(tmp_path / "fit").predict(new.drop("y", "w"))["prediction"]
    assert known.any()
    assert_allclose(found.to_numpy(), expected, 1e-8)


def test_effects_are_the_coefficients_of_the_dummies():
    data = panel("mixed").with_columns(t=pl.format("y{}", "t"))
    fit = data.regr.ols("y", "x", absorb=["t", "j", "i"])
    dummies = data.regr.ols("y", [*map(regr.categorical, "tji"), "x"]).coefficients()
    base, *others = numbers(dummies.drop("x"))
    effects = fit.effects()
    first = pl.col("effect").is_first_distinct()
    assert effects.filter(first)["level"].to_list() == ["y0", "0", "0"]
    assert_allclose(effects.filter(first)["estimate"], [base, 0, 0], 1e-9)
    shifted = pl.col("estimate") - (pl.col("effect") == "t") * float(base)
    assert_allclose(effects.filter(~first).select(shifted).to_series(), others, atol=1e-8)


def test_combinations_of_labels_stay_apart():
    a, b = ["a^b", "a^b", "a", "a", None], ["c", "c", "b^c", "b^c", "c"]
    data = pl.DataFrame({"a": a, "b": b, "y": [1, 3, 10, 20, 99]})
    fit = data.regr.ols("y", [], absorb=[("a", "b")])
    assert fit.effects().rows() == [("a^b", 'a^"b^c"', 15), ("a^b", '"a^b"^c', 2)]
    assert fit.predict()["prediction"].to_list() == [2, 2, 15, 15, None]


@pytest.mark.parametrize(
    "label",
    [
        pl.col("j").cast(pl.String).cast(pl.Categorical),
        pl.col("j").cast(pl.String).cast(pl.Enum(list(map(str, range(40))))),
        pl.col("j").cast(pl.String).cast(pl.Binary),
        pl.col("j").cast(pl.Date),
        pl.col("j").cast(pl.Duration("ms")),
        pl.col("j") / 7,
        pl.col("j") * 2**58,
        pl.struct(a=pl.col("j") % 2, b=pl.col("j") // 2),
        pl.concat_list("j", "j"),
    ],
)
def test_labels_of_any_dtype(label, tmp_path):
    data = panel("mixed").with_columns(label=label)
    expected = data.regr.ols("y", "x", absorb=["j", "t"]).predict()["prediction"]
    data.regr.ols("y", "x", absorb=["label", "t"]).save(tmp_path / "fit")
    fit = regr.load(tmp_path / "fit")
    assert_allclose(fit.predict(data)["prediction"], expected, 1e-9)
    assert fit.effects()["level"].n_unique() >= 30


class PicklingExecutor(ThreadPoolExecutor):
    def submit(self, job):
        return super().submit(pickle.loads(pickle.dumps(job)))


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        ("ols", "y ~ x + z | i + j + t", {}),
        ("ols", "y ~ x + z | i + j + t", {"by": "g"}),
        ("iv", "y ~ z | i + t | x ~ q", {}),
        ("glm", "y ~ x | i + t", {"family": "poisson"}),
    ],
)
def test_partitioned_rows_give_the_same_fit(model, formula, options):
    i, q = pl.col("i"), pl.col("x") + pl.col("w")
    data = panel("chains", n=900).with_columns(g=i % 2, i=pl.format("w{}", i), q=q)
    options = {"weights": "w", "cov": regr.cluster("j"), **options}
    frames = [part.lazy() for part in (data.clear(), *data.iter_slices(450))]
    with PicklingExecutor(2) as executor:
        spread = getattr(regr.partitioned(frames, executor), model)(formula, **options)
    whole = getattr(data.regr, model)(formula, **options)
    for verb in ("inference", "metrics", "effects"):
        assert_same(getattr(spread, verb)(), getattr(whole, verb)(), 1e-8)


def test_a_group_that_overflows_spoils_no_other():
    data = panel("mixed").with_columns(g=pl.col("i") % 2)
    huge = data.with_columns(pl.col("x") * 10.0 ** (200 * pl.col("g")))
    with pytest.warns(regr.FitWarning, match="non_finite"):
        found = huge.regr.ols("y", "x", absorb=list("ijt"), by="g").inference()
    alone = data.filter(g=0).regr.ols("y", "x", absorb=list("ijt")).inference()
    assert_same(found.filter(g=0).drop("g"), alone)


def test_what_cannot_be_done_is_refused():
    data = panel("mixed")
    fit = data.regr.ols("y", "x", absorb="i")
    with pytest.raises(TypeError, match="needs its rows again"):
        fit.update(data)
    with pytest.raises(ValueError, match="cannot be combined"):
        data.regr.ols("y", "x", absorb="i", positive=True)
    with pytest.raises(regr.FitError, match="too_few_rows"):
        data.regr.ols("y", "x", absorb="z")
    many = pl.select(i=pl.int_range(9000) // 3, j=pl.int_range(9000) % 2999, y=pl.int_range(9000))
    with pytest.raises(ValueError, match="hc1"):
        many.regr.ols("y", pl.col("y").sin().alias("x"), absorb=["i", "j"], cov="hc2")


@pytest.mark.parametrize("n_units", [12, 3000])
def test_one_treated_unit_cannot_show_its_own_variance(n_units):
    rng, (i, t) = np.random.default_rng(0), np.divmod(np.arange(8 * n_units), 8)
    x, y = rng.normal(size=(2, len(i)))
    data = pl.DataFrame({"i": i, "t": t, "x": x, "y": y, "one": (i == 5) & (t > 3)})
    data = data.with_columns(two=pl.col("i").is_in([2, 7]) & (pl.col("t") > 3))
    with pytest.warns(regr.FitWarning, match="are null for 'one'"):
        fit = data.regr.ols("y ~ x + one + two | i + t", cov=regr.cluster("i"))
    assert fit.inference()["std_error"].is_null().to_list() == [False, True, False]


def test_error_decomposition_tells_levels_apart():
    rng = np.random.default_rng(0)
    i, x, noise = rng.integers(6, size=6000), rng.normal(size=6000), rng.normal(size=6000)
    data = pl.DataFrame({"i": i, "x": x, "y": i * x + noise})
    found = data.regr.ols("y ~ x | i").error_decomposition()
    assert_allclose(found["irreducible"], 1, 0.1)


@pytest.mark.parametrize("by", [None, "g"])
def test_a_large_third_effect_that_follows_from_the_others_is_counted_exactly(by):
    rng, n = np.random.default_rng(0), 40_000
    i, j = rng.integers(3000, size=n), rng.integers(1500, size=n)
    data = pl.DataFrame({"i": i, "j": j, "t": i % 4 + j % 5, "y": rng.normal(size=n)})
    data = data.with_columns(x=pl.col("y").shuffle(0))
    data = pl.concat([data.with_columns(g=g) for g in range(1 + bool(by))])
    metrics = data.regr.ols("y", "x", absorb=["i", "j", "t"], by=by).metrics()
    # Two constants repeat, and so does the trend in `t`.
    assert (metrics["df_absorbed"] == 3000 + 1500 + 8 - 3).all()


@pytest.mark.parametrize("layout", ["runs", "shuffled", "scan"])
def test_many_text_labels_give_what_numbers_give(layout):
    data = panel("mixed", n=90_000).sort("i", descending=True)
    text = data.with_columns(pl.col("i", "j").cast(pl.String).str.zfill(6))
    text = text if layout == "runs" else text.sample(fraction=1, shuffle=True, seed=0)
    ours, theirs = (
        rows.regr.ols("y ~ x + z | j + i + t", cov=regr.cluster("i", "j"))
        for rows in (text.lazy() if layout == "scan" else text, data)
    )
    ours = ours.collect() if layout == "scan" else ours
    assert_same(ours.inference(), theirs.inference(), 1e-9)
    assert_allclose(ours.effects()["estimate"], theirs.effects()["estimate"], atol=1e-7)
    exported = text.select(ours.to_expr()).to_series()
    assert_allclose(exported, ours.predict(text)["prediction"], atol=1e-9)


def test_an_effect_of_one_level_changes_nothing():
    data = panel("line", n=6000).with_columns(one=0, pair=pl.col("j") // 2)
    for cov in ("classical", regr.cluster("pair")):
        ours, theirs = (data.regr.ols(f"y ~ x | i + j{e}", cov=cov) for e in (" + one", ""))
        assert_same(ours.inference(), theirs.inference(), 1e-8)


def test_the_effects_of_a_gravity_model_are_counted_exactly():
    countries, years = 40, 20
    a, b, t = np.indices((countries, countries, years)).reshape(3, -1)
    x, y = np.random.default_rng(0).normal(size=(2, len(t)))
    data = pl.DataFrame({"a": a, "b": b, "t": t, "x": x, "y": y})
    metrics = data.regr.ols("y ~ x | a^t + b^t + a^b").metrics()
    assert metrics["df_absorbed"].item() == data.height - (countries - 1) ** 2 * (years - 1)


@pytest.mark.filterwarnings("ignore:.*rank_deficient")
@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("ols", {"weights": "w"}),
        ("glm", {"family": "gamma"}),
        ("iv", {"endogenous": "d", "instruments": "w"}),
    ],
)
def test_collinear_features_do_not_hide_behind_the_solvers_error(model, options, by):
    noise = np.random.default_rng(1).normal(size=3000)
    data = panel("mixed", n=3000).with_columns(
        both=pl.col("x") - 3 * pl.col("z") + pl.col("j").sin(),
        free=np.roll(noise, 1),
        d=pl.col("w") + noise,
        g=pl.row_index() % 2,
    )
    fit, without = (
        getattr(data.regr, model)("y", features, absorb=list("ijt"), by=by, **options)
        for features in (["x", "z", "both", "free"], ["x", "z", "free"])
    )
    assert set(fit.metrics()["status"]) == {"rank_deficient"}
    known = ~pl.col("term").is_in(["x", "z", "both"])
    assert_same(fit.inference().drop_nulls("estimate"), without.inference().filter(known), 1e-7)
    assert_same(fit.predict(), without.predict(), 1e-8)


def test_nearly_collinear_features_keep_their_coefficients():
    data = panel("mixed").with_columns(near=pl.col("x") + 1e-9 * pl.col("z"))
    ours = data.regr.ols("y", ["x", "near"], absorb=["i", "j"]).coefficients()
    theirs = data.regr.ols("y", ["x", "z"], absorb=["i", "j"]).coefficients()
    assert_allclose(ours["near"] * 1e-9, theirs["z"], 1e-5)
