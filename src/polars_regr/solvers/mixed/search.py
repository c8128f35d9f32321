"""The covariance of greatest likelihood, by Newton's method on a triangular factor of it.

The factor is taken along the covariance's own axes, largest first, so that a variance of zero is
an ordinary minimum, reached as fast as any other.
"""

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.solvers.mixed.marginal import MixedProblem, Point, symmetric

_MOST_STEPS, _MOST_HALVINGS = 200, 30
_LAST_STEP = 1e-5  # the one after it would be of its square
_NEGLIGIBLE = 1e-7  # a fall in the deviance that rounding can hide
_ZERO = 1e-7  # of a group's standard error
# Few groups can leave the likelihood several peaks, and make further starts cheap.
_FEW_GROUPS = 200
_STARTS = (1.0, 0.1, 10.0, 1000.0)
_MOST_FACES = 3


def most_likely(problem: MixedProblem) -> Point | None:
    """None if the search did not converge."""
    # As if the groups' differences were all that the pooled fit leaves beyond the rows' own noise.
    within, left = problem.within[-1, -1] ** 2, problem.n_within
    ratio = (problem.n_rows - within) / (problem.n_rows - left) / (within / left)
    first = np.sqrt(max(ratio - 1, 1)) * np.eye(count := problem.n_varying)
    if problem.n_groups > _FEW_GROUPS:
        if len(problem.triangles) > 3 and (rough := _descend(Point(problem.sample(), first))):
            first = rough.root  # which halves the steps on all the groups
        return _descend(Point(problem, first))
    best = _highest(problem, [first, *_further_starts(problem)], None)
    if best and count > 1:  # another peak may lie where one of the variances is zero
        kept = 1 - np.eye(count)[best.spreads > 0][-_MOST_FACES:]
        best = _highest(problem, [best.root * each for each in kept], best)
    return best


def _further_starts(problem: MixedProblem) -> list[Array]:
    count, random = problem.n_varying, np.random.default_rng(0)
    starts = [size * np.eye(count) for size in _STARTS]
    if not 1 < count <= 8:
        return starts
    scales = []
    if problem.n_groups <= 5 * count:  # peaks then differ in their directions
        scales += [np.logspace(1, -1, count)] * 8
    if problem.n_within <= 2:  # so few rows show the noise that narrow peaks lie at any scale
        scales += list(10 ** np.random.default_rng(1).uniform(-1, 3, (48, count)))
    return starts + [random.normal(size=(count, count)) * scale for scale in scales]


def _highest(problem: MixedProblem, starts: list[Array], best: Point | None) -> Point | None:
    for start in starts:
        found = _descend(Point(problem, start))
        if found and (best is None or found.deviance < best.deviance - _NEGLIGIBLE):
            best = found
    return best


def _descend(point: Point) -> Point | None:
    problem, reach = point.problem, 1.0
    for _ in range(_MOST_STEPS):
        if (root := _em_step(point)) is not None:
            point = Point(problem, root)
            continue
        step, fall = _newton_step(point, reach)
        if np.abs(step).max() < _LAST_STEP or fall < _NEGLIGIBLE**2:
            axes, spreads, _ = np.linalg.svd(point.root + point.basis @ step)
            return Point(problem, axes * np.where(spreads < _ZERO, 0, spreads))
        for halvings in range(_MOST_HALVINGS):
            trial = Point(problem, point.root + point.basis @ step / 2**halvings)
            if trial.deviance < point.deviance + _NEGLIGIBLE * (fall < _NEGLIGIBLE):
                break
        else:  # rounding has the last word, as when the rows all but fit exactly
            return point if fall < 1e-3 * problem.n_groups else None
        point, reach = trial, max(reach * 2.0 ** (1 - 2 * halvings), 1.0)
    return None


def _em_step(point: Point) -> Array | None:
    """The next root by expectation-maximisation, if that is far off: Newton would crawl there."""
    lengths = point.lengths
    slope = point.derivatives.gradient * lengths * lengths[:, None] / point.problem.n_groups
    factors, axes = np.linalg.eigh(np.eye(len(lengths)) - slope)
    if factors[0] > 0.6 and factors[-1] < 1.5:
        return None
    root: Array = point.root @ axes * np.sqrt(np.maximum(factors, 1e-12))
    return root


def _newton_step(point: Point, reach: float) -> tuple[Array, float]:
    """A lower-triangular change of `diag(lengths)`, and the fall in the deviance it promises."""
    found, count = point.derivatives, len(point.lengths)
    rows, columns = np.tril_indices(count)
    jacobian = symmetric(count) * point.lengths[columns, None]
    bend = 2 * found.gradient[np.ix_(rows, rows)] * (columns[:, None] == columns)
    curvatures, axes = np.linalg.eigh(jacobian @ found.hessian @ jacobian.T + bend)
    slopes = jacobian @ found.gradient.ravel() @ axes
    flat = 1e-10 * np.abs(curvatures).max()
    moves = np.clip(-slopes / np.maximum(np.abs(curvatures), flat), -reach, reach)
    # A variance of zero has no slope here even if it should grow, and then curves downwards.
    moves = np.where(curvatures < -flat, np.copysign(np.maximum(np.abs(moves), 0.3), moves), moves)
    step = np.zeros((count, count))
    step[rows, columns] = axes @ moves
    return step, float(-moves @ (slopes + curvatures * moves / 2))
