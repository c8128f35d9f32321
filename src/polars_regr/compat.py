"""All that leans on what Polars, threadpoolctl and Python do not promise.

Each function gives its reason, and `tests/test_compat.py` fails when that no longer holds.
"""

import atexit
import io
import json
import pickle
import re
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from queue import SimpleQueue
from typing import Any, Generic, Literal, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
from numpy.typing import NDArray
from polars.io.plugins import register_io_source

T = TypeVar("T")
E = TypeVar("E", bound=pl.Expr)

_PROBE = pl.Series([0])
_READERS = WeakKeyDictionary[threading.Thread, Callable[[], None]]()
_PICKLE = re.compile(rb"\x80[\x04\x05]\x95")
_CUMULATIVE = {"CumSum", "CumProd", "CumMin", "CumMax", "CumCount"}
_RECURSIVE = {"EwmMean", "EwmSum", "EwmStd", "EwmVar", "EwmMeanBy", "EwmSumBy", "RLEID"}


class cached(Generic[T]):
    """`functools.cached_property` without Python 3.11's lock, which all instances share.

    That lock would make fits in different threads wait for each other.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


def set_blas_threads(library: Any, count: int) -> None:
    """threadpoolctl 3.8 gives OpenBLAS to the first thread that sets it, and ignores the rest.

    Our last user is often not our first, and the application's own limits must still work.
    """
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


def thread_count() -> int:
    return pl.thread_pool_size()


def values_under_nulls(series: pl.Series) -> NDArray[Any] | None:
    """A view of all the values, where there is one to be had. Nulls hold anything.

    Polars unpacks the null mask along with the values, which takes longer than the fit. Its views
    of the two end rows show where the values lie, and keep them alive.
    """
    ends = series.slice(0, 1), series.slice(len(series) - 1)
    first, last = (end.to_numpy(masked=True).data for end in ends)
    if last.ctypes.data - first.ctypes.data == (len(series) - 1) * first.itemsize > 4096:
        shape, strides = (len(series),), (first.itemsize,)
        return np.lib.stride_tricks.as_strided(first, shape, strides, writeable=False)
    return None


def as_subclass(kind: type[E], expression: pl.Expr, **attributes: Any) -> E:
    """The expression as an instance of our own class. `Expr` has no constructor to call."""
    carrier = kind.__new__(kind)
    vars(carrier).update(vars(expression), **attributes)
    return carrier


def with_dtypes(
    expressions: Sequence[pl.Expr], plan: Callable[[list[tuple[pl.Expr, pl.DataType]]], pl.Expr]
) -> pl.Expr:
    """The expression that `plan` builds once the dtypes are known. Polars calls this unstable."""
    return pl.pipe_with_dtype(expressions, plan)


# Scans


def read_batches(frame: pl.LazyFrame) -> Generator[pl.DataFrame, None, None]:
    """All the rows, or an error. Closing the generator stops the query and frees its files."""
    # After a panic `collect_batches` just ends, as if it had given all rows. A sink raises.
    handed, taken, closed = SimpleQueue[Any](), threading.Semaphore(1), threading.Event()

    def hand(batch: pl.DataFrame) -> bool:
        taken.acquire()
        handed.put(batch)
        return closed.is_set()

    def run() -> None:
        try:
            frame.sink_batches(hand, engine="streaming")
            handed.put(None)
        except BaseException as error:
            handed.put(error)

    def close() -> None:
        closed.set()
        taken.release(2)

    (reader := threading.Thread(target=run, daemon=True)).start()
    _READERS[reader] = close
    try:
        while isinstance(item := handed.get(), pl.DataFrame):
            taken.release()
            notice_interrupt()
            if item.height:
                yield item
    finally:
        close()
    if isinstance(item, pl.exceptions.PanicException):
        raise pl.exceptions.ComputeError(
            f"Polars panicked while reading the rows ({item}); a file may be damaged, or a value "
            "out of range"
        )
    if item is not None:
        raise item


@atexit.register
def stop_readers() -> None:
    """A query that calls back while Python shuts down aborts the process."""
    readers = dict(_READERS)
    for close in readers.values():
        close()
    for reader in readers:
        reader.join(5)


def notice_interrupt() -> None:
    """Raise `KeyboardInterrupt` if Ctrl-C has stopped the query that this thread works for.

    Python tells only the main thread, but every call into Polars checks.
    """
    if threading.current_thread() is not threading.main_thread():
        _PROBE.sum()


def io_source(
    produce: Callable[..., Iterator[pl.DataFrame]],
    schema: Mapping[str, pl.DataType],
    number: int,
    reads: Sequence[pl.LazyFrame],
) -> pl.LazyFrame:
    """A lazy frame of the batches of `produce`, which `sources_in` knows by its `number`.

    Polars refuses to sink onto a file that it sees in the plan, and a source hides what it
    `reads`. Empty branches show those frames, and are optimised away.
    """
    result = register_io_source(
        produce, schema=schema, is_pure=True, explain_name="regr", explain_detail=f"regr #{number}"
    )
    nulls, never = [pl.lit(None, d).alias(name) for name, d in schema.items()], pl.lit(False)
    return pl.concat([result, *(each.filter(never).select(nulls).filter(never) for each in reads)])


def sources_in(frame: pl.LazyFrame) -> list[int]:
    """The numbers of the sources that a frame is made from. Its plan's text is the only record."""
    return list(map(int, re.findall(r"INFO: regr #(\d+)", frame.explain(optimized=False))))


# The plans of expressions. What is not recognised in one must count as the least safe kind.


def plan_of(expression: pl.Expr) -> Any:
    return json.loads(expression.meta.serialize(format="json"))


def from_plan(plan: Any) -> pl.Expr:
    return pl.Expr.deserialize(io.StringIO(json.dumps(plan)), format="json")


def with_part(plan: Any, old: Any, new: Any) -> Any:
    """The plan with `new` wherever it has `old`."""
    if plan == old:
        return new
    if isinstance(plan, dict):
        return {key: with_part(value, old, new) for key, value in plan.items()}
    is_data = not isinstance(plan, list) or (plan and isinstance(plan[0], int))
    return plan if is_data else [with_part(item, old, new) for item in plan]


def variant(node: Any) -> tuple[str, Any]:
    """The name and the contents of one of the plan's alternatives."""
    return next(iter(node.items())) if isinstance(node, dict) else (node, None)


def operands(expression: pl.Expr) -> list[pl.Expr]:
    """What the expression's last step works on, in the order of its arguments."""
    return expression.meta.pop()[::-1]


def selects_by_name(selection: pl.Expr) -> bool:
    return variant(variant(plan_of(selection))[1])[0] == "ByName"


def with_functions(plan: Any, replace: Callable[[Any], Any]) -> Any:
    """The plan with `replace(function)` for each Python function, which it holds as a pickle."""
    if isinstance(plan, list):
        return (
            plan
            if plan and isinstance(plan[0], int)
            else [with_functions(p, replace) for p in plan]
        )
    if not isinstance(plan, dict):
        return plan

    def part(key: str, value: Any) -> Any:
        is_bytes = key in ("function", "callback") and isinstance(value, list)
        if is_bytes and (found := _PICKLE.search(content := bytes(value))):
            return replace(pickle.loads(content[found.start() :]))
        return with_functions(value, replace)

    return {key: part(key, value) for key, value in plan.items()}


@dataclass(frozen=True)
class Step:
    """How an expression's last step reads the rows of its first operand.

    A `span` reads from `nearest` to `farthest` rows back. A `shift`, and a `change` that also
    reads its own row, go back by their second operand. A `partition` or a `period` can be put
    `around` the plan of another operand. An `index` reads earlier positions, and no values.
    """

    kind: Literal[
        "span", "shift", "change", "fill", "partition", "period", "index", "same", "each", "other"
    ]
    nearest: float = 0
    farthest: float = inf
    around: Callable[[Any], Any] = str
    ordered: bool = True
    n_operands: int | None = None  # those that are about rows


def last_step(plan: Any) -> Step:
    kind, body = variant(plan)

    def around(operand: Any) -> Any:
        return {kind: {**body, "function": operand}}

    if kind == "Over" and body["mapping"] == "GroupsToRows":
        return Step("partition", around=around, ordered=body["order_by"] is not None)
    if kind == "Rolling":
        return Step("period", around=lambda operand: around(plan_of(from_plan(operand).max())))
    if kind == "Eval":
        return Step(
            "span" if variant(body["variant"])[0] == "Cumulative" else "other", n_operands=1
        )
    if kind == "Agg" and variant(body)[0] == "First":
        return Step("span", inf, inf)
    if kind == "Literal" and variant(body)[0] == "Series":  # a value for each position
        return Step("span")
    return _function_step(body) if kind == "Function" else Step("other")


def _function_step(body: Any) -> Step:
    name, options = variant(body["function"])
    detail = variant(options)[0]
    if name in ("Shift", "ShiftAndFill", "Diff", "PctChange") and options != "Drop":
        return Step("shift" if name.startswith("Shift") else "change")
    if name == "RollingExpr":
        size = options["options"]["window_size"]
        ahead = (size - 1) // 2 if options["options"]["center"] else 0
        return Step("span", -ahead, size - 1 - ahead)
    if name == "RollingExprBy":
        loose = {**options["options"], "min_samples": 1, "fn_params": None}
        maximum = {name: {"function_by": "MaxBy", "options": loose}}
        by = body["input"][1:]
        return Step(
            "period", around=lambda x: {"Function": {"input": [x, *by], "function": maximum}}
        )
    if name in _CUMULATIVE and options["reverse"]:
        return Step("span", -inf, 0)
    if name in _CUMULATIVE | _RECURSIVE or detail == "IsFirstDistinct":
        return Step("span")
    if name == "FillNullWithStrategy" and detail == "Forward":
        return Step("fill")
    if name in ("Repeat", "SetSortedFlag"):
        return Step("same")
    if detail == "Strptime":  # the first row may pick the format, but no text fits two of them
        return Step("each")
    return Step("index" if detail == "IntRange" else "other")
