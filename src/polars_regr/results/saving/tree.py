"""The package's frozen dataclasses as JSON, by reflection.

A plain JSON value stands for itself, and a JSON list for a tuple. Anything else is an object with
one key, which names its kind. A dataclass is known by its name and fields, wherever it is defined,
and only this package's are ever built.
"""

import dataclasses
import io
import math
import sys
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from datetime import timedelta
from enum import Enum
from typing import Any

import numpy as np
import polars as pl

from polars_regr.core.arrays import Array
from polars_regr.results.saving import expressions

Classes = dict[tuple[str, frozenset[str]], type]

_PACKAGE = __name__.partition(".")[0]
# Fields that earlier files lack, and that have a default.
ADDED = {"Sandwich": {"blind"}}
_COLLECTIONS = {"list": list, "frozenset": frozenset}


def field_names(cls: type) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if field.init and field.compare]


def own_classes() -> Classes:
    """The package's frozen dataclasses and enums, by name and fields."""
    found: Classes = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] != _PACKAGE:
            continue
        for cls in list(vars(module).values()):
            if not isinstance(cls, type) or cls.__module__ != name:
                continue
            if issubclass(cls, Enum):
                found[cls.__name__, frozenset()] = cls
            elif dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen:  # type: ignore[attr-defined]
                found[cls.__name__, frozenset(field_names(cls))] = cls
    return found


class Encoder:
    """`store(path, array)` keeps an array and describes it. `shared` objects are only named."""

    def __init__(
        self, classes: Classes, store: Callable[[str, Array], Any], shared: Mapping[str, object]
    ) -> None:
        self._store, self._allowed = store, set(classes.values())
        self._shared = {id(value): name for name, value in shared.items()}

    def encode(self, value: Any, path: str) -> Any:
        if id(value) in self._shared:
            return {"shared": self._shared[id(value)]}
        if isinstance(value, np.generic):
            value = value.item()
        cls = type(value)
        if cls in self._allowed:
            if isinstance(value, Enum):
                return {"enum": [cls.__name__, value.name]}
            fields = {n: self.encode(getattr(value, n), f"{path}.{n}") for n in field_names(cls)}
            return {"object": [cls.__name__, fields]}
        if cls is float and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or cls in (bool, int, float, str):
            return value
        if cls in (tuple, list, frozenset):
            items = [self.encode(item, f"{path}.{i}") for i, item in enumerate(value)]
            return items if cls is tuple else {cls.__name__: items}
        if cls is dict:
            pairs = value.items()
            return {
                "dict": [[self.encode(k, path), self.encode(v, f"{path}.{k}")] for k, v in pairs]
            }
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return {"array": self._store(path, value)}
        if cls is timedelta:
            return {"microseconds": value // timedelta(microseconds=1)}
        if isinstance(value, pl.Expr):
            return {"expression": expressions.describe(value)}
        if isinstance(value, pl.DataFrame):
            return {"frame": _to_arrow(value)}
        if isinstance(value, pl.Series):
            return {"series": [value.name, _to_arrow(value.alias("values").to_frame())]}
        if isinstance(value, pl.DataType):
            if str(value) == cls.__name__ != "Categorical":
                return {"dtype": cls.__name__}
            return {"arrow_dtype": _to_arrow(pl.DataFrame(schema={"values": value}))}
        raise TypeError(f"{path} is a {cls.__name__}, which cannot be saved")


class Decoder:
    """The reverse of `Encoder`."""

    def __init__(
        self,
        classes: Classes,
        fetch: Callable[[Any], Array],
        offered: expressions.Offered,
        shared: Mapping[str, object],
    ) -> None:
        self._classes, self._fetch, self._offered, self._shared = classes, fetch, offered, shared

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(self.decode, node))
        if not isinstance(node, dict):
            return node
        ((kind, body),) = node.items()
        match kind:
            case "shared":
                return self._shared[body]
            case "object":
                fields = {name: self.decode(value) for name, value in body[1].items()}
                return self._class(body[0], frozenset(fields))(**fields)
            case "enum":
                return self._class(body[0], frozenset())[body[1]]
            case "float":
                return float(body)
            case "dict":
                return dict(self.decode(body))
            case "array":
                return self._fetch(body)
            case "microseconds":
                return timedelta(microseconds=body)
            case "expression":
                return self._offered.restore(body)
            case "frame":
                return _from_arrow(body)
            case "series":
                return _from_arrow(body[1]).to_series().alias(body[0])
            case "arrow_dtype":
                return _from_arrow(body).dtypes[0]
            case "dtype" if issubclass(dtype := getattr(pl.datatypes, body), pl.DataType):
                return dtype()
        return _COLLECTIONS[kind](self.decode(body))

    def _class(self, name: str, fields: frozenset[str]) -> Any:
        if (name, fields := fields | ADDED.get(name, set())) not in self._classes:
            raise LookupError(f"this version has no {name} with the fields {sorted(fields)}")
        return self._classes[name, fields]


def _to_arrow(frame: pl.DataFrame) -> str:
    buffer = io.BytesIO()
    frame.write_ipc_stream(buffer)
    return b64encode(buffer.getvalue()).decode()


def _from_arrow(text: str) -> pl.DataFrame:
    return pl.read_ipc_stream(io.BytesIO(b64decode(text)))
