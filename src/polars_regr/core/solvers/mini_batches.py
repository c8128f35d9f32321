"""Gradients from a few of each group's rows, whatever their order and the other groups."""

from dataclasses import dataclass

import numpy as np

from polars_regr.core import threads
from polars_regr.core.arrays import Array
from polars_regr.core.ragged import sort_within
from polars_regr.core.rows import Rows
from polars_regr.core.stacks import Stack

_CELLS_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class Table:
    """The rows of all groups, as `√w · [1, terms − mean, target − mean]`."""

    rows: Array


@dataclass(frozen=True)
class MiniBatches(Stack):
    """Where each group's rows lie in a table that all share."""

    table: Table
    starts: Array
    sizes: Array

    @classmethod
    def of(cls, rows: Rows, mean: Array, intercept: bool) -> "MiniBatches":
        """`mean` `(G, p + 1)` is that of the terms and the target."""
        rows = rows.compact()
        sizes, ones = rows.partition.sizes, np.ones(rows.partition.n_rows)
        columns, weights = (
            [*rows.terms(), rows.target],
            ones if rows.weights is None else rows.weights,
        )
        every = enumerate([*[ones] * intercept, *columns, weights])
        order = sort_within(sum((c * np.sqrt(j + np.pi) for j, c in every), 0 * ones), sizes)
        table = np.empty((len(ones), 1 + len(columns)))
        owner, centre = rows.partition.codes, mean.T * intercept

        def fill(span: slice) -> None:
            chosen = order[span]
            table[span, 0] = root = np.sqrt(weights.take(chosen))
            for j, column in enumerate(columns):
                table[span, j + 1] = (column.take(chosen) - centre[j].take(owner[span])) * root

        threads.run(fill, threads.spans(len(table), _CELLS_AT_ONCE // table.shape[1] + 1024))
        return cls(Table(table), rows.partition.starts, sizes)

    def gradient(self, draws: Array, point: Array, exact: Array, *, target: bool) -> Array:
        """The gradient at `point` of the rows that `draws` in [0, 1) pick, with replacement.

        Groups that have no more rows than that get the `exact` one. Without `target`, it is zero.
        """
        if not len(large := np.flatnonzero(self.sizes > len(draws))):
            return exact
        table, estimate = self.table.rows, exact.copy(order="K")
        terms = slice(-1 - point.shape[1], -1)  # without an intercept, the ones are not among them
        for span in threads.spans(len(large), _CELLS_AT_ONCE // (len(draws) * table.shape[1])):
            groups = large[span]
            index = (self.sizes[groups, None] * draws).astype(np.intp)
            index += self.starts[groups, None]
            batch, factors = table.take(index, axis=0), np.zeros((len(groups), table.shape[1], 1))
            factors[:, terms, 0], factors[:, -1] = point[groups], -float(target)
            weight = np.vecdot(batch[:, :, 0], batch[:, :, 0])
            estimate[groups] = ((batch @ factors).mT @ batch)[:, 0, terms] / weight[:, None]
        return estimate
