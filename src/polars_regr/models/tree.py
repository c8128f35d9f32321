"""Regression trees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import polars as pl

from polars_regr.arguments import option, whole
from polars_regr.design.layout import Layout
from polars_regr.design.terms import Design
from polars_regr.frame.inputs import Schema
from polars_regr.linalg import threads
from polars_regr.linalg.accumulate import accumulate
from polars_regr.linalg.arrays import Array, Bools, Ints
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rows import Rows, rows_per_block
from polars_regr.linalg.solution import Solution
from polars_regr.linalg.summary import Summary
from polars_regr.models.flexible import LocalModel, fit_metrics, usable_rows
from polars_regr.models.model import State, TargetFit, floats
from polars_regr.passes.batch import View
from polars_regr.passes.training import Summarise, Training
from polars_regr.solvers.cart import Nodes, grow

MAX_CELLS = 1 << 29


@dataclass(frozen=True)
class Candidates:
    """The columns that a tree may split on: each term, but a categorical feature's codes as one.

    `source` is a column's position among the inputs, or, if it `is_expanded`, among the terms.
    """

    source: Array
    is_expanded: Array
    is_label: Array

    @classmethod
    def of(cls, design: Design) -> "Candidates":
        found: list[tuple[int, bool, bool]] = []
        for part, inputs, terms in design.spans:
            if part.is_input:
                found.append((inputs.start, False, bool(part.label_inputs())))
            else:
                found += [(term, True, False) for term in range(terms.start, terms.stop)]
        source, is_expanded, is_label = np.array(found, np.int64).reshape(-1, 3).T
        return cls(source, is_expanded > 0, is_label > 0)

    def read(self, rows: Rows, span: slice, out: Array) -> Array:
        """Write the columns of some rows to `out` `(k, n)`."""
        terms: Sequence[Array] = rows.terms(span) if self.is_expanded.any() else ()
        for column, source, is_expanded in zip(out, self.source, self.is_expanded, strict=True):
            column[:] = terms[source] if is_expanded else rows.inputs[source][span]
        return out

    def spans(self, rows: Rows) -> list[slice]:
        width = rows.n_terms if self.is_expanded.any() else len(self.source)
        return threads.spans(rows.partition.n_rows, rows_per_block(width))


@dataclass(frozen=True)
class TreeSolution(Solution):
    """`root` is -1 for a group without a tree. `seen` has each label's levels `(G, levels)`."""

    candidates: Candidates
    nodes: Nodes
    root: Annotated[Ints, "G"]
    seen: tuple[Annotated[Bools, "G _"], ...]

    def is_sound(self) -> bool:
        """Children come after their parents, so no path can return."""
        nodes, own = self.nodes, np.arange(len(self.nodes.left))
        children, split = np.array([nodes.left, nodes.right]), ~nodes.is_leaf
        checks = [
            np.where(split, (children > own) & (children < len(own)), children == own),
            (nodes.feature >= 0) & (nodes.feature < max(len(self.candidates.source), 1)),
            (nodes.group >= 0) & (nodes.group < len(self.root)),
            (nodes.depth >= 0) & (nodes.depth <= own),
            self.root < len(own),
            np.array([seen.shape[1] > 0 for seen in self.seen]),
        ]
        has_levels = len(self.seen) == self.candidates.is_label.sum()
        return super().is_sound() and has_levels and all(check.all() for check in checks)

    def predict(self, rows: Rows, groups: Array) -> Array:
        predictions, roots = np.full(rows.partition.n_rows, np.nan), self.root[groups]
        if roots.max(initial=-1) < 0:
            return predictions
        codes, is_label = rows.partition.codes, self.candidates.is_label

        def fill(span: slice) -> None:
            root = roots.take(codes[span])
            x = self.candidates.read(rows, span, np.empty((len(is_label), len(root))))
            known = np.isfinite(x).all(axis=0) & (root >= 0)
            for levels, seen in zip(x[is_label], self.seen, strict=True):
                known &= (levels >= 0) & (levels < seen.shape[1])
                known &= seen[groups[codes[span]], np.where(known, levels, 0).astype(np.intp)]
            leaves = self.nodes.descend(x, is_label, np.maximum(root, 0))
            np.copyto(predictions[span], self.nodes.value.take(leaves), where=known)

        threads.run(fill, self.candidates.spans(rows))
        return predictions


@dataclass(frozen=True, eq=False, kw_only=True)
class Tree(LocalModel):
    name = "tree"

    max_depth: int | None = option(whole, 0, default=None)
    min_leaf: int = option(whole, default=5)

    def summariser(self, layout: Layout) -> Summarise:
        return _summary_of_target

    def fit(self, training: Training) -> Solution:
        candidates = Candidates.of(training.design)
        _check_size(int(training.summary.counts.used.sum()), len(candidates.source))
        status, rows = usable_rows(training)
        partition, fitted = rows.partition, np.flatnonzero(rows.partition.sizes)
        x, is_label = np.empty((len(candidates.source), partition.n_rows)), candidates.is_label
        threads.run(lambda span: candidates.read(rows, span, x[:, span]), candidates.spans(rows))
        sizes = partition.sizes[fitted].astype(np.int64)
        nodes = grow(x, is_label, rows.target, rows.weights, sizes, self.max_depth, self.min_leaf)
        nodes = replace(nodes, group=fitted[nodes.group])

        count, leaves = partition.n_groups, np.flatnonzero(nodes.is_leaf)
        root, depth = np.full(count, -1), np.zeros(count, np.int32)
        root[fitted] = np.flatnonzero(nodes.depth == 0)
        np.maximum.at(depth, owner := nodes.group[leaves], nodes.depth[leaves])
        seen = tuple(_levels_seen(levels, partition) for levels in x[is_label])
        metrics: dict[str, Array] = {
            "n_leaves": np.bincount(owner, minlength=count),
            "depth": depth,
            **fit_metrics(training, np.bincount(owner, nodes.squares[leaves], count)),
        }
        return TreeSolution(status, training.summary.counts, metrics, candidates, nodes, root, seen)

    def metrics_schema(self, layout: Layout) -> Schema:
        return {**floats("r2", "rmse"), "n_leaves": pl.Int64(), "depth": pl.Int64()}

    def n_parameters(self, fit: TargetFit) -> Array:
        return 3 * fit.solution.metrics["n_leaves"]  # a split that was searched for costs three

    def nodes(self, fit: TargetFit) -> Nodes:
        assert isinstance(fit.solution, TreeSolution)
        return fit.solution.nodes

    def state(self, layout: Layout) -> State:
        known = {"candidates": Candidates.of(layout.design), "k": 1}
        return State(tuple(self.metrics_schema(layout)), TreeSolution, known=known)


def _summary_of_target(view: View) -> Summary:
    """A tree has no use for the terms' products, which would cost more than it does."""
    return accumulate(replace(view.rows.screen(), inputs=[], expand=None))


def _levels_seen(levels: Array, partition: Partition) -> Array:
    seen = np.zeros((partition.n_groups, int(levels.max(initial=0)) + 1), bool)
    seen[partition.codes, levels.astype(np.intp)] = True
    return seen


def _check_size(n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > MAX_CELLS:
        raise ValueError(
            f"a tree holds its rows in memory, and {n_rows:,} rows of {n_columns:,} terms "
            f"are more than its limit of {MAX_CELLS:,} values; fit a sample of the rows, "
            "or use fewer `features`"
        )
