"""What the groups of a mixed model have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Input, Schema
from polars_regr.frame.keys import NO_KEYS
from polars_regr.inference.student import Tests
from polars_regr.linalg.arrays import Array
from polars_regr.models.mixed import common_of
from polars_regr.models.model import Model, TargetFit
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.group_verbs import GroupVerb, Table, assemble, labelled
from polars_regr.results.inference_verbs import TEST_SCHEMA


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
        return [*TEST_SCHEMA, ("group_sd", pl.Float64())]

    def schema(self, plan: Plan, keys: Sequence[Input]) -> Schema:
        return super().schema(plan, ())

    def evaluate(self, fitted: Fitted) -> tuple[pl.DataFrame, Array | None]:
        schema = self.schema(fitted.plan, ())
        return assemble(fitted.plan, NO_KEYS, schema, list(map(self.compute, fitted.targets)))

    def compute(self, fit: TargetFit) -> Table:
        tests, spreads = population_tests(fit, self.level)
        return labelled(fit.design.coefficient_names, [*tests, spreads])


def population_tests(fit: TargetFit, level: float = 0.95) -> tuple[Tests, Array]:
    """The tests of the common mean, and the groups' spread around it, shaped like one group."""
    if (common := common_of(fit)) is None:
        none = np.full((1, len(fit.design.coefficient_names)), np.nan)
        return Tests(*[none] * len(Tests._fields)), none
    values = common.unseen.coefficients
    errors, spreads = np.where(np.isnan(values), np.nan, [common.std_errors, common.group_sd])
    # Each term has its own degrees of freedom, as a group does elsewhere.
    tests = Tests.of(values.T, errors.T, common.dof[0], level)
    return Tests(*(column.T for column in tests)), spreads
