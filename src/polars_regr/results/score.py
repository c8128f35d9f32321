"""Errors of the predictions on some data, by group. Every row counts the same."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Input
from polars_regr.inference.goodness import total_squares
from polars_regr.linalg.accumulate import accumulate
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.summary import Summary
from polars_regr.models.model import Model, floats
from polars_regr.passes.batch import Batch
from polars_regr.passes.source import Source
from polars_regr.results.fitted import Misses, Plan, Predictor
from polars_regr.results.group_verbs import GroupVerb, Table, assemble, finite

SCORE_SCHEMA = {
    "n_obs": pl.Int64(),
    "n_dropped": pl.Int64(),
    **floats("mse", "rmse", "mae", "mape", "r2"),
}


@dataclass(frozen=True)
class Errors(Stack):
    """Sums of the errors in each group, and the summary of the target."""

    target: Summary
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

    @classmethod
    def applies(cls, model: Model) -> bool:
        return True

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return list(SCORE_SCHEMA.items())

    def evaluate(self, fitted: Predictor) -> tuple[pl.DataFrame, Array | None]:
        return self.on(fitted, fitted.own_rows(), fitted.plan.layout.by)

    def on(
        self, fitted: Predictor, source: Source, by: Sequence[Input]
    ) -> tuple[pl.DataFrame, Array | None]:
        """Score a source that is grouped by `by`."""
        task = partial(_errors, fitted.without_rows(), self.own)
        keys, (errors, missed) = source.reduce(task, len(fitted.plan.layout.inputs))
        misses = Misses(not self.own, *missed.sum(axis=0).tolist())
        scored_by, fitted_by = ([key.column for key in own] for own in (by, fitted.plan.layout.by))
        if misses.unseen and scored_by == fitted_by:
            misses.quote_unseen(fitted.keys, keys)
        misses.warn()
        with np.errstate(all="ignore"):
            tables = [each.table() for each in errors]
        return assemble(fitted.plan, keys, self.schema(fitted.plan, by), tables)


def _fitted_target(batch: Batch, layout: Layout, target: Input) -> Array:
    """The target, with NaN in the rows that only a weight or a label keeps out of the fit."""
    values = batch.floats(target)
    if layout.weights is None and not layout.roles:
        return values
    dropped = batch.rows(layout, target, Partition.whole(len(values))).screen().dropped
    return values if dropped is None else np.where(dropped, np.nan, values)


def _errors(fitted: Predictor, own: bool, batch: Batch) -> tuple[tuple[Errors, ...], Array]:
    """The errors for each target, and the batch's misses, which are booked to its first group."""
    layout, misses, errors = fitted.plan.layout, Misses(new=not own), []
    for each in fitted.predictions(batch, misses):
        target = _fitted_target(batch, layout, each.target) if own else batch.floats(each.target)
        errors.append(Errors.of(batch.grouping[1], target, each.values))
    missed = np.zeros((batch.grouping[1].n_groups, 4), np.int64)
    missed[:1] = misses.unseen, misses.uncovered, misses.hopeless, misses.undefined
    return tuple(errors), missed
