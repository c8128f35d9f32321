"""Sums over each group's rows of a change in the prediction, and of its gradient."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from polars_regr.compat import cached
from polars_regr.design.changes import Changes, Chunks, Leaves
from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.rows import Block, Rows, rows_per_block
from polars_regr.linalg.solution import LinearSolution

# Takes the linear predictor to the prediction, and to its first two derivatives.
Curve: TypeAlias = Callable[[Array], tuple[Array, Array, Array]]


@dataclass(frozen=True)
class Move:
    """For some inputs, the rate at which each moves, or the value that it is set to.

    Each is a constant, or the name of one of the rows' extras. An offset follows the inputs.
    """

    inputs: Mapping[int, float | str]
    is_slope: bool


def margin_sums(
    solution: LinearSolution,
    leaves: Leaves,
    curve: Curve | None,
    moves: Sequence[Move],
    rows: Rows,
    groups: Array,
) -> Array:
    """`(G, moves, 2 + p)`: the predictions or their slopes, then derivatives by level and slopes.

    Without a curve, the first leaves out the gradient times the slopes, and what no move changes.
    All the `rows` count, and `groups` gives their groups' positions in the fit.
    """
    partition, size = rows.partition, rows_per_block(width := 2 + solution.slopes.shape[1])
    slabs, total = partition.slabs(size), np.zeros((len(groups), len(moves), width))

    def sums(chosen: Array) -> Array:
        block = rows.open(slabs.groups[chosen], slabs.starts[chosen], slabs.sizes[chosen])
        adder = _BlockSums(solution, leaves, curve, rows, block, groups[block.groups])
        out = np.zeros((len(chosen), *total.shape[1:]))
        for move, own in zip(moves, out.swapaxes(0, 1), strict=True):
            (adder.add_slope if move.is_slope else adder.add_setting)(move, own)
        return out

    blocks = slabs.blocks(size, partition.order)
    for wave in threads.spans(len(blocks), 32):  # which bounds the sums that wait
        for chosen, found in zip(blocks[wave], threads.run(sums, blocks[wave]), strict=True):
            np.add.at(total, slabs.groups[chosen], found)
    return total


class _BlockSums:
    """The rows `(S, L)` of a block, whose slabs belong to the groups `owners`."""

    def __init__(
        self,
        solution: LinearSolution,
        leaves: Leaves,
        curve: Curve | None,
        rows: Rows,
        block: Block,
        owners: Array,
    ) -> None:
        self._curve, self._rows = curve, rows
        self._level, self._slopes = solution.level[owners], solution.slopes[owners].T
        self._origin = solution.origin[owners].T[:, :, None]
        # Not a method: a cycle of references would keep each batch until it was collected.
        self._read = read = partial(_gathered, block)
        self._changes = Changes(leaves, lambda i: read(rows.inputs[i]), owners[:, None])
        self._shares: dict[int, Array] = {}
        self._real = np.ones(block.target.shape) if block.weights is None else block.weights

    def add_slope(self, move: Move, out: Array) -> None:
        (rates, change), weights = self._given(move), self._real
        if self._curve is not None:
            weights, bends = self._derivatives
        for span, slopes in self._changes.slopes(rates):
            out[:, 2:][:, span] += _sums(slopes, weights)
            if self._curve is not None:
                change = self._plus(change, span, slopes)
        if change is not None:
            out[:, 0] = _sums(change[None], weights)[:, 0]
            if self._curve is not None:
                self._add_gradient(bends * change, [slice(None)], out)

    def add_setting(self, move: Move, out: Array) -> None:
        inputs, offset = self._given(move)
        changed, weights = list(self._less_origin(self._changes.at(inputs))), self._real
        if self._curve is None:
            out[:, 0] = 0 if offset is None else _sums(offset[None], weights)[:, 0]
        else:
            eta = self._eta if offset is None else self._eta + (offset - self._offset)
            for span, values in changed:
                eta = self._plus(eta - self._share(span), span, values)
            mean, rates, _ = self._curve(eta)
            out[:, 0], weights = np.vecdot(mean, weights), rates * weights
            ends = [0, *(end for span, _ in changed for end in (span.start, span.stop)), None]
            self._add_gradient(weights, list(map(slice, ends[::2], ends[1::2])), out)
        for span, values in changed:
            out[:, 2:][:, span] = _sums(values, weights)

    def _add_gradient(self, weights: Array, spans: Sequence[slice], out: Array) -> None:
        out[:, 1] = weights.sum(axis=1)
        for span in spans:
            out[:, 2:][:, span] += _sums(self._terms[span], weights)

    def _given(self, move: Move) -> tuple[dict[int, Array | float], Array | None]:
        """What the move gives the design's inputs, and the offset."""
        inputs = {
            i: self._read(self._rows.extras[given]) if isinstance(given, str) else given
            for i, given in move.inputs.items()
        }
        offset = inputs.pop(len(self._rows.inputs), None)
        return inputs, None if offset is None else np.broadcast_to(offset, self._real.shape)

    def _share(self, span: slice) -> Array:
        """What some terms add to the linear predictor."""
        if span.start not in self._shares:
            self._shares[span.start] = self._plus(None, span, self._terms[span])
        return self._shares[span.start]

    def _less_origin(self, chunks: Chunks) -> Chunks:
        return ((span, values - self._origin[span]) for span, values in chunks)

    def _plus(self, total: Array | None, span: slice, values: Array) -> Array:
        part: Array = np.einsum("ts,tsl->sl", self._slopes[span], values)
        return part if total is None else total + part

    @cached
    def _terms(self) -> Array:
        terms = np.empty((len(self._slopes), *self._real.shape))
        for span, values in self._changes.terms():
            np.subtract(values, self._origin[span], out=terms[span])
        return terms

    @cached
    def _offset(self) -> Array:
        offset = self._rows.extras.get("offset")
        return np.zeros(1) if offset is None else self._read(offset)

    @cached
    def _eta(self) -> Array:
        return self._plus(self._level[:, None] + self._offset, slice(None), self._terms)

    @cached
    def _derivatives(self) -> tuple[Array, Array]:
        assert self._curve is not None
        _, rates, bends = self._curve(self._eta)
        return rates * self._real, bends * self._real


def _gathered(block: Block, column: Array) -> Array:
    return block.gather(column).astype(np.float64, copy=False)


def _sums(values: Array, weights: Array) -> Array:
    """The weighted sums `(S, t)` of `values` `(t, S, L)`, whose last axis may be 1."""
    if values.shape[2] == 1:
        return values[:, :, 0].T * weights.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]
    return np.vecdot(values, weights).T  # type: ignore[no-any-return]
