"""Six ways to fit one noisy signal, compared on rows that the fits have not seen."""

import numpy as np
import polars as pl

import polars_regr as regr

NOISE = 0.3
rng = np.random.default_rng(0)
t = rng.uniform(0, 1, 4000)
signal = np.sin(6 * np.pi * t) + 2 * np.exp(-(((t - 0.3) / 0.02) ** 2)) + 1.5 * (t > 0.7)
data = pl.DataFrame({"t": t, "y": signal + rng.normal(0, NOISE, len(t))})

# Splines and wavelets predict only within the fitted range, so the ends stay in the fit.
held_out = (pl.int_range(pl.len()) % 4 == 0) & pl.col("t").is_between(0.01, 0.99)
train, test = data.filter(~held_out), data.filter(held_out)

fits = {
    "polynomial": train.regr.ols("y", regr.poly("t", 12)),
    "Fourier": train.regr.ols("y", ["t", regr.fourier("t", period=1, order=25)]),
    "spline": train.regr.ols("y", regr.spline("t", df=50)),
    "wavelet": train.regr.ols("y", regr.wavelet("t", "db4", levels=6)),
    "kernel": train.regr.kernel("y", "t"),
    "tree": train.regr.tree("y", "t", max_depth=8, min_leaf=15),
}
scores = pl.concat(
    fit.score(test).select(pl.lit(name).alias("fit"), "n_obs", "rmse", "mae", "r2")
    for name, fit in fits.items()
)
print(f"Waves, a spike and a jump. The noise alone gives an rmse of {NOISE}.")
print(scores.sort("rmse"))
