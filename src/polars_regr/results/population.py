"""What the groups of a mixed model have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Input, Schema
from polars_regr.frame.keys import NO_KEYS
from polars_regr.inference.student import coefficient_tests
from polars_regr.linalg.arrays import Array
from polars_regr.models.mixed import common_of
from polars_regr.models.model import Model, TargetFit, floats
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.group_verbs import GroupVerb, Table, assemble, labelled
from polars_regr.results.inference_verbs import TEST_COLUMNS


@dataclass(frozen=True)
class Population(GroupVerb):
    """Its rows are of all the groups together, so it has no keys."""

    name = "population"
    several_rows = True
    level: float

    @classmethod
    def suits(cls, model: Model) -> bool:
        return not model.separate_groups

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return [("term", pl.String()), *floats(*TEST_COLUMNS, "group_sd").items()]

    def schema(self, plan: Plan, keys: Sequence[Input]) -> Schema:
        return super().schema(plan, ())

    def evaluate(self, fitted: Fitted) -> tuple[pl.DataFrame, Array | None]:
        schema = self.schema(fitted.plan, ())
        return assemble(fitted.plan, NO_KEYS, schema, list(map(self.compute, fitted.targets)))

    def compute(self, fit: TargetFit) -> Table:
        names = fit.design.coefficient_names
        if (common := common_of(fit)) is None:
            return labelled(names, [np.full((1, len(names)), np.nan)] * (len(TEST_COLUMNS) + 1))
        values = common.unseen.coefficients
        errors, spreads = np.where(np.isnan(values), np.nan, [common.std_errors, common.group_sd])
        # Each term has its own degrees of freedom, as a group does elsewhere.
        tests = coefficient_tests(values.T, errors.T, common.dof[0], self.level)
        return labelled(names, [values, errors, *(column.T for column in tests), spreads])
