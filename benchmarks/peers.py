"""The other libraries' calls, each with a way to read its coefficients, intercept first."""

import numpy as np
import polars as pl
import polars_ds as pds
import polars_ols  # noqa: F401


def in_context(frame, expression, by):
    return collected(frame.group_by(by).agg(expression) if by else frame.select(expression))


def collected(frame):
    """A lazy query runs on the default engine."""
    return frame.collect() if isinstance(frame, pl.LazyFrame) else frame


def intercept_first(result, by):
    """Coefficients from a list or struct column that has the intercept last."""
    column = (result.sort(by) if by else result)[:, -1]
    while isinstance(column.dtype, pl.List):
        column = column.explode()
    values = column.struct.unnest() if isinstance(column.dtype, pl.Struct) else column
    return np.roll(values.to_numpy().reshape(result.height, -1), 1, axis=1)


def plugin_coefficients(frame, names, by=None, alpha=None):
    """OLS, or with `alpha` the lasso, by the two Rust plugins."""
    model = pl.col("y").least_squares
    common = {"add_intercept": True, "mode": "coefficients"}
    expressions = {
        "polars-ds": pds.lin_reg(*names, target="y", add_bias=True, l1_reg=alpha or 0.0),
        "polars-ols": model.lasso(*names, alpha=alpha, **common)
        if alpha
        else model.ols(*names, **common),
    }
    return {
        peer: (lambda e=expression: in_context(frame, e, by), lambda r: intercept_first(r, by))
        for peer, expression in expressions.items()
    }


def plugin_residuals(frame, names, by=None):
    expressions = {
        "polars-ds": pds.lin_reg(*names, target="y", add_bias=True, return_pred=True).struct.field(
            "resid"
        ),
        "polars-ols": pl.col("y").least_squares.ols(*names, add_intercept=True, mode="residuals"),
    }
    return {
        peer: (
            lambda e=expression: collected(frame.with_columns(residual=e.over(by) if by else e)),
            residual,
        )
        for peer, expression in expressions.items()
    }


def scikit_learn(estimator, frame, names):
    return (
        lambda: estimator.fit(frame.select(names).to_numpy(), frame["y"].to_numpy()),
        lambda fitted: np.r_[fitted.intercept_, fitted.coef_.ravel()],
    )


def residual(result):
    return result["residual"].to_numpy()


def without(key):
    """Reads our own table of coefficients."""
    return lambda result: (result.drop(key) if key else result).to_numpy()
