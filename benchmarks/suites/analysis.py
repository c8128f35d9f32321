"""Tests, contrasts and checks of many groups: what they add to the fit, and against a loop."""

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from statsmodels.stats.diagnostic import het_breuschpagan, linear_reset
from statsmodels.stats.outliers_influence import variance_inflation_factor

import polars_regr  # noqa: F401
from benchmarks.data import table
from benchmarks.harness import agree, best_times, duration

GROUPS = 10_000
LOOPED = 200  # groups that statsmodels is timed on; a loop's time is in proportion


def run(report):
    frame, names = table(2_000_000, 5, GROUPS)
    x0, x1 = pl.col("x0"), pl.col("x1")
    verbs = {
        "test": (lambda fit: fit.test("x0", x1 - pl.col("x2")), their_test),
        "contrast": (lambda fit: fit.contrast(gap=x0 - x1), their_contrast),
        "contrast of a ratio": (lambda fit: fit.contrast(ratio=x0 / x1), their_ratio),
        "anova": (lambda fit: fit.anova(), their_anova),
        "diagnose": (lambda fit: fit.diagnose(), their_checks),
    }
    for name, (verb, theirs) in verbs.items():
        if report.wants(name):
            measure(report, name, lambda: frame.regr.ols("y", names, by="id"), verb, theirs)


def measure(report, name, fit, verb, theirs):
    frame, names = table(2_000_000, 5, GROUPS)
    some = frame.filter(pl.col("id").rank("dense") <= LOOPED).sort("id", maintain_order=True)

    def loop():
        parts = (
            part.select(pl.lit(1.0), *names, "y").to_numpy() for part in some.partition_by("id")
        )
        return [theirs(part[:, :-1], part[:, -1]) for part in parts]

    fitted = fit()
    calls = {"fit": fit, "verb": lambda: verb(fitted), "both": lambda: verb(fit()), "loop": loop}
    times, results = best_times(calls, seconds=0.5)
    ours = results["verb"].filter(pl.col("id") <= some["id"].max())["statistic"]
    if not agree(ours, results["loop"], 1e-6):
        raise AssertionError(f"{name}: statsmodels gives another answer")
    share, looped = times["verb"] / times["fit"], times["loop"] * GROUPS / LOOPED
    cells = duration(times["verb"]), f"the fit {duration(times['fit'])}", f"adds {share:.2f}x"
    report.row(f"{name}, 2M x 5, 10k groups", *cells)
    ratio = looped / times["both"]
    cells = duration(times["both"]), f"statsmodels {duration(looped)}", f"{ratio:.0f}x"
    report.row(f"fit and {name}", *cells)


def their_test(x, y):
    return sm.OLS(y, x).fit().f_test([[0, 1, 0, 0, 0, 0], [0, 0, 1, -1, 0, 0]]).fvalue


def their_contrast(x, y):
    return sm.OLS(y, x).fit().t_test([0, 1, -1, 0, 0, 0]).tvalue


def their_ratio(x, y):
    delta = sm.OLS(y, x).fit()._get_wald_nonlinear(lambda b: b[1:2] / b[2:3])
    return delta.predicted() / delta.se_vectorized()


def their_anova(x, y):
    data = pd.DataFrame(x[:, 1:], columns=list("abcde")).assign(y=y)
    fit = sm.OLS.from_formula("y ~ a + b + c + d + e", data).fit()
    return sm.stats.anova_lm(fit, typ=2)["F"][:-1]


def their_checks(x, y):
    fit = sm.OLS(y, x).fit()
    return [
        *(variance_inflation_factor(x, j) for j in range(1, x.shape[1])),
        np.linalg.cond(x / np.linalg.norm(x, axis=0)),
        het_breuschpagan(fit.resid, x)[0],
        sm.stats.durbin_watson(fit.resid),
        sm.stats.jarque_bera(fit.resid)[0],
        linear_reset(fit, use_f=True).fvalue,
    ]
