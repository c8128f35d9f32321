"""Why a group has, or lacks, a result."""

from enum import IntEnum

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.summary import Counts


class Status(IntEnum):
    """Groups after `RANK_DEFICIENT` have no result. Where several apply, the last is reported."""

    OK = 0
    RANK_DEFICIENT = 1
    NOT_CONVERGED = 2
    SEPARATED = 3
    TOO_FEW_ROWS = 4
    NON_FINITE = 5
    IMPRECISE = 6

    @property
    def label(self) -> str:
        return self.name.lower()


def failed(status: Array) -> Array:
    """Which groups have no result."""
    return status > Status.RANK_DEFICIENT.value


def marked(status: Array, where: Array, reason: Status) -> Array:
    """`status`, with `reason` for the chosen groups unless they have a graver one."""
    return np.maximum(status, where * np.int8(reason.value))


def status_of_rows(counts: Counts, min_samples: int) -> Array:
    """What the rows alone say about each group."""
    status = (counts.used < min_samples) * np.int8(Status.TOO_FEW_ROWS.value)
    return marked(status, counts.infinite > 0, Status.NON_FINITE)
