"""Passes over the tiles of the groups that a solver is still working on."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.rows import Rows
from polars_regr.solvers.iterative.tiles import Axes, Tile, cut

T = TypeVar("T")

# Working on this many rows of finished groups costs less than packing the others anew.
_IDLE_ROWS = 2000


class Sweep(Protocol):
    def __call__(self, task: Callable[[Tile, Any], T], state: Any, groups: Array) -> T:
        """Merge the stacks that `task` makes of each slab, for `groups` (ascending).

        `state` is a stack of all the groups. `task` gets the entries of its tile's slabs.
        """


class HeldTiles:
    """A sweep that keeps its tiles. Once most groups are done, it packs the rest anew."""

    def __init__(self, rows: Rows, axes: Axes, *, whole: bool) -> None:
        self._rows, self._axes, self._whole = rows, axes, whole
        self._packs: list[_Pack] = []

    def __call__(self, task: Callable[[Tile, Any], T], state: Any, groups: Array) -> T:
        wanted = self._rows.partition.sizes[groups].sum()
        for pack in self._packs[::-1]:
            if pack.n_rows <= 2 * wanted + _IDLE_ROWS and pack.holds(groups):
                return pack.sweep(task, state, groups, keep=True)
        del self._packs[1:]  # the first stays, for a last pass over all groups
        self._packs.append(_Pack(self._rows, self._axes, groups, self._whole))
        return self._packs[-1].sweep(task, state, groups, keep=True)


def sweep_once(
    rows: Rows,
    axes: Axes,
    task: Callable[[Tile, Any], T],
    state: Any,
    groups: Array,
    *,
    whole: bool = False,
) -> T:
    """A sweep that keeps nothing. If `whole`, each group is one slab."""
    return _Pack(rows, axes, groups, whole).sweep(task, state, groups, keep=False)


class _Pack:
    """The tiles of some groups. Each is loaded by the thread that first works on it."""

    def __init__(self, rows: Rows, axes: Axes, groups: Array, whole: bool) -> None:
        self._rows, self._axes, self.n_rows = rows, axes, rows.partition.sizes[groups].sum()
        self._slabs, self._blocks = cut(rows, groups, whole=whole)
        self._tiles: dict[int, Tile] = {}
        self._held = np.zeros(rows.partition.n_groups, bool)
        self._held[groups] = True
        self._order = np.argsort(np.concatenate([groups[:0], *self._blocks]))

    def holds(self, groups: Array) -> bool:
        return bool(self._held[groups].all())

    def sweep(self, task: Callable[[Tile, Any], T], state: Any, groups: Array, keep: bool) -> T:
        def apply(number: int) -> T:
            tile = self._tiles.get(number)
            tile = tile or Tile.load(self._rows, self._axes, self._slabs, self._blocks[number])
            if keep:
                self._tiles[number] = tile
            return task(tile, stacks.take(state, tile.groups))

        parts = threads.run(apply, range(len(self._blocks)))
        if not parts:  # a tile without slabs still shows the shape of the result
            none, z = groups[:0], np.zeros((0, self._axes.idle.shape[1], 1))
            column = np.zeros((0, 1))
            empty = Tile(none, none, z, column, None, None, weighted=False, folds=(column, column))
            parts = [task(empty, stacks.take(state, none))]
        places = np.full(len(self._held), -1)
        places[groups] = np.arange(len(groups))
        owners = places[self._slabs.groups]
        total = stacks.take(stacks.concat(parts), self._order[owners >= 0])
        return stacks.merge_runs(total, owners[owners >= 0], len(groups))
