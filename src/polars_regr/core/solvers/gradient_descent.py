"""Gradient descent on `Σ w·r² / (2 Σw)`, for all groups at once.

The factor gives the exact loss and gradient, so a full-batch step never touches the rows.
Coefficients `(G, q)` have the intercept first, if there is one.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from polars_regr.core import stacks
from polars_regr.core.arrays import Array, dot, norms, ratio, times
from polars_regr.core.rows import Rows
from polars_regr.core.stacks import Stack
from polars_regr.core.system import System

# Called with the iteration and, for the groups still running: their positions, mean squared
# error, gradient norm and coefficients.
Observer: TypeAlias = Callable[[int, Array, Array, Array, Array], None]

_DIVERGED = 1e12  # times the starting loss
_PATIENCE = 200  # plain mini-batch steps without a better loss
_ANCHOR_EVERY = 8


@dataclass(frozen=True)
class Schedule:
    step_size: float | None
    tol: float | None
    max_iter: int
    batch_size: int | None
    seed: int


@dataclass(frozen=True)
class _Walk(Stack):
    """The groups still running. `point` holds the slopes, after the height above the mean."""

    groups: Array
    x: Array  # the mean squared error is ‖x·point − y‖²
    y: Array
    mean: Array  # of the terms, after a zero for the intercept
    target_mean: Array
    scales: Array
    point: Array
    direction: Array
    anchor: Array
    anchor_gradient: Array
    first_loss: Array
    best_loss: Array
    best_step: Array


def descend(
    system: System,
    schedule: Schedule,
    initial: Array | None,
    rows: Rows | None = None,
    observe: Observer | None = None,
) -> tuple[Array, Array | None, Array, Array]:
    """The slopes, the fit's height above the mean, the steps taken, and which groups converged."""
    walk, lead = _start(system, initial), int(system.intercept)
    sampler = None if rows is None else _Sampler(rows, schedule, system)
    points, steps = np.zeros_like(walk.point), np.zeros(system.n_groups, np.int64)
    converged = np.zeros(system.n_groups, bool)

    for step in range(schedule.max_iter + 1):
        residual = times(walk.x, walk.point) - walk.y
        loss, gradient = dot(residual, residual), times(walk.x.mT, residual)
        if step == 0:
            walk.first_loss[:] = loss + dot(walk.y, walk.y)
        if observe is not None:
            plain = _plain_gradient(walk, gradient, lead)
            observe(step, walk.groups, loss, np.sqrt(dot(plain, plain)), _reported(walk, lead))

        arrived, lost = _verdict(walk, schedule, step, loss, gradient)
        if (done := arrived | lost | (step == schedule.max_iter)).any():
            finished = walk.groups[done]
            points[finished], steps[finished] = walk.point[done], step
            converged[finished] = (arrived & ~lost)[done]
            walk, gradient = stacks.take((walk, gradient), np.flatnonzero(~done))
        if not len(walk.groups):
            break
        if schedule.step_size is None:
            walk = _own_step(walk, gradient, step, sampler)
        else:
            estimate = gradient if sampler is None else sampler.gradient(walk, walk.point, gradient)
            change = -schedule.step_size * _plain_gradient(walk, estimate, lead)
            change[:, :lead] += dot(change, walk.mean)[:, None]
            walk.point[:] += change
    return points[:, lead:], points[:, 0] if lead else None, steps, converged


def _start(system: System, initial: Array | None) -> _Walk:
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
    fixed = np.arange(count), x, y, mean, target_mean, scales
    blank = np.zeros_like(point)
    records = np.zeros(count), np.full(count, np.inf), np.zeros(count, np.int64)
    return _Walk(*fixed, point, blank, blank, blank, *records)


def _verdict(
    walk: _Walk, schedule: Schedule, step: int, loss: Array, gradient: Array
) -> tuple[Array, Array]:
    """Which groups have arrived, and which have diverged."""
    if schedule.tol is None:
        return np.full(len(loss), step == schedule.max_iter), ~np.isfinite(loss)
    scaled = gradient / walk.scales
    slope, size = dot(scaled, scaled), dot(walk.y, walk.y)
    arrived = slope <= schedule.tol**2 * np.where(size > 0, size, walk.first_loss)
    if schedule.batch_size is not None and schedule.step_size is not None:
        # Plain mini-batch steps never settle; they end by wandering within a batch's own noise.
        better = loss < walk.best_loss
        walk.best_loss[better], walk.best_step[better] = loss[better], step
        noise = loss * gradient.shape[1] / schedule.batch_size
        arrived |= (step - walk.best_step >= _PATIENCE) & (slope <= noise / 4)
    return arrived, ~(loss <= _DIVERGED * walk.first_loss)


def _own_step(walk: _Walk, gradient: Array, step: int, sampler: "_Sampler | None") -> _Walk:
    """Step on standardised terms, with the momentum and length that lower the loss most."""
    estimate = gradient
    if sampler is not None:
        # A batch only estimates the change since the last exact gradient, so its noise dies away.
        if step % _ANCHOR_EVERY == 0:
            walk = replace(walk, anchor=walk.point, anchor_gradient=gradient)
        change = gradient - walk.anchor_gradient
        moved = walk.point - walk.anchor
        estimate = walk.anchor_gradient + sampler.gradient(walk, moved, change, target=False)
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
    coefficients = walk.point.copy()
    coefficients[:, :lead] += (walk.target_mean - dot(walk.point, walk.mean))[:, None]
    return coefficients


class _Sampler:
    """Draws mini-batches, with replacement, without regard to row order or other groups."""

    def __init__(self, rows: Rows, schedule: Schedule, system: System) -> None:
        assert schedule.batch_size is not None
        rows = rows.compact()
        self.partition, self.size = rows.partition, schedule.batch_size
        self.random = np.random.default_rng(schedule.seed)
        ones = np.ones(rows.partition.n_rows)
        weights = ones if rows.weights is None else rows.weights
        columns = [*[ones] * system.intercept, *rows.terms(), rows.target, weights]
        fingerprint = np.sum([c * np.sqrt(j + np.pi) for j, c in enumerate(columns)], axis=0)
        self.table = np.stack(columns, axis=1)[np.lexsort((fingerprint, rows.partition.codes))]

    def gradient(self, walk: _Walk, point: Array, exact: Array, *, target: bool = True) -> Array:
        """The batch's gradient at `point`, or `exact` for groups no larger than a batch."""
        sizes = self.partition.sizes[walk.groups]
        draws = self.random.random(self.size)
        if not (large := np.flatnonzero(sizes > self.size)).size:
            return exact
        index = (sizes[large, None] * draws).astype(np.intp)
        batch = self.table[self.partition.starts[walk.groups[large], None] + index]
        x, weights = batch[:, :, :-2] - walk.mean[large, None], batch[:, :, -1]
        residual = times(x, point[large])
        if target:
            residual -= batch[:, :, -2] - walk.target_mean[large, None]
        estimate = exact.copy()
        estimate[large] = times(x.mT, weights * residual) / weights.sum(axis=1, keepdims=True)
        return estimate
