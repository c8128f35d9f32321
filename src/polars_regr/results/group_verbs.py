"""Verbs with a row, or a few, for each group."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Input, Schema
from polars_regr.columns.numbers import to_table
from polars_regr.core.arrays import Array
from polars_regr.core.solution import LinearSolution
from polars_regr.core.status import Status, failed
from polars_regr.engine.layout import Layout
from polars_regr.models.base import Model, floats
from polars_regr.models.gradient_descent import GradientDescent
from polars_regr.results.fitted import Fitted, Plan, TargetFit

STATUS_LABELS = pl.Series([status.label for status in Status])


@dataclass(frozen=True)
class Table:
    """One target's columns, group after group. `sizes` counts each group's rows, if not one."""

    columns: Sequence[Array | pl.Series]
    sizes: Array | None = None


class GroupVerb:
    """An output schema and a computation."""

    name: ClassVar[str]
    several_rows: ClassVar[bool] = False
    has_term_columns: ClassVar[bool] = False
    reads_rows: ClassVar[bool] = False

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        raise NotImplementedError

    def compute(self, fit: TargetFit) -> Table:
        raise NotImplementedError

    def schema(self, plan: Plan, keys: Sequence[Input]) -> Schema:
        """The verb's columns, after the keys and the target's name."""
        require_verb(plan.model, self.name)
        if self.has_term_columns:
            plan.layout.design.require_known_terms(f"`{self.name}()`")
        columns = [(key.name, key.dtype) for key in keys]
        columns += [("target", pl.String())] * plan.layout.several_targets + self.own_schema(plan)
        if len(schema := dict(columns)) < len(columns):
            name = next(name for name, n in Counter(name for name, _ in columns).items() if n > 1)
            raise ValueError(
                f"`{self.name}()` would have two columns named {name!r}; rename that key or "
                f"feature with `pl.col({name!r}).alias(...)`"
            )
        return schema

    def frame(self, fitted: Fitted) -> pl.DataFrame:
        return self.evaluate(fitted)[0]

    def evaluate(self, fitted: Fitted) -> tuple[pl.DataFrame, Array | None]:
        """The result, and each group's number of rows if that is not one."""
        schema = self.schema(fitted.plan, fitted.plan.layout.by)
        with np.errstate(all="ignore"):
            tables = [self.compute(fit) for fit in fitted.targets]
        return assemble(fitted.plan, fitted.keys, schema, tables)


def require_verb(model: Model, name: str) -> None:
    if name not in model.verbs:
        raise TypeError(
            f"`{name}()` does not apply to this {model.name} fit, which has "
            f"{', '.join(sorted(model.verbs))}"
        )


def assemble(
    plan: Plan, keys: pl.DataFrame, schema: Schema, tables: Sequence[Table]
) -> tuple[pl.DataFrame, Array | None]:
    """Put keys beside the tables of all targets, and order the rows by group."""
    several, frames, owners = plan.layout.several_targets, [], []
    for target, table in zip(plan.layout.targets, tables, strict=True):
        owner = np.arange(keys.height).repeat(1 if table.sizes is None else table.sizes)
        own_keys = keys if table.sizes is None or not keys.width else keys[owner]
        columns = [*own_keys.get_columns(), *table.columns]
        if several:
            columns.insert(keys.width, pl.repeat(target.name, len(owner), eager=True))
        frames.append(to_table(schema, columns))
        owners.append(owner)
    if not several:
        return frames[0], tables[0].sizes
    owner = np.concatenate(owners)
    ordered = pl.concat(frames)[np.argsort(owner, kind="stable")]
    return ordered, np.bincount(owner, minlength=keys.height)


def finite(column: Array) -> Array:
    return np.where(np.isfinite(column), column, np.nan)


def coefficient_schema(plan: Plan) -> list[tuple[str, pl.DataType]]:
    return list(floats(*plan.layout.design.coefficient_names).items())


class Coefficients(GroupVerb):
    name = "coefficients"
    has_term_columns = True

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return coefficient_schema(plan)

    def compute(self, fit: TargetFit) -> Table:
        assert isinstance(fit.solution, LinearSolution)
        return Table(list(np.ascontiguousarray(fit.solution.coefficients.T)))


def _own_metrics(model: Model, layout: Layout) -> Schema:
    return {**model.metrics_schema(), **model.term_metrics_schema(layout)}


class Metrics(GroupVerb):
    name = "metrics"

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        common = {"status": pl.String(), "n_obs": pl.Int64(), "n_dropped": pl.Int64()}
        return list({**common, **_own_metrics(plan.model, plan.layout)}.items())

    def compute(self, fit: TargetFit) -> Table:
        status, counts = fit.solution.status, fit.solution.counts
        figures, lost = fit.model.metrics(fit.training, fit.completed), failed(status)
        n_obs = counts.used + counts.infinite
        columns: list[Array | pl.Series] = [
            STATUS_LABELS.gather(status),
            n_obs,
            counts.rows - n_obs,
        ]
        for name in _own_metrics(fit.model, fit.training.lens.layout):
            # The count of iterations helps to explain a failure, so it stays.
            blank = status > Status.SEPARATED if name == "n_iter" else lost
            columns.append(np.where(blank, np.nan, finite(figures[name])))
        return Table(columns)


class History(GroupVerb):
    name = "history"
    several_rows = True
    has_term_columns = True

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        figures = floats("loss", "gradient_norm").items()
        return [("iteration", pl.Int64()), *figures, *coefficient_schema(plan)]

    def compute(self, fit: TargetFit) -> Table:
        assert isinstance(fit.model, GradientDescent)
        sizes, columns = fit.model.history(fit.training)
        return Table(list(map(finite, columns)), sizes)
