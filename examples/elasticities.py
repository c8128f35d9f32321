"""An elasticity for each segment: how a firm's investment responds to its market value.

With logarithms on both sides, a slope of 0.8 means 0.8% more investment for 1% more value.
The data is Grunfeld's: eleven US firms, 1935 to 1954 (see data/README.md).
"""

from pathlib import Path

import polars as pl

import polars_regr as regr

firms = pl.read_csv(Path(__file__).parent / "data" / "grunfeld.csv")
logs = firms.with_columns(pl.col("invest", "value", "capital").log().name.prefix("log_"))

# A firm's errors carry over from year to year, so the standard errors allow for that.
fit = logs.regr.ols(
    "log_invest", ["log_value", "log_capital"], by="firm", cov=regr.hac(2, order_by="year")
)

elasticities = (
    fit.inference()
    .filter(term="log_value")
    .join(fit.metrics(), on="firm")
    .select("firm", pl.col("estimate").alias("elasticity"), "conf_low", "conf_high", "r2")
    .sort("elasticity", descending=True)
)
with pl.Config(tbl_rows=-1, float_precision=2):
    print(elasticities)

chart = fit.plot.coefficients(terms=["log_value", "log_capital"], groups=elasticities["firm"])
chart.save("elasticities.html")
print("Saved elasticities.html")
