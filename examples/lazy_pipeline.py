"""Find faulty meter readings in a folder of Parquet files, without loading the files.

The readings are generated: 200 meters, each with its own response to temperature, and one
reading in 10,000 faulty. The same code runs on files larger than memory.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import polars_regr as regr

FILES, ROWS, METERS = 8, 250_000, 200


def write_readings(folder: Path) -> None:
    rng = np.random.default_rng(0)
    base, response = rng.uniform(5, 20, METERS), rng.uniform(0.01, 0.05, METERS)
    for number in range(FILES):
        meter, temp = rng.integers(METERS, size=ROWS), rng.normal(14, 8, ROWS)
        faulty = rng.random(ROWS) < 1e-4
        kwh = base[meter] + response[meter] * (temp - 18) ** 2 + rng.normal(size=ROWS) + 15 * faulty
        readings = pl.DataFrame({"meter": meter, "temp": temp, "kwh": kwh, "faulty": faulty})
        readings.write_parquet(folder / f"readings-{number}.parquet", compression="lz4")


with TemporaryDirectory() as name:
    write_readings(folder := Path(name))
    readings = pl.scan_parquet(folder / "readings-*.parquet")

    # Nothing runs until the sink. Then one pass fits every meter, and another streams the rows.
    (
        readings.regr.ols("kwh", regr.poly("temp", 2), by="meter")
        .augment()
        .filter(pl.col("residual").abs() > 7)
        .sink_parquet(folder / "suspects.parquet")
    )

    suspects = pl.read_parquet(folder / "suspects.parquet")
    planted = readings.select(pl.sum("faulty")).collect().item()
    print(suspects.top_k(5, by="residual"))
    print(
        f"{suspects.height} suspects in {FILES * ROWS:,} readings; "
        f"they include {suspects['faulty'].sum()} of the {planted} faults"
    )
