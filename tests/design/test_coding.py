"""A categorical drops a level only where the other terms span it."""

import polars as pl
import pytest
from numpy.testing import assert_allclose

import polars_regr as regr
from polars_regr import categorical, interact
from tests.support import INTERFACES, assert_same, numbers, run, sample

DATA = sample()
LABEL = categorical("label")
KINDS = pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(list("abc"))], ids=str)


@KINDS
@pytest.mark.parametrize("interface", INTERFACES)
def test_without_an_intercept_every_level_has_a_mean(interface, dtype):
    data = pl.DataFrame({"c": pl.Series(list("aabbcc"), dtype=dtype), "y": [9, 11, 19, 21, 29, 31]})
    found = run(interface, data, "ols", "y", ["c"], "predict", intercept=False)
    assert_allclose(found["prediction"], [10, 10, 20, 20, 30, 30])
    assert_allclose(numbers(data.regr.ols("y", "c", intercept=False).coefficients()), [10, 20, 30])


def test_every_level_has_a_slope():
    data = pl.DataFrame({"c": list("aaabbb"), "x": [1, 2, 3] * 2, "y": [3, 5, 7, 5, 10, 15]})
    found = data.regr.ols("y", [categorical("c"), interact("x", categorical("c"))]).coefficients()
    assert_allclose(numbers(found.select("x*c[a]", "x*c[b]")), [2, 5])


@pytest.mark.parametrize("intercept", [True, False])
def test_every_cell_has_a_mean(intercept):
    data = pl.DataFrame({"a": list("ppqq"), "b": list("rsrs"), "y": [1, 2, 3, 9]})
    fit = data.regr.ols("y", interact(categorical("a"), categorical("b")), intercept=intercept)
    assert_allclose(fit.predict()["prediction"], [1, 2, 3, 9])
    assert list(fit._plan.layout.design.features) == ["a*b"]


@pytest.mark.parametrize(
    ("features", "width"),
    [
        ([interact("a", LABEL), "a"], 4),
        ([pl.col("c").log().alias("z"), interact(pl.col("c").log(), LABEL)], 4),
        ([pl.col("c").log(), interact("c", LABEL)], 5),
        ([regr.poly("a", 2), interact("a", LABEL)], 5),
        ([regr.spline("a", 4), interact("a", LABEL)], 7),
        ([regr.scale("a"), interact("a", LABEL)], 4),
        (["a", interact(LABEL, pl.col("a", "b"))], 7),
        ([categorical("label", reference="west"), "a", interact("a", LABEL)], 6),
    ],
)
def test_what_spans_a_level_may_be_written_in_any_way(features, width):
    fit = DATA.regr.ols("y", features)
    assert fit.coefficients().width == fit.metrics()["rank"][0] == width


def test_a_wavelets_scaling_term_is_the_constant():
    fit = DATA.regr.ols("y", [regr.wavelet("c", levels=1), LABEL], intercept=False)
    assert fit.coefficients().columns[-2:] == ["label[south]", "label[west]"]
    assert fit.metrics()["status"][0] == "ok"


@pytest.mark.parametrize("dtype", [pl.String, pl.Enum(["north", "south", "west"])], ids=str)
def test_reference(dtype):
    data = DATA.cast({"label": dtype})
    fit = data.regr.ols("y", categorical("label", reference="south"))
    north, south, west = data.group_by("label").agg(pl.mean("y")).sort("label")["y"]
    wanted = {"intercept": south, "label[north]": north - south, "label[west]": west - south}
    assert_same(fit.coefficients(), pl.DataFrame(wanted))
    assert "baseline label[south]" in str(fit)
    with pytest.raises(ValueError, match=r"`reference` is 'east', which is no level.*'north'"):
        data.regr.ols("y", categorical("label", reference="east"))
    with pytest.raises(TypeError, match="`reference` is Int64"):
        data.regr.ols("y", categorical("label", reference=1))


def test_groups_that_lack_the_baseline_are_counted():
    data = DATA.filter((pl.col("g") > 1) | (pl.col("label") != "north"))
    with pytest.warns(regr.FitWarning, match="2 of 5 groups lack the baseline 'north'.*reference="):
        data.regr.ols("y", LABEL, by="g")
    found = data.regr.ols("y", categorical("label", reference="west"), by="g").coefficients()
    assert found.null_count().row(0) == (0, 0, 2, 0)


def test_too_many_levels_point_to_absorb():
    with pytest.raises(ValueError, match="`absorb=`"):
        pl.DataFrame({"y": range(3000)}).regr.ols("y", categorical(pl.col("y").alias("id")))
