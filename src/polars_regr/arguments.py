"""Checks of arguments. Each returns the value, or raises an error that names it."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import MISSING, Field, field
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, ClassVar, TypeAlias

import numpy as np
import polars as pl

Data: TypeAlias = pl.DataFrame | pl.LazyFrame
Columns: TypeAlias = str | pl.Expr | Sequence[str | pl.Expr]

_DAY = 86_400 * 10**9
_YEAR = _DAY * 3_652_425 // 10_000
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": _DAY // 24}
_NANOSECONDS |= {"d": _DAY, "w": 7 * _DAY, "mo": _YEAR // 12, "q": _YEAR // 4, "y": _YEAR}
_DURATION_PART = r"(\d+)(ns|us|ms|mo|s|m|h|d|w|q|y)"


class Options:
    """Base of frozen dataclasses whose fields made by `option` are public arguments.

    A saved fit knows the class by its `name`, and holds those fields. They are checked in the
    same way whether they come from a call or from a file.
    """

    name: ClassVar[str]
    by_name: ClassVar[dict[str, type["Options"]]] = {}
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Options.by_name[cls.name] = cls

    def __post_init__(self) -> None:
        own = vars(self)
        for name, declared in self.__dataclass_fields__.items():
            if declared.metadata:
                own[name] = declared.metadata["check"](name, own[name])

    def options(self) -> dict[str, Any]:
        return {n: vars(self)[n] for n, own in self.__dataclass_fields__.items() if own.metadata}

    @classmethod
    def checked(cls, **options: Any) -> dict[str, Any]:
        known = cls.__dataclass_fields__
        return {name: known[name].metadata["check"](name, value) for name, value in options.items()}


def option(check: Callable[..., Any], *limits: Any, default: Any = MISSING, **more: Any) -> Any:
    """A field that holds `check(name, value, *limits)`. A default of None may also be given."""

    def checked(name: str, value: object) -> Any:
        return None if value is None and default is None else check(name, value, *limits, **more)

    return field(default=default, metadata={"check": checked})


def instance(name: str, value: object, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"`{name}` must be {kind}, not {type(value)}")
    return value


def each(name: str, values: object, check: Callable[..., Any], *limits: Any) -> tuple[Any, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"`{name}` must be a list, not {values!r}")
    return tuple(check(name, value, *limits) for value in values)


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


def whole(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"`{name}` must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"`{name}` must be at least {least}, not {value}")
    if int(value) > most:
        raise ValueError(f"`{name}` must be at most {most:,}, not {value}")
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


def share(name: str, value: object) -> float:
    return number(name, value, 0, 1, open_=True)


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
