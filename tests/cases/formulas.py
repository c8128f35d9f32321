from dataclasses import dataclass

from tests.cases.case import LINEAR, Case
from tests.support import run

LABEL = "C(label, ['north', 'south', 'west'], reference='west')"


@dataclass(frozen=True)
class Written(Case):
    """A case whose features are a formula. A file needs no expressions for it."""

    features: tuple = ()
    formula: str = ""

    def run(self, interface, frame, verb, by=None):
        given = self.model, self.target, self.formula, verb
        return run(interface, frame, *given, by=by, **self.options).drop("n_iter", strict=False)

    def fit(self, frame, **more):
        method = getattr(frame.regr, self.model)
        return method(f"{self.target} {self.formula}", **self.options, **more)


CASES = {
    "formula": Written(
        "ols", formula=f"~ poly(log(w), 2) + I(a > 0) + {LABEL} / b", verbs=(*LINEAR, "inference")
    ),
    "formula without intercept": Written("ridge", {"alpha": 2.0}, formula=f"~ 0 + {LABEL} * a"),
}
