"""Derivatives of expressions. A step is recognised by building it again from its operands."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import polars as pl

from polars_regr.compat import operands
from polars_regr.frame.inputs import Schema, describe_in
from polars_regr.frame.reading import selections_in

_ONE = pl.lit(1.0, pl.Float64)


class NoDerivative(Exception):
    """An expression has a step whose derivative is not known."""


def _where(condition: pl.Expr) -> pl.Expr:
    return condition.fill_null(False).cast(pl.Float64)


def _beats(a: pl.Expr, b: pl.Expr, wins: pl.Expr) -> list[pl.Expr]:
    first = _where(wins | (b.is_null() & a.is_not_null()))
    return [first, 1 - first]


# Each step, and its derivatives by its operands.
_RULES: Sequence[tuple[Callable[..., pl.Expr], Callable[..., Sequence[Any]]]] = (
    (lambda a: -a, lambda a: [-1.0]),
    (lambda a: a.abs(), lambda a: [a.sign()]),
    (lambda a: a.exp(), lambda a: [a.exp()]),
    (lambda a: a.log1p(), lambda a: [1 / (1 + a)]),
    (lambda a: a.sqrt(), lambda a: [0.5 / a.sqrt()]),
    (lambda a: a.cbrt(), lambda a: [1 / (3 * a.cbrt() ** 2)]),
    (lambda a: a.sin(), lambda a: [a.cos()]),
    (lambda a: a.cos(), lambda a: [-a.sin()]),
    (lambda a: a.tanh(), lambda a: [1 / a.cosh() ** 2]),
    (lambda a: a.arctan(), lambda a: [1 / (1 + a * a)]),
    (lambda a: a.arcsinh(), lambda a: [1 / (1 + a * a).sqrt()]),
    (lambda a: a.cast(pl.Float64), lambda a: [1.0]),
    (lambda a: a.cast(pl.Float32), lambda a: [1.0]),
    (lambda a, b: a + b, lambda a, b: [1.0, 1.0]),
    (lambda a, b: a - b, lambda a, b: [1.0, -1.0]),
    (lambda a, b: a * b, lambda a, b: [b, a]),
    (lambda a, b: a / b, lambda a, b: [1 / b, -a / (b * b)]),
    (lambda a, b: a.pow(b), lambda a, b: [b * a.pow(b - 1), a.pow(b) * a.log()]),
    (lambda a, b: a.log(b), lambda a, b: [1 / (a * b.log()), -a.log(b) / (b * b.log())]),
    (lambda a, b: a.fill_null(b), lambda a, b: [_where(a.is_not_null()), _where(a.is_null())]),
    (lambda a, b: a.clip(b), lambda a, b: _beats(a, b, a >= b)),
    (lambda a, b: a.clip(None, b), lambda a, b: _beats(a, b, a <= b)),
    (lambda a, b: pl.max_horizontal(a, b), lambda a, b: _beats(a, b, a >= b)),
    (lambda a, b: pl.min_horizontal(a, b), lambda a, b: _beats(a, b, a <= b)),
    (
        lambda a, b, c: a.clip(b, c),
        lambda a, b, c: [1 - _where(a < b) - _where(a > c), _where(a < b), _where(a > c)],
    ),
    (
        lambda a, b, c: pl.when(c).then(a).otherwise(b),
        lambda a, b, c: [_where(c > 0), 1 - _where(c > 0), 0],
    ),
)


def derivative(expression: pl.Expr, name: str, schema: Schema) -> pl.Expr | None:
    """By a column, of an expression that reads only its own row. None where that is zero.

    A comparison or a label is flat between its jumps.
    """
    expression = expression.meta.undo_aliases()
    read = selections_in(expression)
    if all(part.meta.is_column() and part.meta.output_name() != name for part in read):
        return None
    if expression.meta.has_multiple_outputs():
        raise NoDerivative
    (dtype,) = describe_in(schema)(expression, "features").values()
    if not (dtype.is_numeric() or dtype.is_temporal() or dtype.is_nested()):
        return None
    if expression.meta.is_column() and dtype.is_numeric():
        return _ONE
    inner = [derivative(part, name, schema) for part in operands(expression)]
    if inner and all(rate is None for rate in inner):
        return None
    parts = [
        pl.when(outer.fill_null(0) != 0)
        .then(outer * rate)
        .otherwise(0.0)  # a branch not taken may be NaN
        for outer, rate in zip(_partials(expression), inner, strict=True)
        if rate is not None
    ]
    return reduce(add, parts)


def _partials(expression: pl.Expr) -> list[pl.Expr]:
    given = operands(expression)
    for step, partials in _RULES:
        if step.__code__.co_argcount == len(given) and expression.meta.eq(step(*given)):
            found = partials(*(part.cast(pl.Float64) for part in given))
            return [_ONE * each for each in found]
    raise NoDerivative
