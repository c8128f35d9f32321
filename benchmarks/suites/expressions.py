"""Expressions beside the plugins in the same context, and bases beside hand-built columns."""

from operator import methodcaller

import numpy as np
import polars as pl

import polars_regr as regr
from benchmarks import peers
from benchmarks.data import short, table


def run(report):
    for features, groups, target in [(5, 0, 1), (5, 100, 1), (5, 10_000, 2.5), (3, 200_000, 10)]:
        for key in ("id", "name") if groups else (None,):
            contexts(report, features, groups, key, target)
    for groups in (100, 10_000):
        streaming(report, groups)
    for key in (None, "id"):
        bases(report, key)


def contexts(report, features, groups, key, target):
    frame, names = table(2_000_000, features, groups)
    model = pl.col("y").regr.ols(names)
    kind = {"id": "integer", "name": "string"}.get(key)
    shape = f"2M x {features}" + (f", {short(groups)} groups, {kind} key" if key else "")

    def coefficients(result):
        return (result.sort(key) if key else result)["coefficients"].struct.unnest().to_numpy()

    ours = (lambda: peers.in_context(frame, model.coefficients(), key), coefficients)
    rivals = peers.plugin_coefficients(frame, names, key)
    report.race(f"{'agg' if key else 'select'}, {shape}", target, ours, rivals)
    residual = model.residuals().over(key) if key else model.residuals()
    ours = (lambda: frame.with_columns(residual), peers.residual)
    rivals = peers.plugin_residuals(frame, names, key)
    report.race(f"{'over' if key else 'with_columns'}, {shape}", target, ours, rivals)


def streaming(report, groups):
    frame, names = table(2_000_000, 5, groups)
    residual = pl.col("y").regr.ols(names).residuals().over("name")
    collect = methodcaller("collect", engine="streaming")
    ours = (lambda: collect(frame.lazy().with_columns(residual)), peers.residual)
    rivals = peers.plugin_residuals(frame.lazy(), names, "name", collect)
    report.race(f"over, streaming, 2M x 5, {short(groups)} groups, string key", None, ours, rivals)


def bases(report, key):
    frame, _ = table(2_000_000, 5, 10_000)
    x, angle = pl.col("x0"), pl.col("x0") * (2 * np.pi / 3)
    waves = [wave(angle * k) for k in (1, 2, 3) for wave in (pl.Expr.sin, pl.Expr.cos)]
    powers = [x, x**2, x**3, x**4]
    for name, basis, columns in [
        ("poly of degree 4", regr.poly("x0", 4), powers),
        ("fourier of order 3", regr.fourier("x0", 3, 3), waves),
    ]:
        built = {f"term{j}": column for j, column in enumerate(columns)}
        report.cost(
            f"{name}, 2M" + (", 10k groups" if key else ""),
            1,
            lambda basis=basis: frame.regr.ols("y", basis, by=key).coefficients(),
            lambda built=built: (
                frame.with_columns(**built).regr.ols("y", list(built), by=key).coefficients()
            ),
            "built in Polars",
        )
