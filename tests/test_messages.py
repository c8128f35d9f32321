"""What a newcomer is told after a slip."""

import polars as pl
import pytest

import polars_regr as regr
from tests.support import sample

DATA = sample()


@pytest.mark.parametrize("verb", ["predict", "score"])
@pytest.mark.parametrize("lazy", [False, True])
def test_an_unseen_group_is_quoted(verb, lazy):
    fit = DATA.regr.ols("y", "a", by=["label", "g"])
    new = DATA.with_columns(pl.col("label").replace("west", "West")).filter(g=2)
    with pytest.warns(regr.FitWarning, match=r"has not seen \(such as \('West', 2\)\)"):
        getattr(fit, verb)(new.lazy() if lazy else new).lazy().collect()
