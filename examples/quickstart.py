"""One investment model for each of eleven firms (Grunfeld's data, 1935 to 1954)."""

from pathlib import Path

import polars as pl

import polars_regr  # noqa: F401 (adds `.regr`)

firms = pl.read_csv(Path(__file__).parent / "data" / "grunfeld.csv")
fit = firms.regr.ols("invest", ["value", "capital"], by="firm")
print(fit)

print("\nCoefficients")
print(fit.coefficients())

print("\nPredictions and residuals, largest misses first")
print(fit.augment().sort(pl.col("residual").abs(), descending=True).head(5))

print("\nA prediction for a new row, with a 95% interval")
new = pl.DataFrame({"firm": "IBM", "value": 1000.0, "capital": 250.0})
print(fit.predict(new, interval="prediction"))
