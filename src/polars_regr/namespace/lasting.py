"""The functions that give a fit without reading rows: loading and merging."""

import os
from collections.abc import Iterable, Mapping

import polars as pl

from polars_regr.arguments import Columns, as_column, as_columns
from polars_regr.engine.partitioned import refuse_across_rows
from polars_regr.features.recipe import leaves
from polars_regr.results import pooling
from polars_regr.results.fit import Fit, as_path
from polars_regr.results.saving import file
from polars_regr.results.saving.expressions import Offered
from polars_regr.results.trouble import report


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
    fitted, across_rows = file.read(as_path(path), offered)
    return Fit(fitted, None, across_rows)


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
        refuse_across_rows(fit._across_rows(), "`regr.merge`")
    fitted = pooling.merged([fit._fitted() for fit in fits])
    report(fitted)
    return Fit(fitted, None)
