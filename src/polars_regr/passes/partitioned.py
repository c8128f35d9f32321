"""Lazy frames that an executor's workers read, so that only summaries travel."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import polars as pl

from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Reader, Schema, is_rowwise
from polars_regr.passes.batch import Batch
from polars_regr.passes.checksum import Checksum
from polars_regr.passes.progress import Progress
from polars_regr.passes.source import MemorySource, ScanSource, Source, same_rows_of
from polars_regr.passes.totals import reduced

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

T = TypeVar("T")

# Results are merged in order, so that the answer repeats exactly. This bounds those that wait.
_MOST_PENDING = 1024


def across_rows(layout: Layout, schema: Schema) -> str | None:
    """An expression that would give other values if the rows came in parts, in words."""
    for source in layout.computed_among(layout.inputs):
        if not is_rowwise(layout.computed[source.column], schema):
            return (
                f"{layout.describe(source)}, which looks across rows; compute the column beforehand"
            )
    return None


def refuse_parts(reason: str | None, what: str) -> None:
    if reason is not None:
        raise ValueError(f"{what} takes the rows in parts, but {reason}")


class NeedsAllRows(TypeError):
    @classmethod
    def of(cls, model: str) -> "NeedsAllRows":
        return cls(
            f"{model} needs all the rows in one place for this, and the workers of "
            "`regr.partitioned` return only summaries; fit `pl.concat(lazy_frames)` instead"
        )


class Rehearsal(Source):
    """No rows, offered as a partitioned source offers them: shows early what would be refused."""

    def __init__(self, schema: Schema, layout: Layout, model: str) -> None:
        self._empty, self._model = MemorySource.of(pl.DataFrame(schema=schema), layout), model

    def map(self, task: Callable[[Batch], T], width: int) -> Iterator[T]:
        return self._empty.map(task, width)

    def whole(self) -> Batch:
        raise NeedsAllRows.of(self._model)


class PartitionedSource(Source):
    """Every pass is one job for each frame. `model` is named when it asks for more."""

    def __init__(
        self, frames: Sequence[pl.LazyFrame], executor: "Executor", layout: Layout, model: str
    ) -> None:
        self._frames, self._executor, self._layout, self._model = frames, executor, layout, model
        self._progress = Progress("frames")
        self._same_rows = [same_rows_of(layout) for _ in frames]

    def map(self, task: Callable[[Batch], T], width: int) -> Iterator[T]:
        return chain.from_iterable(self._run(partial(_mapped, task, width)))

    def stream(self, task: Callable[[Batch], T], width: int, n_groups: int) -> Iterator[T]:
        return chain.from_iterable(self._run(partial(_streamed, task, width, n_groups)))

    def reduce(self, task: Callable[[Batch], T], width: int) -> tuple[pl.DataFrame, T]:
        return reduced(self._run(methodcaller("reduce", task, width)))

    def whole(self) -> Batch:
        raise NeedsAllRows.of(self._model)

    def _run(self, work: Callable[[Source], T]) -> Iterator[T]:
        jobs = (_Job(work, frame, self._layout, i) for i, frame in enumerate(self._frames))
        pending: deque[Future[tuple[T, Checksum | None]]] = deque()
        try:
            with self._progress.of_pass(len(self._frames)) as advance:
                for same_rows in self._same_rows:
                    for job in islice(jobs, _MOST_PENDING - len(pending)):
                        pending.append(self._submit(job))
                    result, seen = _awaited(pending[0], advance)
                    assert seen is not None
                    same_rows.require(seen)
                    pending.popleft()
                    advance(1)
                    yield result
        finally:
            for future in pending:
                future.cancel()

    def _submit(self, job: Callable[[], T]) -> "Future[T]":
        try:
            return self._executor.submit(job)
        except RuntimeError as error:
            error.add_note("This reads the partitions, so keep `executor` open until it is done.")
            raise


def _awaited(future: "Future[T]", advance: Callable[[int], None]) -> T:
    while not future.done():
        try:
            future.exception(timeout=0.2)
        except TimeoutError:
            advance(0)
    return future.result()


@dataclass(frozen=True, eq=False)
class _Job(Generic[T]):
    """Dask reuses the result of an equal job, even if its file has changed; `token` differs."""

    work: Callable[[Source], T]
    frame: pl.LazyFrame
    layout: Layout
    position: int
    token: bytes = field(default_factory=lambda: os.urandom(16))

    def __call__(self) -> tuple[T, Checksum | None]:
        layout = self.layout
        try:
            layout.check(self.frame.collect_schema(), layout.inputs)
            rows = layout.select(self.frame, layout.inputs)
            _require_same_labels(layout, rows.collect_schema())
            same_rows = same_rows_of(layout)
            return self.work(ScanSource(rows, layout.by, same_rows, quiet=True)), same_rows.first
        except Exception as error:
            error.add_note(f"while reading lazy_frames[{self.position}]")
            raise


def _require_same_labels(layout: Layout, schema: Schema) -> None:
    read = Reader(pl.DataFrame(schema=schema))
    for source in layout.labels:
        if (dtype := read(source).dtype) != source.dtype:
            raise TypeError(f"{source} is {dtype}, but {source.dtype} in the first frame; cast it")


def _mapped(task: Callable[[Batch], Any], width: int, source: Source) -> list[Any]:
    return list(source.map(task, width))


def _streamed(task: Callable[[Batch], Any], width: int, n_groups: int, source: Source) -> list[Any]:
    return list(source.stream(task, width, n_groups)) or _mapped(task, width, source)
