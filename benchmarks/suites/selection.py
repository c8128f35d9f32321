"""Choosing alpha by cross-validation, and the decomposition of the error."""

import numpy as np
import polars as pl
from sklearn.linear_model import ElasticNet, ElasticNetCV, Lasso, LassoCV, RidgeCV
from sklearn.model_selection import PredefinedSplit

import polars_regr as regr
from benchmarks import peers
from benchmarks.data import short, sparse_table, table
from benchmarks.harness import best_times, duration

PEERS = {"lasso": LassoCV, "elastic_net": ElasticNetCV}


def run(report):
    for model in PEERS:
        descent(report, model, 100_000, 100)
        descent(report, model, 2000, 300)
        for rows, features in [(300, 1500), (4000, 1700)]:
            few_active(report, model, rows, features)
    ridge(report)
    for model in ("ridge", *PEERS):
        grouped(report, model)
    for features in (1, 3):
        decomposition(report, features)


def descent(report, model, rows, features):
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
    report.race(name, ours, {type(estimator).__name__: peer}, tolerance=2e-2)


def few_active(report, model, rows, features):
    """The peer is held to `tol=1e-8`, where its coefficients are ours."""
    shape = f"{short(rows)} x {features:,}"
    names = one, by_cv = f"{model} at one alpha, {shape}", f"{model} by cv, {shape}"
    if not any(map(report.wants, names)):
        return
    frame, terms = sparse_table(rows, features)
    frame, grid = frame.with_columns(fold=np.arange(rows) % 5), np.geomspace(10, 0.1, 100)
    single = {"lasso": Lasso, "elastic_net": ElasticNet}[model](0.5, tol=1e-8)
    validated = PEERS[model](alphas=grid, cv=PredefinedSplit(frame["fold"]), tol=1e-8)
    for name, alpha, estimator in [(one, 0.5, single), (by_cv, regr.cv("fold", grid), validated)]:
        ours = (
            lambda alpha=alpha: getattr(frame.regr, model)("y", terms, alpha=alpha).coefficients(),
            peers.without(None),
        )
        peer = peers.scikit_learn(estimator, frame, terms)
        report.race(name, ours, {type(estimator).__name__: peer}, tolerance=1e-4)


def ridge(report):
    """The peer runs in its fastest way, leave-one-out: on our grid, and on its own three alphas."""
    if not report.wants(name := "ridge by cv, 100k x 100"):
        return
    frame, names = table(100_000, 100)
    grid = frame.regr.ridge("y", names, alpha=1).path()["alpha"].to_numpy()
    ours = (lambda: frame.regr.ridge("y", names, alpha="cv").coefficients(), peers.without(None))
    rivals = [("same grid", RidgeCV(grid)), ("100 alphas against 3", RidgeCV())]
    for grids, estimator in rivals:
        peer = peers.scikit_learn(estimator, frame, names)
        report.race(f"{name}, {grids}", ours, {"RidgeCV": peer}, tolerance=1e-2)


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
    times, _ = best_times(calls)
    ours, peer = times["ours"], times["peer"] * 500
    rival = f"scikit-learn loop, about {duration(peer)}"
    report.row(name, duration(ours), rival, f"{peer / ours:.0f}x")


def decomposition(report, features):
    if report.wants(name := f"error_decomposition, 2M x {features}, 10k groups"):
        frame, names = table(2_000_000, features, 10_000)
        fit = frame.regr.ols("y", names, by="id")
        times, _ = best_times({"ours": fit.error_decomposition})
        report.row(name, duration(times["ours"]))
