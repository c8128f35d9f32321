"""The functions that give a fit without reading rows: loading and merging."""

import os
from collections.abc import Iterable, Mapping

import polars as pl

from polars_regr.api.fit import Fit, as_path
from polars_regr.arguments import Columns, as_column, as_columns
from polars_regr.design.fingerprints import Offered
from polars_regr.design.recipe import leaves
from polars_regr.results import merging
from polars_regr.results.problems import report
from polars_regr.saving import file


def load(path: str | os.PathLike[str], *, expressions: Columns | Mapping[str, pl.Expr] = ()) -> Fit:
    """The fit that `fit.save` wrote. Its per-row verbs need `data`.

    Args:
        expressions: The fit's free expressions, such as `pl.col("x").log()`, which a file cannot
            hold. Names and bases may be among them, so the list of features will do. Each is
            checked against the file; a dict from saved text to expression skips that check.
    """
    given: list[tuple[str | None, str | pl.Expr]]
    if isinstance(expressions, Mapping):
        given = [(text, as_column("expressions", e)) for text, e in expressions.items()]
    else:
        given = [(None, e) for e in leaves(as_columns("expressions", expressions))]
    offered = Offered([(text, e) for text, e in given if isinstance(e, pl.Expr)])
    fitted, closed = file.read(as_path(path), offered)
    return Fit(fitted, None, closed)


def merge(fits: Iterable[Fit]) -> Fit:
    """The fit of all the rows of some fits, which have the same model, columns and bases."""
    if not isinstance(fits, Iterable):
        raise TypeError(f"`fits` must be a list of fits, not a {type(fits).__name__}")
    if not (fits := list(fits)):
        raise ValueError("`fits` is empty; give at least one")
    for position, fit in enumerate(fits):
        if not isinstance(fit, Fit):
            raise TypeError(
                f"`fits[{position}]` is a {type(fit).__name__}, not a Fit; `.collect()` a lazy "
                "fit. Expressions and moving windows cannot be merged"
            )
        fit._require_open("`regr.merge`")
    fitted = merging.merged([fit._fitted() for fit in fits])
    report(fitted)
    return Fit(fitted, None)
