"""Rows to summaries: cross-products where they are safe, Householder QR elsewhere."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, ratio
from polars_regr.linalg.narrowing import Narrowed
from polars_regr.linalg.partition import Partition, Slabs
from polars_regr.linalg.products import NotFinite, Products, require_finite, shifted
from polars_regr.linalg.rows import Rows, buffer, rows_per_block
from polars_regr.linalg.sheets import Sheet, extent, on_sheets, regrouped
from polars_regr.linalg.summary import Counts, Summary
from polars_regr.linalg.triangles import cholesky, diagonal, invert_upper, many_small, triangularize

MAX_SUMMARY_BYTES = 8 << 30
# Cross-products may magnify rounding by this much (a condition number of 100) before QR takes over.
MAX_INFLATION = 1e4
# A sheet of so many groups is factorised at once, while it is in cache.
_MANY = 1000
# Runs of so many rows repay a call each.
_LONG = 12_000
_UNCOUNTED = Counts(None, None, None, None)  # type: ignore[arg-type]


def accumulate(rows: Rows) -> Summary:
    """The summary of every group of `rows`."""
    if (narrowed := Narrowed.of(rows)) is not None:
        _check_size(rows, narrowed.rows.n_terms + 1)
        return narrowed.widened(accumulate(narrowed.rows), rows.n_terms)
    _check_size(rows, rows.n_terms + 1)
    if (sequence := rows.partition.sequence) is not None:
        in_place = rows.split(Partition(rows.partition.sizes[sequence]), sequence)
        return stacks.take(accumulate(in_place), np.argsort(sequence))
    if rows.expand is None and not rows.screened and not rows.extras:
        # Most data is finite, and the products show when it is not, without a pass of their own.
        # They do not show it of the extras.
        with suppress(NotFinite):
            return _accumulate(rows)
    return _accumulate(rows.screen())


def _accumulate(rows: Rows) -> Summary:
    partition, width = rows.partition, rows.n_terms + 1
    is_small = partition.n_groups == 1 and width < partition.n_rows <= 50_000 // width
    if is_small and rows.plain and (small := _of_one_block(rows)) is not None:
        return small
    counts = _counts(rows)
    if not (tall := counts.used > width).any():
        summary = _by_reflections(rows, np.arange(partition.n_groups))
    else:
        summary, safe = _by_products(rows, tall)
        if len(rest := np.flatnonzero(~safe)):
            summary = stacks.put(summary, rest, _by_reflections(rows, rest))
    # The shift is one of the user's rows, and must not outlive the batch in a saved fit.
    with np.errstate(all="ignore"):
        return replace(summary.shifted_to_mean(), counts=counts)


def _counts(rows: Rows) -> Counts:
    partition, unusable = rows.partition, rows.dropped
    if rows.weights is not None:
        unusable = rows.weights == 0 if unusable is None else unusable | (rows.weights == 0)
    left_out, infinite, outside = (
        np.zeros(partition.n_groups, np.int64) if mask is None else partition.count(mask)
        for mask in (unusable, rows.infinite, rows.outside)
    )
    return Counts(partition.sizes.astype(np.int64), partition.sizes - left_out, infinite, outside)


def _of_one_block(rows: Rows) -> Summary | None:
    """A small batch of plain rows, without cutting it up. That takes a sixth off its fit."""
    count = len(rows.target)
    data = np.empty((rows.n_terms + 2, count))
    data[0], data[1:] = 1, [*rows.inputs, rows.target]
    shift = data[None, 1:, count // 2].copy()
    data[1:] -= shift.T
    with np.errstate(all="ignore"):
        grams = np.empty((1, len(data), len(data)))
        grams[0, :, 1:] = data @ data[1:].T  # unequal operands take BLAS's faster product
        grams[0, 0, 0], grams[0, 1:, 0] = count, grams[0, 0, 1:]
        r, offset, safe = _root(grams, diagonal(grams))
    if not safe[0]:
        return None
    used, none = np.array([count]), np.zeros(1, np.int64)
    counts, weight = Counts(used, used.copy(), none, none.copy()), used + 0.0
    return Summary(counts, weight, np.zeros(1), shift, offset, r).shifted_to_mean()


def _by_products(rows: Rows, chosen: Array) -> tuple[Summary, Array]:
    """Summaries of some groups from Cholesky, among blank ones, and which can be trusted."""
    partition, n_groups, width = rows.partition, len(chosen), rows.n_terms + 1
    safe, (weight, log_weight) = np.zeros(n_groups, bool), np.zeros((2, n_groups))
    shift, offset = np.zeros((2, width, n_groups)).mT
    r = np.zeros((n_groups, width, width))
    if many := many_small(n_groups, width):
        r = r.reshape(width, width, n_groups).transpose(2, 0, 1)

    def factorise(at: Array, own: Products, squares: Array) -> None:
        triangle, mean, safe[at] = _root(own.grams, squares)
        weight[at], log_weight[at] = own.grams[:, 0, 0], own.log_weights
        if not many:
            shift[at], offset[at], r[at] = own.shifts, mean, triangle
        for j in range(width * many):  # NumPy is slow to index along the innermost of several axes
            shift[:, j][at], offset[:, j][at] = own.shifts[:, j], mean[:, j]
            for i in range(j + 1):
                r[:, i, j][at] = triangle[:, i, j]

    def multiply(sheet: Sheet) -> tuple[Array, Products] | None:
        at, own = sheet.runs.groups, Products.of(sheet)
        if len(at) < _MANY or (sheet.runs.sizes < partition.sizes[at]).any():
            return at, own
        factorise(at, own, diagonal(own.grams))
        return None

    if rows.plain and not partition.scattered and partition.n_rows >= _LONG * (n_groups - 1):
        runs = partition.slabs(extent(rows)[1], np.flatnonzero(chosen))
        parts = [(runs.groups, Products.of_long_runs(rows, runs))]
    else:
        parts = list(filter(None, on_sheets(multiply, rows, chosen)))
    if parts:
        owners, entries = stacks.concat(parts)
        del parts
        sums = entries.summed(owners)
        stacks.in_chunks(lambda part: factorise(*part), sums, len(sums[0]))
    return Summary(_UNCOUNTED, weight, log_weight, shift, offset, r), safe & chosen


def _root(grams: Array, squares: Array) -> tuple[Array, Array, Array]:
    """The centred triangle and mean of shifted products, and whether rounding left them intact."""
    r, safe = guarded_root(grams, squares)
    return r[:, 1:, 1:], ratio(r[:, 0, 1:], r[:, 0, :1]), safe


def guarded_root(grams: Array, squares: Array) -> tuple[Array, Array]:
    """The triangles of products whose rounding `squares` sets, and which can be trusted."""
    constant = squares == 0
    any_constant = constant.any()
    if any_constant:
        diagonal(grams := grams.copy())[constant] = 1
    r = cholesky(grams)
    inverse = invert_upper(r)
    inflation = squares * np.einsum("gij,gij->gi", inverse, inverse)
    if any_constant:
        diagonal(r)[constant] = 0
    return r, (inflation <= MAX_INFLATION).all(axis=1)


def _by_reflections(rows: Rows, groups: Array) -> Summary:
    width, n_groups = rows.n_terms + 1, len(groups)
    runs = stacks.take(rows.partition.runs(), groups)
    if rows.partition.scattered:
        rows, (runs,) = regrouped(rows, [runs], [1])
    slabs = runs.cut(max(1024, 4 * width))

    def reflect(own: Slabs, given: Array | None = None) -> Summary:
        sheet = Sheet(rows, own, length := int(own.sizes[0]))
        room = buffer(width + 1, len(own.sizes) * length)
        data, shifts, weight, log_weight = shifted(sheet, room, given)
        root, columns = data[0], data[1:]
        offset = ratio(np.vecdot(columns, root), weight)
        require_finite(rows, offset)
        if given is None and (offset**2 * weight > 0.9 * np.vecdot(columns, columns)).any():
            # The shift was an outlier, which cost the other rows digits. Use the mean.
            return reflect(own, shifts + offset.T)
        columns -= offset[:, :, None] * root
        r = triangularize(columns.transpose(1, 2, 0))
        return Summary(_UNCOUNTED, weight, log_weight, shifts, offset.T, r)

    blocks = slabs.blocks(rows_per_block(width + 1), None)
    if not blocks:
        r = np.zeros((n_groups, 1 if n_groups else width, width))
        (weight, log_weight), (shift, offset) = (
            np.zeros((2, n_groups)),
            np.zeros((2, n_groups, width)),
        )
        return Summary(_UNCOUNTED, weight, log_weight, shift, offset, r)
    parts = stacks.concat(threads.run(lambda chosen: reflect(stacks.take(slabs, chosen)), blocks))
    parts = stacks.take(parts, np.argsort(np.concatenate(blocks)))
    return stacks.merge_runs(parts, np.searchsorted(groups, slabs.groups), n_groups)


def _check_size(rows: Rows, height: int) -> None:
    partition, width = rows.partition, rows.n_terms + 1
    needed = 8 * partition.n_groups * width * min(height, int(partition.sizes.max(initial=0)))
    if needed > MAX_SUMMARY_BYTES:
        raise ValueError(
            f"{rows.n_terms:,} terms in {partition.n_groups:,} groups need "
            f"{needed / 2**30:,.0f} GiB, and the limit is {MAX_SUMMARY_BYTES >> 30} GiB; "
            "use fewer `features`, or fit some of the groups at a time"
        )


def summaries_of_targets(
    each: Sequence[Rows], summary_of: Callable[[Rows], Summary]
) -> list[Summary]:
    """The summary of each of `each`, which differ only in their target and its missing rows."""
    if len(each) == 1:
        return [summary_of(each[0])]
    alike: dict[object, list[int]] = {}
    for position, rows in enumerate(each):
        gaps = None if rows.dropped is None else np.packbits(rows.dropped).tobytes()
        irregular = ~np.isfinite(rows.target)
        own = irregular.any() if rows.dropped is None else (irregular > rows.dropped).any()
        alike.setdefault(position if own else gaps, []).append(position)

    summaries, n_terms = {}, each[0].n_terms
    for positions in alike.values():
        # Products among the targets are wasted, so they must not outnumber the rest.
        for span in threads.spans(len(positions), max(n_terms, 8)):
            joint = summary_of(_joined([each[position] for position in positions[span]]))
            for column, position in enumerate(positions[span], start=n_terms):
                summary = joint.select([*range(n_terms), column])
                summaries[position] = stacks.transform(np.copy, summary)  # they are merged in place
    return [summaries[position] for position in range(len(each))]


def _joined(each: Sequence[Rows]) -> Rows:
    """The last of `each`, with the other targets as further terms."""
    rows, others = each[-1], [other.target for other in each[:-1]]
    return replace(rows, inputs=[*rows.inputs, *others], n_expanded=rows.n_expanded + len(others))
