"""What every possible split of a level of a tree would gain.

The gain is `S² / (W_left · W_right)`, where `S` sums the weighted, centred target on one side. The
sums are taken in integers that add to zero in each node, so one running sum serves all the nodes,
and no node's rounding reaches another.
"""

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.ragged import starts_of

# A node's total weight, and the most that its weighted distances can add up to.
UNIT = 2.0**61
# Splits this close to the best are tied: the first feature wins, then the lowest threshold.
_RELATIVE_TIE, _ABSOLUTE_TIE = 1e-11, 1e-22


class SplitSearch:
    """For nodes whose rows lie in runs of `sizes`, as `rows` do.

    `pull` is each row's `w·(y − node's mean)` and `mass` its weight, if any, both in `UNIT`s.
    """

    def __init__(
        self, sizes: Array, pull: Array, mass: Array | None, rows: Array, min_leaf: int
    ) -> None:
        self.starts, self.pull, self.mass, self.min_leaf = starts_of(sizes), pull, mass, min_leaf
        self.sizes, self.first, self.size = sizes, self.starts.repeat(sizes), sizes.repeat(sizes)
        self.balance = self._balance(self.first)
        if mass is not None:
            totals = np.add.reduceat(mass.take(rows), self.starts)
            # Running sums of the masses may wrap around, which leaves their differences right.
            self.earlier, self.total = starts_of(totals).repeat(sizes), totals.repeat(sizes)

    def gains(
        self, order: Array, values: Array | None, is_label: Array
    ) -> tuple[Array, Array | None]:
        """The gain of parting the sorted rows `order` `(k, n)` up to each one from the rest.

        It is zero only where there can be no split. For a label, the part begins with the first
        row that has it; with any labels, these beginnings are returned too. `values` may be None
        if none are tied.
        """
        pull = self.pull.take(order, mode="wrap")
        balance, firsts, is_last = self.balance, None, None
        if values is not None:
            is_last = np.ones(order.shape, bool)
            np.not_equal(values[:, 1:], values[:, :-1], out=is_last[:, :-1])
            if is_label.any():
                is_last[:, self.starts - 1] = True
                begins = np.roll(is_last, 1, axis=1) & is_label
                firsts = np.maximum.accumulate(begins * np.arange(order.shape[1]), axis=1)
                balance = self._balance(np.maximum(firsts, self.first, out=firsts))

        sums = _running(pull, firsts)
        sums |= 1
        gains = sums.astype(np.float64)
        gains *= gains
        gains *= balance
        if self.mass is not None:
            part = _running(self.mass.take(order, mode="wrap"), firsts)
            if firsts is None:
                part -= self.earlier
            product = part.astype(np.float64)
            product *= np.subtract(self.total, part, out=part)
            gains /= np.maximum(product, 1, out=product)
        if is_last is not None:
            gains *= is_last
        return gains, firsts

    def tied_with(self, best: Array) -> Array:
        """The least gain that is as good as each node's best."""
        whole = (UNIT / self.sizes) ** 2 if self.mass is None else 1
        return np.maximum(best * (1 - _RELATIVE_TIE) - _ABSOLUTE_TIE * whole, 1e-300)

    def _balance(self, firsts: Array) -> Array:
        """Zero where a side is too small; elsewhere `1 / (n_left · n_right)`, or 1 with weights."""
        inside = np.arange(1, len(self.size) + 1) - firsts
        outside = self.size - inside
        allowed: Array = np.minimum(inside, outside) >= self.min_leaf
        return allowed / np.maximum(inside * outside, 1) if self.mass is None else allowed


def _running(values: Array, firsts: Array | None) -> Array:
    """Running sums along the rows, from `firsts` if given. It may overwrite `values`."""
    if firsts is None:
        return np.cumsum(values, axis=1, out=values)
    sums: Array = values.cumsum(axis=1)
    sums -= np.take_along_axis(sums - values, firsts, axis=1)
    return sums
