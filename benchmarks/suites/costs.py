"""Quantile, Huber and logistic regression.

Some peers stop short of the optimum, or estimate another scale, so their answers are compared
loosely. The tests hold ours to the linear programme and to statsmodels.
"""

import numpy as np
import polars as pl
import polars_ds as pds
import polars_statistics as ps
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression

from benchmarks import peers
from benchmarks.data import table


def run(report):
    quantile_and_huber(report)
    logistic(report)


def quantile_and_huber(report):
    frame, names = table(200_000, 5, 1000)

    def ours(model, by):
        fit = getattr(frame.regr, model)
        return lambda: fit("y", names, by=by).coefficients(), lambda r: typical(r.drop(by or []))

    def plugin(model):
        def answer(result):
            fits = result[:, -1].struct.unnest()
            return typical(np.c_[fits["intercept"], fits["coefficients"].to_list()])

        return {"polars-statistics": (lambda: frame.group_by("id").agg(model("y", *names)), answer)}

    name = "200k x 5, 1,000 groups"
    report.race(f"quantile, {name}", ours("quantile", "id"), plugin(ps.quantile), 1e-2)
    report.race(f"Huber, {name}", ours("huber", "id"), plugin(ps.huber), 1e-2)

    def statsmodels(model):
        def fit():
            return model(frame["y"].to_numpy(), sm.add_constant(frame[names].to_numpy())).fit()

        return {"statsmodels": (fit, lambda result: result.params)}

    report.race("quantile, 200k x 5", ours("quantile", None), statsmodels(sm.QuantReg), 1e-3)
    report.race("Huber, 200k x 5", ours("huber", None), statsmodels(sm.RLM))


def logistic(report):
    frame, names = table(1_000_000, 5, 5000)
    noise = np.random.default_rng(1).logistic(size=frame.height)
    frame = frame.with_columns(y=(pl.col("y") / 2 + noise > 0).cast(pl.Float64))

    def ours(by):
        return lambda: frame.regr.glm("y", names, family="binomial", by=by).coefficients()

    expression = pds.logistic_reg(*names, target="y")
    rival = (
        lambda: frame.group_by("id").agg(expression),
        lambda result: typical(peers.intercept_first(result, "id")),
    )
    grouped = (ours("id"), lambda result: typical(result.drop("id")))
    report.race("logistic, 1M x 5, 5,000 groups", grouped, {"polars-ds": rival}, 1e-2)
    rivals = {"scikit-learn": peers.scikit_learn(LogisticRegression(C=np.inf), frame, names)}
    report.race("logistic, 1M x 5", (ours(None), peers.without(None)), rivals, 1e-2)


def typical(coefficients):
    """Each coefficient's median over the groups. Peers give huge ones for separated groups."""
    return np.nanmedian(np.asarray(coefficients), axis=0)
