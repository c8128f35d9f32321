"""Reading and producing lazy frames a batch at a time. Both use unstable parts of Polars."""

import itertools
import re
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Generic, TypeVar

import polars as pl
from polars.io.plugins import register_io_source

from polars_regr.columns.inputs import Schema
from polars_regr.columns.numbers import to_frame

T = TypeVar("T")

# Takes the columns wanted (None for all) and the most rows wanted.
Producer = Callable[[list[str] | None, int | None], Iterator[pl.DataFrame]]

_PROBE = pl.Series([0])
_numbers = itertools.count()
_scans: "weakref.WeakValueDictionary[int, _Scan]" = weakref.WeakValueDictionary()


def read_batches(frame: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    for batch in frame.collect_batches():
        notice_interrupt()
        yield batch


def notice_interrupt() -> None:
    """Raise `KeyboardInterrupt` if Ctrl-C has stopped the query that this thread works for.

    Python tells only the main thread, but every call into Polars checks.
    """
    if threading.current_thread() is not threading.main_thread():
        _PROBE.sum()


class Deferred(Generic[T]):
    """A value computed from `frame` whenever a query needs it.

    A fit reads its input again for per-row results, so in a chain of `n` lazy fits the first
    would run `2ⁿ` times. While a later fit runs, it therefore holds on to the earlier ones.
    """

    def __init__(self, compute: Callable[[], T], frame: pl.LazyFrame) -> None:
        self._compute = compute
        self.upstream = _upstream(frame)
        self._lock, self._computing = threading.Lock(), threading.Lock()
        self._holders = 0
        self._kept: list[T] = []

    def get(self) -> T:
        with _holding(self.upstream):
            if not self._holders:
                return self._compute()
            with self._computing, self.held():
                if not self._kept:
                    self._kept.append(self._compute())
                return self._kept[0]

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._kept = []


def scan(
    produce: Producer,
    schema: Schema,
    fit: Deferred[Any] | None,
    data: pl.LazyFrame | None = None,
) -> pl.LazyFrame:
    """A lazy frame of the batches of `produce`, which uses `fit` and reads `data`."""
    upstream = set() if data is None else _upstream(data)
    node = _Scan(produce, upstream | (fit.upstream if fit else set()), fit)
    _scans[number := next(_numbers)] = node
    return register_io_source(
        node, schema=schema, is_pure=True, explain_name="regr", explain_detail=f"regr #{number}"
    )


class _Scan:
    def __init__(
        self, produce: Producer, upstream: set[Deferred[Any]], fit: Deferred[Any] | None
    ) -> None:
        self.produce, self.upstream = produce, upstream
        self.fits = upstream | ({fit} if fit else set())

    def __call__(
        self,
        columns: list[str] | None,
        predicate: pl.Expr | None,
        n_rows: int | None,
        batch_size: int | None,
    ) -> Iterator[pl.DataFrame]:
        with _holding(self.upstream):
            for frame in self.produce(columns, n_rows):
                frame = frame if predicate is None else frame.filter(predicate)
                if columns is None:
                    yield frame
                else:
                    yield to_frame(list(map(frame.get_column, columns)), frame.height)


def _upstream(frame: pl.LazyFrame) -> set[Deferred[Any]]:
    """The lazy fits that `frame` is made from. Its plan's text is the only record of them."""
    if not _scans:
        return set()
    numbers = re.findall(r"INFO: regr #(\d+)", frame.explain(optimized=False))
    nodes = [_scans.get(int(number)) for number in numbers]
    return {fit for node in nodes if node is not None for fit in node.fits}


@contextmanager
def _holding(fits: Collection[Deferred[Any]]) -> Iterator[None]:
    with ExitStack() as stack:
        for fit in fits:
            stack.enter_context(fit.held())
        yield
