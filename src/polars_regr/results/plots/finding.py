"""The groups that a user's `groups` means."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl

from polars_regr.columns.keys import comparable_type, key_table, key_text, look_up, sorted_order
from polars_regr.columns.numbers import to_frame
from polars_regr.core.arrays import Array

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
