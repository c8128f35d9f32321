"""The fits of DataFrames and LazyFrames."""

from collections.abc import Iterator

import polars as pl

from polars_regr.engine.source import ScanSource, Source
from polars_regr.engine.streaming import Deferred, scan
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.frame_verbs import Data, FrameVerbs
from polars_regr.results.group_verbs import GroupVerb
from polars_regr.results.printing import as_text, headline
from polars_regr.results.trouble import report


def fit_and_report(plan: Plan, source: Source) -> Fitted:
    fitted = plan.fit(source)
    report(fitted)
    return fitted


class Fit(FrameVerbs[pl.DataFrame]):
    """A fitted model. Its verbs return DataFrames, or LazyFrames for lazy `data`."""

    def __init__(self, fitted: Fitted, data: Data | None) -> None:
        self._result, self._plan, self._data = fitted, fitted.plan, data

    def _fitted(self) -> Fitted:
        return self._result

    def _per_group(self, verb: GroupVerb) -> pl.DataFrame:
        return verb.frame(self._result)

    def __repr__(self) -> str:
        return as_text(self._result)


class LazyFit(FrameVerbs[pl.LazyFrame]):
    """A model that is fitted when a result is collected. Its verbs return LazyFrames."""

    _deferred: Deferred[Fitted]

    def __init__(self, plan: Plan, data: pl.LazyFrame) -> None:
        self._plan, self._data = plan, data
        self._deferred = Deferred(
            lambda: fit_and_report(plan, ScanSource.of(data, plan.layout)), data
        )

    def collect(self) -> Fit:
        """Fit now. The rows are not kept: verbs that need them read the frame again."""
        return Fit(self._fitted(), self._data)

    def _fitted(self) -> Fitted:
        return self._deferred.get()

    def _per_group(self, verb: GroupVerb) -> pl.LazyFrame:
        def produce(columns: list[str] | None, n_rows: int | None) -> Iterator[pl.DataFrame]:
            yield verb.frame(self._fitted())[:n_rows]

        return scan(produce, verb.schema(self._plan, self._plan.layout.by), self._deferred)

    def __repr__(self) -> str:
        return f"LazyFit: {headline(self._plan)}; `.collect()` fits it"
