"""The fits of DataFrames and LazyFrames."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import polars as pl

from polars_regr.api.frame_verbs import FrameVerbs
from polars_regr.arguments import Data, polars_frame
from polars_regr.design.fingerprints import require_expressions
from polars_regr.frame.inputs import Input
from polars_regr.passes.partitioned import across_rows, refuse_parts
from polars_regr.passes.source import ScanSource, Source
from polars_regr.passes.streaming import Deferred, Frames, scan
from polars_regr.report.plots.accessors import Plots
from polars_regr.report.printing import as_html, as_text, headline
from polars_regr.results import merging
from polars_regr.results.export import ToExpr
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.group_verbs import GroupVerb
from polars_regr.results.problems import report
from polars_regr.saving import file

# What users of other libraries try first.
_FOREIGN = {"summary": "print(fit)", "resid": "residuals()", "fittedvalues": "predict()"}
_FOREIGN |= dict.fromkeys(["params", "coef", "coef_", "intercept_"], "coefficients()")
_FOREIGN |= dict.fromkeys(["bse", "pvalues", "conf_int"], "inference()")
_FOREIGN |= dict.fromkeys(["r2", "rsquared", "aic", "bic"], "metrics()")
_FOREIGN |= {"predict_proba": "predict()", "partial_fit": "update()"}


def fit_and_report(plan: Plan, source: Source) -> Fitted:
    fitted = plan.fit(source)
    report(fitted)
    return fitted


def _fit_scan(plan: Plan, data: pl.LazyFrame, checked: bool) -> Fitted:
    source = ScanSource.of(data, plan.layout, checked=checked)
    return replace(fit_and_report(plan, source), same_rows=source.same_rows)


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"`path` must be a string or a Path, not {type(path).__name__}")
    if isinstance(path, str) and "://" in path:
        raise ValueError(f"`path` must be a local file, not {path!r}; copy the file there or back")
    return Path(path).expanduser()


class Fit(FrameVerbs[pl.DataFrame]):
    """A fitted model. Its verbs return DataFrames, or LazyFrames for lazy `data`."""

    def __init__(self, fitted: Fitted, data: Data | None, closed: str | None = None) -> None:
        self._result, self._plan, self._data = fitted, fitted.plan, data
        self._saved_as_closed = closed

    def _fitted(self) -> Fitted:
        return self._result

    def _per_group(self, verb: GroupVerb) -> pl.DataFrame:
        return verb.frame(self._result)

    @property
    def plot(self) -> Plots:
        """Altair charts: `fit`, `residuals`, `qq`, `coefficients`, `path` and `history`."""
        return Plots(self._result, self._checked)

    def to_expr(self) -> pl.Expr:
        """The prediction as a native Polars expression, which runs without this package."""
        return ToExpr().of(self._result)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one Parquet file, for `regr.load`. A failure leaves any old file whole."""
        file.write(self._result, self._closed(), as_path(path))

    def update(self, more_rows: Data) -> "Fit":
        """A new fit, of the fitted rows and these. Groups keep the bases that they learned."""
        merging.require_summary_only(self._plan.model, "`update`")
        self._require_open("`update`")
        more_rows = polars_frame("more_rows", more_rows)
        fitted = merging.updated(self._result, self._checked(more_rows, self._plan.layout.inputs))
        report(fitted)
        return Fit(fitted, None)

    def _closed(self) -> str | None:
        """Why more rows cannot be taken in. Only the data's schema tells, so a file records it."""
        if self._data is None:
            return self._saved_as_closed
        return across_rows(self._plan.layout, self._data.collect_schema())

    def _require_open(self, what: str) -> None:
        refuse_parts(self._closed(), what)

    def _checked(self, data: Data | None, inputs: Sequence[Input]) -> Data:
        require_expressions(self._plan.layout, inputs)
        return super()._checked(data, inputs)

    def __repr__(self) -> str:
        return as_text(self._result)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            way_out = f"; use `{_FOREIGN[name]}`" if name in _FOREIGN else ""
            way_out += "; it was fitted when it was made" * (name == "fit")
            raise AttributeError(f"a Fit has no {name!r}{way_out}", name=name, obj=self)

    def _repr_html_(self) -> str:
        return as_html(self._result)


class LazyFit(FrameVerbs[pl.LazyFrame]):
    """A model that is fitted when a result is collected. Its verbs return LazyFrames."""

    _deferred: Deferred[Fitted]
    _data: pl.LazyFrame
    _lazy = True

    def __init__(self, plan: Plan, data: pl.LazyFrame) -> None:
        self._plan, self._data = plan, data
        self._deferred = Deferred(partial(_fit_scan, plan, data, True), data)
        # A checksum adds a sixth to a pass, and a single pass has nothing to compare it with.
        self._of_one_pass = Deferred(partial(_fit_scan, plan, data, False), data)

    def collect(self) -> Fit:
        """Fit now. The rows are not kept: verbs that need them read the frame again."""
        fitted, layout = self._fitted(), self._plan.layout
        rows = layout.select(self._data, layout.inputs)
        return Fit(fitted.reading(ScanSource(rows, layout.by, fitted.same_rows)), self._data)

    @property
    def plot(self) -> NoReturn:
        raise AttributeError("a lazy fit has nothing to plot yet; use `.collect().plot`")

    def save(self, path: object) -> NoReturn:
        raise TypeError("a lazy fit has nothing to save yet; use `.collect().save(path)`")

    def to_expr(self) -> NoReturn:
        raise TypeError("a lazy fit has no coefficients to write yet; use `.collect().to_expr()`")

    def _fitted(self) -> Fitted:
        return self._deferred.get()

    def _per_group(self, verb: GroupVerb) -> pl.LazyFrame:
        plan = self._plan
        rereads = verb.reads_rows or plan.layout.design.learns or not plan.model.needs_only_summary
        fit = self._deferred if rereads else self._of_one_pass

        def produce(columns: list[str] | None) -> Frames:
            yield verb.frame(fit.get())

        return scan(produce, verb.schema(plan, plan.layout.by), [self._data], fit)

    def __repr__(self) -> str:
        return f"LazyFit: {headline(self._plan)}; `.collect()` fits it"
