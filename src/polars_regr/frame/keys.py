"""Grouping rows by key columns, and finding keys in a table of known ones.

A key table has columns named by position, so that no user's name reaches a Polars query.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np
import polars as pl

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition, number_hashes, tally, translated
from polars_regr.linalg.ragged import ranges, runs_of

NO_KEYS = pl.DataFrame(height=1)

_LEAST_ROWS = 1 << 15
_SAMPLE, _STRIDE, _SHORTEST_RUN = 1024, 512, 3


def key_table(columns: Sequence[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame([series.alias(str(i)) for i, series in enumerate(columns)])


def group_rows(table: pl.DataFrame, *, ordered: bool = True) -> tuple[pl.DataFrame, Partition]:
    """The distinct keys and their rows. Unless `ordered`, the keys need not be sorted."""
    if table.height < _LEAST_ROWS or any(dtype.is_nested() for dtype in table.dtypes):
        return _by_value(table) or _by_polars(table)
    return (
        _by_runs(table, ordered)
        or _by_value(table)
        or _by_hash(table, ordered)
        or _by_polars(table)
    )


def _by_runs(table: pl.DataFrame, ordered: bool) -> tuple[pl.DataFrame, Partition] | None:
    """Where neighbours mostly share a key, as in sorted rows, group one row of each run."""
    if (found := _runs(table.get_columns())) is None:
        return None
    starts, lengths = found
    if len(starts) > table.height // _SHORTEST_RUN:
        return None
    heads = table[starts]
    if table.width == 1 and heads.to_series().is_sorted():
        return heads, Partition(lengths)
    if not ordered and not heads.to_series().dtype.is_integer() and heads.n_unique() == len(starts):
        return heads, Partition(lengths)
    keys, runs = group_rows(heads, ordered=ordered)
    return keys, Partition.from_runs(runs, lengths)


def _runs(columns: list[pl.Series]) -> tuple[Array, Array] | None:
    """Where each run of one key starts, and its length; None if a sample has only short ones."""
    first, height, later = columns[0], len(columns[0]), None
    if len(columns) == 1 and first.flags["SORTED_ASC"]:
        # Between two marks with one key, no row has another.
        marks = np.append(np.arange(0, height, _STRIDE), height - 1)
        busy = _changes([first.gather(marks)]).to_numpy()
        if busy.mean() < 0.2:
            rows = ranges(marks[:-1][busy], np.diff(marks)[busy] + 1)
            later = rows[1:].compress(_changes([first.gather(rows)]).to_numpy())
    if later is None:
        sample = [series.slice(height // 2, _SAMPLE) for series in columns]
        if _changes(sample).sum() > _SAMPLE // _SHORTEST_RUN:
            return None
        if len(columns) == 1 and first.dtype in (pl.Int64, pl.Int32) and not first.has_nulls():
            return runs_of(first.to_numpy())
        later = _changes(columns).arg_true().to_numpy() + 1
    edges = np.concatenate([[0], later, [height]])
    return edges[:-1], edges[1:] - edges[:-1]


def _changes(columns: list[pl.Series]) -> pl.Series:
    """Whether each row's key differs from the next one's."""
    return reduce(or_, (series[1:].ne_missing(series[:-1]) for series in columns))


def _by_value(table: pl.DataFrame) -> tuple[pl.DataFrame, Partition] | None:
    if (direct := _small_integers(table)) is None:
        return None
    values, low, span = direct
    sizes = tally(values, low, span)
    present = np.flatnonzero(sizes)
    codes = translated(values, low, (sizes > 0).cumsum() - 1)
    series = table.to_series()
    labels = pl.Series(series.name, present + low)
    if series.has_nulls():
        labels = labels.scatter(0, None)
    if isinstance(series.dtype, pl.Enum):
        labels = series.dtype.categories.gather(labels)
    keys = key_table([labels.cast(series.dtype)])
    return keys, Partition.from_codes(codes, len(present), sizes[present])


def _by_hash(table: pl.DataFrame, ordered: bool) -> tuple[pl.DataFrame, Partition] | None:
    """Numbering Polars' hashes is faster than its grouping. Gives up if two keys share a hash."""
    hashes = table.to_series().hash() if table.width == 1 else table.hash_rows()
    codes, examples = number_hashes(hashes.to_numpy())
    keys = table[examples]
    if ordered:
        order = sorted_order(keys)
        ranks = np.empty(len(order), np.int32)
        ranks[order] = np.arange(len(order))
        keys, codes = keys[order], translated(codes, 0, ranks)
    alike = [pl.col(own.name).eq_missing(pl.lit(own).gather("code")).all() for own in keys]
    if not all(
        table.lazy().with_columns(code=codes.view(np.uint32)).select(alike).collect().row(0)
    ):
        return None
    return keys, Partition.from_codes(codes, keys.height)


def _by_polars(table: pl.DataFrame) -> tuple[pl.DataFrame, Partition]:
    grouped = table.lazy().with_row_index("rows").group_by(table.columns).agg("rows")
    lists = grouped.sort(table.columns).collect(engine="in-memory")
    rows = lists.get_column("rows")
    order = rows.explode(empty_as_null=False).to_numpy()
    return lists.drop("rows"), Partition(rows.list.len().to_numpy().astype(np.int64), order)


def look_up(known: pl.DataFrame, table: pl.DataFrame) -> Array:
    """The row of `known` that has each row's key, or -1. Null matches null."""
    if known is table or not known.width:
        return np.arange(known.height)
    if known.schema == table.schema and known.equals(table):  # as in most batches of a scan
        return np.arange(known.height, dtype=np.int32)
    blurred = False
    if known.schema != table.schema:
        shared = {
            name: comparable_type(dtype, table.schema[name]) or dtype
            for name, dtype in known.schema.items()
        }
        blurred = any(dtype.is_float() for dtype in shared.values())
        known, table = known.cast(shared), table.cast(shared)  # type: ignore[arg-type]
    if (ours := _small_integers(known, table.height)) and (theirs := _small_integers(table)):
        positions = np.full(theirs[2], -1)
        wanted = ours[0].astype(np.int64) - theirs[1]
        inside = (wanted >= 0) & (wanted < theirs[2])
        if not (known.to_series().has_nulls() or table.to_series().has_nulls()):
            positions[wanted[inside]] = np.flatnonzero(inside)
            return translated(theirs[0], theirs[1], positions)
    numbered = known.lazy().with_columns(position=pl.int_range(pl.len(), dtype=pl.Int32))
    if blurred:  # large integers that became one float match nothing
        numbered = numbered.unique(known.columns, keep="none")
    joined = table.lazy().join(
        numbered, on=known.columns, how="left", nulls_equal=True, maintain_order="left"
    )
    return joined.select(pl.col("position").fill_null(-1)).collect().to_series().to_numpy()


def comparable_type(left: pl.DataType, right: pl.DataType) -> pl.DataType | None:
    """A dtype in which keys of both dtypes can be matched, if there is one."""
    pair = (left, right)
    if left == right or right == pl.Null:
        return left
    if left == pl.Null:
        return right
    if (text := without_labels(left)) == without_labels(right):
        return text
    if all(dtype.is_integer() for dtype in pair):
        wide = any(dtype in (pl.UInt64, pl.Int128, pl.UInt128) for dtype in pair)
        return pl.Int128() if wide else pl.Int64()
    if all(dtype.is_numeric() for dtype in pair):
        return pl.Float64()
    if isinstance(left, pl.Datetime) and isinstance(right, pl.Datetime):
        same_kind = (left.time_zone is None) == (right.time_zone is None)
        unit = "ns" if "ns" in (left.time_unit, right.time_unit) else "us"
        return pl.Datetime(unit, left.time_zone) if same_kind else None  # type: ignore[arg-type]
    return pl.Duration("ns") if all(isinstance(dtype, pl.Duration) for dtype in pair) else None


def key_text(row: tuple[object, ...]) -> str:
    """A row of a key table as a message quotes it."""
    parts = [repr(value[:60]) if isinstance(value, str) else str(value)[:60] for value in row]
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"


def sorted_order(table: pl.DataFrame) -> Array:
    # With a further column Polars sorts text nearly twice as fast.
    return table.select(pl.arg_sort_by(*table.columns, pl.row_index())).to_series().to_numpy()


def _small_integers(table: pl.DataFrame, room: int = 0) -> tuple[Array, int, int] | None:
    """A single key's values, the lowest of them and their span, if that is narrow.

    Such keys need no hashing. Null, if present, becomes the lowest value.
    """
    if table.width != 1:
        return None
    series = table.to_series()
    if not (series.dtype.is_integer() or isinstance(series.dtype, pl.Enum | pl.Date)):
        return None
    series = series.to_physical()
    low, high = series.min(), series.max()
    if not (isinstance(low, int) and isinstance(high, int)) or max(-low, high) > 2**62:
        return None
    low -= series.has_nulls()
    if high - low > max(len(series), room) + 1024:
        return None
    if series.has_nulls() or series.dtype in (pl.Int128, pl.UInt128):
        series = series.cast(pl.Int64).fill_null(low)
    elif 0 < low <= high - low + 4096:  # a longer table costs less than subtracting
        low = 0
    return series.to_numpy(), low, high - low + 1


def without_labels(dtype: pl.DataType) -> pl.DataType:
    """With String for each Enum and Categorical in it. An Enum lists its labels, used or not."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({n: without_labels(own) for n, own in dtype.to_schema().items()})  # type: ignore[arg-type]
    if isinstance(dtype, pl.List):
        return pl.List(without_labels(dtype.inner))  # type: ignore[arg-type]
    if isinstance(dtype, pl.Array):
        return pl.Array(without_labels(dtype.inner), dtype.size)  # type: ignore[arg-type]
    return pl.String() if isinstance(dtype, pl.Enum | pl.Categorical) else dtype
