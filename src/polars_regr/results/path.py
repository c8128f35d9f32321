"""The coefficients along a grid of penalties."""

import numpy as np
import polars as pl

from polars_regr.core.status import failed
from polars_regr.models.base import floats
from polars_regr.models.penalised import ElasticNet, ValidatedSolution
from polars_regr.results.fitted import Plan, TargetFit
from polars_regr.results.group_verbs import GroupVerb, Table, coefficient_schema, finite


class Path(GroupVerb):
    name = "path"
    several_rows = True
    has_term_columns = True

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return [*floats("alpha", "cv_error", "cv_std_error").items(), *coefficient_schema(plan)]

    def compute(self, fit: TargetFit) -> Table:
        assert isinstance(fit.model, ElasticNet)
        alphas, coefficients = fit.model.path(fit.training)
        errors = list(np.full((2, *alphas.shape), np.nan))
        if isinstance(fit.solution, ValidatedSolution) and (found := fit.solution.validation):
            errors = [finite(found.errors), finite(found.std_errors)]
        columns = [alphas, *errors, *coefficients]
        lost, sizes = failed(fit.solution.status), np.full(len(alphas), alphas.shape[1])
        if not lost.any():
            return Table([column.ravel() for column in columns], sizes)
        sizes[lost] = 1  # a group without a fit keeps one row, of nulls
        kept = np.arange(alphas.shape[1]) < sizes[:, None]
        for column in columns:
            column[lost] = np.nan
        return Table([column[kept] for column in columns], sizes)
