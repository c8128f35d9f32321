"""Gradient descent on `Σ w·r² / (2 Σw)`, for all groups at once.

The summary gives the exact loss and gradient, so a full-batch step never touches the rows.
Coefficients `(G, q)` have the intercept first, if there is one.
"""

from dataclasses import dataclass, replace

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, dot, norms, ratio, times
from polars_regr.linalg.ragged import places_within, sort_within, starts_of
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.system import System

_CELLS_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class RowTable:
    """The rows of all groups, as `√w · [1, terms − mean, target − mean]`."""

    rows: Array


@dataclass(frozen=True)
class MiniBatches(Stack):
    """Where each group's rows lie in a table that all share."""

    table: RowTable
    starts: Array
    sizes: Array

    @classmethod
    def of(cls, rows: Rows, mean: Array, intercept: bool) -> "MiniBatches":
        """`mean` `(G, p + 1)` is that of the terms and the target."""
        rows = rows.compact()
        sizes, ones = rows.partition.sizes, np.ones(rows.partition.n_rows)
        columns = [*rows.terms(), rows.target]
        weights = ones if rows.weights is None else rows.weights
        every = enumerate([*[ones] * intercept, *columns, weights])
        order = sort_within(sum((c * np.sqrt(j + np.pi) for j, c in every), 0 * ones), sizes)
        table = np.empty((len(ones), 1 + len(columns)))
        owner, centre = rows.partition.codes, mean.T * intercept

        def fill(span: slice) -> None:
            chosen = order[span]
            table[span, 0] = root = np.sqrt(weights.take(chosen))
            for j, column in enumerate(columns):
                table[span, j + 1] = (column.take(chosen) - centre[j].take(owner[span])) * root

        threads.run(fill, threads.spans(len(table), _CELLS_AT_ONCE // table.shape[1] + 1024))
        return cls(RowTable(table), rows.partition.starts, sizes)

    def gradient(self, draws: Array, point: Array, exact: Array, *, target: bool) -> Array:
        """The gradient at `point` of the rows that `draws` in [0, 1) pick, with replacement.

        Groups that have no more rows than that get the `exact` one. Without `target`, it is zero.
        """
        if not len(large := np.flatnonzero(self.sizes > len(draws))):
            return exact
        table, estimate = self.table.rows, exact.copy(order="K")
        terms = slice(-1 - point.shape[1], -1)  # without an intercept, the ones are not among them
        for span in threads.spans(len(large), _CELLS_AT_ONCE // (len(draws) * table.shape[1])):
            groups = large[span]
            index = (self.sizes[groups, None] * draws).astype(np.intp)
            index += self.starts[groups, None]
            batch, factors = table.take(index, axis=0), np.zeros((len(groups), table.shape[1], 1))
            factors[:, terms, 0], factors[:, -1] = point[groups], -float(target)
            weight = np.vecdot(batch[:, :, 0], batch[:, :, 0])
            estimate[groups] = ((batch @ factors).mT @ batch)[:, 0, terms] / weight[:, None]
        return estimate


_DIVERGED = 1e12  # times the starting loss
_PATIENCE = 200  # plain mini-batch steps without a better loss
_ANCHOR_EVERY = 8
_IDLE_SHARE = 0.2  # finished groups step along until they are this many: dropping them costs a copy


@dataclass(frozen=True)
class Schedule:
    step_size: float | None
    tol: float | None
    max_iter: int
    batch_size: int | None
    seed: int


@dataclass(frozen=True)
class _Walk(Stack):
    """The groups that are stepped. `point` holds the slopes, after the height above the mean."""

    groups: Array
    running: Array
    batches: MiniBatches | None
    x: Array  # the mean squared error is ‖x·point − y‖²
    y: Array
    mean: Array  # of the terms, after a zero for the intercept
    target_mean: Array
    scales: Array
    point: Array
    direction: Array
    anchor: Array
    anchor_gradient: Array
    first_loss: Array  # plus that of the mean
    yardstick: Array  # what `tol` is relative to, squared
    best_loss: Array
    best_step: Array


def descend(
    system: System,
    schedule: Schedule,
    initial: Array | None,
    batches: MiniBatches | None,
    log: list[tuple[Array, ...]] | None = None,
) -> tuple[Array, Array | None, Array, Array]:
    """The slopes, the fit's height above the mean, the steps taken, and which groups converged.

    At each step, `log` gains the groups and their loss, gradient norm and coefficients.
    """
    walk, lead = stacks.groups_innermost(_start(system, initial, batches)), int(system.intercept)
    points, steps = np.zeros(walk.point.shape), np.zeros(system.n_groups, np.int64)
    converged = np.zeros(system.n_groups, bool)
    random = None if batches is None else np.random.default_rng(schedule.seed)

    for step in range(schedule.max_iter + 1):
        residual = times(walk.x, walk.point) - walk.y
        loss, gradient = dot(residual, residual), times(walk.x.mT, residual)
        if log is not None:
            plain = _plain_gradient(walk, gradient, lead)
            log.append((walk.groups, loss, np.sqrt(dot(plain, plain)), *_reported(walk, lead).T))

        arrived, lost = _verdict(walk, schedule, step, loss, gradient)
        done = walk.running & (arrived | lost) if step < schedule.max_iter else walk.running
        if len(done := np.flatnonzero(done)):
            finished = walk.groups[done]
            points[finished], steps[finished] = walk.point[done], step
            converged[finished], walk.running[done] = arrived[done] & ~lost[done], False
            if walk.running.mean() < 1 - _IDLE_SHARE:
                walk, gradient = stacks.groups_innermost(
                    stacks.take((walk, gradient), walk.running)
                )
        if not len(walk.groups):
            break
        draws = None if random is None else random.random(schedule.batch_size or 0)
        if schedule.step_size is None:
            walk = _own_step(walk, gradient, step, draws)
            continue
        if walk.batches is not None and draws is not None:
            gradient = walk.batches.gradient(draws, walk.point, gradient, target=True)
        change = schedule.step_size * _plain_gradient(walk, gradient, lead)
        if lead:
            change[:, 0] += dot(change, walk.mean)
        walk.point[:] -= change
    return points[:, lead:], points[:, 0] if lead else None, steps, converged


def history(
    system: System,
    schedule: Schedule,
    initial: Array | None,
    batches: MiniBatches | None,
    wanted: Array,
) -> tuple[Array, ...]:
    """Rows per group, and the `wanted` groups' iterations, loss, gradient norm and coefficients."""
    log: list[tuple[Array, ...]] = []
    sizes = (descend(system, schedule, initial, batches, log)[2] + 1) * wanted
    starts, total = starts_of(sizes), sizes.sum()
    columns = np.empty((len(log[0]) - 1, total + 1))  # unwanted rows write to the spare place
    for step, (groups, *figures) in enumerate(log):
        columns[:, np.where(step < sizes[groups], starts[groups] + step, total)] = figures
    return sizes, places_within(sizes), *columns[:, :total]


def _start(system: System, initial: Array | None, batches: MiniBatches | None) -> _Walk:
    summary, lead, count = system.summary, int(system.intercept), system.n_groups
    unit = ratio(np.ones(1), np.sqrt(summary.weight))
    x = np.pad(system.x * unit[:, None, None], [(0, 0), (lead, 0), (lead, 0)])
    x[:, :lead, :lead] = 1
    y = np.pad(system.y * unit[:, None], [(0, 0), (lead, 0)])
    mean = np.pad(summary.mean[:, :-1] * lead, [(0, 0), (lead, 0)])
    target_mean = summary.mean[:, -1] * lead
    point = np.zeros(mean.shape) + (0 if initial is None else initial)
    point[:, :lead] += (dot(point, mean) - target_mean)[:, None]
    scales = norms(x)
    scales[scales == 0] = 1
    residual, size = times(x, point) - y, dot(y, y)
    first_loss, blank = dot(residual, residual) + size, np.zeros_like(point)
    fixed = np.arange(count), np.ones(count, bool), batches, x, y, mean, target_mean, scales
    limits = first_loss, np.where(size > 0, size, first_loss)
    best = np.full(count, np.inf), np.zeros(count, np.int64)
    return _Walk(*fixed, point, blank, blank, blank, *limits, *best)


def _verdict(
    walk: _Walk, schedule: Schedule, step: int, loss: Array, gradient: Array
) -> tuple[Array, Array]:
    """Which groups have arrived, and which have diverged."""
    if schedule.tol is None:
        return np.full(len(loss), step == schedule.max_iter), ~np.isfinite(loss)
    scaled = gradient / walk.scales
    slope = dot(scaled, scaled)
    arrived = slope <= schedule.tol**2 * walk.yardstick
    if schedule.batch_size is not None and schedule.step_size is not None:
        # Plain mini-batch steps never settle; they end by wandering within a batch's own noise.
        better = loss < walk.best_loss
        walk.best_loss[better], walk.best_step[better] = loss[better], step
        noise = loss * gradient.shape[1] / schedule.batch_size
        arrived |= (step - walk.best_step >= _PATIENCE) & (slope <= noise / 4)
    return arrived, ~(loss <= _DIVERGED * walk.first_loss)


def _own_step(walk: _Walk, gradient: Array, step: int, draws: Array | None) -> _Walk:
    """Step on standardised terms, with the momentum and length that lower the loss most."""
    estimate, batches = gradient, walk.batches
    if batches is not None and draws is not None:
        # A batch only estimates the change since the last exact gradient, so its noise dies away.
        if step % _ANCHOR_EVERY == 0:
            walk = replace(walk, anchor=walk.point, anchor_gradient=gradient)
        change = gradient - walk.anchor_gradient
        moved = walk.point - walk.anchor
        estimate = walk.anchor_gradient + batches.gradient(draws, moved, change, target=False)
    direction = estimate / walk.scales**2
    image, last = times(walk.x, direction), times(walk.x, walk.direction)
    momentum = ratio(dot(image, last), dot(last, last))[:, None]
    direction, image = direction - momentum * walk.direction, image - momentum * last
    length = ratio(dot(gradient, direction), dot(image, image))[:, None]
    return replace(walk, point=walk.point - length * direction, direction=direction)


def _plain_gradient(walk: _Walk, gradient: Array, lead: int) -> Array:
    """The gradient with respect to the reported coefficients."""
    return gradient + gradient[:, :1] * walk.mean if lead else gradient


def _reported(walk: _Walk, lead: int) -> Array:
    coefficients = walk.point.copy(order="K")
    coefficients[:, :lead] += (walk.target_mean - dot(walk.point, walk.mean))[:, None]
    return coefficients
