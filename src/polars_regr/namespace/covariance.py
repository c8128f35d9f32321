"""The `cov` argument."""

from typing import Literal, TypeAlias

from polars_regr.arguments import as_column, as_columns, whole
from polars_regr.columns.inputs import Column
from polars_regr.models.covariance import Cluster, Covariance, Hac, Heteroskedastic

Cov: TypeAlias = Literal["classical", "hc0", "hc1", "hc2", "hc3"] | Covariance


def cluster(*columns: Column) -> Covariance:
    """Standard errors that allow any correlation within the clusters of one or two columns."""
    found = tuple(column for each in columns for column in as_columns("columns", each))
    if len(found) not in (1, 2):
        raise ValueError(
            f"regr.cluster takes one or two `columns`, not {len(found)}; to cluster on a "
            "combination, pass `pl.struct(...)`"
        )
    return Cluster(found)


def hac(lags: int, order_by: Column | None = None) -> Covariance:
    """Newey-West standard errors, for residuals correlated up to `lags` rows apart.

    Args:
        order_by: Orders the rows within each group. By default they keep the frame's order.
    """
    return Hac(
        whole("lags", lags, 0), None if order_by is None else as_column("order_by", order_by)
    )


def as_cov(cov: object) -> Covariance | None:
    """The estimator that `cov` names; None for the classical one."""
    if isinstance(cov, Covariance):
        return cov
    name = cov.lower() if isinstance(cov, str) else None
    if name == "classical":
        return None
    if name is not None and name in ("hc0", "hc1", "hc2", "hc3"):
        return Heteroskedastic(int(name[-1]))
    raise ValueError(
        f"`cov` must be 'classical', 'hc0' to 'hc3', regr.cluster(...) or regr.hac(...), "
        f"not {cov!r}"
    )
