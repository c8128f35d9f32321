"""Terms of which each group has only a few, such as the products of one store among all stores'."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.rows import Expand, Rows
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.triangles import triangularize

FEW_TERMS = 24  # fewer are not worth narrowing to each group's own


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
        return widened(summary, self.places, n_terms + 1)


def own_columns(summary: Summary, starts: Array | None = None) -> Array | None:
    """Ascending places `(G, k)` that cover each group's columns but for zeros, if they are few.

    With `starts`, a group is a run of entries.
    """
    used = (summary.shift != 0) | (summary.offset != 0)
    used[:, -1] = True
    if used.shape[1] < FEW_TERMS or 2 * used.sum(axis=1).max(initial=0) > used.shape[1]:
        return None
    if summary.centres is not None or len(used) < 2:
        return None
    used |= summary.r.any(axis=1)
    used = used if starts is None else np.logical_or.reduceat(used, starts)
    if 2 * (count := max(used.sum(axis=1).max(), 2)) > used.shape[1]:
        return None
    return np.sort(np.argsort(~used, axis=1, kind="stable")[:, :count])


def narrowed(summary: Summary, places: Array) -> Summary:
    """The summary of each group's columns at `places`."""
    shift, offset = (np.take_along_axis(own, places, 1) for own in (summary.shift, summary.offset))
    r = triangularize(np.take_along_axis(summary.r, places[:, None], axis=2))
    return replace(summary, shift=shift, offset=offset, r=r)


def widened(summary: Summary, places: Array, width: int) -> Summary:
    """The summary of all the columns again. It keeps the few rows of the narrow triangle."""
    groups, own = np.nonzero(places >= 0)

    def spread(narrow: Array) -> Array:
        wide = np.zeros((*narrow.shape[:-1], width))
        wide[groups, ..., places[groups, own]] = narrow[groups, ..., own]
        return wide

    shift, offset, r = map(spread, (summary.shift, summary.offset, summary.r))
    return replace(summary, shift=shift, offset=offset, r=r)
