"""The values in a formula, such as `log(x)` and `I(a / b)`, as Polars expressions."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import polars as pl

from polars_regr.compat import as_subclass
from polars_regr.design.syntax import COMPARISONS, Node, split
from polars_regr.frame.inputs import Checked, Input, Schema, closest, exact, require_columns
from polars_regr.frame.numbers import is_label, scale_of
from polars_regr.frame.text_columns import TextColumnError

MAX_STEPS = 200
FUNCTIONS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "log": pl.Expr.log,
    "log1p": pl.Expr.log1p,
    "log2": partial(pl.Expr.log, base=2),
    "log10": pl.Expr.log10,
    "exp": pl.Expr.exp,
    "sqrt": pl.Expr.sqrt,
    "abs": pl.Expr.abs,
    "sin": pl.Expr.sin,
    "cos": pl.Expr.cos,
    "I": lambda value: value,
}
# The functions that make terms, and the basis that each stands for.
BASES = dict.fromkeys(["C", "factor", "as.factor", "categorical"], "categorical")
BASES |= {name: name for name in ("poly", "fourier", "spline", "wavelet", "scale", "interact")}
TRUTHS = {"True": True, "TRUE": True, "False": False, "FALSE": False}

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_OPERATORS |= {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
_OPERATORS |= {">": operator.gt, ">=": operator.ge}
_FOREIGN = dict.fromkeys(["bs", "s"], "spline") | {"ln": "log", "standardize": "scale"}
_FOREIGN |= dict.fromkeys(["ns", "cr"], "spline(x, df, natural=True)")
_FOREIGN |= dict.fromkeys(["relevel", "i"], "C(x, reference=...)")
_FOREIGN |= {"as.numeric": "I", "power": "I(x^2)"}
_NO_EQUIVALENT = dict.fromkeys(
    ("lag", "lead", "shift", "diff", "L", "l", "d"),
    "compute the column first, as with `pl.col('x').shift()`, or pass that in a list of features",
) | {"cbind": "for successes and failures, fit `I(successes / trials)` with `weights='trials'`"}
_NO_EQUIVALENT["Q"] = "a name is quoted with backticks"


class Written(Checked):
    """An expression that a formula's `text` gives, and names. So a file can hold it."""

    text: str

    @classmethod
    def of(cls, text: str) -> "Written":
        (node,) = split(text)
        return Values().written(node)

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Any, ...]:
        return Written.of, (self.text,)


class Values:
    """Reads the columns and values of one formula, and remembers what it needs of the data."""

    def __init__(self) -> None:
        self._uses: list[tuple[Node, str | None]] = []  # names, with "numbers" or "text" if it must
        self._known: dict[tuple[object, ...], Written] = {}
        self._steps = 0

    @property
    def names(self) -> list[str]:
        return [node.value for node, _ in self._uses]

    def column(self, node: Node) -> "str | Written":
        if node.kind != "name":
            return self.written(node)
        self._uses.append((node, None))
        return node.value

    def written(self, node: Node) -> Written:
        if (key := node.key) not in self._known:
            self._steps, before = 0, len(self._uses)
            expression = self._value(node).alias(node.written)
            if len(self._uses) == before:
                raise node.error("this names no column; a column's name is quoted with backticks")
            check = partial(_check, self._uses[before:])
            self._known[key] = as_subclass(Written, expression, text=node.written, check=check)
        return self._known[key]

    def check(self, schema: Schema) -> None:
        _check(self._uses, schema)

    def _value(self, node: Node) -> pl.Expr:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise node.error(f"one term may have {MAX_STEPS} parts; compute this one first")
        match node.kind:
            case "name" if node.written in TRUTHS:
                return pl.lit(float(TRUTHS[node.written]), pl.Float64)
            case "name":  # as a float, since integers would wrap round
                self._uses.append((node, "numbers"))
                return exact(node.value).cast(pl.Float64)
            case "number":
                return pl.lit(float(node.value), pl.Float64)
            case "group":
                return self._value(node.parts[0])
            case "sign":
                return (
                    -self._number(node.parts[0]) if node.value == "-" else self._number(*node.parts)
                )
            case "power":
                return self._number(node.parts[0]).pow(self._number(node.parts[1]))
            case "call":
                return self._call(node)
            case "chain" if node.operators[0] in COMPARISONS:
                return self._comparison(node)
            case "chain" if node.operators[0] != ":":
                total = self._number(node.parts[0])
                for sign, part in zip(node.operators, node.parts[1:], strict=True):
                    total = _OPERATORS[sign](total, self._number(part))
                return total
        raise node.error(
            "expected a column or arithmetic; a column's name is quoted with backticks"
        )

    def _number(self, node: Node) -> pl.Expr:
        value = self._value(node)
        return value.cast(pl.Float64) if _is_comparison(node) else value

    def _call(self, node: Node) -> pl.Expr:
        if node.value in BASES:
            raise node.error(
                f"`{node.value}` makes terms, and cannot stand for a value; compute it first"
            )
        if node.value == "offset":
            raise node.error("`offset(...)` is added to the features by itself")
        if node.value not in FUNCTIONS:
            known = [*FUNCTIONS, *BASES]
            bare = node.value.removeprefix("np.")
            close = _FOREIGN.get(bare) or closest(bare, known)
            hint = f"did you mean `{close}`?" if close else f"there are {', '.join(known)}"
            hint = _NO_EQUIVALENT.get(node.value.rpartition(".")[2], hint)
            raise node.error(f"there is no function {node.value!r}; {hint}")
        if len(node.parts) != 1:
            raise node.error(f"`{node.value}` takes one value")
        return FUNCTIONS[node.value](
            (self._value if node.value == "I" else self._number)(*node.parts)
        )

    def _comparison(self, node: Node) -> pl.Expr:
        if len(node.parts) > 2:
            raise node.error("compare two values at a time, as in `I((a < x) * (x < b))`")
        compare = _OPERATORS[node.operators[0]]
        name, label = sorted(node.parts, key=lambda part: part.kind == "text")
        if label.kind != "text":  # Polars counts NaN as the largest number
            return compare(*(self._number(part).fill_nan(None) for part in node.parts))  # type: ignore[no-any-return]
        if name.kind != "name" or node.operators[0] not in ("==", "!="):
            raise node.error("text can only be compared with a column, by `==` or `!=`")
        self._uses.append((name, "text"))
        return compare(exact(name.value).cast(pl.String), pl.lit(label.value))  # type: ignore[no-any-return]


def _check(uses: Sequence[tuple[Node, str | None]], schema: Schema) -> None:
    for node, needed in uses:
        try:
            require_columns([node.value], schema, None)
        except pl.exceptions.ColumnNotFoundError as error:
            raise node.error(error, type(error)) from None
        dtype = schema[node.value]
        held = "text" if dtype == pl.String or is_label(dtype) else scale_of(dtype)
        if needed == "numbers" and dtype == pl.String:  # that error says how to read the file
            raise TextColumnError.of(Input(node.value, dtype, node.value, "formula"))
        if needed not in (None, held) and dtype != pl.Null:
            problem = f"this needs {needed}, but column {node.value!r} is {dtype}"
            raise node.error(f"{problem}; convert it, or compute the term first", TypeError)


def _is_comparison(node: Node) -> bool:
    if node.kind == "group" or (node.kind, node.value) == ("call", "I"):
        return _is_comparison(node.parts[0])
    return node.kind == "chain" and node.operators[0] in COMPARISONS
