"""A model with its columns, before and after fitting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_regr.core import stacks
from polars_regr.core.arrays import Array
from polars_regr.core.caching import cached
from polars_regr.core.solution import Solution
from polars_regr.engine.checksum import SameRows
from polars_regr.engine.layout import Layout
from polars_regr.engine.source import Source
from polars_regr.engine.training import Training, train
from polars_regr.models.base import Model


@dataclass(frozen=True, eq=False)
class Plan:
    """All that is known without reading the data. It fixes every verb's schema."""

    model: Model
    layout: Layout

    def __post_init__(self) -> None:
        self.model.check(self.layout)

    def fit(self, source: Source) -> "Fitted":
        model, layout, rereads = self.model, self.layout, not self.model.needs_only_factor
        with np.errstate(all="ignore"):
            summarise = model.summariser(layout)
            trainings = train(layout, source, model.min_samples, summarise, rereads=rereads)
        return Fitted.of(model, trainings)


@dataclass(frozen=True, eq=False)
class TargetFit:
    """The fit of one target in every group."""

    model: Model
    training: Training
    solution: Solution

    @cached
    def completed(self) -> Solution:
        """The solution with the work that only some verbs need, which may take another pass."""
        with np.errstate(all="ignore"):
            return self.model.completed(self.training, self.solution)

    def reading(self, source: Source) -> "TargetFit":
        """The fit with its work on the rows done, and `source` for any later verb's pass."""
        return TargetFit(self.model, replace(self.training, source=source), self.completed)

    def of_groups(self, index: slice | Array) -> "TargetFit":
        """The fit of some of the groups, without their rows."""
        lens, summary = self.training.lens, stacks.take(self.training.summary, index)
        lens = replace(lens, keys=lens.keys[index], learned=stacks.take(lens.learned, index))
        training = replace(self.training, lens=lens, summary=summary, source=None)
        return TargetFit(self.model, training, stacks.take(self.completed, index))


@dataclass(frozen=True, eq=False)
class Fitted:
    """The fits of all targets. The plan's layout now knows every level.

    `same_rows` remembers the rows of a scan.
    """

    plan: Plan
    targets: tuple[TargetFit, ...]
    same_rows: SameRows | None = None

    @classmethod
    def of(cls, model: Model, trainings: Sequence[Training]) -> "Fitted":
        with np.errstate(all="ignore"):
            targets = tuple(TargetFit(model, each, model.fit(each)) for each in trainings)
        return cls(Plan(model, trainings[0].lens.layout), targets)

    def reading(self, source: Source) -> "Fitted":
        return replace(self, targets=tuple(fit.reading(source) for fit in self.targets))

    @property
    def keys(self) -> pl.DataFrame:
        """The sorted keys of the groups, in columns named by position."""
        return self.targets[0].training.lens.keys
