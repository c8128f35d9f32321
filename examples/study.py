"""What a year of school adds to a wage: a study from the choice of model to the paper's table.

The data is Card's: 3,010 young US men in 1976 (see data/README.md). docs/study.md explains it.
"""

from pathlib import Path

import polars as pl

import polars_regr as regr

pl.Config.set_tbl_rows(-1)
men = pl.read_csv(Path(__file__).parent / "data" / "card.csv")

# Choose a shape for experience.
shapes = {"line": "exper", "parabola": "poly(exper, 2)", "spline": "spline(exper, 5)"}
candidates = {
    name: men.regr.ols(f"log(wage) ~ educ + {shape} + black + south + city")
    for name, shape in shapes.items()
}
print(regr.compare(candidates))

# Check it, and test it with robust errors.
controls = "poly(exper, 2) + black + south + city"
fit = men.regr.ols(f"log(wage) ~ educ + {controls}", cov="hc3")
print(fit.diagnose())
by_south = men.regr.ols(f"log(wage) ~ educ * south + {controls}", cov="hc3")
print(by_south.anova())

# Say what it means.
print(by_south.margins(["educ", "exper"]))
print(
    by_south.contrast(
        elsewhere=pl.col("educ").exp() - 1,
        in_the_south=(pl.col("educ") + pl.col("educ*south")).exp() - 1,
        best_experience=-pl.col("exper") / (2 * pl.col("exper^2")),
    )
)

# The exponential of a predicted logarithm lies below the mean wage. Smearing makes up for that.
smearing = fit.residuals()["residual"].exp().mean()
in_cents = men.with_columns(naive=fit.to_expr().exp(), smeared=fit.to_expr().exp() * smearing)
print(in_cents.select("wage", "naive", "smeared").mean())

fits = {
    "Basic": fit,
    "By South": by_south,
    "Within region": men.regr.ols(f"log(wage) ~ educ + {controls} | region", cov="hc3"),
    "Instrumented": men.regr.iv(f"log(wage) ~ {controls} | educ ~ near_college", cov="hc3"),
}
print(regr.table(fits, terms={"educ": "Years of school", "educ*south": "Years of school, South"}))
