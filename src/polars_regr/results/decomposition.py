"""Reducible and irreducible error."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_regr.columns.keys import key_table, sorted_order
from polars_regr.core import stacks
from polars_regr.core.arrays import Array
from polars_regr.core.partition import Partition
from polars_regr.core.statistics.noise import Method, noise_variance
from polars_regr.core.status import failed
from polars_regr.models.base import floats
from polars_regr.results.fitted import Plan, TargetFit
from polars_regr.results.group_verbs import GroupVerb, Table, finite

_METHODS = pl.Series([*(method.name.lower() for method in Method), None])


class ErrorDecomposition(GroupVerb):
    name = "error_decomposition"

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return [*floats("mse", "irreducible", "reducible").items(), ("method", pl.String())]

    def compute(self, fit: TargetFit) -> Table:
        groups, labels, numbers, residuals, weights = _sorted_residuals(fit)
        variance, dof, method = noise_variance(
            groups, labels, numbers, residuals, weights, _parameters(fit)
        )
        weight = groups.sum(weights)
        mse, noise = groups.sum(weights * residuals**2) / weight, variance * groups.sizes / weight
        # By chance the estimate often lies a little above the whole. Far above, it shows overfit.
        by_chance = noise <= mse * (1 + 3 * np.sqrt(1 / dof))
        noise = np.where(by_chance, np.minimum(noise, mse), noise)
        names = _METHODS.gather(np.where(groups.sizes > 0, method, len(Method)))
        return Table([*map(finite, (mse, noise, np.maximum(mse - noise, 0))), names])


def _sorted_residuals(
    fit: TargetFit,
) -> tuple[Partition, Sequence[Array], Sequence[Array], Array, Array]:
    """The groups, labels, numeric inputs, residuals and weights, sorted by the first three."""
    view, design = fit.training.whole(), fit.training.lens.layout.design
    rows = view.rows.screen()
    residuals = rows.target - fit.solution.predict(view.rows, view.groups)
    codes = rows.partition.codes
    usable = np.isfinite(residuals) & ~failed(fit.solution.status)[codes]
    if rows.dropped is not None:
        usable &= ~rows.dropped

    inputs, categorical = dict(zip(design.inputs, rows.inputs, strict=True)), design.label_inputs()
    labels = tuple(column for source, column in inputs.items() if source in categorical)
    numbers = tuple(column for source, column in inputs.items() if source not in categorical)
    numbers += tuple(rows.extras.values())
    order = sorted_order(key_table([pl.Series(column) for column in (codes, *labels, *numbers)]))
    order = order[usable[order]].astype(np.intp)
    weights = np.ones(len(order)) if rows.weights is None else rows.weights[order].astype(float)
    groups = Partition(rows.partition.count(usable))
    return groups, *stacks.take((labels, numbers, residuals), order), weights


def _parameters(fit: TargetFit) -> Array:
    """About how many parameters were fitted."""
    solution = fit.solution
    if "n_leaves" in solution.metrics:  # a split that was searched for costs about three
        return 3 * solution.metrics["n_leaves"]
    if "loo_rmse" in fit.model.metrics_schema():
        # Leaving a row out divides its residual by one less its leverage.
        metrics = fit.model.metrics(fit.training, solution)
        return solution.counts.used * (1 - metrics["rmse"] / metrics["loo_rmse"])
    return getattr(solution, "dof", np.zeros(len(solution.status)))
