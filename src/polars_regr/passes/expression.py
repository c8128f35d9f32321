"""Running on many groups at once inside a Polars expression."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_regr.compat import as_subclass, with_dtypes
from polars_regr.design.layout import Layout, Request
from polars_regr.frame.inputs import Catalog, Column, Input, Schema, exact
from polars_regr.frame.keys import group_rows, key_table
from polars_regr.frame.numbers import to_lists
from polars_regr.frame.reach import Row
from polars_regr.frame.reading import PLACEHOLDER, selections_in
from polars_regr.linalg.arrays import Array
from polars_regr.passes.batch import Batch


def when_typed(columns: Sequence[Column], plan: Callable[[Catalog], pl.Expr]) -> pl.Expr:
    """The expression that `plan` builds, once Polars knows what the columns expand to."""
    inner = [part for c in columns if not isinstance(c, str) for part in selections_in(c)]
    names = {part.meta.output_name() for part in inner if part.meta.is_column()}
    columns = [*columns, *sorted(names), *(part for part in inner if not part.meta.is_column())]
    filler = pl.lit(None).alias(PLACEHOLDER)  # a selector may match nothing
    structs = [pl.struct(exact(c) if isinstance(c, str) else c, filler) for c in columns]
    return with_dtypes(structs, partial(_plan, columns, plan))


def when_resolved(request: Request, build: Callable[[Layout, "Operands"], pl.Expr]) -> pl.Expr:
    """The expression that `build` makes of a request's layout, once the dtypes are known."""

    def expression(keys: Sequence[pl.Expr], over: bool) -> pl.Expr:
        def plan(catalog: Catalog) -> pl.Expr:
            by = [source for key in keys for source in catalog.resolve(key, "by")]
            layout = request.resolve(catalog)
            columns = layout.columns(layout.inputs)
            rowwise = all(isinstance(layout.reach(source), Row) for source in layout.inputs)
            if over and rowwise and all(key.dtype != pl.Object for key in by):
                columns |= {key.column: layout.expression(key.column) for key in by}
                return build(layout, Operands.of(columns, by))
            result = build(layout, Operands.of(columns))
            return result.over(keys) if over else result

        return when_typed([*request.columns(), *keys], plan)

    return _Groupable.of(expression)


class _Groupable(pl.Expr):
    """A model's result, which takes the keys of an `over` that follows it.

    It hides them from its selectors, as Polars does only in `agg`, and groups the rows itself,
    which is faster than having Polars make lists of them.
    """

    # Makes the expression with some keys hidden, and grouped by them if asked. Copies lack it.
    _make: Callable[[Sequence[pl.Expr], bool], pl.Expr] | None = None

    @classmethod
    def of(cls, make: Callable[[Sequence[pl.Expr], bool], pl.Expr]) -> "_Groupable":
        return as_subclass(cls, make((), False), _make=make)

    def alias(self, name: str) -> pl.Expr:
        if (make := self._make) is None:
            return super().alias(name)
        return as_subclass(_Groupable, super().alias(name), _make=lambda *a: make(*a).alias(name))

    def over(self, partition_by: Any = None, *more_exprs: Any, **options: Any) -> pl.Expr:
        if self._make is None:
            return super().over(partition_by, *more_exprs, **options)
        given = [*(partition_by if isinstance(partition_by, list | tuple) else [partition_by])]
        given = [pl.col(key) if isinstance(key, str) else key for key in (*given, *more_exprs)]
        keys = [key for key in given if isinstance(key, pl.Expr)]
        single = [key for key in keys if not key.meta.has_multiple_outputs()]
        if single and len(single) == len(given) and not options:
            return self._make(keys, True)
        return self._make(keys, False).over(partition_by, *more_exprs, **options)


def _plan(
    columns: Sequence[Column],
    plan: Callable[[Catalog], pl.Expr],
    typed: list[tuple[pl.Expr, pl.DataType]],
) -> pl.Expr:
    dtypes = [dtype for _, dtype in typed]
    known = {c if isinstance(c, str) else id(c): d for c, d in zip(columns, dtypes, strict=True)}

    def describe(column: Column, argument: str) -> Schema:
        if isinstance(column, str) or id(column) in known:
            dtype = known[column if isinstance(column, str) else id(column)]
        elif column.meta.is_column():
            dtype = known[column.meta.output_name()]
        else:  # a selector inside an expression is a new object each time that it is taken out
            pairs = zip(columns, dtypes, strict=True)
            dtype = next(d for c, d in pairs if not isinstance(c, str) and c.meta.eq(column))
        assert isinstance(dtype, pl.Struct)
        return {field.name: field.dtype for field in dtype.fields[:-1]}  # type: ignore[misc]

    return plan(Catalog(describe))


@dataclass(frozen=True, eq=False)
class Operands:
    """The columns that a function of some inputs is called with.

    With `keys`, each of Polars' groups is split further by those, and every row gets a value.
    """

    names: list[str]
    expressions: list[pl.Expr]
    plain: bool
    keys: Sequence[Input]

    @classmethod
    def of(cls, columns: Mapping[str, pl.Expr], keys: Sequence[Input] = ()) -> "Operands":
        plain = all(expression.meta.is_column() for expression in columns.values())
        return cls(list(columns), list(columns.values()), plain, keys)

    def per_row(self, function: Callable[[Batch], pl.Series], dtype: pl.DataType) -> pl.Expr:
        """`function` of any rows, without regard to groups."""

        def call(columns: Sequence[pl.Series]) -> pl.Series:
            return function(Batch(self._frame(columns), ()))

        return pl.map_batches(self._aligned(), call, dtype, is_elementwise=True)

    def per_group(self, function: Callable[[Batch], pl.Series], dtype: pl.DataType) -> pl.Expr:
        """`function` gives one value for each group of its batch."""
        if self.keys:
            return self.per_row_of_group(lambda b: function(b).gather(b.grouping[1].codes), dtype)
        return self._on_lists(lambda batch, _: function(batch), dtype).first()

    def per_row_of_group(
        self, function: Callable[[Batch], pl.Series], dtype: pl.DataType
    ) -> pl.Expr:
        """`function` gives one value for each row of its batch, which holds whole groups."""
        lists = self._on_lists(
            lambda batch, sizes: to_lists(function(batch), sizes), pl.List(dtype)
        )
        return lists.explode(empty_as_null=False)

    def _on_lists(
        self, function: Callable[[Batch, Array], pl.Series], dtype: pl.DataType
    ) -> pl.Expr:
        # An elementwise function of imploded columns is called with many groups at a time.
        def call(lists: Sequence[pl.Series]) -> pl.Series:
            if not len(lists[0]):
                return pl.Series(dtype=dtype)
            sizes = lists[0].list.len().fill_null(0).to_numpy().astype(np.int64)
            flat = [series.explode(empty_as_null=False, keep_nulls=False) for series in lists]
            return function(self._batch(self._frame(flat), sizes), sizes)

        imploded = [expression.implode() for expression in self._aligned()]
        return pl.map_batches(imploded, call, dtype, is_elementwise=True)

    def _batch(self, frame: pl.DataFrame, sizes: Array) -> Batch:
        batch = Batch.of_runs(frame, sizes)
        if self.keys and frame.height:
            outer = [pl.Series(batch.grouping[1].codes)] if len(sizes) > 1 else []
            table = key_table([*outer, *map(batch.read, self.keys)])
            keys, partition = group_rows(table, ordered=False)
            batch.grouping = pl.DataFrame(height=keys.height), partition
        return batch

    def _aligned(self) -> list[pl.Expr]:
        """The expressions, with literals and aggregates repeated to the length of the rest."""
        if self.plain:
            return self.expressions
        return [pl.struct([e.alias(str(i)) for i, e in enumerate(self.expressions)])]

    def _frame(self, columns: Sequence[pl.Series]) -> pl.DataFrame:
        if not self.plain:
            columns = columns[0].struct.unnest().get_columns()
        return pl.DataFrame(dict(zip(self.names, columns, strict=True)))
