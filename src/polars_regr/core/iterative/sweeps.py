"""Passes over the panels of the groups that a solver is still working on."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array
from polars_regr.core.iterative.panels import Axes, Panel, cut
from polars_regr.core.rows import Rows

T = TypeVar("T")

# Working on this many rows of finished groups costs less than packing the others anew.
_IDLE_ROWS = 2000


class Sweep(Protocol):
    def __call__(self, task: Callable[[Panel, Any], T], state: Any, groups: Array) -> T:
        """Merge the stacks that `task` makes of each slab, for `groups` (ascending).

        `state` is a stack of all the groups. `task` gets the entries of its panel's slabs.
        """


class HeldPanels:
    """A sweep that keeps its panels. Once most groups are done, it packs the rest anew."""

    def __init__(self, rows: Rows, axes: Axes, *, whole: bool) -> None:
        self._rows, self._axes, self._whole = rows, axes, whole
        self._packs: list[_Pack] = []

    def __call__(self, task: Callable[[Panel, Any], T], state: Any, groups: Array) -> T:
        wanted = self._rows.partition.sizes[groups].sum()
        for pack in self._packs[::-1]:
            if pack.n_rows <= 2 * wanted + _IDLE_ROWS and pack.holds(groups):
                return pack.sweep(task, state, groups, keep=True)
        del self._packs[1:]  # the first stays, for a last pass over all groups
        self._packs.append(_Pack(self._rows, self._axes, groups, self._whole))
        return self._packs[-1].sweep(task, state, groups, keep=True)


def sweep_once(
    rows: Rows, axes: Axes, task: Callable[[Panel, Any], T], state: Any, groups: Array
) -> T:
    """A sweep that keeps nothing."""
    return _Pack(rows, axes, groups, whole=False).sweep(task, state, groups, keep=False)


class _Pack:
    """The panels of some groups. Each is loaded by the thread that first works on it."""

    def __init__(self, rows: Rows, axes: Axes, groups: Array, whole: bool) -> None:
        self._rows, self._axes, self.n_rows = rows, axes, rows.partition.sizes[groups].sum()
        self._slabs, self._blocks = cut(rows, groups, whole=whole)
        self._panels: dict[int, Panel] = {}
        self._held = np.zeros(rows.partition.n_groups, bool)
        self._held[groups] = True
        self._order = np.argsort(np.concatenate([groups[:0], *self._blocks]))

    def holds(self, groups: Array) -> bool:
        return bool(self._held[groups].all())

    def sweep(self, task: Callable[[Panel, Any], T], state: Any, groups: Array, keep: bool) -> T:
        def apply(number: int) -> T:
            panel = self._panels.get(number)
            panel = panel or Panel.load(self._rows, self._axes, self._slabs, self._blocks[number])
            if keep:
                self._panels[number] = panel
            return task(panel, stacks.take(state, panel.groups))

        parts = threads.run(apply, range(len(self._blocks)))
        if not parts:  # a panel without slabs still shows the shape of the result
            none, z = groups[:0], np.zeros((0, self._axes.idle.shape[1], 1))
            empty = Panel(none, none, z, np.zeros((0, 1)), None, None, weighted=False)
            parts = [task(empty, stacks.take(state, none))]
        places = np.full(len(self._held), -1)
        places[groups] = np.arange(len(groups))
        owners = places[self._slabs.groups]
        total = stacks.take(stacks.concat(parts), self._order[owners >= 0])
        return stacks.merge_runs(total, owners[owners >= 0], len(groups))
