"""Groups with levels of their own cost what they would cost alone."""

import numpy as np
import polars as pl
import pytest

import polars_regr as regr
from tests.support import assert_same, run, sample

pytestmark = pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
# Each group has two to four products, and shares some with the next.
DATA = sample(1500, groups=14).with_columns(
    p=(3 * pl.col("g") + pl.col("t") % (2 + pl.col("g") % 3)).cast(pl.String) + "p",
    a=pl.when(pl.col("t") % 31 > 0).then("a"),
)
MODELS = [
    ("ols", "~ poly(b, 2) + p * a", {"weights": "w", "cov": "hc1"}),
    ("ols", "~ 0 + p:label + c", {}),
    ("ols", "~ p + a + I(2 * a)", {}),
    ("ridge", "~ p / a", {"alpha": 2.0}),
    ("lasso", "~ p + a", {"alpha": 0.05}),
    ("ridge", "~ p + a", {"alpha": regr.cv(3, [1, 9])}),
    ("lasso", "~ p + a", {"alpha": regr.cv(3, [0.1, 0.01]), "standardize": True}),
    ("elastic_net", "~ 0 + p + a", {"alpha": regr.cv(2, order_by="t", gap=2)}),
    ("huber", "~ p + a", {}),
]


@pytest.mark.parametrize(("model", "formula", "options"), MODELS)
def test_they_equal_separate_fits(model, formula, options):
    data = DATA.sort("g", maintain_order=True)
    fit = getattr(data.regr, model)("y", formula, by="g", **options)
    alone = [getattr(part.regr, model)("y", formula, **options) for part in data.partition_by("g")]
    assert_same(fit.predict(), pl.concat(each.predict() for each in alone), 1e-7)
    metrics = pl.concat(each.metrics() for each in alone).drop("n_iter", strict=False)
    assert_same(fit.metrics().select(metrics.columns), metrics, 1e-7)
    found = run("expression", data, model, "y", formula, "predict", by="g", **options)
    assert_same(found, fit.predict(), 1e-7)


@pytest.mark.parametrize("cv", [regr.cv(3), regr.cv(20), regr.cv(2, order_by="t")])
def test_they_are_cross_validated_as_alone(cv):
    parts = DATA.sort("g", maintain_order=True).partition_by("g")
    alone = pl.concat(part.regr.ols("y ~ p + a").cross_validate(cv) for part in parts)
    assert_same(DATA.regr.ols("y ~ p + a", by="g").cross_validate(cv).drop("g"), alone, 1e-7)


def test_they_are_saved_and_updated(tmp_path):
    DATA[:400].regr.ols("y ~ p + a", by="g").save(tmp_path / "fit")
    found = regr.load(tmp_path / "fit").update(DATA[400:].lazy())
    assert_same(found.inference(), DATA.regr.ols("y ~ p + a", by="g").inference(), 1e-7)


def test_another_groups_level_has_no_prediction():
    fit = DATA.regr.ols("y ~ p + a", by="g")
    assert fit.predict(DATA.with_columns(g=(pl.col("g") + 5) % 14))["prediction"].is_null().all()


def test_the_state_has_a_row_for_each_of_a_groups_own_terms():
    (fit,) = DATA.regr.ols("y ~ p + a", by="g")._fitted().targets
    assert np.shape(fit.summary.r)[1:] == (5, DATA["p"].n_unique() + 1)
