"""Polynomial terms taken about each group's own centre, which keeps them well conditioned."""

from dataclasses import dataclass, replace

import numpy as np

from polars_regr.core.arrays import Array
from polars_regr.core.stacks import Stack


@dataclass(frozen=True)
class Centres(Stack):
    """Where each polynomial variable is centred `(G, d)`, and how to move that centre.

    Each step `(term, lower, variable)` adds `distance[variable] * lower` to `term`, where `lower`
    is a term or -1 for the constant. In order, the steps expand `(z + distance)^e`.
    """

    values: Array
    steps: tuple[tuple[int, int, int], ...]

    def moved(self, rows: Array, constant: Array | float, distance: Array) -> Array:
        """Rows `(G, r, k)` of powers of `z`, as powers of `z + distance`.

        `constant` is each row's value for the constant term: 1 for a point, 0 for a difference.
        """
        rows = rows.copy()
        for term, lower, variable in self.steps:
            source = constant if lower < 0 else rows[:, :, lower]
            rows[:, :, term] += distance[:, variable, None] * source
        return rows

    def blend(self, other: "Centres", share: Array) -> "Centres":
        """The centres `share` of the way to `other`."""
        between = self.values + share[:, None] * (other.values - self.values)
        return replace(self, values=np.where(share[:, None] == 1, other.values, between))
