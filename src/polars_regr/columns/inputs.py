"""Arguments that name or compute columns, resolved against a schema."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import polars as pl
import polars.selectors as cs

Column: TypeAlias = str | pl.Expr
Schema: TypeAlias = Mapping[str, pl.DataType]

# A field that this package's own expressions put in their plan.
PLACEHOLDER = "__regr_none"


@dataclass(frozen=True)
class Input:
    """One column of values: `column` of the frame, then `path` into its structs and arrays.

    `name` is what the user calls it, and `argument` is where they passed it.
    """

    name: str
    dtype: pl.DataType
    column: str
    argument: str
    path: tuple[str | int, ...] = ()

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
        self._describe, self._prefix = describe, prefix
        self.computed: dict[str, pl.Expr] = {}
        self.mentioned: set[str] = set()
        self._slots: dict[int, str] = {}

    def resolve(self, column: Column, argument: str, hidden: Collection[str] = ()) -> list[Input]:
        """The inputs of one name or expression. A selector does not pick up `hidden`."""
        outputs = dict(self._describe(column, argument))
        if isinstance(column, str):
            self.mentioned.add(column)
            return [Input(column, outputs[column], column, argument)]
        if column.meta.has_multiple_outputs() and not _lists_names(column):
            outputs = {name: dtype for name, dtype in outputs.items() if name not in hidden}
        if not outputs:
            raise ValueError(f"`{argument}`: {column} selects no column that can be used")
        self.mentioned.update(column.meta.root_names())
        if column.meta.is_column_selection():
            self.mentioned.update(outputs)
            return [Input(name, dtype, name, argument) for name, dtype in outputs.items()]
        slot = self._slots.setdefault(id(column), f"{self._prefix}{len(self._slots)}")
        if not column.meta.has_multiple_outputs():
            self.computed[slot] = column
            return [Input(name, dtype, slot, argument) for name, dtype in outputs.items()]
        self.computed[slot] = pl.struct(column)
        return [Input(name, dtype, slot, argument, (name,)) for name, dtype in outputs.items()]

    def resolve_one(self, column: Column, argument: str) -> Input:
        found = self.resolve(column, argument)
        if len(found) != 1:
            raise ValueError(f"`{argument}` must be one column, but {column} gives {len(found)}")
        return found[0]


def exact(name: str) -> pl.Expr:
    """The column of this very name; `pl.col` would read `*` and `^...$` as patterns."""
    is_pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return cs.by_name(name).as_expr() if is_pattern else pl.col(name)


def describe_in(schema: Schema) -> Callable[[Column, str], Schema]:
    """A function giving the names and dtypes that an argument has in a frame of this schema."""

    def describe(column: Column, argument: str) -> Schema:
        if isinstance(column, str):
            require_columns([column], schema, argument)
            return {column: schema[column]}
        if column.meta.is_column():
            return describe(column.meta.output_name(), argument)
        try:
            return pl.LazyFrame(schema=schema).select(column).collect_schema()
        except pl.exceptions.ColumnNotFoundError:
            require_columns(column.meta.root_names(), schema, argument)
            raise

    return describe


def require_columns(names: Iterable[str], schema: Schema, argument: str) -> None:
    for name in names:
        if name not in schema:
            from difflib import get_close_matches

            folded = {known.strip().casefold(): known for known in schema}
            close = get_close_matches(name.strip().casefold(), folded, n=1, cutoff=0.6)
            shown = ", ".join(map(repr, list(schema)[:12])) + (", ..." if len(schema) > 12 else "")
            hint = f"did you mean {folded[close[0]]!r}?" if close else f"the columns are {shown}"
            if len(schema) == 1 and (
                marks := [mark for mark in ";\t|" if mark in next(iter(schema))]
            ):
                hint = f"it has one column, {shown}: read the file with `separator={marks[0]!r}`"
            if " ~ " in name or " + " in name:
                hint = "formulas are not read, so pass the target and a list of features"
            raise pl.exceptions.ColumnNotFoundError(
                f"column {name!r} in `{argument}` is not in the data; {hint}"
            )


def is_rowwise(expression: pl.Expr, schema: Schema) -> bool:
    """Whether each row's value depends on that row alone."""
    if expression.meta.is_literal(allow_aliasing=True) and _is_scalar(expression):
        return True
    meta = expression.meta
    return meta.is_row_separable(schema=schema) and meta.is_length_preserving(schema=schema)


def learns_from_data(expression: pl.Expr, schema: Schema) -> bool:
    """Whether the expression holds a bare aggregate, or a basis or model that it would fit anew."""
    if PLACEHOLDER in str(expression):
        return not is_rowwise(expression, schema)
    return has_bare_aggregate(expression)


def has_bare_aggregate(expression: pl.Expr) -> bool:
    """Whether the expression reduces a whole column, as `x - x.mean()` does, outside `.over`."""
    children = expression.meta.pop()
    if any(str(expression).startswith(f"{child}.over(") for child in children):
        return False
    if _is_scalar(expression):
        text = str(expression)
        return bool(expression.meta.root_names()) or "len()" in text or "cs." in text
    return any(map(has_bare_aggregate, children))


def _is_scalar(expression: pl.Expr) -> bool:
    if expression.meta.has_multiple_outputs():  # Polars cannot say without a schema
        return str(expression).endswith(_AGGREGATES)
    try:
        return expression.meta.is_scalar()
    except pl.exceptions.PolarsError:
        return False


_AGGREGATES = tuple(f".{name}()" for name in ("mean", "median", "min", "max", "sum", "std", "var"))


def _lists_names(expression: pl.Expr) -> bool:
    """Whether this is `pl.col("a", "b")`, whose columns the user asked for one by one."""
    text = str(expression)
    return text.startswith("cs.by_name(") and text.count("cs.") == 1
