"""Marginal effects of many groups: what they add to the fit, and against a loop."""

import numpy as np
import polars as pl
import statsmodels.api as sm

import polars_regr as regr
from benchmarks.data import table
from benchmarks.harness import agree, best_times, duration

GROUPS = 10_000
LOOPED = 100  # groups that statsmodels is timed on; a loop's time is in proportion


def run(report):
    frame, names = table(2_000_000, 5, GROUPS)
    frame = frame.with_columns(
        won=(pl.col("y") * 2**20).floor() % 8 < 3 + (pl.col("x0") > 0),
        kind=((pl.col("w") * 2**20).floor() % 4)
        .cast(pl.UInt8)
        .cast(pl.String)
        .cast(pl.Enum(list("0123"))),
    )
    curved = [regr.poly("x0", 2), "x1", "x2", regr.interact("x1", "x2"), pl.col("w").log()]
    smooth = [regr.spline("x0", df=5), "x1", "kind", regr.interact("x1", "kind")]
    workloads = {
        "lines": (lambda: frame.regr.ols("y", names, by="id"), their_lines),
        "a square, a product and a log": (
            lambda: frame.regr.ols("y", curved, by="id"),
            their_curves,
        ),
        "a spline and levels": (lambda: frame.regr.ols("y", smooth, by="id"), None),
        "a logit": (lambda: frame.regr.glm("won", names, family="binomial", by="id"), their_logit),
    }
    # A few small groups are separated, and statsmodels reports numbers for them all the same.
    sizes = frame["id"].value_counts().filter(pl.col("count") > 60).sort("id")[:LOOPED]
    some = frame.join(sizes, on="id", how="semi").sort("id")
    for name, (fit, theirs) in workloads.items():
        if report.wants(name):
            measure(report, f"margins of {name}", fit, theirs, some)


def measure(report, name, fit, theirs, some):
    calls = {"fit": fit, "verb": fit().margins, "both": lambda: fit().margins()}
    if theirs:
        calls["loop"] = lambda: [theirs(part) for part in some.partition_by("id")]
    times, results = best_times(calls, seconds=0.3)
    share = times["verb"] / times["fit"]
    cells = duration(times["verb"]), f"the fit {duration(times['fit'])}", f"adds {share:.2f}x"
    report.row(f"{name}, 2M rows, 10k groups", *cells)
    if theirs:
        ours = results["verb"].filter(pl.col("id").is_in(some["id"].implode()))["statistic"]
        if not agree(ours, results["loop"], 1e-5):
            raise AssertionError(f"{name}: statsmodels gives another answer")
        looped = times["loop"] * GROUPS / LOOPED
        ratio = looped / times["both"]
        cells = duration(times["both"]), f"statsmodels {duration(looped)}", f"{ratio:.0f}x"
        report.row(f"fit and {name}", *cells)


def lines(part):
    return part.select(pl.lit(1.0), "^x.$").to_numpy()


def their_lines(part):
    return sm.GLM(part["y"].to_numpy(), lines(part)).fit().get_margeff().tvalues


def their_logit(part):
    return sm.Logit(part["won"].to_numpy(), lines(part)).fit(disp=0).get_margeff().tvalues


def their_curves(part):
    """statsmodels cannot follow a column through its terms, so it is handed the gradients."""
    a, b, c, w, y = part.select("x0", "x1", "x2", "w", "y").to_numpy().T
    fit = sm.OLS(y, np.column_stack([np.ones(len(y)), a, a * a, b, c, b * c, np.log(w)])).fit()
    gradients = [
        [0, 1, 2 * a.mean(), 0, 0, 0, 0],
        [0, 0, 0, 1, 0, c.mean(), 0],
        [0, 0, 0, 0, 1, b.mean(), 0],
        [0, 0, 0, 0, 0, 0, np.mean(1 / w)],
    ]
    return fit.t_test(np.array(gradients)).tvalue
