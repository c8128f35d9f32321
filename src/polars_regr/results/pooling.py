"""Fits of more rows, made from earlier fits without their rows."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Input
from polars_regr.columns.keys import comparable_type
from polars_regr.columns.numbers import scale_of
from polars_regr.engine import pooling
from polars_regr.engine.layout import Layout
from polars_regr.engine.partitioned import across_rows, refuse_across_rows
from polars_regr.engine.source import MemorySource, ScanSource
from polars_regr.features.categorical import Categorical
from polars_regr.models.base import Model
from polars_regr.results.fitted import Fitted
from polars_regr.results.frame_verbs import Data
from polars_regr.results.saving.expressions import Absent, Fingerprint


def require_factor_only(model: Model, what: str) -> None:
    if not model.needs_only_factor:
        raise TypeError(
            f"{what} does not apply to this {model.name} fit, which needs its rows again and not "
            "just their summary; fit it on all the rows"
        )


def updated(fitted: Fitted, rows: Data) -> Fitted:
    model, layout = fitted.plan.model, fitted.plan.layout
    refuse_across_rows(across_rows(layout, rows.collect_schema()), "`update`")
    source = (
        MemorySource.of(rows, layout)
        if isinstance(rows, pl.DataFrame)
        else ScanSource.of(rows, layout)
    )
    with np.errstate(all="ignore"):
        empty = layout.attach(pl.DataFrame(schema=rows.collect_schema()), layout.inputs)
        old = pooling.with_grown_enums([fit.training for fit in fitted.targets], empty)
        summarise = model.summariser(old[0].lens.layout)
        return Fitted.of(model, pooling.extended(old, source, summarise))


def merged(fits: Sequence[Fitted]) -> Fitted:
    for position, fitted in enumerate(fits):
        require_factor_only(fitted.plan.model, "`regr.merge`")
        _require_alike(fits[0], fitted, position)
    # The first layout is kept, so it should be one that has its expressions.
    fits = sorted(fits, key=lambda fitted: _count_absent(fitted.plan.layout))
    with np.errstate(all="ignore"):
        parts = [[replace(fit.training, made_nan={}) for fit in each.targets] for each in fits]
        return Fitted.of(fits[0].plan.model, pooling.merged(parts))


def _count_absent(layout: Layout) -> int:
    return sum(isinstance(expression, Absent) for expression in layout.computed.values())


def _require_alike(first: Fitted, other: Fitted, position: int) -> None:
    ours, theirs = first.plan, other.plan
    names = {"design": "features", "targets": "target", "several_targets": "target"}
    if type(ours.model) is not type(theirs.model):
        found = [f"the model, {theirs.model.name} and not {ours.model.name}"]
    else:
        found = [
            "an expression" if field == "computed" else f"`{names.get(field, field)}`"
            for part in ((ours.model, theirs.model), (ours.layout, theirs.layout))
            for field in (each.name for each in fields(part[0]) if each.compare)
            if not _alike(getattr(part[0], field), getattr(part[1], field))
        ]
    if found:
        raise ValueError(
            f"fits[{position}] differs from fits[0] in {found[0]}; only fits of the same model "
            "and columns can be merged"
        )


def _alike(left: Any, right: Any) -> bool:
    """Equality, except for levels read from the data and for dtypes that mean the same."""
    if isinstance(left, pl.Expr) and isinstance(right, pl.Expr):
        return Fingerprint.of(left).matches(Fingerprint.of(right))
    if type(left) is not type(right):
        return False
    if isinstance(left, Input):
        same = (left.name, left.column, left.path) == (right.name, right.column, right.path)
        if comparable_type(left.dtype, right.dtype) is not None:
            return same
        scales = scale_of(left.dtype), scale_of(right.dtype)
        return same and left.argument != "by" and scales[0] == scales[1] is not None
    if isinstance(left, Categorical) and not (left.fixed or right.fixed):
        comparable = comparable_type(left.source.dtype, right.source.dtype) is not None
        return comparable and _alike(left.source, right.source)
    if is_dataclass(left):
        return all(_alike(getattr(left, f.name), getattr(right, f.name)) for f in fields(left))
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(_alike(left[k], right[k]) for k in left)
    if isinstance(left, tuple | list):
        return len(left) == len(right) and all(map(_alike, left, right))
    if isinstance(left, pl.Series | np.ndarray):
        return list(left) == list(right)
    return bool(left == right)
