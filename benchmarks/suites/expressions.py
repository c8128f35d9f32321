"""Expressions beside the plugins in the same context, and bases beside hand-built columns."""

import numpy as np
import polars as pl

import polars_regr as regr
from benchmarks import peers
from benchmarks.data import GROUPS, ROWS, short, table


def run(report):
    for groups in (0, *GROUPS):
        for lazy in (False, True):
            contexts(report, groups, lazy)
    for key in (None, "id"):
        bases(report, key)


def contexts(report, groups, lazy):
    (frame, names), key = table(ROWS, 5, groups), "name" if groups else None
    frame, model = frame.lazy() if lazy else frame, pl.col("y").regr.ols(names)
    shape = f"{short(ROWS)} x 5" + f", {short(groups)} groups" * bool(key) + ", lazy" * lazy

    def coefficients(result):
        return (result.sort(key) if key else result)["coefficients"].struct.unnest().to_numpy()

    ours = (lambda: peers.in_context(frame, model.coefficients(), key), coefficients)
    rivals = peers.plugin_coefficients(frame, names, key)
    report.race(f"{'agg' if key else 'select'}, {shape}", ours, rivals)
    residual = model.residuals().over(key) if key else model.residuals()
    ours = (lambda: peers.collected(frame.with_columns(residual)), peers.residual)
    rivals = peers.plugin_residuals(frame, names, key)
    report.race(f"{'over' if key else 'with_columns'}, {shape}", ours, rivals)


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
            lambda basis=basis: frame.regr.ols("y", basis, by=key).coefficients(),
            lambda built=built: (
                frame.with_columns(**built).regr.ols("y", list(built), by=key).coefficients()
            ),
            "built in Polars",
        )
