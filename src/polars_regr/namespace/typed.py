"""The namespace of a frame or an expression, with its type."""

from typing import overload

import polars as pl

from polars_regr.namespace.expressions import ExprNamespace
from polars_regr.namespace.frames import DataFrameNamespace, LazyFrameNamespace


@overload
def on(subject: pl.DataFrame) -> DataFrameNamespace: ...
@overload
def on(subject: pl.LazyFrame) -> LazyFrameNamespace: ...
@overload
def on(subject: pl.Expr) -> ExprNamespace: ...
def on(subject: object) -> DataFrameNamespace | LazyFrameNamespace | ExprNamespace:
    """`subject.regr`, in a form that type checkers and editors can see."""
    if isinstance(subject, pl.DataFrame):
        return DataFrameNamespace(subject)
    if isinstance(subject, pl.LazyFrame):
        return LazyFrameNamespace(subject)
    if isinstance(subject, pl.Expr):
        return ExprNamespace(subject)
    raise TypeError(f"regr.on takes a Polars DataFrame, LazyFrame or Expr, not {type(subject)}")
