"""Cutting windows into sums that never need a subtraction.

Consecutive windows that all hold one row share it as their *anchor*. Each of them is a run of
rows backward from the anchor plus a run forward from it, and both are running sums. Long runs
are cut into *tiles*, summarised once, so that a window is at most two part tiles and two
summaries. The windows that share all four are a *piece*.
"""

from dataclasses import dataclass, replace

import numpy as np

from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.ragged import bundles, spread, starts_of
from polars_regr.linalg.stacks import Stack
from polars_regr.solvers.rolling.problem import Windows

# Chains of anchors start afresh after about this many windows' length, to be followed at once.
_CHAIN = 32
_SEED_STEP = 256


@dataclass(frozen=True)
class Stretches(Stack):
    """Stretches of `size` places from `first`, in the direction `step`.

    `base` is the tile that summarises all between the anchor and the run, from 1; 0 for nothing.
    """

    first: Array
    size: Array
    step: Array
    base: Array


@dataclass(frozen=True)
class Pieces(Stack):
    """Each piece's `count` windows from `first`, and the runs that serve them."""

    first: Array
    count: Array
    forward: Stretches
    backward: Stretches

    @property
    def span(self) -> slice:
        """The windows of consecutive pieces."""
        return slice(int(self.first[0]), int(self.first[-1] + self.count[-1]))


@dataclass(frozen=True)
class Tiles:
    """Stretches of places, each `depth` tiles away from its anchor, in runs that lead away."""

    start: Array
    size: Array
    depth: Array


def cut(windows: Windows, tile: int) -> tuple[Pieces, Tiles]:
    """The pieces of some windows, in order, and the whole tiles that they need.

    Where a window is cut never depends on a later one, so neither does its rounding.
    """
    start, stop = windows.start, windows.stop
    if windows.expanding:
        firsts = np.append(0, np.flatnonzero(start[1:] != start[:-1]) + 1)
    else:
        firsts = _first_windows(start, stop)
    lasts = np.append(firsts[1:], len(start)) - 1
    low = start[firsts]
    anchor = low if windows.expanding else np.maximum(stop[firsts] - 1, low)
    n_ahead = np.maximum(stop[lasts] - 1 - anchor, 0) // tile
    n_behind = np.maximum(anchor - low - 1, 0) // tile

    owner, depth = spread(n_ahead)
    ahead = Tiles(anchor[owner] + depth * tile, np.full(len(owner), tile), depth)
    ahead_cuts = stop.searchsorted(ahead.start + tile, side="right")
    # Counted from the far end, so that windows of one length change both tiles at the same time.
    owner, depth = spread(n_behind)
    edge = low[owner] + (n_behind[owner] - depth) * tile
    behind = Tiles(edge, np.minimum(anchor[owner] - edge, tile), depth)
    behind_cuts = start.searchsorted(edge)

    is_first = np.zeros(len(start) + 1, bool)
    for cuts in (firsts, ahead_cuts, behind_cuts):
        is_first[cuts] = True
    first = np.flatnonzero(is_first[:-1])
    first = _limited(first, np.diff(first, append=len(start)), 4 * tile)
    count = np.diff(first, append=len(start))
    owner = firsts.searchsorted(first, side="right") - 1
    anchor, low = anchor[owner], low[owner]

    passed = np.maximum(stop[first] - 1 - anchor, 0) // tile
    edge = anchor + passed * tile
    base = np.where(passed > 0, starts_of(n_ahead)[owner] + passed, 0)
    forward = Stretches(edge, stop[first + count - 1] - edge, np.ones_like(edge), base)

    left = np.maximum(n_behind[owner] - (start[first] - low) // tile, 0)
    edge = np.minimum(low + (n_behind[owner] - left + 1) * tile, anchor)
    base = np.where(left > 0, len(ahead.size) + starts_of(n_behind)[owner] + left, 0)
    backward = Stretches(edge - 1, edge - start[first], -forward.step, base)

    both = (np.concatenate([vars(ahead)[name], vars(behind)[name]]) for name in vars(ahead))
    return Pieces(first, count, forward, backward), Tiles(*both)


def holding(pieces: Pieces, windows: Windows, chosen: Array) -> Pieces:
    """The pieces of the `chosen` windows, which ascend. They count and reach only those."""
    firsts = chosen.searchsorted(pieces.first)
    count = np.diff(firsts, append=len(chosen))
    kept = np.flatnonzero(count)
    firsts, count = firsts[kept], count[kept]
    forward, backward = stacks.take((pieces.forward, pieces.backward), kept)
    first, last = chosen[firsts], chosen[firsts + count - 1]
    forward = replace(forward, size=windows.stop[last] - forward.first)
    backward = replace(backward, size=backward.first + 1 - windows.start[first])
    return Pieces(first, count, forward, backward)


def blocks(pieces: Pieces, budget: int) -> list[slice]:
    """Consecutive pieces that have about `budget` windows, or twice as many places to read."""
    places = pieces.forward.size + pieces.backward.size + 2
    return bundles(np.maximum(pieces.count, places // 2), budget)


def _first_windows(start: Array, stop: Array) -> Array:
    """The first window of each anchor. The anchor is its last row, and serves as long as it can."""
    total = len(start)
    seeds = np.arange(0, total, _SEED_STEP)
    seeds = seeds[((seeds & -seeds) >= _CHAIN * (stop[seeds] - start[seeds])) | (seeds == 0)]
    # Many groups make many chains too: a window that shares no row with the last starts one.
    is_first = np.ones(total, bool)
    np.greater_equal(start[1:], stop[:-1], out=is_first[1:])
    is_first[1:] &= start[1:] > start[:-1]
    is_first[seeds] = True
    current = np.flatnonzero(is_first)
    limit = np.append(current[1:], total)
    while len(current):
        anchor = np.maximum(stop[current] - 1, start[current])
        current = start.searchsorted(anchor, side="right")
        going = current < limit
        current, limit = current[going], limit[going]
        is_first[current] = True
    return np.flatnonzero(is_first)


def _limited(first: Array, count: Array, most: int) -> Array:
    """The first windows, once pieces are cut to `most`. Ties repeat a window without limit."""
    if count.max() <= most:
        return first
    owner, part = spread(-(-count // most))
    return first[owner] + part * most  # type: ignore[no-any-return]
