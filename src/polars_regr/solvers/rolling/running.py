"""Running sums of cross-products, about a row that lies in all their windows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, Index
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.ragged import spread, starts_of
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.summary import Centres, Summary
from polars_regr.solvers.rolling.pieces import Pieces
from polars_regr.solvers.rolling.problem import Clock, OrdinaryModel, Problem, Track


def carry(values: Array, gains: Array) -> None:
    """Add `gains[i]` of entry `i − 1` to entry `i` along the last axis, cumulatively.

    A gain of zero starts a new run. Both arrays are overwritten.
    """
    step = 1
    while gains[step:].any():
        values[..., step:] += gains[step:] * values[..., :-step]
        gains[step:] = gains[step:] * gains[:-step]
        step *= 2


def running_sums(values: Array, continues: Array, decay: Array | None) -> None:
    """Running sums of `values` `(L, k, S)` in place, down `S` lanes of `L` entries.

    A lane goes on from the one before where it `continues`. `decay` `(L, S)` is the share of the
    sum that is left at each entry. NumPy's `cumsum` adds one number at a time, and is far slower.
    """
    for j in range(1, len(values)):
        values[j] += values[j - 1] if decay is None else values[j - 1] * decay[j]
    if not continues.any():
        return
    left = None if decay is None else np.cumprod(decay, axis=0)
    totals = values[-1].copy()
    carry(totals, continues * (1.0 if left is None else left[-1]))
    before = np.zeros_like(totals)
    np.copyto(before[:, 1:], totals[:, :-1], where=continues[1:])
    if left is None:
        values += before
    else:
        for entries, share in zip(values, left, strict=True):
            entries += before * share


def running_summaries(summary: Summary, depth: Array, clock: Clock | None) -> Summary:
    """Each entry merged with the `depth` entries before it, in two merges an entry."""
    width, height = summary.r.shape[2], summary.r.shape[1]
    summary = replace(summary, r=np.pad(summary.r, [(0, 0), (0, width - height), (0, 0)]))
    steps = [1 << level for level in range(int(depth.max(initial=0)).bit_length())]
    count = depth + 1
    rounds = [(step, count & (2 * step - 1) == 0) for step in steps]
    rounds += [(step, (count & (2 * step - 1) == step) & (count > step)) for step in steps[::-1]]
    for step, chosen in rounds:
        if len(later := np.flatnonzero(chosen)):
            earlier = stacks.take(summary, later - step)
            if clock is not None:
                earlier = faded(earlier, clock.decay(clock.ticks[later - step], clock.ticks[later]))
            summary = stacks.put(summary, later, earlier.merge(stacks.take(summary, later)))
    return summary


def faded(summary: Summary, share: Array) -> Summary:
    """The summary with every weight times `share`.

    Its shift moves to its mean, or a shift from rows that have faded away would cost digits.
    """
    r = summary.r * np.sqrt(share)[:, None, None]
    return replace(summary.shifted_to_mean(), weight=summary.weight * share, r=r)


_LANE = 8
# Windows of fewer rows waste less in one lane each than in several padded ones.
_LONGEST_LANE = 24


@dataclass(frozen=True)
class WindowSums:
    """The weighted products of `[1, columns − shift]` in the `m` windows of consecutive pieces.

    `sums` `(k + 1, k + 1, m)` is filled on and above the diagonal, and `shift` is `(k, m)`.
    Polynomials are taken about `centres`.
    """

    pieces: Pieces
    sums: Array
    shift: Array
    centres: Centres | None

    def shifted(self, model: OrdinaryModel, inputs: Sequence[Array]) -> Array:
        """The terms `(p, m)` of a row for each window, less the window's shift."""
        terms = model.terms(inputs, self.centres)
        return np.reshape(terms, self.shift[:-1].shape) - self.shift[:-1]  # type: ignore[no-any-return]

    def report(self, coefficients: Array) -> None:
        """Turn an intercept and slopes `(p + 1, ..., m)` into those of the terms as they are."""
        coefficients[0] -= np.einsum("i...m,im->...m", coefficients[1:], self.shift[:-1])
        if (centres := self.centres) is not None:
            values = centres.values.T.copy()
            for term, lower, variable in reversed(centres.steps):
                coefficients[1 + lower] -= values[variable] * coefficients[1 + term]


@dataclass(frozen=True)
class _Origins(Stack):
    """What each piece measures its columns from: `shift` `(G, k)`, and `mixing` `(G, k, k)`."""

    shift: Array
    centres: Centres | None
    mixing: Array | None = None

    @classmethod
    def of(cls, problem: Problem, pieces: Pieces) -> "_Origins":
        """The first row of the forward run."""
        track, model = problem.track, problem.model
        places = pieces.forward.first.clip(0, len(track) - 1)
        rows = track.pick(places, Partition(np.ones_like(places)))
        centres = model.centres(replace(rows, weights=None))
        shift = np.array([*model.terms(rows.inputs, centres), rows.target]).T
        return cls(shift if model.intercept else np.zeros_like(shift), centres)

    def unmix(self, columns: Array) -> None:
        """Take from each of the shifted `columns` `(k, ·, G)` its shares of those before it."""
        if self.mixing is not None:
            mixing = self.mixing.transpose(1, 2, 0).copy()
            for j in range(1, len(columns)):
                columns[j] -= np.einsum("ig,ilg->lg", mixing[j, :j], columns[:j])


def window_products(problem: Problem, pieces: Pieces) -> WindowSums:
    """The products of all windows of consecutive pieces, valid until this thread's next call."""
    origins = _Origins.of(problem, pieces)
    # Pieces that differ only in their backward tile share the longest of their forward runs.
    moves = np.diff(pieces.forward.first, append=-1) | np.diff(pieces.forward.base, append=-1)
    sums = _sums(problem, pieces, pieces.span, origins, np.flatnonzero(moves), threads.scratch)
    centres = stacks.transform(lambda each: each.repeat(pieces.count, axis=0), origins.centres)
    return WindowSums(pieces, sums, origins.shift.T.repeat(pieces.count, 1), centres)


def unmixed_sums(problem: Problem, pieces: Pieces, chosen: Array, mixing: Array) -> Array:
    """The sums of the `chosen` windows, for the shifted columns times the inverse of `mixing`.

    That is a unit triangle `(k, k, ·)` for each piece, which is read below its diagonal.
    """
    origins = replace(_Origins.of(problem, pieces), mixing=mixing.transpose(2, 0, 1))
    return _sums(problem, pieces, chosen, origins, np.arange(len(pieces.count)), np.empty)


def _sums(
    problem: Problem,
    pieces: Pieces,
    chosen: Index,
    origins: _Origins,
    leaders: Array,
    allocate: Callable[[int], Array],
) -> Array:
    """Each piece takes the forward run of the next of the `leaders`."""
    track, windows, every = problem.track, problem.windows, np.arange(len(pieces.count))
    runs = stacks.take(pieces.forward, leaders)
    if two_way := bool(pieces.backward.size.any()):
        runs = stacks.concat([runs, pieces.backward])
    origins = stacks.take(origins, np.append(leaders, every) if two_way else leaders)

    # A run's first entry is its base. Entries past its end hold any row, and are never read.
    short = windows.limit is not None and windows.limit < _LONGEST_LANE
    length = min(int(runs.size.max()) + 1, _LONGEST_LANE if short else _LANE)
    n_lanes = runs.size // length + 1
    owner, lane = spread(n_lanes)
    heads = starts_of(n_lanes)
    step = runs.step[owner]
    places = np.arange(length)[:, None] * step + (runs.first[owner] + (lane * length - 1) * step)
    places.clip(0, len(track) - 1, out=places)

    width, count = origins.shift.shape[1] + 1, int(pieces.count.sum())
    size = width * (width + 1) // 2
    buffer = allocate(places.size * size + (width + 1) * width * count)
    values = buffer[: places.size * size].reshape(size, *places.shape)
    rest = buffer[values.size :].reshape(width + 1, width, count)
    sums, spare = rest[:-1], rest[-1]
    _multiply(problem, places, stacks.take(origins, owner), values)
    values[:, 0, heads] = 0
    if problem.tiles is not None and len(based := np.flatnonzero(runs.base)):
        bases = stacks.take(problem.tiles, runs.base[based])
        values[:, 0, heads[based]] = _products_of(bases, stacks.take(origins, based))
    running_sums(values.transpose(1, 0, 2), lane > 0, _decay(track, places))

    def entries(first_lanes: Array, reach: Array) -> Array:
        lanes = reach // length
        index = (reach - lanes * length) * len(owner) + lanes
        return np.add(index, first_lanes.repeat(pieces.count), out=index)  # type: ignore[no-any-return]

    ahead = windows.stop[chosen] - pieces.forward.first.repeat(pieces.count)
    ahead = entries(heads[leaders.searchsorted(every)], ahead)
    if two_way:
        behind = (pieces.backward.first + 1).repeat(pieces.count) - windows.start[chosen]
        behind = entries(heads[len(leaders) :], behind)
    for j, own in enumerate(_triangle_rows(values.reshape(size, -1), width)):
        row = own.take(ahead, axis=1, out=sums[j, j:], mode="wrap")
        if two_way:
            row += own.take(behind, axis=1, out=spare[j:], mode="wrap")
        if windows.fade is not None:
            row *= windows.fade[chosen]
    return sums


def _triangle_rows(packed: Array, width: int) -> list[Array]:
    return np.split(packed, np.arange(width, 1, -1).cumsum())


def _multiply(problem: Problem, places: Array, origins: _Origins, out: Array) -> None:
    """Write the upper triangle of each row's products to `out` `(·, L, S)`."""
    rows, shift = problem.track.pick(places), origins.shift.T.copy()
    first, *rest = _triangle_rows(out, len(shift) + 1)
    weighted = first[1:]
    shifted = weighted if rows.weights is None else np.empty(weighted.shape)
    for j, column in enumerate([*problem.model.terms(rows.inputs, origins.centres), rows.target]):
        np.subtract(column, shift[j], out=shifted[j])
    origins.unmix(shifted)
    if rows.weights is None:
        first[0] = 1
    else:
        first[0] = rows.weights
        np.multiply(shifted, first[0], out=weighted)
    for j, row in enumerate(rest):
        np.multiply(weighted[j], shifted[j:], out=row)


def _products_of(summary: Summary, origins: _Origins) -> Array:
    """The same upper triangles `(·, G)` for the rows behind some summaries."""
    if origins.centres is not None:
        summary = summary.about(origins.centres)
    root = np.sqrt(summary.weight)[:, None]
    rows = np.pad(summary.r, [(0, 0), (1, 0), (1, 0)])
    rows[:, 0, :1], rows[:, 0, 1:] = root, root * ((summary.shift - origins.shift) + summary.offset)
    origins.unmix(rows[:, :, 1:].T)
    return (rows.mT @ rows)[:, *np.triu_indices(rows.shape[2])].T  # type: ignore[no-any-return]


def _decay(track: Track, places: Array) -> Array | None:
    """What is left at each entry of the one before. A base is as old as the row before its run."""
    if (clock := track.clock) is None:
        return None
    return clock.decay(clock.ticks.take(places - 1), clock.ticks.take(places))
