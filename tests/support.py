"""Data, and one way to call a model through any of the three interfaces."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_regr  # noqa: F401

INTERFACES = ["eager", "lazy", "expression"]
ROW_VERBS = {"predict", "residuals", "augment"}


def reference_data(name):
    """The path of a public data set that is kept beside the checkout."""
    path = Path(__file__).parents[2] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public reference data is not at {path}")
    return path


def sample(n=400, groups=5, seed=0):
    """Ragged groups `g` in random order; `y` depends on `a`, `b` and `c`; `w` are weights."""
    rng = np.random.default_rng(seed)
    shares = np.arange(2, groups + 2)
    g = rng.choice(groups, n, p=shares / shares.sum())
    a, b, c = rng.normal(size=n), rng.normal(5, 2, n), rng.uniform(0, 1, n)
    y = 1 + (2 + g) * a - 0.5 * b + 3 * c + rng.normal(size=n)
    labels = rng.choice(["north", "south", "west"], n)
    columns = {"g": g, "a": a, "b": b, "c": c, "y": y, "w": rng.uniform(0.5, 3, n)}
    return pl.DataFrame({**columns, "label": labels, "t": rng.permutation(n)})


def run(interface, frame, model, target, features, verb, verb_options=None, *, by=None, **options):
    """The verb's result, shaped as a DataFrame's fit would give it."""
    verb_options = verb_options or {}
    if interface != "expression":
        source = frame.lazy() if interface == "lazy" else frame
        fit = getattr(source.regr, model)(target, features, by=by, **options)
        result = getattr(fit, verb)(**verb_options)
        if interface == "lazy":
            schema, result = result.collect_schema(), result.collect()
            assert result.schema == schema
        return result

    target = pl.col(target) if isinstance(target, str | list) else target
    fit = getattr(target.regr, model)(features, **options)
    column = getattr(fit, verb)(**verb_options)
    if verb in ROW_VERBS:
        result = frame.with_columns(column.over(by) if by else column)
    else:
        result = frame.group_by(by).agg(column).sort(by) if by else frame.select(column)
    name = result.columns[-1]
    if isinstance(result.schema[name], pl.List):
        result = result.explode(name, empty_as_null=False)
    return result.unnest(name) if isinstance(result.schema[name], pl.Struct) else result


def assert_same(left, right, tolerance=1e-9):
    assert_frame_equal(left, right, rel_tol=tolerance, abs_tol=tolerance)


def numbers(frame, *drop):
    """The frame's values as a flat array, with NaN for null."""
    return frame.drop(*drop).to_numpy().astype(float).ravel()
