"""Two-stage least squares and its checks, against linearmodels and the textbook's formulas."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
import statsmodels.api as sm
from linearmodels import IV2SLS, IVGMM
from linearmodels.datasets import card
from numpy.testing import assert_allclose
from scipy.linalg import sqrtm

import polars_regr as regr
from tests.support import assert_same, numbers, run

ROLES = {"endogenous": ["d1", "d2"], "instruments": ["z1", "z2", "z3"]}


def _data(n=500):
    rng = np.random.default_rng(0)
    z1, z2, z3, x, u, v1, v2 = rng.normal(size=(7, n))
    i, t = rng.integers(40, size=n), rng.integers(5, size=n)
    d1, d2 = z1 + 0.5 * z3 + x + u + v1 + np.sin(i), z2 - z3 - u + v2 + t
    y = 3 + d1 - 2 * d2 + x + u * (1 + np.abs(z1)) + np.cos(i)
    columns = {"y": y, "x": x, "d1": d1, "d2": d2, "z1": z1, "z2": z2, "z3": z3, "i": i, "t": t}
    return pl.DataFrame({**columns, "w": rng.uniform(0.5, 2, n), "one": 1.0})


DATA = _data()
COVS = {
    "classical": ("classical", {"cov_type": "unadjusted"}),
    "hc1": ("hc1", {"cov_type": "robust"}),
    "cluster": (regr.cluster("i"), {"cov_type": "clustered", "clusters": DATA["i"].to_numpy()}),
}


def matrix(*columns):
    return DATA.select(columns).to_numpy()


def checks(fit):
    return {(check, term): rest for check, term, *rest in fit.diagnose().rows()}


@pytest.mark.parametrize(("cov", "options"), COVS.values(), ids=COVS)
@pytest.mark.parametrize("intercept", [True, False])
def test_against_linearmodels(cov, options, intercept):
    exogenous = matrix(*["one"] * intercept, "x")
    given = matrix("y"), exogenous, matrix("d1", "d2"), matrix("z1", "z2", "z3")
    theirs = IV2SLS(*given, weights=matrix("w")).fit(**options, debiased=True)
    fit = DATA.regr.iv("y", "x", **ROLES, weights="w", cov=cov, intercept=intercept)
    table, order = fit.inference(), [0, 2, 3, 1] if intercept else [1, 2, 0]
    assert table["term"].to_list() == ["intercept"] * intercept + ["d1", "d2", "x"]
    assert_allclose(table["estimate"], theirs.params.iloc[order], 1e-10)
    assert_allclose(table["std_error"], theirs.std_errors.iloc[order], 1e-10)
    assert_allclose(fit.residuals()["residual"], theirs.resids, atol=1e-10)
    figures = numbers(fit.metrics().select("r2", "f_statistic"))
    assert_allclose(figures, [theirs.rsquared, theirs.f_statistic.stat], 1e-10)


def test_the_return_to_schooling():
    rows, names = card.load(), ["exper", "expersq", "black", "south", "smsa"]
    theirs = IV2SLS(rows["lwage"], sm.add_constant(rows[names]), rows["educ"], rows["nearc4"])
    data = pl.DataFrame(rows.to_dict("list"))
    ours = data.regr.iv("lwage", names, endogenous="educ", instruments="nearc4", cov="hc0")
    expected = theirs.fit().params["educ"], theirs.fit().std_errors["educ"]
    assert_allclose(ours.inference().row(1)[1:3], expected, 1e-9)
    assert checks(ours)["hansen", None] == [None, None]


@pytest.mark.parametrize("cov", ["classical", "hc1", regr.cluster("i"), regr.hac(2)], ids=str)
def test_checks_are_tests_in_other_regressions(cov):
    found = checks(DATA.regr.iv("y", "x", **ROLES, weights="w", cov=cov))
    first = DATA.regr.ols(["d1", "d2"], ["x", "z1", "z2", "z3"], weights="w", cov=cov)
    for term, statistic, *_, p_value in first.test("z1", "z2", "z3").rows():
        assert_allclose(found["first_stage_f", term], [statistic, p_value], 1e-8)
    controls = ["residual_d1", "residual_d2"]
    second = first.residuals().regr.ols("y", ["x", "d1", "d2", *controls], weights="w", cov=cov)
    expected = numbers(second.test(*controls).select("statistic", "p_value"))
    assert_allclose(found["wu_hausman", None], expected, 1e-8)


def test_spare_instruments():
    given = matrix("y"), matrix("one", "x"), matrix("d1", "d2"), matrix("z1", "z2", "z3")
    sargan, hansen = IV2SLS(*given).fit().sargan, IVGMM(*given).fit().j_stat
    for cov, name, theirs in (("classical", "sargan", sargan), ("hc0", "hansen", hansen)):
        ours = checks(DATA.regr.iv("y", "x", **ROLES, cov=cov))[name, None]
        assert_allclose(ours, [theirs.stat, theirs.pval], 1e-8)


def test_kleibergen_paap_as_in_their_paper():
    controls, n = matrix("one", "x"), DATA.height
    both = matrix("d1", "d2", "z1", "z2", "z3")
    d, z = np.split(both - controls @ np.linalg.lstsq(controls, both)[0], [2], axis=1)
    v = d - z @ (pi := np.linalg.lstsq(z, d)[0])
    g, f = sqrtm(z.T @ z), np.linalg.inv(sqrtm(v.T @ v))
    left, values, right = np.linalg.svd(g @ pi @ f)
    scores = (v[:, :, None] * z[:, None]).reshape(n, -1) @ np.kron(f, np.linalg.inv(g)).T
    picked = np.kron(right[1:], left[:, 1:].T)
    point = picked @ (g @ pi @ f).ravel("F")
    rk = point @ np.linalg.solve(picked @ scores.T @ scores @ picked.T, point)
    for cov, expected in (("hc0", rk / 3), ("classical", values[1] ** 2 * (n - 5) / 3)):
        ours = checks(DATA.regr.iv("y", "x", **ROLES, cov=cov))["kleibergen_paap", None]
        assert_allclose(ours[0], expected, 1e-8)


@pytest.mark.parametrize("cov", ["classical", "hc1", "hc3", regr.cluster("x")], ids=str)
def test_effects_equal_dummies(cov):
    options = {**ROLES, "weights": "w", "cov": cov}
    absorbed = DATA.regr.iv("y", "x", absorb=["i", "t"], **options)
    dummies = DATA.regr.iv("y", ["x", regr.categorical("i"), regr.categorical("t")], **options)
    assert_same(absorbed.inference(), dummies.inference()[1:4], 1e-9)
    assert_same(
        absorbed.predict(DATA.drop(cs.starts_with("z"))),
        dummies.predict(DATA.drop(cs.starts_with("z"))),
    )
    for key in (("first_stage_f", "d2"), ("kleibergen_paap", None), ("wu_hausman", None)):
        assert_allclose(checks(absorbed)[key], checks(dummies)[key], 1e-7)


def test_update_merge_and_load(tmp_path):
    data = DATA.sort("t", descending=True)  # so that later rows bring new levels

    def fit(rows):
        return rows.regr.iv("y", ["x", regr.categorical("t")], **ROLES)

    fit(data[:250]).save(tmp_path / "fit")
    for pooled in (
        regr.load(tmp_path / "fit").update(data[250:]),
        regr.merge([fit(data[:250]), fit(data[250:])]),
    ):
        assert_same(pooled.inference(), fit(data).inference())
        assert_same(pooled.diagnose(), fit(data).diagnose())


def test_instruments_may_be_selectors_and_bases(interface):
    def fit(*instruments):
        options = {"endogenous": "d2", "instruments": instruments}
        return run(interface, DATA, "iv", "y", ["x"], "inference", **options)

    assert_same(fit(cs.starts_with("z")), fit("z1", "z2", "z3", "x"))
    dummies = [(pl.col("t") == level).alias(f"t{level}") for level in range(1, 5)]
    bases = regr.poly("z2", 2), regr.categorical("t")
    assert_same(fit(*bases), fit("z2", (pl.col("z2") ** 2).alias("square"), *dummies))


def test_a_formula_with_text_as_instrument(tmp_path):
    data = DATA.with_columns(judge=pl.lit(pl.Series(["Ito", "Ng", "Roy", "Sen", "Wu"])).gather("t"))
    data.regr.iv("y ~ x | d2 ~ judge + exp(z2) + z2:x").save(tmp_path / "fit")
    instruments = [
        regr.categorical("t"),
        pl.col("z2").exp(),
        (pl.col("z2") * pl.col("x")).alias("zx"),
    ]
    twice = pl.concat([data, data]).regr.iv("y", "x", endogenous="d2", instruments=instruments)
    assert_same((fit := regr.load(tmp_path / "fit")).update(data).diagnose(), twice.diagnose())
    with pytest.raises(ValueError, match="outside the levels"):
        fit.update(data.with_columns(judge=pl.lit("new")))


def test_weak_and_missing_instruments():
    with pytest.warns(regr.FitWarning, match="instruments are weak"):
        DATA.regr.iv("y", "x", endogenous="d1", instruments="w")
    with pytest.warns(regr.FitWarning, match="rank_deficient"):
        fit = DATA.regr.iv("y", "x", endogenous="d1", instruments=pl.col("i").sin(), absorb="i")
    assert fit.inference()["std_error"].is_null().all()
    for options, message in (
        ({"endogenous": ["d1", "d2"], "instruments": ["z1", "x"]}, "2 terms.* has 1"),
        ({"endogenous": regr.categorical("t"), "instruments": "z1"}, "4 terms"),
        ({"endogenous": "d1", "instruments": ["z1", "d1"]}, "also in `endogenous`"),
        ({"endogenous": "d1", "instruments": regr.spline("z1", df=4)}, "knots="),
        ({"endogenous": "d1"}, "needs `instruments`"),
        ({"instruments": "z1"}, "needs `endogenous`"),
    ):
        with pytest.raises(ValueError, match=message):
            DATA.regr.iv("y", "x", **options)
