"""Mixed models: against lme4, statsmodels and dense algebra, by simulation, and on awkward data."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import polars_regr as regr
from polars_regr.solvers.mixed import matrices
from tests.support import assert_same, numbers, sample

DATA = Path(sm.__file__).parent / "regression" / "tests" / "results"
SQUARE = regr.poly("Time", 2)


def real(name):
    """The pigs of geepack's `dietox` and lme4's `Pastes` come with statsmodels."""
    if not (path := DATA / f"{name}.csv").exists():
        pytest.skip(f"this statsmodels does not come with {name}.csv")
    return pl.DataFrame(pd.read_csv(path).to_dict("list"))


def simulated(seed, groups=30, size=6, sd=0.5):
    """Rows, and each group's true intercept and slope around (1, -1)."""
    rng = np.random.default_rng(seed)
    g = np.arange(groups).repeat(rng.integers(1, 2 * size, groups))
    x, truth = rng.normal(size=len(g)), rng.normal([1, -1], sd, (groups, 2))
    y = truth[g, 0] + truth[g, 1] * x + rng.normal(size=len(g))
    return pl.DataFrame({"g": g, "x": x, "y": y}), truth


def results(fit, rows):
    predictions = fit.predict(rows, interval="prediction")
    return [fit.population(), fit.inference(), fit.metrics(), predictions]


def assert_same_fit(left, right, rows, tolerance=1e-7):
    for ours, theirs in zip(results(left, rows), results(right, rows), strict=True):
        assert_same(ours, theirs, tolerance)


# From lme4 2.0.6 with bobyqa at rhoend=1e-12: logLik, AIC, BIC and sigma; fixef; its errors; the
# standard deviations of VarCorr; coef of the first pig; hatvalues of the first row.
LME4 = {
    "Weight ~ Time + (Time | Pig)": (
        {"features": "Time"},
        [-2217.04745915, 4446.09491829, 4474.64348532, 2.45712232],
        [15.73865022, 6.93901412, 0.55012527, 0.07982540, 4.41513927, 0.64502867],
        [15.10971917, 6.84820577, 0.24498463],
    ),
    "the same, REML = FALSE": (
        {"features": "Time", "method": "ml"},
        [-2215.75279306, 4443.50558611, 4472.05415314, 2.45712032],
        [15.73862646, 6.93901961, 0.54629294, 0.07926953, 4.38074545, 0.64007422],
        [15.10989268, 6.84821091, 0.24428188],
    ),
    "the same, weights = 1 / Time": (
        {"features": "Time", "weights": 1 / pl.col("Time")},
        [-2306.67271807, 4625.34543614, 4653.89400316, 1.20452557],
        [17.50325549, 6.66689444, 0.45513776, 0.08242863, 3.70915859, 0.66548989],
        [17.51261541, 6.48447551, 0.50173868],
    ),
    "Weight ~ Time + factor(Cu) + (1 | Pig)": (
        {"features": ["Time", regr.categorical("Cu")], "varying": "intercept"},
        [-2400.79834836, 4813.59669672, 4842.14526375, 3.37148652],
        [15.42237942, 6.94251687, -0.83542191, 1.77350786],
        [1.35716163, 0.03338729, 1.85658438, 1.87506403, 6.35136952],
        [14.50353866, 6.94251687, -0.83542191, 1.77350786, 0.08447000],
    ),
    "Weight ~ Time + (0 + Time | Pig)": (
        {"features": "Time", "varying": ["Time"]},
        [-2380.1397613, 4768.27952259, 4787.31190061, 3.26600212],
        [15.74062873, 6.93855754, 0.23735444, 0.10777613, 0.87229247],
        [15.74062873, 6.77420609, 0.005596384],
    ),
    "Weight ~ 0 + Time + (0 + Time | Pig)": (
        {"features": "Time", "intercept": False},
        [-3122.78334643, 6251.56669287, 6265.84097638, 8.37313161],
        [8.83460376, 0.10369520, 0.81553747],
        [8.68396607, 0.001326768],
    ),
    "Weight ~ Time + I(Time^2) + (Time + I(Time^2) | Pig)": (
        {"features": SQUARE},
        [-2059.50043193, 4139.00086386, 4186.5818089, 1.84810511],
        [18.77361559, 5.63505091, 0.10059776, 0.47460896, 0.19258934, 0.01313622],
        [3.54300025, 1.48620563, 0.09906472],
        [19.23967328, 5.05259008, 0.13878614, 0.39824911],
    ),
    "Weight ~ Time + I(Time^2) + (I(Time^2) | Pig)": (
        {"features": SQUARE, "varying": ["intercept", "Time^2"]},
        [-2158.60700144, 4331.21400288, 4364.52066441, 2.24725558],
        [18.76978803, 5.63719603, 0.10038746, 0.65662954, 0.09728017, 0.00918616],
        [5.06243455, 0.04720859],
        [17.78684250, 5.63719603, 0.09590621, 0.17686045],
    ),
}


@pytest.mark.parametrize("formula", LME4)
def test_equals_lme4(formula):
    options, measures, *common, first = LME4[formula]
    fit = real("dietox").regr.mixed("Weight", by="Pig", **options)
    found = fit.metrics().select("log_likelihood", "aic", "bic", "sigma").row(0)
    assert_allclose(found, measures, 1e-6)
    assert found[0] > measures[0] - 1e-7
    columns = fit.population().select("estimate", "std_error", "group_sd")
    assert_allclose(pl.concat(columns.get_columns()).drop_nulls(), np.hstack(common), 1e-5)
    leverage = fit.augment(diagnostics=True)["leverage"][0]
    assert_allclose([*fit.coefficients().row(0)[1:], leverage], first, 1e-5)


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize(
    ("name", "target", "features", "by"),
    [("dietox", "Weight", ["Time"], "Pig"), ("pastes", "strength", [], "batch")],
)
def test_equals_statsmodels(name, target, features, by, method):
    rows = real(name)
    fit = rows.regr.mixed(target, features, by=by, method=method)
    x = rows.select(*features, one=pl.repeat(1.0, rows.height)).select("one", *features).to_numpy()
    model = sm.MixedLM(rows[target].to_numpy(), x, rows[by].to_numpy(), x)
    with warnings.catch_warnings(action="ignore"):
        theirs = model.fit(reml=method == "reml", method="lbfgs" if features else "bfgs")
    assert -1e-8 < fit.metrics()["log_likelihood"][0] - theirs.llf < 1e-3
    assert_allclose(fit.population()["group_sd"], np.sqrt(np.diag(theirs.cov_re)), 1e-2)
    effects = np.array([theirs.random_effects[key] for key in fit.coefficients()[by]])
    assert_allclose(numbers(fit.coefficients(), by), (theirs.fe_params + effects).ravel(), 2e-3)


def test_a_balanced_mean_has_the_t_test_of_the_groups_means():
    rows = real("pastes")
    means = rows.group_by("batch").agg(pl.col("strength").mean())["strength"]
    expected = stats.ttest_1samp(means, 0).confidence_interval(0.9)
    found = rows.regr.mixed("strength", [], by="batch").population(0.9)
    assert_allclose(found.select("conf_low", "conf_high").row(0), expected, 1e-8)


def test_a_groups_error_is_prasad_and_raos_below_that_of_its_own_fit():
    rows, _ = simulated(0, groups=12)
    fit = rows.regr.mixed("y", [], by="g")
    between, noise = fit.population()["group_sd"][0] ** 2, fit.metrics()["sigma"][0] ** 2
    z = np.eye(12)[rows["g"]]
    inverse = np.linalg.inv(between * z @ z.T + noise * np.eye(len(z)))
    projection = inverse - np.outer(inverse.sum(0), inverse.sum(0)) / inverse.sum()
    parts = [projection @ z @ z.T, projection]
    spread = np.linalg.inv([[np.trace(a @ b) / 2 for a in parts] for b in parts])
    own, direction = noise / z.sum(0), np.array([noise, -between])
    kept = own / (own + between)
    third = direction @ spread @ direction / z.sum(0) ** 2 / (own + between) ** 3
    levelled = 1 / (1 / (2 * third) + 1 / (own * kept))
    expected = between * kept + kept**2 / inverse.sum() + levelled
    assert_allclose(fit.inference()["std_error"] ** 2, expected, 1e-8)


def test_beats_separate_and_pooled_fits_and_its_intervals_cover():
    errors, covered, means = [], [], []
    for seed in range(40):
        rows, truth = simulated(seed)
        fit, slopes = rows.regr.mixed("y", "x", by="g"), truth[:, 1]
        with warnings.catch_warnings(action="ignore"):  # a group of one row has no slope alone
            fits = fit, rows.regr.ols("y", "x", by="g"), rows.regr.ols("y", "x")
        errors.append([np.nanmean((f.coefficients()["x"].to_numpy() - slopes) ** 2) for f in fits])
        for table, values, found in (
            (fit.inference(), truth, covered),
            (fit.population(), [1, -1], means),
        ):
            low, high = table.select("conf_low", "conf_high").to_numpy().T
            found.append(np.mean((low < np.ravel(values)) & (np.ravel(values) < high)))
    mixed, separate, pooled = np.median(errors, axis=0)
    assert mixed < 0.5 * separate
    assert mixed < 0.7 * pooled
    assert 0.93 < np.mean(covered) < 0.975
    assert np.mean(means) > 0.88


def test_a_variance_of_zero_is_an_answer():
    one, _ = simulated(0, groups=1, size=20)
    rows = pl.concat(one.with_columns(g=g) for g in range(6))
    fit, pooled = rows.regr.mixed("y", "x", by="g"), rows.regr.ols("y", "x").inference()
    assert fit.population()["group_sd"].to_list() == [0, 0]
    columns = "estimate", "std_error"
    assert_same(fit.population().select(columns), pooled.select(columns))
    assert_allclose(fit.coefficients()["x"], pooled["estimate"][1])


@pytest.mark.parametrize("noise", [1e-6, 0])
def test_groups_that_fit_all_but_exactly_keep_their_own_coefficients(noise):
    rows, truth = simulated(1, size=10)
    g, x = rows["g"].to_numpy(), rows["x"].to_numpy()
    rows = rows.with_columns(y=truth[g, 0] + truth[g, 1] * x + noise * np.cos(x * 1e3))
    fit = rows.filter(pl.len().over("g") > 3).regr.mixed("y", "x", by="g")
    truth = truth[fit.coefficients()["g"]]
    assert_allclose(numbers(fit.coefficients(), "g"), truth.ravel(), atol=1e-5)
    assert_allclose(fit.population()["group_sd"], truth.std(axis=0, ddof=1), 1e-3)
    assert fit.inference()["std_error"].to_numpy().max() < 1e-5


@pytest.mark.parametrize("seed", [6, 30])
def test_tiny_groups_that_differ_hugely_in_one_direction_have_errors(seed):
    rng, g = np.random.default_rng(seed), np.repeat(range(5), [1, 1, 2, 1, 41])
    x, truth = rng.normal(size=(46, 2)), rng.normal(size=(5, 1)) * rng.normal(size=3) * 1e5
    y = truth[g, 0] + np.vecdot(x, truth[g, 1:]) + rng.normal(size=46)
    rows = pl.DataFrame({"g": g, "a": x[:, 0], "b": x[:, 1], "y": y})
    errors = rows.regr.mixed("y ~ a + b", by="g").inference()["std_error"]
    assert errors.null_count() == 0
    alone = rows.filter(g=4).regr.ols("y ~ a + b").inference()["std_error"]
    assert (errors[-3:] / alone).is_between(0.5, 1.5).all()


def test_finds_the_highest_peak_when_one_row_shows_the_noise():
    rng = np.random.default_rng(25)
    g = np.repeat(range(8), [4, 3, 3, 2, 2, 2, 1, 1])
    x = rng.normal(size=(len(g), 2))
    truth = rng.normal(size=(8, 3)) @ rng.normal(size=(3, 3)) * 5
    y = truth[g, 0] + np.vecdot(x, truth[g, 1:]) + rng.normal(size=len(g))
    rows = pl.DataFrame({"g": g, "a": x[:, 0], "b": x[:, 1], "y": y})
    found = rows.regr.mixed("y ~ a + b", by="g", method="ml").metrics()["log_likelihood"][0]
    assert found == pytest.approx(-50.2346, abs=1e-3)  # the next highest is -51.28


def test_units_and_levels_do_not_matter():
    rows, _ = simulated(2)
    moved = rows.with_columns(x=pl.col("x") * 1e6 + 1e11, y=pl.col("y") * 1e-5 + 1)
    plain, far = (each.regr.mixed("y", regr.poly("x", 3), by="g") for each in (rows, moved))
    for ours, theirs in zip(
        *(f.predict(interval="confidence")[:, -3:] for f in (far, plain)), strict=True
    ):
        assert_allclose((ours - 1) * 1e5, theirs, atol=1e-6)


def test_groups_without_a_fit_of_their_own_get_an_estimate():
    rows, _ = simulated(3)
    more = pl.DataFrame({"g": [90, 91, 91, 92], "x": [1.0, 2, 2, 1], "y": [3.0, 1, 2, None]})
    fit = pl.concat([rows, more]).regr.mixed("y", "x", by="g")
    assert fit.metrics()["status"].unique().to_list() == ["ok"]
    assert not any(fit.inference().null_count().row(0))
    assert_allclose(fit.coefficients().row(-1)[1:], fit.population()["estimate"])


@pytest.mark.parametrize("features", [[], [regr.poly("b", 2)], [regr.categorical("label")]])
def test_an_unseen_group_gets_the_common_mean_and_wider_intervals(features):
    rows = sample(groups=12)
    fit = rows.regr.mixed("y", ["a", *features], by="g")
    new = rows.head(1).with_columns(a=2.0, b=2.0, label=pl.lit("north"))
    new = pl.concat([new, new.with_columns(g=pl.lit(99, pl.Int64))])
    found = fit.predict(new, interval="confidence")
    powers = {"intercept": 1, "a": 2, "b": 2, "b^2": 4}
    expected = sum(powers.get(term, 0) * value for term, value in fit.population()[:, :2].rows())
    assert found["prediction"][1] == pytest.approx(expected)
    width = found["prediction_high"] - found["prediction_low"]
    assert width[1] > 2 * width[0]
    for i in range(2):
        assert_same(fit.predict(new[i].lazy(), interval="confidence").collect(), found[i])
    assert fit.score(new)["n_obs"].to_list() == [1, 1]
    slopes = fit.margins("a", data=new)
    assert slopes["estimate"][1] == pytest.approx(fit.population()["estimate"][1])
    assert slopes["std_error"][1] > fit.population()["group_sd"][1]
    assert_same(slopes[0], fit.margins("a", data=new[0]))
    assert_same(slopes[1], fit.margins("a", data=new[1].lazy()).collect())


def test_an_unseen_groups_interval_covers_where_the_spread_is_barely_known():
    new, covered = pl.DataFrame({"g": [-1], "x": 0.0}), []
    for seed in range(60):
        fit = simulated(seed, groups=210, size=2, sd=0.25)[0].regr.mixed("y", "x", by="g")
        limits = fit.predict(new, interval="confidence").row(0)[-2:]
        covered.append(np.diff(stats.norm.cdf(limits, 1, 0.25)))
    assert 0.94 < np.mean(covered) < 0.99


def test_levels_mean_the_same_in_every_group():
    rows = sample(groups=12).filter((pl.col("label") != "north") | (pl.col("g") > 3))
    dummies = {f"label[{name}]": (pl.col("label") == name) * 1.0 for name in ("south", "west")}
    fit = rows.regr.mixed("y", ["a", regr.categorical("label")], by="g")
    by_hand = rows.regr.mixed("y", ["a", *(e.alias(name) for name, e in dummies.items())], by="g")
    assert_same_fit(fit, by_hand, sample(groups=14))


def test_a_troubled_group_has_a_status_and_informs_no_other():
    rows, _ = simulated(4)
    rows = rows.filter(pl.len().over("g") > 1)
    more = pl.DataFrame({"g": [90, 90, 91, 92, 92], "x": [1.0] * 5, "y": [np.inf, 1, 9, 1e200, 0]})
    with pytest.warns(regr.FitWarning, match="too_few_rows.*non_finite"):
        fit = pl.concat([rows, more]).regr.mixed("y", "x", by="g", min_samples=2)
    assert fit.metrics()["status"][-3:].to_list() == ["non_finite", "too_few_rows", "non_finite"]
    assert fit.inference()[-6:, 2:].null_count().row(0) == (6,) * 6
    assert_same(fit.inference()[:-6], rows.regr.mixed("y", "x", by="g").inference(), 1e-7)


def test_collinear_terms_are_null_and_change_nothing_else():
    rows = sample(groups=12).with_columns(twice=2 * pl.col("b"))
    with pytest.warns(regr.FitWarning, match="null coefficients for 'b', 'twice'"):
        fit = rows.regr.mixed("y", ["b", "twice", "a"], by="g")
    plain = rows.regr.mixed("y", ["b", "a"], by="g")
    assert_same(fit.population()[[0, 3]], plain.population()[[0, 2]], 1e-7)
    assert fit.population()[1:3, 1:].null_count().row(0) == (2,) * 7
    new = rows.with_columns(g=pl.col("g") + 1)
    assert_same(*(f.predict(new, interval="confidence") for f in (fit, plain)), 1e-7)


def test_a_term_whose_variation_cannot_show_is_shared():
    rows = sample(groups=12).with_columns(big=pl.col("g") > 5)
    with pytest.warns(regr.FitWarning, match="cannot show how 'big' would vary"):
        fit = rows.regr.mixed("y", ["big", "a"], by="g")
    named = rows.regr.mixed("y", ["big", "a"], by="g", varying=["intercept", "a"])
    assert_same_fit(fit, named, rows)


@pytest.mark.parametrize("keys", [pl.lit(0), pl.col("t")])
def test_groups_that_cannot_be_told_from_noise_have_no_result(keys, tmp_path):
    rows = sample(40).with_columns(g=keys)
    with pytest.warns(regr.FitWarning, match="it takes two groups"):
        rows.regr.mixed("y", "a", by="g").save(tmp_path / "fit")
    fit = regr.load(tmp_path / "fit")
    assert fit.metrics()["status"].unique().to_list() == ["too_few_rows"]
    assert fit.population()["estimate"].null_count() == 2
    assert fit.inference()["std_error"].is_null().all()
    with pytest.warns(regr.FitWarning, match="has not seen"):
        assert fit.predict(rows.with_columns(g=-1))["prediction"].is_null().all()


@pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
@pytest.mark.parametrize("features", [["a", regr.poly("c", 2)], ["a", regr.categorical("label")]])
def test_every_way_to_the_rows_gives_one_fit(features, tmp_path, monkeypatch):
    rows, new = sample(900, groups=20).sort("label", descending=True), sample(50, groups=22)
    parts = [rows[:200], rows[200:].filter(g=3), rows[200:].filter(pl.col("g") != 3)]

    def fit(source):
        return source.mixed(["y", "b"], features, by="g", weights="w")

    whole, lazy = fit(rows.regr), fit(rows.lazy().regr)
    assert lazy.population().collect_schema() == whole.population().schema
    assert_same(lazy.population().collect(), whole.population())
    fit(parts[0].regr).save(tmp_path / "part")
    whole.save(tmp_path / "whole")
    with ThreadPoolExecutor(1) as executor:
        spread = fit(regr.partitioned([part.lazy() for part in parts], executor))
    monkeypatch.setattr(matrices, "_CELLS_PER_CHUNK", 200)
    others = [
        regr.load(tmp_path / "part").update(parts[1]).update(parts[2].lazy()),
        regr.merge([fit(part.regr) for part in parts]),
        regr.load(tmp_path / "whole"),
        spread,
    ]
    for other in others:
        assert_same_fit(other, whole, new, 1e-6)


def test_formulas_and_the_verbs_after_the_fit():
    rows = sample(900, groups=12).filter((pl.col("label") != "north") | (pl.col("g") > 3))
    fit = rows.regr.mixed("y ~ a * label", by="g", varying=["intercept", "a"])
    fixed = rows.cast({"label": pl.Enum(["north", "south", "west"])})
    same = fixed.regr.mixed("y ~ a * label", by="g", varying=["intercept", "a"])
    assert_same(fit.inference(), same.inference(), 1e-7)
    new = sample(groups=14)
    assert_allclose(new.select(fit.to_expr()).to_series(), fit.predict(new)["prediction"])
    assert_allclose(fit.test("a")["p_value"], fit.inference().filter(term="a")["p_value"])

    rows = rows.with_columns(fold=pl.col("t") % 2)
    halves = [
        rows.filter(fold=1 - k).regr.mixed("y ~ a", by="g").residuals(rows.filter(fold=k))
        for k in (0, 1)
    ]
    errors = pl.concat(halves).group_by("g", "fold").agg(pl.col("residual").pow(2).mean())
    errors = errors.group_by("g").mean().sort("g")
    found = rows.regr.mixed("y ~ a", by="g").cross_validate(regr.cv("fold"))
    assert_allclose(found["cv_error"], errors["residual"], 1e-7)


def test_many_groups_are_sliced_without_changing_their_errors():
    rows, _ = simulated(5, groups=50_000, size=3)
    fit = rows.regr.mixed("y", "x", by="g")
    assert_allclose(fit.population()["group_sd"], 0.5, 0.05)
    ends = pl.DataFrame({"g": [0, 49_999], "x": 0.0})
    limits = fit.inference().filter(term="intercept")[[0, -1]]
    assert_allclose(fit.predict(ends, interval="confidence")["prediction_low"], limits["conf_low"])
    assert f"{fit.coefficients()['x'][0]:.6g}" in repr(fit)


def test_a_stored_file_gives_the_fit_of_its_rows():
    """Written by `fit.save` when format 2 was new. It stands for the files that users have."""
    root = Path(__file__).parents[2]
    rows = pl.read_csv(root / "examples" / "data" / "grunfeld.csv")
    rows = rows.with_columns(half=pl.col("year") % 2)
    features = ["value", regr.poly("capital", 2), regr.categorical("half")]
    fit = rows.regr.mixed("invest", features, by="firm", varying=["intercept", "value"])
    stored = regr.load(root / "tests" / "saving" / "formats" / "v2" / "mixed.fit")
    new = rows.with_columns(pl.col("firm").replace("IBM", "another"))
    assert_same_fit(stored, fit, new, 1e-6)
    assert_same_fit(stored.update(new), fit.update(new), new, 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": []}, "needs `by`"),
        ({"varying": ["z"]}, r"`varying` must name terms or features \('intercept', 'a'\)"),
        ({"varying": []}, "`varying` is empty"),
        ({"varying": pl.col("a")}, "not an expression"),
        ({"method": "em"}, "`method` must be one of"),
        ({"features": regr.spline("a", df=4)}, "must share their terms; give `regr.spline` its"),
        ({"features": regr.scale("a")}, "must share their terms; use the column as it is"),
        ({"features": regr.poly("a", 30)}, "at most 30 can; name fewer in `varying`"),
    ],
)
def test_bad_options_are_refused_before_any_row_is_read(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sample().lazy().regr.mixed("y", **{"features": "a", "by": "g", **options})


def test_population_is_only_for_mixed():
    with pytest.raises(TypeError, match="does not apply to this ols fit"):
        sample().regr.ols("y", "a", by="g").population()


def test_r2_is_centred_where_the_terms_span_a_constant():
    rows = simulated(4, size=20)[0].filter(pl.len().over("g") > 5)
    rows = rows.with_columns(k=pl.int_range(pl.len()) % 2, y=pl.col("y") + 100)
    plain, full = (
        rows.regr.mixed(f"y ~ {lead} + C(k) + x", by="g", varying="x").metrics()["r2"]
        for lead in "10"
    )
    assert_allclose(full, plain, atol=1e-6)
