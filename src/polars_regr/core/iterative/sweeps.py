"""Passes over the panels of the groups that a solver is still working on."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array
from polars_regr.core.iterative.panels import Axes, Panel, cut
from polars_regr.core.rows import Rows

T = TypeVar("T")


class Sweep(Protocol):
    def __call__(self, task: Callable[[Panel, Any], T], state: Any, groups: Array) -> T:
        """Merge the stacks that `task` makes of each slab, for `groups` (ascending).

        `state` is a stack of all the groups. `task` gets the entries of its panel's slabs.
        """


class HeldPanels:
    """A sweep that keeps its panels. Once most groups are done, it packs the rest anew."""

    def __init__(self, rows: Rows, axes: Axes, *, whole: bool) -> None:
        self._rows, self._axes, self._whole = rows, axes, whole
        self._packs: list[tuple[Array, list[Panel]]] = []

    def __call__(self, task: Callable[[Panel, Any], T], state: Any, groups: Array) -> T:
        rows, axes, sizes = self._rows, self._axes, self._rows.partition.sizes
        for held, panels in self._packs[::-1]:
            if held[groups].all() and sizes[held].sum() <= 3 * sizes[groups].sum():
                parts = threads.run(lambda panel: _apply(task, state, panel), panels)
                return stacks.take(_merged(parts, task, state, axes), groups)

        def load(chosen: Array) -> tuple[Panel, tuple[Array, T]]:
            panel = Panel.load(rows, axes, slabs, chosen)
            return panel, _apply(task, state, panel)

        del self._packs[1:]  # the first stays, for a last pass over all groups
        slabs, blocks = cut(rows, groups, whole=self._whole)
        loaded = threads.run(load, blocks)
        held = np.zeros(len(sizes), bool)
        held[groups] = True
        self._packs.append((held, [panel for panel, _ in loaded]))
        return stacks.take(_merged([part for _, part in loaded], task, state, axes), groups)


def sweep_once(
    rows: Rows, axes: Axes, task: Callable[[Panel, Any], T], state: Any, groups: Array
) -> T:
    """A sweep that keeps nothing. The result has all the groups, with zeros for the others."""
    slabs, blocks = cut(rows, groups, whole=False)
    parts = threads.run(lambda c: _apply(task, state, Panel.load(rows, axes, slabs, c)), blocks)
    return _merged(parts, task, state, axes)


def _apply(task: Callable[[Panel, Any], T], state: Any, panel: Panel) -> tuple[Array, T]:
    return panel.groups, task(panel, stacks.take(state, panel.groups))


def _merged(
    parts: list[tuple[Array, T]], task: Callable[[Panel, Any], T], state: Any, axes: Axes
) -> T:
    n_groups, width = axes.idle.shape
    if not parts:  # a panel without slabs still shows the shape of the result
        none = np.zeros(0, np.intp)
        empty = Panel(none, none, np.zeros((0, width, 1)), np.zeros((0, 1)), None, None)
        parts = [_apply(task, state, empty)]
    owners, total = stacks.concat(parts)
    order = np.argsort(owners, kind="stable")
    return stacks.merge_runs(stacks.take(total, order), owners[order], n_groups)
