"""A row of the table of models."""

from dataclasses import dataclass, field

from tests.support import run

LINEAR = ("coefficients", "metrics", "predict", "residuals", "augment", "score")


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
        result = run(
            interface, frame, self.model, self.target, features, verb, by=by, **self.options
        )
        return result.drop("n_iter", strict=False)  # rounding may move it by a step

    def fit(self, frame, **more):
        return getattr(frame.regr, self.model)(self.target, self.features, **self.options, **more)
