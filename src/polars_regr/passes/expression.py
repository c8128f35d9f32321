"""Running on many groups at once inside a Polars expression."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_regr.compat import as_subclass, with_dtypes
from polars_regr.design.layout import Layout, Request
from polars_regr.design.recipe import leaves
from polars_regr.frame.inputs import Catalog, Column, Schema, exact
from polars_regr.frame.numbers import to_lists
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

    def expression(keys: Sequence[Column]) -> pl.Expr:
        def plan(catalog: Catalog) -> pl.Expr:
            for key in keys:
                catalog.resolve(key, "by")
            layout = request.resolve(catalog)
            return build(layout, Operands.of(layout.columns(layout.inputs)))

        return when_typed([*request.columns(), *keys], plan)

    features = [feature for feature in leaves(request.features) if not isinstance(feature, str)]
    if any(feature.meta.has_multiple_outputs() for feature in features):
        return _Selecting.of(expression)
    return expression(())


class _Selecting(pl.Expr):
    """A model of a selector. Polars hides the keys of `agg` from it, but not those of `over`."""

    _without: Callable[[Sequence[Column]], pl.Expr]

    @classmethod
    def of(cls, without: Callable[[Sequence[Column]], pl.Expr]) -> "_Selecting":
        return as_subclass(cls, without(()), _without=without)

    def alias(self, name: str) -> pl.Expr:
        return _Selecting.of(lambda keys: self._without(keys).alias(name))

    def over(self, partition_by: Any = None, *more_exprs: Any, **options: Any) -> pl.Expr:
        given = [*(partition_by if isinstance(partition_by, list | tuple) else [partition_by])]
        keys = [key for key in (*given, *more_exprs) if isinstance(key, str | pl.Expr)]
        return self._without(keys).over(partition_by, *more_exprs, **options)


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
    """The columns that a function of some inputs is called with."""

    names: list[str]
    expressions: list[pl.Expr]
    plain: bool

    @classmethod
    def of(cls, columns: Mapping[str, pl.Expr]) -> "Operands":
        plain = all(expression.meta.is_column() for expression in columns.values())
        return cls(list(columns), list(columns.values()), plain)

    def per_row(self, function: Callable[[Batch], pl.Series], dtype: pl.DataType) -> pl.Expr:
        """`function` of any rows, without regard to groups."""

        def call(columns: Sequence[pl.Series]) -> pl.Series:
            return function(Batch(self._frame(columns), ()))

        return pl.map_batches(self._aligned(), call, dtype, is_elementwise=True)

    def per_group(self, function: Callable[[Batch], pl.Series], dtype: pl.DataType) -> pl.Expr:
        """`function` gives one value for each group of its batch."""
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
            return function(Batch.of_runs(self._frame(flat), sizes), sizes)

        imploded = [expression.implode() for expression in self._aligned()]
        return pl.map_batches(imploded, call, dtype, is_elementwise=True)

    def _aligned(self) -> list[pl.Expr]:
        """The expressions, with literals and aggregates repeated to the length of the rest."""
        if self.plain:
            return self.expressions
        return [pl.struct([e.alias(str(i)) for i, e in enumerate(self.expressions)])]

    def _frame(self, columns: Sequence[pl.Series]) -> pl.DataFrame:
        if not self.plain:
            columns = columns[0].struct.unnest().get_columns()
        return pl.DataFrame(dict(zip(self.names, columns, strict=True)))
