"""What `alpha` does to a lasso and a ridge, and what `step_size` does to gradient descent.

The data is the diabetes study of Efron, Hastie, Johnstone and Tibshirani, "Least Angle
Regression" (2004). It comes with scikit-learn, which must be installed.
"""

from importlib.metadata import distribution

import altair as alt
import numpy as np
import polars as pl

import polars_regr  # noqa: F401 (adds `.regr`)

FEATURES = ["age", "sex", "bmi", "bp", "tc", "ldl", "hdl", "tch", "ltg", "glu"]

folder = distribution("scikit-learn").locate_file("sklearn/datasets/data")
patients = pl.DataFrame(np.loadtxt(f"{folder}/diabetes_data_raw.csv.gz"), FEATURES).select(
    (pl.all() - pl.all().mean()) / pl.all().std(),
    progression=np.loadtxt(f"{folder}/diabetes_target.csv.gz"),
)

# As alpha grows, the lasso drops terms one by one; ridge only shrinks them.
lasso = patients.regr.lasso("progression", FEATURES, alpha="cv")
ridge = patients.regr.ridge("progression", FEATURES, alpha="cv")
for name, fit in {"lasso": lasso, "ridge": ridge}.items():
    kept = fit.path().select(pl.sum_horizontal(pl.col(FEATURES) != 0)).to_series()
    chosen = fit.metrics()["alpha"].item()
    print(f"{name}: {kept.min()} to {kept.max()} terms along the path; chose alpha {chosen:.3g}")

# Steps diverge beyond 2 / (the largest eigenvalue of XᵀX / n), which is about 0.5 here.
best = patients.regr.ols("progression", FEATURES).score()["mse"].item()
print(f"\nLoss after 50 steps; the least possible is {best:,.0f}")
histories = []
for verdict, step in {"too small": 0.005, "good": 0.2, "too large": 0.52}.items():
    fit = patients.regr.gradient_descent(
        "progression", FEATURES, step_size=step, tol=None, max_iter=50
    )
    print(f"step_size {step:<6} {verdict:<10} {fit.history()['loss'][-1]:>10,.0f}")
    title = f"step_size {step}: {verdict}"
    histories.append(fit.plot.history().properties(title=title, width=350, height=220))

paths = alt.hconcat(lasso.plot.path(), ridge.plot.path())
steps = alt.hconcat(*histories).resolve_scale(y="shared")
alt.vconcat(paths, steps).save("penalties_and_steps.html")
print("\nSaved penalties_and_steps.html")
