"""Newton's method for a GLM with absorbed effects. Each step absorbs them under new weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array, norms, times
from polars_regr.linalg.dummies import TOLERANCE, Dummies
from polars_regr.linalg.multigrid import Blocks
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.status import Status, failed, marked
from polars_regr.linalg.system import Rounding, System
from polars_regr.passes.batch import View
from polars_regr.passes.effect_levels import Levels, codes_of, demeaned, summed_over
from polars_regr.passes.prepared import Prepared
from polars_regr.passes.within import summary_of
from polars_regr.solvers.iterative.families import Family

MOST_STEPS = 200
# A step leaves an error of about its length times how far any row's predictor has drifted since
# the curvature was measured. After a short drift, the old curvature serves again.
_SETTLED, _SHORT_DRIFT = 1e-9, 0.1
# A step that moves some rows towards their end, and no other by this share of that, never ends.
_ONE_SIDED = 1e-6
# A step this long overshoots where the loss is flat. Then working residuals are capped at
# `_CAP`, until the steps are short.
_WILD, _CAP, _SHORT = 8.0, 3.0, 0.2
# A working residual this long would cost a least-squares step its digits.
_HUGE = 1e5
LEAST_CURVATURE = 1e-100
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
    """The loss and the terms' scores `(G, p)` after a step.

    Then its longest moves, of a row towards its end and any other, and the longest residual.
    """

    loss: Array
    scores: Array
    outward: Array
    other: Array
    residual: Array

    def merge(self, other: "_Progress") -> "_Progress":
        moves = np.maximum(
            [self.outward, self.other, self.residual], [other.outward, other.other, other.residual]
        )
        return _Progress(self.loss + other.loss, self.scores + other.scores, *moves)


@dataclass(frozen=True)
class Outcome:
    """In the groups that have `escaped`, the `direction` is a step that would never end.

    It is scaled to take the rows that it separates further than 1. `guess` is near the effects'
    values for the terms and the working target at the `point`.
    """

    point: LinearPredictor
    status: Array
    steps: Array
    escaped: Array
    direction: LinearPredictor
    guess: Sequence[Array] | None
    swamped: Array  # whether a working residual is too large for least squares


@dataclass(frozen=True)
class _Curvature:
    """The `dummies` under some weights, and their `values` `(p, L)` for the terms.

    `root` `(G, p, ·)` whitens what they leave of the terms.
    """

    dummies: Dummies
    values: Sequence[Array] = ()
    root: Array = field(default_factory=lambda: np.zeros(0))

    def step(
        self, levels: Levels, working: Prepared, scores: Array, error: Array
    ) -> tuple[LinearPredictor, Array]:
        """From a later point, whose terms have these `scores`, and which groups have one."""
        sums = levels.sums(working.then(_without_terms))
        sizes = self.dummies.norm_of_ones() * error[None]
        found, solved = self.dummies.solve(sums, sizes, None, 1.0)
        return self.predictor(self.slopes(scores, sums), found), solved

    def slopes(self, scores: Array, sums: Sequence[Array]) -> Array:
        """From the scores of the terms, and those of the levels, which end the `sums`."""
        for values, own, owners in zip(self.values, sums, self.dummies.owners, strict=True):
            scores = scores - Blocks(owners, len(scores)).dots(values, own[-1:]).T
        return times(self.root, times(self.root.mT, scores))

    def predictor(self, slopes: Array, found: Sequence[Array]) -> LinearPredictor:
        """The step, given the effects that were `found` in the residuals alone."""
        values = [own[-1] for own in found]
        for own, terms, owners in zip(values, self.values, self.dummies.owners, strict=True):
            own -= (terms * Blocks(owners, len(slopes)).spread(slopes.T)).sum(axis=0)
        return LinearPredictor(slopes, values)


@threads.single_threaded_blas()  # its idle threads would spin on our cores
def maximise(
    levels: Levels,
    dummies: Dummies,
    rows: Prepared,
    family: Family,
    point: LinearPredictor,
    status: Array,
    spreads: Array,
    unit: Array,
) -> Outcome:
    """Go on from `point`. The `rows` have lost most of their effects to some `dummies` already.

    `spreads` `(G, p)` are their terms', or zero for one that stays. `unit` is the predictor's.
    """
    owners = dummies.owners
    active, escaped = ~failed(status), np.zeros(len(status), bool)
    step = direction = LinearPredictor(0 * point.slopes, [0 * own for own in point.values])
    damped = np.zeros(len(status), bool)
    working = rows.then(partial(_at_point, family, point, damped / unit))
    found = working.reduce_pieces(partial(_progress, family, step))
    steps, moved = np.ones(len(status), np.int64), np.ones(len(status))
    curvature, drift = _Curvature(dummies), np.ones(len(status))
    for _ in range(MOST_STEPS):
        if not active.any():
            break
        # While the steps are long, they need not be exact.
        tolerance = np.where(active, np.clip(1e-4 * moved * drift, TOLERANCE, 1e-3), 1)
        if (drift[active] < _SHORT_DRIFT).all():
            step, solved = curvature.step(levels, working, found.scores, unit * tolerance)
        else:
            step, curvature, solved = _step(
                levels, working, found.scores, spreads, curvature, tolerance, unit
            )
            drift[:] = damped
        status, active = marked(status, active & ~solved, Status.NOT_CONVERGED), active & solved
        lengths, loss, was_damped = active.astype(np.float64), found.loss, damped
        damped = active & damped & (moved > _SHORT)
        for _ in range(60):
            trial = point.moved(step, lengths, owners)
            working = rows.then(partial(_at_point, family, trial, damped / unit))
            found = working.reduce_pieces(partial(_progress, family, step))
            if (wild := active & ~was_damped & ~damped & (found.other > _WILD * unit)).any():
                lengths[wild], damped = 0, damped | wild
                continue
            small = lengths * np.maximum(found.outward, found.other) < 1e-3 * unit
            if not (worse := active & ~small & ~(found.loss <= loss + 1e-12 * np.abs(loss))).any():
                break
            lengths[worse] /= 2
        point, moved, steps = trial, found.other / unit, steps + active
        drift += (longest := np.maximum(moved, found.outward))
        exact = active & ~was_damped & (tolerance <= 1e-7)
        gone = exact & (found.outward > family.link.stride) & (moved < _ONE_SIDED * found.outward)
        direction = direction.moved(step, np.where(gone, 1e3 / found.outward, 0), owners)
        escaped |= gone
        status = marked(status, worse, Status.NOT_CONVERGED)
        active &= ~(gone | worse | exact & (longest * drift < _SETTLED))
    status, guess = marked(status, active, Status.NOT_CONVERGED), None
    if curvature.values and not (escaped | failed(status)).any():
        whole = curvature.predictor(-point.slopes, [own[None].copy() for own in point.values])
        guess = list(map(np.vstack, zip(curvature.values, whole.values, strict=True)))
    return Outcome(point, status, steps, escaped, direction, guess, found.residual > _HUGE * unit)


def _step(
    levels: Levels,
    working: Prepared,
    scores: Array,
    spreads: Array,
    before: _Curvature,
    tolerance: Array,
    unit: Array,
) -> tuple[LinearPredictor, _Curvature, Array]:
    """Newton's step, the curvature that it rests on, and which groups have one."""
    centres = np.zeros((len(unit), spreads.shape[1] + 1))
    dummies, sums = levels.tally(working)
    dummies = dummies.like(before.dummies)
    # An error in the terms enters the step only as a product with another.
    errors = np.where(spreads > 0, spreads, np.inf).T * np.maximum(tolerance, 1e-6)
    sizes = dummies.norm_of_ones() * np.vstack([errors, unit * tolerance])
    start = [np.pad(own, [(0, 1), (0, 0)]) for own in before.values] or None
    values, solved = dummies.solve(sums, sizes, start, 1.0)
    summary = working.then(partial(demeaned, centres, values)).reduce(summary_of)
    kept = np.column_stack([spreads > 0, np.ones(len(unit))])
    matrix = summary.uncentred() * kept[:, None]
    summary = replace(summary, r=matrix, shift=centres, offset=centres)
    system = System(summary, Rounding(1e-14 * spreads), False)
    root = np.nan_to_num(system.inverse_root(), posinf=0, neginf=0)
    curvature = _Curvature(dummies, [own[:-1] for own in values], root)
    step = curvature.predictor(curvature.slopes(scores, sums), values)
    return step, curvature, solved & np.isfinite(norms(matrix)).all(axis=1)


def _without_terms(view: View) -> View:
    return view.with_rows(inputs=[], expand=None)


def _at_point(family: Family, point: LinearPredictor, damping: Array, view: View) -> View:
    """With Newton's weights, the working residual as target, and the weighted `loss`.

    Where a group has `damping`, it is the inverse of the predictor's unit.
    """
    rows = view.rows
    loss, residuals, weights = np.empty((3, len(rows.target)))

    def fill(span: slice) -> None:
        eta = point.of_rows(view, span)
        if "offset" in rows.extras:
            eta += rows.extras["offset"][span]
        loss[span], score, curvature = family.derivatives(rows.extras["outcome"][span], eta)
        np.maximum(curvature, LEAST_CURVATURE, out=weights[span])
        if damping.any():
            least = np.abs(score) * (damping / _CAP)[view.groups][rows.partition.codes[span]]
            np.maximum(weights[span], least, out=weights[span])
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
    furthest = (
        rows.partition.reduce(np.maximum, own, 0.0) for own in (outward, other, np.abs(rows.target))
    )
    scores = rows.target * rows.weights
    sums = rows.partition.sums([rows.extras["loss"], *(term * scores for term in rows.terms())])
    return _Progress(sums[:, 0], sums[:, 1:], *furthest)
