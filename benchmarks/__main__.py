"""Run the benchmark suites and print a Markdown table for each."""

import argparse
import importlib
import os
import pkgutil
import platform
import warnings
from importlib.metadata import version

import polars as pl
from threadpoolctl import threadpool_info

import polars_regr as regr
from benchmarks import suites
from benchmarks.harness import Report

NAMES = [module.name for module in pkgutil.iter_modules(suites.__path__)]
PACKAGES = ["polars", "numpy", "polars-ds", "polars-ols", "scikit-learn", "statsmodels"]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(NAMES)}; by default all")
    parser.add_argument("-k", default="", help="only workloads whose name matches this pattern")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(NAMES):
        parser.error(f"no such suite: {', '.join(unknown)}")

    warnings.simplefilter("ignore", regr.FitWarning)
    print(f"{platform.machine()}, {os.cpu_count()} cores, {pl.thread_pool_size()} threads")
    print(f"BLAS kernel: {threadpool_info()[0].get('architecture')}")
    print(", ".join(f"{name} {version(name)}" for name in PACKAGES))
    for name in options.suites or NAMES:
        print(f"\n## {name}\n")
        importlib.import_module(f"benchmarks.suites.{name}").run(Report(options.k))


main()
