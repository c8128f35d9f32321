"""Which columns a model reads and in what role, checked against a schema."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

import polars as pl

from polars_regr.compat import cached
from polars_regr.design import flags
from polars_regr.design.basis import Basis, Composite
from polars_regr.design.basis import leaves as basis_leaves
from polars_regr.design.categorical import Categorical
from polars_regr.design.recipe import Resolver, leaves
from polars_regr.design.terms import Design
from polars_regr.frame.inputs import (
    Catalog,
    Column,
    Input,
    Schema,
    describe_in,
    exact,
    reach_in,
    require_columns,
    schema_of,
    selected_by,
)
from polars_regr.frame.keys import comparable_type
from polars_regr.frame.numbers import require_numeric, scale_of
from polars_regr.frame.reach import Each, Reach, Row
from polars_regr.frame.times import require_zones

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
C = TypeVar("C", Column, Input)
B = TypeVar("B", bound=Basis)


@dataclass(frozen=True, eq=False)
class Role(Generic[C]):
    """Columns that a model reads beside its features, named after their argument.

    They are labels of any dtype, unless `numeric`; numbers reach a solver as `Rows.extras`. Only
    fitting needs them, unless the role `predicts`. A null in one leaves its row out.
    """

    name: str
    columns: tuple[C, ...]
    numeric: bool = False
    predicts: bool = False

    def filled(self, inputs: Iterable[Input]) -> "Role[Input]":
        for source in (found := tuple(inputs)):
            (require_numeric if self.numeric else _require_comparable)(source)
        return Role(self.name, found, self.numeric, self.predicts)


@dataclass(frozen=True, eq=False)
class Request:
    """The column arguments of a call, as given."""

    targets: Sequence[Column]
    features: Sequence[Column]
    by: Sequence[Column] = ()
    weights: Column | None = None
    intercept: bool = True
    centre: bool = False
    penalised: bool = False
    several_targets: bool = False
    roles: Sequence[Role[Column]] = ()
    n_endogenous: int = 0
    absorbed: Sequence[str] = ()  # the names of effects, which span a constant
    instruments: Sequence[Column] = ()

    def columns(self) -> list[Column]:
        weights = [] if self.weights is None else [self.weights]
        extras = [column for role in self.roles for column in role.columns]
        features = leaves([*self.features, *self.instruments])
        return [*self.targets, *self.by, *weights, *extras, *features]

    def resolve(self, catalog: Catalog) -> "Layout":
        by = resolve_keys(catalog, self.by)
        weights = None
        if self.weights is not None:
            weights = require_numeric(catalog.resolve_one(self.weights, "weights"))

        def resolved(role: Role[Column]) -> Role[Input]:
            return role.filled(catalog.resolve_one(column, role.name) for column in role.columns)

        roles = [resolved(role) for role in self.roles if role.numeric]
        others = frozenset(catalog.mentioned)
        targets = [
            require_numeric(source)
            for column in self.targets
            for source in catalog.resolve(column, "target", others)
        ]
        if len({source.name for source in targets}) < len(targets):
            raise ValueError("two columns of `target` have one name; rename one with `.alias(...)`")
        roles += [resolved(role) for role in self.roles if not role.numeric]
        instruments = self._instruments(catalog) if self.instruments else None
        hidden = frozenset(catalog.mentioned)
        centred = self.centre and self.intercept
        resolver = Resolver(catalog, hidden, self.intercept, self.penalised, centred=centred)
        bases = resolver.features(self.features, self.n_endogenous, self.absorbed)
        design = Design(tuple(bases), self.intercept, self.centre)
        if len(targets) == 1 and _is_among(targets[0], design.inputs):
            raise ValueError(
                f"the target {targets[0].name!r} is also in `features`, where it would explain "
                "itself; leave it out, or use a selector, which skips it"
            )
        several = self.several_targets or len(targets) > 1
        given = design, tuple(targets), several, by, weights, tuple(roles), catalog.computed
        return Layout(*given, dict(catalog.reaches), instruments)

    def _instruments(self, catalog: Catalog) -> Design:
        hidden = frozenset(catalog.mentioned)
        resolver = Resolver(catalog, hidden, self.intercept, argument="instruments")
        design = Design(tuple(resolver.features(self.instruments, 0, self.absorbed)), False)
        for basis, _ in basis_leaves(design):
            if basis.learns and not basis.open_labels():
                raise ValueError(
                    f"regr.{basis.name} of {basis.source} learns from the rows, which an "
                    "instrument cannot; use the column as it is, `regr.poly`, or give `knots=`"
                )
        return design


def _settled(basis: B) -> B:
    """The basis with the levels that it has found as if they had been given."""
    if isinstance(basis, Composite):
        return replace(basis, parts=tuple(map(_settled, basis.parts)))
    return replace(basis, fixed=True) if isinstance(basis, Categorical) else basis


def _is_among(one: Input, inputs: Sequence[Input]) -> bool:
    return one.path in [source.path for source in inputs if source.column == one.column]


def resolve_keys(catalog: Catalog, columns: Sequence[Column]) -> tuple[Input, ...]:
    keys = tuple(source for column in columns for source in catalog.resolve(column, "by"))
    if len({key.name for key in keys}) < len(keys):
        raise ValueError("two columns of `by` have one name; rename one with `.alias(...)`")
    for key in keys:
        _require_comparable(key)
    return keys


def _require_comparable(labels: Input) -> None:
    if labels.dtype == pl.Object:
        raise TypeError(f"{labels} holds Python objects; convert them to a Polars dtype")


@dataclass(frozen=True, eq=False)
class Layout:
    """A request resolved. `computed` holds the expressions behind inputs that are not columns.

    `reaches` tells which rows those read in the fitted data. A loaded layout does not know.
    `instruments` are terms that only fitting needs. All groups share their levels.
    """

    design: Design
    targets: tuple[Input, ...]
    several_targets: bool
    by: tuple[Input, ...]
    weights: Input | None
    roles: tuple[Role[Input], ...]
    computed: Mapping[str, pl.Expr]
    reaches: Mapping[str, Reach] = field(default_factory=dict, compare=False)
    instruments: Design | None = None

    @cached
    def predictors(self) -> list[Input]:
        """What a prediction needs."""
        extras = (source for role in self.roles if role.predicts for source in role.columns)
        return [*self.by, *self.design.inputs, *extras]

    @cached
    def inputs(self) -> list[Input]:
        """What a fit needs."""
        weights = [] if self.weights is None else [self.weights]
        extras = (source for role in self.roles if not role.predicts for source in role.columns)
        instruments = self.instruments.inputs if self.instruments else ()
        return [*self.predictors, *self.targets, *weights, *extras, *instruments]

    @property
    def labels(self) -> list[Input]:
        """The inputs whose values are only compared."""
        extras = (source for role in self.roles if not role.numeric for source in role.columns)
        instruments = self.instruments.label_inputs() if self.instruments else ()
        return [*self.by, *extras, *self.design.label_inputs(), *instruments]

    @property
    def order(self) -> Input | None:
        return next(iter(self.inputs_of("order_by")), None)

    def inputs_of(self, role: str) -> tuple[Input, ...]:
        return next((own.columns for own in self.roles if own.name == role), ())

    def with_levels(self, levels: Mapping[Input, pl.Series]) -> "Layout":
        instruments = self.instruments
        if instruments and (labels := instruments.open_labels()) and labels[0] in levels:
            instruments = _settled(instruments.with_levels(levels))
        return replace(self, design=self.design.with_levels(levels), instruments=instruments)

    def open_labels(self) -> list[Input]:
        """The inputs whose levels must be read from the data before the terms are known."""
        instruments = self.instruments.open_labels() if self.instruments else ()
        return [*self.design.open_labels(), *instruments]

    def describe(self, source: Input) -> str:
        expression = self.computed.get(source.column)
        return f"{source} is {'used as it stands' if expression is None else expression}"

    def reach(self, source: Input) -> Reach:
        return self.reaches.get(source.column) or Row({source.column: source.dtype})

    def computed_among(self, inputs: Sequence[Input]) -> list[Input]:
        return [s for s in inputs if s.column in self.computed] if self.computed else []

    def columns(self, inputs: Sequence[Input], *, nan_flags: bool = True) -> dict[str, pl.Expr]:
        """What a batch needs for `inputs`, by name, as expressions of one group's rows."""
        order, time = self.order, None
        columns = {s.column: self.expression(s.column) for s in inputs}
        if order is not None and order in inputs:
            time = columns[order.column]
            time = time.rank("min") if order.dtype.is_nested() else time  # structs have no `<`
        for slot in [slot for slot in columns if slot in self.computed]:
            reach = self.reaches[slot]
            columns |= flags.nan_flag(slot, reach) if nan_flags else {}
            if not isinstance(reach, Row):  # a moving window follows the reach through these
                if order is not None and time is not None and slot != order.column:
                    columns |= flags.order_flag(slot, reach, time)
                columns |= {name: exact(name) for name in reach.columns}
        return columns

    def attach(
        self, frame: pl.DataFrame, inputs: Sequence[Input], *, new: bool = False
    ) -> pl.DataFrame:
        """The frame with the computed columns of `inputs`, each evaluated within its group.

        In `new` data, rows that lack the other rows which their predictors read are flagged.
        """
        if not self.computed:
            return frame
        frame, _, reaches = self._attached(frame, inputs, new, nan_flags=False)
        found = [
            flags.nan_flag(*own)
            for own in reaches.items()
            if flags.may_have_nan(frame.get_column(own[0]))
        ]
        return frame.with_columns(**ChainMap(*found)) if found else frame

    def select(
        self, frame: Frame, inputs: Sequence[Input], more: Sequence[str] = (), *, new: bool = False
    ) -> Frame:
        """The same with only what `inputs` need, after `more` of the frame's own columns."""
        found: tuple[Frame, list[str], object] = self._attached(frame, inputs, new, nan_flags=True)
        return found[0].select(map(exact, dict.fromkeys([*more, *found[1]])))

    def _attached(
        self, frame: Frame, inputs: Sequence[Input], new: bool, nan_flags: bool
    ) -> tuple[Frame, list[str], dict[str, Reach]]:
        if not (computed := self.computed_among(inputs)):
            return frame, [source.column for source in inputs], {}
        describe = describe_in(schema := schema_of(frame))
        reaches = {
            s.column: self.reach(s)
            if self._is_as_fitted(s, schema)
            else reach_in(self.computed[s.column], describe)
            for s in computed
        }
        order = self.order  # new rows need none, but must follow any they have
        timed: list[Input] = [order] if new and order and order.column in schema else []
        columns = replace(self, reaches=reaches).columns([*inputs, *timed], nan_flags=nan_flags)
        across = {slot: reach for slot, reach in reaches.items() if not isinstance(reach, Row)}
        if new and (read := [across[s.column] for s in self.predictors if s.column in across]):
            columns |= flags.completeness(Each(read))

        key_slots = {source.column for source in computed if source.argument == "by"}
        within = [self.expression(name) for name in dict.fromkeys(k.column for k in self.by)]
        added = {
            name: expression.over(within)
            if within and name not in key_slots and (name in across or flags.is_across_rows(name))
            else expression
            for name, expression in columns.items()
            if name not in schema or name in reaches
        }
        return frame.with_columns(**added), list(columns), reaches

    def _is_as_fitted(self, source: Input, schema: Schema) -> bool:
        """Whether it reads only its own row, of named columns whose dtypes are as they were."""
        is_unknown = source.column in self.computed and source.column not in self.reaches
        if source.path or source.selected or is_unknown:
            return False
        reach = self.reach(source)
        return isinstance(reach, Row) and all(schema.get(n) == d for n, d in reach.columns.items())

    def expression(self, column: str) -> pl.Expr:
        return self.computed[column] if column in self.computed else exact(column)

    def check(self, schema: Schema, inputs: Sequence[Input]) -> None:
        """Refuse new data in which `inputs` are missing or would mean something else."""
        describe = describe_in(schema)
        labels = set(self.labels)
        for source in (source for source in inputs if not self._is_as_fitted(source, schema)):
            if (expression := self.computed.get(source.column)) is None:
                require_columns([source.column], schema, source.argument)
                dtype = schema[source.column]
            else:
                _check_selection(source, selected_by(expression, describe, source.argument))
                (dtype,) = describe(expression, source.argument).values()
                require_zones(source, schema)
                if not reach_in(expression, describe).is_bounded:
                    raise ValueError(
                        f"{self.describe(source)}, whose value in new data would depend on which "
                        "other rows come with it; compute the column first, on all the rows, or "
                        "pass `regr.scale(...)` or another basis by itself, which remembers what "
                        "it learns"
                    )
            _check_dtype(source, _field_dtype(source, dtype), source in labels)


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


def _check_dtype(fitted: Input, dtype: pl.DataType, is_label: bool) -> None:
    if is_label:
        alike = comparable_type(fitted.dtype, dtype) is not None
    else:
        require_numeric(replace(fitted, dtype=dtype))
        alike = dtype == pl.Null or scale_of(dtype) == scale_of(fitted.dtype)
    if not alike:
        raise TypeError(f"{fitted} is {dtype}, but was {fitted.dtype} when fitted; convert it")
