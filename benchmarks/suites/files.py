"""Lazy fits of Parquet files, each run three times in a new process, with its peak memory.

The files are made in a temporary folder, or kept in the one that `BENCHMARK_FILES` names.
"""

import os
import tempfile
from pathlib import Path

from benchmarks.data import write_parquet
from benchmarks.harness import agree, duration, in_process, times_as

SETUP = """
import polars as pl, polars_regr, polars_ds as pds
scan, names, key = pl.scan_parquet({files!r}), [f"x{{j}}" for j in range(8)], {key!r}
theirs = pds.lin_reg(*names, target="y", add_bias=True)
query = scan.group_by(key).agg(theirs).sort(key) if key else scan.select(theirs)
"""
OURS = "scan.regr.ols('y', names, by=key).coefficients().collect()[:50, 'x0'].to_list()"
THEIRS = "query.collect()[:50, -1].list.first().to_list()"
BARE = "sum(b.height for b in scan.select(*names, 'y', *filter(None, [key])).collect_batches())"
SINK = "scan.regr.ols('y', names, by=key).augment().sink_parquet({out!r})"
KEYS = {None: "", "id": ", 1,000 groups, integer key", "name": ", 1,000 groups, string key"}


def run(report):
    with tempfile.TemporaryDirectory() as folder:
        files = write_parquet(Path(os.environ.get("BENCHMARK_FILES", folder)), 15_000_000, 8, 1000)
        for key, groups in KEYS.items():
            race(report, f"Parquet, 15M x 8{groups}", SETUP.format(files=files, key=key))
        sink = SINK.format(out=f"{folder}/out.pq")
        memory(report, "the same, `augment` to a sink", SETUP.format(files=files, key="name"), sink)
        tenfold = SETUP.format(files=files * 10, key="name")
        memory(report, "the same fit, files read ten times", tenfold, OURS)


def race(report, name, setup):
    if not report.wants(name):
        return
    ours, theirs, bare = (in_process(setup, each, runs=3) for each in (OURS, THEIRS, BARE))
    assert agree(ours[2], theirs[2], 1e-6), f"{name}: polars-ds gives another answer"
    report.row(name, figures(ours), f"polars-ds {figures(theirs)}", times_as(theirs[0] / ours[0]))
    report.row("", "", f"bare scan {figures(bare)}", f"costs {ours[0] / bare[0]:.1f}x")


def memory(report, name, setup, statement):
    if report.wants(name):
        report.row(name, figures(in_process(setup, statement)))


def figures(measured):
    return f"{duration(measured[0])}, {measured[1]:,.0f} MB"
