"""The verbs that describe each row's own window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Schema
from polars_regr.frame.numbers import to_frame, to_series
from polars_regr.inference.student import Tests, critical_value
from polars_regr.linalg.arrays import Array, Index
from polars_regr.models.model import Model, floats
from polars_regr.passes.batch import Batch
from polars_regr.results.fitted import Misses, Plan
from polars_regr.results.group_verbs import STATUS_LABELS, Metrics, finite
from polars_regr.results.inference_verbs import Interval, PredictInterval, predict_verb
from polars_regr.results.row_verbs import RowVerb
from polars_regr.results.window_fit import Bounds, WindowRun
from polars_regr.results.window_targets import MovingFit, TargetWindows
from polars_regr.solvers.rolling.effective import EffectiveRows
from polars_regr.solvers.rolling.problem import Estimates, Wanted


class WindowVerb(RowVerb):
    """One struct, which describes each row's own window."""

    way_out = "rename or drop it first"

    @classmethod
    def applies(cls, model: Model) -> bool:
        return model.moving

    def dtype(self, plan: Plan) -> pl.Struct:
        raise NotImplementedError

    def of_windows(self, windows: TargetWindows) -> pl.Series:
        raise NotImplementedError

    def own_schema(self, plan: Plan) -> Schema:
        return {self.name: self.dtype(plan)}

    def columns(self, fitted: MovingFit, batch: Batch, misses: Misses) -> Iterator[pl.Series]:
        return iter(fitted.each_target(fitted.run.bounds(), self.of_windows))

    def at(self, run: WindowRun, bounds: Bounds) -> list[pl.Series]:
        """The structs of some windows, for display."""
        return MovingFit(run, warn=lambda _: None).each_target(bounds, self.of_windows)


@dataclass(frozen=True)
class WindowCoefficients(WindowVerb):
    name = "coefficients"

    prefix: str = ""

    def dtype(self, plan: Plan) -> pl.Struct:
        return _by_term(plan, self.prefix)

    def of_windows(self, windows: TargetWindows) -> pl.Series:
        dtype = self.dtype(windows.run.plan)
        columns = windows.solve(Wanted(), len(dtype.fields), lambda _, e: list(e.coefficients.T))
        return _struct(dtype, list(columns))


class WindowMetrics(WindowVerb):
    name = "metrics"

    def dtype(self, plan: Plan) -> pl.Struct:
        return pl.Struct(dict(Metrics().own_schema(plan)))

    def of_windows(self, windows: TargetWindows) -> pl.Series:
        run, bounds = windows.run, windows.bounds
        names = run.model.metrics_schema(run.layout)
        effective = EffectiveRows.of(windows.track, windows.windows)

        def read(span: Index, estimates: Estimates) -> list[Array]:
            fit = estimates.goodness
            assert fit is not None
            own = effective.at(span)
            figures = own.measures(fit)
            figures |= {"rank": fit.rank + 0.0, "n_effective": own.count + 0.0}
            return [figures[name] for name in names]

        measures = windows.solve(Wanted(goodness=True), len(names), read)
        n_obs = windows.windows.stop - windows.windows.start + windows.n_infinite
        counts = map(bounds.in_row_order, (n_obs, bounds.stop - bounds.start - n_obs))
        status = STATUS_LABELS.gather(bounds.in_row_order(windows.status))
        return _struct(self.dtype(run.plan), [status, *counts, *measures])


@dataclass(frozen=True)
class WindowInference(WindowVerb):
    name = "inference"

    level: float

    @classmethod
    def applies(cls, model: Model) -> bool:
        return model.moving and model.has_inference

    def dtype(self, plan: Plan) -> pl.Struct:
        return pl.Struct(dict.fromkeys(Tests._fields, _by_term(plan)))

    def of_windows(self, windows: TargetWindows) -> pl.Series:
        plan, effective = windows.run.plan, EffectiveRows.of(windows.track, windows.windows)

        def read(span: Index, estimates: Estimates) -> list[Array]:
            assert estimates.goodness is not None and estimates.variances is not None
            dof = effective.at(span).residual_dof(estimates.goodness)
            errors = np.sqrt(estimates.variances * (estimates.goodness.rss / dof)[:, None])
            tests = Tests.of(estimates.coefficients, errors, dof, self.level)
            return [term for table in tests for term in table.T]

        terms = _by_term(plan)
        wanted = Wanted(goodness=True, variances=True)
        columns = windows.solve(wanted, len(Tests._fields) * len(terms.fields), read)
        parts = [_struct(terms, list(part)) for part in np.split(columns, len(Tests._fields))]
        return _struct(self.dtype(plan), parts)


@dataclass(frozen=True)
class ForecastInterval(PredictInterval):
    def check(self, model: Model) -> None:
        if not model.has_inference:
            raise TypeError(
                f"`interval` does not apply to this {model.name} fit, whose `alpha` leaves it no "
                "standard errors"
            )

    def columns(self, fitted: MovingFit, batch: Batch, misses: Misses) -> Iterator[Array]:
        source, weights = fitted.plan.layout.weights, np.ones(1)
        if self.kind == "prediction" and source is not None:
            weights = batch.weights(source).cast(pl.Float64).to_numpy()
        for found in fitted.each_target(fitted.bounds(batch, misses), self._of_windows):
            values, variances, noise, critical = found
            variances += noise / weights if self.kind == "prediction" else 0
            margin = finite(critical * np.sqrt(variances))
            yield from (values, values - margin, values + margin)

    def _of_windows(self, windows: TargetWindows) -> Array:
        effective = EffectiveRows.of(windows.track, windows.windows)

        def read(span: Index, estimates: Estimates) -> list[Array]:
            fit, own = estimates.goodness, effective.at(span)
            assert fit and estimates.predictions is not None and estimates.leverages is not None
            noise = fit.rss / (dof := own.residual_dof(fit))
            spreads = [noise * estimates.leverages, noise * own.scale]
            return [estimates.predictions, *spreads, critical_value(dof, self.level)]

        return windows.at_rows(Wanted(goodness=True, leverages=True), 4, read)


def forecast_verb(name: str, interval: Interval | None, level: float) -> RowVerb:
    verb = predict_verb(name, interval, level)
    return ForecastInterval(**vars(verb)) if isinstance(verb, PredictInterval) else verb


def _by_term(plan: Plan, prefix: str = "") -> pl.Struct:
    return pl.Struct(floats(*(prefix + name for name in plan.layout.design.coefficient_names)))


def _struct(dtype: pl.Struct, columns: Sequence[Array | pl.Series]) -> pl.Series:
    fields = zip(dtype.fields, columns, strict=True)
    return to_frame([to_series(f.name, c, f.dtype) for f, c in fields]).to_struct()  # type: ignore[arg-type]
