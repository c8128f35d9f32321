"""Working out an expression's reach. A step that is not known here reads all the rows."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from math import inf
from typing import Any, TypeAlias

import polars as pl
import polars.selectors as cs

from polars_regr.compat import from_plan, last_step, operands, plan_of, selects_by_name, with_part
from polars_regr.frame.reach import Each, Filled, Over, Reach, Row, Span

Expand: TypeAlias = Callable[[pl.Expr], Mapping[str, pl.DataType]]

# A field that this package's own expressions put in their plan.
PLACEHOLDER = "__regr_none"
_UNANSWERED = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def reach_of(expression: pl.Expr, expand: Expand) -> Reach:
    """`expand` gives the columns that a name or a selector stands for."""
    schema = {n: d for part in selections_in(expression) for n, d in expand(part).items()}
    if is_rowwise_in(expression, schema):
        return Row(schema)
    # A plan that cannot be had, as of a function that cannot be pickled, shows nothing safe.
    with suppress(*_UNANSWERED, LookupError):
        if selectors := selectors_in(expression):  # a position counts columns that `schema` lacks
            plan = plan_of(expression)
            for each in selectors:
                plan = with_part(plan, plan_of(each), plan_of(cs.by_name(*expand(each)).as_expr()))
            if is_rowwise_in(expression := from_plan(plan), schema):
                return Row(schema)
        if (reach := _of_last_step(expression, schema, expand)) is not None:
            return reach
    return Span([Row(schema)], -inf, inf)


def is_rowwise_in(expression: pl.Expr, schema: Mapping[str, pl.DataType]) -> bool:
    meta = (pl.struct(expression) if expression.meta.has_multiple_outputs() else expression).meta
    with suppress(*_UNANSWERED):
        return meta.is_row_separable(schema=schema) and (
            meta.is_length_preserving(schema=schema) or meta.is_scalar(schema=schema)
        )
    return False


def _of_last_step(
    expression: pl.Expr, schema: Mapping[str, pl.DataType], expand: Expand
) -> Reach | None:
    step = last_step(plan := plan_of(expression))
    given = operands(expression)[: step.n_operands]
    parts = [reach_of(operand, expand) for operand in given]
    match step.kind:
        case "partition" | "period":
            return Over(parts, step.around, step.ordered, in_time=step.kind == "period")
        case "span":
            return Span(parts, step.nearest, step.farthest)
        case "shift" | "change" if isinstance(parts[1], Row) and not parts[1].columns:
            count, own_row = pl.select(given[1]).item() or 0, parts[: step.kind == "change"]
            return Each([Span(parts[:1], count, count), *own_row, *parts[2:]])
        case "fill" if given[0].meta.has_multiple_outputs():
            return Filled(parts, 0, inf, pl.when(pl.all_horizontal(given[0].is_not_null())).then(0))
        case "fill":
            return Filled(parts, 0, inf, given[0])
        case "index" if isinstance(parts[0], Row):  # its end only sets the length
            return Span(parts[:1], 0, inf)
        case "same":
            return parts[0]
    if step.kind == "each" or (given and _is_elementwise(plan, given, parts, schema)):
        return _each(parts)
    return Span([Row({}), *parts], -inf, inf)


def _each(parts: list[Reach]) -> Reach:
    each = Each(parts)
    return Row(each.columns) if all(isinstance(part, Row) for part in parts) else each


def _is_elementwise(
    plan: Any, given: list[pl.Expr], parts: list[Reach], schema: Mapping[str, pl.DataType]
) -> bool:
    """Whether Polars finds the last step row-wise, once its operands are plain columns."""
    empty, known = pl.LazyFrame(schema=schema), dict(schema)
    for i, (operand, part) in enumerate(zip(given, parts, strict=True)):
        if not (isinstance(part, Row) and is_rowwise_in(operand, schema)):
            known[name := f"__regr_operand_{i}"] = (
                empty.select(operand).collect_schema().dtypes()[0]
            )
            plan = with_part(plan, plan_of(operand), plan_of(pl.col(name)))
    return is_rowwise_in(from_plan(plan), known)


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
        return [] if selects_by_name(expression) else [expression]
    parts = operands(expression)
    if any(map(_is_placeholder, parts)):
        return []
    return [found for part in parts for found in selectors_in(part)]


def _is_placeholder(part: pl.Expr) -> bool:
    return part.meta.is_literal(allow_aliasing=True) and part.meta.output_name() == PLACEHOLDER
