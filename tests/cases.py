"""The table of models that every interface, and every general rule, is tested with."""

from dataclasses import dataclass, field

import polars as pl

import polars_regr as regr
from tests.support import run

LINEAR = ("coefficients", "metrics", "predict", "residuals", "augment", "score")
REGIONS = ["north", "south", "west"]


@dataclass(frozen=True)
class Case:
    """A model of the columns of `tests.support.sample`."""

    model: str
    options: dict = field(default_factory=dict)
    features: tuple = ("a", "b", "c")
    target: object = "y"
    verbs: tuple = LINEAR
    tolerance: float = 1e-9

    def run(self, interface, frame, verb, by=None):
        features = list(self.features)
        result = run(interface, frame, self.model, self.target, features, verb, by=by, **self.options)
        return result.drop("n_iter", strict=False)  # rounding may move it by a step

    def fit(self, frame, **more):
        return getattr(frame.regr, self.model)(self.target, self.features, **self.options, **more)


CASES = {
    "ols": Case("ols"),
    "mean": Case("ols", features=()),
    "weighted": Case("ols", {"weights": "w"}),
    "no intercept": Case("ols", {"intercept": False}, ("a", regr.poly("c", 2))),
    "non-negative": Case("ols", {"positive": True}),
    "expressions": Case("ols", features=(pl.col("b").abs().sqrt(), pl.col("a") * pl.col("c"))),
    "poly": Case("ols", {"weights": "w"}, (regr.poly(["a", "b"], 2), regr.poly("c", 3))),
    "fourier": Case("ols", features=("a", regr.fourier("t", 50, 2))),
    "spline": Case("ols", features=(regr.spline("a", df=4), regr.scale("b"))),
    "categorical": Case("ols", features=("a", regr.interact("b", regr.categorical("label", REGIONS)))),
    "ridge": Case("ridge", {"alpha": 3.0, "standardize": True, "weights": "w"}),
    "lasso": Case("lasso", {"alpha": 0.1}),
    "wavelet lasso": Case("lasso", {"alpha": 0.05}, ("a", regr.wavelet("c", "db2", 3))),
    "elastic net": Case("elastic_net", {"alpha": 0.1, "positive": True}),
    "descent": Case("gradient_descent", tolerance=1e-7),
    "given step": Case(
        "gradient_descent",
        {"step_size": 0.01, "tol": None, "max_iter": 5},
        verbs=(*LINEAR, "history"),
    ),
    "mini-batch": Case(
        "gradient_descent",
        {"step_size": 0.01, "tol": None, "max_iter": 20, "batch_size": 8, "weights": "w"},
        verbs=(*LINEAR, "history"),
    ),
}
