"""Names, labels and values as a chart can show them."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import polars as pl

from polars_regr.frame.numbers import as_numbers, scale_of

_UNSEEN = "\u2060"  # takes no room
# Vega keeps labels as the keys of plain JavaScript objects, which have these already.
_INHERITED = re.compile(
    r"__\w+__|constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable"
    r"|to(Locale)?String|valueOf"
)


def shown(value: object, most: int = 40) -> str:
    """One short line that neither Vega nor the page around a chart reads as code."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    text = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", str(value)).split()) or '""'
    if len(text) > most:
        text = f"{text[: most * 2 // 3]}…{text[-(most // 3) :]}"
    # A chart is saved inside a <script> element, which `</` could end.
    text = re.sub(r"<(?=[/!])", f"<{_UNSEEN}", text)
    return text + _UNSEEN * bool(_INHERITED.fullmatch(text))


def distinct(labels: Iterable[str]) -> list[str]:
    """The labels, with repeats numbered, so that a chart never merges two things."""
    seen: Counter[str] = Counter()
    found = []
    for label in labels:
        seen[label] += 1
        found.append(label if seen[label] == 1 else f"{label} #{seen[label]}")
    return found


def as_enum(labels: list[str], positions: Iterable[int]) -> pl.Series:
    """The labels at `positions`, remembering their order."""
    return pl.Series(labels, dtype=pl.Enum(labels)).gather(pl.Series(positions, dtype=pl.Int64))


@dataclass(frozen=True)
class Axis:
    """What an axis, or a legend, stands for."""

    title: str
    kind: Literal["number", "whole", "log", "time", "label"] = "number"


def on_axis(name: str, series: pl.Series, *, label: bool = False) -> tuple[Axis, pl.Series]:
    """A column's axis, and its values as finite numbers or as an Enum."""
    title, dtype = shown(name), series.dtype
    if label or dtype == pl.Boolean or scale_of(dtype) is None:
        levels = series.drop_nulls().unique().sort()
        codes = pl.concat([levels, series]).rank("dense")[len(levels) :] - 1
        return Axis(title, "label"), as_enum(distinct(map(shown, levels)), codes)
    if isinstance(dtype, pl.Date | pl.Datetime):
        # Wall-clock time, drawn as UTC, reads the same in every browser.
        clock = series if dtype == pl.Date else series.dt.replace_time_zone(None)
        return Axis(title, "time"), clock.dt.epoch("ms")
    numbers = as_numbers(series).cast(pl.Float64)
    if dtype == pl.Time:
        return Axis(f"{title} (hours)"), numbers * 24
    if dtype.is_temporal():
        return Axis(f"{title} (days)"), numbers
    finite = numbers.set(~numbers.is_finite().fill_null(False), None)
    return Axis(title, "whole" if dtype.is_integer() else "number"), finite
