"""The reference names everything public."""

import inspect
import re
from pathlib import Path

import polars as pl
import pytest

import polars_regr as regr

REFERENCE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text("utf-8")
OF_EVERY_MODEL = {"target", "features", "by", "weights", "intercept", "min_samples"}


def methods(owner):
    names = (name for name in dir(owner) if not name.startswith("_"))
    found = {name: inspect.getattr_static(owner, name) for name in names}
    return {name: method for name, method in found.items() if inspect.isfunction(method)}


def unlisted(function, pattern, known=()):
    """The function's arguments that are not in the text that `pattern` finds."""
    found = re.findall(pattern, REFERENCE, re.M)
    assert found, f"nothing matches {pattern}"
    words = set(re.findall(r"\w+", " ".join(found)))
    return set(inspect.signature(function).parameters) - words - {"self", *known}


@pytest.mark.parametrize("name", regr.__all__)
def test_names_of_the_package(name):
    if inspect.isclass(value := getattr(regr, name)):
        assert f"`regr.{name}`" in REFERENCE
    else:
        assert not unlisted(value, rf"`regr\.{name}\(.*?\)`")


def test_models():
    models = methods(type(regr.on(pl.DataFrame())))
    assert set(re.findall(r"^\| \[`(\w+)`\]", REFERENCE, re.M)) == set(models)
    for name, method in models.items():
        assert not unlisted(method, rf"^\| \[`{name}`\].*", OF_EVERY_MODEL), name


@pytest.mark.parametrize("kind", [name for name in regr.__all__ if name.endswith("Fit")])
def test_verbs(kind):
    own = ("horizon", "prefix") if "Window" in kind else ()
    for name, method in methods(getattr(regr, kind)).items():
        assert not unlisted(method, rf"`{name}\(.*?\)`", own), name
