"""Kernel regression: a weighted polynomial fit around each point."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Annotated

import numpy as np

from polars_regr.arguments import choice, duration, option, positive_number, whole
from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Schema
from polars_regr.frame.numbers import UNITS_PER_DAY
from polars_regr.linalg.arrays import Array, Floats, Ints
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.solution import Solution
from polars_regr.models.flexible import LocalModel, fit_metrics, usable_rows
from polars_regr.models.model import State, TargetFit, floats
from polars_regr.passes.training import Training
from polars_regr.solvers.kernel import smooth
from polars_regr.solvers.kernel.bandwidth import choose_bandwidth
from polars_regr.solvers.kernel.method import KERNELS, MAX_FEATURES, Method
from polars_regr.solvers.kernel.sample import Sample


def _widths(name: str, given: object) -> tuple[float | str, ...]:
    """Numbers in the features' units, and durations as text."""
    return tuple(
        f"{duration(name, width)}ns"
        if isinstance(width, str | timedelta)
        else positive_number(name, width)
        for width in (given if isinstance(given, list | tuple | np.ndarray) else [given])
    )


@dataclass(frozen=True)
class KernelSolution(Solution):
    """`slot` is each group's position in `sample`, or -1. `bandwidth` is `(G, d)`.

    The sample's target is in `scale`s from the `mean`.
    """

    method: Method
    sample: Sample
    slot: Annotated[Ints, "G"]
    bandwidth: Annotated[Floats, "G d"]
    mean: Annotated[Floats, "G"]
    scale: Annotated[Floats, "G"]

    def predict(self, rows: Rows, groups: Array) -> Array:
        predictions = np.full(rows.partition.n_rows, np.nan)
        x = _points(rows)
        unusable = ~np.isfinite(x).all(axis=0) | (self.slot[groups] < 0)[rows.partition.codes]
        if rows.dropped is not None:
            unusable |= rows.dropped
        dropped = unusable if unusable.any() else None
        partition, order = replace(rows, dropped=dropped, screened=True).usable_order()
        groups, sizes = groups[partition.sizes > 0], partition.sizes[partition.sizes > 0]
        if len(groups):
            x = x if order is None else x.take(order, axis=1)
            sample, bandwidth = self.sample.of_groups(self.slot[groups]), self.bandwidth[groups].T
            values = smooth.predict(self.method, sample, bandwidth, x, sizes.astype(np.int64))
            values = values * self.scale[groups].repeat(sizes) + self.mean[groups].repeat(sizes)
            predictions[slice(None) if order is None else order] = values
        return predictions

    def is_sound(self) -> bool:
        sizes = self.sample.sizes
        whole = (sizes > 0).all() and sizes.sum() == len(self.sample.y)
        return super().is_sound() and bool(whole and (self.slot < len(sizes)).all())

    def mean_squares(self) -> Array:
        """`(2, G)`: the weighted mean squares of the residuals and the leave-one-out errors."""
        squares, fitted = np.full((2, len(self.slot)), np.nan), np.flatnonzero(self.slot >= 0)

        def task(part: Sample, groups: Array) -> Array:
            return smooth.mean_squares(self.method, part, self.bandwidth[fitted[groups]].T)

        if len(fitted):
            squares[:, fitted] = smooth.per_bundle(self.sample.of_groups(self.slot[fitted]), task)
        return squares * self.scale**2  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel(LocalModel):
    name = "kernel"

    bandwidth: tuple[float | str, ...] | None = option(_widths, default=None)
    degree: int = option(whole, 0, 2, default=1)
    kernel: str = option(choice, KERNELS, default="gaussian")

    def check(self, layout: Layout) -> None:
        super().check(layout)
        design = layout.design
        if labels := design.label_inputs():
            raise TypeError(
                f"{labels[0]} is categorical, and a kernel needs distances; to fit each level "
                "by itself, move it to `by=`"
            )
        if len(design.terms) > MAX_FEATURES:
            raise ValueError(
                f"a kernel fit takes at most {MAX_FEATURES} terms, and `features` has "
                f"{len(design.terms)}; for more, use `tree`, or `ridge` on `regr.spline` terms"
            )
        if self.bandwidth is None:
            return
        if len(self.bandwidth) not in (1, len(design.terms)):
            raise ValueError(
                f"`bandwidth` has {len(self.bandwidth)} values, and `features` has "
                f"{len(design.terms)} terms; give one value, or one for each"
            )
        parts = [part for part in design.parts for _ in part.terms]
        widths = self.bandwidth * len(parts)
        for term, part, width in zip(design.terms, parts, widths, strict=False):
            is_time = part.is_input and part.inputs[0].dtype.is_temporal()
            if isinstance(width, str) and not is_time:
                raise TypeError(
                    f"`bandwidth` is a duration, but {term!r} is not temporal; give a number"
                )

    def fit(self, training: Training) -> Solution:
        status, rows = usable_rows(training)
        count, fitted = rows.partition.n_groups, np.flatnonzero(rows.partition.sizes)
        x, sizes = _points(rows), rows.partition.sizes[fitted].astype(np.int64)
        method = Method(self.kernel, self.degree, len(x))
        slot, mean, scale = np.full(count, -1), np.zeros(count), np.zeros(count)
        sample, mean[fitted], scale[fitted] = Sample.of(x, rows.target, rows.weights, sizes)
        slot[fitted], bandwidth = np.arange(len(fitted)), np.ones((count, len(x)))
        if self.bandwidth:
            bandwidth[:] = [
                duration("", width) / UNITS_PER_DAY["ns"] if isinstance(width, str) else width
                for width in self.bandwidth
            ]
        elif len(fitted) and rows.n_terms:
            bandwidth[fitted] = smooth.per_bundle(
                sample, lambda part, _: choose_bandwidth(method, part)
            ).T
        counts = training.summary.counts
        return KernelSolution(status, counts, {}, method, sample, slot, bandwidth, mean, scale)

    def metrics_schema(self, layout: Layout) -> Schema:
        return floats("r2", "rmse", "loo_rmse", *_width_names(layout))

    def metrics(self, fit: TargetFit) -> Mapping[str, Array]:
        assert isinstance(fit.solution, KernelSolution)
        residual, left_out = fit.solution.mean_squares()
        return {
            **fit_metrics(fit, residual * fit.summary.weight),
            "loo_rmse": np.sqrt(left_out),
            **dict(zip(_width_names(fit.layout), fit.solution.bandwidth.T, strict=False)),
        }

    def n_parameters(self, fit: TargetFit) -> Array:
        # Leaving a row out divides its residual by one less its leverage.
        metrics = self.metrics(fit)
        return fit.solution.counts.used * (1 - metrics["rmse"] / metrics["loo_rmse"])

    def state(self, layout: Layout) -> State:
        method = Method(self.kernel, self.degree, count := max(len(layout.design.terms), 1))
        return State((), KernelSolution, known={"method": method, "d": count})


def _width_names(layout: Layout) -> list[str]:
    terms = layout.design.terms
    return ["bandwidth"] if len(terms) == 1 else [f"bandwidth_{term}" for term in terms]


def _points(rows: Rows) -> Array:
    """The terms `(d, n)`. Without any, all rows lie at one point, where the fit is their mean."""
    return np.array(rows.terms()) if rows.n_terms else np.zeros((1, rows.partition.n_rows))
