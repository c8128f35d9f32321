"""Leaving out the rows of a GLM that absorbed effects can predict perfectly."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from polars_regr.linalg.arrays import Array, ratio
from polars_regr.linalg.connections import tied_levels
from polars_regr.linalg.multigrid import Matrix
from polars_regr.passes.batch import View
from polars_regr.passes.effect_levels import Levels, codes_of, summed_over
from polars_regr.passes.within import without_levels
from polars_regr.solvers.iterative.families import Family


def without_one_way_links(levels: Levels, family: Family) -> Levels:
    """Without the rows that the first two effects separate, which would take Newton many steps.

    A row inside the range ties the moves of its two levels. One at an end only orders them, and
    can move unless a cycle of such rows leads back.
    """
    from scipy.sparse.csgraph import connected_components

    if len(levels.effects) < 2:
        return levels
    tied = tied_levels(levels.table(levels.rows.then(partial(_inside, family))))
    if not (count := max(own.max(initial=0) for own in tied)):
        return levels
    orders = reduce(add, levels.rows.map(partial(_orders, family, tied, count + 1)))
    orders.sum_duplicates()  # SciPy 1.13.0 leaves them, and its search would then never end
    cycles, ends = connected_components(orders, connection="strong")[1], orders.tocoo().coords
    if (cycles[ends[0]] == cycles[ends[1]]).all():
        return levels
    return replace(levels, rows=levels.rows.then(partial(_linked, [cycles[own] for own in tied])))


def without_uniform_levels(levels: Levels, family: Family) -> tuple[Levels, list[Array]]:
    """Without the levels whose outcomes are all at one end of the range, again and again.

    Also gives each level's plain mean of the target.
    """
    gone, rows = [np.zeros(keys.height, bool) for keys in levels.keys], levels.rows
    while True:
        found = zip(
            levels.counts(rows), levels.sums(rows.then(partial(_ends, family))), strict=True
        )
        sums = [(count, *own) for count, own in found]
        uniform = [(np.abs(ends) == count) & (count > 0) for count, ends, _ in sums]
        if not any(map(np.any, uniform)):
            return replace(levels, rows=rows), [ratio(total, count) for count, _, total in sums]
        gone = [before | more for before, more in zip(gone, uniform, strict=True)]
        rows = levels.rows.then(partial(without_levels, gone))


def without_escaping(levels: Levels, family: Family, direction: Sequence[Array]) -> Levels:
    """Without the rows that a `direction` of the effects takes further than 1 towards their end."""
    return replace(levels, rows=levels.rows.then(partial(_staying, family, direction)))


def _inside(family: Family, view: View) -> View:
    return view.with_rows(weights=1 - np.abs(family.escape(view.rows.target)))


def _orders(family: Family, tied: Sequence[Array], count: int, view: View) -> Matrix:
    """A link between two sets of tied levels for each row at an end, in the end's direction."""
    from scipy.sparse import csr_array

    rows = np.flatnonzero(ends := family.escape(view.rows.target))
    first, second = (own[at[rows]] for own, at in zip(tied, codes_of(view.rows), strict=False))
    apart = first != second
    links = np.where(ends[rows[apart]] > 0, both := [first[apart], second[apart]], both[::-1])
    return csr_array((np.ones(links.shape[1]), tuple(links)), (count, count))


def _linked(cycles: Sequence[Array], view: View) -> View:
    first, second = (own.take(at) for own, at in zip(cycles, codes_of(view.rows), strict=False))
    return view.without(first != second)


def _ends(family: Family, view: View) -> View:
    return view.with_rows(inputs=[family.escape(view.rows.target)], weights=None, expand=None)


def _staying(family: Family, direction: Sequence[Array], view: View) -> View:
    moves = summed_over(direction, codes_of(view.rows))
    return view.without(family.escape(view.rows.target) * moves > 1)
