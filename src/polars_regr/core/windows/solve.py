"""Every window's estimates, a block at a time: by products, and by factors where those fail."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array, Index
from polars_regr.core.status import failed
from polars_regr.core.windows.estimates import solve_products
from polars_regr.core.windows.factors import solve_factors, tile_factors
from polars_regr.core.windows.pieces import blocks, cut, holding
from polars_regr.core.windows.problem import Estimates, FreshFit, Problem, Track, Wanted, Windows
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
    emit: Callable[[Index, Estimates], None],
) -> None:
    """Call `emit`, from any thread, for sets of windows that cover all that can have a result.

    The estimates are valid during the call, and arbitrary where their status is a failure. A
    window may come a second time, and then that counts.
    """
    if failed(windows.status).all():
        return
    tile, budget = _sizes(track)
    pieces, whole_tiles = cut(windows, tile)
    tiles = tile_factors(track, whole_tiles, fresh, budget) if len(whole_tiles.size) else None
    problem = Problem(track, windows, fresh, wanted, tiles)

    def by_products(block: slice) -> Array:
        """Returns the windows that are left to do."""
        own = stacks.take(pieces, block)
        status = windows.status[own.span]
        if (done := failed(status)).all():
            return np.zeros(0, np.intp)
        estimates, safe = solve_products(problem, window_products(problem, own), done)
        if (safe & ~done).any():
            emit(own.span, replace(estimates, status=np.maximum(estimates.status, status)))
        return own.span.start + np.flatnonzero(~(safe | done))  # type: ignore[no-any-return]

    # Factors have a high cost for each call, so the odd windows of all blocks go together.
    unsafe = np.concatenate(threads.run(by_products, blocks(pieces, budget)))
    if not len(unsafe):
        return
    left = holding(pieces, windows, unsafe)

    def by_factors(block: slice) -> None:
        own = stacks.take(left, block)
        chosen = unsafe[unsafe.searchsorted(own.first[0]) :][: own.count.sum()]
        emit(chosen, solve_factors(problem, own, chosen))

    threads.run(by_factors, blocks(left, budget))


def _sizes(track: Track) -> tuple[int, int]:
    """The rows in a tile, and the windows in a block."""
    cells = (track.rows.n_terms + 2) ** 2
    # Decaying windows soon leave their shift behind, and each tile takes a new one.
    entries = min(max(_CELLS_PER_TILE // cells, 128), 1024 if track.clock is None else 256)
    return entries - 1, min(max(_CELLS_PER_BLOCK // cells, entries), _WINDOWS_PER_BLOCK)
