"""Verbs with a row, or a few, for each group."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Input, Schema
from polars_regr.frame.numbers import to_table
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.status import Status, failed
from polars_regr.models.model import Model, TargetFit, floats
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.verb import Verb
from polars_regr.solvers.penalised.validation import Validation

STATUS_LABELS = pl.Series([status.label for status in Status])


@dataclass(frozen=True)
class Table:
    """One target's columns, group after group. `sizes` counts each group's rows, if not one."""

    columns: Sequence[Array | pl.Series]
    sizes: Array | None = None


class GroupVerb(Verb):
    several_rows: ClassVar[bool] = False
    has_term_columns: ClassVar[bool] = False
    reads_rows: ClassVar[bool] = False

    @classmethod
    def applies(cls, model: Model) -> bool:
        return not model.moving and cls.suits(model)

    @classmethod
    def suits(cls, model: Model) -> bool:
        """Whether a model with a fit for each group can do what the verb needs."""
        return True

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        raise NotImplementedError

    def compute(self, fit: TargetFit) -> Table:
        raise NotImplementedError

    def schema(self, plan: Plan, keys: Sequence[Input]) -> Schema:
        """The verb's columns, after the keys and the target's name."""
        self.check(plan.model)
        if self.has_term_columns:
            plan.layout.design.require_known_terms(f"`{self.name}()`")
        return keyed_schema(f"{self.name}()", plan, keys, self.own_schema(plan))

    def frame(self, fitted: Fitted) -> pl.DataFrame:
        return self.evaluate(fitted)[0]

    def evaluate(self, fitted: Fitted) -> tuple[pl.DataFrame, Array | None]:
        """The result, and each group's number of rows if that is not one."""
        schema = self.schema(fitted.plan, fitted.plan.layout.by)
        with np.errstate(all="ignore"):
            tables = [self.compute(fit) for fit in fitted.targets]
        return assemble(fitted.plan, fitted.keys, schema, tables)


def keyed_schema(
    what: str, plan: Plan, keys: Sequence[Input], own: list[tuple[str, pl.DataType]]
) -> Schema:
    columns = [(key.name, key.dtype) for key in keys]
    columns += [("target", pl.String())] * plan.layout.several_targets + own
    if len(schema := dict(columns)) < len(columns):
        name = next(name for name, n in Counter(name for name, _ in columns).items() if n > 1)
        raise ValueError(
            f"`{what}` would have two columns named {name!r}; rename that key or "
            f"feature with `pl.col({name!r}).alias(...)`"
        )
    return schema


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


def labelled(names: Sequence[str | None], columns: Sequence[Array]) -> Table:
    """A row for each group and name, from columns `(G, names)`."""
    n_groups = len(columns[0])
    labels = pl.Series(names, dtype=pl.String).gather(np.tile(np.arange(len(names)), n_groups))
    return Table([labels, *(finite(c).ravel() for c in columns)], np.full(n_groups, len(names)))


def coefficient_schema(plan: Plan) -> list[tuple[str, pl.DataType]]:
    return list(floats(*plan.layout.design.coefficient_names).items())


class Coefficients(GroupVerb):
    name = "coefficients"
    has_term_columns = True

    @classmethod
    def suits(cls, model: Model) -> bool:
        return model.linear

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return coefficient_schema(plan)

    def compute(self, fit: TargetFit) -> Table:
        return Table(list(np.ascontiguousarray(fit.linear.coefficients.T)))


class Metrics(GroupVerb):
    name = "metrics"

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        common = {"status": pl.String(), "n_obs": pl.Int64(), "n_dropped": pl.Int64()}
        return list({**common, **plan.model.metrics_schema(plan.layout)}.items())

    def compute(self, fit: TargetFit) -> Table:
        status, counts = fit.solution.status, fit.solution.counts
        figures, lost = fit.model.metrics(fit), failed(status)
        n_obs = counts.used + counts.infinite
        columns: list[Array | pl.Series] = [
            STATUS_LABELS.gather(status),
            n_obs,
            counts.rows - n_obs,
        ]
        for name in fit.model.metrics_schema(fit.layout):
            # The count of iterations helps to explain a failure, so it stays.
            blank = status > Status.SEPARATED if name == "n_iter" else lost
            columns.append(np.where(blank, np.nan, finite(figures[name])))
        return Table(columns)


@runtime_checkable
class HasHistory(Protocol):
    def history(self, training: TargetFit) -> tuple[Array, list[Array]]: ...


@runtime_checkable
class HasPath(Protocol):
    def path(self, training: TargetFit) -> tuple[Array, Array]: ...
    def cv_errors(self, fit: TargetFit) -> Validation | None: ...


class History(GroupVerb):
    name = "history"
    several_rows = has_term_columns = True

    @classmethod
    def suits(cls, model: Model) -> bool:
        return isinstance(model, HasHistory)

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        figures = floats("loss", "gradient_norm").items()
        return [("iteration", pl.Int64()), *figures, *coefficient_schema(plan)]

    def compute(self, fit: TargetFit) -> Table:
        assert isinstance(fit.model, HasHistory)
        sizes, columns = fit.model.history(fit)
        return Table(list(map(finite, columns)), sizes)


class Path(GroupVerb):
    name = "path"
    several_rows = has_term_columns = True

    @classmethod
    def suits(cls, model: Model) -> bool:
        return isinstance(model, HasPath) and (model.penalised or model.needs_only_summary)

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return [*floats("alpha", "cv_error", "cv_std_error").items(), *coefficient_schema(plan)]

    def compute(self, fit: TargetFit) -> Table:
        assert isinstance(fit.model, HasPath)
        alphas, coefficients = fit.model.path(fit)
        errors = list(np.full((2, *alphas.shape), np.nan))
        if found := fit.model.cv_errors(fit):
            errors = [finite(found.errors), finite(found.std_errors)]
        columns = [alphas, *errors, *coefficients]
        lost, sizes = failed(fit.solution.status), np.full(len(alphas), alphas.shape[1])
        if not lost.any():
            return Table([column.ravel() for column in columns], sizes)
        sizes[lost] = 1  # a group without a fit keeps one row, of nulls
        kept = np.arange(alphas.shape[1]) < sizes[:, None]
        for column in columns:
            column[lost] = np.nan
        return Table([column[kept] for column in columns], sizes)
