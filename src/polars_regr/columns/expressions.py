"""What can be told about an expression without evaluating it."""

import re
from collections.abc import Mapping

import polars as pl

# A field that this package's own expressions put in their plan.
PLACEHOLDER = "__regr_none"

_AGGREGATES = "mean|median|min|max|sum|std|var|first|last|quantile|count|len|n_unique|product"
_SEQUENTIAL = (
    r"\.(shift\w*|diff|pct_change|cum_\w+|interpolate|fill_null_with_strategy"
    r"|(rolling|ewm)_\w+(?<!_by))\("
)


def is_rowwise(expression: pl.Expr, schema: Mapping[str, pl.DataType]) -> bool:
    """Whether each row's value depends on that row alone."""
    if expression.meta.is_literal(allow_aliasing=True) and _is_scalar(expression):
        return True
    meta = expression.meta
    return meta.is_row_separable(schema=schema) and meta.is_length_preserving(schema=schema)


def learns_from_data(expression: pl.Expr, schema: Mapping[str, pl.DataType]) -> bool:
    """Whether the expression holds a bare aggregate, or a basis or model that it would fit anew."""
    if PLACEHOLDER in str(expression):
        return not is_rowwise(expression, schema)
    return has_bare_aggregate(expression)


def is_windowed(expression: pl.Expr) -> bool:
    """Whether the expression's last step is `.over` or `.rolling`."""
    text, children = str(expression), expression.meta.pop()
    return any(text.startswith((f"{child}.over(", f"{child}.rolling(")) for child in children)


def has_bare_aggregate(expression: pl.Expr) -> bool:
    """Whether the expression reduces a whole column, as `x - x.mean()` does, outside a window."""
    text, children = str(expression), expression.meta.pop()
    if is_windowed(expression):
        return False
    if _is_scalar(expression):
        return bool(expression.meta.root_names()) or "len()" in text or "cs." in text
    if text.endswith(".fill_null_with_strategy()") and "python_udf" not in text:
        plan = expression.meta.serialize(format="json")  # the text leaves the strategy out
        if re.search(r'"FillNullWithStrategy":"(Mean|Min|Max)"', plan):
            return True
    return any(map(has_bare_aggregate, children))


def follows_row_order(expression: pl.Expr) -> bool:
    """Whether the expression reads neighbouring rows, in whatever order the frame has them."""
    text = str(expression)
    return bool(re.search(_SEQUENTIAL, text)) and "order_by" not in text


def selectors_in(expression: pl.Expr) -> list[pl.Expr]:
    """The parts of the expression whose columns depend on the frame."""
    text = str(expression)
    if expression.meta.is_column() or "cs." not in text or PLACEHOLDER in text:
        return []
    if expression.meta.is_column_selection():
        lists_names = text.startswith("cs.by_name(") and text.count("cs.") == 1
        return [] if lists_names else [expression]
    return [found for child in expression.meta.pop() for found in selectors_in(child)]


def _is_scalar(expression: pl.Expr) -> bool:
    if expression.meta.has_multiple_outputs():  # Polars cannot say without a schema
        return bool(re.search(rf"(?<!list|.arr|.str)\.({_AGGREGATES})\([^()]*\)$", str(expression)))
    try:
        return expression.meta.is_scalar()
    except pl.exceptions.PolarsError:
        return False
