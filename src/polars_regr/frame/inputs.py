"""Arguments that name or compute columns, resolved against a schema."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import polars as pl
import polars.selectors as cs

from polars_regr.frame.reach import Reach, Row
from polars_regr.frame.reading import is_rowwise_in, reach_of, selections_in, selectors_in
from polars_regr.frame.remembered import remembered

Column: TypeAlias = str | pl.Expr
Schema: TypeAlias = Mapping[str, pl.DataType]
Zones: TypeAlias = tuple[tuple[str, str], ...]

_FEW = 4  # expressions


@dataclass(unsafe_hash=True)  # never changed, but a frozen one takes four times as long to make
class Input:
    """One column of values: `column` of the frame, then `path` into its structs and arrays.

    `name` is what the user calls it, and `argument` is where they passed it. `selected` lists
    the columns that selectors gave to its expression, where other columns would change its value.
    `zones` pairs each datetime that its expression reads with its time zone, or with "".
    """

    name: str
    dtype: pl.DataType
    column: str
    argument: str
    path: tuple[str | int, ...] = ()
    selected: tuple[str, ...] = ()
    zones: Zones = ()

    def __str__(self) -> str:
        return f"column {self.name!r} in `{self.argument}`"

    def fields(self) -> list["Input"]:
        """This input, or the fields of a struct or array."""
        dtype = self.dtype
        children: list[tuple[str, str | int, object]]
        if isinstance(dtype, pl.Struct):
            children = [(field.name, field.name, field.dtype) for field in dtype.fields]
        elif isinstance(dtype, pl.Array):
            children = [(f"{self.name}_{i}", i, dtype.inner) for i in range(dtype.size)]
        else:
            return [self]
        return [
            leaf
            for name, step, inner in children
            for leaf in replace(self, name=name, dtype=inner, path=(*self.path, step)).fields()  # type: ignore[arg-type]
        ]


class Checked(pl.Expr):
    """An expression that needs more of its columns' dtypes than Polars would ask."""

    check: Callable[[Schema], None]


class Reader:
    """Finds inputs in a frame, taking each struct or array apart only once."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame
        self._parts: dict[tuple[str | int, ...], pl.DataFrame] = {}

    def __call__(self, source: Input) -> pl.Series:
        series = self.frame.get_column(source.column)
        for depth, step in enumerate(source.path):
            key = (source.column, *source.path[:depth])
            if key not in self._parts:
                if isinstance(series.dtype, pl.Array):
                    series = series.arr.to_struct([str(i) for i in range(series.dtype.size)])
                self._parts[key] = series.struct.unnest()
            series = self._parts[key].get_column(str(step))
        return series


class Catalog:
    """Turns arguments into inputs, and remembers the expressions that must be computed for them."""

    def __init__(self, describe: Callable[[Column, str], Schema], prefix: str = "__regr_") -> None:
        self.describe, self._prefix = describe, prefix
        self.computed: dict[str, pl.Expr] = {}
        self.reaches: dict[str, Reach] = {}
        self.mentioned: set[str] = set()
        self._slots: dict[int, str] = {}

    def resolve(self, column: Column, argument: str, hidden: Collection[str] = ()) -> list[Input]:
        """The inputs of one name or expression. A selector does not pick up `hidden`."""
        if isinstance(column, str):
            return self.named([column], argument)
        outputs = self.describe(column, argument)
        selected = selected_by(column, self.describe, argument)
        is_selected = bool(selected) and column.meta.has_multiple_outputs()
        if selected == tuple(outputs) and (len(selected) > 1 or column.meta.is_column_selection()):
            # Each output stands for its own column, and is found by that name in any frame.
            outputs, selected = {name: outputs[name] for name in selected if name not in hidden}, ()
        elif leaked := [name for name in selected if name in hidden]:
            raise ValueError(
                f"`{argument}`: {column} would also use {leaked[0]!r}, which has another role, "
                "such as the target or a key; take it from the selector with "
                f"`- cs.by_name({leaked[0]!r})`"
            )
        if not outputs:
            raise ValueError(f"`{argument}`: {column} selects no column that can be used")
        self.mentioned.update(column.meta.root_names())
        if column.meta.is_column_selection():
            self.mentioned.update(outputs)
            return [Input(name, dtype, name, argument) for name, dtype in outputs.items()]
        several = is_selected or len(outputs) > 1
        whole = pl.struct(column) if several else column
        slot, zones = self._enter(column, whole, reach_in(whole, self.describe))
        return [
            Input(name, dtype, slot, argument, (name,) * several, selected, zones)
            for name, dtype in outputs.items()
        ]

    def resolve_all(
        self, columns: Sequence[pl.Expr], argument: str, hidden: Collection[str]
    ) -> list[Input]:
        """The same for many expressions, which are mostly row-wise functions of named columns."""
        known = _planned_together(columns, self.describe) if len(columns) > _FEW else {}
        inputs = []
        for column in columns:
            if id(column) in known:
                dtype, reach = known[id(column)]
                self.mentioned.update(reach.columns)
                slot, zones = self._enter(column, column, reach)
                inputs.append(Input(column.meta.output_name(), dtype, slot, argument, zones=zones))
            else:
                inputs += self.resolve(column, argument, hidden)
        return inputs

    def _enter(self, given: pl.Expr, computed: pl.Expr, reach: Reach) -> tuple[str, Zones]:
        slot = self._slots.setdefault(id(given), f"{self._prefix}{len(self._slots)}")
        self.computed[slot], self.reaches[slot] = computed, reach
        times = ((n, d) for n, d in reach.columns.items() if isinstance(d, pl.Datetime))
        return slot, tuple((name, dtype.time_zone or "") for name, dtype in times)

    def named(self, names: Sequence[str], argument: str) -> list[Input]:
        self.mentioned.update(names)
        return [Input(name, self.describe(name, argument)[name], name, argument) for name in names]

    def resolve_one(self, column: Column, argument: str) -> Input:
        found = self.resolve(column, argument)
        if len(found) != 1:
            raise ValueError(f"`{argument}` must be one column, but {column} gives {len(found)}")
        return found[0]


def reach_in(expression: pl.Expr, describe: Callable[[Column, str], Schema]) -> Reach:
    def find() -> Reach:
        return reach_of(expression, lambda selection: describe(selection, "features"))

    if (names := _named_in(expression)) is None:
        return find()
    own = tuple(item for name in names for item in describe(name, "features").items())
    rowwise = remembered(expression, ("reach", own), lambda: isinstance(find(), Row))
    return Row(dict(own)) if rowwise else find()


def is_rowwise(expression: pl.Expr, schema: Schema) -> bool:
    """Whether each row's value depends on that row alone."""
    return isinstance(reach_in(expression, describe_in(schema)), Row)


def selected_by(
    expression: pl.Expr, describe: Callable[[Column, str], Schema], argument: str
) -> tuple[str, ...]:
    """The columns that the expression's selectors match."""
    if _named_in(expression) is not None:
        return ()
    matched = (name for each in selectors_in(expression) for name in describe(each, argument))
    return tuple(dict.fromkeys(matched))


def exact(name: str) -> pl.Expr:
    """The column of this very name; `pl.col` would read `*` and `^...$` as patterns."""
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return cs.by_name(name).as_expr() if is_pattern else pl.col(name)


def schema_of(frame: pl.DataFrame | pl.LazyFrame) -> Schema:
    """A `pl.Schema` checks every dtype, which a wide frame notices."""
    if isinstance(frame, pl.LazyFrame):
        return frame.collect_schema()
    return dict(zip(frame.columns, frame.dtypes, strict=True))


def describe_in(schema: Schema) -> Callable[[Column, str], Schema]:
    """A function giving the names and dtypes that an argument has in a frame of this schema."""

    def describe(column: Column, argument: str) -> Schema:
        if isinstance(column, str):
            if column not in schema:
                require_columns([column], schema, argument)
            return {column: schema[column]}
        if column.meta.is_column():
            return describe(column.meta.output_name(), argument)
        if isinstance(column, Checked):
            column.check(schema)
        # Planning takes time for every column of the frame, so it is given only those it needs.
        if (names := _named_in(column)) is not None:
            with suppress(KeyError, pl.exceptions.ColumnNotFoundError):
                own = tuple((name, schema[name]) for name in names)
                return remembered(column, own, lambda: _planned(column, dict(own)))
        try:
            return _planned(column, schema)
        except pl.exceptions.ColumnNotFoundError:
            require_columns(column.meta.root_names(), schema, argument)
            raise

    return describe


def _planned(expression: pl.Expr, schema: Schema) -> Schema:
    return dict(pl.LazyFrame(schema=schema).select(expression).collect_schema())


def _planned_together(
    expressions: Sequence[pl.Expr], describe: Callable[[Column, str], Schema]
) -> dict[int, tuple[Any, Row]]:
    """Dtypes and reaches by `id`, if all are row-wise. Polars plans one struct far sooner."""
    own = [e for e in expressions if type(e) is pl.Expr and not e.meta.is_column_selection()]
    with suppress(pl.exceptions.PolarsError):  # the one at fault will say so by itself
        read = [
            (e, Row({n: describe(n, "")[n] for n in names})) for e in own if (names := _named_in(e))
        ]
        schema = {name: dtype for _, reach in read for name, dtype in reach.columns.items()}
        fields = [expression.alias(str(i)) for i, (expression, _) in enumerate(read)]
        if fields and pl.Object not in schema.values() and is_rowwise_in(pl.struct(fields), schema):
            # A frame is made a column at a time, and a struct at once.
            empty = pl.LazyFrame().select(own=pl.lit(None, pl.Struct(schema))).unnest("own")
            dtypes = empty.select(fields).collect_schema().dtypes()
            return {id(e): (dtype, reach) for (e, reach), dtype in zip(read, dtypes, strict=True)}
    return {}


def _named_in(expression: pl.Expr) -> tuple[str, ...] | None:
    """The columns that it reads, if it names each of them."""

    def find() -> tuple[str, ...] | None:
        parts = [part.meta for part in selections_in(expression)]
        is_plain = all(part.is_column() for part in parts)
        return tuple(dict.fromkeys(part.output_name() for part in parts)) if is_plain else None

    meta = expression.meta  # its names come in another order, and leave out selectors
    if not meta.has_multiple_outputs() and len(names := meta.root_names()) == 1:
        return tuple(names)
    return remembered(expression, "names", find)


def closest(name: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    folded = {each.strip().casefold(): each for each in known}
    close = get_close_matches(name.strip().casefold(), folded, n=1, cutoff=0.6)
    return folded[close[0]] if close else None


def require_columns(names: Iterable[str], schema: Schema, argument: str | None) -> None:
    """Without an `argument`, the names are those in a formula."""
    for name in names:
        if name not in schema:
            where = f" in `{argument}`" if argument else ""
            raise pl.exceptions.ColumnNotFoundError(
                f"column {name!r}{where} is not in the data; {_hint(name, schema, argument)}"
            )


def _hint(name: str, schema: Schema, argument: str | None) -> str:
    shown = ", ".join(map(repr, list(schema)[:12])) + (", ..." if len(schema) > 12 else "")
    parts = {part.strip() for part in re.split(r"[~+*:,()]", name)}
    is_formula = " ~ " in name or " + " in name or (len(parts) > 1 and parts & schema.keys())
    if is_formula and argument in ("target", "features"):
        return (
            "a formula stands for both the target and the features, as in `ols('y ~ a + log(b)')`, "
            "and on an expression starts with `~`"
        )
    if len(schema) == 1 and (marks := [mark for mark in ";\t|" if mark in next(iter(schema))]):
        return f"it has one column, {shown}: read the file with `separator={marks[0]!r}`"
    if (close := closest(name, schema)) is not None:
        return f"did you mean {close!r}?"
    if (
        len(schema) == 1
        or "" in schema
        or any(known.startswith("_duplicated_") for known in schema)
    ):
        return f"the columns are {shown}; if the file has a title, read it with `skip_rows=`"
    return f"the columns are {shown}"
