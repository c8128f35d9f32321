"""A basis as an expression in its own right."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from polars_regr.design.layout import Layout
from polars_regr.design.recipe import Recipe, Resolver, leaves
from polars_regr.design.terms import Design, Learned
from polars_regr.frame.inputs import Catalog
from polars_regr.frame.numbers import to_frame, to_series
from polars_regr.linalg import threads
from polars_regr.linalg.rows import rows_per_block
from polars_regr.models.model import floats
from polars_regr.passes.batch import Batch
from polars_regr.passes.expression import Operands, when_typed


def basis_column(recipe: Recipe) -> pl.Expr:
    """A struct of the terms. What the basis learns, it learns from each group of the context."""
    sources = list(leaves(recipe.sources))
    column = when_typed(sources, partial(_plan, recipe))
    if recipe.output is not None:
        return column.alias(recipe.output)
    names = [
        s if isinstance(s, str) else s.meta.output_name(raise_if_undetermined=False)
        for s in sources
    ]
    known = [name for name in names if name is not None]
    return column.alias(_name(recipe, known)) if len(known) == len(names) else column


def _name(recipe: Recipe, columns: Iterable[str]) -> str:
    return f"{recipe.stem or '_'.join(dict.fromkeys(columns))}_{recipe.kind}"


def _plan(recipe: Recipe, catalog: Catalog) -> pl.Expr:
    bases = Resolver(catalog, hidden=(), intercept=True).build(recipe)
    design = Design(tuple(bases), intercept=False, centre=False)
    design.require_known_terms(f"regr.{recipe.kind} as an expression")
    layout = Layout(design, (), False, (), None, (), catalog.computed)
    operands = Operands.of({s.column: layout.expression(s.column) for s in design.inputs})
    apply = operands.per_row_of_group if design.learns else operands.per_row
    column = apply(partial(_terms, layout), pl.Struct(floats(*design.terms)))
    return column.alias(_name(recipe, (source.name for source in design.inputs)))


def _terms(layout: Layout, batch: Batch) -> pl.Series:
    design, rows, learned = layout.design, batch.rows(layout, None).screen(), Learned()
    if design.learns:
        usable = rows.compact()
        with np.errstate(all="ignore"):
            learned = Learned(design.settle(design.observe(usable.inputs, None, usable.partition)))
    rows = replace(rows, expand=design.expander(learned), n_expanded=len(design.terms))
    out = np.empty((len(design.terms), batch.frame.height))

    def fill(span: slice) -> None:
        out[:, span] = rows.terms(span)

    threads.run(fill, threads.spans(batch.frame.height, rows_per_block(len(out))))
    if rows.dropped is not None:
        out[:, rows.dropped] = np.nan
    fields = [
        to_series(name, term, pl.Float64()) for name, term in zip(design.terms, out, strict=True)
    ]
    return to_frame(fields, batch.frame.height).to_struct()
