"""Working out an expression's reach. A step that is not known here reads all the rows."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any, TypeAlias

import polars as pl
import polars.selectors as cs

from polars_regr.columns.expressions import (
    from_plan,
    operands,
    plan_of,
    selections_in,
    selectors_in,
    variant,
    with_part,
)
from polars_regr.columns.reach import Each, Filled, Reach, Row, Span, Within

Expand: TypeAlias = Callable[[pl.Expr], Mapping[str, pl.DataType]]

_CUMULATIVE = {"CumSum", "CumProd", "CumMin", "CumMax", "CumCount"}
_RECURSIVE = {"EwmMean", "EwmSum", "EwmStd", "EwmVar", "EwmMeanBy", "EwmSumBy", "RLEID"}
_UNANSWERED = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def reach_of(expression: pl.Expr, expand: Expand) -> Reach:
    """`expand` gives the columns that a name or a selector stands for."""
    schema = {n: d for part in selections_in(expression) for n, d in expand(part).items()}
    if _is_rowwise(expression, schema):
        return Row(schema)
    # A plan that cannot be had, as of a function that cannot be pickled, shows nothing safe.
    with suppress(*_UNANSWERED, LookupError):
        if selectors := selectors_in(expression):  # a position counts columns that `schema` lacks
            plan = plan_of(expression)
            for each in selectors:
                plan = with_part(plan, plan_of(each), plan_of(cs.by_name(*expand(each)).as_expr()))
            if _is_rowwise(expression := from_plan(plan), schema):
                return Row(schema)
        if (reach := _of_last_step(expression, schema, expand)) is not None:
            return reach
    return Span([Row(schema)], -inf, inf)


def _is_rowwise(expression: pl.Expr, schema: Mapping[str, pl.DataType]) -> bool:
    meta = (pl.struct(expression) if expression.meta.has_multiple_outputs() else expression).meta
    with suppress(*_UNANSWERED):
        return meta.is_row_separable(schema=schema) and (
            meta.is_length_preserving(schema=schema) or meta.is_scalar(schema=schema)
        )
    return False


def _of_last_step(
    expression: pl.Expr, schema: Mapping[str, pl.DataType], expand: Expand
) -> Reach | None:
    plan, given = plan_of(expression), operands(expression)
    kind, body = variant(plan)
    if kind == "Eval":  # its other operand is about elements, not rows
        given = given[:1]
    parts = [reach_of(operand, expand) for operand in given]
    if kind == "Over" and body["mapping"] == "GroupsToRows":
        around = partial(_with_function, plan)
        return Within(parts, around, ordered=body["order_by"] is not None, in_time=False)
    if kind == "Rolling":
        return Within(parts, partial(_rolling_maximum, plan), ordered=True, in_time=True)
    if kind == "Eval" and variant(body["variant"])[0] == "Cumulative":
        return Span(parts, 0, inf)
    if kind == "Agg" and variant(body)[0] == "First":
        return Span(parts, inf, inf)
    if kind == "Literal" and variant(body)[0] == "Series":  # a value for each position
        return Span(parts, 0, inf)
    if kind == "Function" and (reach := _of_function(plan, given, parts)) is not None:
        return reach
    if given and _is_elementwise(plan, given, parts, schema):
        return _each(parts)
    return Span([Row({}), *parts], -inf, inf)


def _of_function(plan: Any, given: list[pl.Expr], parts: list[Reach]) -> Reach | None:
    name, options = variant(plan["Function"]["function"])
    detail = variant(options)[0]
    if name in ("Shift", "ShiftAndFill", "Diff", "PctChange") and options != "Drop":
        if not isinstance(parts[1], Row) or parts[1].columns:
            return None
        count = pl.select(given[1]).item() or 0
        own_row = parts[:1] if name in ("Diff", "PctChange") else []
        return Each([Span(parts[:1], count, count), *own_row, *parts[2:]])
    if name == "RollingExpr":
        size, centred = options["options"]["window_size"], options["options"]["center"]
        ahead = (size - 1) // 2 if centred else 0
        return Span(parts, -ahead, size - 1 - ahead)
    if name == "RollingExprBy":
        return Within(parts, partial(_rolling_maximum_by, plan), ordered=True, in_time=True)
    if name in _CUMULATIVE:
        return Span(parts, -inf, 0) if options["reverse"] else Span(parts, 0, inf)
    if name in _RECURSIVE or detail == "IsFirstDistinct":
        return Span(parts, 0, inf)
    if name == "FillNullWithStrategy" and detail == "Forward":
        several = given[0].meta.has_multiple_outputs()
        value = pl.when(pl.all_horizontal(given[0].is_not_null())).then(0) if several else given[0]
        return Filled(parts, 0, inf, value)
    if detail == "IntRange" and isinstance(parts[0], Row):  # its end only sets the length
        return Span(parts[:1], 0, inf)
    if name in ("Repeat", "SetSortedFlag"):
        return parts[0]
    if detail == "Strptime":  # the first row may pick the format, but no text fits two of them
        return _each(parts)
    return None


def _each(parts: list[Reach]) -> Reach:
    each = Each(parts)
    return Row(each.columns) if all(isinstance(part, Row) for part in parts) else each


def _is_elementwise(
    plan: Any, given: list[pl.Expr], parts: list[Reach], schema: Mapping[str, pl.DataType]
) -> bool:
    """Whether Polars finds the last step row-wise, once its operands are plain columns."""
    empty, known = pl.LazyFrame(schema=schema), dict(schema)
    for i, (operand, part) in enumerate(zip(given, parts, strict=True)):
        if not (isinstance(part, Row) and _is_rowwise(operand, schema)):
            known[name := f"__regr_operand_{i}"] = (
                empty.select(operand).collect_schema().dtypes()[0]
            )
            plan = with_part(plan, plan_of(operand), plan_of(pl.col(name)))
    return _is_rowwise(from_plan(plan), known)


def _with_function(plan: Any, operand: Any) -> Any:
    kind, body = variant(plan)
    return {kind: {**body, "function": operand}}


def _rolling_maximum(plan: Any, operand: Any) -> Any:
    return _with_function(plan, plan_of(from_plan(operand).max()))


def _rolling_maximum_by(plan: Any, operand: Any) -> Any:
    body = plan["Function"]
    options = {**body["function"]["RollingExprBy"]["options"], "min_samples": 1, "fn_params": None}
    function = {"RollingExprBy": {"function_by": "MaxBy", "options": options}}
    return {"Function": {"input": [operand, *body["input"][1:]], "function": function}}
