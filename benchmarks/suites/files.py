"""Lazy fits of Parquet files, each in a new process, with its peak private memory."""

import tempfile
from pathlib import Path

from benchmarks.data import write_parquet
from benchmarks.harness import agree, duration, in_process

SETUP = """
import polars as pl, polars_regr, polars_ds as pds
scan, names = pl.scan_parquet({files!r}), [f"x{{j}}" for j in range(8)]
theirs = pds.lin_reg(*names, target="y", add_bias=True)
"""
OURS = "scan.regr.ols('y', names, by={key!r}).coefficients().collect()[:50, 'x0'].to_list()"
THEIRS = "scan.group_by({key!r}).agg(theirs).sort({key!r})"
FIRST_SLOPES = (
    ".collect()[:50, -1].to_frame().select(pl.first().list.first()).to_series().to_list()"
)
SINK = "scan.regr.ols('y', names, by={key!r}).augment().sink_parquet({out!r})"


def run(report):
    with tempfile.TemporaryDirectory() as folder:
        files = write_parquet(Path(folder), 30_000_000, 8, 1000)
        setup = SETUP.format(files=files)
        race(report, "Parquet, 30M x 8", setup, None, 4, 600)
        for key, kind in (("id", "integer"), ("name", "string")):
            race(report, f"Parquet, 30M x 8, 1,000 groups, {kind} key", setup, key, 2.5, 800)
        sink = SINK.format(key="name", out=f"{folder}/out.pq")
        memory(report, "the same, `augment` to a sink", setup, sink, 800)
        tenfold = SETUP.format(files=files * 10)
        memory(report, "the same fit, files read ten times", tenfold, OURS.format(key="name"), 800)


def race(report, name, setup, key, target, limit):
    if not report.wants(name):
        return
    seconds, peak, ours = min(in_process(setup, OURS.format(key=key)) for _ in range(3))
    query = THEIRS.format(key=key) if key else "scan.select(theirs)"
    peer_seconds, peer_peak, theirs = min(in_process(setup, query + FIRST_SLOPES) for _ in range(2))
    assert agree(ours, theirs, 1e-6), f"{name}: polars-ds gives another answer"
    ratio = peer_seconds / seconds
    report.row(
        name,
        f"{duration(seconds)}, {peak:.0f} MB",
        f"polars-ds {duration(peer_seconds)}, {peer_peak:,.0f} MB",
        f"{ratio:.1f}x",
        f"{target}x, {limit} MB",
        met=ratio >= target and peak < limit,
    )


def memory(report, name, setup, statement, limit):
    if report.wants(name):
        seconds, peak, _ = in_process(setup, statement)
        cells = f"{duration(seconds)}, {peak:.0f} MB", "", "", f"{limit} MB"
        report.row(name, *cells, met=peak < limit)
