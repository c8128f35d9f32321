"""GLMs with absorbed effects, against the same fits with dummies."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import polars_regr as regr
from tests.support import assert_same, numbers

DUMMIES = [regr.categorical(name) for name in "ijt"]


def _data(n=900):
    rng = np.random.default_rng(0)
    i, j, t = (rng.integers(count, size=n) for count in (30, 8, 4))
    x, z, offset = rng.normal(size=n) + np.sin(i), rng.normal(size=n), rng.uniform(0, 1, n)
    eta = 0.4 * x - 0.3 * z + np.cos(i) / 2 + j / 10 - t / 4
    targets = {"count": rng.poisson(np.exp(eta + offset)), "amount": rng.gamma(3, np.exp(eta))}
    targets["yes"] = rng.random(n) < 1 / (1 + np.exp(-eta))
    columns = {"i": i, "j": j, "t": t, "x": x, "z": z, "offset": offset}
    return pl.DataFrame({**columns, **targets, "w": rng.uniform(0.5, 2, n)})


DATA = _data()


@pytest.mark.parametrize("cov", ["classical", regr.cluster(pl.col("x").round(1))], ids=str)
@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("count", {"family": "poisson", "offset": "offset"}),
        ("count", {"family": "quasipoisson", "weights": "w"}),
        ("count", {"family": "negative_binomial", "theta": 3}),
        ("count", {"family": "tweedie", "power": 1.4}),
        ("amount", {"family": "gamma", "weights": "w"}),
        ("amount", {"family": "gaussian", "weights": "w", "offset": "offset"}),
        ("yes", {"family": "binomial", "weights": "w"}),
        ("yes", {"family": "binomial", "link": "probit", "offset": "offset"}),
        ("yes", {"family": "binomial", "link": "cloglog"}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*overdispersed", "ignore:.*are null for")
def test_equals_the_fit_with_dummies(target, options, cov):
    absorbed = DATA.regr.glm(target, ["x", "z"], absorb=list("ijt"), cov=cov, **options)
    dummies = DATA.regr.glm(target, ["x", "z", *DUMMIES], cov=cov, **options)
    assert_same(absorbed.inference(), dummies.inference()[1:3], 1e-8)
    assert_same(absorbed.predict(), dummies.predict(), 1e-8)
    expected = dummies.metrics().drop("rank", "n_iter")
    assert_same(absorbed.metrics().select(expected.columns), expected, 1e-8)


def test_poisson_against_statsmodels():
    design = DATA.select("x", "z", "i").to_dummies("i").to_numpy()
    theirs = sm.GLM(DATA["count"].to_numpy(), design, sm.families.Poisson()).fit(cov_type="HC0")
    ours = DATA.regr.glm("count ~ x + z | i", family="poisson", cov="hc0").inference()
    assert_allclose(ours["estimate"], theirs.params[:2], 1e-7)
    assert_allclose(ours["std_error"], theirs.bse[:2], 1e-7)


def test_only_an_effect():
    data = pl.DataFrame({"g": [*"aabbccd"], "y": [1, 3, 2, 6, 0, 0, 7]})
    with pytest.warns(regr.FitWarning, match="separate 2 rows"):
        fit = data.regr.glm("y", [], family="poisson", absorb="g")
    with pytest.warns(regr.FitWarning, match="predictions are null"):
        assert_allclose(fit.predict()["prediction"], [2, 2, 4, 4, np.nan, np.nan, 7], 1e-10)
    assert_allclose(fit.effects()["estimate"], np.log([2, 4, np.nan, 7]), 1e-10)
    assert fit.metrics().select("n_obs", "n_singletons", "n_separated").row(0) == (4, 1, 2)


@pytest.mark.parametrize(("target", "family"), [("count", "poisson"), ("yes", "binomial")])
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.filterwarnings("ignore:.*overdispersed")
def test_rows_that_two_effects_separate_together(target, family, lazy, monkeypatch):
    # Two blocks of levels, joined only by zeros, which one block's effects can push away.
    i, j = pl.col("i"), pl.col("j")
    kept = DATA.filter((i < 15) == (j < 4))
    joining = DATA.filter(i < 15, j >= 4).head(9).with_columns(count=0, yes=False)
    data, options = pl.concat([kept, joining], how="vertical_relaxed"), {"family": family}
    expected = kept.regr.glm(target, "x", absorb=["i", "j"], **options).inference()
    monkeypatch.setattr("polars_regr.passes.source._HELD_CELLS", 1)
    with pytest.warns(regr.FitWarning, match="separate 9 rows"):
        fit = (data.lazy() if lazy else data).regr.glm(target, "x", absorb=["i", "j"], **options)
        assert_same(fit.inference().lazy().collect(), expected, 1e-8)


def test_a_dummy_whose_counts_are_all_zero():
    data = DATA.with_columns(rare=(pl.col("count") == 0) & (pl.col("z") > 1))
    with pytest.raises(regr.FitError, match=r"separated.*'rare'"):
        data.regr.glm("count", ["x", "rare"], family="poisson", absorb=["i", "t"])
    with pytest.raises(regr.FitError, match=r"separated.*900 rows"):
        data.regr.glm("rare", "x", family="binomial", absorb="rare")


def test_an_absorbed_feature_is_null():
    options = {"family": "gamma", "absorb": list("ijt")}
    both = (pl.col("i").sin() + pl.col("t").sqrt()).alias("both")
    with pytest.warns(regr.FitWarning, match="'both'"):
        fit = DATA.regr.glm("amount", [both, "x"], **options)
    plain = DATA.regr.glm("amount", "x", **options)
    assert_allclose(numbers(fit.coefficients()), [np.nan, plain.coefficients().item()], 1e-8)
    assert_same(fit.predict(), plain.predict(), 1e-8)


def test_counts_of_very_different_sizes():
    flows = DATA.with_columns((pl.col("count") * (pl.col("i") * 0.6 + pl.col("j")).exp()).floor())
    fit = flows.regr.glm("count", "x", family="poisson", absorb=["i", "j"], cov="hc1")
    for effect in "ij":  # a Poisson fit reproduces each level's total
        totals = fit.predict().group_by(effect).agg(pl.sum("count", "prediction"))
        assert_allclose(totals["prediction"], totals["count"], 1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "poisson", "alpha": 1.0},
        {"family": "poisson", "link": "identity"},
        {"family": "negative_binomial"},
        {"family": "gamma", "cov": "hc3"},
    ],
)
def test_refusals(options):
    with pytest.raises(ValueError, match="`absorb` cannot be combined"):
        DATA.regr.glm("amount", "x", absorb="i", **options)


@pytest.mark.filterwarnings("ignore:.*effects separate")
@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("seed", range(3))
def test_separated_rows_are_those_that_a_linear_program_finds(family, seed):
    rng, n = np.random.default_rng(seed), 240
    i = rng.integers(40, size=n)
    j, y = i // 2 + rng.integers(3, size=n), rng.random(n) < 0.35
    data = pl.DataFrame({"i": i, "j": j, "y": y * 1})
    signed = data.select("i", "j").to_dummies().to_numpy() * (2.0 * y[:, None] - 1)
    free, k = ~y | (family == "binomial"), signed.shape[1]
    # As many rows as possible move towards their end, and no other moves at all.
    rows, bounds = np.hstack([signed, -np.eye(n)]), [(None, None)] * k + [(0, f) for f in free]
    cost, tied = np.append(np.zeros(k), -np.ones(n)), rows[~free]
    moves = linprog(cost, -rows, np.zeros(n), tied, np.zeros(len(tied)), bounds).x[k:]
    fit = data.regr.glm("y ~ 1 | i + j", family=family)
    assert fit.metrics()["n_separated"].item() == (moves > 0.5).sum() > 0


@pytest.mark.filterwarnings("ignore:.*(effects separate|predictions are null)")
@pytest.mark.parametrize("seed", range(4))
def test_a_logit_with_very_unequal_weights_converges(seed):
    weights = np.exp(3 * np.random.default_rng(seed).normal(size=DATA.height))
    data = DATA.with_columns(w=weights, i=pl.row_index() % 120)
    fit = data.regr.glm("yes ~ x | i + j", family="binomial", weights="w")
    scores = fit.residuals().select("i", "j", "x", score=pl.col("residual") * pl.col("w"))
    sums = [pl.col("score").sum().over(e).abs().max() for e in "ij"]
    assert scores.select(pl.max_horizontal(*sums, pl.col("score").dot("x").abs())).item() < 1e-6


def test_an_outlier_far_on_the_wrong_side_costs_no_digits():
    data = DATA.with_columns(yes=pl.col("x") + pl.col("z") / 2 > 0, w=1.0)
    data = pl.concat([data, data.head(1).with_columns(x=-20.0, yes=True, w=1e-3)])
    options = {"family": "binomial", "weights": "w"}
    ours = data.regr.glm("yes", "x", absorb=list("ijt"), **options)
    theirs = data.regr.glm("yes", ["x", *DUMMIES], **options)
    assert_same(ours.inference(), theirs.inference()[1], 1e-8)
    assert_same(ours.predict(), theirs.predict(), 1e-8)
