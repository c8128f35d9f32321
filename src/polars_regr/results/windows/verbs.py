"""The verbs of window fits: their columns, and how to compute them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from typing import TYPE_CHECKING, ClassVar, Generic, TypeAlias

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
from polars_regr.results import group_verbs, row_verbs
from polars_regr.results.fitted import Plan
from polars_regr.results.group_verbs import STATUS_LABELS, Table, assemble, require_verb
from polars_regr.results.inference import TEST_COLUMNS
from polars_regr.results.row_verbs import added_names
from polars_regr.results.score import Errors, Score, fitted_target
from polars_regr.results.verbs import Output
from polars_regr.results.windows.run import Horizon, Outlook, WindowRun
from polars_regr.results.windows.targets import TargetWindows, for_each_target

Length: TypeAlias = int | str | timedelta

_WAYS_OUT = {
    "save": "it holds only its rows, and each verb solves the windows anew; write out a result, "
    "such as `coefficients()`, or fit the last window's rows with `ols`, which can be saved",
    "update": "append the new rows to the frame and fit again, or forecast them with `predict`",
    "plot": "charts need the window fit of a DataFrame; use `.collect().plot` on a lazy one",
    "covariance": "`inference()` has each window's standard errors",
    **dict.fromkeys(["over", "alias"], "first choose a result, as in `.residuals().over(...)`"),
}


class WindowVerb:
    """Columns with a value for each row, from the window that ended `horizon` before it."""

    horizon: Horizon = 0

    def schema(self, plan: Plan, taken: Collection[str] = ()) -> dict[str, pl.DataType]:
        raise NotImplementedError

    def compute(self, windows: TargetWindows) -> list[pl.Series]:
        raise NotImplementedError

    def evaluate(self, run: WindowRun, outlook: Outlook) -> tuple[list[pl.Series], str | None]:
        """The columns for all targets, and what to warn of."""
        parts, trouble = for_each_target(run, outlook, self.compute)
        columns = zip(self.schema(run.plan), chain(*parts), strict=True)
        return [column.alias(name) for name, column in columns], trouble


class Summary(WindowVerb):
    """One struct, which describes each row's own window."""

    name: ClassVar[str]

    def dtype(self, plan: Plan) -> pl.Struct:
        raise NotImplementedError

    def schema(self, plan: Plan, taken: Collection[str] = ()) -> dict[str, pl.DataType]:
        require_verb(plan.model, self.name)
        names = added_names(plan, [self.name], taken, "rename or drop it first")
        return dict.fromkeys(names, self.dtype(plan))


class Coefficients(Summary):
    name = "coefficients"

    def dtype(self, plan: Plan) -> pl.Struct:
        return _by_term(plan)

    def compute(self, windows: TargetWindows) -> list[pl.Series]:
        dtype = _by_term(windows.run.plan)
        columns = windows.solve(Wanted(), len(dtype.fields), lambda _, e: list(e.coefficients.T))
        return [_struct(dtype, list(columns))]


class Metrics(Summary):
    name = "metrics"

    def dtype(self, plan: Plan) -> pl.Struct:
        return pl.Struct(dict(group_verbs.Metrics().own_schema(plan)))

    def compute(self, windows: TargetWindows) -> list[pl.Series]:
        run, outlook = windows.run, windows.outlook
        names, evidence = run.model.metrics_schema(), Evidence.of(windows.track, windows.windows)

        def read(span: Index, estimates: Estimates) -> list[Array]:
            fit = estimates.goodness
            assert fit is not None
            own = evidence.at(span)
            figures = own.measures(fit)
            figures |= {"rank": fit.rank + 0.0, "n_effective": own.count + 0.0}
            return [figures[name] for name in names]

        measures = windows.solve(Wanted(goodness=True), len(names), read)
        n_obs = windows.windows.stop - windows.windows.start + windows.n_infinite
        counts = map(outlook.in_row_order, (n_obs, outlook.stop - outlook.start - n_obs))
        status = STATUS_LABELS.gather(outlook.in_row_order(windows.status))
        return [_struct(self.dtype(run.plan), [status, *counts, *measures])]


@dataclass(frozen=True)
class Inference(Summary):
    name = "inference"

    level: float

    def dtype(self, plan: Plan) -> pl.Struct:
        return pl.Struct(dict.fromkeys(TEST_COLUMNS, _by_term(plan)))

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
        columns = windows.solve(wanted, len(TEST_COLUMNS) * len(terms.fields), read)
        parts = [_struct(terms, list(part)) for part in np.split(columns, len(TEST_COLUMNS))]
        return [_struct(self.dtype(plan), parts)]


@dataclass(frozen=True)
class Forecast(WindowVerb):
    """An `ordinary` fit's verb, given its `name=` or `prefix=`, from earlier windows."""

    ordinary: ClassVar[type[row_verbs.Predict | row_verbs.Residuals | row_verbs.Augment]]

    naming: str
    horizon: Horizon

    def schema(self, plan: Plan, taken: Collection[str] = ()) -> dict[str, pl.DataType]:
        if isinstance(self.horizon, Duration):
            self.horizon.check(plan.layout.labels.get("order_by"))
        return floats(*self.ordinary(self.naming).names(plan, taken))

    def compute(self, windows: TargetWindows) -> list[pl.Series]:
        predictions = windows.predictions()
        columns = [] if isinstance(self, Residuals) else [predictions]
        if not isinstance(self, Predict):
            residuals = windows.outlook.batch.floats(windows.target) - predictions
            residuals[np.isinf(residuals)] = np.nan
            columns.append(residuals)
        return [to_series("", column, pl.Float64()) for column in columns]


class Predict(Forecast):
    ordinary = row_verbs.Predict


class Residuals(Forecast):
    ordinary = row_verbs.Residuals


class Augment(Forecast):
    ordinary = row_verbs.Augment


class WindowVerbs(Generic[Output]):
    """The verbs that describe each row's own window, shared by the three interfaces."""

    def _summary(self, verb: Summary) -> Output:
        raise NotImplementedError

    def coefficients(self) -> Output:
        """A struct for each row: `intercept`, then a field per term. Null where not identified."""
        return self._summary(Coefficients())

    def metrics(self) -> Output:
        """A struct for each row: its window's `status`, row counts, and measures of fit."""
        return self._summary(Metrics())

    def inference(self, level: float = 0.95) -> Output:
        """A struct for each row of `estimate`, `std_error` and the tests, each a struct by term."""
        return self._summary(Inference(number("level", level, 0, 1, open_=True)))

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            verbs = "coefficients, metrics, inference, predict, residuals, augment and score"
            way_out = _WAYS_OUT.get(name, f"its verbs are {verbs}")
            raise AttributeError(f"a window fit has no {name!r}: {way_out}", name=name, obj=self)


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
        if outlook.batch is run.batch:
            target = fitted_target(run.batch, run.layout, windows.target)
        return Errors.of(partition, target, windows.predictions()).table()

    tables, trouble = for_each_target(run, outlook, table)
    return *assemble(run.plan, keys, Score().schema(run.plan, by), tables), trouble


def _by_term(plan: Plan) -> pl.Struct:
    return pl.Struct(floats(*plan.layout.design.coefficient_names))


def _struct(dtype: pl.Struct, columns: Sequence[Array | pl.Series]) -> pl.Series:
    fields = zip(dtype.fields, columns, strict=True)
    return to_frame([to_series(f.name, c, f.dtype) for f, c in fields]).to_struct()  # type: ignore[arg-type]
