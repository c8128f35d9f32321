"""A churn model: which policyholders leave at renewal, and what a price rise costs.

The book is simulated, so the answers can be checked: the odds of leaving grow by 49% for each
10% on the premium, and the twelve survey scores mean nothing.
"""

import numpy as np
import polars as pl

import polars_regr as regr

rng, n = np.random.default_rng(0), 20_000
scores = [f"score_{i}" for i in range(12)]
book = pl.DataFrame(
    {
        "year": rng.integers(2021, 2026, n),
        "channel": rng.choice(["agent", "direct", "website"], n),
        "tenure": rng.geometric(0.2, n),
        "rise": rng.normal(0.05, 0.08, n),
        "complained": rng.random(n) < 0.06,
        **{name: rng.normal(size=n) for name in scores},
    }
)
log_odds = (
    -1.5
    + 4 * pl.col("rise")
    - 0.5 * pl.col("tenure").log()
    + 0.9 * pl.col("complained")
    + 0.6 * (pl.col("channel") == "website")
)
book = book.with_columns(left=log_odds + pl.Series(rng.logistic(size=n)) > 0)
past, latest = book.filter(pl.col("year") < 2025), book.filter(year=2025)

# The lasso screens the candidates, with each year held out in turn.
formula = "left ~ rise + log(tenure) + complained + channel"
screen = past.regr.glm(
    f"{formula} + {' + '.join(scores)}",
    family="binomial",
    alpha=regr.cv("year", rule="1se"),
    l1_ratio=1,
    standardize=True,
)
print("Kept:", ", ".join(term.name for term in screen.coefficients() if term.item() != 0))

# Odds ratios, from a fit without the penalty.
fit = past.regr.glm(formula, family="binomial")
print(fit.inference(exponentiate=True).select("term", "estimate", "conf_low", "conf_high"))
print(fit.contrast(odds_per_10_percent=(pl.col("rise") / 10).exp()).select("term", "estimate"))

# Does it rank and calibrate in a year that it has not seen?
print(fit.score(latest).select("log_loss", "auc"))
fifth = (pl.col("prediction").rank("ordinal") - 1) * 5 // pl.len() + 1
by_risk = fit.predict(latest).group_by(fifth=fifth).agg(pl.col("prediction", "left").mean())
print(by_risk.sort("fifth"))

dearer = latest.with_columns(pl.col("rise") + 0.05)
now, then = (fit.predict(rows)["prediction"].mean() for rows in (latest, dearer))
print(f"Five more points on the premium take churn from {now:.1%} to {then:.1%}.")
