"""A trend and a yearly cycle, fitted up to 1997 and checked on the four years that follow.

The data is weekly CO2 at Mauna Loa, by C. D. Keeling and T. P. Whorf of the Scripps Institution
of Oceanography. It is in the public domain, and comes with statsmodels, which must be installed.
"""

from datetime import date
from importlib.metadata import distribution

import polars as pl

import polars_regr as regr

path = distribution("statsmodels").locate_file("statsmodels/datasets/co2/co2.csv")
weeks = pl.read_csv(str(path), schema={"date": pl.String, "co2": pl.Float64})
weeks = weeks.with_columns(pl.col("date").str.to_date("%Y%m%d"))
held_out = pl.col("date") >= date(1998, 1, 1)
past, future = weeks.filter(~held_out), weeks.filter(held_out)

trend, season = regr.poly("date", 2), regr.fourier("date", "1y", order=2)
fit = past.regr.ols("co2", [trend, season])

print("Root mean squared error (ppm)   fitted   held out")
for name, model in {"trend": past.regr.ols("co2", trend), "trend and season": fit}.items():
    fitted, ahead = (model.score(rows)["rmse"].item() for rows in (past, future))
    print(f"{name:<30}{fitted:8.2f}{ahead:11.2f}")

# The interval takes the errors to be independent, so it does not cover a drifting trend.
print(fit.predict(future, interval="prediction").gather_every(52))

recent = weeks.filter(pl.col("date") >= date(1990, 1, 1))
fit.plot.fit(recent, interval="prediction").save("seasonal_forecast.html")
print("Saved seasonal_forecast.html")
