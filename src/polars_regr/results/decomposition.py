"""Reducible and irreducible error."""

import numpy as np
import polars as pl

from polars_regr.inference.noise import NoiseMethod, noise_variance
from polars_regr.linalg.status import failed
from polars_regr.models.absorbing import absorbed_of
from polars_regr.models.model import TargetFit, floats
from polars_regr.passes.batch import View
from polars_regr.results.fitted import Plan
from polars_regr.results.group_verbs import GroupVerb, Table, finite

_METHODS = pl.Series([*(method.name.lower() for method in NoiseMethod), None])


class ErrorDecomposition(GroupVerb):
    name = "error_decomposition"
    reads_rows = True

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return [*floats("mse", "irreducible", "reducible").items(), ("method", pl.String())]

    def compute(self, fit: TargetFit) -> Table:
        rows, design = (view := _residuals(fit)).rows, fit.design
        groups, residuals, fitted = rows.partition, rows.target, rows.partition.sizes > 0
        weights = np.ones(len(residuals)) if rows.weights is None else rows.weights
        inputs = dict(zip(design.inputs, rows.inputs, strict=True))
        categorical = design.label_inputs()
        labels = [column for source, column in inputs.items() if source in categorical]
        numbers = [column for source, column in inputs.items() if source not in categorical]
        for role in (role for role in fit.layout.roles if role.predicts):
            if role.numeric:
                numbers.append(rows.extras[role.name].astype(np.float64, copy=False))
            else:
                labels += [view.levels([source], False)[1].codes for source in role.columns]
        parameters = fit.model.n_parameters(fit)
        if fit.model.absorbed:  # singletons are among the rows here
            parameters = parameters + absorbed_of(fit.linear).singletons
        variance, dof, method = found = np.full((3, groups.n_groups), np.nan)
        found[:, fitted] = noise_variance(
            groups.sizes[fitted], labels, numbers, residuals, weights, parameters[fitted]
        )
        weight = groups.sum(weights)
        mse, noise = groups.sum(weights * residuals**2) / weight, variance * groups.sizes / weight
        # By chance the estimate often lies a little above the whole. Far above, it shows overfit.
        by_chance = noise <= mse * (1 + 3 * np.sqrt(1 / dof))
        noise = np.where(by_chance, np.minimum(noise, mse), noise)
        names = _METHODS.gather(np.where(fitted, method, len(NoiseMethod)).astype(np.intp))
        return Table([*map(finite, (mse, noise, np.maximum(mse - noise, 0))), names])


def _residuals(fit: TargetFit) -> View:
    """The fitted rows, group by group, with their residuals as the target."""
    view = fit.whole()
    residuals = view.rows.target - fit.model.predict(fit, view)
    if (lost := failed(fit.solution.status)).any():
        residuals[lost[view.rows.partition.codes]] = np.nan
    return view.with_rows(target=residuals, screened=False).compact()
