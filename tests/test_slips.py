"""What a user from R or statsmodels writes first gets an error that shows the way."""

import polars as pl
import pytest

import polars_regr  # noqa: F401
from tests.support import sample

DATA = sample()


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: DATA.regr.ols("y ~ lag(a)"), "compute the column first"),
        (lambda: DATA.regr.glm("cbind(a, b) ~ c", family="binomial"), "successes / trials"),
        (lambda: DATA.regr.ols("y ~ a | b ~ c"), "use `iv`"),
        (lambda: DATA.select(pl.col("y").regr.ols("y ~ a").predict()), "start with `~`"),
        (lambda: DATA.regr.ols("y", "b ~ a"), "start with `~`"),
        (lambda: DATA.lazy().regr.ols("y ~ a").save("fit.parquet"), "collect"),
    ],
)
def test_a_slip_is_explained(slip, message):
    with pytest.raises((TypeError, ValueError), match=message):
        slip()


def test_a_column_with_a_tilde_is_still_a_feature():
    frame, wanted = DATA.rename({"a": "b ~ c"}), DATA.regr.ols("y", "a").predict()["prediction"]
    assert frame.regr.ols("y", "b ~ c").predict()["prediction"].equals(wanted)
    found = frame.select(pl.col("y").regr.ols("b ~ c").predict())["prediction"]
    assert (found - wanted).abs().max() < 1e-12
