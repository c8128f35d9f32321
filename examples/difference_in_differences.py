"""Difference in differences, with an event study: what did a policy of 2018 do to employment?

The data is simulated, so the answer is known. Treated counties were larger to begin with, and
the policy adds 2% to their employment in its first year, and 1% more in each year after that.
"""

import altair as alt
import numpy as np
import polars as pl

import polars_regr as regr

rng = np.random.default_rng(0)
county, year = np.divmod(np.arange(400 * 10), 10)
treated, since = county < 150, year + 2013 - 2018
size, shocks = rng.normal(9, 1, 400)[county] + 0.5 * treated, rng.normal(0, 0.02, (400, 10))
policy = treated * (since >= 0) * (0.02 + 0.01 * since)
jobs = np.exp(size + 0.015 * year + policy + shocks.cumsum(axis=1).ravel())
counties = pl.DataFrame({"county": county, "year": year + 2013, "treated": treated, "jobs": jobs})

# The effects take out each county's size and each year's boom. A county's shocks last, so its
# years are one cluster.
by_county = regr.cluster("county")
average = counties.regr.ols("log(jobs) ~ treated:I(year >= 2018) | county + year", cov=by_county)
print(average)

# Every year against 2017, the last before the policy. Untreated counties count as that year.
# If units were treated in different years, this would compare late ones with early ones.
counties = counties.with_columns(event=pl.when("treated").then(pl.col("year") - 2018).otherwise(-1))
study = counties.regr.ols("log(jobs) ~ C(event, reference=-1) | county + year", cov=by_county)
print("Did the two kinds of county move apart before the policy?")
print(study.test(*(f"event[{lead}]" for lead in range(-5, -1))))

path = study.inference().with_columns(event=pl.col("term").str.extract(r"(-?\d+)").cast(pl.Int64))
path = pl.concat([path, pl.DataFrame({"event": [-1], "estimate": [0.0]})], how="diagonal")
years = alt.Chart(path).encode(
    x=alt.X("event:O", title="years since the policy").axis(labelAngle=0)
)
effect = alt.Y("estimate", title="effect on employment, with 95% interval").axis(format="%")
chart = (
    alt.Chart().mark_rule(color="grey").encode(y=alt.datum(0))
    + years.mark_rule().encode(y="conf_low", y2="conf_high")
    + years.mark_circle(size=70, opacity=1).encode(y=effect)
)
chart.properties(width=480, title="Event study").save("event_study.html")
print("Saved event_study.html")
