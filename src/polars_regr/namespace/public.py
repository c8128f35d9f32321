"""The names that the package exports."""

from polars_regr.engine.progress import show_progress
from polars_regr.errors import FitError, FitWarning
from polars_regr.namespace.bases import (
    categorical,
    fourier,
    interact,
    poly,
    scale,
    spline,
    wavelet,
)
from polars_regr.namespace.covariance import cluster, hac
from polars_regr.namespace.lasting import load, merge
from polars_regr.namespace.partitioned import partitioned
from polars_regr.namespace.penalised import cv
from polars_regr.namespace.typed import on
from polars_regr.results.expr_fit import ExprFit
from polars_regr.results.fit import Fit, LazyFit
from polars_regr.results.windows.expr_fit import ExprWindowFit
from polars_regr.results.windows.fit import LazyWindowFit, WindowFit

__all__ = [
    "ExprFit",
    "ExprWindowFit",
    "Fit",
    "FitError",
    "FitWarning",
    "LazyFit",
    "LazyWindowFit",
    "WindowFit",
    "categorical",
    "cluster",
    "cv",
    "fourier",
    "hac",
    "interact",
    "load",
    "merge",
    "on",
    "partitioned",
    "poly",
    "scale",
    "show_progress",
    "spline",
    "wavelet",
]
