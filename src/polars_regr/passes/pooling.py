"""Pooling the summaries of different rows, as if they had been read together.

Nothing here changes a summary that it is given.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from polars_regr.design.basis import OfColumn, leaves
from polars_regr.design.categorical import Categorical, require_few_levels
from polars_regr.design.fourier import Fourier
from polars_regr.design.layout import Layout
from polars_regr.design.levels import level_positions, nested, open_levels, restated
from polars_regr.design.spacing import common_spacing, turned
from polars_regr.design.terms import Learned
from polars_regr.frame.inputs import Input, Reader
from polars_regr.frame.keys import NO_KEYS, comparable_type, key_table, look_up
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array, Index
from polars_regr.linalg.summary import Summary
from polars_regr.passes.batch import Encoding
from polars_regr.passes.ranges import within_ranges
from polars_regr.passes.source import Source
from polars_regr.passes.training import Summarise, Training, accumulate_all, learn


@dataclass(frozen=True, eq=False)
class _Bases:
    """What some rows taught the bases about one target. Groups without rows learned nothing."""

    encoding: Encoding
    has_rows: Array

    @classmethod
    def of(cls, training: Training) -> "_Bases":
        return cls(training.encoding, training.summary.counts.used > 0)


def merged(parts: Sequence[Sequence[Training]]) -> list[Training]:
    """One training for each target, from those of several fits whose bases must agree."""
    known = [[_Bases.of(training) for training in part] for part in parts]
    return _pooled(parts, _common_encodings(known, must_agree=True))


def extended(
    old: Sequence[Training], source: Source, summarise: Summarise | None
) -> list[Training]:
    """The trainings with more rows. Old groups keep their bases, and new ones learn theirs."""
    layout, min_samples = old[0].layout, old[0].min_samples
    source = within_ranges(source, old)
    fresh, keys, learned = learn(layout.with_levels({}), source)
    if keys is None:
        return merged([old, accumulate_all(layout, source, None, learned, min_samples, summarise)])
    new = [
        _Bases(Encoding(fresh, target, keys, own), np.ones(keys.height, bool))
        for target, own in zip(layout.targets, learned, strict=True)
    ]
    encodings = _common_encodings([list(map(_Bases.of, old)), new], must_agree=False)
    layout, keys = encodings[0].layout, encodings[0].keys
    learned = [encoding.learned for encoding in encodings]
    more = accumulate_all(layout, source, keys, learned, min_samples, summarise)
    return _pooled([old, more], encodings)


def with_grown_enums(old: Sequence[Training], rows: pl.DataFrame) -> Sequence[Training]:
    """The trainings with a term for each category that an Enum of `rows` has gained."""
    layout, grown = old[0].layout, {}
    for basis, _ in leaves(layout.design):
        if not isinstance(basis, Categorical) or not basis.follows_enum or basis.levels is None:
            continue
        dtype, before = Reader(rows)(basis.source).dtype, basis.levels.to_list()
        if isinstance(dtype, pl.Enum) and not set(after := dtype.categories) <= set(before):
            if set(before) - set(after) or before[:1] != basis.ordered(after)[:1].to_list():
                raise ValueError(
                    f"the Enum of {basis.source} may gain categories, but must keep those that "
                    "were fitted, and the first of them first"
                )
            grown[basis.source] = after
    if not grown:
        return old
    layout = layout.with_levels({**_all_levels([layout]), **grown})
    encodings = [replace(training.encoding, layout=layout) for training in old]
    return _pooled([old], encodings)


def _common_encodings(parts: Sequence[Sequence[_Bases]], *, must_agree: bool) -> list[Encoding]:
    """For each target: all the groups and levels, and each group's bases as first learned."""
    firsts = [part[0].encoding for part in parts]
    layout = firsts[0].layout.with_levels(_all_levels([encoding.layout for encoding in firsts]))
    keys = _all_keys([encoding.keys for encoding in firsts]) if layout.by else NO_KEYS
    by = (replace(k, dtype=dtype) for k, dtype in zip(layout.by, keys.dtypes, strict=True))
    layout = replace(layout, by=tuple(by))
    design, encodings = layout.design, []
    places = [look_up(keys, encoding.keys) for encoding in firsts] if design.learns else []
    for target, known in zip(layout.targets, zip(*parts, strict=True), strict=True):
        learned = Learned()
        if design.learns:
            sides = [
                leaves(each.encoding.layout.design, each.encoding.learned.state) for each in known
            ]
            states = [
                _common_state(basis, own, known, places, keys.height, must_agree=must_agree)
                for (basis, _), *own in zip(leaves(design), *sides, strict=True)
            ]
            learned = Learned(nested(design, iter(states)))
        encodings.append(Encoding(layout, target, keys, learned))
    return encodings


def _common_state(
    basis: OfColumn,
    sides: Sequence[tuple[OfColumn, Any]],
    known: Sequence[_Bases],
    places: Sequence[Array],
    n_groups: int,
    *,
    must_agree: bool,
) -> Any:
    if not basis.learns:
        return None
    if (levels := open_levels(basis)) is not None:
        seen = np.zeros((n_groups, max(len(levels), 1)), bool)
        for (side, state), place in zip(sides, places, strict=True):
            if (own := open_levels(side)) is not None and len(own):
                seen[place[:, None], level_positions(own, levels)] |= state[0]
        return basis.settle(seen)
    if isinstance(basis, Fourier):
        states = [state for _, state in sides]
        n_read = len(sides) if must_agree else 1
        spacing = common_spacing(basis, states, places, n_groups, n_read)
        for (anchors, _), place in zip(states[:n_read], places, strict=False):
            if ((anchors >= 0) & (spacing[0][place] < 0)).any():
                raise ValueError(
                    f"the fitted rows of {basis.source} were counted in whole months, and the "
                    "other rows lie between them; fit all the rows together. To add such rows "
                    "later, give regr.fourier its period in days, such as `timedelta(days=365.25)`"
                )
        return spacing

    common = stacks.transform(lambda a: np.zeros((n_groups, *a.shape[1:]), a.dtype), sides[0][1])
    settled = np.zeros(n_groups, bool)
    for (_, state), each, place in zip(sides, known, places, strict=True):
        taken = settled[place]
        if must_agree and (both := taken & each.has_rows).any():
            _require_same(basis, stacks.take(common, place[both]), stacks.take(state, both))
        common = stacks.put(common, place[~taken], stacks.take(state, ~taken))
        settled[place] |= each.has_rows
    return common


def _require_same(basis: OfColumn, left: Any, right: Any) -> None:
    def compare(ours: Array, theirs: Array) -> Array:
        if not np.array_equal(ours, theirs):
            raise ValueError(
                f"the fits' bases differ: regr.{basis.name} of {basis.source} "
                "learned from other rows in each; use `update` or `regr.partitioned`, or fix the "
                "basis beforehand, as `knots=` does"
            )
        return ours

    stacks.transform(compare, left, right)


def _all_levels(layouts: Sequence[Layout]) -> dict[Input, pl.Series]:
    levels = {}
    for sides in zip(*(leaves(layout.design) for layout in layouts), strict=True):
        if found := [own for basis, _ in sides if (own := open_levels(basis)) is not None]:
            source = sides[0][0].source
            levels[source] = _joined(found).unique().sort()
            require_few_levels(source, len(levels[source]))
    return levels


def _all_keys(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    if all(table.schema == tables[0].schema and table.equals(tables[0]) for table in tables):
        return tables[0]
    table = key_table([_joined([table[name] for table in tables]) for name in tables[0].columns])
    return table.unique().sort(table.columns)


def _joined(parts: Sequence[pl.Series]) -> pl.Series:
    """One series, in the first's dtype if that holds every value."""
    dtype = first = parts[0].dtype
    for part in parts:
        dtype = comparable_type(dtype, part.dtype) or dtype
    joined = pl.concat([part.cast(dtype) for part in parts])
    narrow = joined.cast(first, strict=False)
    return narrow if first != pl.Null and narrow.cast(dtype).equals(joined) else joined


def _pooled(parts: Sequence[Sequence[Training]], encodings: Sequence[Encoding]) -> list[Training]:
    keys, pooled = encodings[0].keys, []
    places = [look_up(keys, part[0].keys) for part in parts]
    for encoding, trainings in zip(encodings, zip(*parts, strict=True), strict=True):
        restated_parts = [
            _restated(t, encoding, place) for t, place in zip(trainings, places, strict=True)
        ]
        groups = np.concatenate(places)
        order = np.argsort(groups, kind="stable")
        accumulated = stacks.take(stacks.concat(restated_parts), order)
        accumulated = stacks.merge_runs(accumulated, groups[order], keys.height)
        last, learned = trainings[-1], encoding.learned
        if isinstance(accumulated, Summary):
            learned = replace(learned, centres=accumulated.centres)
        known = encoding.layout, encoding.target, keys, learned
        pooled.append(Training(*known, accumulated, last.min_samples, None, last.made_nan))
    return pooled


def _restated(training: Training, encoding: Encoding, place: Array) -> Any:
    old, new = training.design, encoding.layout.design
    if not (new.label_inputs() or new.learns):
        return training.accumulated
    states = training.learned.state, stacks.take(encoding.learned.state, place)

    def restate(summary: Summary, owners: Index = slice(None)) -> Summary:
        before, after = stacks.take(states, owners)
        return turned(restated(summary, old, before, new, after), new, before, after)

    own = training.accumulated
    return restate(own) if isinstance(own, Summary) else own.changed(restate)
