"""Leaving out the rows of a GLM that absorbed effects can predict perfectly."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from polars_regr.linalg.arrays import Array, ratio
from polars_regr.passes.batch import View
from polars_regr.passes.effect_levels import Levels, codes_of, summed_over
from polars_regr.passes.within import without_levels
from polars_regr.solvers.iterative.families import Family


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


def _ends(family: Family, view: View) -> View:
    return view.with_rows(inputs=[family.escape(view.rows.target)], weights=None, expand=None)


def _staying(family: Family, direction: Sequence[Array], view: View) -> View:
    moves = summed_over(direction, codes_of(view.rows))
    return view.without(family.escape(view.rows.target) * moves > 1)
