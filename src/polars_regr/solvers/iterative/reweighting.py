"""The loop of Huber's estimator and the GLMs: weigh the rows at a point, solve, step."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.status import Status


@dataclass(frozen=True)
class Proposal:
    """What a method makes of the current point of some groups.

    `merit` falls towards the solution. The point after `step` stands only if its merit is at most
    `bar`. `verdict` is `NOT_CONVERGED` to go on, `OK` if this step is the last, or a failure.
    """

    merit: Array
    step: Array
    bar: Array
    verdict: Array


class Stepper(Protocol):
    # After a step has gone too far, try half of it. Otherwise the group stops where it was.
    retreats: bool
    max_iter: int

    def propose(self, points: Array, steps: Array, groups: Array) -> Proposal:
        """Arguments have an entry for every group, and the result one for each of `groups`.

        `steps` led to `points`.
        """


def reweight(
    method: Stepper, base: Array, steps: Array, groups: Array, bar: Array | float = np.inf
) -> tuple[Array, Array, Array]:
    """Iterate `groups` (ascending) from `base + steps`, whose merit must be at most `bar`.

    Returns every group's point, number of iterations and status.
    """
    n_groups = len(base)
    base, steps, bar = base.copy(), steps.copy(), np.full(n_groups, bar)
    counts, status = np.zeros(n_groups, np.int64), np.zeros(n_groups, np.int8)
    status[groups] = Status.NOT_CONVERGED
    for _ in range(method.max_iter):
        if not len(groups):
            break
        proposal = method.propose(base + steps, steps, groups)
        counts[groups] += 1
        good = np.isfinite(proposal.merit) & (proposal.merit <= bar[groups])
        ahead, back = groups[good], groups[~good]
        base[ahead] += steps[ahead]
        steps[ahead], bar[ahead] = proposal.step[good], proposal.bar[good]
        status[ahead] = proposal.verdict[good]
        steps[back] *= 0.5 * method.retreats
        groups = groups if method.retreats else ahead
        groups = groups[status[groups] == Status.NOT_CONVERGED]
    return base + steps, counts, status
