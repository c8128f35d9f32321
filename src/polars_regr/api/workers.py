"""Models of rows that are spread over an executor's workers."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import polars as pl

from polars_regr.api.fit import Fit, fit_and_report
from polars_regr.api.namespaces import Models, layout_in
from polars_regr.design.layout import Request
from polars_regr.models.model import Model
from polars_regr.passes.partitioned import (
    PartitionedSource,
    Rehearsal,
    across_rows,
    refuse_parts,
)
from polars_regr.results.fitted import Plan

if TYPE_CHECKING:
    from concurrent.futures import Executor


class PartitionedNamespace(Models[Fit]):
    """Models of several LazyFrames, as of their concatenation. Each is fitted at once."""

    def __init__(self, frames: list[pl.LazyFrame], executor: "Executor") -> None:
        self._frames, self._executor = frames, executor

    def _open(self, model: Model, request: Request) -> Fit:
        plan = Plan(model, layout_in(self._frames[0], request))
        schema = self._frames[0].collect_schema()
        refuse_parts(across_rows(plan.layout, schema), "`regr.partitioned`")
        with suppress(ValueError):  # options may not suit the levels of no rows
            fit = plan.fit(Rehearsal(schema, plan.layout, model.name)).targets[0]
            _ = fit.completed
        source = PartitionedSource(self._frames, self._executor, plan.layout, model.name)
        return Fit(fit_and_report(plan, source).reading(source), None)


def partitioned(lazy_frames: Iterable[pl.LazyFrame], executor: "Executor") -> PartitionedNamespace:
    """Fit the rows of many frames, each read by one of the executor's workers.

    Args:
        lazy_frames: Typically a scan of each file, by a path that the workers can read.
        executor: Any `concurrent.futures.Executor`, such as Dask's `client.get_executor()`.
    """
    from concurrent.futures import Executor

    if isinstance(lazy_frames, pl.LazyFrame | pl.DataFrame | str):
        raise TypeError("`lazy_frames` must be a list of LazyFrames, such as a scan of each file")
    if not (frames := list(lazy_frames)):
        raise ValueError("`lazy_frames` is empty; give at least one LazyFrame")
    for position, frame in enumerate(frames):
        if not isinstance(frame, pl.LazyFrame):
            raise TypeError(
                f"`lazy_frames[{position}]` is a {type(frame).__name__}, not a LazyFrame; "
                "use `pl.scan_parquet(path)` or `.lazy()`"
            )
    if not isinstance(executor, Executor):
        raise TypeError(
            f"`executor` must be a `concurrent.futures.Executor`, not {type(executor).__name__}; "
            "for Dask, pass `client.get_executor()`"
        )
    context = getattr(executor, "_mp_context", None)
    if context is not None and context.get_start_method() == "fork":
        raise ValueError(
            "`executor` forks its workers, and Polars hangs in a forked process; create it with "
            '`mp_context=multiprocessing.get_context("spawn")`'
        )
    return PartitionedNamespace(frames, executor)
