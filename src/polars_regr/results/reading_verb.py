"""Verbs of groups that read the rows again, with columns that the fit did not keep."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Catalog, Column, Input
from polars_regr.linalg.arrays import Array
from polars_regr.passes.source import Source
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.group_verbs import GroupVerb, Table, assemble


@dataclass(frozen=True, eq=False)
class Reading:
    """The `inputs` that a verb's batches must hold, and a `layout` that can compute them."""

    plan: Plan
    layout: Layout
    inputs: Sequence[Input]

    def tables(self, fitted: Fitted | None, source: Source) -> tuple[pl.DataFrame, list[Table]]:
        """The groups' keys, and a table for each target."""
        raise NotImplementedError


class ReadingVerb(GroupVerb):
    needs_fit: ClassVar[bool] = True

    def columns(self) -> Sequence[Column]:
        """The names and expressions among its arguments that the data must resolve."""
        return ()

    def reading(self, plan: Plan, layout: Layout, catalog: Catalog) -> Reading:
        """`layout` is the plan's, and knows the reach of its expressions in the data."""
        raise NotImplementedError

    def read(
        self, reading: Reading, fitted: Fitted | None, source: Source
    ) -> tuple[pl.DataFrame, Array | None]:
        plan = reading.plan
        with np.errstate(all="ignore"):
            keys, tables = reading.tables(fitted, source)
        return assemble(plan, keys, self.schema(plan, plan.layout.by), tables)


def columns_behind(layout: Layout, source: Input) -> list[Input]:
    """The data's columns that an input is, or is computed from."""
    if source.column not in layout.computed:
        return [source]
    columns = layout.reach(source).columns
    return [Input(name, dtype, name, source.argument) for name, dtype in columns.items()]
