"""A design in which each group numbers only the levels that it saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polars_regr.design.basis import Basis, Composite
from polars_regr.design.categorical import Categorical
from polars_regr.design.interact import Interact
from polars_regr.linalg.arrays import Array


@dataclass(frozen=True, eq=False)
class _Renumbered(Categorical):
    """The state `(G, all levels)` is each level's number within each group, or -1."""

    def expand(self, inputs: Sequence[Array], state: Any, groups: Array, out: Array) -> None:
        known = (inputs[0] >= 0) & (inputs[0] < state.shape[1])
        own = state[groups, np.where(known, inputs[0], 0).astype(np.intp)]
        super().expand([np.where(known, own, -1)], None, groups, out)


def with_own_levels(basis: Basis, state: Any, n_groups: int) -> tuple[Basis, Any, Array]:
    """That basis, its state, and where its terms `(G, t)` lie among those of `basis`, or -1."""
    if isinstance(basis, Composite) and basis.label_inputs():
        pairs = zip(basis.parts, basis.states(state), strict=True)
        parts, states, places = zip(
            *(with_own_levels(*pair, n_groups) for pair in pairs), strict=True
        )
        if isinstance(basis, Interact):
            left, right = places[0][:, :, None], places[1][:, None]
            grid = np.where((left < 0) | (right < 0), -1, left * basis.shape[1] + right)
            return replace(basis, parts=parts), states, grid.reshape(n_groups, -1)
        spans = zip(places, basis.spans, strict=True)
        moved = [np.where(own < 0, -1, own + span[2].start) for own, span in spans]
        return replace(basis, parts=parts), states, np.concatenate(moved, axis=1)
    if not (isinstance(basis, Categorical) and basis.learns and basis.terms):
        return basis, state, np.tile(np.arange(len(basis.terms)), (n_groups, 1))
    assert basis.levels is not None
    numbers = np.where(seen := state[0], seen.cumsum(axis=1, dtype=np.int16) - 1, -1)
    levels = np.full((n_groups, count := max(numbers.max() + 1, 1)), -1)
    groups, own = np.nonzero(seen)
    levels[groups, numbers[groups, own]] = own - basis.first
    narrow = _Renumbered(basis.source, basis.levels[:count], full=basis.full)
    return narrow, numbers, levels[:, basis.first :]
