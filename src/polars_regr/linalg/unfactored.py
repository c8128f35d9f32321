"""A summary that puts off its triangle, which a fit with few active terms may never need."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polars_regr.compat import cached
from polars_regr.linalg import stacks
from polars_regr.linalg.accumulate import accumulate, guarded_root
from polars_regr.linalg.arrays import EPS, Array, ratio
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.summary import Counts, Summary
from polars_regr.linalg.triangles import diagonal, triangularize

MANY_TERMS = 256  # the triangle of fewer costs little


class Unfactored(Summary):
    """`rows` `(G, m, k)` have the cross-products of `r`, which replaces them when first read."""

    @staticmethod
    def of(rows: Array, **moments: Any) -> "Unfactored":
        summary = object.__new__(Unfactored)
        vars(summary).update(moments, rows=rows)
        return summary

    @cached
    def rows(self) -> Array:
        return self.r  # a copy that was made field by field

    @cached
    def r(self) -> Array:
        with np.errstate(all="ignore"):
            vars(self)["rows"] = r = _triangle(self.rows)
        return r

    @cached
    def spread(self) -> Array:
        columns = self.rows.mT
        return np.sqrt(ratio(np.vecdot(columns, columns), self.weight[:, None]))

    def select(self, columns: list[int]) -> Summary:
        shift, offset, rows = (each[..., columns] for each in (self.shift, self.offset, self.rows))
        return Summary(self.counts, self.weight, self.log_weight, shift, offset, _triangle(rows))


def _triangle(rows: Array) -> Array:
    is_tall = rows.shape[1] > rows.shape[2]
    return triangle_of(rows.mT @ rows, [rows]) if is_tall else triangularize(rows)


def triangle_of(gram: Array, blocks: Sequence[Array]) -> Array:
    """The triangle of blocks of rows, from their cross-products where that is safe."""
    r, safe = guarded_root(gram, diagonal(gram))
    if safe.all():
        return r
    return stacks.put(r, ~safe, triangularize(np.hstack([rows[~safe] for rows in blocks])))


def unfactored(rows: Rows, columns: Array) -> Summary:
    """The summary of one group, whose terms and target are `columns` `(k, n)`. They are used up."""
    count = columns.shape[1]
    weights, mean = np.ones(count), np.vecdot(columns, np.full(count, 1 / count))
    rows = replace(rows, inputs=columns[:-1])  # type: ignore[arg-type]
    if not (rows.weights is None and rows.dropped is None and np.isfinite(mean).all()):
        rows = rows.screen()
        weights = weights if rows.weights is None else rows.weights.astype(np.float64)
        if rows.dropped is not None:
            if rows.dropped.all():
                return accumulate(rows)
            columns, weights = columns.compress(~rows.dropped, axis=1), weights[~rows.dropped]
        mean = np.vecdot(columns, weights / weights.sum())

    # A constant column must be exactly zero once shifted.
    first, weight = columns[:, weights.argmax()], weights.sum(keepdims=True)
    shift = np.where(np.abs(mean - first) <= count * EPS * np.abs(first), first, mean)
    columns -= shift[:, None]
    offset = np.vecdot(columns, weights / weight)
    columns -= offset[:, None]
    if rows.weights is not None:
        columns *= np.sqrt(weights)
    infinite = 0 if rows.infinite is None else rows.infinite.sum()
    return Unfactored.of(
        columns.T[None],
        counts=Counts(*(np.array([n]) for n in (count, len(weights), infinite, 0))),
        weight=weight,
        log_weight=np.log(weights).sum(keepdims=True),
        shift=(mean := shift + offset)[None],
        offset=((shift - mean) + offset)[None],
    )
