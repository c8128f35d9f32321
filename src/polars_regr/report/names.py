"""What prints and charts call a column, which shows what was done to it."""

from collections.abc import Container
from dataclasses import replace

import polars as pl

from polars_regr.compat import operands
from polars_regr.design.basis import Basis, Composite, Number, OfColumn
from polars_regr.design.fingerprints import Absent
from polars_regr.design.layout import Layout
from polars_regr.design.scale import Scale
from polars_regr.frame.inputs import Input

_FUNCTIONS = ("log", "log10", "log1p", "exp", "sqrt", "abs")
_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "^": "pow", ">": "gt", "<": "lt"}
_DEEPEST = 4


def title(layout: Layout, source: Input) -> str:
    """Its name; but an expression that kept the name of its column is spelt out."""
    expression = layout.computed.get(source.column)
    if isinstance(expression, Absent):
        return expression.fingerprint.text
    if expression is None or source.path or source.name not in expression.meta.root_names():
        return source.name
    return _spelt(expression.meta.undo_aliases())


def term_titles(layout: Layout, wanted: Container[int]) -> list[str]:
    """The coefficients' names, with titles at the `wanted` positions."""
    design = layout.design
    names = design.coefficient_names
    for part, _, terms in design.spans:
        if (place := design.intercept + terms.start) in wanted:
            names[place : place + len(part.terms)] = _titled(layout, part).terms
    return names


def _titled(layout: Layout, basis: Basis, *, inner: bool = False) -> Basis:
    """The basis with its columns named by their titles."""
    if isinstance(basis, Composite):
        return replace(basis, parts=tuple(_titled(layout, p, inner=True) for p in basis.parts))
    assert isinstance(basis, OfColumn)
    name = title(layout, basis.source)
    if isinstance(basis, Scale):
        name = f"scale({name})"
    elif " " in name and name != basis.source.name and (inner or not isinstance(basis, Number)):
        name = f"({name})"
    return replace(basis, source=replace(basis.source, name=name))


def _spelt(expression: pl.Expr, depth: int = 0, *, inner: bool = False) -> str:
    """As a formula would have it, if it is that simple, and otherwise as Polars does."""
    meta = expression.meta
    if meta.is_column():
        return meta.output_name()
    if meta.is_literal() and len(value := pl.select(expression).to_series()) == 1:
        return str(value[0])
    parts = operands(expression) if depth < _DEEPEST else []
    if parts and meta.eq(parts[0].cast(pl.Float64)):
        return _spelt(parts[0], depth + 1, inner=inner)
    for name in _FUNCTIONS if parts else ():
        if meta.eq(getattr(parts[0], name)()):
            return f"{name}({_spelt(parts[0], depth + 1)})"
    for sign, name in _OPERATORS.items() if len(parts) == 2 else ():
        if meta.eq(getattr(parts[0], name)(parts[1])):
            text = f" {sign} ".join(_spelt(part, depth + 1, inner=True) for part in parts)
            return f"({text})" if inner else text
    return str(expression)
