"""Regression trees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Schema
from polars_regr.core import threads
from polars_regr.core.arrays import Array
from polars_regr.core.rows import Rows, rows_per_block
from polars_regr.core.solution import Solution
from polars_regr.core.solvers.tree import Nodes, grow
from polars_regr.engine.training import Training
from polars_regr.features.categorical import Categorical
from polars_regr.features.design import Design
from polars_regr.models.base import ROW_VERBS, floats
from polars_regr.models.local import LocalModel, fit_metrics, usable_rows

MAX_CELLS = 1 << 29


@dataclass(frozen=True)
class Candidates:
    """The columns that a tree may split on.

    Where `level` is -1, `source` is a term. Elsewhere it is a categorical input, and the column
    marks that level: a tree has no baseline, and must be able to single out any of them.
    """

    source: Array
    level: Array

    @classmethod
    def of(cls, design: Design) -> "Candidates":
        pairs: list[tuple[int, int]] = []
        for part, inputs, terms in design.spans:
            if isinstance(part, Categorical):
                assert part.levels is not None
                pairs += [(inputs.start, level) for level in range(len(part.levels))]
            else:
                pairs += [(term, -1) for term in range(terms.start, terms.stop)]
        return cls(*np.array(pairs, np.int64).reshape(-1, 2).T)

    def read(self, rows: Rows, span: slice) -> Array:
        """The columns `(k, n)` of some rows."""
        x = np.empty((len(self.source), span.stop - span.start))
        terms: Sequence[Array] = rows.terms(span) if (self.level < 0).any() else ()
        for out, source, level in zip(x, self.source, self.level, strict=True):
            out[:] = terms[source] if level < 0 else rows.inputs[source][span] == level
        return x


@dataclass(frozen=True)
class TreeSolution(Solution):
    """`root` is -1 for a group without a tree. `seen` `(G, levels)` marks each group's levels."""

    candidates: Candidates
    nodes: Nodes
    root: Array
    seen: Array

    def predict(self, rows: Rows, groups: Array) -> Array:
        predictions, roots = np.full(rows.partition.n_rows, np.nan), self.root[groups]
        if roots.max(initial=-1) < 0:
            return predictions
        codes, levels = rows.partition.codes, np.flatnonzero(self.candidates.level >= 0)

        def fill(span: slice) -> None:
            x, root = self.candidates.read(rows, span), roots.take(codes[span])
            known = np.isfinite(x).all(axis=0) & (root >= 0)
            if len(levels):
                known &= (x[levels] <= self.seen[groups[codes[span]]].T).all(axis=0)
            leaves = self.nodes.descend(x, np.maximum(root, 0))
            np.copyto(predictions[span], self.nodes.value.take(leaves), where=known)

        step = rows_per_block(len(self.candidates.source))
        threads.run(fill, threads.spans(len(predictions), step))
        return predictions


@dataclass(frozen=True, eq=False, kw_only=True)
class Tree(LocalModel):
    name = "tree"

    max_depth: int | None
    min_leaf: int

    @property
    def verbs(self) -> frozenset[str]:
        return ROW_VERBS | {"rules", "importances"}

    def fit(self, training: Training) -> Solution:
        candidates = Candidates.of(training.lens.layout.design)
        _check_size(int(training.factor.counts.used.sum()), len(candidates.source))
        status, rows = usable_rows(training)
        partition, fitted = rows.partition, np.flatnonzero(rows.partition.sizes)
        x = candidates.read(rows, slice(0, partition.n_rows))
        sizes = partition.sizes[fitted].astype(np.int64)
        nodes = grow(x, rows.target, rows.weights, sizes, self.max_depth, self.min_leaf)
        nodes = replace(nodes, group=fitted[nodes.group])

        count, leaves = partition.n_groups, np.flatnonzero(nodes.is_leaf)
        root, depth = np.full(count, -1), np.zeros(count, np.int32)
        root[fitted] = np.flatnonzero(nodes.depth == 0)
        np.maximum.at(depth, owner := nodes.group[leaves], nodes.depth[leaves])
        marks = x[candidates.level >= 0]
        seen = np.zeros((count, len(marks)), bool)
        seen[fitted] = np.maximum.reduceat(marks, partition.starts[fitted], axis=1).T
        metrics: dict[str, Array] = {
            "n_leaves": np.bincount(owner, minlength=count),
            "depth": depth,
            **fit_metrics(training, np.bincount(owner, nodes.squares[leaves], count)),
        }
        return TreeSolution(status, training.factor.counts, metrics, candidates, nodes, root, seen)

    def metrics_schema(self) -> Schema:
        return {**floats("r2", "rmse"), "n_leaves": pl.Int64(), "depth": pl.Int64()}


def _check_size(n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > MAX_CELLS:
        raise ValueError(
            f"a tree holds its rows in memory, and {n_rows:,} rows of {n_columns:,} terms and "
            f"levels are more than its limit of {MAX_CELLS:,} values; fit a sample of the rows, "
            "or use fewer `features`"
        )
