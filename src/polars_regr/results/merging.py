"""Fits of more rows, made from earlier fits without their rows."""

from collections.abc import Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from polars_regr.design.categorical import Categorical
from polars_regr.design.fingerprints import Absent, Fingerprint
from polars_regr.design.fourier import Fourier
from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Input
from polars_regr.frame.keys import comparable_type
from polars_regr.frame.numbers import scale_of
from polars_regr.models.model import Model
from polars_regr.passes import pooling
from polars_regr.passes.partitioned import across_rows, refuse_parts
from polars_regr.passes.source import MemorySource, ScanSource, Source
from polars_regr.results.fitted import Fitted


def require_summary_only(model: Model, what: str) -> None:
    if not model.needs_only_summary:
        raise TypeError(
            f"{what} does not apply to this {model.name} fit, which needs its rows again and not "
            "just their summary; fit it on all the rows"
        )


def updated(fitted: Fitted, rows: pl.DataFrame | pl.LazyFrame) -> Fitted:
    model, layout = fitted.plan.model, fitted.plan.layout
    refuse_parts(across_rows(layout, rows.collect_schema()), "`update`")
    if isinstance(rows, pl.DataFrame):
        source: Source = MemorySource.of(rows, layout)
    else:
        source = ScanSource.of(rows, layout)
    with np.errstate(all="ignore"):
        empty = layout.attach(pl.DataFrame(schema=rows.collect_schema()), layout.inputs)
        old = pooling.with_grown_enums(fitted.targets, empty)
        summarise = model.summariser(old[0].layout)
        return Fitted.of(fitted.plan, pooling.extended(old, source, summarise))


def merged(fits: Sequence[Fitted]) -> Fitted:
    for position, fitted in enumerate(fits):
        require_summary_only(fitted.plan.model, "`regr.merge`")
        _require_alike(fits[0], fitted, position)
    # The first layout is kept, so it should be one that has its expressions.
    fits = sorted(fits, key=lambda fitted: _count_absent(fitted.plan.layout))
    with np.errstate(all="ignore"):
        parts = [[replace(fit, made_nan={}) for fit in each.targets] for each in fits]
        return Fitted.of(fits[0].plan, pooling.merged(parts))


def _count_absent(layout: Layout) -> int:
    return sum(isinstance(expression, Absent) for expression in layout.computed.values())


def _require_alike(first: Fitted, other: Fitted, position: int) -> None:
    ours, theirs = first.plan, other.plan
    names = {"design": "features", "targets": "target", "several_targets": "target"}
    if type(ours.model) is not type(theirs.model):
        found = [f"the model, {theirs.model.name} and not {ours.model.name}"]
    else:
        found = [
            {"computed": "an expression", "roles": "the columns of its options"}.get(field)
            or f"`{names.get(field, field)}`"
            for part in ((ours.model, theirs.model), (ours.layout, theirs.layout))
            for field in (each.name for each in fields(part[0]) if each.name != "reaches")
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
    if isinstance(left, pl.Expr | str) and isinstance(right, pl.Expr | str):
        return isinstance(left, pl.Expr) or isinstance(right, pl.Expr) or left == right  # see roles
    if type(left) is not type(right):
        return False
    if isinstance(left, Input):
        same = (left.name, left.column, left.path) == (right.name, right.column, right.path)
        if left.zones and right.zones and left.zones != right.zones:
            raise ValueError(
                f"{left} reads times in another zone in each fit; fit each part after "
                "`.dt.convert_time_zone(...)`"
            )
        if comparable_type(left.dtype, right.dtype) is not None:
            return same
        scales = scale_of(left.dtype), scale_of(right.dtype)
        return same and left.argument != "by" and scales[0] == scales[1] is not None
    if isinstance(left, Categorical) and not (left.fixed or right.fixed):
        comparable = comparable_type(left.source.dtype, right.source.dtype) is not None
        own = [(basis.source, basis.reference, basis.full) for basis in (left, right)]
        return comparable and _alike(*own)
    if isinstance(left, Fourier) and left.time_zone != right.time_zone:
        raise ValueError(
            f"the waves of {left.source} follow the clock of {left.time_zone or 'no zone'} in one "
            f"fit and of {right.time_zone or 'no zone'} in another; use `update`, or fit each part "
            "after `.dt.convert_time_zone(...)`"
        )
    if is_dataclass(left):
        return all(_alike(getattr(left, f.name), getattr(right, f.name)) for f in fields(left))
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(_alike(left[k], right[k]) for k in left)
    if isinstance(left, tuple | list):
        return len(left) == len(right) and all(map(_alike, left, right))
    if isinstance(left, pl.Series | np.ndarray):
        return list(left) == list(right)
    return bool(left == right)
