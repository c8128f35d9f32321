"""Pooling waves that have learned whether their rows are whole months apart.

Rows of one date, or on one anchor, all move alike when they are read on another anchor. That only
turns each pair of waves, so their summary can be restated.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polars_regr.design.basis import leaves
from polars_regr.design.fourier import MONTH, Fourier, Spacing
from polars_regr.design.monomials import products
from polars_regr.design.terms import Design
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.triangles import triangularize


def common_spacing(
    basis: Fourier, sides: Sequence[Spacing], places: Sequence[Array], n_groups: int, n_read: int
) -> Spacing:
    """The spacing of all the rows. Those of the first `n_read` sides are summarised already."""
    blank = basis.observe([np.zeros(0)], None, Partition.whole(0))
    observed = stacks.take(blank, np.zeros(n_groups, np.intp))
    fixed = np.zeros(n_groups, bool)
    for (_, own), place in zip(sides, places, strict=True):
        observed = stacks.merge_into(observed, place, own)
    for (anchors, (months, *_)), place in zip(sides[:n_read], places, strict=False):
        fixed[place] |= (anchors < 0) & (months.high > months.low)
    return np.where(fixed, -1.0, basis.settle(observed)[0]), observed


def turned(summary: Summary, design: Design, old_state: Any, new_state: Any) -> Summary:
    """The same rows on the anchors of `new_state`."""
    pairs = zip(leaves(design, old_state), leaves(design, new_state), strict=True)
    waves = {b: (had, has) for (b, had), (_, has) in pairs if isinstance(b, Fourier) and b.learns}
    for basis, ((before, (months, *_)), (after, _)) in waves.items():
        distance = (after - np.where(before < 0, months.low, before) + 0.5) % 1 - 0.5
        distance[(after < 0) | (after == before) | ~np.isfinite(distance)] = 0
        if distance.any():
            summary = _turned(summary, design, basis, 2 * np.pi * distance * MONTH / basis.period)
    return summary


def _turned(summary: Summary, design: Design, basis: Fourier, angles: Array) -> Summary:
    positions = {atoms: position for position, atoms in enumerate(products(design))}
    columns = np.concatenate([summary.shift[:, None], summary.offset[:, None], summary.r], axis=1)
    for atoms, sine in positions.items():
        own = [i for factor, i in atoms if factor is basis]
        if len(own) > 1:
            raise ValueError(
                f"the rows of {basis.source} turn out to be whole months apart, and powers of its "
                "waves cannot be restated for that; raise their `order`, or fit all the rows"
            )
        if own and own[0] % 2 == 0:
            cosine = positions[tuple((factor, i + (factor is basis)) for factor, i in atoms)]
            wave = columns[..., cosine] + 1j * columns[..., sine]
            wave *= np.exp(1j * angles[:, None] * (own[0] // 2 + 1))
            columns[..., cosine], columns[..., sine] = wave.real, wave.imag
    r = triangularize(columns[:, 2:])
    return replace(summary, shift=columns[:, 0], offset=columns[:, 1], r=r)
