"""Very many rows, very many groups, and other file formats, each fit in a new process.

The 300M rows are the files of 30M, listed ten times in one scan. The bare scan reads the same
columns in batches, and does nothing with them.
"""

import tempfile
from functools import cache
from pathlib import Path

import polars as pl

from benchmarks.data import write_parquet
from benchmarks.harness import agree, duration, in_process

SETUP = """
import warnings, polars as pl, polars_regr
warnings.simplefilter("ignore", polars_regr.FitWarning)
scan, names = pl.scan_{format}({files!r}), [f"x{{j}}" for j in range({features})]
"""
FIT = "scan.regr.ols('y', names, by='id').coefficients().collect()[:50, 'x0'].to_list()"
BARE = "sum(batch.height for batch in scan.select(*names, 'y', 'id').collect_batches())"


def run(report):
    with tempfile.TemporaryDirectory() as folder:
        files = cache(lambda: write_parquet(Path(folder), 30_000_000, 8, 1000))
        rows(report, files)
        formats(report, files)
    if report.wants(name := "50M x 3, 5M groups"):
        with tempfile.TemporaryDirectory() as folder:
            many = write_parquet(Path(folder), 50_000_000, 3, 5_000_000)
            seconds, peak, _ = in_process(setup(many, features=3), FIT)
        report.row(name, f"{duration(seconds)}, {peak:,.0f} MB")


def setup(files, format="parquet", features=8):
    return SETUP.format(files=files, format=format, features=features)


def rows(report, files):
    if not report.wants(name := "Parquet, 300M x 8, 1,000 groups"):
        return
    once, _, expected = min(in_process(setup(files()), FIT) for _ in range(2))
    seconds, found = beside_scan(report, name, setup(files() * 10))
    assert agree(found, expected, 1e-9), "repeating the rows changed the fit"
    cells = duration(seconds), f"30M rows {duration(once)}", f"costs {seconds / once:.1f}x"
    report.row("the same, against a tenth of the rows", *cells)


def formats(report, files):
    for format, label in (("ipc", "IPC"), ("csv", "CSV")):
        if report.wants(name := f"{label}, 10M x 8, 1,000 groups"):
            path = Path(files()[0]).with_name(f"rows.{format}")
            getattr(pl.scan_parquet(files()[:5]), f"sink_{format}")(path)
            _, found = beside_scan(report, name, setup(str(path), format))
            assert agree(found, in_process(setup(files()[:5]), FIT)[2], 1e-9), name
            path.unlink()


def beside_scan(report, name, setup):
    bare, bare_peak, _ = in_process(setup, BARE)
    seconds, peak, found = in_process(setup, FIT)
    report.row(
        name,
        f"{duration(seconds)}, {peak:,.0f} MB",
        f"bare scan {duration(bare)}, {bare_peak:,.0f} MB",
        f"costs {seconds / bare:.1f}x",
    )
    return seconds, found
