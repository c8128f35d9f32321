"""The coefficients along a grid of penalties."""

import numpy as np
import polars as pl

from polars_regr.core.status import failed
from polars_regr.models.base import floats
from polars_regr.models.penalised import ElasticNet, ValidatedSolution
from polars_regr.results.fitted import Plan, TargetFit
from polars_regr.results.group_verbs import GroupVerb, Table, coefficient_schema


class Path(GroupVerb):
    name = "path"
    several_rows = True
    has_term_columns = True

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return [*floats("alpha", "cv_error", "cv_std_error").items(), *coefficient_schema(plan)]

    def compute(self, fit: TargetFit) -> Table:
        assert isinstance(fit.model, ElasticNet)
        alphas, coefficients = fit.model.path(fit.training)
        errors = [np.full(alphas.shape, np.nan)] * 2
        if isinstance(fit.solution, ValidatedSolution) and fit.solution.validation:
            errors = [fit.solution.validation.errors, fit.solution.validation.std_errors]
        # A group without a fit keeps one row, of nulls.
        lost = failed(fit.solution.status)[:, None]
        kept = ~lost | (np.arange(alphas.shape[1]) == 0)
        columns = [
            np.where(lost | np.isinf(column), np.nan, column)
            for column in (alphas, *errors, *coefficients.transpose(2, 0, 1))
        ]
        return Table([c[kept] if lost.any() else c.ravel() for c in columns], kept.sum(axis=1))
