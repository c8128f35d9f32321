"""Verbs about how sure a linear fit is: of its coefficients, and of each row."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Input
from polars_regr.core import stacks
from polars_regr.core.arrays import Array
from polars_regr.core.solution import LinearSolution
from polars_regr.core.statistics.inference import Uncertainty
from polars_regr.core.statistics.student import coefficient_tests, critical_value
from polars_regr.engine.batch import View
from polars_regr.models.base import Model, floats
from polars_regr.models.inference import Inferential
from polars_regr.results.fitted import Plan, TargetFit
from polars_regr.results.group_verbs import GroupVerb, Table, coefficient_schema, finite
from polars_regr.results.row_verbs import Augment, Predict

TEST_COLUMNS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")


@dataclass(frozen=True)
class Inference(GroupVerb):
    name = "inference"
    several_rows = True

    level: float

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return [("term", pl.String()), *floats(*TEST_COLUMNS).items()]

    def compute(self, fit: TargetFit) -> Table:
        model, solution = _linear(fit)

        def errors(part: LinearSolution) -> tuple[Array, Array]:
            uncertainty = model.uncertainty(part, system := part.system())
            return uncertainty.std_errors(system), uncertainty.dof

        estimate = solution.coefficients
        std_error, dof = stacks.in_chunks(errors, solution, len(estimate))
        std_error = np.where(np.isnan(estimate), np.nan, std_error)
        tests = coefficient_tests(estimate, std_error, dof, self.level)
        return _by_term(fit, [estimate, std_error, *tests])


class CovarianceMatrix(GroupVerb):
    name = "covariance"
    several_rows = True
    has_term_columns = True

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return [("term", pl.String()), *coefficient_schema(plan)]

    def compute(self, fit: TargetFit) -> Table:
        model, solution = _linear(fit)

        def covariance(part: LinearSolution) -> Array:
            return model.uncertainty(part, system := part.system()).covariance(system)

        null = np.isnan(solution.coefficients)
        matrix = stacks.in_chunks(covariance, solution, len(null))
        matrix[null[:, :, None] | null[:, None]] = np.nan
        return _by_term(fit, list(matrix.transpose(2, 0, 1)))


@dataclass(frozen=True)
class PredictInterval(Predict):
    kind: str
    level: float

    def own_names(self) -> list[str]:
        return [self.output, f"{self.output}_low", f"{self.output}_high"]

    def check(self, model: Model) -> None:
        if self.kind not in _with_inference(model, "`interval`").intervals:
            raise ValueError(
                f"`interval={self.kind!r}` does not apply to a {model.name} fit; use 'confidence'"
            )

    def inputs(self, plan: Plan) -> list[Input]:
        return super().inputs(plan) + _weights(plan) * (self.kind == "prediction")

    def compute(self, fit: TargetFit, view: View, predictions: Array) -> list[Array]:
        model, uncertainty, whitened, owner = _of_rows(fit, view)
        variance = uncertainty.variance_of_rows(whitened, owner)
        if self.kind == "prediction":
            weights = _weights_of(fit, view)
            variance += uncertainty.noise[owner] / (1 if weights is None else weights)
        margin = critical_value(uncertainty.dof, self.level)[owner] * np.sqrt(variance)
        return [predictions, *model.widened(predictions, margin)]


@dataclass(frozen=True)
class Diagnose(Augment):
    def own_names(self) -> list[str]:
        own = ("leverage", "std_residual", "cooks_distance", "loo_residual")
        return super().own_names() + [self.prefix + name for name in own]

    def check(self, model: Model) -> None:
        _with_inference(model, "`diagnostics`")

    def inputs(self, plan: Plan) -> list[Input]:
        return super().inputs(plan) + _weights(plan)

    def compute(self, fit: TargetFit, view: View, predictions: Array) -> list[Array]:
        assert isinstance(fit.solution, LinearSolution)
        model, uncertainty, whitened, owner = _of_rows(fit, view, classical=True)
        target = view.batch.floats(fit.training.lens.target)
        weights, working = model.working(target, predictions, _weights_of(fit, view))
        weight = 1.0 if weights is None else weights
        leverage = weight * np.einsum("rn,rn->n", whitened, whitened)
        leverage[~np.isfinite(working)] = np.nan
        room = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
        standardised = working * np.sqrt(weight / (uncertainty.noise[owner] * room))
        residuals, scaled = target - predictions, working * np.sqrt(weight)
        share = np.nan_to_num(model.pull(fit.solution, scaled, view.groups[owner]) / scaled, nan=1)
        cooks = (share * standardised) ** 2 * leverage
        cooks /= room * fit.solution.dof[view.groups][owner]
        left_out = residuals * (1 + share * leverage / room)
        return [predictions, residuals, leverage, standardised, cooks, left_out]


def _linear(fit: TargetFit) -> tuple[Inferential, LinearSolution]:
    assert isinstance(fit.model, Inferential) and isinstance(fit.completed, LinearSolution)
    return fit.model, fit.completed


def _with_inference(model: Model, option: str) -> Inferential:
    if not (isinstance(model, Inferential) and model.has_inference):
        raise TypeError(
            f"{option} does not apply to this {model.name} fit: it has no standard errors"
        )
    return model


def _by_term(fit: TargetFit, columns: list[Array]) -> Table:
    """A row per group and term, from columns `(G, q)`."""
    names = fit.training.lens.layout.design.coefficient_names
    n_groups = len(fit.solution.status)
    terms = pl.Series(names, dtype=pl.String).gather(np.tile(np.arange(len(names)), n_groups))
    flat = [finite(column).ravel() for column in columns]
    return Table([terms, *flat], np.full(n_groups, len(names)))


def _of_rows(
    fit: TargetFit, view: View, *, classical: bool = False
) -> tuple[Inferential, Uncertainty, Array, Array]:
    """The uncertainty of the view's groups, its whitened rows, and each row's group."""
    model, solution = fit.model, fit.solution if classical else fit.completed
    assert isinstance(model, Inferential) and isinstance(solution, LinearSolution)
    solution = stacks.take(solution, view.groups)
    uncertainty = model.uncertainty(solution, solution.system())
    whitened = uncertainty.whitening.of_rows(view.rows, np.arange(len(view.groups)))
    owner = np.zeros(1, np.intp) if len(view.groups) == 1 else view.rows.partition.codes
    return model, uncertainty, whitened, owner


def _weights(plan: Plan) -> list[Input]:
    return [] if plan.layout.weights is None else [plan.layout.weights]


def _weights_of(fit: TargetFit, view: View) -> Array | None:
    source = fit.training.lens.layout.weights
    return None if source is None else view.batch.weights(source).cast(pl.Float64).to_numpy()
