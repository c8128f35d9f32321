"""A model with its columns, before and after fitting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import polars as pl

from polars_regr.design.flags import HOPELESS, count_made_nan, flag
from polars_regr.design.layout import Layout
from polars_regr.errors import warn
from polars_regr.frame.inputs import Input
from polars_regr.frame.keys import key_table, key_text, look_up
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.status import failed
from polars_regr.models.model import Model, TargetFit
from polars_regr.passes.batch import Batch, View
from polars_regr.passes.checksum import SameRows
from polars_regr.passes.common_levels import with_common_levels
from polars_regr.passes.source import Source
from polars_regr.passes.training import Training, train
from polars_regr.results.uncovered import quote_uncovered


@dataclass(frozen=True, eq=False)
class Plan:
    """All that is known without reading the data. It fixes every verb's schema."""

    model: Model
    layout: Layout

    def __post_init__(self) -> None:
        self.model.check(self.layout)

    def fit(self, source: Source) -> "Fitted":
        model, layout, rereads = self.model, self.layout, not self.model.needs_only_summary
        with np.errstate(all="ignore"):
            summarise = model.summariser(layout)
            options = {"rereads": rereads, "sparse": model.sparse}
            trainings = train(layout, source, model.min_samples, summarise, **options)
        return Fitted.of(self, trainings)


@dataclass
class Misses:
    """Counts the rows, fitted or `new`, that have all their columns yet no prediction."""

    new: bool = False
    unseen: int = 0
    uncovered: int = 0
    hopeless: int = 0  # rows of groups in which every row lacks the earlier ones
    undefined: int = 0  # rows that an expression made NaN
    example: str = ""  # the key of an unseen group
    culprit: str = ""  # the column and value of an uncovered row

    def count_flags(self, batch: Batch, layout: Layout) -> None:
        present = set(batch.frame.columns)
        computed = [s for s in layout.computed_among(layout.inputs) if s.column in present]
        if self.new and computed:
            self.undefined += max(count_made_nan(batch.read, computed).values(), default=0)
            self.hopeless += 0 if (rows := flag(batch.frame, HOPELESS)) is None else int(rows.sum())

    def quote_unseen(self, known: pl.DataFrame, keys: pl.DataFrame) -> None:
        self.example = key_text(keys.row(int(look_up(known, keys).argmin())))

    def warn(self, lead: str = "predictions are null for") -> None:
        uncovered = "with a level or value that the fit does not cover"
        uncovered += f" ({self.culprit})" if self.culprit else ""
        example = f" (such as {self.example})" if self.example else ""
        causes = {
            f"in a group that the fit has not seen{example}": self.unseen,
            uncovered: self.uncovered,
            "whose features read rows that `data` lacks (pass the earlier rows too)": self.hopeless,
            "that an expression made NaN": self.undefined,
        }
        found = [f"{n:,} {'rows' if n > 1 else 'row'} {cause}" for cause, n in causes.items() if n]
        if found:
            warn(f"{lead} {', and '.join(found)}")


@dataclass(frozen=True, eq=False)
class Predicted:
    """One target's predictions for a batch. `basis` is what made them, if any group was fitted."""

    target: Input
    batch: Batch
    values: Array
    basis: tuple[TargetFit, View] | None = None

    def residuals(self) -> Array:
        return self.batch.floats(self.target) - self.values


class Predictor(Protocol):
    """What the verbs of rows need: the fits of groups, or of moving windows."""

    @property
    def plan(self) -> Plan: ...
    @property
    def keys(self) -> pl.DataFrame: ...
    def own_rows(self) -> Source: ...
    def without_rows(self) -> Self: ...
    def predictions(self, batch: Batch, misses: Misses) -> Iterator[Predicted]: ...


@dataclass(frozen=True, eq=False)
class Fitted:
    """The fits of all targets. The plan's layout now knows every level.

    `same_rows` remembers the rows of a scan.
    """

    plan: Plan
    targets: tuple[TargetFit, ...]
    same_rows: SameRows | None = None

    @classmethod
    def of(cls, plan: Plan, trainings: Sequence[Training]) -> "Fitted":
        with np.errstate(all="ignore"):
            if not plan.model.separate_groups:
                trainings = list(map(with_common_levels, trainings))
            targets = tuple(TargetFit.of(plan.model, each) for each in trainings)
        layout = trainings[0].layout
        return cls(plan if layout is plan.layout else Plan(plan.model, layout), targets)

    @property
    def keys(self) -> pl.DataFrame:
        """The sorted keys of the groups, in columns named by position."""
        return self.targets[0].keys

    def own_rows(self) -> Source:
        return self.targets[0].rows_source()

    def without_rows(self) -> "Fitted":
        return replace(self, targets=tuple(replace(fit, source=None) for fit in self.targets))

    def reading(self, source: Source | None) -> "Fitted":
        """The fit with its work on the rows done, and `source` for any later verb's pass."""
        done = (replace(fit, source=source, solution=fit.completed) for fit in self.targets)
        return replace(self, targets=tuple(done))

    def predictions(self, batch: Batch, misses: Misses) -> Iterator[Predicted]:
        layout = self.plan.layout
        keyed = batch if batch.by == layout.by else Batch(batch.frame, layout.by)
        partition, groups = keyed.locate(self.keys)
        misses.count_flags(batch, layout)
        served = [serving(fit, groups) for fit in self.targets]
        unseen = np.any([own < 0 for _, own in served], axis=0)
        misses.unseen += int(partition.sizes[unseen].sum())
        if misses.unseen and not misses.example:
            misses.quote_unseen(self.keys, key_table([batch.read(key) for key in layout.by]))
        return (_predict(fit, batch, partition, own, misses) for fit, own in served)


def serving(fit: TargetFit, groups: Array) -> tuple[TargetFit, Array]:
    """A fit and the places of `groups` in it, with the unseen ones if the model has an answer."""
    if not (unseen := groups < 0).any() or (other := fit.model.unseen(fit)) is None:
        return fit, groups
    chosen = fit.of_groups(np.maximum(groups, 0))
    learned, solution = stacks.put(
        (chosen.learned, chosen.solution), unseen, (other.learned, other.solution)
    )
    return replace(chosen, learned=learned, solution=solution), np.arange(len(groups))


def _predict(
    fit: TargetFit, batch: Batch, partition: Partition, groups: Array, misses: Misses
) -> Predicted:
    if (unseen := groups < 0).all():
        return Predicted(fit.target, batch, np.full(batch.frame.height, np.nan))
    view = fit.predictor_view(batch, partition, np.maximum(groups, 0))
    values = fit.model.predict(fit, view)
    for mask in (view.rows.outside, view.rows.dropped):
        if mask is not None:
            values[mask] = np.nan
    if unseen.any():
        values[unseen[partition.codes]] = np.nan
    if len(blank := np.flatnonzero(~np.isfinite(values))):
        values[blank] = np.nan
        if len(uncovered := _uncovered(fit, view, blank, unseen)):
            misses.uncovered += len(uncovered)
            misses.culprit = misses.culprit or quote_uncovered(fit, view, int(uncovered[0]))
    return Predicted(fit.target, batch, values, (fit, view))


def _uncovered(fit: TargetFit, view: View, blank: Array, unseen: Array) -> Array:
    """Those of the `blank` rows that have neither a missing feature nor a failed group."""
    rows = view.rows
    if rows.dropped is not None:
        blank = blank[~rows.dropped[blank]]
    for column in (*rows.inputs, *rows.extras.values()):
        blank = blank[np.isfinite(column[blank])]
    explained = unseen | failed(fit.solution.status[view.groups])
    return blank[~explained[rows.partition.codes[blank]]] if len(blank) else blank
