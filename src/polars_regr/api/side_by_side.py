"""The functions of several fits: `compare` and `table`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar, overload

import polars as pl

from polars_regr.api.fit import Fit, LazyFit
from polars_regr.arguments import Data, each, flag, share, text, whole
from polars_regr.passes.streaming import Frames, scan
from polars_regr.report.table import Style, tabulated
from polars_regr.results.comparison import compared, comparison_schema

F = TypeVar("F")
Several: TypeAlias = Iterable[F] | Mapping[str, F]


@overload
def compare(fits: Several[Fit]) -> pl.DataFrame: ...  # type: ignore[overload-overlap]
@overload
def compare(fits: Several[Fit | LazyFit]) -> pl.LazyFrame: ...
def compare(fits: Several[Fit | LazyFit]) -> Data:
    """A row per group and fit: `aic`, `bic`, and the test against the fit before, if nested.

    Args:
        fits: Fits of the same rows, in a list or in a dict by name. Any lazy one makes the
            result lazy.
    """
    named = _by_name(fits)
    schema = comparison_schema({name: fit._plan for name, fit in named.items()})

    def result() -> pl.DataFrame:
        return compared({name: fit._fitted() for name, fit in named.items()})

    def produce(columns: list[str] | None) -> Frames:
        yield result()

    lazy = [fit._data for fit in named.values() if isinstance(fit, LazyFit)]
    return scan(produce, schema, lazy) if lazy else result()


def table(
    fits: Fit | LazyFit | Several[Fit | LazyFit],
    *,
    terms: Sequence[str] | Mapping[str, str] | None = None,
    digits: int = 3,
    stars: Sequence[float] = (0.05, 0.01, 0.001),
    exponentiate: bool = False,
) -> pl.DataFrame:
    """A paper's table, as a frame of text with a column for each fit or group.

    `print` shortens a long frame; `.show(limit=None)` prints all its lines.

    Args:
        fits: One fit, a list, or a dict by name. Lazy ones are fitted now.
        terms: The terms or features to show, in order; a dict also gives them labels.
        digits: The least decimals. There are more where an error would show under two digits.
        stars: An estimate gets a star for each of these that its p-value is below.
        exponentiate: Show odds or rate ratios, as `inference` does.
    """
    labels = None
    if terms is not None:
        shown = each("terms", [terms] if isinstance(terms, str) else terms, text)
        labels = {t: text("terms", terms[t]) if isinstance(terms, Mapping) else t for t in shown}
    limits, digits = each("stars", stars, share), whole("digits", digits, 0, 15)
    style = Style(labels, digits, limits, flag("exponentiate", exponentiate))
    named = _by_name([fits] if isinstance(fits, Fit | LazyFit) else fits)
    fitted = {name: fit._fitted() for name, fit in named.items()}
    return tabulated(fitted, style, named=isinstance(fits, Mapping))


def _by_name(fits: Several[Fit | LazyFit]) -> dict[str, Fit | LazyFit]:
    if not isinstance(fits, Iterable) or isinstance(fits, str | pl.DataFrame):
        raise TypeError(f"`fits` must be a list or a dict of fits, not a {type(fits).__name__}")
    if isinstance(fits, Mapping):
        named = {str(name): fit for name, fit in fits.items()}
    else:
        named = {f"({number})": fit for number, fit in enumerate(fits, 1)}
    if not named:
        raise ValueError("`fits` is empty; give at least one")
    for name, fit in named.items():
        if not isinstance(fit, Fit | LazyFit):
            raise TypeError(
                f"{name!r} in `fits` is a {type(fit).__name__}, not a Fit or a LazyFit; "
                "expressions and moving windows cannot be set side by side"
            )
    return named
