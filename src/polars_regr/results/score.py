"""Errors of the predictions on some data, by group. Every row counts the same."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Input
from polars_regr.frame.keys import look_up
from polars_regr.inference.goodness import total_squares
from polars_regr.inference.ranking import Ranking, log_losses
from polars_regr.linalg.accumulate import accumulate
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.summary import Summary
from polars_regr.models.model import Model, floats
from polars_regr.passes.batch import Batch
from polars_regr.passes.source import Source
from polars_regr.passes.totals import reduced
from polars_regr.results.fitted import Misses, Plan, Predicted, Predictor
from polars_regr.results.group_verbs import GroupVerb, Table, assemble, finite
from polars_regr.results.missed import Missed


@dataclass(frozen=True)
class Errors(Stack):
    """The summary of each group's target, and the `sums` `(G, ·)` of its errors and losses."""

    target: Summary
    sums: Array

    @classmethod
    def of(
        cls, partition: Partition, target: Array, predictions: Array, losses: Sequence[Array]
    ) -> "Errors":
        error = np.abs(target - predictions)
        columns = [error * error, error, error / np.abs(target), *losses]
        rows = Rows(partition, [], target, screened=True)
        if (dropped := ~np.isfinite(error)).any():
            columns = [np.where(dropped, 0, column) for column in columns]
            rows = replace(rows, dropped=dropped)
        return cls(accumulate(rows), partition.sums(columns))

    def table(self, *more: Array) -> Table:
        counts = self.target.counts
        mse, mae, mape, *losses = self.sums.T / counts.used
        r2 = 1 - self.sums[:, 0] / total_squares(self.target, centred=True)
        figures = map(finite, (mse, np.sqrt(mse), mae, mape, r2, *losses, *more))
        return Table([counts.used, counts.rows - counts.used, *figures])


Totals: TypeAlias = tuple[tuple[Errors, ...], Missed]
Ranked: TypeAlias = tuple[pl.DataFrame, Totals, list[Ranking]]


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
        names, model = ["mse", "rmse", "mae", "mape", "r2"], plan.model
        names += [model.loss_name] if model.loss_name else []
        names += ["log_loss", "auc"] if model.predicts_shares else []
        return [("n_obs", pl.Int64()), ("n_dropped", pl.Int64()), *floats(*names).items()]

    def evaluate(self, fitted: Predictor) -> tuple[pl.DataFrame, Array | None]:
        return self.on(fitted, fitted.own_rows(), fitted.plan.layout.by)

    def on(
        self, fitted: Predictor, source: Source, by: Sequence[Input]
    ) -> tuple[pl.DataFrame, Array | None]:
        """Score a source that is grouped by `by`."""
        task, width = (fitted.without_rows(), self.own), len(fitted.plan.layout.inputs)
        if fitted.plan.model.predicts_shares:
            keys, (errors, missed), areas = _with_areas(source.map(partial(_ranked, *task), width))
        else:
            keys, (errors, missed) = source.reduce(partial(_errors, *task), width)
            areas = [()] * len(errors)
        misses = missed.total(new=not self.own)
        scored_by, fitted_by = ([key.column for key in own] for own in (by, fitted.plan.layout.by))
        if misses.unseen and scored_by == fitted_by:
            misses.quote_unseen(fitted.keys, keys)
        misses.warn()
        with np.errstate(all="ignore"):
            tables = [each.table(*area) for each, area in zip(errors, areas, strict=True)]
        return assemble(fitted.plan, keys, self.schema(fitted.plan, by), tables)


def _fitted_target(batch: Batch, layout: Layout, target: Input) -> Array:
    """The target, with NaN in the rows that only a weight or a label keeps out of the fit."""
    values = batch.floats(target)
    if layout.weights is None and not layout.roles:
        return values
    dropped = batch.rows(layout, target, Partition.whole(len(values))).screen().dropped
    return values if dropped is None else np.where(dropped, np.nan, values)


def losses_of(predicted: Predicted, target: Array) -> Array:
    """Each row's loss, as its model counts it."""
    if predicted.basis is None:
        return predicted.values
    fit, view = predicted.basis
    return fit.model.losses(fit, view, target, predicted.values)


def _errors(
    fitted: Predictor, own: bool, batch: Batch, rankings: list[Ranking] | None = None
) -> Totals:
    plan, misses, errors = fitted.plan, Misses(new=not own), []
    partition = batch.grouping[1]
    for each in fitted.predictions(batch, misses):
        target = (
            _fitted_target(batch, plan.layout, each.target) if own else batch.floats(each.target)
        )
        losses = [losses_of(each, target)] if plan.model.loss_name else []
        if rankings is not None:
            losses.append(log_losses(target, each.values))
            rankings.append(Ranking.of(partition, target, each.values))
        errors.append(Errors.of(partition, target, each.values, losses))
    return tuple(errors), Missed.of(misses, partition.n_groups)


def _ranked(fitted: Predictor, own: bool, batch: Batch) -> Ranked:
    rankings: list[Ranking] = []
    with np.errstate(all="ignore"):
        return batch.grouping[0], _errors(fitted, own, batch, rankings), rankings


def _with_areas(batches: Iterator[Ranked]) -> tuple[pl.DataFrame, Totals, list[tuple[Array, ...]]]:
    """The merged errors, and each target's AUC, for which the batches' rankings are kept."""
    kept: list[tuple[pl.DataFrame, list[Ranking]]] = []

    def keep(found: Ranked) -> tuple[pl.DataFrame, Totals]:
        kept.append((found[0], found[2]))
        return found[:2]

    keys, totals = reduced(map(keep, batches))
    places = [look_up(keys, own) for own, _ in kept]
    by_target = zip(*(rankings for _, rankings in kept), strict=True)
    return keys, totals, [(Ranking.joined(each, places, keys.height).auc(),) for each in by_target]
