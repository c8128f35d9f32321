"""The `cov` and `absorb` arguments."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from polars_regr.arguments import as_columns
from polars_regr.frame.inputs import Column
from polars_regr.models.covariance import Cluster, Covariance, Hac

Absorb: TypeAlias = Column | Sequence[Column | tuple[Column, ...]]
Cov: TypeAlias = Literal["classical", "hc0", "hc1", "hc2", "hc3"] | Covariance


def cluster(*columns: Column) -> Covariance:
    """Standard errors that allow any correlation within the clusters of each column."""
    return Cluster(tuple(column for each in columns for column in as_columns("columns", each)))


def hac(lags: int, order_by: Column | None = None, *, within: Column | None = None) -> Covariance:
    """Newey-West standard errors, for residuals correlated up to `lags` periods apart.

    Args:
        order_by: Orders the rows within each group. By default they keep the frame's order.
        within: The unit of a panel. Only rows of one unit are then correlated, and lags count
            the periods of the whole panel, so that a unit's gaps stay gaps.
    """
    return Hac(lags, order_by, within)
