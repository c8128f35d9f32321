"""Lazy frames that are produced a batch at a time, and the fits that they share."""

import atexit
import itertools
import threading
import time
import weakref
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any, Generic, TypeAlias, TypeVar

import polars as pl

from polars_regr.compat import io_source, sources_in, stop_readers
from polars_regr.frame.inputs import Schema
from polars_regr.frame.numbers import to_frame

T = TypeVar("T")
Frames: TypeAlias = Generator[pl.DataFrame, None, None]
# Takes the columns wanted; None for all.
Producer: TypeAlias = Callable[[list[str] | None], Frames]

_numbers = itertools.count()
_scans: "weakref.WeakValueDictionary[int, _Scan]" = weakref.WeakValueDictionary()


class _Held:
    """Something that later steps of a query hold on to while they run."""

    def __init__(self) -> None:
        self.holders, self._lock = 0, threading.Lock()

    def release(self) -> None:
        """Called when the last holder lets go."""

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            self.holders += 1
        try:
            yield
        finally:
            with self._lock:
                self.holders -= 1
                if not self.holders:
                    self.release()


class Deferred(_Held, Generic[T]):
    """A value computed from `frame` whenever a query needs it.

    A fit reads its input again for per-row results, so in a chain of `n` lazy fits the first
    would run `2ⁿ` times. While a later fit runs, it therefore holds on to the earlier ones.
    """

    def __init__(self, compute: Callable[[], T], frame: pl.LazyFrame) -> None:
        super().__init__()
        self._compute, self._upstream = compute, _upstream([frame])
        self._computing = threading.Lock()
        self._kept: list[T] = []

    def get(self) -> T:
        with _holding(self._upstream):
            if not self.holders:
                return self._compute()
            with self._computing, self.held():
                if not self._kept:
                    self._kept.append(self._compute())
                return self._kept[0]

    def release(self) -> None:
        self._kept = []


def scan(
    produce: Producer,
    schema: Schema,
    reads: Sequence[pl.LazyFrame | pl.DataFrame | None],
    fit: Deferred[Any] | None = None,
) -> pl.LazyFrame:
    """A lazy frame of the batches of `produce`, which uses `fit`. `reads` are all that it reads."""
    lazy = list({id(frame): frame for frame in reads if isinstance(frame, pl.LazyFrame)}.values())
    _scans[number := next(_numbers)] = node = _Scan(produce, schema, _upstream(lazy), fit)
    return io_source(node, schema, number, lazy)


class _Scan(_Held):
    def __init__(
        self, produce: Producer, schema: Schema, upstream: set[_Held], fit: Deferred[Any] | None
    ) -> None:
        super().__init__()
        self._produce, self._schema, self._upstream, self.fit = produce, schema, upstream, fit

    def __call__(
        self,
        columns: list[str] | None,
        predicate: pl.Expr | None,
        n_rows: int | None,
        batch_size: int | None,
    ) -> Iterator[pl.DataFrame]:
        def selected(frame: pl.DataFrame) -> pl.DataFrame:
            if columns is None:
                return frame
            return to_frame(list(map(frame.get_column, columns)), frame.height)

        # A scan that runs for a later one uses that one's seats.
        seats = 0 if self.holders else 1 + sum(isinstance(each, _Scan) for each in self._upstream)
        while not _SEATS.take(seats):
            yield selected(pl.DataFrame(schema=self._schema))
        try:
            with _holding(self._upstream), closing(self._produce(columns)) as produced:
                frames = produced if n_rows is None else _head(produced, n_rows)
                while (frame := _SEATS.advance(frames)) is not None:
                    yield selected(frame if predicate is None else frame.filter(predicate))
        finally:
            _SEATS.give_back(seats)


def _head(frames: Frames, n_rows: int) -> Frames:
    """The first rows. The last of them wait for the end, where a pass finds its errors."""
    for frame in frames:
        if frame.height >= n_rows:
            for _ in frames:
                pass
        yield frame[:n_rows]
        n_rows -= frame.height


class _Seats:
    """Limits the scans that run at once.

    Each needs about three of Polars' 512 blocking threads, and if all those are taken, none can
    go on. One that has to wait gives its thread back by producing an empty batch.
    """

    COUNT = 64
    PATIENCE = 10.0  # seconds

    def __init__(self) -> None:
        self._freed = threading.Condition()
        self._taken, self._working, self._last_work = 0, 0, 0.0

    def take(self, count: int) -> bool:
        def has_room() -> bool:
            return not (count and self._taken) or self._taken + count <= self.COUNT

        with self._freed:
            if self._freed.wait_for(has_room, 0.05):
                self._taken, self._last_work = self._taken + count, time.monotonic()
                return True
            if not self._working and time.monotonic() - self._last_work > self.PATIENCE:
                raise RuntimeError(
                    f"this query needs more than {self.COUNT} lazy fits to stream at once; fit "
                    "the parts together with `by=`, or collect them a few at a time"
                )
            return False

    def give_back(self, count: int) -> None:
        with self._freed:
            self._taken -= count
            self._freed.notify(count)

    def advance(self, frames: Frames) -> pl.DataFrame | None:
        with self._freed:
            self._working += 1
        try:
            return next(frames, None)
        finally:
            with self._freed:
                self._working, self._last_work = self._working - 1, time.monotonic()

    def settle(self) -> None:
        """Let abandoned scans come to rest. One that runs on while Python exits aborts it."""
        deadline, busy = time.monotonic() + 5, bool(self._taken)
        while busy and time.monotonic() < deadline:
            stop_readers()
            time.sleep(0.02)
            busy = bool(self._working) or time.monotonic() - self._last_work < 0.1


_SEATS = _Seats()
atexit.register(_SEATS.settle)


def _upstream(frames: Sequence[pl.LazyFrame]) -> set[_Held]:
    """The scans and fits that `frames` are made from."""
    nodes = [_scans.get(number) for frame in frames if _scans for number in sources_in(frame)]
    return {each for node in nodes if node is not None for each in (node, node.fit) if each}


@contextmanager
def _holding(earlier: Collection[_Held]) -> Iterator[None]:
    with ExitStack() as stack:
        for each in earlier:
            stack.enter_context(each.held())
        yield
