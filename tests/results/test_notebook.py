from xml.etree import ElementTree

import polars as pl
import pytest

from tests.cases import CASES
from tests.support import sample


def parsed(fit):
    return ElementTree.fromstring(fit._repr_html_().replace("<br>", "\n"))


@pytest.mark.parametrize("by", [None, "g"])
@pytest.mark.parametrize("name", ["ols", "lasso", "tree"])
def test_the_view_says_what_print_says(name, by):
    fit = CASES[name].fit(sample(groups=12), by=by)
    printed = [word for word in str(fit).split() if set(word) != {"-"}]
    assert " ".join(parsed(fit).itertext()).split() == printed


@pytest.mark.parametrize("by", [None, "<u>"])
def test_names_and_labels_are_escaped(by):
    frame = sample().rename({"a": "<i>&", "y": "<b>'"}).with_columns(pl.lit("<s>").alias("<u>"))
    view = parsed(frame.regr.ols(["<b>'", "w"], "<i>&", by=by))
    assert not {element.tag for element in view.iter()} & {"b", "i", "s", "u"}
    assert "<i>&" in view.itertext() and (by is None or "<s>" in view.itertext())
