"""Formulas, levels that differ between groups, and many expressions."""

from functools import partial

import numpy as np
import polars as pl

import polars_regr as regr


def run(report):
    rng = np.random.default_rng(0)
    own_levels(report, rng)
    own_folds(report, rng)
    expressions(report, rng)
    formulas(report, rng)


def own_levels(report, rng):
    store, (x, y) = np.arange(200).repeat(1000), rng.normal(size=(2, 200_000))
    product = 5 * store + rng.integers(0, 5, len(store))
    frame = pl.DataFrame({"store": store, "product": product, "x": x, "y": y})
    features = ["x", regr.categorical("product")]

    def grouped():
        return frame.regr.ols("y", features, by="store").predict()["prediction"]

    def loop():
        fits = (part.regr.ols("y", features) for part in frame.partition_by("store"))
        return pl.concat(fit.predict()["prediction"] for fit in fits)

    name = "design: 200 groups with 5 levels each of their own, fit and predict"
    report.race(name, (grouped, np.asarray), {"a loop": (loop, np.asarray)})

    def errors(rows, by=None):
        return rows.regr.lasso("y", features, alpha="cv", by=by).metrics()["cv_error"]

    report.race(
        "design: the same groups, lasso by cv",
        (lambda: errors(frame, "store"), np.asarray),
        {"a loop": (lambda: pl.concat(map(errors, frame.partition_by("store"))), np.asarray)},
    )


def own_folds(report, rng):
    group, row = np.r_[np.arange(20_000).repeat(12), np.full(960, -1)], np.arange(240_960)
    frame = pl.DataFrame(rng.normal(size=(len(row), 2)), ["x", "y"], orient="row")
    frame = frame.with_columns(group=group, fold=row % np.where(group < 0, 240, 3))
    with_it, without = (
        partial(rows.regr.ridge, "y", "x", alpha=regr.cv("fold"), by="group")
        for rows in (frame, frame[:240_000])
    )
    report.cost("design: 20k groups of 3 folds, and one of 240", with_it, without, "without it")


def expressions(report, rng):
    def table(width):
        names = [f"x{i}" for i in range(width)]
        frame = pl.DataFrame(rng.uniform(1, 2, (200, width + 1)), [*names, "y"], orient="row")

        def given():
            return frame.regr.ridge("y", [pl.col(n).log() for n in names], alpha=1).predict(frame)

        def computed():
            logs = frame.with_columns(pl.col(n).log() for n in names)
            return logs.regr.ridge("y", names, alpha=1).predict(logs)

        return given, computed

    (given, computed), (fewer, _) = table(1000), table(250)
    np.testing.assert_allclose(given()["prediction"], computed()["prediction"])
    report.cost("design: 1,000 expression features", given, fewer, "250 of them")
    report.cost("design: 1,000 expression features", given, computed, "computed first")


def formulas(report, rng):
    frame = pl.DataFrame(rng.uniform(1, 2, (1_000_000, 4)), ["y", "a", "b", "c"], orient="row")
    listed = ["a", pl.col("c").log(), regr.interact("a", "b")]
    report.race(
        "design: a formula, 1M rows",
        (lambda: frame.regr.ols("y ~ a + log(c) + a:b").coefficients(), np.asarray),
        {"a list": (lambda: frame.regr.ols("y", listed).coefficients(), np.asarray)},
    )
