"""Every window's estimates, a block at a time: by products, and by summaries where those fail."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, Index, dot
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.ragged import ranges, spread, starts_of
from polars_regr.linalg.status import failed
from polars_regr.linalg.summary import Summary
from polars_regr.solvers.rolling.estimates import solve_products
from polars_regr.solvers.rolling.pieces import Pieces, Stretches, Tiles, blocks, cut, holding
from polars_regr.solvers.rolling.problem import (
    Clock,
    Estimates,
    Goodness,
    OrdinaryModel,
    Problem,
    Track,
    Wanted,
    Windows,
)
from polars_regr.solvers.rolling.running import faded, running_summaries, window_products


def tile_summaries(track: Track, tiles: Tiles, model: OrdinaryModel, budget: int) -> Summary:
    """An empty summary, then for each tile the summary of all from its anchor to its far end."""
    ends = tiles.start + tiles.size - 1

    def summarise(span: slice) -> Summary:
        sizes = tiles.size[span]
        places = ranges(tiles.start[span], sizes)
        rows = track.pick(places, Partition(sizes))
        if (clock := track.clock) is not None:
            decay = clock.decay(clock.ticks[places], clock.ticks[ends[span]].repeat(sizes))
            rows = replace(rows, weights=decay if rows.weights is None else decay * rows.weights)
        return model.summary(rows)

    spans = threads.spans(len(ends), 8 * budget // int(tiles.size.max()))
    summary = stacks.concat(threads.run(summarise, spans))
    summary = running_summaries(summary, tiles.depth, _clock_at(track, ends))
    return stacks.concat([stacks.transform(np.zeros_like, stacks.take(summary, slice(1))), summary])


def _window_summaries(problem: Problem, pieces: Pieces, chosen: Array) -> Summary:
    track, windows, model, tiles = problem.track, problem.windows, problem.model, problem.tiles
    forward, backward = pieces.forward, pieces.backward
    owner = np.arange(len(pieces.count)).repeat(pieces.count)

    def along(runs: Stretches, reach: Array) -> Summary:
        sizes = runs.size + 1
        run, depth = spread(sizes)
        heads = starts_of(sizes)
        places = (runs.first[run] + (depth - 1) * runs.step[run]).clip(0, len(track) - 1)
        leaves = model.summary(track.pick(places, Partition(np.ones_like(places))))
        if tiles is None:
            bases = stacks.transform(np.zeros_like, stacks.take(leaves, heads))
        else:
            bases = stacks.take(tiles, runs.base)
        leaves = stacks.put(leaves, heads, bases)
        summaries = running_summaries(leaves, depth, _clock_at(track, places))
        return stacks.take(summaries, heads[owner] + reach)

    summary = along(forward, windows.stop[chosen] - forward.first[owner])
    if backward.size.any():
        summary = summary.merge(along(backward, backward.first[owner] + 1 - windows.start[chosen]))
    if windows.fade is not None:
        summary = faded(summary, windows.fade[chosen])
    used = windows.stop[chosen] - windows.start[chosen]
    return replace(summary, counts=replace(summary.counts, used=used))


def solve_summaries(problem: Problem, pieces: Pieces, chosen: Array) -> Estimates:
    """The estimates of the `chosen` windows, given the pieces that are `holding` them."""
    model, wanted = problem.model, problem.wanted
    summary = _window_summaries(problem, pieces, chosen)
    solution = model.solve(summary)
    goodness = variances = predictions = leverages = None
    if wanted.goodness:
        squares = dot(summary.r[:, :, -1], summary.r[:, :, -1])
        figures = solution.rss, solution.rank, solution.dof
        goodness = Goodness(
            *figures, summary.weight, summary.mean[:, -1], squares, solution.has_constant()
        )
    if wanted.variances:
        system = solution.system
        scaled = system.functionals() @ system.inverse_root()
        variances = np.vecdot(scaled, scaled)
        variances[:, : model.intercept] += system.base_leverage()[:, None]
        variances[np.isnan(solution.coefficients)] = np.nan
    if wanted.points is not None:
        points = wanted.points.pick(chosen, Partition(np.ones_like(chosen)))
        predictions = model.predict(solution, points)
        leverages = model.leverages(solution, points) if wanted.leverages else None
    return Estimates(
        solution.status, solution.coefficients, goodness, variances, predictions, leverages
    )


def _clock_at(track: Track, places: Array) -> Clock | None:
    return track.clock and replace(track.clock, ticks=track.clock.ticks[places])


# A block holds a matrix over the terms for each of at least a tile's rows.
MAX_TERMS = 200

_CELLS_PER_BLOCK = 900_000
_WINDOWS_PER_BLOCK = 32_768
_CELLS_PER_TILE = 1 << 18


def solve_windows(
    track: Track,
    windows: Windows,
    model: OrdinaryModel,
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
    tiles = tile_summaries(track, whole_tiles, model, budget) if len(whole_tiles.size) else None
    problem = Problem(track, windows, model, wanted, tiles)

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

    # Summaries have a high cost for each call, so the odd windows of all blocks go together.
    unsafe = np.concatenate(threads.run(by_products, blocks(pieces, budget)))
    if not len(unsafe):
        return
    left = holding(pieces, windows, unsafe)

    def by_summaries(block: slice) -> None:
        own = stacks.take(left, block)
        chosen = unsafe[unsafe.searchsorted(own.first[0]) :][: own.count.sum()]
        emit(chosen, solve_summaries(problem, own, chosen))

    threads.run(by_summaries, blocks(left, budget))


def _sizes(track: Track) -> tuple[int, int]:
    """The rows in a tile, and the windows in a block."""
    cells = (track.rows.n_terms + 2) ** 2
    # Decaying windows soon leave their shift behind, and each tile takes a new one.
    entries = min(max(_CELLS_PER_TILE // cells, 128), 1024 if track.clock is None else 256)
    return entries - 1, min(max(_CELLS_PER_BLOCK // cells, entries), _WINDOWS_PER_BLOCK)
