"""The fast way: running sums of cross-products, about a row that lies in all their windows."""

from dataclasses import dataclass

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array
from polars_regr.core.factor import Factor
from polars_regr.core.ragged import starts_of
from polars_regr.core.windows.pieces import Pieces, spread
from polars_regr.core.windows.problem import Track, Windows
from polars_regr.core.windows.scans import running_sums

_LANE = 8


@dataclass(frozen=True)
class Products:
    """The weighted products of `[1, columns − shift]` in `m` windows.

    `sums` `(k + 1, k + 1, m)` is filled on and above the diagonal, and `shift` is `(k, m)`.
    """

    sums: Array
    shift: Array


def window_products(
    track: Track, windows: Windows, pieces: Pieces, tiles: Factor | None, intercept: bool
) -> Products:
    """The products of the windows of consecutive pieces, valid until this thread's next call."""
    span = slice(int(pieces.first[0]), int(pieces.first[-1] + pieces.count[-1]))
    two_way = bool(pieces.backward.size.any())
    shift = _columns(track, pieces.forward.first.clip(0, len(track) - 1))
    shift = shift if intercept else np.zeros_like(shift)
    # Pieces that differ only in their backward tile share the longest of their forward runs.
    moves = np.diff(pieces.forward.first, append=-1) | np.diff(pieces.forward.base, append=-1)
    longest = np.flatnonzero(moves)
    runs, run_shift = stacks.take(pieces.forward, longest), shift[:, longest]
    if two_way:
        runs, run_shift = stacks.concat([runs, pieces.backward]), np.hstack([run_shift, shift])

    # A run's first entry is its base. Entries past its end hold any row, and are never read.
    length = min(int(runs.size.max()) + 1, _LANE)
    n_lanes = runs.size // length + 1
    owner, lane = spread(n_lanes)
    heads = starts_of(n_lanes)
    step = runs.step[owner]
    places = np.arange(length)[:, None] * step + (runs.first[owner] + (lane * length - 1) * step)
    places.clip(0, len(track) - 1, out=places)

    width, count = len(shift) + 1, span.stop - span.start
    size = width * (width + 1) // 2
    buffer = threads.scratch(places.size * size + (width + 1) * width * count)
    values = buffer[: places.size * size].reshape(size, *places.shape)
    rest = buffer[values.size :].reshape(width + 1, width, count)
    sums, spare = rest[:-1], rest[-1]
    _multiply(track, places, run_shift.take(owner, axis=1), values)
    values[:, 0, heads] = 0
    if tiles is not None and len(based := np.flatnonzero(runs.base)):
        bases = stacks.take(tiles, runs.base[based])
        values[:, 0, heads[based]] = _products_of(bases, run_shift[:, based].T)
    running_sums(values.transpose(1, 0, 2), lane > 0, _decay(track, places))

    def entries(first_lanes: Array, reach: Array) -> Array:
        lanes = reach // length
        index = (reach - lanes * length) * len(owner) + lanes
        return np.add(index, first_lanes.repeat(pieces.count), out=index)  # type: ignore[no-any-return]

    ahead = windows.stop[span] - pieces.forward.first.repeat(pieces.count)
    ahead = entries(heads[longest.searchsorted(np.arange(len(moves)))], ahead)
    if two_way:
        behind = (pieces.backward.first + 1).repeat(pieces.count) - windows.start[span]
        behind = entries(heads[len(longest) :], behind)
    for j, own in enumerate(_triangle_rows(values.reshape(size, -1), width)):
        row = own.take(ahead, axis=1, out=sums[j, j:], mode="wrap")
        if two_way:
            row += own.take(behind, axis=1, out=spare[j:], mode="wrap")
        if windows.fade is not None:
            row *= windows.fade[span]
    return Products(sums, shift.repeat(pieces.count, axis=1))


def _triangle_rows(packed: Array, width: int) -> list[Array]:
    return np.split(packed, np.arange(width, 1, -1).cumsum())


def _columns(track: Track, places: Array) -> Array:
    rows = track.pick(places)
    return np.array([*rows.terms(), rows.target])


def _multiply(track: Track, places: Array, shift: Array, out: Array) -> None:
    """Write the upper triangle of each row's products to `out` `(·, L, S)`."""
    rows = track.pick(places.ravel())
    first, *rest = _triangle_rows(out, len(shift) + 1)
    weighted = first[1:]
    shifted = weighted if rows.weights is None else np.empty(weighted.shape)
    for j, column in enumerate([*rows.terms(), rows.target]):
        np.subtract(column.reshape(places.shape), shift[j], out=shifted[j])
    if rows.weights is None:
        first[0] = 1
    else:
        first[0] = rows.weights.reshape(places.shape)
        np.multiply(shifted, first[0], out=weighted)
    for j, row in enumerate(rest):
        np.multiply(weighted[j], shifted[j:], out=row)


def _products_of(factor: Factor, shift: Array) -> Array:
    """The same upper triangles `(·, G)` for the rows behind some factors."""
    if (centres := factor.centres) is not None:
        factor = factor.about(stacks.transform(np.zeros_like, centres))
    mean = np.insert((factor.shift - shift) + factor.offset, 0, 1.0, axis=1)
    products = (factor.weight[:, None] * mean)[:, :, None] * mean[:, None]
    products[:, 1:, 1:] += factor.r.mT @ factor.r
    return products[:, *np.triu_indices(mean.shape[1])].T  # type: ignore[no-any-return]


def _decay(track: Track, places: Array) -> Array | None:
    """What is left at each entry of the one before. A base is as old as the row before its run."""
    if (clock := track.clock) is None:
        return None
    return clock.decay(clock.ticks.take(places - 1), clock.ticks.take(places))
