"""Restating a summary when a categorical gains levels, without its rows.

A new level adds columns of zeros. One that sorts first also displaces a group's baseline, whose
indicator is then needed: it is the sum over all levels, less the other indicators. The design
spans that sum, since only then does a categorical have a baseline.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_regr.design.basis import Basis, Composite, OfColumn, leaves
from polars_regr.design.categorical import Categorical
from polars_regr.design.interact import Interact
from polars_regr.design.monomials import identity, products
from polars_regr.design.terms import Design
from polars_regr.frame.keys import key_table, look_up
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.narrowing import widened
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.triangles import triangularize

# A product of numeric terms, and the categoricals that multiply it.
Table: TypeAlias = tuple[tuple[tuple[str, int], ...], tuple[str, ...]]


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
    """The same rows in the terms of `new`, whose groups have at least the levels they had."""
    baselines, displaced = {}, {}
    pairs = zip(leaves(old, old_state), leaves(new, new_state), strict=True)
    for (before, had), (after, has) in pairs:
        if (levels := open_levels(before)) is not None and len(levels):
            name = _identity(after)
            baselines[name] = level_positions(levels, open_levels(after))[had[1]]
            moved = had[0].any(axis=1) & (baselines[name] != has[1])
            if moved.any() and isinstance(after, Categorical) and not after.full:
                displaced[name] = moved
    if not displaced and len(old.terms) == len(new.terms):
        return summary
    others = np.arange(summary.shift.shape[-1] - len(old.terms))  # any instruments, and the target
    places = np.append(_places(old, new), len(new.terms) + others)
    summary = widened(summary, np.tile(places, (summary.n_groups, 1)), places[-1] + 1)
    if (centres := summary.centres) is not None:
        at = [*places.tolist(), -1]
        steps = tuple((at[term], at[lower], variable) for term, lower, variable in centres.steps)
        summary = replace(summary, centres=replace(centres, steps=steps))
    if displaced:
        groups = np.flatnonzero(np.logical_or.reduce(list(displaced.values())))
        _add_indicators(summary, new, groups, displaced, stacks.take(baselines, groups))
    return replace(summary, r=triangularize(summary.r))


def _places(old: Basis, new: Basis) -> Array:
    """Where each of the old terms lies among the new."""
    if len(old.terms) in (0, len(new.terms)):
        return np.arange(len(old.terms))
    if isinstance(old, Categorical) and isinstance(new, Categorical) and old.levels is not None:
        return level_positions(old.levels, new.levels)[old.first :] - old.first
    assert isinstance(old, Composite) and isinstance(new, Composite)
    parts = list(map(_places, old.parts, new.parts))
    if isinstance(new, Interact):
        return np.ravel(np.add.outer(parts[0] * new.shape[1], parts[1]))
    return np.concatenate([own + span[2].start for own, span in zip(parts, new.spans, strict=True)])


def _add_indicators(
    summary: Summary,
    design: Design,
    groups: Array,
    displaced: Collection[str],
    baselines: Mapping[str, Array],
) -> None:
    """Fill in, in place, the terms of the levels that were these groups' `baselines`."""
    part = stacks.take(summary, groups)
    if part.centres is not None:  # interactions hold plain powers
        part = part.about(replace(part.centres, values=np.zeros_like(part.centres.values)))
    columns = np.concatenate([part.shift[:, None], part.offset[:, None], part.r], axis=1)
    constant = np.zeros(columns.shape[:-1])
    constant[..., 0] = 1
    # Each table has the columns of all its cells, with a leading axis for each categorical.
    tables: dict[Table, Array] = {((), ()): constant}
    for numeric, labels, positions, cells in _tables(design):
        names = tuple(map(_identity, labels))
        table = np.zeros((*(len(label.labels) for label in labels), *constant.shape))
        table[cells] = np.moveaxis(columns[..., positions if labels else positions[:1]], -1, 0)
        short = [axis for axis, label in enumerate(labels) if not label.full]
        sums = [_sum(tables, numeric, names[:axis] + names[axis + 1 :]) for axis in short]
        complete = len(set(names)) == len(names) and all(total is not None for total in sums)
        for axis, total in zip(short, sums, strict=True) if complete else ():
            baseline = baselines.get(names[axis], np.zeros(len(groups), np.intp))
            is_baseline = np.arange(table.shape[axis])[:, None] == baseline
            missing = np.expand_dims(total - table.sum(axis=axis), len(labels) - 1)
            np.moveaxis(table, axis, len(labels) - 1)[...] += missing * is_baseline[:, :, None]
        if complete:
            tables[numeric, names] = table
        if moved := [labels[axis] for axis in short if names[axis] in displaced]:
            if not complete:
                raise ValueError(
                    f"a new level of {moved[0].source} sorts before a group's baseline, and terms "
                    f"such as {design.terms[positions[0]]!r} cannot be restated without the "
                    "earlier rows; give `regr.categorical` its `levels=`, and fit again"
                )
            for position, column in zip(positions, table[cells], strict=True):
                summary.shift[groups, position], summary.offset[groups, position] = column.T[:2]
                summary.r[groups, :, position] = column[:, 2:]


def _tables(design: Design) -> Iterator[tuple[Any, tuple[Categorical, ...], list[int], Any]]:
    """The terms by numeric product and categoricals, simplest first: their positions and cells."""
    found: dict[Any, list[tuple[int, list[int]]]] = {}
    names = {basis: _identity(basis) for basis, _ in leaves(design)}
    for position, atoms in enumerate(products(design)):
        atoms = tuple(sorted(atoms, key=lambda atom: (names[atom[0]], atom[1])))
        numeric = tuple((names[b], i) for b, i in atoms if not isinstance(b, Categorical))
        levels = [(b, b.first + i) for b, i in atoms if isinstance(b, Categorical)]
        key = numeric, tuple(basis for basis, _ in levels)
        found.setdefault(key, []).append((position, [level for _, level in levels]))
    for key in sorted(found, key=lambda key: (len(key[1]), -sum(b.full for b in key[1]))):
        positions, cells = zip(*found[key], strict=True)
        yield key[0], key[1], list(positions), tuple(np.array(cells).T) or None


def _sum(tables: Mapping[Table, Array], numeric: Any, names: tuple[str, ...]) -> Array | None:
    """A table, summed out of any that has those categoricals among its own."""
    for (product, own), table in tables.items():
        if product == numeric and set(names) <= set(own):
            return table.sum(axis=tuple(i for i, name in enumerate(own) if name not in names))  # type: ignore[no-any-return]
    return None


def _identity(basis: OfColumn) -> str:
    return identity(basis, basis.source.column, ignored="full")
