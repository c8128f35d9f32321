"""Columns that travel with a computed column, and say what is wrong with its values.

They are worked out in the same query, so they see across batches, as the expression does.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import isnan

import polars as pl

from polars_regr.frame.inputs import Input, Reader, exact
from polars_regr.frame.reach import Reach

INCOMPLETE, HOPELESS = "__regr_incomplete", "__regr_hopeless"


def flags_of(slot: str, reach: Reach, time: pl.Expr | None) -> dict[str, pl.Expr]:
    """Whether a row's own columns have a NaN, and whether a step to it goes back in `time`."""
    flags = {}
    if floats := [exact(name) for name, dtype in reach.columns.items() if dtype.is_float()]:
        nans = [column.is_nan() for column in floats]
        flags[f"{slot}_nan"] = nans[0] if len(nans) == 1 else pl.any_horizontal(nans)
    if time is not None and (unsorted := reach.out_of_order(time)) is not None:
        flags[f"{slot}_unsorted"] = unsorted
    return flags


def completeness(reach: Reach) -> dict[str, pl.Expr]:
    """Whether a row lacks some of the rows that it reads, and whether all of its group's do."""
    yes = exact(next(iter(reach.columns))) if reach.columns else pl.repeat(0, pl.len())
    incomplete = ~reach.complete(yes.is_null() | yes.is_not_null())
    return {INCOMPLETE: incomplete, HOPELESS: incomplete & incomplete.all()}


def is_across_rows(name: str) -> bool:
    return name in (INCOMPLETE, HOPELESS) or name.endswith("_unsorted")


def flag(frame: pl.DataFrame, name: str) -> pl.Series | None:
    """The flag, if it is set in any row."""
    found = frame.get_column(name, default=None)
    return found.fill_null(False) if found is not None and found.any() else None


def is_unsorted(frame: pl.DataFrame, slot: str) -> bool:
    return flag(frame, f"{slot}_unsorted") is not None


def nan_in_words(counts: Mapping[Input, int], computed: Mapping[str, pl.Expr]) -> list[str]:
    return [
        f"{source}, computed as {computed[source.column]}, is NaN in {count:,} "
        f"{'rows' if count > 1 else 'row'} whose own values are not"
        for source, count in list(counts.items())[:5]
    ]


def count_made_nan(read: Reader, computed: Sequence[Input]) -> Counter[Input]:
    """The rows in which each input is NaN, though the columns that it is made of are not."""
    counts = Counter[Input]()
    for source in computed:
        if (series := read(source)).dtype.is_float() and isnan(series.sum()):
            made = series.is_nan()
            given = flag(read.frame, f"{source.column}_nan")
            counts[source] = int((made if given is None else made & ~given).sum())
    return +counts
