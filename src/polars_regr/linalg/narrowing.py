"""Terms of which each group has only a few, such as the products of one store among all stores'."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.rows import Expand, Rows
from polars_regr.linalg.summary import Summary


@dataclass(frozen=True, eq=False)
class Narrowing:
    """An `Expand` of `width` terms, with a `narrow` one that leaves out each group's zeros.

    `places` `(G, k)` ascends: where each narrow term lies among all, or -1 if it is zero too.
    """

    wide: Expand
    narrow: Expand
    width: int
    places: Array

    def __call__(self, inputs: Sequence[Array], groups: Array, out: Array) -> None:
        self.wide(inputs, groups, out)


@dataclass(frozen=True, eq=False)
class Narrowed:
    """Rows with each group's own terms, and where those and the target lie among all columns."""

    rows: Rows
    places: Array

    @classmethod
    def of(cls, rows: Rows) -> "Narrowed | None":
        own = rows.expand
        if not isinstance(own, Narrowing) or len(own.places) != rows.partition.n_groups:
            return None
        further = np.tile(np.arange(own.width, rows.n_terms + 1), (len(own.places), 1))
        places = np.concatenate([own.places, further], axis=1)
        return cls(replace(rows, expand=own.narrow, n_expanded=places.shape[1] - 1), places)

    def picked(self, values: Array) -> Array:
        """Values `(G, p)` of all the terms, for the narrow ones."""
        places = self.places[:, :-1]
        return np.where(places < 0, 0, np.take_along_axis(values, places, axis=1))

    def widened(self, summary: Summary, n_terms: int) -> Summary:
        """The summary of all the terms. It keeps the few rows of the narrow triangle."""
        groups, own = np.nonzero(self.places >= 0)

        def spread(narrow: Array) -> Array:
            wide = np.zeros((*narrow.shape[:-1], n_terms + 1))
            wide[groups, ..., self.places[groups, own]] = narrow[groups, ..., own]
            return wide

        shift, offset, r = map(spread, (summary.shift, summary.offset, summary.r))
        return replace(summary, shift=shift, offset=offset, r=r)
