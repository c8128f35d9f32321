"""The description of a file of format 1, restated in format 2. It works on plain data alone.

Format 1 spelt out the classes of releases 0.1.0 and 0.2.0, by their names and fields.
"""

import json
import zlib
from base64 import b64encode
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from polars_regr.saving.columns import fetch

_KINDS = {
    "BayesianRidge": "bayesian_ridge",
    "Composite": "fields",
    "CrossValidation": "cv",
    "ElasticNet": "elastic_net",
    "GradientDescent": "gradient_descent",
    "Heteroskedastic": "hc",
    "Input": "column",
}
_NO_OPTIONS = {
    "Ridge": ("cov", "l1_ratio", "tol", "max_iter"),
    "Lasso": ("l1_ratio",),
    "Huber": ("cov",),
    "BayesianRidge": ("cov",),
}
_HASHED = (
    "release 0.1.0 saved the labels of its `folds` only as hashes, which new rows cannot be "
    "matched with; fit it again"
)


def migrated(metadata: Mapping[str, str], table: pl.DataFrame) -> dict[str, Any]:
    text = metadata["polars_regr.fit"]
    if str(zlib.crc32(text.encode())) != metadata["polars_regr.crc32"]:
        raise ValueError("its description has changed")
    old = json.loads(text)
    model, layout = _plain(old["plan"][0]), _fields(old["plan"][1])
    design, roles = _fields(layout["design"]), dict[str, list[Any]]()
    for name, column in (*layout["numbers"]["dict"], *layout["labels"]["dict"]):
        name = name.removesuffix(" (second column)")
        roles.setdefault(name, []).append({**_plain(column), "argument": name})
    closed = None
    if old["across_rows"]:
        closed = f"{old['across_rows'][0]}, which looks across rows; compute the column beforehand"
    height, arrays = old["groups"], []
    state = table[old["state"]].struct.unnest() if height else table
    for i, node in enumerate(old["targets"]):
        arrays.append(own := _arrays(_fields(node)))
        rows = state.slice(i * height, height)
        if _has_hashed_labels(own, roles, rows):
            closed = _HASHED
        if "summary.parts.weight" in own:
            _unpad_folds(own)
        if "solution.sandwich.dof" in own and model["cov"]["kind"] == "hac":
            # It held n − k, which only a t test used, and must not limit a z test.
            dof = fetch(rows, own["solution.sandwich.dof"]) + np.inf
            own["solution.sandwich.dof"] = _entry(dof)
    return {
        **{key: _plain(layout[key]) for key in ("targets", "several_targets", "by", "weights")},
        "model": model,
        "features": _plain(design["parts"]),
        "intercept": design["intercept"],
        "roles": roles,
        "expressions": {slot: node["expression"] for slot, node in layout["computed"]["dict"]},
        "closed": closed,
        "groups": height,
        "state": old["state"],
        "arrays": arrays,
    }


def _entry(array: Any) -> dict[str, Any]:
    content = b64encode(array.astype(array.dtype.newbyteorder("<")).tobytes()).decode()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "bytes": content}


def _unpad_folds(arrays: dict[str, Any]) -> None:
    """Every group had the same number of folds, along a second axis."""
    for parts in ("summary.parts", "summary.pasts"):
        for name in [name for name in arrays if name.startswith(f"{parts}.")]:
            n_groups, count, *rest = (entry := arrays.pop(name))["shape"]
            flat = {**entry, "shape": [n_groups * count, *rest]}
            arrays[name.replace(parts, f"{parts}.values")] = flat
        if f"{parts}.values.weight" in arrays:
            labels = arrays.pop("summary.labels", _entry(np.tile(np.arange(count), n_groups)))
            arrays[f"{parts}.labels"] = {**labels, "shape": [n_groups * count]}
            arrays[f"{parts}.sizes"] = _entry(np.full(n_groups, count))


def _fields(node: Any) -> Any:
    return node["object"][1]


def _plain(node: Any) -> Any:
    if not isinstance(node, dict):
        return list(map(_plain, node)) if isinstance(node, list) else node
    ((kind, body),) = node.items()
    match kind:
        case "dict":
            return {"kind": "mapping", "items": dict(body)}
        case "series" | "arrow_dtype":
            return {"kind": "labels", "arrow": body[1] if kind == "series" else body}
        case "expression":
            return "expression"
        case "dtype" | "list":
            return _plain(body)
    name, fields = body
    own = {k: _plain(v) for k, v in fields.items() if k not in _NO_OPTIONS.get(name, ())}
    if name == "Bandwidth":
        return f"{round(own['value'] * 86_400e9)}ns" if own["is_duration"] else own["value"]
    if name == "CrossValidation":
        rows, time = own.pop("gap_rows"), own.pop("gap_time")
        own["gap"] = f"{time}ns" if time else rows
    return own.pop("schedule", {}) | own | {"kind": _KINDS.get(name, name.lower())}


def _arrays(fit: Any) -> dict[str, Any]:
    training = _fields(fit["training"])
    learned = _fields(_fields(training["lens"])["learned"])["state"]
    bases = {f"bases.{i}": entry for i, (_, entry) in enumerate(_walk("", learned))}
    return bases | dict(
        [*_walk("summary", training["summary"]), *_walk("solution", fit["solution"])]
    )


def _walk(name: str, node: Any) -> Iterator[tuple[str, Any]]:
    renamed = {"factor": "summary", "terms": "rounding"}
    if isinstance(node, list):
        parts = list(enumerate(node))
    elif not isinstance(node, dict) or name.endswith(".candidates"):
        return
    elif "array" in node:
        yield name, node["array"]
        return
    else:
        parts = node["dict"] if "dict" in node else _fields(node).items()
    for key, part in parts:
        yield from _walk(f"{name}.{renamed.get(key, key)}", part)  # type: ignore[call-overload]


def _has_hashed_labels(arrays: dict[str, Any], roles: Any, rows: pl.DataFrame) -> bool:
    """Release 0.2.0 marked a fold of 0.1.0 by giving it its own label as an alias."""
    if "summary.labels" not in arrays:
        return False
    if (aliases := arrays.pop("summary.aliases", None)) is None:
        return not str(roles["folds"][0]["dtype"]).startswith(("Int", "UInt"))
    labels = fetch(rows, arrays["summary.labels"])
    return bool(((labels == fetch(rows, aliases)) & (labels != 0)).any())
