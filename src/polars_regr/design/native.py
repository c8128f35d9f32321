"""The bases as Polars expressions that call no Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_regr.design.basis import Number, OfColumn
from polars_regr.design.categorical import Categorical
from polars_regr.design.changes import Leaves
from polars_regr.design.fourier import MONTH, NEAR, Fourier
from polars_regr.design.instant import Instant
from polars_regr.design.piecewise import Piecewise
from polars_regr.design.scale import Scale
from polars_regr.design.spline import Spline
from polars_regr.frame.numbers import UNITS_PER_DAY, ticks_per_day
from polars_regr.linalg.arrays import Array

_DTYPES = {"f": pl.Float64(), "i": pl.Int64(), "b": pl.Boolean()}


class Program:
    """An expression in steps. Values are fields of a struct, so each is worked out only once.

    `group` is each row's position in the fit, or null.
    """

    def __init__(self, columns: Sequence[pl.Expr]) -> None:
        named = [column.alias(f"_{i}") for i, column in enumerate(columns)]
        self._struct, self._count = pl.struct(named or [pl.lit(0).alias("_")]), len(named)
        self.given = [pl.field(f"_{i}") for i in range(len(named))]
        self.group = pl.lit(0, pl.Int64)

    def let(self, *values: pl.Expr, names: Sequence[str] = ()) -> list[pl.Expr]:
        """Expressions that stand for these values. Given `names`, they replace earlier ones."""
        names = names or [f"_{self._count + i}" for i in range(len(values))]
        if values:
            named = (value.alias(name) for value, name in zip(values, names, strict=True))
            self._struct = self._struct.struct.with_fields(named)
            self._count += len(values)
        return [pl.field(name) for name in names]

    def result(self, value: pl.Expr) -> pl.Expr:
        return self._struct.struct.with_fields(value.alias("result")).struct.field("result")

    def of_group(self, values: Array) -> pl.Expr:
        return table(values, self.group)


def table(values: Array, index: pl.Expr) -> pl.Expr:
    """`values[index]`. Where `index` is null, it is null or any of them."""
    dtype = _DTYPES[values.dtype.kind]
    if (values == values[0]).all():
        return pl.lit(values[0].item(), dtype)
    # Unlike `gather` from a Series, this is elementwise, and so streams.
    return pl.lit(values.tolist(), pl.List(dtype)).list.get(index)


def position_in(known: pl.Series, column: pl.Expr) -> pl.Expr:
    """Where each value is in `known`, or null. Dtypes that match in `predict` match here."""
    dtype: Any = known.dtype
    if isinstance(dtype, pl.Categorical | pl.Enum | pl.String | pl.Null):
        dtype = pl.String
    elif dtype.is_float() or (dtype.is_integer() and not (known.cast(float).abs() >= 2**53).any()):
        dtype = pl.Float64
    elif dtype.is_integer() and dtype != pl.UInt128:
        dtype = pl.Int128
    elif dtype.is_temporal() or dtype.is_decimal():  # a cast could round one value to another
        dtype = None
    if dtype is not None:
        known, column = known.cast(dtype), column.cast(dtype)
    places = pl.int_range(len(known), dtype=pl.Int64, eager=True)
    return column.replace_strict(known, places, default=None, return_dtype=pl.Int64)


def _ticks(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """In the fitted unit, whatever the data's."""
    if isinstance(dtype, pl.Datetime):
        return column.dt.epoch(dtype.time_unit)
    return column.cast(dtype).to_physical()


def numbers(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Like `as_numbers`, for a column that had `dtype` when it was fitted."""
    if dtype == pl.Date:  # it may now hold datetimes
        ticks, per_day = column.dt.epoch("us"), UNITS_PER_DAY["us"]
        return ticks // per_day + ticks % per_day / per_day
    if dtype.is_temporal():
        return _ticks(column, dtype) / float(ticks_per_day(dtype))
    return column.cast(pl.Float64)


def encoded(basis: OfColumn, column: pl.Expr) -> pl.Expr:
    """Like `basis.encode`, but null for a label that is no level."""
    dtype = basis.source.dtype
    if isinstance(basis, Categorical):
        assert basis.levels is not None
        return position_in(basis.levels, column)
    if isinstance(basis, Instant):
        if ticks_per_day(dtype) > basis.unit:
            return (ticks := _ticks(column, dtype)) // 1000 + ticks % 1000 / 1000
        return column.dt.epoch("us").cast(pl.Float64)
    if isinstance(basis, Fourier) and isinstance(dtype, pl.Datetime | pl.Duration):
        if basis.time_zone is not None:
            column = column.dt.convert_time_zone(basis.time_zone).dt.replace_time_zone(None)
        if cycle := basis.cycle(dtype):
            return _ticks(column, dtype) % cycle / float(ticks_per_day(dtype))
    return numbers(column, dtype)


def native_terms(program: Program, leaves: Leaves, position: int, x: pl.Expr) -> list[pl.Expr]:
    """The terms of one `encoded` input. They are null or NaN where `expand` gives NaN."""
    basis, state = leaves.bases[position]
    if isinstance(basis, Number):
        return [_number(program, basis, leaves.centres.get(position), x)]
    if isinstance(basis, Scale):
        return [(x - program.of_group(state[0])) / program.of_group(state[1])]
    if isinstance(basis, Categorical):
        return _indicators(program, basis, state, x)
    if isinstance(basis, Fourier):
        return _waves(program, basis, state, x)
    if isinstance(basis, Spline):
        x = x.clip(-1e200, 1e200) if basis.extrapolate == "constant" else x  # as at infinity
        return _spline(program, leaves.pieces[position], x)
    raise TypeError(
        f"`to_expr()` cannot write regr.{basis.name} of {basis.source.name!r} as an expression; "
        "use `predict`, or `regr.spline` in its place"
    )


def _number(program: Program, basis: Number, centres: Array | None, x: pl.Expr) -> pl.Expr:
    if centres is not None:
        # In two steps, so that a centre need not be a whole number of the input's units.
        coarse = centres * basis.unit if basis.unit == 1 else np.rint(centres * basis.unit)
        x = x - program.of_group(coarse)
        x = x + program.of_group(basis.less(coarse, centres)) if basis.unit > 1 else x
    return x if basis.unit == 1 else x / basis.unit


def _indicators(program: Program, basis: Categorical, state: Any, code: pl.Expr) -> list[pl.Expr]:
    if state is not None:
        seen, baseline = state
        known = table(seen.ravel(), program.group * seen.shape[1] + code)
        if not basis.full:
            code = code * (code != program.of_group(baseline))
        (code,) = program.let(pl.when(known).then(code))
    return [(code == level).cast(pl.Float64) for level in range(basis.first, len(basis.labels))]


def _waves(program: Program, basis: Fourier, state: Any, time: pl.Expr) -> list[pl.Expr]:
    if state is not None and (state[0] >= 0).any():
        anchor = program.of_group(state[0])
        nearest = ((time / MONTH - anchor).round() + anchor) * MONTH
        is_near = (anchor >= 0) & ((time - nearest).abs() <= NEAR * MONTH)
        (time,) = program.let(pl.when(is_near).then(nearest).otherwise(time))
    period, leading, turns = basis.period, basis.leading, (time / basis.period).round()
    (angle,) = program.let(
        (time - turns * leading - turns * (period - leading)) * (2 * np.pi / period)
    )
    angles = [angle * k for k in range(1, basis.order + 1)]
    return program.let(*(wave for each in angles for wave in (each.sin(), each.cos())))


def _spline(program: Program, pieces: Piecewise, x: pl.Expr) -> list[pl.Expr]:
    knots, (n_groups, n_pieces, _, _) = pieces.knots.T, pieces.coefficients.shape
    passed = [x >= program.of_group(knot) for knot in knots[:-1]]
    passed.append(x > program.of_group(knots[-1]))
    cell = pl.sum_horizontal(passed).cast(pl.Int64) + program.group * (n_pieces * (n_groups > 1))
    (cell,) = program.let(cell)
    distance = x - table(pieces.centres.ravel(), cell)
    (place,) = program.let(distance / table(pieces.widths.ravel(), cell))

    def polynomial(coefficients: Array) -> pl.Expr:
        total = table(coefficients[:, :, -1].ravel(), cell)
        for power in reversed(range(coefficients.shape[2] - 1)):
            total = total * place + table(coefficients[:, :, power].ravel(), cell)
        return total

    return program.let(*map(polynomial, np.moveaxis(pieces.coefficients, -1, 0)))
