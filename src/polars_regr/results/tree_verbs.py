"""A tree's leaves and feature importances."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import polars as pl

from polars_regr.design.categorical import Categorical
from polars_regr.design.terms import Design
from polars_regr.frame.numbers import ticks_per_day
from polars_regr.linalg.arrays import Array, ratio
from polars_regr.linalg.ragged import starts_of
from polars_regr.linalg.status import failed
from polars_regr.models.model import Model, TargetFit, floats
from polars_regr.results.fitted import Plan
from polars_regr.results.group_verbs import GroupVerb, Table, labelled
from polars_regr.solvers.cart import Nodes

_DIGITS = 6
_SQL_TYPES = {"Date": "date", "Datetime": "timestamp", "Time": "time"}


@dataclass(frozen=True)
class _Candidate:
    """A column that the tree may split on, as the user knows it."""

    name: str
    dtype: pl.DataType
    levels: pl.Series | None = None


def _candidates(design: Design) -> list[_Candidate]:
    found = []
    for part, _, _ in design.spans:
        if isinstance(part, Categorical):
            found.append(_Candidate(part.source.name, part.source.dtype, part.levels))
        else:
            dtype = part.inputs[0].dtype if part.is_input else pl.Float64()
            found += [_Candidate(term, dtype) for term in part.terms]
    return found


@runtime_checkable
class HasNodes(Protocol):
    def nodes(self, fit: TargetFit) -> Nodes: ...


class _OfTrees(GroupVerb):
    several_rows = True

    @classmethod
    def suits(cls, model: Model) -> bool:
        return isinstance(model, HasNodes)


def _nodes(fit: TargetFit) -> Nodes:
    assert isinstance(fit.model, HasNodes)
    return fit.model.nodes(fit)


class Rules(_OfTrees):
    name = "rules"

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        described = {"leaf": pl.Int64(), "rule": pl.String(), "n_obs": pl.Int64()}
        return [*described.items(), *floats("prediction", "rmse").items()]

    def compute(self, fit: TargetFit) -> Table:
        nodes, sizes = _nodes(fit), fit.solution.metrics["n_leaves"]
        parent, place = _family(nodes)
        leaves = np.flatnonzero(nodes.is_leaf)
        leaves[starts_of(sizes)[nodes.group[leaves]] + place[leaves]] = leaves.copy()
        candidates = _candidates(fit.design)
        rules = _rules(nodes, parent, leaves, candidates)
        rmse = np.sqrt(nodes.squares[leaves] / nodes.weight[leaves])
        return Table([place[leaves], rules, nodes.size[leaves], nodes.value[leaves], rmse], sizes)


class Importances(_OfTrees):
    name = "importances"

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return [("term", pl.String()), ("importance", pl.Float64())]

    def compute(self, fit: TargetFit) -> Table:
        nodes, lost, design = _nodes(fit), failed(fit.solution.status), fit.design
        names = [candidate.name for candidate in _candidates(design)]
        splits = np.flatnonzero(~nodes.is_leaf)
        left, right = nodes.left[splits], nodes.right[splits]
        gains = (nodes.value[left] - nodes.value[right]) ** 2 * nodes.weight[left]
        gains *= nodes.weight[right] / nodes.weight[splits]
        cells = nodes.group[splits] * len(names) + nodes.feature[splits]
        totals = np.bincount(cells, gains, len(lost) * len(names)).reshape(len(lost), len(names))
        shares = np.where(lost[:, None], np.nan, ratio(totals, totals.sum(axis=1)[:, None]))
        return labelled(names, [shares])


def _family(nodes: Nodes) -> tuple[Array, Array]:
    """Each node's parent (-1 for a root), and how many leaves of its tree lie to its left."""
    splits = np.flatnonzero(~nodes.is_leaf)
    splits = splits[np.argsort(nodes.depth[splits], kind="stable")]
    levels = np.split(splits, np.bincount(nodes.depth[splits]).cumsum())
    parent, width, place = (np.full(len(nodes.group), start) for start in (-1, 1, 0))
    parent[nodes.left[splits]] = parent[nodes.right[splits]] = splits
    for level in reversed(levels):
        width[level] = width[nodes.left[level]] + width[nodes.right[level]]
    for level in levels:
        place[nodes.left[level]] = place[level]
        place[nodes.right[level]] = place[level] + width[nodes.left[level]]
    return parent, place


def _rules(nodes: Nodes, parent: Array, leaves: Array, candidates: list[_Candidate]) -> pl.Series:
    """Each leaf's conditions, feature by feature, without those that a later one implies."""
    rules = pl.repeat("true", len(leaves), eager=True)
    owner, node, owners, steps = np.arange(len(leaves)), leaves, [], []
    while (below := parent[node] >= 0).any():
        owner, node = owner[below], node[below]
        owners.append(owner)
        steps.append(node)
        node = parent[node]
    if not steps:
        return rules
    owner, node = np.concatenate(owners), np.concatenate(steps)
    feature, is_left = nodes.feature[parent[node]], nodes.left[parent[node]] == node
    # The steps run from the leaf upwards, so the first of each kind is the tightest bound.
    kind = (owner * len(candidates) + feature) * 2 + is_left
    order = kind.argsort(kind="stable")
    is_label = np.array([candidate.levels is not None for candidate in candidates])[feature]
    # Each level that is ruled out counts, unless another is singled out.
    excludes = is_label & is_left
    counts = np.where(excludes[order], True, np.diff(kind[order], prepend=-1) > 0)
    if excludes.any():
        counts &= ~(excludes & np.isin(kind - 1, kind))[order]
    first = order[counts]

    splits = np.flatnonzero(~nodes.is_leaf)
    conditions = _conditions(nodes, splits, candidates)
    which = np.searchsorted(splits, parent[node[first]]) + is_left[first] * len(splits)
    parts = pl.DataFrame({"leaf": owner[first], "text": conditions.gather(which)})
    joined = parts.set_sorted("leaf").group_by("leaf").agg(pl.col("text").str.join(" and "))
    return rules.scatter(joined["leaf"], joined["text"])


def _conditions(nodes: Nodes, splits: Array, candidates: list[_Candidate]) -> pl.Series:
    """The condition for going right at each split, then those for going left."""
    feature, threshold = nodes.feature[splits], nodes.threshold[splits]
    bounds = _rounded(threshold, nodes.decimals[splits]).cast(pl.String).str.strip_suffix(".0")
    words = []
    for j, candidate in enumerate(candidates):
        name, dtype, here = candidate.name, candidate.dtype, np.flatnonzero(feature == j)
        if getattr(dtype, "time_zone", None):  # Polars' SQL has no literal in a time zone
            name = f"cast({name} as timestamp)"
        words.append((f"{name} > ", f"{name} <= "))
        if candidate.levels is not None:
            words[-1] = f"{name} = ", f"{name} != "
            bounds.scatter(here, _literals(candidate.levels).gather(threshold[here].astype(int)))
        elif dtype == pl.Boolean:
            words[-1] = name, f"not {name}"
            bounds.scatter(here, "")
        elif dtype.is_temporal():
            moments = _moments(threshold[here], nodes.decimals[splits[here]], dtype)
            bounds.scatter(here, _literals(moments))
    table = pl.DataFrame(words, ["right", "left"], orient="row")[feature]
    return pl.concat([table["right"] + bounds, table["left"] + bounds])


def _rounded(thresholds: Array, decimals: Array) -> pl.Series:
    """Six digits, or as many as it takes to part the fitted rows as the threshold does."""
    magnitude = np.floor(np.log10(np.abs(thresholds) + 1e-300))
    places = np.maximum(decimals, _DIGITS - 1 - magnitude)
    power = 10.0 ** np.abs(places)
    short = np.where(
        places < 0, np.rint(thresholds / power) * power, np.rint(thresholds * power) / power
    )
    return pl.Series(np.where((places + magnitude < 15) & (power <= 1e22), short, thresholds))


def _moments(days: Array, decimals: Array, dtype: pl.DataType) -> pl.Series:
    """Thresholds in days as values of a temporal type."""
    per_day = ticks_per_day(dtype)
    # Counting in days leaves stray microseconds, so round as far as the gap between rows allows.
    parts_of_second = np.select([decimals <= 5, decimals <= 8], [1, 10**3], 10**9)
    step = np.maximum(per_day // 86_400 // parts_of_second, 1)
    steps = np.where(step > 1, np.rint(days * (per_day / step)), np.floor(days * per_day))
    return pl.Series(steps.astype(np.int64) * step).cast(dtype)


def _literals(values: pl.Series) -> pl.Series:
    """Values as SQL. Those in a time zone are written in UTC."""
    dtype = values.dtype
    if dtype.is_numeric() or dtype == pl.Boolean:
        return pl.Series([str(value).lower() for value in values], dtype=pl.String)
    if not dtype.is_temporal():
        return "'" + values.cast(pl.String).str.replace_all("'", "''") + "'"
    if dtype == pl.Duration:  # Polars' SQL has no negative intervals
        text = "interval '" + values.abs().dt.to_string("polars").str.replace("µ", "u") + "'"
        return (text + " * -1").zip_with(values.to_physical() < 0, text)
    if getattr(dtype, "time_zone", None):
        values = values.dt.convert_time_zone("UTC")
    text = values.dt.to_string("iso").str.replace(r"\.0+\b", "")
    return f"{_SQL_TYPES[dtype.base_type().__name__]} '" + text + "'"
