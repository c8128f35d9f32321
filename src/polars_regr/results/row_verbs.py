"""Verbs that add columns to the data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Input
from polars_regr.columns.keys import key_table, key_text, look_up
from polars_regr.columns.numbers import to_series
from polars_regr.core.arrays import Array
from polars_regr.core.partition import Partition
from polars_regr.core.status import failed
from polars_regr.engine.batch import Batch, View
from polars_regr.engine.flags import HOPELESS, count_made_nan, flag
from polars_regr.engine.layout import Layout
from polars_regr.errors import warn
from polars_regr.models.base import Model
from polars_regr.results.fitted import Fitted, Plan, TargetFit
from polars_regr.results.group_verbs import require_verb


@dataclass
class Misses:
    """Counts the rows that have all their columns, yet no prediction."""

    unseen: int = 0
    uncovered: int = 0
    hopeless: int = 0  # rows of groups in which every row lacks the earlier ones
    undefined: int = 0  # rows that an expression made NaN
    example: str = ""  # the key of an unseen group

    def count_in_new(self, batch: Batch, layout: Layout, inputs: Sequence[Input]) -> None:
        if computed := layout.computed_among(inputs):
            self.undefined += max(count_made_nan(batch.read, computed).values(), default=0)
            self.hopeless += 0 if (rows := flag(batch.frame, HOPELESS)) is None else int(rows.sum())

    def quote_unseen(self, known: pl.DataFrame, keys: pl.DataFrame) -> None:
        self.example = key_text(keys.row(int(look_up(known, keys).argmin())))

    def warn(self) -> None:
        uncovered = "with a level or value that the fit does not cover (splines can `extrapolate=`)"
        example = f" (such as {self.example})" if self.example else ""
        causes = {
            f"in a group that the fit has not seen{example}": self.unseen,
            uncovered: self.uncovered,
            "whose features read rows that `data` lacks (pass the earlier rows too)": self.hopeless,
            "that an expression made NaN": self.undefined,
        }
        found = [f"{n:,} {'rows' if n > 1 else 'row'} {cause}" for cause, n in causes.items() if n]
        if found:
            warn(f"predictions are null for {', and '.join(found)}")


class RowVerb:
    """Output names and a computation. All outputs are Float64."""

    name: ClassVar[str]
    renamed_by: ClassVar[str] = "name"

    def own_names(self) -> list[str]:
        raise NotImplementedError

    def compute(self, fit: TargetFit, view: View, predictions: Array) -> list[Array]:
        raise NotImplementedError

    def check(self, model: Model) -> None:
        """Refuse a model to which the verb, with its options, does not apply."""
        require_verb(model, self.name)

    def inputs(self, plan: Plan) -> list[Input]:
        """What the verb reads of the data."""
        return [*plan.layout.predictors, *plan.layout.targets]

    def names(self, plan: Plan, taken: Collection[str] = ()) -> list[str]:
        self.check(plan.model)
        way_out = f"give `{self.name}()` another `{self.renamed_by}=`"
        return added_names(plan, self.own_names(), taken, way_out)

    def evaluate(self, fitted: Fitted, batch: Batch, misses: Misses) -> list[pl.Series]:
        names = self.names(fitted.plan)
        partition, groups = batch.locate(fitted.keys)
        columns: list[Array] = []
        with np.errstate(all="ignore"):
            for fit in fitted.targets:
                if (found := predict(fit, batch, partition, groups, misses)) is None:
                    columns += [np.full(batch.frame.height, np.nan)] * len(self.own_names())
                else:
                    columns += map(_without_infinities, self.compute(fit, *found))
        if misses.unseen and not misses.example:
            misses.quote_unseen(fitted.keys, key_table([batch.read(key) for key in batch.by]))
        return [to_series(n, c, pl.Float64()) for n, c in zip(names, columns, strict=True)]


def added_names(plan: Plan, names: list[str], taken: Collection[str], way_out: str) -> list[str]:
    """The names of the columns to add for all targets, none of which the data may have."""
    if plan.layout.several_targets:
        names = [f"{name}_{target.name}" for target in plan.layout.targets for name in names]
    for name in names:
        if name in taken:
            raise ValueError(f"the data already has a column {name!r}; {way_out}")
    return names


def predict(
    fit: TargetFit, batch: Batch, partition: Partition, groups: Array, misses: Misses
) -> tuple[View, Array] | None:
    """The batch's features and predictions, or None if none of its groups was fitted."""
    unseen = groups < 0
    if fit.training.lens.target == fit.training.lens.layout.targets[0]:  # count each row once
        misses.unseen += int(partition.sizes[unseen].sum())
    if unseen.all():
        return None
    view = fit.training.lens.predictor_view(batch, partition, np.maximum(groups, 0))
    rows = view.rows
    predictions = fit.solution.predict(rows, view.groups)
    if rows.outside is not None:
        predictions[rows.outside] = np.nan
    if rows.dropped is not None:
        predictions[rows.dropped] = np.nan
    if unseen.any():
        predictions[unseen[partition.codes]] = np.nan
    if len(blank := np.flatnonzero(~np.isfinite(predictions))):
        predictions[blank] = np.nan
        misses.uncovered += _count_uncovered(fit, view, blank, unseen)
    return view, predictions


def _count_uncovered(fit: TargetFit, view: View, blank: Array, unseen: Array) -> int:
    """How many of the `blank` rows have neither a missing feature nor a failed group."""
    rows = view.rows
    if rows.dropped is not None:
        blank = blank[~rows.dropped[blank]]
    for column in (*rows.inputs, *rows.extras.values()):
        blank = blank[np.isfinite(column[blank])]
    explained = unseen | failed(fit.solution.status[view.groups])
    return int(np.count_nonzero(~explained[rows.partition.codes[blank]])) if len(blank) else 0


def _without_infinities(column: Array) -> Array:
    return np.where(infinite, np.nan, column) if (infinite := np.isinf(column)).any() else column


def residuals(fit: TargetFit, view: View, predictions: Array) -> Array:
    return view.batch.floats(fit.training.lens.target) - predictions


@dataclass(frozen=True)
class Predict(RowVerb):
    name = "predict"

    output: str

    def own_names(self) -> list[str]:
        return [self.output]

    def inputs(self, plan: Plan) -> list[Input]:
        return plan.layout.predictors

    def compute(self, fit: TargetFit, view: View, predictions: Array) -> list[Array]:
        return [predictions]


@dataclass(frozen=True)
class Residuals(RowVerb):
    name = "residuals"

    output: str

    def own_names(self) -> list[str]:
        return [self.output]

    def compute(self, fit: TargetFit, view: View, predictions: Array) -> list[Array]:
        return [residuals(fit, view, predictions)]


@dataclass(frozen=True)
class Augment(RowVerb):
    name = "augment"
    renamed_by = "prefix"

    prefix: str

    def own_names(self) -> list[str]:
        return [self.prefix + name for name in ("prediction", "residual")]

    def compute(self, fit: TargetFit, view: View, predictions: Array) -> list[Array]:
        return [predictions, residuals(fit, view, predictions)]
