"""Kernel regression: a weighted polynomial fit around each point."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from polars_regr.columns.inputs import Schema
from polars_regr.core.arrays import Array
from polars_regr.core.rows import Rows
from polars_regr.core.solution import Solution
from polars_regr.core.solvers.kernel import smooth
from polars_regr.core.solvers.kernel.bandwidth import choose_bandwidth
from polars_regr.core.solvers.kernel.method import MAX_FEATURES, Method
from polars_regr.core.solvers.kernel.sample import Sample
from polars_regr.engine.layout import Layout
from polars_regr.engine.training import Training
from polars_regr.features.basis import Number
from polars_regr.models.base import floats
from polars_regr.models.local import LocalModel, fit_metrics, usable_rows


@dataclass(frozen=True)
class Bandwidth:
    """A width in a feature's units. A duration counts in days."""

    value: float
    is_duration: bool


@dataclass(frozen=True)
class KernelSolution(Solution):
    """`slot` is each group's position in `sample`, or -1. `bandwidth` is `(G, d)`.

    The sample's target is in `scale`s from the `mean`.
    """

    method: Method
    sample: Sample
    slot: Array
    bandwidth: Array
    mean: Array
    scale: Array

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

    bandwidth: tuple[Bandwidth, ...] | None
    degree: int
    kernel: str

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
        for term, part, width in zip(
            design.terms, parts, self.bandwidth * len(parts), strict=False
        ):
            if width.is_duration and not (
                isinstance(part, Number) and part.source.dtype.is_temporal()
            ):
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
            bandwidth[:] = [width.value for width in self.bandwidth]
        elif len(fitted) and rows.n_terms:
            bandwidth[fitted] = smooth.per_bundle(
                sample, lambda part, _: choose_bandwidth(method, part)
            ).T
        counts = training.factor.counts
        return KernelSolution(status, counts, {}, method, sample, slot, bandwidth, mean, scale)

    def metrics_schema(self) -> Schema:
        return floats("r2", "rmse", "loo_rmse")

    def term_metrics_schema(self, layout: Layout) -> Schema:
        terms = layout.design.terms
        return floats(*(["bandwidth"] if len(terms) == 1 else (f"bandwidth_{t}" for t in terms)))

    def metrics(self, training: Training, solution: Solution) -> Mapping[str, Array]:
        assert isinstance(solution, KernelSolution)
        residual, left_out = solution.mean_squares()
        names = self.term_metrics_schema(training.lens.layout)
        return {
            **fit_metrics(training, residual * training.factor.weight),
            "loo_rmse": np.sqrt(left_out),
            **dict(zip(names, solution.bandwidth.T, strict=False)),
        }


def _points(rows: Rows) -> Array:
    """The terms `(d, n)`. Without any, all rows lie at one point, where the fit is their mean."""
    return np.array(rows.terms()) if rows.n_terms else np.zeros((1, rows.partition.n_rows))
