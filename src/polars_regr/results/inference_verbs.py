"""Verbs about how sure a linear fit is: of its coefficients, and of each row."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeVar, get_args

import numpy as np
import polars as pl

from polars_regr.arguments import choice, flag, share, text
from polars_regr.frame.inputs import Input, Schema
from polars_regr.inference.estimate import Estimate
from polars_regr.inference.student import Tests, critical_value
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.solution import Solution
from polars_regr.models.inferential import Inferential, with_inference
from polars_regr.models.model import Model, TargetFit, as_linear, floats
from polars_regr.passes.batch import View
from polars_regr.results.fitted import Plan, Predicted
from polars_regr.results.group_verbs import GroupVerb, Table, coefficient_schema, labelled
from polars_regr.results.row_verbs import Augment, Predict, RowVerb

T = TypeVar("T")
Interval: TypeAlias = Literal["confidence", "prediction"]
TEST_SCHEMA = ("term", pl.String()), *floats(*Tests._fields).items()


class EstimateVerb(GroupVerb):
    """A verb that reads only the fit's `Estimate`."""

    several_rows = True

    @classmethod
    def suits(cls, model: Model) -> bool:
        return model.has_inference


def from_estimate(fit: TargetFit, read: Callable[..., T], *more: object) -> T:
    """The stack that `read` makes of the estimate and `more` stacks, a run of groups at a time."""
    model, solution = with_inference(fit.model, "this"), as_linear(fit.completed)
    return stacks.in_chunks(
        lambda part: read(model.estimate(part[0]), *part[1]), (solution, more), len(solution.status)
    )


def coefficient_tests(fit: TargetFit, level: float = 0.95) -> Tests:
    errors, dof = from_estimate(fit, lambda estimate: (estimate.std_errors(), estimate.dof))
    return Tests.of(fit.linear.coefficients, errors, dof, level)


@dataclass(frozen=True)
class Inference(EstimateVerb):
    name = "inference"
    level: float
    exponentiate: bool = False

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return list(TEST_SCHEMA)

    def compute(self, fit: TargetFit) -> Table:
        tests = coefficient_tests(fit, self.level)
        names = fit.design.coefficient_names
        return labelled(names, tests.exponentiated() if self.exponentiate else tests)


class CovarianceMatrix(EstimateVerb):
    name = "covariance"
    has_term_columns = True

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return [("term", pl.String()), *coefficient_schema(plan)]

    def compute(self, fit: TargetFit) -> Table:
        matrix = from_estimate(fit, Estimate.covariance)
        return labelled(fit.design.coefficient_names, list(matrix.transpose(2, 0, 1)))


@dataclass(frozen=True)
class PredictInterval(Predict):
    kind: str
    level: float

    def own_schema(self, plan: Plan) -> Schema:
        return floats(self.output, f"{self.output}_low", f"{self.output}_high")

    def check(self, model: Model) -> None:
        (model := with_inference(model, "`interval`")).refuse_leverage("`interval`")
        if self.kind not in model.intervals:
            raise ValueError(
                f"`interval={self.kind!r}` does not apply to a {model.name} fit; use 'confidence'"
            )

    def inputs(self, plan: Plan) -> list[Input]:
        return super().inputs(plan) + _weights(plan) * (self.kind == "prediction")

    def compute(self, predicted: Predicted) -> list[Array]:
        if predicted.basis is None:
            return [predicted.values] * 3
        fit, view = predicted.basis
        model, estimate, whitened, owner = _of_rows(fit.model, fit.completed, view)
        variance = estimate.variance_of_rows(whitened, owner)
        if self.kind == "prediction":
            weights = _weights_of(fit, view)
            variance += estimate.noise[owner] / (1 if weights is None else weights)
        margin = critical_value(estimate.dof, self.level)[owner] * np.sqrt(variance)
        return [predicted.values, *model.widened(predicted.values, margin)]


@dataclass(frozen=True)
class Influence(Augment):
    def own_schema(self, plan: Plan) -> Schema:
        own = ("leverage", "std_residual", "cooks_distance", "loo_residual")
        return {**super().own_schema(plan), **floats(*(self.prefix + name for name in own))}

    def check(self, model: Model) -> None:
        (model := with_inference(model, "`diagnostics`")).refuse_leverage("`diagnostics`")
        if not model.has_influence:
            raise TypeError(f"`diagnostics` does not apply to a {model.name} fit; leave it out")

    def inputs(self, plan: Plan) -> list[Input]:
        return super().inputs(plan) + _weights(plan)

    def compute(self, predicted: Predicted) -> list[Array]:
        if predicted.basis is None:
            return [predicted.values] * 6
        (fit, view), residuals = predicted.basis, predicted.residuals()
        model, estimate, whitened, owner = _of_rows(fit.model, fit.solution, view)
        target = view.batch.floats(fit.target)
        weights, working = model.working(
            estimate.solution, owner, target, predicted.values, _weights_of(fit, view)
        )
        weight = 1.0 if weights is None else weights
        leverage = weight * np.einsum("rn,rn->n", whitened, whitened)
        leverage[~np.isfinite(working)] = np.nan
        room, scaled = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan), working * weight**0.5
        standardised = scaled / np.sqrt(estimate.noise[owner] * room)
        share = np.nan_to_num(model.pull(estimate.solution, scaled, owner) / scaled, nan=1)
        cooks = (share * standardised) ** 2 * leverage / (room * estimate.solution.dof[owner])
        left_out = residuals * (1 + share * leverage / room)
        return [predicted.values, residuals, leverage, standardised, cooks, left_out]


def _of_rows(
    model: Model, solution: Solution, view: View
) -> tuple[Inferential, Estimate, Array, Array]:
    """The estimate of the view's groups, its whitened rows, and each row's group."""
    model = with_inference(model, "this")
    estimate = model.estimate(stacks.take(as_linear(solution), view.groups))
    whitened = estimate.whitening.of_rows(view.rows, np.arange(len(view.groups)))
    owner = np.zeros(1, np.intp) if len(view.groups) == 1 else view.rows.partition.codes
    return model, estimate, whitened, owner


def _weights(plan: Plan) -> list[Input]:
    return [] if plan.layout.weights is None else [plan.layout.weights]


def _weights_of(fit: TargetFit, view: View) -> Array | None:
    source = fit.layout.weights
    return None if source is None else view.batch.weights(source).cast(pl.Float64).to_numpy()


def predict_verb(name: str, interval: Interval | None, level: float) -> RowVerb:
    name, level = text("name", name), share("level", level)
    if interval is None:
        return Predict(name)
    return PredictInterval(name, choice("interval", interval, get_args(Interval)), level)


def augment_verb(prefix: str, diagnostics: bool) -> RowVerb:
    return (Influence if flag("diagnostics", diagnostics) else Augment)(text("prefix", prefix))
