"""Verbs that add columns to the data."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Input, Schema
from polars_regr.frame.numbers import to_series
from polars_regr.linalg.arrays import Array
from polars_regr.models.model import floats
from polars_regr.passes.batch import Batch
from polars_regr.results.fitted import Misses, Plan, Predicted
from polars_regr.results.verb import Verb


class RowVerb(Verb):
    """By default, its columns follow from the predictions."""

    way_out: ClassVar[str] = "give the verb another `name=`"

    def own_schema(self, plan: Plan) -> Schema:
        raise NotImplementedError

    def compute(self, predicted: Predicted) -> list[Array]:
        raise NotImplementedError

    def inputs(self, plan: Plan) -> list[Input]:
        """What the verb reads of the data."""
        return [*plan.layout.predictors, *plan.layout.targets]

    def schema(self, plan: Plan, taken: Collection[str] = ()) -> Schema:
        """The columns to add for all targets, none of which the data may have."""
        self.check(plan.model)
        schema, targets = self.own_schema(plan), plan.layout.targets
        if plan.layout.several_targets:
            schema = {f"{name}_{t.name}": dtype for t in targets for name, dtype in schema.items()}
        for name in schema:
            if name in taken:
                raise ValueError(f"the data already has a column {name!r}; {self.way_out}")
        return schema

    def evaluate(self, fitted: Any, batch: Batch, misses: Misses) -> list[pl.Series]:
        """`fitted` is a `Predictor`."""
        with np.errstate(all="ignore"):
            columns = zip(
                self.schema(fitted.plan).items(), self.columns(fitted, batch, misses), strict=True
            )
            return [to_series(name, column, dtype) for (name, dtype), column in columns]

    def columns(self, fitted: Any, batch: Batch, misses: Misses) -> Iterator[Array | pl.Series]:
        for predicted in fitted.predictions(batch, misses):
            for column in self.compute(predicted):
                is_finite = np.isfinite(column.sum())  # which needs no array of its own
                yield column if is_finite else np.where(np.isinf(column), np.nan, column)


@dataclass(frozen=True)
class Predict(RowVerb):
    name = "predict"
    output: str

    def own_schema(self, plan: Plan) -> Schema:
        return floats(self.output)

    def inputs(self, plan: Plan) -> list[Input]:
        return plan.layout.predictors

    def compute(self, predicted: Predicted) -> list[Array]:
        return [predicted.values]


@dataclass(frozen=True)
class Residuals(RowVerb):
    name = "residuals"
    output: str

    def own_schema(self, plan: Plan) -> Schema:
        return floats(self.output)

    def compute(self, predicted: Predicted) -> list[Array]:
        return [predicted.residuals()]


@dataclass(frozen=True)
class Augment(RowVerb):
    name = "augment"
    way_out = "give the verb another `prefix=`"
    prefix: str

    def own_schema(self, plan: Plan) -> Schema:
        return floats(f"{self.prefix}prediction", f"{self.prefix}residual")

    def compute(self, predicted: Predicted) -> list[Array]:
        return [predicted.values, predicted.residuals()]
