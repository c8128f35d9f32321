"""Mixed models."""

import time
import warnings

import numpy as np
import polars as pl
import statsmodels.api as sm

from benchmarks.data import table
from benchmarks.harness import agree, best_times, duration


def varying(rows, groups):
    """Each group adds its own intercept and slopes."""
    frame, names = table(rows, 2, groups)
    own = np.random.default_rng(2).normal(size=(groups, 3)) * [1, 0.3, 0.2]
    own = own[frame["id"].rank("dense") - 1]
    x = np.column_stack([np.ones(rows), frame.select(names)])
    return frame.with_columns(pl.col("y") + np.vecdot(own, x)), names, x


def run(report):
    against_statsmodels(report, "mixed, 1M x 2, 5,000 groups", 1_000_000, 5_000)
    frame, names, _ = varying(1_000_000, 100_000)
    report.cost(
        "mixed, 1M x 2, 100k groups",
        lambda: frame.regr.mixed("y", names, by="id").coefficients(),
        lambda: frame.regr.ols("y", names, by="id").coefficients(),
        "grouped ols",
    )


def against_statsmodels(report, name, rows, groups):
    """`MixedLM` is timed once, and stops short of the peak; ours must be at least as high."""
    if not report.wants(name):
        return
    frame, names, x = varying(rows, groups)
    times, results = best_times({"ours": lambda: frame.regr.mixed("y", names, by="id")})
    started = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        theirs = sm.MixedLM(frame["y"].to_numpy(), x, frame["id"].to_numpy(), x).fit()
    taken, fit = time.perf_counter() - started, results["ours"]
    assert agree(fit.population()["estimate"], theirs.fe_params, 1e-3)
    assert fit.metrics()["log_likelihood"][0] > theirs.llf - 1e-6
    ratio = taken / times["ours"]
    cells = duration(times["ours"]), f"statsmodels {duration(taken)}", f"{ratio:.0f}x"
    report.row(name, *cells)
