"""Small groups borrow strength: firms' elasticities from five years each, tested on the rest.

The data is Grunfeld's: eleven US firms, 1935 to 1954 (see data/README.md).
"""

from pathlib import Path

import polars as pl

import polars_regr  # noqa: F401

firms = pl.read_csv(Path(__file__).parent / "data" / "grunfeld.csv")
is_known = pl.col("year") % 4 == 0
known, rest = firms.filter(is_known), firms.filter(~is_known)

formula = "log(invest) ~ log(value) + log(capital)"
mixed = known.regr.mixed(formula, by="firm")
fits = {
    "one fit for all": known.regr.ols(formula),
    "a fit for each firm": known.regr.ols(formula, by="firm"),
    "mixed": mixed,
}
for name, fit in fits.items():
    print(f"{name:20} misses the other years by {fit.score(rest, by=[])['rmse'][0]:.3f}")

with pl.Config(float_precision=2):
    print(mixed.population().select("term", "estimate", "conf_low", "conf_high", "group_sd"))

mixed.plot.coefficients(terms=["log(value)", "log(capital)"], sort=True).save("small_groups.html")
print("Saved small_groups.html")
