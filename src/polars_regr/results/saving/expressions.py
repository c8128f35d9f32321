"""Free expressions, which a file can only describe, and which a loaded fit is handed again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import polars as pl

from polars_regr.columns.inputs import Input, exact
from polars_regr.engine.layout import Layout


@dataclass(frozen=True)
class Fingerprint:
    """Enough to recognise an expression.

    Its text leaves out options, such as a window's size. `digest` covers those, but holds only
    for one version of Polars, and is None for an expression that calls Python.
    """

    text: str
    digest: str | None
    polars: str

    @classmethod
    def of(cls, expression: pl.Expr) -> "Fingerprint":
        from hashlib import sha256

        if isinstance(expression, Absent):
            return expression.fingerprint
        text, digest = str(expression), None
        if "python_udf" not in text:
            with suppress(pl.exceptions.PolarsError):
                plan = expression.meta.serialize(format="json")
                digest = None if "AnonymousFunction" in plan else sha256(plan.encode()).hexdigest()
        return cls(text, digest, pl.__version__)

    def matches(self, other: "Fingerprint") -> bool:
        return self.text == other.text and (
            self.digest == other.digest or self.polars != other.polars
        )


class Absent(pl.Expr):
    """Stands in for an expression that was not handed back. No data can satisfy it."""

    fingerprint: Fingerprint

    @classmethod
    def of(cls, fingerprint: Fingerprint) -> "Absent":
        absent = cls.__new__(cls)
        unknown = pl.col(f"<{fingerprint.text}, which must be passed to regr.load>")
        vars(absent).update(vars(unknown), fingerprint=fingerprint)
        return absent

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
    """A column under any name is saved as it is, and anything else by its fingerprint."""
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
        self._vouched = {text: e for text, e in expressions if text is not None}
        self._listed = [
            (Fingerprint.of(e), Fingerprint.of(pl.struct(e)), e)
            for text, e in expressions
            if text is None and not e.meta.is_column_selection(allow_aliasing=True)
        ]
        self._unused: set[str | Fingerprint] = {
            *self._vouched,
            *(own for own, _, _ in self._listed),
        }
        self._wanted: dict[str, None] = {}

    def restore(self, description: dict[str, Any]) -> pl.Expr:
        if "column" in description:
            column = exact(description["column"])
            return column.alias(description["alias"]) if "alias" in description else column
        saved = Fingerprint(**description)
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
            text = stray if isinstance(stray, str) else stray.text
            if text in self._wanted:
                problem = "has other options than the fit's, such as another window or rounding"
            else:
                problem = f"is not among the fit's, which are: {', '.join(self._wanted) or 'none'}"
            raise ValueError(
                f"{text} in `expressions` {problem}. To use it regardless, pass "
                "`expressions={saved_text: expression}`"
            )
