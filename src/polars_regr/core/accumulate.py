"""Rows to factors: cross-products where they are safe, Householder QR elsewhere."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array, ratio
from polars_regr.core.dealing import Runs
from polars_regr.core.factor import Counts, Factor
from polars_regr.core.linalg import cholesky, diagonal, invert_upper, triangularize
from polars_regr.core.products import NotFinite, Products, require_finite, shifted
from polars_regr.core.rows import Rows, rows_per_block

MAX_FACTOR_BYTES = 8 << 30
# Cross-products may magnify rounding by this much (a condition number of 100) before QR takes over.
MAX_INFLATION = 1e4


def accumulate(rows: Rows) -> Factor:
    """The factor of every group of `rows`."""
    _check_size(rows)
    if rows.expand is None and not rows.screened:
        # Most data is finite, and the products show when it is not, without a pass of their own.
        with suppress(NotFinite):
            return _accumulate(rows)
    return _accumulate(rows.screen())


def _accumulate(rows: Rows) -> Factor:
    partition, width = rows.partition, rows.n_terms + 1
    longest = max(rows_per_block(width + 1) if width > 48 else 2048, 4 * width)
    runs = Runs.of(rows, longest)

    tall = np.flatnonzero(partition.sizes > width)
    if len(tall) == 0:
        factor = _by_reflections(runs)
    else:
        factor, safe = _by_products(runs.only(tall))
        if len(tall) < partition.n_groups or not safe.all():
            rest = np.delete(np.arange(partition.n_groups), tall[safe])
            factor = stacks.scatter(factor, tall, partition.n_groups)
            factor = stacks.put(factor, rest, _by_reflections(runs.only(rest)))

    infinite, outside = (
        np.zeros(partition.n_groups, np.int64) if mask is None else partition.count(mask)
        for mask in (rows.infinite, rows.outside)
    )
    counts = Counts(partition.sizes.astype(np.int64), factor.counts.used, infinite, outside)
    # The shift is one of the user's rows, and must not outlive the batch in a saved fit.
    with np.errstate(all="ignore"):
        return replace(factor.shifted_to_mean(), counts=counts)


def _by_products(runs: Runs) -> tuple[Factor, Array]:
    """Factors from Cholesky, and for which groups they can be trusted."""
    slabs = runs.slabs.cut(runs.lengths)
    with np.errstate(all="ignore"):
        total, squares = Products.of(runs.rows, slabs).summed(slabs.groups)
    r, offset, safe = stacks.in_chunks(lambda p: _root(*p), (total.grams, squares), len(squares))
    weight = total.grams[:, 0, 0].copy()
    return _factor(total.used, weight, total.log_weights, total.shifts, offset, r), safe


def _root(grams: Array, squares: Array) -> tuple[Array, Array, Array]:
    """The centred triangle and mean of shifted products, and whether rounding left them intact."""
    constant = squares == 0
    any_constant = constant.any()
    if any_constant:
        diagonal(grams := grams.copy())[constant] = 1
    r = cholesky(grams)
    inverse = invert_upper(r)
    inflation = squares * np.einsum("gij,gij->gi", inverse, inverse)
    if any_constant:
        diagonal(r)[constant] = 0
    offset = ratio(r[:, 0, 1:], r[:, 0, :1])
    return r[:, 1:, 1:], offset, (inflation <= MAX_INFLATION).all(axis=1)


def _by_reflections(runs: Runs) -> Factor:
    rows, groups = runs.rows, runs.slabs.groups
    width, n_groups = rows.n_terms + 1, len(groups)
    slabs = runs.slabs.cut(max(1024, 4 * width))

    def reflect(chosen: Array) -> Factor:
        block, shift, used, log_weight = shifted(rows, slabs, chosen)
        root, columns = block.data[0], block.data[1:]
        weight = np.vecdot(root, root)
        offset = ratio(np.vecdot(columns, root), weight)
        require_finite(rows, offset)
        if (offset**2 * weight > 0.9 * np.vecdot(columns, columns)).any():
            # The shift was an outlier, which cost the other rows digits. Use the mean.
            block, shift, _, _ = shifted(rows, slabs, chosen, shift + offset.T)
            root, columns = block.data[0], block.data[1:]
            offset = ratio(np.vecdot(columns, root), weight)
        columns -= offset[:, :, None] * root
        r = triangularize(columns.transpose(1, 2, 0))
        return _factor(used, weight, log_weight, shift, offset.T, r)

    blocks = slabs.blocks(rows_per_block(width + 1), rows.partition.order)
    if not blocks:
        shift, offset = np.zeros((2, n_groups, width))
        r = np.zeros((n_groups, 1 if n_groups else width, width))
        return _factor(0, np.zeros(n_groups), 0.0, shift, offset, r)
    parts = stacks.concat(threads.run(reflect, blocks))
    parts = stacks.take(parts, np.argsort(np.concatenate(blocks)))
    return stacks.merge_runs(parts, np.searchsorted(groups, slabs.groups), n_groups)


def _factor(used: Array | int, weight: Array, log_weight: Array | float, *moments: Array) -> Factor:
    """A factor whose only count so far is that of the usable rows."""
    used, log_weight = np.full(len(weight), used), np.full(len(weight), log_weight)
    none: Array = None  # type: ignore[assignment]
    shift, offset, r = moments
    return Factor(Counts(none, used, none, none), weight, log_weight, shift, offset, r)


def _check_size(rows: Rows) -> None:
    partition, width = rows.partition, rows.n_terms + 1
    needed = 8 * partition.n_groups * width * min(width, int(partition.sizes.max(initial=0)))
    if needed > MAX_FACTOR_BYTES:
        raise ValueError(
            f"{rows.n_terms:,} terms in {partition.n_groups:,} groups need "
            f"{needed / 2**30:,.0f} GiB, and the limit is {MAX_FACTOR_BYTES >> 30} GiB; "
            "use fewer `features`, or fit some of the groups at a time"
        )
