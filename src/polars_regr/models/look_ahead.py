"""Refusing the features, targets and weights through which a window would see later rows."""

import re
from collections.abc import Collection

import polars as pl

from polars_regr.columns.expressions import PLACEHOLDER, has_bare_aggregate, is_windowed
from polars_regr.engine.layout import Layout
from polars_regr.features.basis import Basis, Composite
from polars_regr.features.categorical import Categorical
from polars_regr.features.spline import Spline

_RANKING = r"\.(rank|qcut|bin_quantiles|bin_ranks)\([^()]*\)$"


def refuse_look_ahead(layout: Layout, model: str) -> None:
    _refuse_learning(layout.design, model)
    keys = [str(pl.col(key.column)) for key in layout.by]
    weights = () if layout.weights is None else (layout.weights,)
    for source in (*layout.targets, *layout.design.inputs, *weights):
        if (expression := layout.computed.get(source.column)) is None:
            continue
        if PLACEHOLDER in str(expression):
            raise ValueError(
                f"{source} holds a basis or model inside an expression, which could let {model} "
                "look ahead; pass the basis by itself, or compute the column before fitting"
            )
        if has_bare_aggregate(expression) or _reads_whole_group(expression, keys):
            raise ValueError(
                f"{source} is {expression}, whose aggregate or rank is taken over all rows, which "
                f"lets {model} look ahead; use a rolling or cumulative one, or compute the column "
                "before fitting"
            )


def _reads_whole_group(expression: pl.Expr, keys: Collection[str]) -> bool:
    """Whether it ranks a column, or aggregates one `.over` nothing but the fit's own `keys`.

    Other partitions may well be safe, such as the rows of one date.
    """
    children = expression.meta.pop()
    if is_windowed(expression):
        *partition, inner = children
        aggregates = has_bare_aggregate(inner) and ".first" not in str(inner)
        own = all(str(key) in keys for key in partition)
        return own and (aggregates or _reads_whole_group(inner, keys))
    if re.search(_RANKING, str(expression)) and expression.meta.root_names():
        return True
    return any(_reads_whole_group(child, keys) for child in children)


def _refuse_learning(basis: Basis, model: str) -> None:
    if isinstance(basis, Composite):
        for part in basis.parts:
            _refuse_learning(part, model)
    elif basis.learns:
        source = basis.inputs[0]
        if isinstance(basis, Categorical):
            what = "levels"
            way_out = "cast it to `pl.Enum`, or give `regr.categorical` its `levels=`"
        elif isinstance(basis, Spline):
            what, way_out = "knots", "give `regr.spline` its `knots=`"
        else:
            what = "range or scale"
            way_out = "use the column as it is, `regr.poly`, or a spline with `knots=`"
        raise ValueError(
            f"the {what} of {source} would be learned from all rows, which lets {model} "
            f"look ahead; {way_out}"
        )
