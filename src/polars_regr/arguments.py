"""Checks of plain arguments. Each returns the value, or raises an error that names it."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from numbers import Integral, Real
from typing import TypeAlias

import numpy as np
import polars as pl

Columns: TypeAlias = str | pl.Expr | Sequence[str | pl.Expr]

_DAY = 86_400 * 10**9
_YEAR = _DAY * 3_652_425 // 10_000
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": _DAY // 24}
_NANOSECONDS |= {"d": _DAY, "w": 7 * _DAY, "mo": _YEAR // 12, "q": _YEAR // 4, "y": _YEAR}
_DURATION_PART = r"(\d+)(ns|us|ms|mo|s|m|h|d|w|q|y)"


def as_column(name: str, value: object) -> str | pl.Expr:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, pl.Expr):
        return value
    raise TypeError(
        f"`{name}` takes column names or expressions, not {type(value).__name__}; "
        "add the values to the frame as a column first"
    )


def as_columns(name: str, value: object) -> list[str | pl.Expr]:
    """One name or expression, or several."""
    if value is None or isinstance(value, str | pl.Series | pl.DataFrame | set):
        return [as_column(name, value)]
    return [as_column(name, item) for item in (value if isinstance(value, Iterable) else [value])]


def polars_frame(name: str, value: object) -> pl.DataFrame | pl.LazyFrame:
    if not isinstance(value, pl.DataFrame | pl.LazyFrame):
        raise TypeError(
            f"`{name}` must be a Polars DataFrame or LazyFrame, not {type(value)}; "
            "`pl.DataFrame(...)` converts a pandas frame, a dict, or an array with a `schema`"
        )
    return value


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"`{name}` must be a string, not {value!r}")
    return value


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"`{name}` must be True or False, not {value!r}")
    return bool(value)


def choice(name: str, value: object, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def whole(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"`{name}` must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"`{name}` must be at least {least}, not {value}")
    return int(value)


def number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, *, open_: bool = False
) -> float:
    """A finite number from `low` to `high`; with `open_`, strictly between them."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"`{name}` must be a number, not {value!r}")
    result = float(value)
    if not (math.isfinite(result) and (low < result < high if open_ else low <= result <= high)):
        above, below = ("above", "below") if open_ else ("at least", "at most")
        bounds = [f"{word} {b:g}" for word, b in ((above, low), (below, high)) if math.isfinite(b)]
        raise ValueError(f"`{name}` must be {' and '.join(['finite', *bounds])}, not {value}")
    return result


def positive_number(name: str, value: object) -> float:
    return number(name, value, 0, open_=True)


def duration(name: str, value: str | timedelta, *, zero: bool = False) -> int:
    """A fixed length of time in nanoseconds. A year is 365.2425 days, and a month a twelfth."""
    if isinstance(value, timedelta):
        length = value // timedelta(microseconds=1) * 1000
    elif re.fullmatch(f"(?:{_DURATION_PART})+", value):
        length = sum(int(n) * _NANOSECONDS[unit] for n, unit in re.findall(_DURATION_PART, value))
    else:
        raise ValueError(
            f"`{name}` must be a duration such as '1y', '7d' or '1h30m', not {value!r}"
        )
    if length < 0 or (length == 0 and not zero):
        raise ValueError(f"`{name}` must be a positive duration, not {value!r}")
    return length
