"""How strongly each kind of US spending has moved with GDP, ten years at a time.

The data is quarterly, 1959 to 2009, from the Federal Reserve Bank of St. Louis. It is in the public
domain, and comes with statsmodels, which must be installed.
"""

import polars as pl
from statsmodels.datasets import macrodata

import polars_regr  # noqa: F401 (adds `.regr`)

SECTORS = {"realcons": "consumption", "realinv": "investment", "realgovt": "government"}

levels = pl.DataFrame(macrodata.load_pandas().data.to_dict("list"))
growth = (
    levels.select(
        pl.date("year", 3 * pl.col("quarter") - 2, 1).alias("quarter"),
        pl.col("realgdp", *SECTORS).log().diff() * 100,
    )
    .rename({"realgdp": "gdp", **SECTORS})
    .unpivot(index=["quarter", "gdp"], variable_name="sector", value_name="growth")
)

fit = growth.regr.rolling_ols(
    "growth", "gdp", window_size="10y", order_by="quarter", by="sector", min_samples=30
)
betas = fit.coefficients().with_columns(beta=pl.col("coefficients").struct["gdp"].round(2))
print("Beta to GDP growth over the ten years before:")
print(
    betas.filter(pl.col("quarter").dt.year() % 10 == 9, pl.col("quarter").dt.month() == 7)
    .drop_nulls("beta")
    .pivot("sector", index="quarter", values="beta")
)

# Each quarter is predicted from its own GDP growth, with a beta from earlier quarters only.
recent = growth.regr.ewm_ols(
    "growth", "gdp", half_life="3y", order_by="quarter", by="sector", min_samples=30
)
print("Out-of-sample errors of ten-year windows, then of a three-year half-life:")
for model in (fit, recent):
    print(model.score().select("sector", "n_obs", "rmse", "r2"))
