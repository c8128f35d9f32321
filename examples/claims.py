"""A motor tariff: claim frequency times severity, checked against a Tweedie model of the cost.

The portfolio is simulated. Drivers differ in ways that the columns do not show, so their claims
vary more than a Poisson's (theta is 1.5). Cities have 1.49 times the claims of rural areas.
"""

import numpy as np
import polars as pl

import polars_regr as regr

rng, n = np.random.default_rng(0), 60_000
policies = pl.DataFrame(
    {
        "area": rng.choice(["city", "town", "rural"], n),
        "age": rng.integers(18, 80, n),
        "value": rng.lognormal(9.5, 0.5, n),
        "years": rng.uniform(0.1, 1, n),
    }
)
by_area = pl.col("area").replace_strict({"city": 0.4, "town": 0.15, "rural": 0.0})
rate, size = (
    policies.select(
        rate=pl.col("years") * (by_area - 2 + ((18 - pl.col("age")) / 8).exp()).exp(),
        size=40 * pl.col("value") ** 0.4,
    )
    .to_numpy()
    .T
)
claims = rng.poisson(rate * rng.gamma(1.5, 1 / 1.5, n))
policies = policies.with_columns(claims=claims, cost=rng.gamma(2 * claims, size / 2))
fitted, held_out = policies[:45_000], policies[45_000:]
factors = [regr.categorical("area", reference="rural"), regr.spline("age", df=5)]
log_value = pl.col("value").log().alias("log_value")

# Frequency: claims in proportion to the time on cover.
counts = {
    family: fitted.regr.glm("claims", factors, family=family, offset=pl.col("years").log())
    for family in ("poisson", "negative_binomial")
}
for family, fit in counts.items():
    print(family, fit.metrics().select("^(aic|pearson_dispersion|theta)$").row(0, named=True))
frequency = counts["negative_binomial"]
relativities = frequency.inference(exponentiate=True).filter(pl.col("term").str.contains("area"))
print(relativities.select("term", "estimate", "conf_low", "conf_high"))

# Severity: the mean claim, which is the more precise the more claims it is the mean of.
severity = fitted.filter(pl.col("claims") > 0).regr.glm(
    pl.col("cost") / pl.col("claims"), [*factors, log_value], family="gamma", weights="claims"
)
print(severity.anova().select("term", "df", "p_value"))

# The cost of a year's cover, in one model.
premium = fitted.regr.glm(
    pl.col("cost") / pl.col("years"),
    [*factors, log_value],
    family="tweedie",
    power=1.4,
    weights="years",
)

priced = frequency.predict(held_out, name="frequency")
priced = premium.predict(severity.predict(priced, name="severity"), name="tweedie")
priced = priced.with_columns(
    product=pl.col("frequency") * pl.col("severity"), tweedie=pl.col("tweedie") * pl.col("years")
)
fifth = ((pl.col("tweedie") / pl.col("years")).rank("ordinal") - 1) * 5 // pl.len() + 1
yearly = pl.col("product", "tweedie", "cost").sum() / pl.col("years").sum()
print("The cost of a year, predicted and actual, from the safest fifth to the riskiest:")
print(priced.group_by(fifth=fifth).agg(yearly.round()).sort("fifth"))
