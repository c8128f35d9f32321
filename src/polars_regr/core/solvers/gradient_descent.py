"""Gradient descent on `Σ w·r² / (2 Σw)`, for all groups at once.

The factor gives the exact loss and gradient, so a full-batch step never touches the rows.
Coefficients `(G, q)` have the intercept first, if there is one.
"""

from dataclasses import dataclass, replace

import numpy as np

from polars_regr.core import stacks
from polars_regr.core.arrays import Array, dot, norms, ratio, times
from polars_regr.core.ragged import places_within, starts_of
from polars_regr.core.solvers.mini_batches import MiniBatches
from polars_regr.core.stacks import Stack
from polars_regr.core.system import System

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
    factor, lead, count = system.factor, int(system.intercept), system.n_groups
    unit = ratio(np.ones(1), np.sqrt(factor.weight))
    x = np.pad(system.x * unit[:, None, None], [(0, 0), (lead, 0), (lead, 0)])
    x[:, :lead, :lead] = 1
    y = np.pad(system.y * unit[:, None], [(0, 0), (lead, 0)])
    mean = np.pad(factor.mean[:, :-1] * lead, [(0, 0), (lead, 0)])
    target_mean = factor.mean[:, -1] * lead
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
