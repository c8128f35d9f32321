"""The cross-products of runs of rows, each about a shift of its own, and their sums by group."""

from dataclasses import dataclass

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, ratio
from polars_regr.linalg.partition import Slabs
from polars_regr.linalg.ragged import runs_of
from polars_regr.linalg.rows import Rows, buffer
from polars_regr.linalg.sheets import Sheet, extent, is_short, slab_length
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.triangles import diagonal

_CELLS_PER_SUM = 1 << 17


class NotFinite(Exception):
    """A block of unscreened rows held NaN or infinity."""


@dataclass(frozen=True)
class Products(Stack):
    """`Σ w zzᵀ` for `z = [1, columns − shift]`, and the usable rows' `Σ log w`."""

    grams: Array
    shifts: Array
    log_weights: Array

    @classmethod
    def of(cls, sheet: Sheet) -> "Products":
        """An entry for each run."""
        (n_slabs, length), width = sheet.shape, sheet.rows.n_terms + 2
        short = is_short(n_slabs, length, width)
        room = _room(width, n_slabs * length)
        data, shifts, weights, log_weights = shifted(sheet, room[:width])
        grams = np.empty((len(weights), width, width), order="F" if short else "C")
        if short:
            for j in range(1, width):
                grams[:, : j + 1, j] = np.einsum("sl,ksl->ks", data[j], data[: j + 1]).T
                grams[:, j, 1:j] = grams[:, 1:j, j]
        else:
            products = sheet.sum(_multiplied(room, width, length))
            grams[:, :, -products.shape[2] :] = products
        return cls._completed(sheet.rows, grams, shifts, weights, log_weights)

    @classmethod
    def of_long_runs(cls, rows: Rows, runs: Slabs) -> "Products":
        """An entry for each run of plain rows. Without sheets, long ones take a third less time."""
        columns, longest = [*rows.inputs, rows.target], extent(rows)[0]
        starts, sizes, width = runs.starts.tolist(), runs.sizes.tolist(), len(columns) + 1
        shifts = np.array([column[runs.starts + runs.sizes // 2] for column in columns], float).T
        grams = np.empty((len(sizes), width, width))

        def multiply(i: int) -> None:
            size, length = sizes[i], slab_length(sizes[i], longest)
            data, run = _room(width, size + -size % length), slice(starts[i], starts[i] + size)
            data[0], data[:, size:] = 1, 0
            for column, shift, out in zip(columns, shifts[i], data[1:width, :size], strict=True):
                np.subtract(column[run], shift, out=out)
            products = _multiplied(data, width, length)
            products.sum(axis=0, out=grams[i, :, -products.shape[2] :])

        threads.run(multiply, range(len(sizes)), width * sum(sizes))
        return cls._completed(rows, grams, shifts, runs.sizes, np.zeros(len(sizes)))

    @classmethod
    def _completed(
        cls, rows: Rows, grams: Array, shifts: Array, weights: Array, log_weights: Array
    ) -> "Products":
        grams[:, 0, 0], grams[:, 1:, 0] = weights, grams[:, 0, 1:]
        require_finite(rows, grams[:, 0])
        return cls(grams, shifts, log_weights)

    def summed(self, owners: Array) -> tuple[Array, "Products", Array]:
        """The distinct `owners`, which name the group of each entry, and the sum for each.

        With them comes the largest that each sum of squares has been, which sets its rounding.
        """
        order = owners.argsort(kind="stable")
        starts, sizes = runs_of(owners[order])
        if len(starts) == len(owners):
            return owners, self, diagonal(self.grams)
        tables = []
        for size in np.unique(sizes):
            table = order[starts[sizes == size, None] + np.arange(size)]
            step = _CELLS_PER_SUM // (size * self.grams[0].size)
            tables += [table[span] for span in threads.spans(len(table), step)]
        sums = threads.run(lambda table: stacks.take(self, table)._sum(), tables, self.grams.size)
        return np.concatenate([owners[table[:, 0]] for table in tables]), *stacks.concat(sums)

    def _sum(self) -> tuple["Products", Array]:
        """Move each row of a table of entries to a common shift, and add it up."""
        grams, shifts = self.grams, self.shifts
        weights, sums = grams[:, :, 0, :1], grams[:, :, 0, 1:]
        # Distances from the heaviest entry leave a constant column exactly zero.
        heaviest = shifts[np.arange(len(shifts)), weights[:, :, 0].argmax(axis=1)]
        moment = np.einsum("gek->gk", weights * (shifts - heaviest[:, None]) + sums)
        common = heaviest + ratio(moment, weights.sum(axis=1))
        step = np.where(weights > 0, shifts - common[:, None], 0)

        # Σ w (z + d)(z + d)ᵀ = Σ w zzᵀ + d hᵀ + h dᵀ, where h = Σ w z + d Σ w / 2
        moved = weights * step
        summed, cross = grams.sum(axis=1), step.mT @ (sums + moved / 2)
        before = diagonal(summed).copy()
        summed[:, 1:, 1:] += cross + cross.mT
        summed[:, 0, 1:] = summed[:, 1:, 0] = np.einsum("gek->gk", sums + moved)
        total = Products(summed, common, self.log_weights.sum(axis=1))
        return total, np.maximum(before, diagonal(summed))


def shifted(
    sheet: Sheet, flat: Array, given: Array | None = None
) -> tuple[Array, Array, Array, Array]:
    """A sheet as `√w · [1, columns − shift]` `(k, S, L)`, and each run's shift, Σ w and Σ log w.

    It is written to `flat`. Unless `given`, the shift is the run's heaviest row, which is seldom
    far from its mean.
    """
    rows, (n_slabs, length) = sheet.rows, sheet.shape
    data, root = flat.reshape(-1, n_slabs, length), flat[0]
    unused, heaviest, weights, log_weights = _weigh(sheet, data[0])
    if sheet.turned:
        data, upright = flat.reshape(-1, length, n_slabs).mT, data
        data[0] = 1 if rows.weights is None else upright[0].copy()
        unused = unused * n_slabs - unused // length * (len(root) - 1)

    with np.errstate():  # restores the buffer size
        np.setbufsize(128)  # NumPy would copy slabs that are shorter than its buffer
        if rows.expand is None and given is None:
            shifts = np.empty((len(data) - 1, len(weights)))
            for j, column in enumerate((*rows.inputs, rows.target), start=1):
                shifts[j - 1] = sheet.shift(column, heaviest, data[j])
                flat[j][unused] = 0  # while the column is in cache
        else:
            _load(sheet, data)
            shifts = flat[1:, heaviest] if given is None else given.T.copy()
            sheet.subtract(data[1:], shifts, data[1:])
            flat[1:, unused] = 0
    root[unused] = 0
    if rows.weights is not None:
        flat[1:] *= root
    shifts[:, weights == 0] = 0
    return data, shifts.T, weights, log_weights


def _weigh(sheet: Sheet, root: Array) -> tuple[Array, Array, Array, Array]:
    """Write `√w` to used cells. Returns the others, and each run's heaviest, Σ w and Σ log w."""
    rows, sizes, unused, flat = sheet.rows, sheet.runs.sizes, sheet.padding, root.ravel()
    middle, no_logs = sheet.corners + sizes // 2, np.zeros(len(sizes))
    root[:] = 1 if rows.weights is None else sheet.read(rows.weights, root)
    if rows.dropped is not None:
        dropped = sheet.read(rows.dropped, np.zeros(sheet.shape, bool))
        unused = np.append(unused, np.flatnonzero(dropped))
    elif rows.weights is None:
        return unused, middle, sizes + 0.0, no_logs
    flat[unused] = 0
    weights = sheet.sum(np.einsum("sl->s", root))
    if rows.weights is None:
        return unused, middle if flat[middle].all() else _heaviest(sheet, root), weights, no_logs
    heaviest = _heaviest(sheet, root)
    flat[unused := np.flatnonzero(flat == 0)] = 1
    log_weights = sheet.sum(_sum_of_logs(root))
    np.sqrt(flat, out=flat)
    return unused, heaviest, weights, log_weights


def _load(sheet: Sheet, data: Array) -> None:
    """Write the terms and the target."""
    rows = sheet.rows
    room = buffer(len(rows.inputs), data[0].size, "inputs").reshape(-1, *sheet.shape)
    inputs = [
        sheet.read(*pair).astype(np.float64, copy=False)
        for pair in zip(rows.inputs, room, strict=True)
    ]
    if rows.expand is None:
        data[1:-1] = inputs or 0
    else:
        rows.expand(inputs, sheet.runs.groups.repeat(sheet.counts)[:, None], data[1:-1])
    data[-1] = sheet.read(rows.target, data[-1])


def _heaviest(sheet: Sheet, weights: Array) -> Array:
    """The cell of each run that has the largest weight."""
    cells = weights.argmax(axis=1) + np.arange(0, weights.size, weights.shape[1])
    most = weights.ravel()[cells]
    best = np.flatnonzero(~(most < np.maximum.reduceat(most, sheet.firsts).repeat(sheet.counts)))
    return cells[best[best.searchsorted(sheet.firsts)]]  # type: ignore[no-any-return]


def require_finite(rows: Rows, sums: Array) -> None:
    if not rows.screened and not np.isfinite(sums).all():
        raise NotFinite


def _is_general(width: int) -> bool:
    """Whether BLAS's general product beats its symmetric one, as it may threefold."""
    return width in (2, 5) or (width <= 22 and threads.has_small_products())


def _room(width: int, cells: int) -> Array:
    """The symmetric product takes longer over three columns than over four, so it gets a spare."""
    room = buffer(width + (width % 4 == 3 and not _is_general(width)), cells)
    room[width:] = 0
    return room


def _multiplied(room: Array, width: int, length: int) -> Array:
    """The products `(S, k, k)` of slabs. The general product is had by leaving out a column."""
    slabs, skip = room.reshape(len(room), -1, length).swapaxes(0, 1), int(_is_general(width))
    return (slabs @ slabs[:, skip:].mT)[:, :width, :width]


def _sum_of_logs(values: Array) -> Array:
    """Row sums of logarithms, taking one logarithm for eight values unless they are extreme."""
    eighth = values.shape[1] // 8
    logs = np.log(values[:, : 8 * eighth].reshape(len(values), 8, eighth).prod(axis=1))
    if not np.abs(logs).max(initial=0) < 300:
        logs, eighth = logs[:, :0], 0
    total: Array = np.einsum("sl->s", logs) + np.einsum("sl->s", np.log(values[:, 8 * eighth :]))
    return total
