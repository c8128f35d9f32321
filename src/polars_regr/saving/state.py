"""A target's state as named arrays, and back. Their kinds and shapes are checked on the way in.

An array is named by its place among the fields of the records, which declare what they hold.
"""

import io
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import is_dataclass, replace
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import numpy as np
import polars as pl

from polars_regr.design.terms import Design, Learned
from polars_regr.frame.inputs import Input
from polars_regr.frame.keys import without_labels
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.summary import Summary
from polars_regr.models.absorbing import Absorbing
from polars_regr.models.model import TargetFit
from polars_regr.results.fitted import Plan


def arrays_of(fit: TargetFit) -> dict[str, Array]:
    state = fit.model.state(fit.layout)
    solution = replace(fit.solution, metrics={n: fit.solution.metrics[n] for n in state.metrics})
    records = {"summary": fit.accumulated, "solution": solution}
    records["bases"] = tuple(stacks.arrays_of(fit.learned.state))
    return dict(_walk("", records, state.known or {}))


def _walk(name: str, value: Any, known: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    if isinstance(value, np.ndarray):
        yield name[1:], value
    elif isinstance(value, pl.DataFrame):
        yield name[1:], _as_bytes(value)
    elif is_dataclass(value):
        fields = {n: getattr(value, n) for n in value.__dataclass_fields__ if n not in known}
        yield from _walk(name, fields, known)
    elif isinstance(value, dict | tuple):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _walk(f"{name}.{key}", part, known)


def _as_bytes(table: pl.DataFrame) -> Array:
    """A table of labels as an Arrow stream. An Enum's dtype would list unused labels too."""
    table = table.cast({n: without_labels(own) for n, own in table.schema.items()})
    table.write_ipc_stream(buffer := io.BytesIO())
    return np.frombuffer(buffer.getvalue(), np.uint8)


def restore(plan: Plan, target: Input, keys: pl.DataFrame, arrays: dict[str, Array]) -> TargetFit:
    model, design, state = plan.model, plan.layout.design, plan.model.state(plan.layout)
    count = len(design.terms)
    known: dict[str, Any] = {"G": keys.height, "p": count, "k": count + 1}
    known |= {"q": count + design.intercept, "centred": len(design.centred)}
    known |= {"steps": design.steps, "intercept": design.intercept}
    reader = _Reader(arrays, known, state.known or {})
    known["metrics"] = {
        n: reader.array(f"solution.metrics.{n}", "fiu", ["G"], {}) for n in state.metrics
    }
    accumulated = reader.record("summary", state.accumulated, ["G"], {})
    solution = reader.record("solution", state.solution, ["G"], {})
    centres = accumulated.centres if isinstance(accumulated, Summary) else None
    learned = Learned(_bases(design, reader.array), centres)
    if arrays or not solution.is_sound() or (centres is None) == bool(design.centred):
        raise ValueError("its arrays do not suit its model")
    if isinstance(model, Absorbing):
        model.check_effects(plan.layout, solution)
    given = plan.layout, target, keys, learned, accumulated, model.min_samples, None
    return TargetFit(*given, model=model, solution=solution)


def _bases(design: Design, read: Callable[..., Array]) -> Any:
    """What the bases learned. What they learn from no rows shows its kinds and shapes."""
    if not design.learns:
        return None
    with np.errstate(all="ignore"):
        none = [np.zeros(0)] * len(design.inputs)
        blank = design.settle(design.observe(none, None, Partition.whole(0)))
    names = (f"bases.{i}" for i in range(len(stacks.arrays_of(blank))))
    return stacks.transform(
        lambda like: read(next(names), like.dtype.kind, ["G", *map(str, like.shape[1:])], {}), blank
    )


class _Reader:
    """Takes arrays out of `arrays`. A free length is the same throughout one record."""

    def __init__(
        self, arrays: dict[str, Array], common: MutableMapping[str, Any], own: Mapping[str, Any]
    ) -> None:
        self._arrays, self._known = arrays, ChainMap(dict(own), common)

    def array(self, name: str, kinds: str, axes: list[str], free: dict[str, int]) -> Array:
        array = self._arrays.pop(name)
        lengths = [
            int(axis) if axis.isdecimal() else self._known.get(axis, free.setdefault(axis, found))
            for axis, found in zip(axes, array.shape, strict=False)
        ]
        free.pop("_", None)
        if array.dtype.kind not in kinds or array.ndim != len(axes) or list(array.shape) != lengths:
            raise ValueError(f"its array {name!r} is {array.dtype} of shape {array.shape}")
        return array

    def record(self, name: str, kind: type, lead: list[str], free: dict[str, int]) -> Any:
        """The axis `G` of its arrays stands for the `lead` axes."""
        own = {axis: free[axis] for axis in lead if axis in free}
        fields = {
            field: self._known[field]
            if field in self._known
            else self._field(f"{name}.{field}", hint, lead, own)
            for field, hint in _hints(kind).items()
        }
        free.update({axis: own[axis] for axis in lead if axis in own})
        return kind(**fields)

    def _field(self, name: str, hint: Any, lead: list[str], free: dict[str, int]) -> Any:
        origin, parts = get_origin(hint), get_args(hint)
        if origin in (Union, UnionType):
            present = any(f"{other}.".startswith(f"{name}.") for other in self._arrays)
            (given,) = set(parts) - {NoneType}
            return self._field(name, given, lead, free) if present else None
        if origin is tuple:
            own = (other for other in self._arrays if other.startswith(f"{name}."))
            count = len({other.removeprefix(name).split(".")[1] for other in own})
            return tuple(self._field(f"{name}.{i}", parts[0], lead, free) for i in range(count))
        if origin is not Annotated:
            return self.record(name, hint, lead, free)
        if parts[-1] == "table":
            return pl.read_ipc_stream(io.BytesIO(self.array(name, "u", ["_"], {}).tobytes()))
        words = parts[-1].split()
        axes = [
            part for axis in words for part in (lead if axis == "G" else [axis]) if "=" not in part
        ]
        if is_dataclass(parts[0]):  # `k=n` gives the record's axis `k` the known length `n`
            renamed = (word.split("=") for word in words if "=" in word)
            inner = _Reader(self._arrays, self._known, {a: self._known[b] for a, b in renamed})
            return inner.record(name, parts[0], axes, free)  # type: ignore[arg-type]
        return self.array(name, parts[1], axes, free)


@cache
def _hints(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind, include_extras=True)
    return {name: hint for name, hint in hints.items() if name != "__dataclass_fields__"}
