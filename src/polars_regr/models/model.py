"""What every model provides, and the fit that it makes of one target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from polars_regr.arguments import Options, option, whole
from polars_regr.compat import cached
from polars_regr.design.layout import Layout, Role
from polars_regr.frame.inputs import Column, Schema
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array, Index
from polars_regr.linalg.solution import LinearSolution, Solution
from polars_regr.linalg.status import Status
from polars_regr.linalg.summary import Summary
from polars_regr.passes.batch import View
from polars_regr.passes.training import Summarise, Training


def _least_rows(name: str, value: object) -> int:
    return 1 if value is None else whole(name, value)


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(Options):
    """A model's options, how to fit it, and what it can do. Verbs ask; they list no models."""

    linear: ClassVar[bool] = False  # whether it has coefficients, in a `LinearSolution`
    moving: ClassVar[bool] = False  # whether each row has a fit of its own
    separate_groups: ClassVar[bool] = True  # whether a group's fit depends on its rows alone
    shown: ClassVar[tuple[str, ...]] = ()  # the options that a print names

    min_samples: int = option(_least_rows, default=1)

    @property
    def has_inference(self) -> bool:
        """Whether it has standard errors with these options."""
        return False

    @property
    def lacks(self) -> str:
        """What to add when a verb does not apply, if that is not plain from the model."""
        return ""

    @property
    def shift_invariant(self) -> bool:
        """Whether polynomials may be read about other centres without changing the fit."""
        return False

    @property
    def needs_only_summary(self) -> bool:
        """Whether the fit can do without the rows, once it has their summary."""
        return False

    @property
    def penalised(self) -> bool:
        return False

    @property
    def sparse(self) -> bool:
        """Whether it may use so few of many terms that their whole summary can wait."""
        return False

    @property
    def predicts_shares(self) -> bool:
        """Whether predictions are probabilities."""
        return False

    @property
    def link(self) -> str:
        """The name of the function that takes a prediction to the linear predictor."""
        return "identity"

    @property
    def absorbed(self) -> Sequence[str]:
        """The names of the fixed effects, which take the intercept's place."""
        return ()

    @property
    def loss_name(self) -> str | None:
        """The column of `score()` for its own loss, if that is not the squared error."""
        return None

    def roles(self) -> Sequence[Role[Column]]:
        return ()

    def check(self, layout: Layout) -> None:
        """Refuse options that do not suit these columns, before any data is read."""

    def summariser(self, layout: Layout) -> Summarise | None:
        """What the first pass computes, if not the plain summary."""
        return None

    def fit(self, training: Training) -> Solution:
        raise NotImplementedError

    def completed(self, fit: "TargetFit") -> Solution:
        """The solution with anything that `fit` put off, and that needs the rows."""
        return fit.solution

    def predict(self, fit: "TargetFit", view: View) -> Array:
        """A prediction for every row of the view, NaN where there is none."""
        return fit.solution.predict(view.rows, view.groups)

    def unseen(self, fit: "TargetFit") -> "TargetFit | None":
        """The fit, as one group, that serves any group that was not fitted."""
        return None

    def losses(self, fit: "TargetFit", view: View, target: Array, predictions: Array) -> Array:
        """Each row's loss, at unit weight."""
        return np.square(target - predictions)  # type: ignore[no-any-return]

    def checks(self, fit: "TargetFit") -> Sequence[tuple[str, str | None, Array, Array]]:
        """Its own rows of `diagnose()`: a check, any term, and statistics and p-values `(G,)`."""
        return ()

    def warnings(self, fit: "TargetFit") -> Sequence[str]:
        """What the user should know of a fit that has a result, each in a clause."""
        return ()

    def advice(self, fit: "TargetFit", reason: Status) -> str:
        """What to try when the solver gave no result."""
        return "Raise `max_iter` or `tol`"

    def metrics_schema(self, layout: Layout) -> Schema:
        """The columns of `metrics()` after `status`, `n_obs` and `n_dropped`."""
        raise NotImplementedError

    def metrics(self, fit: "TargetFit") -> Mapping[str, Array]:
        """Those columns. Groups without a result are blanked afterwards."""
        return fit.solution.metrics

    def n_parameters(self, fit: "TargetFit") -> Array:
        """About how many parameters each group's fit has used up."""
        return fit.linear.dof

    def state(self, layout: Layout) -> "State":
        return State()


@dataclass(frozen=True)
class State:
    """What a saved fit holds: the records of its first pass and its solver, and `metrics` arrays.

    `known` has the fields that are no arrays, and the lengths that the layout fixes, by name.
    """

    metrics: Sequence[str] = ()
    solution: type[Solution] = LinearSolution
    accumulated: type = Summary
    known: Mapping[str, Any] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class TargetFit(Training):
    """The fit of one target in every group: its design, keys, summary and solution."""

    model: Model
    solution: Solution

    @classmethod
    def of(cls, model: Model, training: Training) -> Self:
        given = (getattr(training, field.name) for field in fields(Training))
        return cls(*given, model=model, solution=model.fit(training))

    @cached
    def completed(self) -> Solution:
        """The solution with the work that only some verbs need, which may take another pass."""
        with np.errstate(all="ignore"):
            return self.model.completed(self)

    @property
    def linear(self) -> LinearSolution:
        return as_linear(self.solution)

    def of_groups(self, index: Index) -> Self:
        """The fit of some of the groups, without their rows."""
        own = {"learned": self.learned, "accumulated": self.accumulated, "solution": self.completed}
        state: dict[str, Any] = stacks.take(own, index)
        return replace(self, keys=self.keys[index], source=None, **state)


def as_linear(solution: Solution) -> LinearSolution:
    assert isinstance(solution, LinearSolution)
    return solution


def floats(*names: str) -> dict[str, pl.DataType]:
    return dict.fromkeys(names, pl.Float64())
