"""Ridge, lasso and elastic net."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Column, Schema
from polars_regr.core import threads
from polars_regr.core.arrays import Array
from polars_regr.core.factor import Factor
from polars_regr.core.selection.folds import Folds
from polars_regr.core.selection.penalty import GRID_SIZE, Penalty
from polars_regr.core.selection.validation import (
    Validation,
    cross_validate,
    in_path_chunks,
    path_cells,
)
from polars_regr.core.solution import LinearSolution, Solution
from polars_regr.core.solvers.path import solve_at, solve_path
from polars_regr.core.statistics.inference import Uncertainty
from polars_regr.core.status import Status, marked
from polars_regr.core.system import System, Terms
from polars_regr.engine.layout import Layout
from polars_regr.engine.training import Summarise, Training
from polars_regr.models.base import floats
from polars_regr.models.folding import CrossValidation
from polars_regr.models.inference import Inferential
from polars_regr.models.linear import LeastSquares
from polars_regr.models.ols import DEFAULT_MAX_ITER, DEFAULT_TOL, Ols
from polars_regr.models.shrinkage import ridge_uncertainty


@dataclass(frozen=True)
class ValidatedSolution(LinearSolution):
    """The fit at each group's chosen alpha, and the errors that it was chosen by."""

    validation: Validation | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class ElasticNet(LeastSquares):
    name = "elastic_net"

    alpha: float | CrossValidation
    l1_ratio: float
    standardize: bool
    positive: bool
    tol: float = DEFAULT_TOL
    max_iter: int = DEFAULT_MAX_ITER

    @property
    def verbs(self) -> frozenset[str]:
        return super().verbs | {"path"}

    @property
    def shift_invariant(self) -> bool:
        return self.alpha == 0 and not self.positive

    @property
    def needs_only_factor(self) -> bool:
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

    def labels(self) -> Mapping[str, Column]:
        return self.cv.labels() if self.cv else {}

    def check(self, layout: Layout) -> None:
        if self.cv:
            self.cv.check(layout)

    def summariser(self, layout: Layout) -> Summarise | None:
        return self.cv.summariser(layout) if self.cv else None

    def fit(self, training: Training) -> Solution:
        if self.cv is None:
            return super().fit(training)
        folds = self.cv.folds_of(training)
        validate = partial(self._validate, self.cv, training.intercept)
        with threads.single_threaded_blas():  # its threads slow down the merges of folds
            cells = folds.parts.weight.shape[1] * path_cells(training.factor, self._n_alphas)
            problems = folds, training.factor, training.terms, training.status
            return in_path_chunks(validate, problems, self.penalty, cells)

    def solve(self, system: System, status: Array) -> LinearSolution:
        alpha = np.full(system.n_groups, self.alpha)
        if self.alpha == 0:
            solution = Ols(positive=self.positive).solve(system, status)
            return replace(solution, metrics={"alpha": alpha, "n_iter": np.zeros(len(alpha))})
        return self._solve_at(system, status, alpha)

    def path(self, training: Training) -> tuple[Array, Array]:
        """The alphas `(G, A)`, and the coefficients `(q, G, A)` of all the rows at each."""
        n_groups, n_terms = training.terms.noise.shape
        coefficients = np.empty((training.intercept + n_terms, n_groups, self._n_alphas))
        problems = training.factor, training.terms, coefficients.swapaxes(0, 1)
        trace = partial(self._trace, training.intercept)
        cells = path_cells(training.factor, self._n_alphas)
        return in_path_chunks(trace, problems, self.penalty, cells), coefficients

    def advice(self, reason: Status) -> str:
        if reason == Status.TOO_FEW_ROWS:
            return "Cross-validation needs two folds, or two values of `order_by` beyond the `gap`"
        return super().advice(reason)

    def metrics_schema(self) -> Schema:
        chosen = {**floats("cv_error"), "n_folds": pl.Int64()} if self.cv else {}
        return {**super().metrics_schema(), **floats("alpha"), "n_iter": pl.Int64(), **chosen}

    def _solve_at(self, system: System, status: Array, alpha: Array) -> LinearSolution:
        strength = self.strength(alpha, _weight(system))
        slopes, dof, steps, converged = solve_at(system, self.penalty, strength)
        status = marked(status, ~converged, Status.NOT_CONVERGED)
        metrics = {"alpha": alpha, "n_iter": steps}
        return LinearSolution.of(system, slopes, status, dof=dof, metrics=metrics)

    def _validate(
        self, cv: CrossValidation, intercept: bool, part: tuple[Folds, Factor, Terms, Array]
    ) -> ValidatedSolution:
        folds, factor, terms, status = part
        system = System(factor, terms, intercept)
        alphas = self._alphas(system)
        found = cross_validate(folds, system, self.penalty, alphas, self.strength)
        best = np.arange(len(alphas)), found.choose(within_one_se=cv.rule == "1se")
        unknown = np.isnan(found.errors[best])
        status = marked(status, unknown, Status.NOT_CONVERGED)
        status = marked(status, unknown & (found.n_folds == 0), Status.TOO_FEW_ROWS)
        solution = self._solve_at(system, status, alphas[best])
        metrics = {**solution.metrics, "cv_error": found.errors[best], "n_folds": found.n_folds}
        return ValidatedSolution(**{**vars(solution), "metrics": metrics}, validation=found)

    def _trace(self, intercept: bool, part: tuple[Factor, Terms, Array]) -> Array:
        """The alphas of some groups, whose coefficients `(G, q, A)` are filled in."""
        factor, terms, coefficients = part
        if factor.centres is not None:  # penalties apply to the powers as they are reported
            origin = replace(factor.centres, values=np.zeros_like(factor.centres.values))
            factor = replace(factor.about(origin), centres=None)
        system = System(factor, terms, intercept)
        alphas = self._alphas(system)
        slopes = solve_path(system, self.penalty, self.strength(alphas, _weight(system)[:, None]))
        coefficients[:, intercept:] = slopes
        if terms.active is not None:
            coefficients[:, intercept:][~terms.active] = np.nan
        if intercept:
            coefficients[:, 0] = factor.mean[:, -1:] - (factor.mean[:, None, :-1] @ slopes)[:, 0]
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
    return np.where(system.factor.weight > 0, system.factor.weight, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Lasso(ElasticNet):
    name = "lasso"

    l1_ratio: float = 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Ridge(Inferential, ElasticNet):
    name = "ridge"

    l1_ratio: float = 0.0

    def strength(self, alpha: Array, weight: Array) -> Array:
        return alpha

    @property
    def has_inference(self) -> bool:
        return not self.positive

    def uncertainty(self, solution: LinearSolution, system: System) -> Uncertainty:
        if self.alpha == 0:
            return super().uncertainty(solution, system)
        damping = np.sqrt(solution.metrics["alpha"][:, None] * self.penalty.per_term(system)[1])
        return ridge_uncertainty(
            system, damping, self.dispersion(solution), self.test_dof(solution)
        )

    def metrics_schema(self) -> Schema:
        return {name: dtype for name, dtype in super().metrics_schema().items() if name != "n_iter"}
