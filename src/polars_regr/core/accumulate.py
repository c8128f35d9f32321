"""Rows to factors: cross-products where they are safe, Householder QR elsewhere."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.arrays import Array, ratio
from polars_regr.core.factor import Counts, Factor
from polars_regr.core.linalg import cholesky, diagonal, invert_upper, triangularize
from polars_regr.core.partition import Slabs
from polars_regr.core.rows import Block, Rows, rows_per_block

# Changes a block's weights or data in place, before it is accumulated.
Reweight: TypeAlias = Callable[[Block], None]

MAX_FACTOR_BYTES = 8 << 30
# Cross-products may magnify rounding by this much (a condition number of 100) before QR takes over.
MAX_INFLATION = 1e4
# These OpenBLAS kernels multiply small matrices without packing them first.
_SMALL_MATRIX_KERNELS = ("SkylakeX", "Cooperlake", "SapphireRapids")


class _NotFinite(Exception):
    """A block of unscreened rows held NaN or infinity."""


def accumulate(rows: Rows, reweight: Reweight | None = None) -> Factor:
    """The factor of every group of `rows`."""
    _check_size(rows)
    if reweight is None:  # a hook may read other columns of the batch by position
        rows = rows.regrouped()
    if rows.expand is None and reweight is None and not rows.screened:
        # Most data is finite, and the products show when it is not, without a pass of their own.
        try:
            return _accumulate(rows, None)
        except _NotFinite:
            pass
    return _accumulate(rows.screen(), reweight)


def cross_products(data: Array) -> Array:
    """The products `(S, k, k)` of the columns of `data` `(k, S, L)`, slab by slab."""
    width, n_slabs, length = data.shape
    slabs = data.transpose(1, 0, 2)
    if length <= 24 and n_slabs > 8 * width:
        grams = np.empty((width, width, n_slabs))
        for j in range(width):
            grams[j:, j] = grams[j, j:] = np.einsum("sl,ksl->ks", data[j], data[j:])
        return grams.transpose(2, 0, 1)
    if n_slabs == 1 or width == 1 or width > _widest_general_product():
        return slabs @ slabs.mT
    # Unequal operands make BLAS take its general product, which is faster on narrow slabs.
    grams = np.empty((n_slabs, width, width))
    grams[:, :, 1:] = slabs @ slabs[:, 1:].mT
    grams[:, 1:, 0] = grams[:, 0, 1:]
    grams[:, 0, 0] = np.vecdot(data[0], data[0])
    return grams


def _widest_general_product() -> int:
    return 24 if threads.blas_kernel() in _SMALL_MATRIX_KERNELS else 8


def _accumulate(rows: Rows, reweight: Reweight | None) -> Factor:
    partition, width = rows.partition, rows.n_terms + 1
    tall = np.flatnonzero(partition.sizes > width)
    if len(tall) == 0:
        factor = _by_reflections(rows, np.arange(partition.n_groups), reweight)
    else:
        factor, safe = _by_products(rows, tall, reweight)
        if len(tall) < partition.n_groups or not safe.all():
            rest = np.delete(np.arange(partition.n_groups), tall[safe])
            factor = stacks.scatter(factor, tall, partition.n_groups)
            factor = stacks.put(factor, rest, _by_reflections(rows, rest, reweight))

    infinite, outside = (
        np.zeros(partition.n_groups, np.int64) if mask is None else partition.count(mask)
        for mask in (rows.infinite, rows.outside)
    )
    counts = Counts(partition.sizes.astype(np.int64), factor.counts.used, infinite, outside)
    # The shift is one of the user's rows, and must not outlive the batch in a saved fit.
    with np.errstate(all="ignore"):
        shift = factor.mean
        offset = (factor.shift - shift) + factor.offset
    return Factor(counts, factor.weight, factor.log_weight, shift, offset, factor.r)


def _by_products(rows: Rows, groups: Array, reweight: Reweight | None) -> tuple[Factor, Array]:
    """Factors from Cholesky, and for which groups they can be trusted."""
    width = rows.n_terms + 1
    # Short slabs of scattered groups start near each other, and so share cache lines.
    longest = 512 if rows.partition.order is not None else 2048
    longest = rows_per_block(width + 1) if width > 48 else longest
    slabs = rows.partition.slabs(max(longest, 4 * width), groups)
    n_slabs = len(slabs.sizes)
    grams, shifts = np.empty((n_slabs, width + 1, width + 1)), np.empty((n_slabs, width))
    used, log_weights = np.empty(n_slabs, np.int64), np.empty(n_slabs)

    def multiply(chosen: Array) -> None:
        data, shifts[chosen], used[chosen], log_weights[chosen] = _weighted(
            rows, slabs, chosen, reweight
        )
        grams[chosen] = products = cross_products(data)
        _require_finite(rows, products[:, 0])

    threads.run(multiply, slabs.blocks(rows_per_block(width + 1), rows.partition.order))
    squares = diagonal(grams)
    if n_slabs > len(groups):
        firsts = np.searchsorted(slabs.groups, groups)
        with np.errstate(all="ignore"):
            grams, shifts = _sum_slabs(grams, shifts, firsts)
        squares = np.maximum(np.add.reduceat(squares, firsts), diagonal(grams))
        used, log_weights = np.add.reduceat(used, firsts), np.add.reduceat(log_weights, firsts)
    r, offset, safe = stacks.in_chunks(lambda part: _root(*part), (grams, squares), len(groups))
    return _factor(used, grams[:, 0, 0].copy(), log_weights, shifts, offset, r), safe


def _sum_slabs(grams: Array, shifts: Array, firsts: Array) -> tuple[Array, Array]:
    """Move each slab's products to a shift common to its group, and add them up."""
    owner = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(grams)))
    weights, sums = grams[:, 0, :1], grams[:, 0, 1:]
    total = np.add.reduceat(weights, firsts)
    common = ratio(np.add.reduceat(weights * shifts + sums, firsts), total)
    # A constant column must stay exactly zero once shifted.
    alike = np.maximum.reduceat(shifts, firsts) == np.minimum.reduceat(shifts, firsts)
    common = np.where(alike, shifts[firsts], common)
    step = np.where(weights > 0, shifts - common[owner], 0)

    # Σ w (z + d)(z + d)ᵀ = Σ w zzᵀ + d hᵀ + h dᵀ, where h = Σ w z + d Σ w / 2
    half = sums + weights * step / 2
    if len(firsts) == 1:
        summed, cross = grams.sum(axis=0, keepdims=True), (step.T @ half)[None]
    else:
        summed = np.add.reduceat(grams, firsts)
        cross = np.add.reduceat(step[:, :, None] * half[:, None], firsts)
    summed[:, 1:, 1:] += cross + cross.mT
    summed[:, 0, 1:] = summed[:, 1:, 0] = np.add.reduceat(sums + weights * step, firsts)
    return summed, common


def _root(grams: Array, squares: Array) -> tuple[Array, Array, Array]:
    """The centred triangle and mean of shifted products, and whether rounding left them intact.

    `squares` are the largest that each column's sum of squares has been: they set its rounding.
    """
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


def _by_reflections(rows: Rows, groups: Array, reweight: Reweight | None) -> Factor:
    width = rows.n_terms + 1
    slabs = rows.partition.slabs(max(1024, 4 * width), groups)

    def reflect(chosen: Array) -> Factor:
        data, shift, used, log_weight = _weighted(rows, slabs, chosen, reweight)
        root, columns = data[0], data[1:]
        weight = np.vecdot(root, root)
        offset = ratio(np.vecdot(columns, root), weight)
        _require_finite(rows, offset)
        if (offset**2 * weight > 0.9 * np.vecdot(columns, columns)).any():
            # The shift was an outlier, which cost the other rows digits. Use the mean.
            data, shift, _, _ = _weighted(rows, slabs, chosen, reweight, shift + offset.T)
            root, columns = data[0], data[1:]
            offset = ratio(np.vecdot(columns, root), weight)
        columns -= offset[:, :, None] * root
        r = triangularize(columns.transpose(1, 2, 0))
        return _factor(used, weight, log_weight, shift, offset.T, r)

    blocks = slabs.blocks(rows_per_block(width + 1), rows.partition.order)
    if not blocks:
        shift, offset = np.zeros((2, len(groups), width))
        r = np.zeros((len(groups), 1 if len(groups) else width, width))
        return _factor(0, np.zeros(len(groups)), 0.0, shift, offset, r)
    parts = stacks.concat(threads.run(reflect, blocks))
    parts = stacks.take(parts, np.argsort(np.concatenate(blocks)))
    return stacks.merge_runs(parts, np.searchsorted(groups, slabs.groups), len(groups))


def _weighted(
    rows: Rows, slabs: Slabs, chosen: Array, reweight: Reweight | None, given: Array | None = None
) -> tuple[Array, Array, Array | int, Array | float]:
    """Some slabs as `√w · [1, columns − shift]`, with their shifts, counts and Σ log w.

    Unless `given`, the shift is each slab's heaviest row, which is seldom far from its mean.
    """
    where = slabs.groups[chosen], slabs.starts[chosen], slabs.sizes[chosen]
    sources: Iterable[Array]
    if rows.expand is None and reweight is None:  # shift each column on its way in
        block = rows.open(*where)
        sources = (block.gather(column, padded=False) for column in (*rows.inputs, rows.target))
    else:
        block = rows.load(*where)
        sources = block.data[1:]
        if reweight is not None:
            reweight(block)

    root, scaled = block.data[0], rows.weights is not None or reweight is not None
    weights = block.weights if scaled else block.real
    n_slabs, length = root.shape
    used: Array | int = length
    log_weight: Array | float = 0.0
    if weights is None:
        root.fill(1)
        heaviest, unused = np.arange(length // 2, root.size, length), np.zeros(0, np.intp)
    else:
        heaviest = np.arange(0, root.size, length) + weights.argmax(axis=1)
        unused = np.flatnonzero(weights == 0 if scaled else ~weights)
        used = length - np.diff(np.searchsorted(unused, np.arange(0, root.size + 1, length)))
        if scaled:
            np.sqrt(weights, out=root)
        else:
            root[:] = weights
        if rows.weights is not None and reweight is None:
            root.ravel()[unused] = 1
            log_weight = 2 * _sum_of_logs(root)
            root.ravel()[unused] = 0

    shift = np.empty((len(block.data) - 1, n_slabs, 1))
    with np.errstate():  # restores the buffer size
        np.setbufsize(128)  # NumPy would copy slabs that are shorter than its buffer
        for j, (values, own, out) in enumerate(zip(sources, shift, block.data[1:], strict=True)):
            own[:, 0] = values.take(heaviest) if given is None else given[:, j]
            np.subtract(values, own, out=out)
            if scaled and weights is not None:
                out *= root
            if len(unused):
                out.ravel()[unused] = 0
    if len(unused):
        shift[:, used == 0] = 0
    return block.data, shift[:, :, 0].T, used, log_weight


def _sum_of_logs(values: Array) -> Array:
    """Row sums of logarithms, taking one logarithm for four values."""
    quarter = values.shape[1] // 4
    products = values[:, : 4 * quarter].reshape(len(values), 4, quarter).prod(axis=1)
    total: Array = np.einsum("sl->s", np.log(products, out=products))
    return total + np.log(values[:, 4 * quarter :]).sum(axis=1) if values.shape[1] % 4 else total


def _require_finite(rows: Rows, sums: Array) -> None:
    if not rows.screened and not np.isfinite(sums).all():
        raise _NotFinite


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
