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
from polars_regr.linalg.connections import Cells, DenseCells
from polars_regr.linalg.dummies import Dummies
from polars_regr.linalg.multigrid import Matrix
from polars_regr.linalg.rows import Rows, rows_per_block
from polars_regr.linalg.sums import sums_by
from polars_regr.passes.batch import View, name_of
from polars_regr.passes.checksum import CHANGED
from polars_regr.passes.prepared import Prepared

T = TypeVar("T")
# The columns of each effect.
Effects: TypeAlias = Sequence[Sequence[Input]]

_CODES = "level of effect "
_NUMBERS = (pl.Int32, pl.UInt32, pl.Int64)


@dataclass(frozen=True, eq=False)
class Levels:
    """Rows that carry their `codes_of` each effect, and the effects' `keys`.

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
            keys = folded(rows.map(partial(_distinct, effects, grouped)), _united, _n_keys, 1)
        else:
            keys = [rows.kept.levels(effect, grouped)[0] for effect in effects]
        order = sorted(range(len(keys)), key=lambda i: -keys[i].height)
        effects, keys = [effects[i] for i in order], [keys[i] for i in order]
        step = partial(_coded, effects, keys, grouped, rows.kept is not None)
        rows = replace(rows, n_levels=_n_keys(keys)).then(step)
        return cls(rows, effects, keys, order)

    def tally(
        self, rows: Prepared | None = None, centres: Array | None = None
    ) -> tuple[Dummies, list[Array]]:
        """A pass for the dummies' cross-products, and theirs with the columns about any `centres`.

        `rows` are ours, after any further steps.
        """
        rows, sizes = rows or self.rows, self.sizes
        n_groups, n_rows = rows.keys.height, int(rows.summary.counts.used.sum())
        dense = {
            (a, b): n_groups == 1
            and sizes[a] * sizes[b] <= min(2 * n_rows, max(64 * sizes[a], 1 << 22))
            for a, b in combinations(range(len(sizes)), 2)
        }
        parts = rows.map(partial(_tallies, self.effects, dense, centres))
        shapes = {i: (sizes[a], sizes[b]) for i, (a, b) in enumerate(dense) if dense[a, b]}
        parts = chain([_filled(shapes, next(parts))], parts)
        found = folded(parts, _summed, lambda part: sum(table.size for table in part))
        pairs = dict(zip(dense, found, strict=False))
        sums = found[len(pairs) :]
        owners = [owners_of(table, n_groups) for table in self.keys]
        return Dummies(owners, n_groups, sums[: len(sizes)], pairs), sums[len(sizes) :]

    def sums(self, rows: Prepared) -> list[Array]:
        """A pass for each level's weighted sums of the terms and the target `(c, L)`."""
        return _total(rows.map(partial(_sums, self.effects, None, False)))

    def table(self, rows: Prepared) -> Matrix:
        """A pass for the sparse table of the first two effects."""
        parts = rows.map(partial(_tables, self.effects, {(0, 1): False}))
        return folded(parts, _summed, lambda part: part[0].size)[0]

    def counts(self, rows: Prepared) -> list[Array]:
        """A pass for the number of each level's rows."""
        return _total(rows.map(partial(_counts, self.effects)))

    @property
    def sizes(self) -> list[int]:
        return [table.height for table in self.keys]


def owners_of(keys: pl.DataFrame, n_groups: int) -> Array:
    """The group of each level."""
    return keys[:, 0].to_numpy() if n_groups > 1 else np.zeros(keys.height, np.intp)


def positions(keys: pl.DataFrame, labels: pl.DataFrame) -> Array:
    """As `look_up`, but faster where the keys are consecutive numbers."""
    known, own = keys.to_series(), labels.to_series()
    if keys.width == 1 and len(known) and known.dtype == own.dtype and own.dtype in _NUMBERS:
        low, high = known[0], known[-1]
        is_range = high - low + 1 == len(known) and known.is_sorted()
        if is_range and own.is_between(low, high).all(ignore_nulls=False):
            out = np.empty(len(own), np.int32)
            return np.subtract(own.to_numpy(), low, out=out, casting="unsafe")  # type: ignore[no-any-return]
    return look_up(keys, labels)


def codes_of(rows: Rows) -> list[Array]:
    """For each effect, the position of each row's level."""
    return [codes for name, codes in rows.extras.items() if name.startswith(_CODES)]


def with_codes(view: View, codes: Sequence[Array]) -> View:
    named = {f"{_CODES}{i}": own for i, own in enumerate(codes)}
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
        at = [own[span].astype(np.intp, copy=False) for own in codes]
        for j, column in enumerate([*rows.terms(span), rows.target[span]]):
            column = _about(column, centres[j], None if owner is None else owner[span])
            np.subtract(column, summed_over([own[j] for own in values], at), out=out[j, span])

    threads.run(subtract, threads.even_spans(out.shape[1], 2 * rows_per_block(len(out))))
    return view.with_rows(inputs=list(out[:-1]), target=out[-1], expand=None)


def folded(
    parts: Iterator[T], join: Callable[[list[T]], T], size: Callable[[T], int], share: float = 0.25
) -> T:
    """Join the parts, whenever those that wait are a `share` of the total so far."""
    waiting = [next(parts)]
    for part in parts:
        waiting.append(part)
        del part
        if sum(map(size, waiting[1:])) >= share * size(waiting[0]):
            waiting = [join(waiting)]
    return join(waiting) if len(waiting) > 1 else waiting[0]


def _about(column: Array, centres: Array, owner: Array | None) -> Array:
    if not centres.any():
        return column
    return column - (centres if owner is None else centres.take(owner))


def _distinct(effects: Effects, grouped: bool, view: View) -> list[pl.DataFrame]:
    return [view.levels(effect, grouped)[0] for effect in effects]


def _united(parts: list[list[pl.DataFrame]]) -> list[pl.DataFrame]:
    return [group_rows(pl.concat(tables), ordered=False)[0] for tables in zip(*parts, strict=True)]


def _n_keys(tables: Sequence[pl.DataFrame]) -> int:
    return sum(table.height for table in tables)


def _coded(
    effects: Effects, keys: Sequence[pl.DataFrame], grouped: bool, whole: bool, view: View
) -> View:
    """If the view is `whole`, the `keys` are those of its own levels."""
    pairs = list(zip(effects, keys, strict=True))
    if whole:
        codes = [view.levels(effect, grouped)[1].codes for effect in effects]
    else:
        codes = [positions(known, view.labels(effect, grouped)) for effect, known in pairs]
        if any(own.min(initial=0) < 0 for own in codes):
            raise RuntimeError(CHANGED)
    numbered = {name_of(own): (known, f"{_CODES}{i}") for i, (own, known) in enumerate(pairs)}
    return replace(with_codes(view, codes), numbered=numbered)


def _counts(effects: Effects, view: View) -> list[Array]:
    return [view.levels(effect, True)[1].sizes + 0.0 for effect in effects]


def _tallies(
    effects: Effects, dense: dict[tuple[int, int], bool], centres: Array | None, view: View
) -> list[Any]:
    """The table of each pair of effects, each effect's weights, and each one's sums `(c, L)`."""
    weighted = view.rows.weights is not None
    sums, tables = _sums(effects, centres, weighted, view), _tables(effects, dense, view)
    if weighted:
        return [*tables, *(own[0] for own in sums), *(own[1:] for own in sums)]
    return [*tables, *_counts(effects, view), *sums]


def _sums(effects: Effects, centres: Array | None, of_weights: bool, view: View) -> list[Array]:
    """Of the weights if asked, and of the columns about any `centres`."""
    rows, weights = view.rows, view.rows.weights
    owner = rows.partition.codes if len(view.groups) != 1 else None

    def columns(span: slice) -> list[Array]:
        found, own = [*rows.terms(span), rows.target[span]], None if owner is None else owner[span]
        if centres is not None:
            found = [_about(*both, own) for both in zip(found, centres[view.groups].T, strict=True)]
        if weights is None:
            return found
        return [*[weights[span]] * of_weights, *(column * weights[span] for column in found)]

    sizes = [view.numbered[name_of(effect)][0].height for effect in effects]
    return sums_by(list(zip(codes_of(rows), sizes, strict=True)), columns)


def _tables(effects: Effects, dense: dict[tuple[int, int], bool], view: View) -> list[Matrix]:
    if not dense:
        return []
    levels, weights = [view.levels(effect, True)[1] for effect in effects], view.rows.weights
    of_rows = np.ones(len(view.rows.target)) if weights is None else weights

    def table(pair: tuple[int, int]) -> Any:
        (a, b), kind = pair, DenseCells if dense[pair] else Cells
        cells = view.kept((kind, pair), lambda: kind(levels[a], levels[b]))
        return cells.table(of_rows, equal=weights is None)

    return threads.run(table, list(dense))


def _filled(shapes: dict[int, tuple[int, int]], tables: list[Any]) -> list[Any]:
    def fill(i: int) -> None:
        tables[i] = (tables[i] @ np.ones(1)).reshape(shapes[i])

    threads.run(fill, list(shapes))
    return tables


def _total(parts: Iterator[list[Array]]) -> list[Array]:
    return reduce(lambda a, b: _summed([a, b]), parts)


def _summed(parts: list[list[Any]]) -> list[Any]:
    """Into the first part. Where that is dense, the others may be sparse."""
    total = parts[0]

    def add(i: int) -> None:
        for table in (part[i] for part in parts[1:]):
            if isinstance(table, np.ndarray):
                total[i] += table
            elif isinstance(total[i], np.ndarray):
                np.add.at(total[i].reshape(-1), table.indices, table.data)
            else:
                (table := table.copy()).sum_duplicates()  # then SciPy adds by merging
                total[i] = total[i] + table

    threads.run(add, range(len(total)))
    return total
