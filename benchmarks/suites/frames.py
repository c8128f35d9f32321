"""Fits of frames in memory, end to end."""

import polars as pl
from sklearn.linear_model import LinearRegression

from benchmarks import peers
from benchmarks.data import GROUPS, ROWS, short, table, with_nulls
from benchmarks.harness import duration, in_process


def run(report):
    for rows, features in [(2000, 5), (2_000_000, 10), (100_000, 200)]:
        ungrouped(report, rows, features)
    for groups in GROUPS:
        for layout in ("random order", "sorted", "integer key"):
            grouped(report, groups, layout)
    residuals_and_lasso(report)
    awkward(report, 10, 0)
    awkward(report, 5, 10_000)
    if report.wants("import"):
        loading(report)


def loading(report):
    setup = "import sys; sys.dont_write_bytecode = False\nimport numpy, polars"
    alone, used = (
        min(in_process(setup, f"bool(__import__('polars_regr'){use})")[0] for _ in range(5))
        for use in ("", ".on")
    )
    report.row("import", duration(alone))
    report.row("import and loading on first use", duration(used))


def ungrouped(report, rows, features):
    frame, names = table(rows, features)
    if features > 100:  # polars-ds gives no answer on this many columns unless they are centred
        frame = frame.with_columns((pl.col(names) - pl.col(names).mean()) / pl.col(names).std())
    rivals = peers.plugin_coefficients(frame, names)
    rivals["scikit-learn"] = peers.scikit_learn(LinearRegression(), frame, names)
    ours = (lambda: frame.regr.ols("y", names).coefficients(), peers.without(None))
    report.race(f"OLS, {short(rows)} x {features}", ours, rivals)


def grouped(report, groups, layout):
    if not report.wants(name := f"{short(ROWS)} x 5, {short(groups)} groups, {layout}"):
        return
    (frame, names), key = table(ROWS, 5, groups), "id" if layout == "integer key" else "name"
    frame = frame.sort(key) if layout == "sorted" else frame
    ours = (lambda: frame.regr.ols("y", names, by=key).coefficients(), peers.without(key))
    rivals = peers.plugin_coefficients(frame, names, key)
    rivals["lazy polars-ds"] = peers.plugin_coefficients(frame.lazy(), names, key)["polars-ds"]
    report.race(name, ours, rivals)


def residuals_and_lasso(report):
    (frame, names), key = table(ROWS, 5, 13_000), "name"
    ours = (lambda: frame.regr.ols("y", names, by=key).residuals(), peers.residual)
    rivals = peers.plugin_residuals(frame, names, key)
    rivals["lazy polars-ds"] = peers.plugin_residuals(frame.lazy(), names, key)["polars-ds"]
    report.race("residuals, 13k groups", ours, rivals)
    ours = (
        lambda: frame.regr.lasso("y", names, alpha=0.1, by=key).coefficients(),
        peers.without(key),
    )
    rivals = peers.plugin_coefficients(frame, names, key, alpha=0.1)
    report.race("lasso, 13k groups", ours, rivals, tolerance=1e-2)


def awkward(report, features, groups):
    frame, names = table(2_000_000, features, groups)
    gappy, by = with_nulls(frame, [*names, "y"]), "id" if groups else None
    shape = f"2M x {features}" + (f", {short(groups)} groups" if groups else "")

    def fit(data, weights=None):
        return lambda: data.regr.ols("y", names, by=by, weights=weights).coefficients()

    report.cost(f"1% nulls in every column, {shape}", fit(gappy), fit(frame), "plain")
    report.cost(f"weights, {shape}", fit(frame, "w"), fit(frame), "plain")
