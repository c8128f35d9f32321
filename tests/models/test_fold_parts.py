"""Folds of very different numbers, and of many columns."""

import numpy as np
import polars as pl
import pytest

import polars_regr as regr
from polars_regr.solvers import fold_parts
from tests.support import assert_same


def frame_of(groups, folds, width):
    rng = np.random.default_rng(0)
    x = rng.normal(1e3, 1, (len(groups), width))
    frame = pl.from_numpy(x).with_columns(g=groups, fold=folds, t=np.arange(len(x)))
    return frame.with_columns(y=x[:, :2].sum(axis=1) + rng.normal(size=len(x)))


@pytest.mark.parametrize("order_by", [None, "t"])
def test_a_group_of_many_folds_changes_no_other(order_by):
    counts = [3, 40, 3, 5, 2, 9]
    groups = np.repeat(np.arange(6), 120)
    folds = np.concatenate([np.arange(120) * count // 120 for count in counts])
    frame, cv = frame_of(groups, folds, 2), regr.cv("fold", order_by=order_by)

    def results(rows):
        fit = rows.regr.ridge("y", ["column_0", "column_1"], alpha=cv, by="g")
        plain = rows.regr.ols("y", ["column_0", "column_1"], by="g")
        return fit.metrics().hstack(plain.cross_validate(cv).drop("g").rename(str.upper))

    assert_same(results(frame), pl.concat(map(results, frame.partition_by("g"))))
    fit = frame.regr.ridge("y", "column_0", alpha=cv, by="g")
    assert len(fit._fitted().targets[0].accumulated.parts.values.weight) == sum(counts)


@pytest.mark.parametrize("collinear", [False, True])
@pytest.mark.parametrize("uneven", [0, 1])
def test_wide_folds_join_as_they_merge(collinear, uneven, monkeypatch):
    place = np.arange(600)
    frame = frame_of(place // 300, place % (4 + uneven * (place // 300)), 50).with_columns(
        column_rare=(pl.col("t") == 7) * 0.1,
        column_flat=0.3,
        column_copy=pl.col("column_0") + (pl.col("g") >= collinear) * pl.col("t").sin(),
        w=1 + pl.col("t") % 3,
    )

    def results():
        features, alpha = pl.col("^column.*$"), regr.cv("fold", [10, 1, 0.1])
        fit = frame.regr.ridge("y", features, alpha=alpha, by="g", weights="w")
        return fit.metrics().hstack(fit.coefficients().drop("g"))

    found = results()
    monkeypatch.setattr(fold_parts, "_MANY_COLUMNS", 10**6)
    assert_same(found, results())
