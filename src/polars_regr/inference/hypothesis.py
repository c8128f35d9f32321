"""Linear hypotheses about an `Estimate`, and Wald's test of them.

A hypothesis is some combinations `(G, m, q)`, in the sense of `Estimate.about_mean`, with their
values `(G, m)`. A combination of zeros stands for no restriction.
"""

from collections.abc import Sequence

import numpy as np

from polars_regr.inference.estimate import Estimate, wald_test
from polars_regr.linalg.arrays import Array, dot, norms, ratio, times
from polars_regr.linalg.rank import Echelon
from polars_regr.linalg.solution import LinearSolution
from polars_regr.linalg.status import Status
from polars_regr.linalg.triangles import solve_upper, triangularize

# Restrictions that agree this closely are the same one. Gradients are no more exact.
_ALIKE = 1e-10


def joint_test(
    estimate: Estimate, combinations: Array, values: Array, n_free: int = 0
) -> tuple[Array, Array, Array, Array]:
    """The statistic, both degrees of freedom and the p-value, of independent restrictions.

    With `n_free`, the test is of what the others add to that many of the first.
    """
    used: Array = np.any(combinations, axis=2)
    unused = np.eye(used.shape[1]) * ~used[:, None]
    points = estimate.whitened(combinations)
    root = triangularize(np.concatenate([points, unused], axis=2).mT)
    both = solve_upper(root, np.concatenate([values[:, :, None], points], axis=2), transposed=True)
    scores = estimate.standardised(both[:, :, 1:], both[:, :, 0], unused)[:, n_free:]
    count = used[:, n_free:].sum(axis=1).astype(np.float64)
    count[(count == 0) | np.isnan(values).any(axis=1)] = np.nan
    statistic, p_value = wald_test(dot(scores, scores), count, estimate.dof)
    return statistic, count, np.where(np.isnan(count), np.nan, estimate.dof), p_value


def values_of(solution: LinearSolution, combinations: Array) -> Array:
    """The estimates `(G, m)` of identified combinations. NaN in a group without a result."""
    state = np.column_stack([_at_mean(solution), solution.slopes])[:, 1 - solution.intercept :]
    return np.where(np.isnan(solution.level)[:, None], np.nan, times(combinations, state))


def of_terms(solution: LinearSolution, positions: Sequence[int]) -> Array:
    """The identified part of the hypothesis that whole features, at these positions, are zero.

    The first combinations are that part for the first terms alone.
    """
    system, lead = solution.system, int(solution.intercept)
    terms, n_groups = np.array(positions, np.intp) - lead, system.n_groups
    active = system.rounding.active
    exists = np.ones((n_groups, len(terms)), bool) if active is None else active[:, terms]
    combinations = np.zeros((n_groups, len(terms), lead + system.n_terms))
    combinations[:, np.arange(len(terms)), terms + lead] = exists
    unknown = (np.isnan(solution.coefficients[:, terms + lead]) & exists).any(axis=1)
    if len(chosen := np.flatnonzero(unknown & (solution.status == Status.RANK_DEFICIENT))):
        order = np.concatenate([np.delete(np.arange(system.n_terms), terms), terms[::-1]])
        x, noise = system.x[chosen][:, :, order], system.noise[chosen][:, order]
        found = added_by_last(x, noise, system.rank[chosen], len(terms))[1]
        combinations[np.ix_(chosen, np.arange(len(terms)), terms + lead)] = found[:, ::-1, ::-1]
    return combinations


def added_by_last(columns: Array, noise: Array, most: Array, count: int) -> tuple[Array, Array]:
    """The rank of some columns `(G, m, p)`, and what the last `count` add to the others.

    That is the combinations `(G, count, count)` of their slopes which are zero if they add nothing.
    """
    echelon = _echelon(columns, noise, most)
    return echelon.rank, echelon.spread(_dependencies(echelon))[:, -count:, -count:]


def independent(combinations: Array, values: Array) -> tuple[Array, Array]:
    """The hypothesis without restrictions that follow from others; NaN if they contradict them."""
    if combinations.shape[1] < 2:
        return combinations, values
    columns = ratio(combinations, np.abs(combinations).max(axis=1, keepdims=True)).mT
    most = np.full(len(columns), columns.shape[1])
    echelon = _echelon(columns, _ALIKE * norms(columns), most)
    kept = echelon.spread(echelon.kept)
    agree = echelon.identifies(values[:, None], np.zeros((len(values), 1)))
    return combinations * kept[:, :, None], np.where(agree, values * kept, np.nan)


def some_coefficients(solution: LinearSolution) -> Array:
    """The coefficients, with values for the unidentified ones that fit the data as well as any.

    They are no round numbers, at which a function might be flat by accident.
    """
    system, summary = solution.system, solution.summary
    if (echelon := system.echelon) is None:
        return solution.coefficients
    sizes = np.hypot(summary.spread, summary.mean)[system.deficient]
    sizes[sizes == 0] = 1
    free = sizes[:, -1:] / sizes[:, :-1] / np.sqrt(np.arange(system.n_terms) + np.pi)
    slopes = solution.slopes.copy()
    slopes[system.deficient] += free - echelon.spread(times(_dependencies(echelon), free))
    found = times(system.functionals(), slopes)
    if system.intercept:
        found[:, 0] += _at_mean(solution)
    return np.where(np.isnan(solution.coefficients), found, solution.coefficients)


def _at_mean(solution: LinearSolution) -> Array:
    return solution.level + dot(solution.slopes, solution.summary.offset[:, :-1])


def _echelon(columns: Array, noise: Array, most: Array) -> Echelon:
    return Echelon.of(triangularize(np.pad(columns, [(0, 0), (0, 0), (0, 1)])), noise, most)


def _dependencies(echelon: Echelon) -> Array:
    """Every term `(G, m, p)` as a sum of the pivots."""
    return echelon.inverse @ echelon.rows[:, :, :-1]
