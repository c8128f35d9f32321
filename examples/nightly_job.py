"""A nightly job: load yesterday's fit per store, score today's file, add it, and save.

Run as it is, it makes up a week of files in a temporary folder.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

import polars_regr as regr

FEATURES = [pl.col("price").log().alias("log_price"), "promoted"]


def nightly(model: Path, todays_file: Path) -> pl.DataFrame | None:
    """Returns the errors on today's rows, which the fit had not seen."""
    today = pl.scan_parquet(todays_file)
    if not model.exists():
        today.regr.ols("units", FEATURES, by="store").collect().save(model)
        return None
    fit = regr.load(model, expressions=FEATURES)
    errors = fit.score(today, by=[]).collect()
    fit.update(today).save(model)
    return errors


def made_up_sales(day: int, rows: int = 5_000) -> pl.DataFrame:
    rng = np.random.default_rng(day)
    store, price = rng.integers(1, 4, rows), rng.uniform(2, 9, rows)
    promoted = rng.random(rows) < 0.2
    units = 80 - 10 * store * np.log(price) + 12 * promoted + rng.normal(0, 3, rows)
    return pl.DataFrame({"store": store, "price": price, "promoted": promoted, "units": units})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.parquet")
        for day in range(1, 8):
            made_up_sales(day).write_parquet(todays_file := Path(folder, f"day{day}.parquet"))
            if (errors := nightly(model, todays_file)) is not None:
                print(f"day {day}: rmse {errors['rmse'][0]:.2f} on {errors['n_obs'][0]:,} new rows")

        fit = regr.load(model, expressions=FEATURES)
        print(fit)
        print(fit.predict(pl.DataFrame({"store": [1, 3], "price": 4.5, "promoted": True})))
