"""Terms that only one row or cluster has, such as the treatment of a single unit.

Such a row or cluster cannot show its own variance. Absorbing spreads the term over the others, so
the sandwich no longer tells, and the terms are looked at as they were.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polars_regr.frame.inputs import Input
from polars_regr.linalg.arrays import Array, norms, ratio
from polars_regr.linalg.solution import LinearSolution, Sandwich
from polars_regr.linalg.stacks import Stack
from polars_regr.passes.batch import View
from polars_regr.passes.prepared import Prepared


@dataclass(frozen=True)
class _Support(Stack):
    """How many rows `(G, p)` are not zero, and their highest hash and negated hash in each way."""

    count: Array
    highest: Array

    @classmethod
    def of(cls, clusters: Sequence[Input], n_terms: int, view: View) -> "_Support":
        groups, hashes = view.rows.partition, [view.read(own).hash().to_numpy() for own in clusters]
        count = np.zeros((groups.n_groups, n_terms), np.int64)
        highest = np.zeros((*count.shape, len(hashes), 2), np.uint64)
        for j, term in enumerate(view.rows.terms()[:n_terms]):
            count[:, j] = groups.count(present := term != 0)
            for way, own in enumerate(hashes):
                for side, values in enumerate((own, ~own)):
                    highest[:, j, way, side] = groups.reduce(np.maximum, values * present, 0)
        return cls(count, highest)

    def merge(self, other: "_Support") -> "_Support":
        return _Support(self.count + other.count, np.maximum(self.highest, other.highest))

    def is_wide(self) -> Array:
        one_cluster = (self.highest[..., 0] == ~self.highest[..., 1]).any(axis=2)
        return (self.count > 1) & ~one_cluster  # type: ignore[no-any-return]


def blind_to_lone_terms(sandwich: Sandwich, solution: LinearSolution, raw: Prepared) -> Sandwich:
    system = solution.system
    task = partial(_Support.of, raw.layout.inputs_of("cov"), system.n_terms)
    # Usually the first few rows show that no term is alone.
    first = raw.sample()
    if len(solution.status) == 1:
        glance = next(raw.map(task)) if first is None else task(first)
        if len(glance.count) and glance.is_wide().all():
            return sandwich
    lone = ~raw.reduce(task).is_wide() & ~np.isnan(solution.coefficients)
    if not lone.any():
        return sandwich
    size = system.inverse_root().shape[2]
    directions = ratio(system.x[:, :size], norms(system.x)[:, None]) * lone[:, None]
    blind = np.zeros_like(sandwich.meat) if sandwich.blind is None else sandwich.blind.copy()
    blind[:, :size, :size] += directions @ np.linalg.pinv(directions, 1e-10)
    return replace(sandwich, blind=blind)
