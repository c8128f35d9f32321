"""Free expressions, which a file can only describe, and which a loaded fit is handed again."""

import json
import os
import pickle
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import polars as pl

from polars_regr.arguments import text
from polars_regr.compat import as_subclass, with_functions
from polars_regr.design.arithmetic import Written
from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Input, exact

_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


@dataclass(frozen=True)
class Fingerprint:
    """An expression's `text`, for people, and a `digest` of its plan and its Python functions.

    Format 1 has no digest of an expression that calls Python. Only the text can then be compared.
    """

    text: str
    digest: str | None

    @classmethod
    def of(cls, expression: pl.Expr) -> "Fingerprint":
        if isinstance(expression, Absent):
            return expression.fingerprint
        try:
            return cls(str(expression), _digest(expression))
        except (pl.exceptions.PolarsError, pickle.PickleError, TypeError):
            return cls(str(expression), f"unknown {id(expression)} {os.getpid()}")

    def matches(self, other: "Fingerprint") -> bool:
        if self.digest is None or other.digest is None:
            return self.text == other.text
        return self.digest == other.digest


def _digest(expression: pl.Expr) -> str:
    from hashlib import sha256

    written = expression.meta.serialize(format="json")
    plain = with_functions(plan := json.loads(written), lambda function: _essence(function, []))
    return sha256((written if plain == plan else json.dumps(plain)).encode()).hexdigest()


def _essence(value: Any, within: list[int]) -> Any:
    """What a function does, as plain data: its code and the values that it refers to.

    A pickle would also hold the file and the line where it was written.
    """
    if value is None or isinstance(value, str | int | float | bytes):
        return repr(value)
    if id(value) in within:
        return "itself"
    if isinstance(value, pl.Expr):
        return _digest(value)
    if isinstance(value, ModuleType | type):
        return value.__name__
    parts: Any
    if isinstance(value, FunctionType):
        code, package = value.__code__, str(value.__module__).partition(".")[0]
        parts = [value.__defaults__, [cell.cell_contents for cell in value.__closure__ or ()]]
        if package in ("polars", "polars_regr") or code.co_filename.startswith(_LIBRARIES):
            parts += [package, value.__qualname__]
        else:
            parts += [code, value.__kwdefaults__, list(map(value.__globals__.get, _names(code)))]
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_consts, value.co_names]
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, list | tuple | dict):
        parts = value.items() if isinstance(value, dict) else value
    elif isinstance(value, np.ufunc | BuiltinFunctionType):
        parts = [value.__name__]
    elif isinstance(recipe := value.__reduce_ex__(4), str):
        parts = [recipe]
    else:
        parts = [list(part) if isinstance(part, Iterator) else part for part in recipe]
    return [_essence(part, [*within, id(value)]) for part in parts]


def _names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


class Absent(pl.Expr):
    """Stands in for an expression that was not handed back. No data can satisfy it."""

    fingerprint: Fingerprint

    @classmethod
    def of(cls, fingerprint: Fingerprint) -> "Absent":
        unknown = pl.col(f"<{fingerprint.text}, which must be passed to regr.load>")
        return as_subclass(cls, unknown, fingerprint=fingerprint)

    def __reduce__(self) -> tuple[Any, ...]:
        return Absent.of, (self.fingerprint,)


def require_expressions(layout: Layout, inputs: Sequence[Input]) -> None:
    for source in inputs:
        if isinstance(expression := layout.computed.get(source.column), Absent):
            raise ValueError(
                f"{source} is the expression {expression.fingerprint.text}, which a file cannot "
                "hold; hand it back with `regr.load(path, expressions=[...])`"
            )


def describe(expression: pl.Expr) -> dict[str, Any]:
    """A column under any name, or a formula's term, is saved as it is; else a fingerprint."""
    if isinstance(expression, Written):
        return {"formula": expression.text}
    if not isinstance(expression, Absent):
        if expression.meta.is_column():
            return {"column": expression.meta.output_name()}
        if not expression.meta.has_multiple_outputs():
            bare = expression.meta.undo_aliases()
            if bare.meta.is_column():
                return {"column": bare.meta.output_name(), "alias": expression.meta.output_name()}
    return dict(vars(Fingerprint.of(expression)))


class Offered:
    """The expressions given to `regr.load`, each with the saved text it stands for, if told."""

    def __init__(self, expressions: Sequence[tuple[str | None, pl.Expr]]) -> None:
        self._vouched = {saved: e for saved, e in expressions if saved is not None}
        self._listed = [
            (Fingerprint.of(e), Fingerprint.of(pl.struct(e)), e)
            for saved, e in expressions
            if saved is None and not e.meta.is_column_selection(allow_aliasing=True)
        ]
        self._unused: set[str | Fingerprint] = {
            *self._vouched,
            *(own for own, _, _ in self._listed),
        }
        self._wanted: dict[str, None] = {}

    def restore(self, description: dict[str, Any]) -> pl.Expr:
        if "formula" in description:
            return Written.of(text("formula", description["formula"]))
        if "column" in description:
            column = exact(text("column", description["column"]))
            return column.alias(description["alias"]) if "alias" in description else column
        saved = Fingerprint(text("text", description["text"]), description["digest"])
        self._wanted[saved.text] = None
        if (vouched := self._vouched.get(saved.text)) is not None:
            self._unused.discard(saved.text)
            return pl.struct(vouched) if vouched.meta.has_multiple_outputs() else vouched
        # A fit keeps an expression that has several outputs as a struct of them.
        found = [
            (own, expression if saved.matches(own) else pl.struct(expression))
            for own, as_struct, expression in self._listed
            if saved.matches(own) or saved.matches(as_struct)
        ]
        if not found:
            return Absent.of(saved)
        if saved.digest is None and not all(e.meta.eq(found[0][1]) for _, e in found[1:]):
            raise ValueError(
                f"several of `expressions` read {saved.text}, and cannot be told apart; "
                "give each its own `.alias(...)`, when fitting too"
            )
        self._unused -= {own for own, _ in found}
        return found[0][1]

    def require_all_used(self) -> None:
        for stray in self._unused:
            shown = stray if isinstance(stray, str) else stray.text
            if shown in self._wanted:
                problem = (
                    "has other options, values or functions than the fit's, or is planned "
                    "differently by this version of Polars or Python"
                )
            else:
                problem = f"is not among the fit's, which are: {', '.join(self._wanted) or 'none'}"
            raise ValueError(
                f"{shown} in `expressions` {problem}. To use it regardless, pass "
                "`expressions={saved_text: expression}`"
            )
