"""Errors of the predictions on some data, by group. Every row counts the same."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Input
from polars_regr.core.accumulate import accumulate
from polars_regr.core.arrays import Array
from polars_regr.core.factor import Factor
from polars_regr.core.partition import Partition
from polars_regr.core.rows import Rows
from polars_regr.core.stacks import Stack
from polars_regr.core.statistics.goodness import total_squares
from polars_regr.engine.batch import Batch
from polars_regr.engine.layout import Layout
from polars_regr.engine.source import Source
from polars_regr.models.base import floats
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.group_verbs import GroupVerb, Table, assemble, finite
from polars_regr.results.row_verbs import Misses, predict

SCORE_SCHEMA = {
    "n_obs": pl.Int64(),
    "n_dropped": pl.Int64(),
    **floats("mse", "rmse", "mae", "mape", "r2"),
}


@dataclass(frozen=True)
class Errors(Stack):
    """Sums of the errors in each group, and the factor of the target."""

    target: Factor
    squared: Array
    absolute: Array
    relative: Array

    @classmethod
    def of(cls, partition: Partition, target: Array, predictions: Array) -> "Errors":
        error = np.abs(target - predictions)
        dropped = ~np.isfinite(error)
        relative = error / np.abs(target)
        error[dropped] = relative[dropped] = 0
        rows = Rows(
            partition, [], target, dropped=dropped if dropped.any() else None, screened=True
        )
        return cls(accumulate(rows), *map(partition.sum, (error * error, error, relative)))

    def table(self) -> Table:
        counts = self.target.counts
        mse, mae, mape = (
            sums / counts.used for sums in (self.squared, self.absolute, self.relative)
        )
        r2 = 1 - self.squared / total_squares(self.target, centred=True)
        figures = map(finite, (mse, np.sqrt(mse), mae, mape, r2))
        return Table([counts.used, counts.rows - counts.used, *figures])


@dataclass(frozen=True)
class Score(GroupVerb):
    """Of the fit's `own` rows, those that it left out are left out."""

    name = "score"
    reads_rows = True
    own: bool = True

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return list(SCORE_SCHEMA.items())

    def evaluate(self, fitted: Fitted) -> tuple[pl.DataFrame, Array | None]:
        return self.on(fitted, fitted.targets[0].training.rows_source(), fitted.plan.layout.by)

    def on(
        self, fitted: Fitted, source: Source, by: Sequence[Input]
    ) -> tuple[pl.DataFrame, Array | None]:
        """Score a source that is grouped by `by`."""
        task = partial(_errors, _without_rows(fitted), self.own)
        keys, (errors, missed) = source.reduce(task, len(fitted.plan.layout.inputs))
        misses = Misses(*missed.sum(axis=0).tolist())
        scored_by, fitted_by = ([key.column for key in own] for own in (by, fitted.plan.layout.by))
        if misses.unseen and scored_by == fitted_by:
            misses.quote_unseen(fitted.keys, keys)
        misses.warn()
        with np.errstate(all="ignore"):
            tables = [each.table() for each in errors]
        return assemble(fitted.plan, keys, self.schema(fitted.plan, by), tables)


def fitted_target(batch: Batch, layout: Layout, target: Input) -> Array:
    """The target, with NaN in the rows that only a weight or a label keeps out of the fit."""
    values = batch.floats(target)
    if layout.weights is None and not layout.labels:
        return values
    dropped = batch.rows(layout, target, Partition.whole(len(values))).screen().dropped
    return values if dropped is None else np.where(dropped, np.nan, values)


def _without_rows(fitted: Fitted) -> Fitted:
    targets = (replace(t, training=replace(t.training, source=None)) for t in fitted.targets)
    return replace(fitted, targets=tuple(targets))


def _errors(fitted: Fitted, own: bool, batch: Batch) -> tuple[tuple[Errors, ...], Array]:
    """The errors for each target, and the batch's misses, which are booked to its first group."""
    layout, misses = fitted.plan.layout, Misses()
    by = layout.by
    if not own:
        misses.count_in_new(batch, layout, [*layout.predictors, *layout.targets])
    located = (batch if batch.by == by else Batch(batch.frame, by)).locate(fitted.keys)
    errors = []
    for fit in fitted.targets:
        found, source = predict(fit, batch, *located, misses), fit.training.lens.target
        target = fitted_target(batch, layout, source) if own else batch.floats(source)
        errors.append(Errors.of(batch.grouping[1], target, found[1] if found else target * np.nan))
    missed = np.zeros((batch.grouping[1].n_groups, 4), np.int64)
    missed[:1] = misses.unseen, misses.uncovered, misses.hopeless, misses.undefined
    return tuple(errors), missed
