"""What the models without a global formula have in common."""

from dataclasses import dataclass, replace

import numpy as np

from polars_regr.design.layout import Layout
from polars_regr.inference.goodness import total_squares
from polars_regr.linalg.arrays import Array, norms
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.status import Status, failed, marked
from polars_regr.models.model import Model
from polars_regr.passes.training import Training


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalModel(Model):
    """A model that is fitted with all the rows in memory."""

    def check(self, layout: Layout) -> None:
        if not layout.design.intercept:
            raise ValueError(
                f"`intercept=False` means nothing for a {self.name} fit, which finds a level of "
                "its own in each region of the features; leave `intercept` out"
            )


def usable_rows(training: Training) -> tuple[Array, Rows]:
    """Each group's status, and the compacted rows of the groups that can be fitted."""
    overflowed = ~np.isfinite(norms(training.summary.r).max(axis=1, initial=0))
    status = marked(training.status, overflowed, Status.NON_FINITE)
    rows = training.whole().rows.screen()
    if (lost := failed(status)).any():
        dropped = lost[rows.partition.codes]
        rows = replace(rows, dropped=dropped if rows.dropped is None else dropped | rows.dropped)
    return status, rows.compact()


def fit_metrics(training: Training, rss: Array) -> dict[str, Array]:
    return {
        "r2": 1 - rss / total_squares(training.summary, centred=True),
        "rmse": np.sqrt(rss / training.summary.weight),
    }
