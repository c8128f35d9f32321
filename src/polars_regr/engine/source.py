"""Where rows come from. Every pass of a fit is "map over batches, then merge"."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain
from typing import TypeVar

import numpy as np
import polars as pl

from polars_regr.columns.inputs import Input, exact
from polars_regr.core import threads
from polars_regr.engine.batch import Batch
from polars_regr.engine.layout import Layout
from polars_regr.engine.progress import Progress
from polars_regr.engine.streaming import notice_interrupt, read_batches
from polars_regr.engine.totals import Shards, reduced

T = TypeVar("T")

threads.follow(pl.thread_pool_size, notice_interrupt)

# Batch sizes, in cells of the design matrix. A batch is large enough to repay its fixed costs,
# which grow with the groups, and otherwise as small as keeps memory bounded.
_LEAST_CELLS = 1 << 19
_GROUPED_CELLS = 1 << 23
_MANY_GROUPS_CELLS = 1 << 24
_SHARD_CELLS = 1 << 22
_MOST_CELLS = 1 << 27
_ROWS_PER_GROUP = 100
# A fit of several passes keeps a scan in memory if it is no larger than a batch may be.
_HELD_CELLS = _MANY_GROUPS_CELLS


class Source:
    """Batches of rows that hold the columns of a layout."""

    @property
    def room(self) -> int:
        """How many cells of the design matrix a fit may keep from one pass to the next."""
        return 0

    def held(self, width: int) -> "Source":
        """The same rows for several passes: in memory, if `width` cells of each have room."""
        return self

    def map(self, task: Callable[[Batch], T], width: int) -> Iterator[T]:
        """The result of `task` for each batch, of which there is at least one.

        `width` is how many columns the task makes of each row. Tasks can be pickled.
        """
        raise NotImplementedError

    def whole(self) -> Batch:
        """All the rows at once, in order."""
        raise NotImplementedError

    def reduce(self, task: Callable[[Batch], T], width: int) -> tuple[pl.DataFrame, T]:
        """Merge the stacks that `task` makes of each batch's groups, sorted by key."""
        return reduced(self.map(partial(_with_keys, task), width))


def _with_keys(task: Callable[[Batch], T], batch: Batch) -> tuple[pl.DataFrame, T]:
    with np.errstate(all="ignore"):
        return batch.grouping[0], task(batch)


class MemorySource(Source):
    """A frame in memory. It keeps its grouping from one pass to the next."""

    def __init__(self, batch: Batch, chunks: Sequence[int] = ()) -> None:
        self._batch, self._chunks = batch, chunks

    @classmethod
    def of(cls, frame: pl.DataFrame, layout: Layout) -> "MemorySource":
        frame = layout.attach(frame, layout.inputs)
        chunks = frame.get_column(layout.inputs[-1].column).chunk_lengths()
        return cls(Batch(frame, layout.by), chunks)

    @property
    def room(self) -> int:
        return _MOST_CELLS

    def map(self, task: Callable[[Batch], T], width: int) -> Iterator[T]:
        frame, by = self._batch.frame, self._batch.by
        if not self._chunks or (
            frame.height * width <= _MOST_CELLS and (by or len(self._chunks) == 1)
        ):
            return iter([task(self._batch)])
        # Following the frame's own chunks spares a copy of it.
        chunks = [frame.height] if by else self._chunks
        pieces = map(frame.slice, accumulate(chunks, initial=0), chunks)
        frames = _resized(pieces, lambda: _LEAST_CELLS // width, width)
        return (task(Batch(piece, by)) for piece in frames)

    def whole(self) -> Batch:
        return self._batch


class ScanSource(Source):
    """A lazy frame, read anew in every pass."""

    def __init__(self, frame: pl.LazyFrame, by: Sequence[Input], *, quiet: bool = False) -> None:
        self.frame, self._by, self._n_groups = frame, by, 0
        self._progress = Progress("rows", quiet=quiet)
        self._begun: Iterator[pl.DataFrame] | None = None

    @classmethod
    def of(cls, frame: pl.LazyFrame, layout: Layout) -> "ScanSource":
        return cls(needed_columns(frame, layout, layout.inputs), layout.by)

    @property
    def room(self) -> int:
        return _HELD_CELLS

    def held(self, width: int) -> Source:
        """Only reading tells the size. If it is too large, the next pass goes on from there."""
        frames, kept, cells = self._read(), deque[pl.DataFrame](), 0
        for frame in frames:
            kept.append(frame)
            cells += frame.height * max(width, frame.width)
            if cells > self.room:
                self._begun = chain((kept.popleft() for _ in range(len(kept))), frames)
                return self
        rows = pl.concat(kept, rechunk=True) if kept else self._no_rows()
        return MemorySource(Batch(rows, self._by))

    def map(self, task: Callable[[Batch], T], width: int) -> Iterator[T]:
        return self._map(task, width, self._read())

    def reduce(self, task: Callable[[Batch], T], width: int) -> tuple[pl.DataFrame, T]:
        """Goes on in shards once a batch shows too many groups to hold several rows of each."""
        frames, keyed = self._read(), partial(_with_keys, task)
        most = max(_MANY_GROUPS_CELLS // width // 8, 1)
        manageable = _until(frames, lambda: self._n_groups > most)
        self._n_groups = min(self._n_groups, most)
        keys, total = reduced(self._map(keyed, width, manageable))
        if self._n_groups <= most:
            return keys, total
        shards = Shards(keys, total, self._by, _SHARD_CELLS // width)
        del total
        return shards.reduce(frames, keyed)

    def stream(self, task: Callable[[Batch], T], width: int, n_groups: int) -> Iterator[T]:
        """Like `map`, for a task that looks rows up among `n_groups` rather than grouping them."""
        least = max(_LEAST_CELLS // width, 2 * n_groups)
        for frame in _resized(self._read(), lambda: least, width):
            yield task(Batch(frame, self._by))

    def whole(self) -> Batch:
        return Batch(self.frame.collect(), self._by)

    def _map(
        self, task: Callable[[Batch], T], width: int, frames: Iterator[pl.DataFrame]
    ) -> Iterator[T]:
        empty = True
        for frame in _resized(frames, partial(self._batch_rows, width), width):
            batch, empty = Batch(frame, self._by), False
            result = [task(batch)]
            if "grouping" in vars(batch):
                self._n_groups = max(self._n_groups, batch.grouping[0].height)
            del batch, frame
            yield result.pop()
        if empty:
            yield task(Batch(self._no_rows(), self._by))

    def _no_rows(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self.frame.collect_schema())

    def _read(self) -> Iterator[pl.DataFrame]:
        begun, self._begun = self._begun, None
        return begun or self._read_anew()

    def _read_anew(self) -> Iterator[pl.DataFrame]:
        with self._progress.of_pass() as advance:
            for frame in read_batches(self.frame):
                advance(frame.height)
                yield frame

    def _batch_rows(self, width: int) -> int:
        if not self._by:
            return _LEAST_CELLS // width
        wanted = min(_ROWS_PER_GROUP * self._n_groups, _MANY_GROUPS_CELLS // width)
        return max(_GROUPED_CELLS // width, wanted, self._n_groups)


def needed_columns(frame: pl.LazyFrame, layout: Layout, inputs: Sequence[Input]) -> pl.LazyFrame:
    names = dict.fromkeys(source.column for source in inputs)
    return layout.attach(frame, inputs).select(map(exact, names))


def _until(frames: Iterator[pl.DataFrame], stop: Callable[[], bool]) -> Iterator[pl.DataFrame]:
    """Unlike `takewhile`, this leaves the next frame unread."""
    while not stop() and (frame := next(frames, None)) is not None:
        yield frame


def _resized(
    frames: Iterable[pl.DataFrame], least: Callable[[], int], width: int
) -> Iterator[pl.DataFrame]:
    """Join frames until they have `least()` rows, and cut those that are too large."""
    waiting: list[pl.DataFrame] = []
    height = 0

    def release() -> Iterator[pl.DataFrame]:
        joined = pl.concat(waiting)
        waiting.clear()
        for span in threads.spans(joined.height, max(_MOST_CELLS // width, 4 * width)):
            yield joined[span]

    for frame in frames:
        waiting.append(frame)
        height += frame.height
        if height >= max(least(), 4 * width):
            yield from release()
            height = 0
    if waiting:
        yield from release()
