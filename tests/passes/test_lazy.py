import os
import subprocess
import sys

import polars as pl
import pytest
from polars.io.plugins import register_io_source

import polars_regr as regr
from tests.support import assert_same, sample

DATA = sample(1000)


def watched(frame):
    """A lazy frame, and the list of the columns asked for in each read of it."""
    reads = []

    def source(columns, predicate, n_rows, batch_size):
        reads.append(sorted(columns or frame.columns))
        rows = frame[:n_rows] if predicate is None else frame[:n_rows].filter(predicate)
        yield from rows.select(columns or frame.columns).iter_slices(100)

    return register_io_source(source, schema=frame.schema), reads


def test_nothing_is_read_until_collected():
    source, reads = watched(DATA)
    fit = source.regr.ridge("y", ["a", regr.poly("b", 2)], alpha=1, by="g")
    results = [fit.coefficients(), fit.metrics(), fit.augment(), fit.score(), fit.predict(DATA)]
    assert all(result.collect_schema() for result in results)
    repr(fit)
    assert reads == []
    results[0].collect()
    assert reads == [["a", "b", "g", "y"]]


def test_rows_are_read_once_more_and_only_as_needed():
    source, reads = watched(DATA)
    source.regr.ols("y", "a").predict().select("t", "prediction").collect()
    assert reads == [["a", "y"], ["a", "t", "y"]]  # all fitted columns are checked


def test_a_chain_of_fits_reads_once_for_each():
    source, reads = watched(DATA)
    eager, target = DATA, "y"
    for step, feature in enumerate("abcw"):
        source = source.regr.ols(target, feature, by="g").residuals(name=f"r{step}")
        eager = eager.regr.ols(target, feature, by="g").residuals(name=f"r{step}")
        target = f"r{step}"
    for count in (5, 10):
        assert_same(source.collect(), eager)
        assert len(reads) == count


@pytest.mark.parametrize("engine", ["streaming", "in-memory"])
@pytest.mark.parametrize("verb", ["augment", "coefficients", "score"])
@pytest.mark.parametrize(
    "later",
    [
        lambda frame: frame.filter(pl.col("g") > 2),
        lambda frame: frame.head(3),
        lambda frame: frame.head(0),
        lambda frame: frame.tail(3),
        lambda frame: frame.head(4).filter(pl.col("g") > 1),
        lambda frame: frame.filter(pl.nth(-1) > 0).slice(2, 2).select(pl.nth(-1), "g"),
        lambda frame: frame.select(pl.len()),
    ],
)
def test_later_steps_never_change_the_fit(engine, verb, later):
    lazy, eager = (
        getattr(frame.regr.ols("y", ["b", pl.col("a").shift(-1)], by="g"), verb)()
        for frame in (DATA.lazy(), DATA)
    )
    assert_same(later(lazy).collect(engine=engine), later(eager))


def test_sink_keeps_the_order(tmp_path):
    frame, source, sink = sample(300_000), tmp_path / "in.parquet", tmp_path / "out.parquet"
    frame.write_parquet(source, row_group_size=20_000)
    pl.scan_parquet(source).regr.ols("y", "a", by="label").augment().sink_parquet(sink)
    assert_same(pl.read_parquet(sink), frame.regr.ols("y", "a", by="label").augment())


def test_laziness_follows_either_side():
    eager, lazy = DATA.regr.ols("y", "a"), DATA.lazy().regr.ols("y", "a")
    assert isinstance(eager.predict(DATA.lazy()), pl.LazyFrame)
    assert isinstance(lazy.predict(DATA), pl.LazyFrame)
    assert_same(lazy.collect().augment(), eager.augment())
    assert_same(lazy.collect().score(), eager.score())


@pytest.mark.parametrize("threads", ["1", "4"])
def test_abandoned_results_do_not_hang(threads):
    script = """
import polars as pl, polars_regr
rows = pl.select(x=pl.int_range(300_000)).with_columns(y=pl.col("x").sin()).lazy()
result = rows.regr.ols("y", "x").residuals().regr.ols("residual", "x").predict()
for _ in range(12):
    assert result.filter(pl.col("x") > 5).head(3).collect().height == 3
    next(iter(result.collect_batches()))
"""
    environment = {**os.environ, "POLARS_MAX_THREADS": threads}
    subprocess.run([sys.executable, "-c", script], env=environment, timeout=120, check=True)


def test_wide_fits_run_on_the_small_stacks_of_polars_threads():
    script = """
import numpy as np, polars as pl, polars_regr
frame = pl.DataFrame(np.random.default_rng(0).normal(size=(1500, 600)))
target, *features = frame.columns
lazy = frame.lazy().regr
fits = [
    lazy.ols(target, features, cov="hc1"),
    lazy.ridge(target, features, alpha=1.0),
    lazy.lasso(target, features, alpha=0.01),
    lazy.bayesian_ridge(target, features),
]
assert all(fit.metrics().collect()["status"][0] == "ok" for fit in fits)
"""
    subprocess.run([sys.executable, "-c", script], timeout=120, check=True)
