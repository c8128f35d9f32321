"""The verbs of window fits: their columns, and how to compute them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from typing import ClassVar, Generic, TypeAlias

import numpy as np
import polars as pl

from polars_regr.arguments import number, whole
from polars_regr.columns.inputs import Input
from polars_regr.columns.numbers import to_frame, to_series
from polars_regr.columns.times import Duration
from polars_regr.core.arrays import Array, Index
from polars_regr.core.statistics.student import coefficient_tests
from polars_regr.core.windows.problem import Estimates, Wanted
from polars_regr.core.windows.statistics import Evidence
from polars_regr.engine.batch import Batch
from polars_regr.models.base import floats
from polars_regr.results.fitted import Plan
from polars_regr.results.group_verbs import STATUS_LABELS, Table, assemble, require_verb
from polars_regr.results.score import Errors, Score
from polars_regr.results.verbs import Output
from polars_regr.results.windows.run import Horizon, Outlook, TargetWindows, WindowRun

Length: TypeAlias = int | str | timedelta

_TESTS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")


class WindowVerb:
    """Columns with a value for each row."""

    name: ClassVar[str]
    way_out: ClassVar[str] = "rename or drop it first"

    horizon: Horizon

    def own_schema(self, plan: Plan) -> dict[str, pl.DataType]:
        raise NotImplementedError

    def compute(self, windows: TargetWindows) -> list[pl.Series]:
        raise NotImplementedError

    def schema(self, plan: Plan, taken: Collection[str] = ()) -> dict[str, pl.DataType]:
        require_verb(plan.model, self.name)
        if isinstance(self.horizon, Duration):
            self.horizon.check(plan.layout.labels.get("order_by"))
        schema = self.own_schema(plan)
        if plan.layout.several_targets:
            targets = plan.layout.targets
            schema = {f"{name}_{t.name}": dtype for t in targets for name, dtype in schema.items()}
        for name in schema:
            if name in taken:
                raise ValueError(f"the data already has a column {name!r}; {self.way_out}")
        return schema

    def evaluate(self, run: WindowRun, outlook: Outlook) -> tuple[list[pl.Series], str | None]:
        """The columns for all targets, and what to warn of."""
        parts, trouble = run.for_each_target(outlook, self.compute)
        columns = zip(self.schema(run.plan), chain(*parts), strict=True)
        return [column.alias(name) for name, column in columns], trouble


class Coefficients(WindowVerb):
    name = "coefficients"
    horizon = 0

    def own_schema(self, plan: Plan) -> dict[str, pl.DataType]:
        return {self.name: _by_term(plan)}

    def compute(self, windows: TargetWindows) -> list[pl.Series]:
        dtype = _by_term(windows.run.plan)
        columns = windows.solve(Wanted(), len(dtype.fields), lambda _, e: list(e.coefficients.T))
        return [_struct(dtype, list(columns))]


class Metrics(WindowVerb):
    name = "metrics"
    horizon = 0

    def own_schema(self, plan: Plan) -> dict[str, pl.DataType]:
        common = {"status": pl.String(), "n_obs": pl.Int64(), "n_dropped": pl.Int64()}
        return {self.name: pl.Struct({**common, **plan.model.metrics_schema()})}

    def compute(self, windows: TargetWindows) -> list[pl.Series]:
        run, outlook = windows.run, windows.outlook
        names, evidence = run.model.metrics_schema(), Evidence.of(windows.track, windows.windows)

        def read(span: Index, estimates: Estimates) -> list[Array]:
            fit = estimates.goodness
            assert fit is not None
            own = evidence.at(span)
            figures = own.measures(fit, intercept=run.layout.design.intercept)
            figures |= {"rank": fit.rank + 0.0, "n_effective": own.count + 0.0}
            return [figures[name] for name in names]

        measures = windows.solve(Wanted(goodness=True), len(names), read)
        n_obs = windows.windows.stop - windows.windows.start + windows.n_infinite
        counts = map(outlook.in_row_order, (n_obs, outlook.stop - outlook.start - n_obs))
        status = STATUS_LABELS.gather(outlook.in_row_order(windows.status))
        return [_struct(self.own_schema(run.plan)[self.name], [status, *counts, *measures])]


@dataclass(frozen=True)
class Inference(WindowVerb):
    name = "inference"
    horizon = 0

    level: float

    def own_schema(self, plan: Plan) -> dict[str, pl.DataType]:
        return {self.name: pl.Struct(dict.fromkeys(_TESTS, _by_term(plan)))}

    def compute(self, windows: TargetWindows) -> list[pl.Series]:
        plan, evidence = windows.run.plan, Evidence.of(windows.track, windows.windows)

        def read(span: Index, estimates: Estimates) -> list[Array]:
            assert estimates.goodness is not None and estimates.variances is not None
            dof = evidence.at(span).residual_dof(estimates.goodness)
            errors = np.sqrt(estimates.variances * (estimates.goodness.rss / dof)[:, None])
            tests = coefficient_tests(estimates.coefficients, errors, dof, self.level)
            return [term for table in (estimates.coefficients, errors, *tests) for term in table.T]

        terms = _by_term(plan)
        wanted = Wanted(goodness=True, variances=True)
        columns = windows.solve(wanted, len(_TESTS) * len(terms.fields), read)
        parts = [_struct(terms, list(part)) for part in np.split(columns, len(_TESTS))]
        return [_struct(self.own_schema(plan)[self.name], parts)]


@dataclass(frozen=True)
class Predict(WindowVerb):
    name = "predict"
    way_out = "choose another `name=`"

    output: str
    horizon: Horizon

    def own_schema(self, plan: Plan) -> dict[str, pl.DataType]:
        return floats(self.output)

    def compute(self, windows: TargetWindows) -> list[pl.Series]:
        return [to_series("", windows.predictions(), pl.Float64())]


@dataclass(frozen=True)
class Residuals(Predict):
    name = "residuals"

    def compute(self, windows: TargetWindows) -> list[pl.Series]:
        return [_residuals(windows, windows.predictions())]


@dataclass(frozen=True)
class Augment(WindowVerb):
    name = "augment"
    way_out = "choose another `prefix=`"

    prefix: str
    horizon: Horizon

    def own_schema(self, plan: Plan) -> dict[str, pl.DataType]:
        return floats(self.prefix + "prediction", self.prefix + "residual")

    def compute(self, windows: TargetWindows) -> list[pl.Series]:
        predictions = windows.predictions()
        return [to_series("", predictions, pl.Float64()), _residuals(windows, predictions)]


class WindowVerbs(Generic[Output]):
    """The verbs that describe each row's own window, shared by the three interfaces."""

    def _per_row(self, verb: WindowVerb) -> Output:
        raise NotImplementedError

    def coefficients(self) -> Output:
        """A struct for each row: `intercept`, then a field per term. Null where not identified."""
        return self._per_row(Coefficients())

    def metrics(self) -> Output:
        """A struct for each row: its window's `status`, row counts, and measures of fit."""
        return self._per_row(Metrics())

    def inference(self, level: float = 0.95) -> Output:
        """A struct for each row of `estimate`, `std_error` and the tests, each a struct by term."""
        return self._per_row(Inference(number("level", level, 0, 1, open_=True)))


def horizon_of(horizon: Length) -> Horizon:
    if not isinstance(horizon, str | timedelta):
        return whole("horizon", horizon, 0)
    length = Duration.of("horizon", horizon, zero=True)
    return length if length.length else 0


def scores(
    run: WindowRun, outlook: Outlook, grouped: Batch, by: Sequence[Input]
) -> tuple[pl.DataFrame, Array | None, str | None]:
    """The forecasts' errors in the groups of `grouped`, each group's rows, and what to warn of."""
    keys, partition = grouped.grouping

    def table(windows: TargetWindows) -> Table:
        target = outlook.batch.floats(windows.target)
        return Errors.of(partition, target, windows.predictions()).table()

    tables, trouble = run.for_each_target(outlook, table)
    return *assemble(run.plan, keys, Score().schema(run.plan, by), tables), trouble


def _residuals(windows: TargetWindows, predictions: Array) -> pl.Series:
    residuals = windows.outlook.batch.floats(windows.target) - predictions
    residuals[np.isinf(residuals)] = np.nan
    return to_series("", residuals, pl.Float64())


def _by_term(plan: Plan) -> pl.Struct:
    return pl.Struct(floats(*plan.layout.design.coefficient_names))


def _struct(dtype: pl.DataType, columns: Sequence[Array | pl.Series]) -> pl.Series:
    assert isinstance(dtype, pl.Struct)
    fields = zip(dtype.fields, columns, strict=True)
    return to_frame([to_series(f.name, c, f.dtype) for f, c in fields]).to_struct()  # type: ignore[arg-type]
