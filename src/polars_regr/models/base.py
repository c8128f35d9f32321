"""What every model provides."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from polars_regr.columns.inputs import Column, Schema
from polars_regr.core.arrays import Array
from polars_regr.core.solution import Solution
from polars_regr.core.status import Status
from polars_regr.engine.layout import Layout
from polars_regr.engine.training import Summarise, Training

ROW_VERBS = frozenset(
    {"metrics", "predict", "residuals", "augment", "score", "error_decomposition"}
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """A model's options, and how to fit it. Subclasses are frozen dataclasses."""

    name: ClassVar[str]

    min_samples: int = 1

    @property
    def verbs(self) -> frozenset[str]:
        """The verbs that mean something for this model."""
        return ROW_VERBS

    @property
    def shift_invariant(self) -> bool:
        """Whether polynomials may be read about other centres without changing the fit."""
        return False

    @property
    def needs_only_factor(self) -> bool:
        """Whether the fit can do without the rows, once it has their factor."""
        return False

    @property
    def penalised(self) -> bool:
        """Every penalty is named `alpha`."""
        return bool(getattr(self, "alpha", 0))

    def numbers(self) -> Mapping[str, Column]:
        """Further numeric columns, by argument name. They reach the core as `Rows.extras`."""
        return {}

    def labels(self) -> Mapping[str, Column]:
        """Further columns of any dtype, by argument name, which only fitting needs."""
        return {}

    def check(self, layout: Layout) -> None:
        """Refuse options that do not suit these columns, before any data is read."""

    def summariser(self, layout: Layout) -> Summarise | None:
        """What the first pass computes, if not the plain factor."""
        return None

    def fit(self, training: Training) -> Solution:
        raise NotImplementedError

    def completed(self, training: Training, solution: Solution) -> Solution:
        """The solution with anything that `fit` put off, and that needs the rows."""
        return solution

    def advice(self, reason: Status) -> str:
        """What to try when the solver gave no result."""
        return "Raise `max_iter` or `tol`"

    def metrics_schema(self) -> Schema:
        """The columns of `metrics()` after `status`, `n_obs` and `n_dropped`."""
        raise NotImplementedError

    def term_metrics_schema(self, layout: Layout) -> Schema:
        """Further columns of `metrics()`, whose names depend on the terms."""
        return {}

    def metrics(self, training: Training, solution: Solution) -> Mapping[str, Array]:
        """Those columns. Groups without a result are blanked afterwards."""
        return solution.metrics


def floats(*names: str) -> dict[str, pl.DataType]:
    return dict.fromkeys(names, pl.Float64())
