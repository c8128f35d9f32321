"""Every model, verb and interface on untidy input: string keys, nulls and many chunks.

It has no peers. It shows cells that are far from their neighbours. Each row gives a
DataFrame's fit, and then for each verb three times in milliseconds: the verb on that fit, and the
whole query, fit included, on a LazyFrame and as an expression.
"""

import time
from functools import partial

import polars as pl

import polars_regr as regr
from benchmarks.data import short, table, with_nulls

X = ["x0", "x1", "x2"]
MODELS = {
    "ols": ("ols", "y", X, {}),
    "ols hc3": ("ols", "y", X, {"cov": "hc3"}),
    "ols cluster": ("ols", "y", X, {"cov": regr.cluster("count")}),
    "ols hac": ("ols", "y", X, {"cov": regr.hac(2)}),
    "ols poly": ("ols", "y", regr.poly("x0", 3), {}),
    "ols fourier": ("ols", "y", regr.fourier("x0", 3, 2), {}),
    "ols spline": ("ols", "y", regr.spline("x0", 4), {}),
    "ols wavelet": ("ols", "y", regr.wavelet("x0", levels=2), {}),
    "ols categorical": ("ols", "y", regr.categorical("label", ["a", "b", "c"]), {}),
    "ols scale": ("ols", "y", [regr.scale(name) for name in X], {}),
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
ROW_VERBS = ["predict", "residuals", "augment"]
VERBS = ["coefficients", "metrics", *ROW_VERBS, "score", "inference", "covariance"]
VERBS += ["error_decomposition", "path", "history", "rules", "importances"]
SHAPES = [(1000, 0), (1000, 100), (2_000_000, 0), (2_000_000, 100), (2_000_000, 100_000)]


def run(report):
    for rows, groups in SHAPES:
        shape = f"{short(rows)} rows, {short(groups)} groups"
        frame = None
        for name, model in MODELS.items():
            if report.wants(workload := f"{name}, {shape}"):
                frame = untidy(rows, groups) if frame is None else frame
                cells = timings(frame, model, "name" if groups else None, 3 if rows < 10**5 else 1)
                text = ", ".join(
                    f"{what} {'/'.join(f'{each * 1e3:.0f}' for each in seconds)}"
                    for what, seconds in cells
                )
                report.row(workload, f"ms: {text}")


def untidy(rows, groups):
    frame, names = table(rows, 3, groups)
    frame = with_nulls(frame, [*names, "y"]).with_columns(
        count=pl.col("y").abs().floor(), label=pl.col("w").cut([1, 1.5], labels=["a", "b", "c"])
    )
    frame = frame.cast({"label": pl.String})
    return pl.concat([part.rechunk() for part in frame.iter_slices(-(-rows // 17))])


def timings(frame, model, by, repeats):
    method, target, features, options = model

    def fit(data):
        return getattr(data.regr, method)(target, features, by=by, **options)

    seconds, fitted = timed(partial(fit, frame), repeats)
    yield "fit", [seconds]
    lazy = fit(frame.lazy())
    expression = getattr(pl.col(target).regr, method)(features, **options)
    for verb in VERBS:
        try:
            column = getattr(expression, verb)()
        except (TypeError, AttributeError) as error:
            if verb in str(error):  # a verb that this model lacks
                continue
            raise
        per_row = verb in ROW_VERBS or (method.endswith("_ols") and verb != "score")
        if by and not per_row:
            query = frame.lazy().group_by(by).agg(column)
        else:
            query = frame.lazy().select(column.over(by) if by else column)
        calls = getattr(fitted, verb), getattr(lazy, verb)().collect, query.collect
        yield verb, [timed(call, repeats)[0] for call in calls]


def timed(call, repeats):
    best = float("inf")
    for _ in range(repeats):
        started = time.perf_counter()
        result = call()
        best = min(best, time.perf_counter() - started)
    return best, result
