"""Running sums and running factors, within many runs at once."""

from dataclasses import replace

import numpy as np

from polars_regr.core import stacks
from polars_regr.core.arrays import Array
from polars_regr.core.factor import Factor
from polars_regr.core.windows.problem import Clock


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


def running_factors(factor: Factor, depth: Array, clock: Clock | None) -> Factor:
    """Each entry merged with the `depth` entries before it, in two merges an entry."""
    width, height = factor.r.shape[2], factor.r.shape[1]
    factor = replace(factor, r=np.pad(factor.r, [(0, 0), (0, width - height), (0, 0)]))
    steps = [1 << level for level in range(int(depth.max(initial=0)).bit_length())]
    count = depth + 1
    rounds = [(step, count & (2 * step - 1) == 0) for step in steps]
    rounds += [(step, (count & (2 * step - 1) == step) & (count > step)) for step in steps[::-1]]
    for step, chosen in rounds:
        if len(later := np.flatnonzero(chosen)):
            earlier = stacks.take(factor, later - step)
            if clock is not None:
                earlier = faded(earlier, clock.decay(clock.ticks[later - step], clock.ticks[later]))
            factor = stacks.put(factor, later, earlier.merge(stacks.take(factor, later)))
    return factor


def faded(factor: Factor, share: Array) -> Factor:
    """The factor with every weight times `share`.

    Its shift moves to its mean, or a shift from rows that have faded away would cost digits.
    """
    r = factor.r * np.sqrt(share)[:, None, None]
    return replace(factor.shifted_to_mean(), weight=factor.weight * share, r=r)
