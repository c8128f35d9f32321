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


def nan_flag(slot: str, reach: Reach) -> dict[str, pl.Expr]:
    """Whether a row's own columns have a NaN."""
    nans = [exact(name).is_nan() for name, dtype in reach.columns.items() if dtype.is_float()]
    return {f"{slot}_nan": nans[0] if len(nans) == 1 else pl.any_horizontal(nans)} if nans else {}


def order_flag(slot: str, reach: Reach, time: pl.Expr) -> dict[str, pl.Expr]:
    """Whether a step to a row goes back in `time`."""
    return {} if (back := reach.out_of_order(time)) is None else {f"{slot}_unsorted": back}


def may_have_nan(series: pl.Series) -> bool:
    return isnan(series.sum()) if series.dtype.is_float() else series.dtype.is_nested()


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
        if may_have_nan(series := read(source)) and series.dtype.is_float():
            made = series.is_nan()
            given = flag(read.frame, f"{source.column}_nan")
            counts[source] = int((made if given is None else made & ~given).sum())
    return +counts
