"""Ridge, lasso and elastic net."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from polars_regr.arguments import flag, number, option, whole
from polars_regr.compat import cached
from polars_regr.design.layout import Layout, Role
from polars_regr.frame.inputs import Column, Schema
from polars_regr.inference.estimate import Estimate
from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.solution import LinearSolution, Solution
from polars_regr.linalg.status import Status, marked
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.system import Rounding, System
from polars_regr.linalg.unfactored import MANY_TERMS
from polars_regr.models.cross_validation import CrossValidation, as_alpha
from polars_regr.models.inferential import Inferential
from polars_regr.models.least_squares import LeastSquares
from polars_regr.models.model import State, TargetFit, floats
from polars_regr.models.ols import DEFAULT_MAX_ITER, DEFAULT_TOL, Ols
from polars_regr.models.shrinkage import ridge_estimate
from polars_regr.passes.training import Summarise, Training
from polars_regr.solvers.folds import Folds
from polars_regr.solvers.penalised.path import GRID_SIZE, Penalty, solve_at, solve_path
from polars_regr.solvers.penalised.validation import (
    Validation,
    cross_validate,
    cross_validate_sparse,
    in_path_chunks,
    path_cells,
)
from polars_regr.solvers.penalised.working_set import WorkingSet, with_rank


class PenalisedSolution(LinearSolution):
    """A working set leaves out the `rank`, which takes the products of all the terms."""

    @cached
    def rank(self) -> Array:
        with np.errstate(all="ignore"):
            return self.system.rank + self.intercept


@dataclass(frozen=True)
class ValidatedSolution(PenalisedSolution):
    """The fit at each group's chosen alpha, and the errors that it was chosen by."""

    validation: Validation | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class ElasticNet(LeastSquares):
    name = "elastic_net"

    shown = ("alpha",)
    alpha: float | CrossValidation = option(as_alpha)
    l1_ratio: float = option(number, 0, 1, default=0.5)
    standardize: bool = option(flag, default=False)
    positive: bool = option(flag, default=False)
    tol: float = option(number, 0, default=DEFAULT_TOL)
    max_iter: int = option(whole, default=DEFAULT_MAX_ITER)

    @property
    def penalised(self) -> bool:
        return self.alpha != 0

    @property
    def sparse(self) -> bool:
        return self.penalised and self.l1_ratio > 0

    @property
    def shift_invariant(self) -> bool:
        return self.alpha == 0 and not self.positive

    @property
    def needs_only_summary(self) -> bool:
        """Folds in time order move when rows are added."""
        return self.cv is None or self.cv.order_by is None

    @property
    def cv(self) -> CrossValidation | None:
        return self.alpha if isinstance(self.alpha, CrossValidation) else None

    @property
    def penalty(self) -> Penalty:
        return Penalty(self.l1_ratio, self.standardize, self.positive, self.tol, self.max_iter)

    def strength(self, alpha: Array, weight: Array) -> Array:
        """`alpha` on the scale of ½ Σ w·r²."""
        return alpha * weight

    def roles(self) -> Sequence[Role[Column]]:
        return self.cv.roles() if self.cv else ()

    def check(self, layout: Layout) -> None:
        if self.cv:
            self.cv.check(layout)

    def summariser(self, layout: Layout) -> Summarise | None:
        return self.cv.summariser(layout) if self.cv else None

    def fit(self, training: Training) -> Solution:
        if self.cv is None:
            if not self._has_working_set(training.rounding):
                return super().fit(training)
            system = WorkingSet(training.summary, training.rounding, training.intercept)
            return self.solve(system, training.status)
        folds = self.cv.folds_of(training)
        validate = partial(self._validate, self.cv, training.intercept)
        with threads.single_threaded_blas():  # its threads slow down the merges of folds
            problems = folds, training.summary, training.rounding, training.status
            if training.summary.n_groups == 1:  # measuring it would take its triangle
                return validate(problems)
            each = len(folds.parts.labels) // max(training.summary.n_groups, 1) or 1
            cells = each * path_cells(training.summary, self._n_alphas)
            return in_path_chunks(validate, problems, self.penalty, cells)

    def solve(self, system: System, status: Array) -> LinearSolution:
        alpha = np.full(system.n_groups, self.alpha)
        if self.alpha == 0:
            solution = Ols(positive=self.positive).solve(system, status)
            return replace(solution, metrics={"alpha": alpha, "n_iter": np.zeros(len(alpha))})
        return self._solve_at(system, status, alpha)

    def path(self, training: Training) -> tuple[Array, Array]:
        """The alphas `(G, A)`, and the coefficients `(q, G, A)` of all the rows at each."""
        n_groups, n_terms = training.rounding.noise.shape
        coefficients = np.empty((training.intercept + n_terms, n_groups, self._n_alphas))
        problems = training.summary, training.rounding, coefficients.swapaxes(0, 1)
        trace = partial(self._trace, training.intercept)
        cells = path_cells(training.summary, self._n_alphas)
        return in_path_chunks(trace, problems, self.penalty, cells), coefficients

    def advice(self, fit: TargetFit, reason: Status) -> str:
        if reason == Status.TOO_FEW_ROWS:
            return "Cross-validation needs two folds, or two values of `order_by` beyond the `gap`"
        return super().advice(fit, reason)

    def metrics_schema(self, layout: Layout) -> Schema:
        chosen = {**floats("cv_error"), "n_folds": pl.Int64()} if self.cv else {}
        return {**super().metrics_schema(layout), **floats("alpha"), "n_iter": pl.Int64(), **chosen}

    def cv_errors(self, fit: TargetFit) -> Validation | None:
        return fit.solution.validation if isinstance(fit.solution, ValidatedSolution) else None

    def state(self, layout: Layout) -> State:
        if self.cv is None:
            return State(("alpha", "n_iter"))
        metrics = "alpha", "n_iter", "cv_error", "n_folds"
        return State(metrics, ValidatedSolution, self.cv.folds_type, {"A": self._n_alphas})

    def _has_working_set(self, rounding: Rounding) -> bool:
        return self.sparse and len(rounding.noise) == 1 and rounding.noise.size >= MANY_TERMS

    def _solve_at(
        self, system: System, status: Array, alpha: Array, validation: Validation | None = None
    ) -> LinearSolution:
        strength, found = self.strength(alpha, _weight(system)), None
        if self._has_working_set(system.rounding):
            given = system.summary, system.rounding, system.intercept
            working = system if isinstance(system, WorkingSet) else WorkingSet(*given)
            with threads.single_threaded_blas():  # its threads would spin while Polars works
                found = working.solve_at(self.penalty, strength)
        if found is None:
            found = solve_at(system := with_rank(system), self.penalty, strength)
        slopes, dof, steps, converged = found
        status = marked(status, ~converged, Status.NOT_CONVERGED)
        metrics = {"alpha": alpha, "n_iter": steps}
        solution = PenalisedSolution.of(system, slopes, status, penalised_dof=dof, metrics=metrics)
        if validation is not None:
            solution = solution.extended(ValidatedSolution, validation=validation)
        if isinstance(system, WorkingSet):
            vars(solution).pop("system", None)
            del vars(solution)["rank"]
        return solution

    def _validate(
        self, cv: CrossValidation, intercept: bool, part: tuple[Folds, Summary, Rounding, Array]
    ) -> LinearSolution:
        folds, summary, rounding, status = part
        kind = WorkingSet if cv.alphas and self._has_working_set(rounding) else System
        system, found = kind(summary, rounding, intercept), None
        alphas = self._alphas(system)
        if isinstance(system, WorkingSet):
            found = cross_validate_sparse(folds, system, self.penalty, alphas, self.strength)
        if found is None:
            system = with_rank(system)
            found = cross_validate(folds, system, self.penalty, alphas, self.strength)
        best = np.arange(len(alphas)), found.choose(within_one_se=cv.rule == "1se")
        unknown = np.isnan(found.errors[best])
        status = marked(status, unknown, Status.NOT_CONVERGED)
        status = marked(status, unknown & (found.n_folds == 0), Status.TOO_FEW_ROWS)
        solution = self._solve_at(system, status, alphas[best], found)
        solution.metrics.update(cv_error=found.errors[best], n_folds=found.n_folds)
        return solution

    def _trace(self, intercept: bool, part: tuple[Summary, Rounding, Array]) -> Array:
        """The alphas of some groups, whose coefficients `(G, q, A)` are filled in."""
        summary, rounding, coefficients = part
        if summary.centres is not None:  # penalties apply to the powers as they are reported
            origin = replace(summary.centres, values=np.zeros_like(summary.centres.values))
            summary = replace(summary.about(origin), centres=None)
        system = System(summary, rounding, intercept)
        alphas = self._alphas(system)
        slopes = solve_path(system, self.penalty, self.strength(alphas, _weight(system)[:, None]))
        coefficients[:, intercept:] = slopes
        if rounding.active is not None:
            coefficients[:, intercept:][~rounding.active] = np.nan
        if intercept:
            coefficients[:, 0] = summary.mean[:, -1:] - (summary.mean[:, None, :-1] @ slopes)[:, 0]
        return alphas

    def _alphas(self, system: System) -> Array:
        if self.cv and self.cv.alphas:
            return np.tile(self.cv.alphas, (system.n_groups, 1))
        unit = self.strength(np.ones(system.n_groups), _weight(system))
        return self.penalty.grid(system) / unit[:, None]

    @property
    def _n_alphas(self) -> int:
        return len(self.cv.alphas) if self.cv and self.cv.alphas else GRID_SIZE


def _weight(system: System) -> Array:
    return np.where(system.summary.weight > 0, system.summary.weight, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Lasso(ElasticNet):
    name = "lasso"

    l1_ratio: float = 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Ridge(Inferential, ElasticNet):
    name = "ridge"

    l1_ratio: float = 0.0
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER

    def strength(self, alpha: Array, weight: Array) -> Array:
        return alpha

    @property
    def has_inference(self) -> bool:
        return not self.positive

    def estimate(self, solution: LinearSolution) -> Estimate:
        if self.alpha == 0:
            return super().estimate(solution)
        damping = np.sqrt(
            solution.metrics["alpha"][:, None] * self.penalty.per_term(solution.system)[1]
        )
        return ridge_estimate(solution, damping, self.dispersion(solution), self.test_dof(solution))

    def metrics_schema(self, layout: Layout) -> Schema:
        return {
            name: own for name, own in super().metrics_schema(layout).items() if name != "n_iter"
        }
