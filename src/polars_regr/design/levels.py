"""Restating a summary when a categorical gains levels, without its rows.

A new level adds columns of zeros. One that sorts first also displaces a group's baseline, whose
indicator is then needed: it is one less the other indicators. In an interaction that takes the
term which the indicators multiply, so that term must be in the design.
"""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_regr.design.basis import Basis, Composite, OfColumn
from polars_regr.design.categorical import Categorical
from polars_regr.design.interact import Interact
from polars_regr.design.poly import Poly
from polars_regr.design.terms import Design
from polars_regr.frame.keys import key_table, look_up
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.triangles import triangularize

# A term as a sorted product of atoms, each a basis of one column and a position among its terms.
Product: TypeAlias = tuple[tuple[str, int], ...]


def leaves(basis: Basis, state: Any = None) -> Iterator[tuple[OfColumn, Any]]:
    """The bases of single columns with their states, one for each of `basis.inputs`."""
    if isinstance(basis, OfColumn):
        yield basis, state
    else:
        assert isinstance(basis, Composite)
        for part, own in zip(basis.parts, basis.states(state), strict=True):
            yield from leaves(part, own)


def nested(basis: Basis, states: Iterator[Any]) -> Any:
    """The state of `basis`, from those of its leaves."""
    if not isinstance(basis, Composite):
        return next(states)
    state = tuple(nested(part, states) for part in basis.parts)
    return state if basis.learns else None


def open_levels(basis: Basis) -> pl.Series | None:
    """The levels of a categorical that read them from the data."""
    return basis.levels if isinstance(basis, Categorical) and not basis.fixed else None


def level_positions(old: pl.Series, new: pl.Series | None) -> Array:
    assert new is not None
    return look_up(key_table([new]), key_table([old]))


def restated(summary: Summary, old: Design, old_state: Any, new: Design, new_state: Any) -> Summary:
    """The same rows in the terms of `new`, whose groups have at least the levels they had.

    The summary's arrays may have further axes after the groups, as those of folds do.
    """
    displaced = {}
    pairs = zip(leaves(old, old_state), leaves(new, new_state), strict=True)
    for (before, had), (after, has) in pairs:
        if (levels := open_levels(before)) is not None and len(levels):
            baselines = level_positions(levels, open_levels(after))[had[1]]
            if len(groups := np.flatnonzero(had[0].any(axis=1) & (baselines != has[1]))):
                displaced[_identity(after)] = after, groups, baselines[groups]
    if not displaced and len(old.terms) == len(new.terms):
        return summary
    others = np.arange(summary.shift.shape[-1] - len(old.terms))  # any instruments, and the target
    summary = _widened(summary, np.append(_places(old, new), len(new.terms) + others))
    for basis, groups, baselines in displaced.values():
        _add_indicators(summary, new, basis, groups, baselines)
    r = triangularize(summary.r.reshape(-1, *summary.r.shape[-2:]))
    return replace(summary, r=r.reshape(*summary.r.shape[:-2], *r.shape[1:]))


def _places(old: Basis, new: Basis) -> Array:
    """Where each of the old terms lies among the new."""
    if len(old.terms) in (0, len(new.terms)):
        return np.arange(len(old.terms))
    if isinstance(old, Categorical) and isinstance(new, Categorical) and old.levels is not None:
        return level_positions(old.levels, new.levels)[1:] - 1
    assert isinstance(old, Composite) and isinstance(new, Composite)
    parts = list(map(_places, old.parts, new.parts))
    if isinstance(new, Interact):
        return np.ravel(np.add.outer(parts[0] * new.shape[1], parts[1]))
    return np.concatenate([own + span[2].start for own, span in zip(parts, new.spans, strict=True)])


def _widened(summary: Summary, places: Array) -> Summary:
    """A copy with its columns, of which the target is the last, at `places` among zeros."""

    def spread(array: Array) -> Array:
        wide = np.zeros((*array.shape[:-1], places[-1] + 1))
        wide[..., places] = array
        return wide

    if (centres := summary.centres) is not None:
        at = [*places.tolist(), -1]
        centres = replace(centres, steps=tuple((at[t], at[s], v) for t, s, v in centres.steps))
    shift, offset, r = map(spread, (summary.shift, summary.offset, summary.r))
    return replace(summary, shift=shift, offset=offset, r=r, centres=centres)


def _add_indicators(
    summary: Summary, design: Design, basis: OfColumn, groups: Array, baselines: Array
) -> None:
    """Fill in, in place, the terms of the levels that were these groups' baselines."""
    name, products = _identity(basis), _products(design)
    part = stacks.take(summary, groups)
    if part.centres is not None:  # interactions hold plain powers
        part = part.about(replace(part.centres, values=np.zeros_like(part.centres.values)))
    positions: dict[Product, list[int]] = {}
    for position, product in enumerate(products):
        positions.setdefault(product, []).append(position)
    for position, product in enumerate(products):
        if (name, 0) not in product:
            continue
        rest = tuple(atom for atom in product if atom[0] != name)
        if len(rest) < len(product) - 1 or (rest and rest not in positions):
            raise ValueError(
                f"a new level of {basis.source} sorts before a group's baseline, and terms such "
                f"as {design.terms[position]!r} cannot be restated without the earlier rows; "
                "give `regr.categorical` its `levels=`, or make both sides of each "
                "`regr.interact` features as well, and fit again"
            )
        # A product that is listed twice, under two names, is filled in once for each.
        repeat = positions[product].index(position)
        members = (tuple(sorted((*rest, (name, level)))) for level in range(len(basis.terms)))
        family = np.array([positions[member][repeat] for member in members])
        for field, constant in (("shift", 1.0), ("offset", 0.0), ("r", 0.0)):
            columns = getattr(part, field)
            whole = columns[..., positions[rest][0]] if rest else constant
            missing = whole - columns[..., family].sum(axis=-1)
            getattr(summary, field)[groups, ..., family[baselines - 1]] = missing


def _products(basis: Basis) -> list[Product]:
    if isinstance(basis, OfColumn):
        return [((_identity(basis), i),) for i in range(len(basis.terms))]
    assert isinstance(basis, Composite)
    parts = list(map(_products, basis.parts))
    if isinstance(basis, Interact):
        return [tuple(sorted(a + b)) for a in parts[0] for b in parts[1]]
    terms = [product for part in parts for product in part]
    if isinstance(basis, Poly):
        return [tuple(sorted(atom for i in p for atom in terms[i])) for p in basis.products]
    return terms


def _identity(basis: OfColumn) -> str:
    """The same for two bases just if they make the same values, whatever their names."""
    options = [getattr(basis, field.name) for field in fields(basis)[1:]]
    plain = [value.to_list() if isinstance(value, pl.Series) else value for value in options]
    return repr((basis.name, basis.source.column, basis.source.path, plain))
