"""The cross-products of slabs of rows, each about a shift of its own, and their sums by group."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, ratio
from polars_regr.linalg.partition import Slabs
from polars_regr.linalg.ragged import bundles, ranges, runs_of, starts_of
from polars_regr.linalg.rows import Block, Rows, rows_per_block
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.triangles import diagonal

_CELLS_PER_SUM = 1 << 17


class NotFinite(Exception):
    """A block of unscreened rows held NaN or infinity."""


@dataclass(frozen=True)
class Products(Stack):
    """`Σ w zzᵀ` for `z = [1, columns − shift]`, the count of usable rows and their `Σ log w`."""

    grams: Array
    shifts: Array
    used: Array
    log_weights: Array

    @classmethod
    def of(cls, rows: Rows, slabs: Slabs) -> "Products":
        """An entry for each slab."""
        n_slabs, width = len(slabs.sizes), rows.n_terms + 2
        grams, shifts = np.empty((n_slabs, width, width)), np.empty((n_slabs, width - 1))
        used, log_weights = np.empty(n_slabs, np.int64), np.empty(n_slabs)

        def multiply(chosen: Array) -> None:
            block, shifts[chosen], used[chosen], log_weights[chosen] = shifted(rows, slabs, chosen)
            grams[chosen] = products = _cross_products(block)
            require_finite(rows, products[:, 0])

        # Threads wait for each other at every call, and few calls matter more here than the cache.
        height = rows_per_block(width) * (2 if width <= 24 else 1)
        threads.run(multiply, slabs.blocks(height, rows.partition.order))
        return cls(grams, shifts, used, log_weights)

    def summed(self, owners: Array) -> tuple["Products", Array]:
        """The sum for each of `owners`, which ascend and name the group of each entry.

        With it comes the largest that each sum of squares has been, which sets its rounding.
        """
        starts, sizes = runs_of(owners)
        if len(starts) == len(owners):
            return self, diagonal(self.grams)
        if len(starts) == 1:
            return self._sum(starts, sizes)
        result = stacks.take((self, diagonal(self.grams)), starts)
        several = np.flatnonzero(sizes > 1)

        def add(span: slice) -> None:
            own = several[span]
            entries = stacks.take(self, ranges(starts[own], sizes[own]))
            stacks.put(result, own, entries._sum(starts_of(sizes[own]), sizes[own]))

        threads.run(add, bundles(sizes[several], _CELLS_PER_SUM // self.grams[0].size + 1))
        return result

    def _sum(self, starts: Array, sizes: Array) -> tuple["Products", Array]:
        """Move each run of entries to a common shift, and add them up."""
        grams, shifts = self.grams, self.shifts
        weights, sums = grams[:, 0, :1], grams[:, 0, 1:]
        total = np.add.reduceat(weights, starts)
        common = ratio(np.add.reduceat(weights * shifts + sums, starts), total)
        # A constant column must stay exactly zero once shifted.
        real = np.where(weights > 0, shifts, np.nan)
        lowest = np.fmin.reduceat(real, starts)
        common = np.where(lowest == np.fmax.reduceat(real, starts), lowest, common)
        step = np.where(weights > 0, shifts - common.repeat(sizes, axis=0), 0)

        # Σ w (z + d)(z + d)ᵀ = Σ w zzᵀ + d hᵀ + h dᵀ, where h = Σ w z + d Σ w / 2
        half = sums + weights * step / 2
        if len(starts) == 1:
            summed, cross = grams.sum(axis=0, keepdims=True), (step.T @ half)[None]
        else:
            summed = np.add.reduceat(grams, starts)
            cross = np.add.reduceat(step[:, :, None] * half[:, None], starts)
        before = diagonal(summed).copy()
        summed[:, 1:, 1:] += cross + cross.mT
        summed[:, 0, 1:] = summed[:, 1:, 0] = np.add.reduceat(sums + weights * step, starts)
        counts = (np.add.reduceat(each, starts) for each in (self.used, self.log_weights))
        return Products(summed, common, *counts), np.maximum(before, diagonal(summed))


def shifted(
    rows: Rows, slabs: Slabs, chosen: Array, given: Array | None = None
) -> tuple[Block, Array, Array | int, Array | float]:
    """Some slabs as `√w · [1, columns − shift]`, with their shifts, counts and Σ log w.

    Unless `given`, the shift is each slab's heaviest row, which is seldom far from its mean.
    """
    where = slabs.groups[chosen], slabs.starts[chosen], slabs.sizes[chosen]
    sources: Iterable[Array]
    if rows.expand is None:  # shift each column on its way in
        block = rows.open(*where)
        sources = (block.gather(column, padded=False) for column in (*rows.inputs, rows.target))
    else:
        block = rows.load(*where)
        sources = block.data[1:]

    data, root, scaled = block.data, block.data[0], rows.weights is not None
    weights = block.weights if scaled else block.real
    n_slabs, length = root.shape
    used: Array | int = length
    log_weight: Array | float = 0.0
    heaviest: Any = (slice(None), length // 2)
    if weights is None:
        root.fill(1)
        unused = np.zeros(0, np.intp)
    else:
        heaviest = np.arange(n_slabs), weights.argmax(axis=1)
        unused = np.flatnonzero(weights == 0 if scaled else ~weights)
        used = length - np.diff(np.searchsorted(unused, np.arange(0, root.size + 1, length)))
        if scaled:
            np.sqrt(weights, out=root)
            root.ravel()[unused] = 1
            log_weight = 2 * _sum_of_logs(root)
        else:
            root.fill(1)

    shift = np.empty((len(data) - 1, n_slabs))
    with np.errstate():  # restores the buffer size
        np.setbufsize(128)  # NumPy would copy slabs that are shorter than its buffer
        for j, (values, own, out) in enumerate(zip(sources, shift, data[1:], strict=True)):
            own[:] = values[heaviest] if given is None else given[:, j]
            np.subtract(values, own[:, None], out=out)
            if scaled:
                out *= root
    if len(unused):
        block.clear(unused)
        shift[:, used == 0] = 0
    return block, shift.T, used, log_weight


def of_short_slabs(rows: Rows, starts: Array, sizes: Array) -> Products:
    """The products of many short slabs of plain rows, longest first, with the slab axis last.

    Padding and dropped rows repeat the row that is the shift, and so vanish.
    """
    steps, order = np.arange(sizes[0])[:, None], rows.partition.order
    index = starts + np.minimum(steps, sizes - 1)
    index = index if order is None else order.take(index)
    anchors, used = index[-1], sizes
    if rows.dropped is not None:
        real = (steps < sizes) > rows.dropped.take(index)
        anchors, used = (index * real).max(axis=0), real.sum(axis=0)
        index = np.where(real, index, anchors)
    width = rows.n_terms + 2
    data = threads.scratch((width - 1) * index.size).reshape(-1, *index.shape)
    grams, shifts = np.empty((width, width, len(sizes))), np.empty((width - 1, len(sizes)))
    for column, shift, out in zip((*rows.inputs, rows.target), shifts, data, strict=True):
        shift[:] = column.take(anchors)
        np.subtract(column.take(index, mode="wrap"), shift, out=out)
    if not used.all():
        data[:, :, used == 0] = shifts[:, used == 0] = 0
    grams[0, 0], grams[0, 1:], grams[1:, 0] = used, (sums := data.sum(axis=1)), sums
    require_finite(rows, sums)
    for j in range(1, width):
        grams[j:, j] = grams[j, j:] = np.einsum("ls,kls->ks", data[j - 1], data[j - 1 :])
    return Products(grams.transpose(2, 0, 1), shifts.T, used, np.zeros(len(sizes)))


def require_finite(rows: Rows, sums: Array) -> None:
    if not rows.screened and not np.isfinite(sums).all():
        raise NotFinite


def _cross_products(block: Block) -> Array:
    """The products `(S, k, k)` of a block's columns, slab by slab."""
    data = block.data
    width, n_slabs, length = data.shape
    if length <= 24 and n_slabs > 8 * width:
        grams = np.empty((width, width, n_slabs))
        for j in range(width):
            grams[j:, j] = grams[j, j:] = np.einsum("sl,ksl->ks", data[j], data[j:])
        return grams.transpose(2, 0, 1)
    if n_slabs > 1 and (width in (2, 5) or (width <= 22 and threads.has_small_products())):
        # Unequal operands make BLAS take its general product, which is up to three times faster.
        slabs, grams = data.transpose(1, 0, 2), np.empty((n_slabs, width, width))
        grams[:, :, 1:] = slabs @ slabs[:, 1:].mT
        grams[:, 1:, 0] = grams[:, 0, 1:]
        grams[:, 0, 0] = np.vecdot(data[0], data[0])
        return grams
    # BLAS works on four columns at a time, and takes longer over three than over four.
    if width % 4 == 3 or width == 6:
        data = block.in_fours()
    slabs = data.transpose(1, 0, 2)
    return (slabs @ slabs.mT)[:, :width, :width]


def _sum_of_logs(values: Array) -> Array:
    """Row sums of logarithms, taking one logarithm for eight values unless they are extreme."""
    eighth = values.shape[1] // 8
    logs = np.log(values[:, : 8 * eighth].reshape(len(values), 8, eighth).prod(axis=1))
    if not np.abs(logs).max(initial=0) < 300:
        logs, eighth = logs[:, :0], 0
    total: Array = np.einsum("sl->s", logs) + np.einsum("sl->s", np.log(values[:, 8 * eighth :]))
    return total
