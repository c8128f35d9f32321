"""Moving windows beside the plugins, and beside each other."""

import warnings
from functools import cache, partial

import numpy as np
import polars as pl
import polars_ds as pds
import polars_ols  # noqa: F401

import polars_regr as regr
from benchmarks.data import table, with_nulls

ROWS, WINDOW, HALF_LIFE = 1_000_000, 252, 60.0
LONDON = pl.Datetime("us", "Europe/London")


def run(report):
    frame, names = table(ROWS, 5)
    races(report, "1M x 5", frame, names, None)
    races(report, "1M x 1, 1,000 groups", *panel(), "id")
    durations(report, frame, names)
    lengths(report, frame, names)
    conditioning(report, frame, names)


@cache
def panel():
    frame, names = table(ROWS, 1, 1000)
    # polars-ds fails the whole query if one group is shorter than the window.
    sizes = np.arange(1000) + 500.5
    key = np.random.default_rng(0).choice(1000, ROWS, p=sizes / sizes.sum())
    return frame.with_columns(id=key), names


def races(report, shape, frame, names, by):
    # The peers start up in their own ways, so answers are compared on the last rows.
    def ours(result):
        return result["coefficients"].tail(1000).struct.unnest().to_numpy()

    def theirs(result):
        column = result[:, -1].tail(1000)
        if "coeffs" in column.struct.fields:
            return np.roll(np.array(column.struct.field("coeffs").to_list()), 1, axis=1)
        return np.roll(column.struct.unnest().to_numpy(), 1, axis=1)

    def entrant(expression, answer):
        expression = expression.over(by) if by else expression
        return lambda: frame.with_columns(expression), answer

    y, ds = pl.col("y"), {"target": "y", "add_bias": True}
    ols = {"add_intercept": True, "mode": "coefficients"}
    rolling = {"polars-ds": pds.rolling_lin_reg(*names, window_size=WINDOW, **ds).alias("fit")}
    models = [("rolling_ols", {"window_size": WINDOW}, rolling)]
    if by is None:
        long = pds.rolling_lin_reg(*names, window_size=2520, half_life=HALF_LIFE, **ds)
        recursive = y.least_squares.rls(*names, half_life=HALF_LIFE, **ols)
        peers = {"polars-ds": long.alias("fit"), "polars-ols": recursive.alias("fit")}
        models.append(("ewm_ols", {"half_life": HALF_LIFE}, peers))
    for model, options, peers in models:
        rivals = {name: entrant(expression, theirs) for name, expression in peers.items()}
        method = getattr(frame.regr, model)
        eager = lambda m=method, o=options: m("y", names, by=by, **o).coefficients()  # noqa: E731
        report.race(f"{model}, {shape}", (eager, ours), rivals)
        expression = getattr(y.regr, model)(names, **options).coefficients()
        report.race(f"{model} expression, {shape}", entrant(expression, ours), rivals)


def durations(report, frame, names):
    """Irregular times, with about as many rows in a window as the baseline has."""
    gaps = np.random.default_rng(0).exponential(86_400e6 / WINDOW, ROWS).astype(np.int64)
    at = pl.Series(gaps.cumsum()).cast(pl.Datetime("us"))
    grouped, few = panel()
    for name, data, features, by, times, size, rows in [
        ("1d, 1M x 5", frame, names, None, at, "1d", WINDOW),
        ("1mo, 1M x 5", frame, names, None, at, "1mo", 30 * WINDOW),
        ("1d in a time zone, 1M x 5", frame, names, None, at.cast(LONDON), "1d", WINDOW),
        ("1000d, 1M x 1, 1,000 groups", grouped, few, "id", at, "1000d", WINDOW),
    ]:
        timed = data.with_columns(at=times).regr

        def call(size, timed=timed, features=features, by=by):
            fit = timed.rolling_ols("y", features, window_size=size, order_by="at", by=by)
            return fit.coefficients()

        calls = partial(call, size), partial(call, rows)
        report.cost(f"window {name}", *calls, f"{rows:,} rows")


def lengths(report, frame, names):
    def call(model="rolling_ols", data=frame, **options):
        return lambda: getattr(data.regr, model)("y", names, **options).coefficients()

    gappy = with_nulls(frame, ["x0", "y"])
    for name, other in {
        "window 20 rows": call(window_size=20),
        "window 5,000 rows": call(window_size=5000),
        "window 200,000 rows": call(window_size=200_000),
        "expanding": call("expanding_ols"),
        "nulls and weights": call(data=gappy, window_size=WINDOW, min_samples=50, weights="w"),
    }.items():
        report.cost(f"{name}, 1M x 5", other, call(window_size=WINDOW), "252 rows")


def conditioning(report, frame, names):
    """Data whose plain cross-products would lose too many digits."""
    x0, row = pl.col("x0"), pl.int_range(pl.len())
    data = frame.with_columns(
        t=row,
        rare=row % 1000 == 0,
        twin=x0 + 1e-5 * pl.col("w"),
        both=x0 + pl.col("x1"),
        close=x0 + 1e-5 * pl.col("y"),
    )

    def call(target, features):
        return lambda: data.regr.rolling_ols(target, features, window_size=WINDOW).metrics()

    with warnings.catch_warnings(action="ignore", category=regr.FitWarning):
        for name, target, features in [
            ("cubic trend", "y", [*names[:2], regr.poly("t", 3)]),
            ("rare dummy", "y", [*names[:4], "rare"]),
            ("nearly collinear", "y", [*names[:4], "twin"]),
            ("nearly perfect fit", "close", names),
            ("collinear", "y", [*names[:4], "both"]),
        ]:
            calls = call(target, features), call("y", names)
            report.cost(f"metrics, {name}, 1M x 5", *calls, "well conditioned")
