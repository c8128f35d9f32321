"""The names that the package exports."""

from polars_regr.api.bases import (
    categorical,
    fourier,
    interact,
    poly,
    scale,
    spline,
    wavelet,
)
from polars_regr.api.expr_fit import ExprFit
from polars_regr.api.fit import Fit, LazyFit
from polars_regr.api.namespaces import on
from polars_regr.api.penalised import cv
from polars_regr.api.robust import cluster, hac
from polars_regr.api.saved import load, merge
from polars_regr.api.side_by_side import compare, table
from polars_regr.api.window_fits import ExprWindowFit, LazyWindowFit, WindowFit
from polars_regr.api.workers import partitioned
from polars_regr.errors import FitError, FitWarning
from polars_regr.passes.progress import show_progress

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
    "compare",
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
    "table",
    "wavelet",
]
