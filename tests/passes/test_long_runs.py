"""Very many groups, progress bars, Ctrl-C and threads."""

import io
import os
import subprocess
import sys
import types

import numpy as np
import polars as pl
import pytest
from polars.io.plugins import register_io_source

import polars_regr as regr
from polars_regr.linalg import stacks
from polars_regr.passes import progress, source, totals
from tests.saving.helpers import assert_same_fit
from tests.support import assert_same, sample

DATA = sample(1200, groups=6)


def in_pieces(frame):
    def read(columns, predicate, n_rows, batch_size):
        yield from frame.select(columns or frame.columns).iter_slices(200)

    return register_io_source(read, schema=frame.schema)


@pytest.mark.parametrize(
    "by",
    [
        ["g", "label"],
        pl.col("g").cast(pl.String).cast(pl.Categorical),
        pl.concat_list(pl.col("g") % 5),
        pl.when(pl.col("g") > 1).then(pl.col("g") % 4 / (pl.col("g") % 3) * pl.col("a").sign()),
    ],
    ids=["two keys", "categorical", "list", "null, NaN and both zeros"],
)
def test_shards_give_the_same_fit(by, monkeypatch):
    features, released = ["a", regr.poly("b", 2), regr.scale("c")], []
    expected = DATA.regr.ols("y", features, by=by, cov="hc1")
    for name in ("_GROUPED_CELLS", "_MANY_GROUPS_CELLS", "_SHARD_CELLS", "_HELD_CELLS"):
        monkeypatch.setattr(source, name, 100)
    monkeypatch.setattr(source, "Shards", lambda *a: released.append(a) or totals.Shards(*a))
    fit = in_pieces(DATA).regr.ols("y", features, by=by, cov="hc1").collect()
    assert_same_fit(fit, expected, DATA)
    assert len(released) == 3


@pytest.mark.parametrize("gaps", [False, True])
def test_regrouped_batches_give_the_same_fit(gaps, monkeypatch):
    data = DATA.with_columns(
        pl.when((pl.col("t") > 9) | (not gaps)).then("a"), pl.col("b").cast(pl.Float32)
    )
    data = data.with_columns(pl.when(pl.col("g") > 0).then("g"))
    monkeypatch.setattr(source, "_GROUPED_CELLS", 2000)
    monkeypatch.setattr(source, "_HELD_CELLS", 2000)
    monkeypatch.setattr(source, "_ROWS_PER_GROUP", 1)
    options = {"by": ["label", "g"], "weights": "w", "cov": regr.cluster("t")}
    expected = data.regr.ols("y", ["a", "b", "t"], **options)
    fit = in_pieces(data).regr.ols("y", ["a", "b", "t"], **options).collect()
    assert_same_fit(fit, expected, data)
    assert_same(fit.score(in_pieces(data), by="label").collect(), expected.score(by="label"))
    assert_same(fit.score(), expected.score())


def test_an_array_that_is_handed_on_is_not_copied():
    kept, changed = np.random.default_rng(0).normal(size=(2, 600_000))
    result = stacks.in_chunks(lambda s: (s[1] * 2, s[0]), (kept, changed), len(kept))
    assert result[1] is kept and np.array_equal(result[0], changed * 2)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown_on(stream, monkeypatch, delay=0):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", delay)
    monkeypatch.setattr(source, "_HELD_CELLS", 1)
    monkeypatch.setattr(sys, "stderr", stream)
    in_pieces(DATA).regr.ols("y", regr.scale("a")).coefficients().collect()
    return stream.getvalue()


def test_long_passes_show_a_bar_in_a_terminal(monkeypatch):
    text = shown_on(Terminal(), monkeypatch)
    assert "pass 1" in text and "pass 2" in text and "/1.20k" in text
    assert shown_on(Terminal(), monkeypatch, delay=60) == ""


def test_a_bar_shows_in_a_notebook_but_not_in_a_log(monkeypatch):
    assert shown_on(io.StringIO(), monkeypatch) == ""
    shell = types.SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "ipywidgets", None)
    assert "pass 1" in shown_on(io.StringIO(), monkeypatch)


def test_bars_can_be_turned_off(monkeypatch):
    regr.show_progress(False)
    try:
        assert shown_on(Terminal(), monkeypatch) == ""
    finally:
        regr.show_progress(True)
    monkeypatch.setenv("POLARS_REGR_PROGRESS", "0")
    assert shown_on(Terminal(), monkeypatch) == ""


def run(script, **environment):
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, timeout=120, check=True
    )


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_stops_a_fit_that_would_never_end():
    run("""
import itertools, os, signal, threading, time
from concurrent.futures import Executor, Future
import polars as pl, polars_regr as regr
from polars.io.plugins import register_io_source

rows = pl.select(x=pl.int_range(50_000)).with_columns(y=pl.col("x").sin())
endless = register_io_source(lambda *_: itertools.repeat(rows), schema=rows.schema)
jobs = []

class Stuck(Executor):
    def submit(self, job):
        jobs.append(Future())
        return jobs[-1]

for call in (
    lambda: endless.regr.ols("y", "x").collect(),
    lambda: endless.regr.ols("y", "x").coefficients().collect(),
    lambda: regr.partitioned([rows.lazy()] * 3, Stuck()).ols("y", "x"),
):
    threading.Timer(0.4, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        try:
            call()
            raise SystemExit("not interrupted")
        finally:
            time.sleep(0.1)  # Polars may raise a second time
    except KeyboardInterrupt:
        assert rows.lazy().regr.ols("y", "x").metrics().collect()["n_obs"][0] == rows.height
assert jobs and all(job.cancelled() for job in jobs)
""")


@pytest.mark.parametrize("threads", [1, 3])
def test_concurrent_fits(threads):
    script = """
import threading
from concurrent.futures import ThreadPoolExecutor
import polars as pl, polars_regr as regr, threadpoolctl
from polars.testing import assert_frame_equal

rows = pl.select(x=pl.int_range(100_000)).with_columns(y=pl.col("x").sin(), g=pl.col("x") % 7)
blas = threadpoolctl.threadpool_info()

def fit(i):
    data = rows.with_columns(pl.col("y") + i)
    if i % 4 == 0:
        return data.regr.ols("y", "x", by="g").coefficients()
    if i % 4 == 1:
        return data.lazy().regr.ols("y", "x", by="g").coefficients().collect()
    if i % 4 == 2:
        parts = [part.lazy() for part in data.iter_slices(40_000)]
        return regr.partitioned(parts, workers).ols("y", "x", by="g").coefficients()
    column = pl.col("y").regr.ols("x").coefficients()
    return data.group_by("g").agg(column).sort("g").unnest("coefficients")

with ThreadPoolExecutor(8) as callers, ThreadPoolExecutor(2) as workers:
    for i, found in enumerate(list(callers.map(fit, range(24)))):
        assert_frame_equal(found, fit(0).with_columns(pl.col("intercept") + i))
ours = [t for t in threading.enumerate() if t.name.startswith("polars-regr")]
assert len(ours) < pl.thread_pool_size()
assert all(library in threadpoolctl.threadpool_info() for library in blas)
with threadpoolctl.threadpool_limits(1):
    assert {library["num_threads"] for library in threadpoolctl.threadpool_info()} <= {1}
"""
    run(script, POLARS_MAX_THREADS=str(threads))
