"""The public bases. Each is a feature, and an expression that gives its terms as a struct."""

from collections.abc import Callable, Sequence
from datetime import date, timedelta
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import polars as pl

from polars_regr.arguments import (
    Columns,
    as_column,
    as_columns,
    duration,
    number,
    positive_number,
    text,
    whole,
)
from polars_regr.design.basis import Basis
from polars_regr.design.categorical import Categorical
from polars_regr.design.fourier import Fourier
from polars_regr.design.interact import Interact
from polars_regr.design.poly import Poly
from polars_regr.design.recipe import BasisExpr, Recipe, Resolver
from polars_regr.design.scale import Scale
from polars_regr.design.spline import Spline
from polars_regr.design.wavelet import Wavelet
from polars_regr.frame.inputs import Column
from polars_regr.frame.numbers import UNITS_PER_DAY, as_numbers, scale_of
from polars_regr.results.basis_column import basis_column


def poly(columns: Columns, degree: int) -> pl.Expr:
    """The powers `x`, `x^2` ... up to `degree`; for several columns, all their products."""
    sources = tuple(as_columns("columns", columns))
    if not sources:
        raise ValueError("`columns` is empty; give regr.poly at least one")
    return _basis(Recipe("poly", sources, partial(_poly, whole("degree", degree))))


def fourier(
    column: Column, period: float | str | timedelta, order: int = 1, *, name: str | None = None
) -> pl.Expr:
    """The waves `t_sin1`, `t_cos1` ... of a period and its harmonics up to `order`.

    Args:
        period: A number in a numeric column's units, or a duration such as "1y" for a temporal
            column, which is read by the wall clock from 1970-01-01.
        name: Replaces the column's name in the terms, to tell two periods apart.
    """
    options: dict[str, Any] = {"order": whole("order", order)}
    if isinstance(period, str | timedelta):
        length = duration("period", period)
        options |= {"period": length / UNITS_PER_DAY["ns"], "nanoseconds": length}
    else:
        options["period"] = positive_number("period", period)
    stem = None if name is None else text("name", name)
    build = partial(_waves, options)
    return _basis(Recipe("fourier", (as_column("column", column),), build, stem))


def spline(
    column: Column,
    df: int | None = None,
    *,
    knots: Sequence[float | date | timedelta] | None = None,
    degree: int = 3,
    natural: bool = False,
    extrapolate: Literal["null", "linear", "constant"] = "null",
) -> pl.Expr:
    """The B-splines `x_spline1` ..., which with the intercept span a piecewise polynomial.

    Args:
        df: The number of terms, 6 by default. Knots go at quantiles of the distinct values.
        knots: All the knots in ascending order, both ends included, in place of `df`.
        natural: Give a cubic spline no curvature at the end knots.
        extrapolate: What the terms are beyond the end knots.
    """
    options = Spline.checked(degree=degree, natural=natural, extrapolate=extrapolate)
    if natural and degree != 3:
        raise ValueError(f"a natural spline is cubic, but `degree` is {degree}")
    if knots is None:
        spare = 1 if natural else degree
        places, count = None, whole("df", 6 if df is None else df, spare) - spare + 2
    elif df is None:
        count = len(places := _knots(knots))
    else:
        raise ValueError("give `df` or `knots`, not both")
    return _of_each("spline", column, partial(Spline, n_knots=count, knots=places, **options))


def wavelet(column: Column, family: str = "haar", levels: int = 4) -> pl.Expr:
    """The `2^levels − 1` periodised wavelets on the column's range; null outside it.

    Args:
        family: "haar", a Daubechies wavelet such as "db4", or a symlet such as "sym8".
    """
    build = partial(_wavelets, *Wavelet.checked(family=family, levels=levels).values())
    return _basis(Recipe("wavelet", (as_column("column", column),), build))


def categorical(
    column: Column, levels: Sequence[Any] | pl.Series | None = None, *, reference: Any = None
) -> pl.Expr:
    """An indicator `c[level]` for each level, but for a baseline if the other terms span it.

    Args:
        levels: By default an Enum's own, or else the sorted labels of the fitted rows.
        reference: The baseline. By default the first level.
    """
    if levels is not None:
        if isinstance(levels, str):
            raise TypeError(f"`levels` must be a list of labels, not the string {levels!r}")
        levels = pl.Series(levels)
        if levels.is_empty() or levels.has_nulls() or levels.n_unique() < len(levels):
            raise ValueError("`levels` must list at least one label, each once, and no null")
    if reference is not None:
        given, reference = reference, pl.Series([reference])
        if reference.dtype.is_nested() or reference.dtype == pl.Object:
            raise TypeError(f"`reference` must be one label, not {given!r}")
    make = partial(Categorical.of, levels=levels, reference=reference)
    return _of_each("categorical", column, make)


def scale(column: Column) -> pl.Expr:
    """The column less its mean, over its population standard deviation, both as fitted."""
    return _of_each("scale", column, Scale)


def interact(left: Column, right: Column) -> pl.Expr:
    """The product `a*b` of each term of `left` with each term of `right`."""
    sources = (as_column("left", left), as_column("right", right))
    return _basis(Recipe("interact", sources, products))


def _knots(knots: Sequence[float | date | timedelta]) -> tuple[float, ...]:
    if isinstance(knots, str) or not hasattr(knots, "__iter__"):
        raise TypeError(f"`knots` must be a list of positions, not {knots!r}; for a count use `df`")
    series = pl.Series(list(knots), strict=False)
    usable = scale_of(series.dtype) is not None and len(series) > 1
    places = [number("knots", place) for place in as_numbers(series)] if usable else []
    if not places or any(low >= high for low, high in pairwise(places)):
        raise ValueError("`knots` must be two or more ascending values, both ends included")
    return tuple(places)


def _basis(recipe: Recipe) -> pl.Expr:
    return BasisExpr.of(basis_column, recipe)


def _of_each(kind: str, column: Column, make: Callable[..., Basis]) -> pl.Expr:
    return _basis(Recipe(kind, (as_column("column", column),), partial(_each, make)))


def _each(make: Callable[..., Basis], resolver: Resolver, sources: Sequence[Column]) -> list[Basis]:
    return [make(source) for source in resolver.inputs(sources[0])]


def _waves(options: dict[str, Any], resolver: Resolver, sources: Sequence[Column]) -> list[Basis]:
    length, period = options.get("nanoseconds"), options["period"]
    # As a column the waves must not depend on the other rows, since nothing would remember them.
    calendar = resolver.in_model and length is not None and length % duration("", "1mo") == 0
    bases: list[Basis] = []
    for source in resolver.inputs(sources[0]):
        if length is None and source.dtype.is_temporal():
            meant = [f"'{period:.0f}{unit}'" for unit in ("h", "d", "w", "mo") if period % 1 == 0]
            raise TypeError(
                f"`period` is the bare number {period:g}, but {source} is {source.dtype}; write "
                f"a duration: {', '.join(meant or [repr('1y')])} or `timedelta(days={period:g})`"
            )
        is_dated = isinstance(source.dtype, pl.Date | pl.Datetime)
        bases.append(Fourier(source, **options, calendar=calendar and is_dated))
    return bases


def _wavelets(
    family: str, levels: int, resolver: Resolver, sources: Sequence[Column]
) -> list[Basis]:
    make = partial(Wavelet, family=family, levels=levels, scaling=not resolver.intercept)
    return _each(make, resolver, sources)


def _poly(degree: int, resolver: Resolver, sources: Sequence[Column]) -> list[Basis]:
    return [Poly(tuple(resolver.bases(sources)), degree)]


def products(resolver: Resolver, sources: Sequence[Column]) -> list[Basis]:
    return [Interact(tuple(map(resolver.one_basis, sources)))]
