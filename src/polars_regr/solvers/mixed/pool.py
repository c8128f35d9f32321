"""All the groups as one, which gives them common coordinates.

In those the pooled terms, with any intercept, are orthonormal, and the target is its residual from
the pooled fit. So neither units, levels nor collinear terms reach the search.
"""

from dataclasses import replace

import numpy as np

from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.rank import has_full_rank
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.system import System
from polars_regr.solvers.mixed.matrices import beside, by_matrix, tall, triangle


def pooled(summary: Summary) -> tuple[Summary, Array]:
    """The summary of all rows, and each group's rows of `[1, X, y]` about its mean."""
    weight, centres = summary.weight.sum(keepdims=True), summary.centres
    share = summary.weight / weight
    if centres is not None:
        centres = replace(centres, values=(share @ centres.values)[None])
        summary = summary.about(centres)
    shift = summary.shift[[share.argmax()]]
    means = (summary.shift - shift) + summary.offset
    offset = (share @ means)[None]
    one = np.ones((1, 1, 1))
    between = beside(one, (means - offset)[:, None]) * np.sqrt(summary.weight)[:, None, None]
    rows = beside(between, beside(np.zeros((1, summary.r.shape[1], 1)), summary.r), axis=1)
    counts, log_weight = stacks.transform(
        lambda array: array.sum(keepdims=True), (summary.counts, summary.log_weight)
    )
    r = triangle(tall(rows[:, :, 1:]))[None]
    return Summary(counts, weight, log_weight, shift, offset, r, centres), rows


class Pool:
    """`system` is the pooled problem, and `rows` come from `pooled`. There are `r` coordinates.

    `triangle` `(r, q + 1)` holds the coordinates of the intercept, the terms and the pooled fit.
    """

    def __init__(self, system: System, rows: Array) -> None:
        self.system, self._rows = system, rows
        summary, lead, rank = system.summary, int(system.intercept), int(system.rank[0])
        self.size = lead + rank
        self.triangle = np.zeros((self.size, lead + system.n_terms + 1))
        self.triangle[:lead, :lead] = np.sqrt(summary.weight)
        self.triangle[lead:, lead:] = np.column_stack([system.x[0], system.y[0]])[:rank]

        self._mapping = mapping = np.zeros((rows.shape[2], self.size + 1))
        mapping[1:-1, lead:-1] = system.inverse_root()[0, :, :rank]
        mapping[1:, -1] = np.append(-system.least_squares(), 1)
        if lead:
            mapping[0, 0] = 1 / self.triangle[0, 0]
        else:
            mapping[0] = summary.mean[0] @ mapping[1:]

    @property
    def log_determinant(self) -> float:
        """Of the cross-product of the terms that count."""
        first = (self.triangle != 0).argmax(axis=1)
        return 2 * float(np.log(np.abs(self.triangle[np.arange(self.size), first])).sum())

    def axes(self, varying: Array) -> Array | None:
        """Orthonormal axes `(r, r)`, the first of which span the `varying` coefficients' terms.

        None if one of those terms is redundant.
        """
        system, summary = self.system, self.system.summary
        columns, lead = self.triangle[None, :, :-1].copy(), int(system.intercept)
        if lead:
            columns[:, 0, 1:] = columns[0, 0, 0] * summary.mean[:, :-1]
        centres = summary.centres
        # Powers about a centre span the plain ones only if all the lower powers are among them.
        if centres and any(varying[t + 1] > varying[lower + 1] for t, lower, _ in centres.steps):
            columns[:, :, 1:] = centres.moved(columns[:, :, 1:], columns[:, :, 0], centres.values)
        axes, square = np.linalg.qr(columns[0][:, varying], mode="complete")
        noise = np.pad(system.noise, [(0, 0), (lead, 0)])[:, varying]
        return axes if has_full_rank(square[None], noise)[0][0] else None

    def rows(self, axes: Array) -> Array:
        """Each group's rows `(G, m, r + 1)`, along `axes` and then of the residual."""
        mapping = self._mapping
        return by_matrix(self._rows, np.column_stack([mapping[:, :-1] @ axes, mapping[:, -1]]))

    def summary_of(self, rows: Array) -> Summary:
        """Upper-trapezoidal `rows` `(G, r, q + 1)`, which are like `triangle`, as summaries."""
        whole = stacks.take(self.system.summary, np.zeros(len(rows), np.intp))
        if not self.system.intercept:
            zero = np.zeros_like(whole.shift)
            return replace(whole, weight=whole.weight / len(rows), shift=zero, offset=zero, r=rows)
        offset = whole.offset + rows[:, 0, 1:] / rows[:, 0, :1]
        return replace(whole, weight=rows[:, 0, 0] ** 2, offset=offset, r=rows[:, 1:, 1:])
