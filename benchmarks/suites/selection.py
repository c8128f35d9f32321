"""Choosing alpha by cross-validation, and the decomposition of the error."""

import numpy as np
import polars as pl
from sklearn.linear_model import ElasticNetCV, Lasso, LassoCV, RidgeCV
from sklearn.model_selection import PredefinedSplit

import polars_regr as regr
from benchmarks import peers
from benchmarks.data import short, table
from benchmarks.harness import best_times, duration

PEERS = {"lasso": LassoCV, "elastic_net": ElasticNetCV}


def run(report):
    descent(report, "lasso", 100_000, 100, 4)
    descent(report, "elastic_net", 100_000, 100, None)
    for rows, features in [(200, 1000), (2000, 300)]:
        for model in PEERS:
            descent(report, model, rows, features, None)
        one_alpha(report, rows, features)
    ridge(report)
    for model in ("ridge", *PEERS):
        grouped(report, model)
    for features in (1, 3):
        decomposition(report, features)


def descent(report, model, rows, features, target):
    """Both sides get the same folds and grid. The peer stops early, so its errors are loose."""
    if not report.wants(name := f"{model} by cv, {short(rows)} x {features:,}"):
        return
    frame, names = table(rows, features)
    frame = frame.with_columns(fold=np.random.default_rng(0).permutation(rows) % 5)
    estimator = PEERS[model](cv=PredefinedSplit(frame["fold"]))
    fit, _ = peers.scikit_learn(estimator, frame, names)
    alpha = regr.cv("fold", fit().alphas_)
    peer = (fit, lambda fitted: fitted.mse_path_.mean(axis=1).min())
    ours = (
        lambda: getattr(frame.regr, model)("y", names, alpha=alpha),
        lambda fitted: fitted.metrics()["cv_error"],
    )
    report.race(name, target, ours, {type(estimator).__name__: peer}, tolerance=2e-2)
    if target:
        peer = peers.scikit_learn(PEERS[model](), frame, names)
        ours = (
            lambda: frame.regr.lasso("y", names, alpha="cv").coefficients(),
            peers.without(None),
        )
        report.race(f"{name}, defaults", target, ours, {"LassoCV": peer}, tolerance=5e-2)


def one_alpha(report, rows, features):
    """The peer stops early, so the answers are compared by their root mean squared errors."""
    frame, names = table(rows, features)
    fit, _ = peers.scikit_learn(Lasso(0.5), frame, names)
    x, y = frame.select(names).to_numpy(), frame["y"].to_numpy()
    peer = (fit, lambda fitted: np.std(y - fitted.predict(x)))
    ours = (lambda: frame.regr.lasso("y", names, alpha=0.5), lambda f: f.metrics()["rmse"])
    report.race(
        f"lasso at one alpha, {short(rows)} x {features:,}", None, ours, {"Lasso": peer}, 2e-2
    )


def ridge(report):
    """The peer runs in its fastest way, leave-one-out: on our grid, and on its own three alphas."""
    if not report.wants(name := "ridge by cv, 100k x 100"):
        return
    frame, names = table(100_000, 100)
    grid = frame.regr.ridge("y", names, alpha=1).path()["alpha"].to_numpy()
    ours = (lambda: frame.regr.ridge("y", names, alpha="cv").coefficients(), peers.without(None))
    rivals = [("same grid", 10, RidgeCV(grid)), ("100 alphas against 3", None, RidgeCV())]
    for grids, target, estimator in rivals:
        peer = peers.scikit_learn(estimator, frame, names)
        report.race(f"{name}, {grids}", target, ours, {"RidgeCV": peer}, tolerance=1e-2)


def grouped(report, model):
    """The peer's time is that of a loop over 20 of the groups, scaled to all of them."""
    if not report.wants(name := f"{model} by cv, 2M x 5, 10k groups"):
        return
    frame, names = table(2_000_000, 5, 10_000)
    parts = frame.filter(pl.col("id").rank("dense") <= 20).partition_by("id")
    loop = [peers.scikit_learn(PEERS.get(model, RidgeCV)(), part, names)[0] for part in parts]
    calls = {
        "ours": lambda: getattr(frame.regr, model)("y", names, alpha="cv", by="id"),
        "peer": lambda: [fit() for fit in loop],
    }
    times, _ = best_times(calls, least=1)
    ours, peer = times["ours"], times["peer"] * 500
    rival = f"scikit-learn loop, about {duration(peer)}"
    report.row(name, duration(ours), rival, f"{peer / ours:.0f}x", "", met=None)


def decomposition(report, features):
    if report.wants(name := f"error_decomposition, 2M x {features}, 10k groups"):
        frame, names = table(2_000_000, features, 10_000)
        fit = frame.regr.ols("y", names, by="id")
        times, _ = best_times({"ours": fit.error_decomposition})
        report.row(name, duration(times["ours"]), "", "", "", met=None)
