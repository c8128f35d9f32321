"""Which groups, targets and terms a chart shows, and what it says of the rest."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_regr.arguments import whole
from polars_regr.columns.inputs import Input
from polars_regr.columns.keys import comparable_type, key_table, look_up
from polars_regr.columns.numbers import to_frame
from polars_regr.core.arrays import Array
from polars_regr.engine.layout import Layout
from polars_regr.results.plots.sampling import generator
from polars_regr.results.plots.text import as_enum, distinct, shown

# A key (a tuple, for several columns), a list of keys, a frame of them, or a condition on them.
Groups: TypeAlias = object
Names: TypeAlias = str | Sequence[str] | None

MOST_PANELS = 12
MOST_CHOSEN = 100


@dataclass(frozen=True)
class Panels:
    """The positions of the groups and of the targets shown, with their labels."""

    groups: Array
    targets: list[int]
    group_labels: list[str]
    target_labels: list[str]
    notes: list[str]

    @classmethod
    def of(
        cls,
        layout: Layout,
        keys: pl.DataFrame,
        groups: Groups,
        target: Names,
        seed: int,
        *,
        among: Array | None = None,
        usable: Array | None = None,
        most: int = MOST_PANELS,
    ) -> "Panels":
        """What was asked for; beyond `most` pairs of group and target, a sample of the groups."""
        seed, names, notes = whole("seed", seed, 0), [each.name for each in layout.targets], []
        targets = named("target", target, names) or list(range(min(len(names), most)))
        if target is None and len(targets) < len(names):
            notes.append(f"the first {most} of {len(names):,} targets")
        chosen = np.arange(keys.height) if groups is None else _find(layout, keys, groups)
        if among is not None and not len(chosen := chosen[np.isin(chosen, among)]):
            raise ValueError("there is nothing to plot: `data` has no row of these groups")
        if usable is not None and (lost := int(np.count_nonzero(~usable[chosen]))):
            chosen = chosen[usable[chosen]]
            notes.append(f"{lost:,} {'groups' if lost > 1 else 'group'} without a fit left out")
        if not len(chosen):
            raise ValueError("there is no fitted group to plot; `metrics()` tells why")
        room = max(most // len(targets), 1) if groups is None else MOST_CHOSEN
        if len(chosen) > room:
            notes.append(f"a random {room} of {len(chosen):,} groups")
            chosen = chosen[np.sort(generator(seed).choice(len(chosen), room, False))]
        rows = keys[chosen].rows() if layout.by else [()]
        labels = distinct(", ".join(map(_key_label, layout.by, row)) for row in rows)
        return cls(chosen, targets, labels, distinct(shown(names[i]) for i in targets), notes)

    def slots(self, n_groups: int) -> Array:
        """Each group's place among those shown, or -1, and a last -1 for unknown groups."""
        slots = np.full(n_groups + 1, -1, np.int32)
        slots[self.groups] = np.arange(len(self.groups))
        return slots

    def labels(self, target: int, slots: Array) -> pl.Series:
        """The panels of the `target`th target shown, for groups at `slots`."""
        several = len(self.targets) > 1
        labels = [
            ": ".join(filter(None, [group, name * several]))
            for group in self.group_labels
            for name in self.target_labels
        ]
        return as_enum(distinct(labels), slots.astype(np.int64) * len(self.targets) + target)


def named(argument: str, wanted: Names, names: Sequence[str]) -> list[int]:
    """The positions of the wanted names; none if `wanted` is None."""
    if wanted is None:
        return []
    listed = [wanted] if isinstance(wanted, str) or not isinstance(wanted, Iterable) else [*wanted]
    if not listed:
        raise ValueError(f"`{argument}` is empty; name at least one, or leave it out")
    for name in listed:
        if name not in names:
            known = ", ".join(map(repr, names[:12])) + ", ..." * (len(names) > 12)
            raise ValueError(f"`{argument}` must be among {known}, not {name!r}")
    return [names.index(name) for name in dict.fromkeys(listed)]


def _key_label(key: Input, value: object) -> str:
    """Words and dates explain themselves; a bare number or null needs its column's name."""
    plain = isinstance(value, str | date)
    return shown(value, 30) if plain else f"{shown(key.name, 20)} = {shown(value, 30)}"


def _find(layout: Layout, keys: pl.DataFrame, groups: Groups) -> Array:
    names = [key.name for key in layout.by]
    if not names:
        raise ValueError("`groups` picks among the groups of `by`, and this fit has none")
    if isinstance(groups, pl.Expr):
        table = to_frame([series.alias(name) for name, series in zip(names, keys, strict=True)])
        if not set(groups.meta.root_names()) <= set(names):
            raise ValueError(f"a condition in `groups` can use only the columns of `by`, {names}")
        mask = table.with_columns(groups.alias(names[0])).get_column(names[0])
        if mask.dtype != pl.Boolean:
            raise TypeError(f"an expression in `groups` must be a condition, not {mask.dtype}")
        found = mask.arg_true().to_numpy()
    else:
        wanted = key_table(_key_columns(names, groups))
        for name, ours, theirs in zip(names, keys.dtypes, wanted.dtypes, strict=True):
            if comparable_type(ours, theirs) is None:
                raise TypeError(f"`groups` holds {theirs}, but the key {name!r} is {ours}")
        found = look_up(keys, wanted)
        if (found < 0).any():
            absent, known = wanted.row(int(found.argmin())), keys.head(3).rows()
            listed = [repr(row if len(row) > 1 else row[0]) for row in (absent, *known)]
            raise ValueError(
                f"{listed[0]} in `groups` is not a group of this fit, whose keys begin "
                f"{', '.join(listed[1:])}"
            )
    if not len(found):
        raise ValueError("`groups` picks no group of this fit")
    return found[np.sort(np.unique(found, return_index=True)[1])]


def _key_columns(names: list[str], groups: Groups) -> list[pl.Series]:
    if isinstance(groups, pl.DataFrame):
        if not set(names) <= set(groups.columns):
            raise ValueError(f"a frame in `groups` needs the columns of `by`, {names}")
        return list(map(groups.get_column, names))
    one = isinstance(groups, str | bytes) or (isinstance(groups, tuple) and len(names) > 1)
    listed = list(groups) if isinstance(groups, Iterable) and not one else [groups]
    rows = [key if isinstance(key, tuple) else (key,) for key in listed]
    if any(len(row) != len(names) for row in rows):
        raise ValueError(f"each key in `groups` must be a tuple with a value for each of {names}")
    return [pl.Series([row[i] for row in rows], strict=False) for i in range(len(names))]
