"""The parts of an expression, as Polars plans them.

Polars promises nothing about the plan's JSON. A step that is not recognised in it must count as
the least safe kind.
"""

import io
import json
from collections.abc import Iterator
from typing import Any

import polars as pl

# A field that this package's own expressions put in their plan.
PLACEHOLDER = "__regr_none"


def plan_of(expression: pl.Expr) -> Any:
    return json.loads(expression.meta.serialize(format="json"))


def from_plan(plan: Any) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(plan)), format="json")


def with_part(plan: Any, old: Any, new: Any) -> Any:
    """The plan with `new` wherever it has `old`."""
    if plan == old:
        return new
    if isinstance(plan, dict):
        return {key: with_part(value, old, new) for key, value in plan.items()}
    is_data = not isinstance(plan, list) or (plan and isinstance(plan[0], int))
    return plan if is_data else [with_part(item, old, new) for item in plan]


def variant(node: Any) -> tuple[str, Any]:
    """The name and the contents of one of the plan's alternatives."""
    return next(iter(node.items())) if isinstance(node, dict) else (node, None)


def operands(expression: pl.Expr) -> list[pl.Expr]:
    """What the expression's last step works on, in the order of its arguments."""
    return expression.meta.pop()[::-1]


def selections_in(expression: pl.Expr) -> Iterator[pl.Expr]:
    """The parts of the expression that stand for columns: by name, or as selectors."""
    if expression.meta.is_column_selection():
        yield expression
    else:
        for part in operands(expression):
            yield from selections_in(part)


def selectors_in(expression: pl.Expr) -> list[pl.Expr]:
    """The parts whose columns depend on the frame. A basis or model looks after its own."""
    if expression.meta.is_column():
        return []
    if expression.meta.is_column_selection():
        return [] if variant(variant(plan_of(expression))[1])[0] == "ByName" else [expression]
    parts = operands(expression)
    if any(map(_is_placeholder, parts)):
        return []
    return [found for part in parts for found in selectors_in(part)]


def _is_placeholder(part: pl.Expr) -> bool:
    return part.meta.is_literal(allow_aliasing=True) and part.meta.output_name() == PLACEHOLDER
