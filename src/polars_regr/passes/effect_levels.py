"""The levels of absorbed effects: finding them, numbering rows by them, and summing by them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, combinations
from typing import Any, TypeAlias, TypeVar

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Input
from polars_regr.frame.keys import group_rows, look_up
from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.connections import Members
from polars_regr.linalg.dummies import Dummies
from polars_regr.linalg.rows import Rows, rows_per_block
from polars_regr.passes.batch import View
from polars_regr.passes.checksum import CHANGED
from polars_regr.passes.prepared import Prepared

T = TypeVar("T")
# The columns of each effect.
Effects: TypeAlias = Sequence[Sequence[Input]]

_CODES = "level of effect "
_NUMBERS = (pl.Int32, pl.UInt32, pl.Int64)


@dataclass(frozen=True, eq=False)
class Levels:
    """Rows that carry their `codes_of` each effect, and the effects' sorted `keys`.

    The effect with the most levels comes first. `order` gives each one's place in the call.
    """

    rows: Prepared
    effects: Effects
    keys: Sequence[pl.DataFrame]
    order: Sequence[int]

    @classmethod
    def of(cls, rows: Prepared, effects: Effects) -> "Levels":
        grouped = rows.keys.height > 1
        if rows.kept is None:
            keys = folded(rows.map(partial(_distinct, effects, grouped)), _united, _n_keys)
        else:
            keys = [rows.kept.levels(effect, grouped)[0] for effect in effects]
        order = sorted(range(len(keys)), key=lambda i: -keys[i].height)
        effects, keys = [effects[i] for i in order], [keys[i] for i in order]
        known = keys if rows.kept is None else None
        rows = replace(rows, n_levels=_n_keys(keys)).then(partial(_coded, effects, known, grouped))
        return cls(rows, effects, keys, order)

    def tally(
        self, rows: Prepared | None = None, centres: Array | None = None
    ) -> tuple[Dummies, list[Array]]:
        """A pass for the dummies' cross-products, and theirs with columns about `centres` `(G, c)`.

        `rows` are ours, after any further steps.
        """
        rows, sizes = rows or self.rows, self.sizes
        n_groups, n_rows = rows.keys.height, int(rows.summary.counts.used.sum())
        dense = {
            (a, b): n_groups == 1
            and sizes[a] * sizes[b] <= min(2 * n_rows, max(64 * sizes[a], 1 << 22))
            for a, b in combinations(range(len(sizes)), 2)
        }
        parts = rows.map(partial(_tallies, sizes, dense, centres))
        filled = [i for i, is_dense in enumerate(dense.values()) if is_dense]
        parts = chain([_filled(filled, next(parts))], parts)
        found = folded(parts, _summed, lambda part: sum(table.size for table in part))
        pairs = dict(zip(dense, found, strict=False))
        sums = found[len(pairs) :]
        owners = [owners_of(table, n_groups) for table in self.keys]
        return Dummies(owners, n_groups, [s[0] for s in sums], pairs), [s[1:] for s in sums]

    def sums(self, rows: Prepared) -> list[Array]:
        """A pass for each level's weight and its sums of the terms and the target `(1 + c, L)`."""
        return reduce(lambda a, b: _summed([a, b]), rows.map(partial(_sums, self.sizes)))

    @property
    def sizes(self) -> list[int]:
        return [table.height for table in self.keys]


def owners_of(keys: pl.DataFrame, n_groups: int) -> Array:
    """The group of each level."""
    return keys[:, 0].to_numpy() if n_groups > 1 else np.zeros(keys.height, np.intp)


def positions(keys: pl.DataFrame, labels: pl.DataFrame) -> Array:
    """As `look_up`, for sorted keys. If they are consecutive numbers, it need not read them."""
    known, own = keys.to_series(), labels.to_series()
    if keys.width == 1 and len(known) and known.dtype == own.dtype and own.dtype in _NUMBERS:
        low, high = known[0], known[-1]
        if high - low + 1 == len(known) and own.is_between(low, high).all(ignore_nulls=False):
            return np.subtract(own.to_numpy(), low, dtype=np.intp)  # type: ignore[no-any-return]
    return look_up(keys, labels)


def codes_of(rows: Rows) -> list[Array]:
    """For each effect, the position of each row's level."""
    return [codes for name, codes in rows.extras.items() if name.startswith(_CODES)]


def with_codes(view: View, codes: Sequence[Array]) -> View:
    named = {f"{_CODES}{i}": own.astype(np.intp, copy=False) for i, own in enumerate(codes)}
    return view.with_rows(extras={**view.rows.extras, **named})


def summed_over(values: Sequence[Array], codes: Sequence[Array]) -> Array:
    """For each row, the sum of its levels' values."""
    parts = (own.take(at, mode="wrap") for own, at in zip(values, codes, strict=True))
    total: Array = next(parts)
    for part in parts:
        total += part
    return total


def demeaned(centres: Array, values: Sequence[Array], view: View) -> View:
    """The view's terms and target, less their `centres` `(G, c)` and each effect's `values`."""
    rows, codes, centres = view.rows, codes_of(view.rows), centres[view.groups].T
    out = np.empty((len(centres), len(rows.target)))
    owner = rows.partition.codes if len(view.groups) != 1 else None

    def subtract(span: slice) -> None:
        at = [own[span] for own in codes]
        for j, column in enumerate([*rows.terms(span), rows.target[span]]):
            column = _about(column, centres[j], None if owner is None else owner[span])
            np.subtract(column, summed_over([own[j] for own in values], at), out=out[j, span])

    threads.run(subtract, threads.spans(out.shape[1], 2 * rows_per_block(len(out))))
    return view.with_rows(inputs=list(out[:-1]), target=out[-1], expand=None)


def folded(parts: Iterator[T], join: Callable[[list[T]], T], size: Callable[[T], int]) -> T:
    """Join the parts, whenever those that wait are as large as the total so far."""
    waiting = [next(parts)]
    for part in parts:
        waiting.append(part)
        del part
        if sum(map(size, waiting[1:])) >= size(waiting[0]) // 4:
            waiting = [join(waiting)]
    return join(waiting) if len(waiting) > 1 else waiting[0]


def _about(column: Array, centres: Array, owner: Array | None) -> Array:
    if not centres.any():
        return column
    return column - (centres if owner is None else centres.take(owner))


def _distinct(effects: Effects, grouped: bool, view: View) -> list[pl.DataFrame]:
    return [view.levels(effect, grouped)[0] for effect in effects]


def _united(parts: list[list[pl.DataFrame]]) -> list[pl.DataFrame]:
    return [group_rows(pl.concat(tables))[0] for tables in zip(*parts, strict=True)]


def _n_keys(tables: Sequence[pl.DataFrame]) -> int:
    return sum(table.height for table in tables)


def _coded(
    effects: Effects, keys: Sequence[pl.DataFrame] | None, grouped: bool, view: View
) -> View:
    """Without `keys`, the view holds all the rows."""
    if keys is None:
        return with_codes(view, [view.levels(effect, grouped)[1].codes for effect in effects])
    pairs = zip(keys, effects, strict=True)
    codes = [positions(known, view.labels(effect, grouped)) for known, effect in pairs]
    if any(own.min(initial=0) < 0 for own in codes):
        raise RuntimeError(CHANGED)
    return with_codes(view, codes)


def _tallies(
    sizes: Sequence[int], dense: dict[tuple[int, int], bool], centres: Array | None, view: View
) -> list[Any]:
    """The table of each pair of effects, then each effect's weights and sums `(1 + c, L)`."""
    rows, codes = view.rows, codes_of(view.rows)
    owner = rows.partition.codes if len(view.groups) != 1 else None
    weights = np.ones(len(rows.target)) if rows.weights is None else rows.weights
    columns = [] if centres is None else [*rows.terms(), rows.target]
    members = threads.run(lambda a: Members(codes[a], sizes[a], weights), range(len(sizes)))
    sums = [np.empty((1 + len(columns), size)) for size in sizes]

    def cross(a: int, b: int) -> Any:
        return members[a].crossed(codes[b], sizes[b], dense=dense[a, b])

    def total(j: int) -> None:
        if j and centres is not None:
            column = _about(columns[j - 1], centres[view.groups, j - 1], owner)
        else:
            column = weights if rows.weights is None else np.ones(len(weights))
        for own, out in zip(members, sums, strict=True):
            out[j] = own.matrix @ column

    tasks = [partial(cross, *key) for key in dense]
    tasks += [partial(total, j) for j in range(1 + len(columns))]
    return [*threads.run(lambda task: task(), tasks)[: len(dense)], *sums]


def _sums(sizes: Sequence[int], view: View) -> list[Array]:
    return _tallies(
        sizes, {}, np.zeros((view.groups.max(initial=0) + 1, view.rows.n_terms + 1)), view
    )


def _filled(chosen: Sequence[int], tables: list[Any]) -> list[Any]:
    for i, table in zip(chosen, threads.run(lambda i: tables[i].toarray(), chosen), strict=True):
        tables[i] = table
    return tables


def _summed(parts: list[list[Any]]) -> list[Any]:
    """Into the first part. Where that is dense, the others may be sparse."""
    total = parts[0]
    while len(parts) > 1:
        for i, table in enumerate(parts.pop()):
            if isinstance(total[i], np.ndarray) and not isinstance(table, np.ndarray):
                cells = table.tocoo()
                places = cells.row * np.intp(table.shape[1]) + cells.col
                np.add.at(total[i].reshape(-1), places, cells.data)
            else:
                total[i] += table
    return total
