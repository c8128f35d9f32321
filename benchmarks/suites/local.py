"""Trees and kernel regression."""

import numpy as np
import polars as pl
from sklearn.tree import DecisionTreeRegressor
from statsmodels.nonparametric.kernel_regression import KernelReg

from benchmarks.data import table
from benchmarks.harness import agree, best_times, duration


def run(report):
    tree(report)
    kernel(report)
    many_groups(report)


def tree(report):
    if not report.wants(name := "tree of depth 6, 1M x 5"):
        return
    frame, names = table(1_000_000, 5)
    # scikit-learn rounds features to Float32, so both are given values that it holds exactly.
    frame = frame.with_columns(pl.col(names).cast(pl.Float32).cast(pl.Float64))
    x, y, new = frame[names].to_numpy(), frame["y"].to_numpy(), frame.head(20_000)
    ours = (
        lambda: frame.regr.tree("y", names, max_depth=6, min_leaf=1),
        lambda fit: fit.predict(new)["prediction"],
    )
    peer = (
        lambda: DecisionTreeRegressor(max_depth=6).fit(x, y),
        lambda fit: fit.predict(new[names].to_numpy()),
    )
    report.race(name, ours, {"scikit-learn": peer})


def signal(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    return pl.DataFrame({"x": x, "y": np.sin(3 * x) + rng.normal(0, 0.5, rows)})


def kernel(report):
    """Rows fitted and predicted per second: ours on 1M, KernelReg's on 10k at a given bandwidth."""
    widths = {"kernel, given bandwidth": 0.2, "kernel, leave-one-out bandwidth": None}
    if not (widths := {name: width for name, width in widths.items() if report.wants(name)}):
        return
    large, small = signal(1_000_000), signal(10_000)

    def ours(frame, width):
        return lambda: frame.regr.kernel("y", "x", bandwidth=width).predict()["prediction"]

    def peer():
        x, y = small["x"].to_numpy(), small["y"].to_numpy()
        return KernelReg(y, x, "c", bw=[0.2], rng=0).fit()[0]

    calls = {name: ours(large, width) for name, width in widths.items()}
    times, results = best_times({**calls, "peer": peer})
    assert agree(ours(small, 0.2)(), results["peer"], 1e-6), "KernelReg gives another answer"
    for name in widths:
        ratio = (large.height / times[name]) / (small.height / times["peer"])
        cells = f"{duration(times[name])} for 1M", f"KernelReg {duration(times['peer'])} for 10k"
        report.row(name, *cells, f"{ratio:.0f}x")


def many_groups(report):
    fits = {
        "tree": lambda frame: frame.regr.tree("y", ["x0", "x1", "x2"], by="name"),
        "kernel, given bandwidth": lambda frame: frame.regr.kernel(
            "y", "x0", by="name", bandwidth=1
        ),
        "kernel, leave-one-out bandwidth": lambda frame: frame.regr.kernel("y", "x0", by="name"),
    }
    for model, fit in fits.items():
        if report.wants(name := f"100k groups in 1M rows: {model}"):
            frame, _ = table(1_000_000, 3, 100_000)
            times, _ = best_times({name: lambda fit=fit, frame=frame: fit(frame).predict()})
            report.row(name, duration(times[name]))
