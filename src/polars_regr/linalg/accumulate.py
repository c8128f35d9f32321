"""Rows to summaries: cross-products where they are safe, Householder QR elsewhere."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, ratio
from polars_regr.linalg.narrowing import Narrowed
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.products import NotFinite, Products, of_short_slabs, require_finite, shifted
from polars_regr.linalg.regrouping import Runs
from polars_regr.linalg.rows import Rows, rows_per_block
from polars_regr.linalg.summary import Counts, Summary
from polars_regr.linalg.triangles import cholesky, diagonal, invert_upper, triangularize

MAX_SUMMARY_BYTES = 8 << 30
# Cross-products may magnify rounding by this much (a condition number of 100) before QR takes over.
MAX_INFLATION = 1e4
# So many groups of at most so many rows and terms are worth a route of their own.
_MANY, _SHORT, _FEW_TERMS = 2000, 64, 9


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
    longest = max(rows_per_block(width + 1) if width > 48 else 2048, 4 * width)
    is_small = partition.n_groups == 1 and width < partition.n_rows <= 50_000 // width
    if is_small and (summary := _of_one_block(rows)) is not None:
        return summary
    runs = Runs.of(rows, longest)

    tall = np.flatnonzero(partition.sizes > width)
    if len(tall) == 0:
        summary = _by_reflections(runs)
    else:
        summary, safe = _by_products(runs.only(tall))
        if len(tall) < partition.n_groups or not safe.all():
            rest = np.delete(np.arange(partition.n_groups), tall[safe])
            summary = stacks.scatter(summary, tall, partition.n_groups)
            summary = stacks.put(summary, rest, _by_reflections(runs.only(rest)))

    infinite, outside = (
        np.zeros(partition.n_groups, np.int64) if mask is None else partition.count(mask)
        for mask in (rows.infinite, rows.outside)
    )
    counts = Counts(partition.sizes.astype(np.int64), summary.counts.used, infinite, outside)
    # The shift is one of the user's rows, and must not outlive the batch in a saved fit.
    with np.errstate(all="ignore"):
        return replace(summary.shifted_to_mean(), counts=counts)


def _of_one_block(rows: Rows) -> Summary | None:
    """A small batch of plain rows, without cutting it up. That takes a sixth off its fit."""
    if any(each is not None for each in (rows.weights, rows.dropped, rows.expand)):
        return None
    count = len(rows.target)
    data = np.empty((rows.n_terms + 2, count))
    data[0], data[1:] = 1, [*rows.inputs, rows.target]
    shift = data[None, 1:, count // 2].copy()
    data[1:] -= shift.T
    with np.errstate(all="ignore"):
        grams = (data @ data.T)[None]
        r, offset, safe = _root(grams, diagonal(grams))
    if not safe[0]:
        return None
    used, none = np.array([count]), np.zeros(1, np.int64)
    counts, weight = Counts(used, used.copy(), none, none.copy()), used + 0.0
    return Summary(counts, weight, np.zeros(1), shift, offset, r).shifted_to_mean()


def _by_products(runs: Runs) -> tuple[Summary, Array]:
    """Summaries from Cholesky, and for which groups they can be trusted."""
    rows, is_short = runs.rows, runs.slabs.sizes <= _SHORT
    is_plain = rows.weights is None and rows.expand is None and rows.n_terms < _FEW_TERMS
    if not is_plain or len(is_short) < _MANY or is_short.mean() < 0.75:
        return _by_slabs(runs)
    found = _of_short_groups(runs, np.flatnonzero(is_short))
    rest = np.flatnonzero(~is_short)
    return stacks.put(found, rest, _by_slabs(runs.only(rest))) if len(rest) else found


def _of_short_groups(runs: Runs, short: Array) -> tuple[Summary, Array]:
    """Blocks of whole groups are factorised while they are in cache. Other groups stay blank."""
    rows, slabs = runs.rows, stacks.take(runs.slabs, short)
    n_groups, width = len(runs.lengths), rows.n_terms + 1
    r, (shift, offset) = np.zeros((width, width, n_groups)), np.zeros((2, width, n_groups))
    used, safe = np.zeros(n_groups, np.int64), np.zeros(n_groups, bool)

    def summarise(chosen: Array) -> None:
        own, at = of_short_slabs(rows, slabs.starts[chosen], slabs.sizes[chosen]), short[chosen]
        triangle, mean, safe[at] = _root(own.grams, diagonal(own.grams))
        used[at] = own.used
        for j in range(width):  # NumPy is slow to index along the last of several axes
            shift[j][at], offset[j][at] = own.shifts[:, j], mean[:, j]
            for i in range(j + 1):
                r[i, j][at] = triangle[:, i, j]

    threads.run(summarise, slabs.blocks(2 * rows_per_block(width), rows.partition.order))
    return _summary(used, used + 0.0, 0.0, shift.T, offset.T, r.transpose(2, 0, 1)), safe


def _by_slabs(runs: Runs) -> tuple[Summary, Array]:
    slabs = runs.slabs.cut(runs.lengths)
    with np.errstate(all="ignore"):
        total, squares = Products.of(runs.rows, slabs).summed(slabs.groups)
    r, offset, safe = stacks.in_chunks(lambda p: _root(*p), (total.grams, squares), len(squares))
    weight = total.grams[:, 0, 0].copy()
    return _summary(total.used, weight, total.log_weights, total.shifts, offset, r), safe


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


def _by_reflections(runs: Runs) -> Summary:
    rows, groups = runs.rows, runs.slabs.groups
    width, n_groups = rows.n_terms + 1, len(groups)
    slabs = runs.slabs.cut(max(1024, 4 * width))

    def reflect(chosen: Array) -> Summary:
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
        return _summary(used, weight, log_weight, shift, offset.T, r)

    blocks = slabs.blocks(rows_per_block(width + 1), rows.partition.order)
    if not blocks:
        shift, offset = np.zeros((2, n_groups, width))
        r = np.zeros((n_groups, 1 if n_groups else width, width))
        return _summary(0, np.zeros(n_groups), 0.0, shift, offset, r)
    parts = stacks.concat(threads.run(reflect, blocks))
    parts = stacks.take(parts, np.argsort(np.concatenate(blocks)))
    return stacks.merge_runs(parts, np.searchsorted(groups, slabs.groups), n_groups)


def _summary(
    used: Array | int, weight: Array, log_weight: Array | float, *moments: Array
) -> Summary:
    """A summary whose only count so far is that of the usable rows."""
    used, log_weight = np.full(len(weight), used), np.full(len(weight), log_weight)
    none: Array = None  # type: ignore[assignment]
    shift, offset, r = moments
    return Summary(Counts(none, used, none, none), weight, log_weight, shift, offset, r)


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
