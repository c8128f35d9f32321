"""The careful way: windows as merged factors, solved like any other group."""

from dataclasses import replace

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array, dot
from polars_regr.core.factor import Factor
from polars_regr.core.partition import Partition
from polars_regr.core.ragged import ranges, spread, starts_of
from polars_regr.core.windows.pieces import Pieces, Runs, Tiles
from polars_regr.core.windows.problem import Clock, Estimates, FreshFit, Goodness, Problem, Track
from polars_regr.core.windows.scans import faded, running_factors


def tile_factors(track: Track, tiles: Tiles, fresh: FreshFit, budget: int) -> Factor:
    """An empty factor, then for each tile the factor of all from its anchor to its far end."""
    ends = tiles.start + tiles.size - 1

    def summarise(span: slice) -> Factor:
        sizes = tiles.size[span]
        places = ranges(tiles.start[span], sizes)
        rows = track.pick(places, Partition(sizes))
        if (clock := track.clock) is not None:
            decay = clock.decay(clock.ticks[places], clock.ticks[ends[span]].repeat(sizes))
            rows = replace(rows, weights=decay if rows.weights is None else decay * rows.weights)
        return fresh.factor(rows)

    spans = threads.spans(len(ends), 8 * budget // int(tiles.size.max()))
    factor = stacks.concat(threads.run(summarise, spans))
    factor = running_factors(factor, tiles.depth, _clock_at(track, ends))
    return stacks.concat([stacks.transform(np.zeros_like, stacks.take(factor, slice(1))), factor])


def _window_factors(problem: Problem, pieces: Pieces, chosen: Array) -> Factor:
    track, windows, fresh, tiles = problem.track, problem.windows, problem.fresh, problem.tiles
    forward, backward = pieces.forward, pieces.backward
    owner = np.arange(len(pieces.count)).repeat(pieces.count)

    def along(runs: Runs, reach: Array) -> Factor:
        sizes = runs.size + 1
        run, depth = spread(sizes)
        heads = starts_of(sizes)
        places = (runs.first[run] + (depth - 1) * runs.step[run]).clip(0, len(track) - 1)
        leaves = fresh.factor(track.pick(places, Partition(np.ones_like(places))))
        if tiles is None:
            bases = stacks.transform(np.zeros_like, stacks.take(leaves, heads))
        else:
            bases = stacks.take(tiles, runs.base)
        leaves = stacks.put(leaves, heads, bases)
        factors = running_factors(leaves, depth, _clock_at(track, places))
        return stacks.take(factors, heads[owner] + reach)

    factor = along(forward, windows.stop[chosen] - forward.first[owner])
    if backward.size.any():
        factor = factor.merge(along(backward, backward.first[owner] + 1 - windows.start[chosen]))
    if windows.fade is not None:
        factor = faded(factor, windows.fade[chosen])
    used = windows.stop[chosen] - windows.start[chosen]
    return replace(factor, counts=replace(factor.counts, used=used))


def solve_factors(problem: Problem, pieces: Pieces, chosen: Array) -> Estimates:
    """The estimates of the `chosen` windows, given the pieces that are `holding` them."""
    fresh, wanted, factor = problem.fresh, problem.wanted, _window_factors(problem, pieces, chosen)
    solution = fresh.solve(factor)
    goodness = variances = predictions = None
    if wanted.goodness:
        squares = dot(factor.r[:, :, -1], factor.r[:, :, -1])
        figures = solution.rss, solution.rank, solution.dof
        goodness = Goodness(
            *figures, factor.weight, factor.mean[:, -1], squares, solution.has_constant()
        )
    if wanted.variances:
        system = solution.system()
        scaled = system.functionals() @ system.inverse_root()
        variances = np.vecdot(scaled, scaled)
        variances[:, : fresh.intercept] += system.base_leverage()[:, None]
        variances[np.isnan(solution.coefficients)] = np.nan
    if wanted.points is not None:
        points = wanted.points.pick(chosen, Partition(np.ones_like(chosen)))
        predictions = fresh.predict(solution, points)
    return Estimates(solution.status, solution.coefficients, goodness, variances, predictions)


def _clock_at(track: Track, places: Array) -> Clock | None:
    return track.clock and replace(track.clock, ticks=track.clock.ticks[places])
