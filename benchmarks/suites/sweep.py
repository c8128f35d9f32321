"""Every model, verb and interface on untidy input: string keys, nulls and many chunks.

It has no peers or targets. It shows cells that are far from their neighbours. A DataFrame's fit
is timed once and then each verb; a lazy or expression query includes its fit. Those two only wrap
the same verbs, so they are timed with one verb per group and one per row.
"""

import time
from functools import partial

import polars as pl

from benchmarks.data import short, table, with_nulls

X = ["x0", "x1", "x2"]
MODELS = {
    "ols": ("ols", "y", X, {}),
    "ols hc3": ("ols", "y", X, {"cov": "hc3"}),
    "ridge": ("ridge", "y", X, {"alpha": 1.0}),
    "lasso": ("lasso", "y", X, {"alpha": 0.1}),
    "elastic_net": ("elastic_net", "y", X, {"alpha": 0.1}),
    "lasso cv": ("lasso", "y", X, {"alpha": "cv"}),
    "gradient_descent": ("gradient_descent", "y", X, {}),
    "bayesian_ridge": ("bayesian_ridge", "y", X, {}),
    "quantile": ("quantile", "y", X, {}),
    "huber": ("huber", "y", X, {}),
    "glm": ("glm", "count", X, {"family": "poisson"}),
    "kernel": ("kernel", "y", X[:1], {}),
    "tree": ("tree", "y", X, {}),
    "rolling_ols": ("rolling_ols", "y", X, {"window_size": 10, "min_samples": 6}),
    "expanding_ols": ("expanding_ols", "y", X, {}),
    "ewm_ols": ("ewm_ols", "y", X, {"half_life": 10}),
}
VERBS = ["coefficients", "metrics", "predict", "residuals", "augment", "score", "inference"]
VERBS += ["covariance", "error_decomposition", "path", "history", "rules", "importances"]
SHAPES = [(1000, 0), (1000, 100), (2_000_000, 0), (2_000_000, 100), (2_000_000, 100_000)]


def run(report):
    for rows, groups in SHAPES:
        shape = f"{short(rows)} rows, {short(groups)} groups"
        frame = None
        for name, model in MODELS.items():
            if report.wants(workload := f"{name}, {shape}"):
                frame = untidy(rows, groups) if frame is None else frame
                cells = timings(frame, model, "name" if groups else None, 3 if rows < 10**5 else 1)
                text = ", ".join(f"{what} {seconds * 1e3:.0f}" for what, seconds in cells)
                report.row(workload, f"ms: {text}", "", "", "", met=None)


def untidy(rows, groups):
    frame, names = table(rows, 3, groups)
    frame = with_nulls(frame, [*names, "y"]).with_columns(count=pl.col("y").abs().floor())
    return pl.concat([part.rechunk() for part in frame.iter_slices(-(-rows // 17))])


def timings(frame, model, by, repeats):
    method, target, features, options = model

    def fit(data):
        return getattr(data.regr, method)(target, features, by=by, **options)

    seconds, fitted = timed(partial(fit, frame), repeats)
    yield "fit", seconds
    for verb in VERBS:
        try:
            yield verb, timed(getattr(fitted, verb), repeats)[0]
        except (TypeError, AttributeError) as error:
            if verb not in str(error):  # anything but a verb that this model lacks
                raise

    lazy = fit(frame.lazy())
    expression = getattr(pl.col(target).regr, method)(features, **options)
    summary, rows = expression.metrics(), expression.augment()
    queries = {
        "lazy metrics": lazy.metrics(),
        "lazy augment": lazy.augment(),
        "agg metrics": frame.lazy().group_by(by).agg(summary)
        if by
        else frame.lazy().select(summary),
        "over augment": frame.lazy().select(rows.over(by) if by else rows),
    }
    for what, query in queries.items():
        yield what, timed(query.collect, repeats)[0]


def timed(call, repeats):
    best = float("inf")
    for _ in range(repeats):
        started = time.perf_counter()
        result = call()
        best = min(best, time.perf_counter() - started)
    return best, result
