"""A model and its columns as JSON, in the terms of the public arguments, and back.

A plain value stands for itself, and a list for a tuple. An object names its `kind`: a model, a
basis or an option such as `cv`, with its arguments; or else a column, labels or a mapping.
"""

import io
from base64 import b64decode, b64encode
from dataclasses import replace
from typing import Any

import polars as pl

from polars_regr.arguments import Options, each, flag, instance, text
from polars_regr.design import fingerprints
from polars_regr.design.layout import Layout
from polars_regr.design.terms import Design
from polars_regr.frame.inputs import Input
from polars_regr.frame.keys import without_labels
from polars_regr.frame.numbers import require_numeric
from polars_regr.models.model import Model
from polars_regr.results.fitted import Plan

_NAMES = ["Boolean", "String", "Binary", "Date", "Time", "Null", "Float16", "Float32", "Float64"]
_NAMES += [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64, 128)]
_DTYPES = {name: getattr(pl, name) for name in _NAMES}


def describe(plan: Plan) -> dict[str, Any]:
    layout = plan.layout
    parts = {
        "model": plan.model,
        "targets": layout.targets,
        "several_targets": layout.several_targets,
        "features": layout.design.parts,
        "intercept": layout.design.intercept,
        "by": layout.by,
        "weights": layout.weights,
        "instruments": layout.instruments and layout.instruments.parts,
    }
    roles = {role.name: _encode(tuple(map(_without_labels, role.columns))) for role in layout.roles}
    expressions = {slot: fingerprints.describe(e) for slot, e in layout.computed.items()}
    return {k: _encode(v) for k, v in parts.items()} | {"roles": roles, "expressions": expressions}


def restore(description: Any, offered: fingerprints.Offered) -> Plan:
    """Everything is checked as the arguments of a call would be."""

    def inputs(name: str, node: Any) -> tuple[Input, ...]:
        return each(name, _decode(node), instance, Input)

    model: Model = instance("model", _decode(description["model"]), Model)
    intercept, weights = flag("intercept", description["intercept"]), description["weights"]
    roles = [
        role.filled(inputs(role.name, description["roles"][role.name])) for role in model.roles()
    ]
    instruments = _decode(description.get("instruments"))
    layout = Layout(
        Design(_decode(description["features"]), intercept, model.shift_invariant),
        tuple(map(require_numeric, inputs("targets", description["targets"]))),
        flag("several_targets", description["several_targets"]),
        inputs("by", description["by"]),
        None if weights is None else require_numeric(*inputs("weights", [weights])),
        tuple(roles),
        {slot: offered.restore(node) for slot, node in description["expressions"].items()},
        instruments=Design(instruments, False) if instruments else None,
    )
    counts = [len(role.columns) for role in roles] == [len(r.columns) for r in model.roles()]
    if model.moving or not (counts and layout.targets) or layout.open_labels():
        raise ValueError("its model does not suit its columns")
    if len(layout.targets) > 1 and not layout.several_targets:
        raise ValueError("it has too many targets")
    return Plan(model, layout)


def _without_labels(source: Input) -> Input:
    """An Enum's dtype lists its labels, such as every customer's address. No verb needs them."""
    return replace(source, dtype=without_labels(source.dtype))


def _encode(value: Any) -> Any:
    if isinstance(value, Options):
        return {"kind": value.name, **{k: _encode(v) for k, v in value.options().items()}}
    if isinstance(value, Input):
        name = type(value.dtype).__name__
        dtype = name if name in _DTYPES else _encode(pl.Series(dtype=value.dtype))
        return {"kind": "column", **vars(value), "dtype": dtype}
    if isinstance(value, pl.Series):
        value.alias("values").to_frame().write_ipc_stream(buffer := io.BytesIO())
        return {"kind": "labels", "arrow": b64encode(buffer.getvalue()).decode()}
    if isinstance(value, dict):
        return {"kind": "mapping", "items": value}
    if isinstance(value, pl.Expr):  # an option's expression is among the roles and `expressions`
        return "expression"
    return list(map(_encode, value)) if isinstance(value, tuple) else value


def _decode(node: Any) -> Any:
    if not isinstance(node, dict):
        return tuple(map(_decode, node)) if isinstance(node, list) else node
    kind, given = node["kind"], {name: value for name, value in node.items() if name != "kind"}
    if kind == "labels":
        return pl.read_ipc_stream(io.BytesIO(b64decode(given["arrow"]))).to_series()
    if kind == "mapping":
        return dict(given["items"])
    given = {name: _decode(value) for name, value in given.items()}
    if kind == "column":
        dtype = given["dtype"]
        dtype = dtype.dtype if isinstance(dtype, pl.Series) else _DTYPES[dtype]()
        names = {key: text(key, given[key]) for key in ("name", "column", "argument")}
        path = each("path", given["path"], instance, str | int)
        zones = each("zones", given.get("zones", ()), each, text)
        return Input(
            **names,
            dtype=dtype,
            path=path,
            selected=each("selected", given["selected"], text),
            zones=tuple(dict(zones).items()),
        )
    return (cls := Options.by_name[kind])(**cls.checked(**given))  # which takes only options
