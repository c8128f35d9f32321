"""Where rows come from. Every pass of a fit is "map over batches, then merge"."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate
from typing import TypeVar

import numpy as np
import polars as pl

from polars_regr.compat import read_batches
from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Input
from polars_regr.linalg import threads
from polars_regr.passes.batch import Batch
from polars_regr.passes.checksum import Checksum, SameRows
from polars_regr.passes.progress import Progress
from polars_regr.passes.streaming import Frames
from polars_regr.passes.totals import Shards, reduced

T = TypeVar("T")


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

    def stream(self, task: Callable[[Batch], T], width: int, n_groups: int) -> Iterator[T]:
        """Like `map`, for a task that looks rows up among `n_groups` rather than grouping them."""
        return self.map(task, width)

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
    """A lazy frame, read anew in every pass. With `same_rows`, each pass must see the same."""

    def __init__(
        self,
        frame: pl.LazyFrame,
        by: Sequence[Input],
        same_rows: SameRows | None = None,
        *,
        quiet: bool = False,
    ) -> None:
        self.frame, self._by, self.same_rows, self._n_groups = frame, by, same_rows, 0
        self._progress = Progress("rows", quiet=quiet)
        self._begun: Frames | None = None

    @classmethod
    def of(cls, frame: pl.LazyFrame, layout: Layout, *, checked: bool = True) -> "ScanSource":
        same_rows = same_rows_of(layout) if checked else None
        return cls(layout.select(frame, layout.inputs), layout.by, same_rows)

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
                self._begun = _resumed(kept, frames)
                return self
        return MemorySource(Batch(self._joined(kept), self._by))

    def map(self, task: Callable[[Batch], T], width: int) -> Iterator[T]:
        with closing(self._read()) as frames:
            yield from self._map(task, width, frames)

    def reduce(self, task: Callable[[Batch], T], width: int) -> tuple[pl.DataFrame, T]:
        """Goes on in shards once a batch shows too many groups to hold several rows of each."""
        with closing(self._read()) as frames:
            return self._reduce(partial(_with_keys, task), width, frames)

    def _reduce(
        self, keyed: Callable[[Batch], tuple[pl.DataFrame, T]], width: int, frames: Frames
    ) -> tuple[pl.DataFrame, T]:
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
        least = max(_LEAST_CELLS // width, 2 * n_groups)
        with closing(self._read()) as frames:
            for frame in _resized(frames, lambda: least, width):
                yield task(Batch(frame, self._by))

    def whole(self) -> Batch:
        return Batch(self._joined(list(self._read())), self._by)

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
            yield task(Batch(self._joined([]), self._by))

    def _joined(self, frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
        if not frames:
            return pl.DataFrame(schema=self.frame.collect_schema())
        return pl.concat(frames, rechunk=True)

    def _read(self) -> Frames:
        begun, self._begun = self._begun, None
        return begun or self._read_anew()

    def _read_anew(self) -> Frames:
        same = self.same_rows
        seen = same and Checksum.of(self._joined([]), same.inputs)
        with self._progress.of_pass() as advance, closing(read_batches(self.frame)) as frames:
            for frame in frames:
                advance(frame.height)
                if same and seen:
                    seen += Checksum.of(frame, same.inputs)
                yield frame
        if same and seen:
            same.require(seen)

    def _batch_rows(self, width: int) -> int:
        if not self._by:
            return _LEAST_CELLS // width
        wanted = min(_ROWS_PER_GROUP * self._n_groups, _MANY_GROUPS_CELLS // width)
        return max(_GROUPED_CELLS // width, wanted, self._n_groups)


def same_rows_of(layout: Layout) -> SameRows:
    return SameRows([*layout.targets, *layout.inputs])


def _resumed(kept: deque[pl.DataFrame], rest: Frames) -> Frames:
    with closing(rest):
        while kept:
            yield kept.popleft()
        yield from rest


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
