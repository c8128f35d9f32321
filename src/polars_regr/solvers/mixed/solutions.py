"""From the groups' summaries to their solutions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from polars_regr.inference.estimate import Whitening
from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, Floats, times
from polars_regr.linalg.solution import LinearSolution, Sandwich
from polars_regr.linalg.status import Status, failed, marked
from polars_regr.linalg.summary import Centres, Summary
from polars_regr.linalg.system import Rounding, System
from polars_regr.solvers.mixed.marginal import MixedProblem
from polars_regr.solvers.mixed.matrices import by_matrix
from polars_regr.solvers.mixed.pool import Pool, pooled
from polars_regr.solvers.mixed.posterior import Groups, Posterior
from polars_regr.solvers.mixed.search import most_likely


@dataclass(frozen=True)
class Common:
    """What the groups share, shaped like one group. It is no stack, so slicing leaves it whole.

    `unseen` is the solution of a group without rows: its coefficients are the common mean.
    `std_errors` and `dof` are that mean's. `group_sd` is NaN for a coefficient that does not vary.
    """

    unseen: LinearSolution
    std_errors: Annotated[Floats, "G q"]
    dof: Annotated[Floats, "G q"]
    group_sd: Annotated[Floats, "G q"]
    sigma: Annotated[Floats, "G"]
    log_likelihood: Annotated[Floats, "G"]


@dataclass(frozen=True)
class MixedSolution(LinearSolution):
    """Its `summary` is of made-up rows that say of a group all that the real ones of all groups do.

    So least squares on it gives the coefficients, and what they and their errors identify.
    """

    common: Annotated[Common, "1"] | None = None

    def is_sound(self) -> bool:
        return super().is_sound() and self.sandwich is not None


def solve_mixed(
    summary: Summary,
    status: Array,
    rounding: Callable[[Summary], Rounding],
    intercept: bool,
    wanted: Array,
    reml: bool,
) -> MixedSolution:
    """The `wanted` coefficients vary. Groups whose `status` is a failure inform no others."""
    used = np.flatnonzero(~failed(status) & (summary.counts.used > 0))
    if len(used) < 2:
        return _without_result(summary, status, intercept, Status.TOO_FEW_ROWS)
    whole, rows = pooled(summary if len(used) == len(status) else stacks.take(summary, used))
    pool = Pool(System(whole, rounding(whole), intercept), rows)
    if (posed := _identified(pool, summary.counts.used[used], wanted, reml)) is None:
        return _without_result(summary, status, intercept, Status.TOO_FEW_ROWS)
    varying, axes, problem = posed
    with threads.single_threaded_blas():
        if (point := most_likely(problem)) is None:
            return _without_result(summary, status, intercept, Status.NOT_CONVERGED)

    posterior = Posterior(point, axes)
    points = Whitening.of(pool.system).of_coefficients(pool.system)[0, :, : pool.size]
    errors, dof, spreads = posterior.of_points(points)
    empty = posterior.of_unseen()
    groups = stacks.concat(threads.run(posterior.of_groups, problem.triangles))
    if len(used) < len(status):
        groups = stacks.put(stacks.take(empty, np.zeros(len(status), np.intp)), used, groups)
    left = max(problem.n_rows - groups.dof.sum(), 1)
    # What a group borrows is known as well as the mean is; so is a coefficient that all share.
    least, most = np.nanmin(dof), np.nanmin(dof[~varying], initial=left)

    def solve(groups: Groups, status: Array, centres: Centres | None) -> LinearSolution:
        terms = by_matrix(groups.root, pool.triangle)
        terms[:, :, -1] += times(groups.root, groups.coefficients)
        made = pool.summary_of(terms)
        made = made if centres is None else made.about(centres)
        system = System(made, rounding(made), intercept)
        solution = LinearSolution.of(system, system.least_squares(), status)
        meat = np.zeros((len(status), len(wanted), len(wanted)), order="F")
        meat[:, : pool.size, : pool.size] = groups.inflation * posterior.sigma**2
        test_dof = np.minimum(1 / (groups.borrowed / least + (1 - groups.borrowed) / left), most)
        rss = np.where(failed(solution.status), np.nan, groups.rss)
        return replace(solution, dof=groups.dof, rss=rss, sandwich=Sandwich(meat, test_dof))

    solution = stacks.in_chunks(lambda p: solve(*p), (groups, status, summary.centres), len(status))

    # The deviance lacks the change of units, and for REML that of the terms' coordinates.
    count = problem.residual_dof
    deviance = point.deviance + count * (np.log(2 * np.pi * problem.unit**2 / count) + 1)
    deviance += reml * (pool.log_determinant - pool.size * np.log(problem.n_groups))
    common = Common(
        solve(empty, np.zeros(1, status.dtype), None),
        errors[None],
        dof[None],
        np.where(varying, spreads, np.nan)[None],
        np.array([posterior.sigma]),
        (whole.log_weight - deviance) / 2,
    )
    return solution.extended(MixedSolution, counts=summary.counts, common=common)


def _identified(
    pool: Pool, sizes: Array, wanted: Array, reml: bool
) -> tuple[Array, Array, MixedProblem] | None:
    """The problem with the `wanted` coefficients varying, or else with each that can, in turn."""
    level = float(np.linalg.norm(pool.system.summary.uncentred()[0, :, -1]))

    def posed(varying: Array) -> tuple[Array, Array, MixedProblem] | None:
        if not varying.any() or (axes := pool.axes(varying)) is None:
            return None
        problem = MixedProblem(pool.rows(axes), sizes, int(varying.sum()), level, reml)
        return (varying, axes, problem) if problem.is_identified() else None

    if (found := posed(wanted)) is None:
        for one in np.eye(len(wanted), dtype=bool)[wanted]:
            found = posed(one if found is None else one | found[0]) or found
    return found


def _without_result(
    summary: Summary, status: Array, intercept: bool, reason: Status
) -> MixedSolution:
    count, zero = len(status), np.zeros_like(summary.shift[:, :-1])
    status = marked(status, np.ones(count, bool), reason)
    solution = LinearSolution.of(System(summary, Rounding(zero), intercept), zero, status)
    size = solution.coefficients.shape[1]
    unknown = Sandwich(np.full((count, size, size), np.nan), np.full(count, np.nan))
    return solution.extended(MixedSolution, sandwich=unknown)
