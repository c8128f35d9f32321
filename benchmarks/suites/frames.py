"""Fits of frames in memory, end to end."""

import polars as pl
from sklearn.linear_model import LinearRegression

from benchmarks import peers
from benchmarks.data import short, table, with_nulls
from benchmarks.harness import duration, in_process

KEYS = {"id": "integer", "name": "string"}


def run(report):
    for rows, features, target in [(2000, 5, 0.5), (2_000_000, 10, 2.5), (100_000, 200, 1.5)]:
        ungrouped(report, rows, features, target)
    for features, groups, target in [(5, 100, 1.5), (5, 10_000, 3), (3, 200_000, 12)]:
        for key in KEYS:
            grouped(report, features, groups, key, target)
    for key in KEYS:
        residuals_and_lasso(report, key)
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
    report.row("import", duration(alone), "", "", "under 50 ms", met=alone < 0.05)
    report.row("import and loading on first use", duration(used), "", "", "", met=None)


def ungrouped(report, rows, features, target):
    frame, names = table(rows, features)
    if features > 100:  # polars-ds gives no answer on this many columns unless they are centred
        frame = frame.with_columns((pl.col(names) - pl.col(names).mean()) / pl.col(names).std())
    rivals = peers.plugin_coefficients(frame, names)
    rivals["scikit-learn"] = peers.scikit_learn(LinearRegression(), frame, names)
    ours = (lambda: frame.regr.ols("y", names).coefficients(), peers.without(None))
    report.race(f"OLS, {short(rows)} x {features}", target, ours, rivals)


def grouped(report, features, groups, key, target):
    frame, names = table(2_000_000, features, groups)
    ours = (lambda: frame.regr.ols("y", names, by=key).coefficients(), peers.without(key))
    name = f"2M x {features}, {short(groups)} groups, {KEYS[key]} key"
    report.race(name, target, ours, peers.plugin_coefficients(frame, names, key))


def residuals_and_lasso(report, key):
    frame, names = table(2_000_000, 5, 10_000)
    ours = (lambda: frame.regr.ols("y", names, by=key).residuals(), peers.residual)
    rivals = peers.plugin_residuals(frame, names, key)
    report.race(f"residuals, 10k groups, {KEYS[key]} key", 2.5, ours, rivals)
    ours = (
        lambda: frame.regr.lasso("y", names, alpha=0.1, by=key).coefficients(),
        peers.without(key),
    )
    rivals = peers.plugin_coefficients(frame, names, key, alpha=0.1)
    report.race(f"lasso, 10k groups, {KEYS[key]} key", 2, ours, rivals, tolerance=1e-2)


def awkward(report, features, groups):
    frame, names = table(2_000_000, features, groups)
    gappy, by = with_nulls(frame, [*names, "y"]), "id" if groups else None
    shape = f"2M x {features}" + (f", {short(groups)} groups" if groups else "")

    def fit(data, weights=None):
        return lambda: data.regr.ols("y", names, by=by, weights=weights).coefficients()

    report.cost(f"1% nulls in every column, {shape}", 1.5, fit(gappy), fit(frame), "plain")
    report.cost(f"weights, {shape}", 1.5, fit(frame, "w"), fit(frame), "plain")
