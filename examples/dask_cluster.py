"""The nightly job's fit, of a week of files at once, on a Dask cluster. Needs the `dask` extra.

For a real cluster, use `Client("tcp://scheduler:8786")` and paths that its workers can read.
"""

import tempfile
from pathlib import Path

import polars as pl
from dask.distributed import Client, LocalCluster
from nightly_job import FEATURES, made_up_sales

import polars_regr as regr

if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # any free port
        ) as cluster,
        Client(cluster) as client,
    ):
        files = [Path(folder, f"day{day}.parquet") for day in range(1, 8)]
        for day, file in enumerate(files, start=1):
            made_up_sales(day).write_parquet(file)

        scans = [pl.scan_parquet(file) for file in files]
        fit = regr.partitioned(scans, client.get_executor()).ols("units", FEATURES, by="store")
        print(fit)
        print(fit.score())
