"""Which groups, targets and terms a chart shows, and what it says of the rest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TypeAlias, TypedDict

import numpy as np
import polars as pl

from polars_regr.arguments import whole
from polars_regr.design.layout import Layout
from polars_regr.errors import counted
from polars_regr.frame.keys import comparable_type, key_table, key_text, look_up, sorted_order
from polars_regr.frame.numbers import to_frame
from polars_regr.linalg.arrays import Array
from polars_regr.report.names import title
from polars_regr.report.plots.drawing import altair
from polars_regr.report.plots.labels import as_enum, distinct, shown

_MOST_COMPARED = 2000


def find_groups(names: list[str], keys: pl.DataFrame, groups: object) -> Array:
    """Positions in `keys`, whose columns the user knows by `names`, in the order asked for."""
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
            absent = wanted[int(found.argmin())]
            raise ValueError(
                f"{key_text(absent.row(0))} in `groups` is not a group of this fit; the nearest "
                f"are {', '.join(_nearest(keys, absent)) or 'none'}"
            )
    if not len(found):
        raise ValueError("`groups` picks no group of this fit")
    return found[np.sort(np.unique(found, return_index=True)[1])]


def _key_columns(names: list[str], groups: object) -> list[pl.Series]:
    if isinstance(groups, Mapping):
        groups = pl.DataFrame(groups)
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


def _nearest(keys: pl.DataFrame, absent: pl.DataFrame) -> list[str]:
    """The three keys that sort next to the absent one; of text, the most alike among many such."""
    from difflib import SequenceMatcher

    shared = {n: comparable_type(d, absent.schema[n]) or d for n, d in keys.schema.items()}
    both = pl.concat([table.cast(pl.Schema(shared)) for table in (keys, absent)])
    words = pl.selectors.string() | pl.selectors.categorical() | pl.selectors.enum()
    ranks = sorted_order(both.with_columns(words.cast(pl.String).str.to_lowercase())).argsort()
    neighbours = np.abs(ranks[:-1] - ranks[-1]).argsort(kind="stable")[:_MOST_COMPARED]
    texts = list(map(key_text, keys[neighbours].rows()))
    if both.select(words).width:
        wanted = key_text(absent.row(0)).lower()
        texts.sort(key=lambda text: -SequenceMatcher(None, text.lower(), wanted).ratio())
        texts.sort(key=lambda text: wanted.strip("'") not in text.lower())
    return texts[:3]


Names: TypeAlias = str | Sequence[str] | None

MOST_FACETS = 12
MOST_CHOSEN = 100


class Pick(TypedDict, total=False):
    """The options of every chart, which `Plots` describes."""

    groups: object
    target: Names
    seed: int


class RowPick(Pick, total=False):
    max_points: int


@dataclass(frozen=True)
class Facets:
    """The positions of the groups and of the targets shown, with their labels."""

    groups: Array
    targets: list[int]
    group_labels: list[str]
    target_labels: list[str]
    notes: list[str]
    seed: int
    max_points: int

    @classmethod
    def of(
        cls,
        layout: Layout,
        keys: pl.DataFrame,
        pick: Pick,
        *,
        among: Array | None = None,
        usable: Array | None = None,
        most: int = MOST_FACETS,
        points: int = 0,
    ) -> "Facets":
        """What was asked for; beyond `most` pairs of group and target, a sample of the groups.

        `points` is the default of `max_points`, for a chart that has that option.
        """
        altair()  # its absence is told before the work of drawing
        options = (RowPick if points else Pick).__annotations__
        if stray := [name for name in pick if name not in options]:
            raise TypeError(
                f"this chart has no option {stray[0]!r}; besides its own, it takes "
                f"{', '.join(options)}. Set its title and size afterwards, with `.properties`"
            )
        groups, target = pick.get("groups"), pick.get("target")
        seed = whole("seed", pick.get("seed", 0), 0)
        points = points and whole("max_points", pick.get("max_points", points))
        names, notes = [each.name for each in layout.targets], []
        targets = named("target", target, names) or list(range(min(len(names), most)))
        if target is None and len(targets) < len(names):
            notes.append(f"the first {most} of {len(names):,} targets")
        by = [key.name for key in layout.by]
        chosen = np.arange(keys.height) if groups is None else find_groups(by, keys, groups)
        if among is not None and not len(chosen := chosen[np.isin(chosen, among)]):
            raise ValueError("there is nothing to plot: `data` has no row of these groups")
        if usable is not None and (lost := int(np.count_nonzero(~usable[chosen]))):
            chosen = chosen[usable[chosen]]
            notes.append(f"{counted(lost, 'group')} without a fit left out")
        if not len(chosen):
            raise ValueError("there is no fitted group to plot; `metrics()` tells why")
        room = max(most // len(targets), 1) if groups is None else MOST_CHOSEN
        if len(chosen) > room:
            notes.append(f"a random {room} of {len(chosen):,} groups")
            chosen = chosen[np.sort(generator(seed).choice(len(chosen), room, False))]
        rows = keys[chosen].rows() if layout.by else [()]
        titles = [title(layout, key) for key in layout.by]
        labels = distinct(", ".join(map(_key_label, titles, row)) for row in rows)
        target_labels = distinct(shown(title(layout, layout.targets[i])) for i in targets)
        return cls(chosen, targets, labels, target_labels, notes, seed, points)

    def __len__(self) -> int:
        return len(self.groups) * len(self.targets)

    def slots(self, n_groups: int) -> Array:
        """Each group's place among those shown, or -1, and a last -1 for unknown groups."""
        slots = np.full(n_groups + 1, -1, np.int32)
        slots[self.groups] = np.arange(len(self.groups))
        return slots

    def places(self, target: int, slots: Array) -> Array:
        """The panels of the `target`th target shown, for groups at `slots`."""
        return slots.astype(np.intp) * len(self.targets) + target

    def labels(self, places: Array) -> pl.Series:
        several = len(self.targets) > 1
        labels = [
            ": ".join(filter(None, [group, name * several]))
            for group in self.group_labels
            for name in self.target_labels
        ]
        return as_enum(distinct(labels), places)


def generator(seed: int) -> "np.random.Generator":  # named outright, it would load on import
    """A stream of its own: data made with `default_rng(seed)` would line up with that one."""
    return np.random.default_rng([seed, *b"polars-regr plots"])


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


def _key_label(name: str, value: object) -> str:
    """Words and dates explain themselves; a bare number or null needs its column's name."""
    plain = isinstance(value, str | date)
    return shown(value, 30) if plain else f"{shown(name, 20)} = {shown(value, 30)}"
