"""Terms as products of the terms of single columns, which shows what they have in common."""

from dataclasses import fields
from typing import TypeAlias

import polars as pl

from polars_regr.design.basis import Basis, Composite, OfColumn
from polars_regr.design.interact import Interact
from polars_regr.design.poly import Poly

# A basis of one column, and a position among its terms.
Atom: TypeAlias = tuple[OfColumn, int]


def products(basis: Basis) -> list[tuple[Atom, ...]]:
    """The atoms that each term multiplies."""
    if isinstance(basis, OfColumn):
        return [((basis, i),) for i in range(len(basis.terms))]
    assert isinstance(basis, Composite)
    parts = list(map(products, basis.parts))
    if isinstance(basis, Interact):
        return [a + b for a in parts[0] for b in parts[1]]
    terms = [product for part in parts for product in part]
    if isinstance(basis, Poly):
        return [tuple(atom for i in own for atom in terms[i]) for own in basis.products]
    return terms


def identity(basis: OfColumn, column: str, ignored: str = "") -> str:
    """The same for two bases just if they make the same values, whatever their names."""
    options = [getattr(basis, own.name) for own in fields(basis)[1:] if own.name != ignored]
    plain = [value.to_list() if isinstance(value, pl.Series) else value for value in options]
    kind = "number" if basis.is_input and not basis.label_inputs() else basis.name
    return repr((kind, column, basis.source.path, plain))
