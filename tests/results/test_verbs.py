import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import polars_regr as regr
from tests.support import assert_same, run, sample


def test_score_agrees_with_scikit_learn():
    fit, new = sample().regr.ols("y", ["a", "b"], by="g", weights="w"), sample(seed=1).drop("w")
    new[0, "y"] = new[1, "a"] = None
    rows = fit.predict(new)[2:]
    measures = (
        metrics.mean_squared_error,
        metrics.root_mean_squared_error,
        metrics.mean_absolute_error,
        metrics.mean_absolute_percentage_error,
        metrics.r2_score,
    )
    wanted = [398, 2, *(measure(rows["y"], rows["prediction"]) for measure in measures)]
    assert_allclose(fit.score(new, by=[]).row(0), wanted)
    by_label = fit.score(new.lazy(), by=pl.col("label").str.to_uppercase()).collect()
    assert by_label["label"].to_list() == ["NORTH", "SOUTH", "WEST"]
    assert_same(by_label[2, 1:], fit.score(new.filter(label="west"), by=[]))
    assert fit.score(new)["g"].to_list() == [0, 1, 2, 3, 4]


def test_a_model_has_only_its_own_verbs():
    with pytest.raises(TypeError, match=r"`history\(\)` does not apply to this ols fit"):
        sample().regr.ols("y", "a").history()


def test_a_fit_keeps_the_rows_it_saw():
    frame = sample()
    fit = frame.regr.ols("y", "a")
    before = fit.augment()
    frame[0, "a"] = 100.0
    assert_same(fit.augment(), before)


@pytest.mark.parametrize("gap", ["c", None, float("nan")])
@pytest.mark.parametrize("features", [["a", "b"], ["a", regr.poly("b", 2)], regr.scale("a")])
def test_several_targets(interface, gap, features, small_batches):
    frame = sample().with_columns(c=pl.when(pl.col("t") > 9).then("c").otherwise(gap))
    call = (interface, frame, "ols", ["y", "c"], features)
    coefficients, rows = (run(*call, verb, by="g") for verb in ("coefficients", "augment"))
    assert coefficients["target"].to_list() == ["y", "c"] * 5
    for target in ("y", "c"):
        alone = frame.regr.ols(target, features, by="g")
        assert_same(coefficients.filter(target=target).drop("target"), alone.coefficients())
        assert_allclose(rows[f"residual_{target}"], alone.residuals()["residual"])
