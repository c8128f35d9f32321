"""Newton's method for a GLM with absorbed effects. Each step absorbs them under new weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array, dot, norms
from polars_regr.linalg.dummies import TOLERANCE
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.status import Status, failed, marked
from polars_regr.linalg.system import Rounding, System
from polars_regr.passes.batch import View
from polars_regr.passes.effect_levels import Levels, codes_of, demeaned, owners_of, summed_over
from polars_regr.passes.prepared import Prepared
from polars_regr.passes.within import summary_of
from polars_regr.solvers.iterative.families import Family

MOST_STEPS = 200
# A step that moves no row's predictor further leaves an error of about its square.
_SETTLED = 1e-5
# A step that moves some rows towards their end, and no other by this share of that, never ends.
_ONE_SIDED = 1e-6
_LEAST_CURVATURE = 1e-100
_SPAN = 1 << 16


@dataclass(frozen=True)
class LinearPredictor:
    """A linear predictor: the `slopes` `(G, p)` of the terms, and the `values` of the levels."""

    slopes: Array
    values: Sequence[Array]

    def of_rows(self, view: View, span: slice = slice(None)) -> Array:
        """Without any offset."""
        rows = view.rows
        owner = None if len(view.groups) == 1 else rows.partition.codes[span]
        slopes = self.slopes[view.groups].T
        total = summed_over(self.values, [codes[span] for codes in codes_of(rows)])
        for term, slope in zip(rows.terms(span), slopes, strict=True):
            total += term * (slope if owner is None else slope[owner])
        return total

    def moved(
        self, step: "LinearPredictor", lengths: Array, owners: Sequence[Array]
    ) -> "LinearPredictor":
        """Groups without a length stay, whatever the step holds."""
        values = [
            np.where(lengths[owner] > 0, own + lengths[owner] * more, own)
            for own, more, owner in zip(self.values, step.values, owners, strict=True)
        ]
        slopes = self.slopes + np.where(lengths[:, None] > 0, lengths[:, None] * step.slopes, 0)
        return LinearPredictor(slopes, values)


@dataclass(frozen=True)
class _Progress(Stack):
    """The loss after a step, and its longest moves: of a row towards its end, and any other."""

    loss: Array
    outward: Array
    other: Array

    def merge(self, other: "_Progress") -> "_Progress":
        moves = np.maximum(self.outward, other.outward), np.maximum(self.other, other.other)
        return _Progress(self.loss + other.loss, *moves)


@dataclass(frozen=True)
class Outcome:
    """In the groups that have `escaped`, the `direction` is a step that would never end.

    It is scaled to take the rows that it separates further than 1.
    """

    point: LinearPredictor
    status: Array
    steps: Array
    escaped: Array
    direction: LinearPredictor


def maximise(
    levels: Levels,
    rows: Prepared,
    family: Family,
    point: LinearPredictor,
    status: Array,
    spreads: Array,
    unit: Array,
) -> Outcome:
    """Go on from `point`. The `rows` have lost most of their effects already.

    `spreads` `(G, p)` are their terms', or zero for one that stays. `unit` is the predictor's.
    """
    owners = [owners_of(keys, len(status)) for keys in levels.keys]
    active, escaped = ~failed(status), np.zeros(len(status), bool)
    step = direction = LinearPredictor(0 * point.slopes, [0 * own for own in point.values])
    working = rows.then(partial(at_point, family, point))
    loss = working.reduce_pieces(partial(_progress, family, step)).loss
    steps, moved, start = np.ones(len(status), np.int64), np.ones(len(status)), None
    for _ in range(MOST_STEPS):
        if not active.any():
            break
        # While the steps are long, they need not be exact.
        tolerance = np.clip(1e-3 * moved**2, TOLERANCE, 1e-3)
        step, start, solved = _step(
            levels, working, spreads, start, np.where(active, tolerance, 1), unit
        )
        status, active = marked(status, active & ~solved, Status.NOT_CONVERGED), active & solved
        lengths = active.astype(np.float64)
        for _ in range(60):
            trial = point.moved(step, lengths, owners)
            working = rows.then(partial(at_point, family, trial))
            found = working.reduce_pieces(partial(_progress, family, step))
            small = lengths * np.maximum(found.outward, found.other) < 1e-3 * unit
            if not (worse := active & ~small & ~(found.loss <= loss + 1e-12 * np.abs(loss))).any():
                break
            lengths[worse] /= 2
        point, loss, moved, steps = trial, found.loss, found.other / unit, steps + active
        exact = active & (tolerance <= 1e-7)
        gone = exact & (found.outward > family.link.stride) & (moved < _ONE_SIDED * found.outward)
        direction = direction.moved(step, np.where(gone, 1e3 / found.outward, 0), owners)
        escaped |= gone
        status = marked(status, worse, Status.NOT_CONVERGED)
        active &= ~(gone | worse | exact & (np.maximum(moved, found.outward) < _SETTLED))
    return Outcome(point, marked(status, active, Status.NOT_CONVERGED), steps, escaped, direction)


def _step(
    levels: Levels,
    working: Prepared,
    spreads: Array,
    start: Sequence[Array] | None,
    tolerance: Array,
    unit: Array,
) -> tuple[LinearPredictor, list[Array], Array]:
    """Newton's step, the effects to start the next from, and which groups have one."""
    centres = np.zeros((len(unit), spreads.shape[1] + 1))
    dummies, sums = levels.tally(working, centres)
    weight = np.bincount(dummies.owners[-1], dummies.weights[-1], len(unit))
    # An error in the terms enters the step only as a product with another.
    errors = np.where(spreads > 0, spreads, np.inf).T * np.maximum(tolerance, 1e-6)
    sizes = np.sqrt(weight) * np.vstack([errors, unit * tolerance])
    values, solved = dummies.solve(sums, sizes, start, 1.0)
    summary = working.then(partial(demeaned, centres, values)).reduce(summary_of)
    kept = np.column_stack([spreads > 0, np.ones(len(unit))])
    matrix = summary.uncentred() * kept[:, None]
    summary = replace(summary, r=matrix, shift=centres, offset=centres)
    slopes = System(summary, Rounding(1e-14 * spreads), False).least_squares()
    pairs = zip(values, dummies.owners, strict=True)
    step = LinearPredictor(
        slopes, [own[-1] - dot(own[:-1].T, slopes[owner]) for own, owner in pairs]
    )
    for own in values:
        own[-1] = 0
    return step, values, solved & np.isfinite(norms(matrix)).all(axis=1)


def at_point(family: Family, point: LinearPredictor, view: View) -> View:
    """With Newton's weights, the working residual as target, and the weighted `loss`."""
    rows = view.rows
    loss, residuals, weights = np.empty((3, len(rows.target)))

    def fill(span: slice) -> None:
        eta = point.of_rows(view, span)
        if "offset" in rows.extras:
            eta += rows.extras["offset"][span]
        loss[span], score, curvature = family.derivatives(rows.extras["outcome"][span], eta)
        np.maximum(curvature, _LEAST_CURVATURE, out=weights[span])
        np.divide(score, weights[span], out=residuals[span])
        if "prior" in rows.extras:
            loss[span] *= rows.extras["prior"][span]
            weights[span] *= rows.extras["prior"][span]

    threads.run(fill, threads.spans(len(loss), _SPAN))
    return view.with_rows(target=residuals, weights=weights, extras={**rows.extras, "loss": loss})


def _progress(family: Family, step: LinearPredictor, view: View) -> _Progress:
    rows, moves = view.rows, step.of_rows(view)
    outward = np.maximum(moves * family.escape(rows.extras["outcome"]), 0)
    other = np.abs(moves) - outward
    furthest = (rows.partition.reduce(np.maximum, own, 0.0) for own in (outward, other))
    return _Progress(rows.partition.sum(rows.extras["loss"]), *furthest)
