"""A thread pool for NumPy work.

Tasks must not call Polars: Polars may be waiting on them from one of its own threads.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import compress
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from polars_regr.compat import notice_interrupt, set_blas_threads, thread_count
from polars_regr.linalg.arrays import Array

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")

_SCRATCH_LIMIT = 1 << 21
_LEAST_CELLS = 1 << 18  # waking a thread takes as long as working on these
_local = threading.local()
_lock = threading.Lock()
_blas_users = 0
_blas_limits: list[int] = []


def run(task: Callable[[Item], Result], items: Sequence[Item], cells: float = inf) -> list[Result]:
    """Apply `task` to every item, in parallel unless all of them have only a few `cells`.

    Floating-point errors give NaN in silence.
    """
    if not (nested := getattr(_local, "busy", False)):
        notice_interrupt()
    if len(items) < 2 or nested or cells < _LEAST_CELLS:
        with np.errstate(all="ignore"):
            return [task(item) for item in items]

    results: list[Any] = [None] * len(items)
    waiting = list(range(len(items)))[::-1]

    def work(check: Callable[[], None] = lambda: None) -> None:
        _local.busy = True
        try:
            with single_threaded_blas(), np.errstate(all="ignore"):
                while True:
                    try:
                        position = waiting.pop()
                    except IndexError:
                        return
                    check()
                    results[position] = task(items[position])
        finally:
            waiting.clear()  # after an error or Ctrl-C, the other threads stop too
            _local.busy = False

    with _lock:  # two first callers must not each make a pool
        pool = _pool()
    helpers = [pool.submit(work) for _ in range(min(thread_count(), len(items)) - 1)]
    try:
        work(notice_interrupt)
    finally:
        # A helper still queued behind another caller's work has nothing left to do.
        errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in errors:
        if error is not None:
            raise error
    return results


def spans(length: int, step: int) -> list[slice]:
    """Cut `range(length)` into even slices of at most `step`. There is always at least one."""
    pieces = max(1, -(-length // max(step, 1)))
    return [slice(length * i // pieces, length * (i + 1) // pieces) for i in range(pieces)]


def even_spans(length: int, step: int) -> list[slice]:
    """Like `spans`, but as many for each thread, if there are several."""
    count, threaded = -(-length // step), thread_count()
    count += -count % threaded if count > threaded else 0
    return spans(length, -(-length // max(count, 1)))


def scratch(size: int, purpose: str = "block") -> Array:
    """This thread's reusable buffer, valid until its next call. Fresh pages are slow to touch."""
    if size > _SCRATCH_LIMIT:
        return np.empty(size)
    if len(getattr(_local, purpose, ())) < size or not size:
        setattr(_local, purpose, np.empty(size))
    buffer: Array = getattr(_local, purpose)[:size]
    return buffer


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Keep BLAS from fighting our threads. Each thread that works does this for itself."""
    global _blas_users
    with _lock:
        shared, own = _blas_by_scope()
        before = _limit(own)
        if not _blas_users:
            _blas_limits[:] = _limit(shared)
        _blas_users += 1
    try:
        yield
    finally:
        with _lock:
            _blas_users -= 1
            _limit(own, before)
            if not _blas_users:
                _limit(shared, _blas_limits)


def _limit(libraries: Sequence[Any], counts: Sequence[int] = ()) -> list[int]:
    """Set the libraries' numbers of threads, by default to one. Returns what they were."""
    before = [library.num_threads for library in libraries]
    for library, count in zip(libraries, counts or [1] * len(before), strict=True):
        set_blas_threads(library, count)
    return before


@cache
def _blas_by_scope() -> tuple[list[Any], list[Any]]:
    """The libraries whose limit holds for the process, and those where it holds for one thread.

    That depends on the library, its build and threadpoolctl's version, so it is tried out.
    """
    libraries = _blas().lib_controllers
    before = [library.num_threads for library in libraries]
    other = threading.Thread(target=_limit, args=(libraries, [1 + (n == 1) for n in before]))
    other.start()
    other.join()
    is_own = [now == then for now, then in zip(_limit(libraries, before), before, strict=True)]
    own = list(compress(libraries, is_own))
    return [library for library in libraries if library not in own], own


@cache
def has_small_products() -> bool:
    """Whether BLAS multiplies small matrices without packing them, as OpenBLAS does on AVX-512."""
    kernels = {getattr(library, "architecture", None) for library in _blas().lib_controllers}
    return not kernels.isdisjoint({"SkylakeX", "Cooperlake", "SapphireRapids"})


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _pool() -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max(thread_count() - 1, 1), thread_name_prefix="polars-regr")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
