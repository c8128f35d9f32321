"""CART regression trees with exact splits, grown a level at a time for many groups at once.

Each feature is sorted once, and its rows then stay sorted within every node.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated

import numpy as np

from polars_regr.linalg import threads
from polars_regr.linalg.arrays import EPS, Array, Floats, Ints
from polars_regr.linalg.ragged import bundles, ranges, sort_within, starts_of
from polars_regr.solvers.gains import UNIT, SplitSearch

_ROWS_PER_BUNDLE = 1 << 15
_CELLS_PER_BLOCK = 1 << 16
_LEFT, _RIGHT, _DONE = range(3)


@dataclass(frozen=True)
class Nodes:
    """The nodes of many trees. A parent comes before its children.

    A row goes to `right` if its `feature` is above `threshold`, or, for a label, equal to it.
    A leaf is its own child.
    Thresholds rounded to `decimals` places still part the fitted rows in the same way.
    """

    group: Annotated[Ints, "N"]
    depth: Annotated[Ints, "N"]
    size: Annotated[Ints, "N"]
    weight: Annotated[Floats, "N"]
    value: Annotated[Floats, "N"]
    squares: Annotated[Floats, "N"]  # Σ w·(y − value)²
    feature: Annotated[Ints, "N"]
    threshold: Annotated[Floats, "N"]
    decimals: Annotated[Ints, "N"]
    left: Annotated[Ints, "N"]
    right: Annotated[Ints, "N"]

    @classmethod
    def join(cls, parts: Sequence["Nodes"]) -> "Nodes":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    @property
    def is_leaf(self) -> Array:
        return self.left == self.right  # type: ignore[no-any-return]

    def descend(self, x: Array, is_label: Array, node: Array) -> Array:
        """The leaf that each row of `x` `(p, n)` reaches from its `node`."""
        leaves, rows = np.empty_like(node), np.arange(len(node))
        while len(rows) and len(x):
            for _ in range(3):
                feature, threshold = self.feature.take(node), self.threshold.take(node)
                values, left = x.take(feature * x.shape[1] + rows), self.left.take(node)
                goes_right = values > threshold
                if is_label.any():
                    goes_right = np.where(is_label.take(feature), values == threshold, goes_right)
                node = left + goes_right * (self.right.take(node) - left)
            leaves[rows] = node
            moving = np.flatnonzero(self.left.take(node) != node)
            rows, node = rows.take(moving), node.take(moving)
        leaves[rows] = node
        return leaves


def grow(
    x: Array,
    is_label: Array,
    y: Array,
    weights: Array | None,
    sizes: Array,
    max_depth: int | None,
    min_leaf: int,
) -> Nodes:
    """A tree for each run of rows. `x` is `(p, n)`, and no run is empty.

    A feature that `is_label` holds codes, and its splits part one code from the rest.
    """
    starts = starts_of(sizes)

    def grow_bundle(groups: slice) -> Nodes:
        first = int(starts[groups.start]) if len(sizes) else 0
        rows = slice(first, first + int(sizes[groups].sum()))
        own_weights = None if weights is None else weights[rows]
        grower = _Grower(np.ascontiguousarray(x[:, rows]), is_label, y[rows], own_weights, min_leaf)
        nodes = grower.grow(sizes[groups], max_depth)
        return replace(nodes, group=nodes.group + groups.start)

    parts = threads.run(grow_bundle, bundles(sizes, _ROWS_PER_BUNDLE) or [slice(0, 0)])
    offsets = starts_of(np.array([len(part.group) for part in parts]))
    return Nodes.join(
        [
            replace(p, left=p.left + k, right=p.right + k)
            for p, k in zip(parts, offsets, strict=True)
        ]
    )


class _Grower:
    """Grows the trees of some groups. A level lists all left children, then all right ones."""

    def __init__(
        self, x: Array, is_label: Array, y: Array, weights: Array | None, min_leaf: int
    ) -> None:
        self.x, self.is_label, self.y = x, is_label, y
        self.weights, self.min_leaf = weights, min_leaf
        self.blocks = threads.spans(len(x), _CELLS_PER_BLOCK // max(len(y), 1))
        self.orders: list[Array] = []  # for each block of features, the open nodes' rows, sorted
        self.tied: list[bool] = []
        self.pull = np.empty(len(y), np.int64)  # w·(y − node's mean), in the node's own units
        self.mass = np.empty(0 if weights is None else len(y), np.int64)
        self.side = np.empty(len(y), np.int8)

    def grow(self, sizes: Array, max_depth: int | None) -> Nodes:
        rows, groups = np.arange(len(self.y)), np.arange(len(sizes))
        levels: list[Nodes] = []
        count = 0
        while True:
            level, centred = self._describe(rows, sizes, groups, len(levels), count)
            levels.append(level)
            count += len(sizes)
            varies = level.squares > level.weight * (EPS * level.value) ** 2
            is_open = varies & (sizes >= 2 * self.min_leaf)
            if len(levels) - 1 == max_depth or not (is_open.any() and len(self.x)):
                return Nodes.join(levels)
            if len(levels) == 1:
                self._sort(sizes)
            nodes = np.flatnonzero(is_open)
            if len(nodes) < len(sizes):
                kept = is_open.repeat(sizes)
                self.side[rows.compress(~kept)] = _DONE
                rows, centred, sizes = rows.compress(kept), centred.compress(kept), sizes[nodes]
            self.orders = threads.run(self._regroup, self.orders)
            self._quantise(rows, centred, sizes, level.weight[nodes], level.squares[nodes])

            n_left = self._split(level, nodes, sizes)
            parents, sizes, n_left = (a[n_left > 0] for a in (nodes, sizes, n_left))
            level.left[parents] = count + np.arange(len(parents))
            level.right[parents] = level.left[parents] + len(parents)
            rows = self._regroup(rows[None])[0]
            sizes, groups = np.concatenate([n_left, sizes - n_left]), np.tile(groups[parents], 2)

    def _describe(
        self, rows: Array, sizes: Array, groups: Array, depth: int, first: int
    ) -> tuple[Nodes, Array]:
        """A level of leaves, and the rows' weighted distances from their means."""
        starts, centred, count = starts_of(sizes), self.y.take(rows), len(sizes)
        weights = None if self.weights is None else self.weights.take(rows)
        weight = sizes.astype(np.float64) if weights is None else np.add.reduceat(weights, starts)
        value = np.zeros(count)
        for _ in range(2):  # the second round removes the rounding of the first
            step = np.add.reduceat(centred if weights is None else centred * weights, starts)
            step /= weight
            value += step
            centred -= step.repeat(sizes)
        weighted = centred if weights is None else centred * weights
        level = Nodes(
            group=groups,
            depth=np.full(count, depth, np.int32),
            size=sizes,
            weight=weight,
            value=value,
            squares=np.add.reduceat(weighted * centred, starts),
            feature=np.zeros(count, np.int64),
            threshold=np.full(count, np.inf),
            decimals=np.zeros(count, np.int16),
            left=np.arange(first, first + count),
            right=np.arange(first, first + count),
        )
        return level, weighted

    def _sort(self, sizes: Array) -> None:
        def sort(block: slice) -> tuple[Array, bool]:
            order = sort_within(self.x[block], sizes)
            values = self._values(block, order)
            return order, bool((values[:, 1:] == values[:, :-1]).any())

        self.orders, self.tied = map(list, zip(*threads.run(sort, self.blocks), strict=True))
        self.side[:] = _LEFT

    def _values(self, block: slice, order: Array) -> Array:
        x = self.x[block]
        return x.take(order if len(x) == 1 else order + np.arange(len(x))[:, None] * x.shape[1])

    def _regroup(self, order: Array) -> Array:
        """The rows that go left, then those that go right, each in the order that they had."""
        side = self.side.take(order.ravel(), mode="wrap")
        halves = [np.flatnonzero(side == s).reshape(len(order), -1) for s in (_LEFT, _RIGHT)]
        return order.take(np.concatenate(halves, axis=1), mode="wrap")

    def _quantise(
        self, rows: Array, centred: Array, sizes: Array, weight: Array, squares: Array
    ) -> None:
        starts = starts_of(sizes)
        centred *= (UNIT / (np.sqrt(weight) * np.sqrt(squares))).repeat(sizes)
        pull = centred.astype(np.int64)
        pull[starts] -= np.add.reduceat(pull, starts)
        self.pull[rows] = pull
        if self.weights is not None:
            shares = self.weights.take(rows) / weight.repeat(sizes)
            self.mass[rows] = np.ceil(shares * UNIT).astype(np.int64)

    def _split(self, level: Nodes, nodes: Array, sizes: Array) -> Array:
        """Record each node's best split and its rows' sides. Returns the sizes on the left."""
        mass = None if self.weights is None else self.mass
        search = SplitSearch(sizes, self.pull, mass, self.orders[0][0], self.min_leaf)
        starts = search.starts

        def best_of(k: int) -> Array:
            block, order = self.blocks[k], self.orders[k]
            needs_values = self.tied[k] or self.is_label[block].any()
            values = self._values(block, order) if needs_values else None
            gains, _ = search.gains(order, values, self.is_label[block, None])
            return np.maximum.reduceat(gains, starts, axis=1)

        bests = np.concatenate(threads.run(best_of, range(len(self.blocks))))
        best = bests.max(axis=0)
        enough = search.tied_with(best)
        feature = (bests >= enough).argmax(axis=0)

        order, is_label = self._sorted_by(feature, starts, sizes), self.is_label[feature]
        values = None
        if any(self.tied) or is_label.any():
            values = self.x.take((feature * len(self.y)).repeat(sizes) + order)[None]
        gains, firsts = search.gains(order[None], values, is_label.repeat(sizes)[None])
        good, found = np.flatnonzero(gains[0] >= enough.repeat(sizes)), np.flatnonzero(best > 0)
        last = good[np.searchsorted(good, starts[found])]

        feature, is_label, parents = feature[found], is_label[found], nodes[found]
        low, high = (self.x[feature, order.take(k, mode="clip")] for k in (last, last + 1))
        middle = low / 2 + high / 2
        level.feature[parents] = feature
        level.threshold[parents] = np.where((middle < high) & ~is_label, middle, low)
        level.decimals[parents] = np.where(is_label, 0, np.ceil(0.5 - np.log10(high - low)))

        # The rows that go right are one stretch of each node's sorted rows.
        ends = starts + sizes
        begin, stop = ends.copy(), ends.copy()
        begin[found] = last + 1 if firsts is None else np.where(is_label, firsts[0, last], last + 1)
        stop[found[is_label]] = last[is_label] + 1
        sides = np.where(best[:, None] > 0, [_LEFT, _RIGHT, _LEFT], _DONE).astype(np.int8)
        self.side[order] = sides.repeat(np.diff([starts, begin, stop, ends], axis=0).T.ravel())
        return np.where(best > 0, sizes - (stop - begin), 0)

    def _sorted_by(self, feature: Array, starts: Array, sizes: Array) -> Array:
        """The rows, with each node's in the order of its own `feature`."""
        order = np.empty(sizes.sum(), np.intp)
        for block, own in zip(self.blocks, self.orders, strict=True):
            here = np.flatnonzero((feature >= block.start) & (feature < block.stop))
            places = ranges(starts[here], sizes[here])
            lines = ((feature[here] - block.start) * len(order)).repeat(sizes[here])
            order[places] = own.take(places + lines)
        return order
