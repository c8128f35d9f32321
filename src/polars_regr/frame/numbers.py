"""Polars columns as NumPy numbers, and back."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_regr.compat import values_under_nulls
from polars_regr.frame.inputs import Input, Reader, Schema
from polars_regr.frame.text_columns import TextColumnError
from polars_regr.linalg.arrays import EPS, Array

UNITS_PER_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}

_NATIVE = {pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8}
_NATIVE |= {pl.UInt64, pl.UInt32, pl.UInt16, pl.UInt8}
# A typical rounding. Float64 gets four times as much, for the solver's own arithmetic.
_EPS = {pl.Float32: 2.0**-25, pl.Float16: 2.0**-12}

# Up to this length, unpacking each null mask costs less than the calls that would avoid it.
_SHORT = 50_000


def is_label(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.Enum | pl.Categorical)


def scale_of(dtype: pl.DataType) -> str | None:
    """What a dtype measures, if it is a quantity. Like scales can stand in for each other."""
    if dtype.is_numeric() or isinstance(dtype, pl.Boolean | pl.Null):
        return "numbers"
    if isinstance(dtype, pl.Date | pl.Datetime):
        return "dates" if getattr(dtype, "time_zone", None) is None else "zoned dates"
    return str(dtype.base_type()) if dtype.is_temporal() else None


def require_numeric(source: Input) -> Input:
    if scale_of(source.dtype) is not None:
        return source
    if source.dtype == pl.String:
        raise TextColumnError.of(source)
    way_out = "cast it to a numeric type"
    if isinstance(source.dtype, pl.List):
        way_out = "give it a fixed width with `.list.to_array(width)`"
    raise TypeError(f"{source} is {source.dtype}, but numbers are needed there; {way_out}")


def precision(dtype: pl.DataType) -> float:
    """The relative rounding error that values of this dtype may carry."""
    return _EPS.get(type(dtype), EPS)  # type: ignore[arg-type]


def ticks_per_day(dtype: pl.DataType) -> int:
    """How many steps of a temporal dtype make a day. Other dtypes count as nanoseconds."""
    return 1 if dtype == pl.Date else UNITS_PER_DAY[getattr(dtype, "time_unit", "ns")]


def nanoseconds_per_tick(dtype: pl.DataType) -> int:
    return UNITS_PER_DAY["ns"] // ticks_per_day(dtype)


def as_numbers(series: pl.Series) -> pl.Series:
    """The series in a dtype that NumPy shares. Temporal values count in days."""
    dtype = series.dtype
    if type(dtype) in _NATIVE:
        return series
    if isinstance(dtype, pl.Date):
        return series.to_physical()
    if dtype.is_temporal():
        return series.to_physical() / float(ticks_per_day(dtype))
    return series.cast(pl.UInt8 if isinstance(dtype, pl.Boolean) else pl.Float64)


def values(series: pl.Series) -> Array:
    """The values of a numeric series, without copying if possible. Nulls hold anything."""
    if not series.has_nulls():
        return series.to_numpy()
    found = values_under_nulls(series := series.rechunk())
    return series.fill_null(0).to_numpy() if found is None else found


def values_and_nulls(
    numbers: Sequence[pl.Series], labels: Sequence[pl.Series] = ()
) -> tuple[list[Array], Array | None]:
    """The `values` of numeric columns, and the `null_rows` of those and of `labels`."""
    if not numbers or len(numbers[0]) > _SHORT:
        return list(map(values, numbers)), null_rows([*numbers, *labels])
    arrays, nulls = [], null_rows(labels)
    for series in numbers:
        if series.has_nulls():
            masked = series.to_numpy(masked=True)
            nulls = np.ma.getmaskarray(masked) if nulls is None else nulls | masked.mask
        arrays.append(masked.data if series.has_nulls() else series.to_numpy())
    return arrays, nulls


def to_matrix(read: Reader, inputs: Sequence[Input]) -> Array:
    """Numeric inputs as the rows of a new Float64 matrix, with NaN for null."""
    names = [s.column for s in inputs if type(s.dtype) is pl.Float64 and not s.path]
    if len(set(names)) == len(inputs):  # one call for them all
        return read.frame[names].to_numpy(writable=True).T.astype(np.float64, copy=False)
    return np.array([as_numbers(read(source)).to_numpy() for source in inputs], np.float64)


def null_rows(columns: Sequence[pl.Series]) -> Array | None:
    """Which rows have a null in any of the columns; None if there are none."""
    if not (gappy := {str(i): series for i, series in enumerate(columns) if series.has_nulls()}):
        return None
    union = pl.DataFrame(gappy).select(pl.any_horizontal(pl.all().is_null()))
    return union.to_series().to_numpy(writable=True)


def to_series(name: str, column: Array | pl.Series, dtype: pl.DataType) -> pl.Series:
    """A result column. NaN becomes null."""
    if isinstance(column, pl.Series):
        return column.alias(name)
    series = pl.Series(name, column, nan_to_null=column.dtype.kind == "f")
    return series if type(series.dtype) is type(dtype) else series.cast(dtype)


def to_frame(columns: Sequence[pl.Series], height: int | None = None) -> pl.DataFrame:
    """The columns under their own names; given as a list, one named "" would be renamed."""
    return pl.DataFrame({series.name: series for series in columns}, height=height)


def to_table(schema: Schema, columns: Sequence[Array | pl.Series]) -> pl.DataFrame:
    """Result columns under the names and dtypes of `schema`."""
    is_row = len(columns) > 12 and set(map(type, columns)) == {np.ndarray} and len(columns[0]) == 1
    if is_row and set(map(type, schema.values())) == {pl.Float64}:
        # A series for each would add half to a lasso of 20,000 terms.
        row = to_series("", np.concatenate(columns), pl.Float64())
        return row.to_frame().transpose(column_names=list(schema))
    named = zip(schema.items(), columns, strict=True)
    found = [to_series(name, column, dtype) for (name, dtype), column in named]
    # Stacking is several times faster than the constructor.
    return found[0].to_frame().hstack(found[1:]) if found else pl.DataFrame()


def to_lists(flat: pl.Series, sizes: Array) -> pl.Series:
    """Consecutive runs of `flat` as lists of the given sizes."""
    if len(sizes) == 1:
        return flat.implode()
    owner = pl.Series("owner", np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes))
    runs = pl.LazyFrame([owner.set_sorted(), flat.alias("values")])
    grouped = runs.group_by("owner", maintain_order=True).agg("values")
    lists = grouped.collect(engine="in-memory").get_column("values")
    if len(lists) == len(sizes):
        return lists
    filled = sizes > 0
    with_empty = pl.concat([lists, flat.clear().alias("values").implode()])
    return with_empty.gather(np.where(filled, filled.cumsum() - 1, len(lists)))
