"""Standard errors, classical and robust."""

import numpy as np
import polars as pl
import polars_ds as pds
import statsmodels.api as sm

import polars_regr as regr
from benchmarks.data import table


def run(report):
    frame, names = table(2_000_000, 5, 10_000)
    theirs = pds.lin_reg_report(*names, target="y", add_bias=True).alias("report")

    def their_errors(result):
        errors = result.sort("id")["report"].explode().struct.field("std_err").to_numpy()
        return np.roll(errors.reshape(result.height, -1), 1, axis=1)

    report.race(
        "inference, 2M x 5, 10k groups",
        (lambda: frame.regr.ols("y", names, by="id").inference(), our_errors),
        {"polars-ds": (lambda: frame.group_by("id").agg(theirs), their_errors)},
    )
    robust(report, "HC1", "hc1", cov_type="HC1")
    firms = {"groups": table(1_000_000, 5, 10_000)[0]["id"].to_numpy()}
    robust(report, "clustered", regr.cluster("id"), cov_type="cluster", cov_kwds=firms)
    several_targets(report)


def our_errors(result):
    return result["std_error"]


def robust(report, name, cov, **options):
    frame, names = table(1_000_000, 5, 10_000)

    def theirs():
        x = frame.select(pl.lit(1.0), *names).to_numpy()
        return sm.OLS(frame["y"].to_numpy(), x).fit(**options).bse

    ours = (lambda: frame.regr.ols("y", names, cov=cov).inference(), our_errors)
    report.race(f"{name} errors, 1M x 5", ours, {"statsmodels": (theirs, np.asarray)}, 1e-9)


def several_targets(report):
    frame, names = table(1_000_000, 16)
    features, targets = names[:8], names[8:]
    report.cost(
        "8 targets in one call, 1M x 8",
        lambda: frame.regr.ols(targets, features).coefficients(),
        lambda: [frame.regr.ols(target, features).coefficients() for target in targets],
        "8 calls",
    )
