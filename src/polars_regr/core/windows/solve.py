"""Every window's estimates, a block at a time: by products, and by factors where those fail."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array
from polars_regr.core.partition import Partition
from polars_regr.core.status import failed
from polars_regr.core.windows.elimination import solve_products
from polars_regr.core.windows.factors import solve_factors, tile_factors, window_factors
from polars_regr.core.windows.pieces import blocks, cut
from polars_regr.core.windows.problem import Estimates, FreshFit, Track, Wanted, Windows
from polars_regr.core.windows.products import window_products

# A block holds a matrix over the terms for each of at least a tile's rows.
MAX_TERMS = 200

_CELLS_PER_BLOCK = 900_000
_WINDOWS_PER_BLOCK = 32_768
_CELLS_PER_TILE = 1 << 18


def solve_windows(
    track: Track,
    windows: Windows,
    fresh: FreshFit,
    wanted: Wanted,
    emit: Callable[[slice, Estimates], None],
) -> None:
    """Call `emit`, from any thread, for runs of windows that cover all that can have a result.

    The estimates are valid during the call, and arbitrary where their status is a failure.
    """
    if failed(windows.status).all():
        return
    tile, budget = _sizes(track)
    pieces, whole_tiles = cut(windows, tile)
    tiles = tile_factors(track, whole_tiles, fresh, budget) if len(whole_tiles.size) else None

    def solve(block: slice) -> None:
        own = stacks.take(pieces, block)
        span = slice(int(own.first[0]), int(own.first[-1] + own.count[-1]))
        lost = failed(windows.status[span])
        if lost.all():
            return
        products = window_products(track, windows, own, tiles, fresh.intercept)
        points = None if wanted.points is None else _terms(wanted.points, span)
        estimates, safe = solve_products(products, fresh, wanted, points)
        if len(unsafe := np.flatnonzero(~(safe | lost))):
            estimates = stacks.transform(np.copy, estimates)  # off this thread's buffer
            chosen, singly = unsafe + span.start, Partition(np.ones_like(unsafe))
            factor = window_factors(track, windows, chosen, own, tiles, fresh)
            rows = None if wanted.points is None else wanted.points.pick(chosen, singly)
            estimates = stacks.put(estimates, unsafe, solve_factors(factor, fresh, wanted, rows))
        emit(span, replace(estimates, status=np.maximum(estimates.status, windows.status[span])))

    threads.run(solve, blocks(pieces, budget))


def _sizes(track: Track) -> tuple[int, int]:
    """The rows in a tile, and the windows in a block."""
    cells = (track.rows.n_terms + 2) ** 2
    # Decaying windows soon leave their shift behind, and each tile takes a new one.
    entries = min(max(_CELLS_PER_TILE // cells, 128), 1024 if track.clock is None else 256)
    return entries - 1, min(max(_CELLS_PER_BLOCK // cells, entries), _WINDOWS_PER_BLOCK)


def _terms(track: Track, span: slice) -> Array:
    return np.array(track.pick(span).terms()).reshape(-1, span.stop - span.start)
