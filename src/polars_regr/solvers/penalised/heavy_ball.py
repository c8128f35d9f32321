"""Elastic-net paths with many active terms, at all the strengths at once.

No two strengths share a factorisation, but one matrix product takes a proximal gradient step for
them all. With momentum, a well-conditioned problem is exact to rounding after some dozens.
"""

from dataclasses import replace

import numpy as np

from polars_regr.linalg.arrays import EPS, Array, ratio, times
from polars_regr.linalg.triangles import diagonal
from polars_regr.solvers.penalised.path_problem import PathProblem

_FEW_TERMS, _FEW_STRENGTHS = 64, 16
_ROUNDING = 16 * EPS
_GAIN, _MOST_ROUNDS = 1e-5, 6  # a round of steps should cut the error by this much


def heavy_ball_path(problem: PathProblem, positive: bool) -> Array | None:
    """The slopes `(p, G, A)`, unless pivoting would be faster, or is needed after all."""
    width = problem.l1.shape[1]
    if problem.gram is None or width <= _FEW_TERMS or problem.strengths.shape[1] <= _FEW_STRENGTHS:
        return None
    # Once scaled to a unit diagonal, every strength's equations have their spectrum within this.
    diagonal(coupling := problem.gram.copy())[:] = 0
    spectrum = 1 + _ritz_values(coupling, 16 + width // 32)
    low, high = np.sqrt(np.maximum(0.9 * spectrum.min(), 0)), np.sqrt(1.02 * spectrum.max())
    rate, step = float((high - low) / (high + low)), float(4 / (high + low) ** 2)
    # With most terms active, pivoting costs about as much as a step for each of them.
    if rate ** (width / 2) > _ROUNDING:
        return None
    weakest = replace(problem, strengths=problem.strengths[:, -1:])
    if np.mean(_descend(weakest, positive, coupling, rate, step, 1)[0] != 0) < 0.5:
        return None
    slopes, is_exact = _descend(problem, positive, coupling, rate, step, _MOST_ROUNDS)
    return (slopes / problem.lengths[:, None]).transpose(2, 0, 1) if is_exact else None


def _descend(
    problem: PathProblem, positive: bool, coupling: Array, rate: float, step: float, rounds: int
) -> tuple[Array, bool]:
    """The slopes `(G, A, p)`, and whether they meet the optimality conditions.

    Each round measures what is wrong in double precision, and works out a change in single.
    """
    strengths, size = problem.strengths[:, :, None], np.abs(problem.pull).max(axis=1)[:, None, None]
    gains, pull = step / (1 + strengths * problem.l2[:, None]), ratio(problem.pull[:, None], size)
    bounds = ratio(gains * strengths * problem.l1[:, None], size)
    slopes, single = np.zeros_like(gains), np.float32
    links, weights = coupling.astype(single), gains.astype(single)
    for _ in range(rounds):
        # A plain step takes each slope to zero, if that move is between `least` and `most`.
        move = gains * (pull - slopes @ coupling) - step * slopes
        least, most = move - bounds, move + (np.inf if positive else bounds)
        wrong = np.abs(np.minimum(np.maximum(-slopes, least), most)).max(axis=(1, 2))
        if (wrong <= _ROUNDING * np.sqrt(np.vecdot(slopes, slopes)).max(axis=1)).all():
            return slopes * size, True
        to_zero, least, most = (each.astype(single) for each in (-slopes, least, most))
        change, before, goal = np.zeros((3, *gains.shape), single)
        for _ in range(int(np.log(_GAIN) / np.log(rate)) + 2):
            np.multiply(np.matmul(change, links, out=goal), weights, out=goal)
            goal += np.multiply(before, rate**2, out=before)
            np.subtract(np.multiply(change, 1 + rate**2 - step, out=before), goal, out=goal)
            np.maximum(np.add(goal, least, out=before), to_zero, out=before)
            np.minimum(np.add(goal, most, out=goal), before, out=goal)
            change, before, goal = goal, change, before
        slopes = (slopes + change) * (change != to_zero) + 0.0  # no -0.0
    return slopes * size, False


def _ritz_values(matrices: Array, count: int) -> Array:
    """Lanczos' estimates of the eigenvalues. The extremes come far sooner than from LAPACK."""
    vector = np.random.default_rng(0).choice([-1.0, 1.0], matrices.shape[:2])
    vector, before = vector / np.sqrt(vector.shape[1]), np.zeros_like(vector)
    band = np.zeros((len(matrices), count + 1, count))
    for i in range(count):
        image = times(matrices, vector) - before
        band[:, i, i] = np.vecdot(image, vector)
        image -= band[:, i, i, None] * vector
        band[:, i + 1, i] = np.sqrt(np.vecdot(image, image))
        vector, before = ratio(image, band[:, i + 1, i, None]), band[:, i + 1, i, None] * vector
    return np.linalg.eigvalsh(band[:, :count])
