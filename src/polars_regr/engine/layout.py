"""Which columns a model reads and in what role, checked against a schema."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import polars as pl

from polars_regr.columns.expressions import is_rowwise, learns_from_data
from polars_regr.columns.inputs import (
    Catalog,
    Column,
    Input,
    Schema,
    describe_in,
    exact,
    require_columns,
    selected_by,
)
from polars_regr.columns.keys import comparable_type
from polars_regr.columns.numbers import require_numeric, scale_of
from polars_regr.features.design import Design
from polars_regr.features.recipe import Resolver, leaves

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)


@dataclass(frozen=True, eq=False)
class Request:
    """The column arguments of a call, as given.

    `numbers` and `labels` are a model's further columns, by argument name. A null in one leaves
    the row out of the fit.
    """

    targets: Sequence[Column]
    features: Sequence[Column]
    by: Sequence[Column] = ()
    weights: Column | None = None
    intercept: bool = True
    centre: bool = False
    penalised: bool = False
    several_targets: bool = False
    numbers: Mapping[str, Column] = field(default_factory=dict)
    labels: Mapping[str, Column] = field(default_factory=dict)

    def columns(self) -> list[Column]:
        weights = [] if self.weights is None else [self.weights]
        extras = [*self.numbers.values(), *self.labels.values()]
        return [*self.targets, *self.by, *weights, *extras, *leaves(self.features)]

    def resolve(self, catalog: Catalog) -> "Layout":
        by = resolve_keys(catalog, self.by)
        weights = None
        if self.weights is not None:
            weights = require_numeric(catalog.resolve_one(self.weights, "weights"))
        numbers = {
            role: require_numeric(catalog.resolve_one(column, role))
            for role, column in self.numbers.items()
        }
        others = frozenset(catalog.mentioned)
        targets = [
            require_numeric(source)
            for column in self.targets
            for source in catalog.resolve(column, "target", others)
        ]
        if len({source.name for source in targets}) < len(targets):
            raise ValueError("two columns of `target` have one name; rename one with `.alias(...)`")
        hidden = frozenset(catalog.mentioned)
        labels = {role: catalog.resolve_one(column, role) for role, column in self.labels.items()}
        bases = Resolver(catalog, hidden, self.intercept, self.penalised).bases(self.features)
        design = Design(tuple(bases), self.intercept, self.centre)
        if len(targets) == 1 and any(_same(targets[0], source) for source in design.inputs):
            raise ValueError(
                f"the target {targets[0].name!r} is also in `features`, where it would explain "
                "itself; leave it out, or use a selector, which skips it"
            )
        several = self.several_targets or len(targets) > 1
        return Layout(
            design, tuple(targets), several, by, weights, numbers, labels, catalog.computed
        )


def _same(left: Input, right: Input) -> bool:
    return (left.column, left.path) == (right.column, right.path)


def resolve_keys(catalog: Catalog, columns: Sequence[Column]) -> tuple[Input, ...]:
    keys = tuple(source for column in columns for source in catalog.resolve(column, "by"))
    if len({key.name for key in keys}) < len(keys):
        raise ValueError("two columns of `by` have one name; rename one with `.alias(...)`")
    for key in keys:
        if key.dtype == pl.Object:
            raise TypeError(f"{key} holds Python objects; convert them to a Polars dtype")
    return keys


@dataclass(frozen=True, eq=False)
class Layout:
    """A request resolved. `computed` holds the expressions behind inputs that are not columns."""

    design: Design
    targets: tuple[Input, ...]
    several_targets: bool
    by: tuple[Input, ...]
    weights: Input | None
    numbers: Mapping[str, Input]
    labels: Mapping[str, Input]
    computed: Mapping[str, pl.Expr]

    @property
    def predictors(self) -> list[Input]:
        """What a prediction needs."""
        return [*self.by, *self.design.inputs, *self.numbers.values()]

    @property
    def inputs(self) -> list[Input]:
        """What a fit needs."""
        weights = [] if self.weights is None else [self.weights]
        return [*self.predictors, *self.targets, *weights, *self.labels.values()]

    def with_levels(self, levels: Mapping[Input, pl.Series]) -> "Layout":
        return replace(self, design=self.design.with_levels(levels))

    def attach(self, frame: Frame, inputs: Sequence[Input]) -> Frame:
        """The frame with the computed columns of `inputs`, each evaluated within its group."""
        wanted = {source.column for source in inputs} & self.computed.keys()
        if not wanted:
            return frame
        key_columns = list(dict.fromkeys(key.column for key in self.by))
        keys = {s.column: self.computed[s.column] for s in inputs if _is_computed_key(s, wanted)}
        schema, within = frame.collect_schema(), [exact(name) for name in key_columns]
        rest = {
            name: expression.over(within)
            if within and not is_rowwise(expression, schema)
            else expression
            for name, expression in self.computed.items()
            if name in wanted and name not in keys
        }
        return (frame.with_columns(**keys) if keys else frame).with_columns(**rest)

    def check(self, schema: Schema, inputs: Sequence[Input]) -> None:
        """Refuse new data in which `inputs` are missing or would mean something else."""
        describe = describe_in(schema)
        labels = {*self.by, *self.labels.values(), *self.design.label_inputs()}
        for source in inputs:
            if (expression := self.computed.get(source.column)) is None:
                require_columns([source.column], schema, source.argument)
                dtype = schema[source.column]
            else:
                if learns_from_data(expression, schema):
                    raise ValueError(
                        f"{source} is {expression}, whose aggregate would be taken over the new "
                        "data instead of the fitted data; pass `regr.scale(...)` or another basis "
                        "by itself, which remembers what it learns, or compute the column first"
                    )
                _check_selection(source, selected_by(expression, describe, source.argument))
                (dtype,) = describe(expression, source.argument).values()
            _check_dtype(
                replace(source, dtype=_field_dtype(source, dtype)), source, source in labels
            )


def _is_computed_key(source: Input, computed: Collection[str]) -> bool:
    return source.argument == "by" and source.column in computed


def _check_selection(source: Input, now: tuple[str, ...]) -> None:
    if source.selected and now != source.selected:
        raise ValueError(
            f"the selector behind {source} matched {list(source.selected)} when fitted, but "
            f"matches {list(now)} in this data; select the fitted columns, in their order"
        )


def _field_dtype(source: Input, dtype: pl.DataType) -> pl.DataType:
    for step in source.path:
        if isinstance(dtype, pl.Array) and isinstance(step, int) and step < dtype.size:
            dtype = dtype.inner  # type: ignore[assignment]
        elif isinstance(dtype, pl.Struct) and step in (fields := dtype.to_schema()):
            dtype = fields[str(step)]  # type: ignore[assignment]
        else:
            raise pl.exceptions.ColumnNotFoundError(
                f"{source} is not in the data: the column that held it is now {dtype}"
            )
    return dtype


def _check_dtype(new: Input, fitted: Input, is_label: bool) -> None:
    if is_label:
        alike = comparable_type(fitted.dtype, new.dtype) is not None
    else:
        alike = new.dtype == pl.Null or scale_of(require_numeric(new).dtype) == scale_of(
            fitted.dtype
        )
    if not alike:
        raise TypeError(f"{new} is {new.dtype}, but was {fitted.dtype} when fitted; convert it")
