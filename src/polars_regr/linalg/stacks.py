"""Per-group state, handled generically.

A *stack* is an array with an entry per group on its first axis, a `Ragged`, or a `Stack` dataclass,
tuple or dict of stacks. Anything else in one (None, a number, an option) is common to all groups.
Other axes may differ in length between stacks that are combined; they are padded with zeros.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any, Self, TypeVar

import numpy as np

from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array, Index
from polars_regr.linalg.ragged import Ragged

S = TypeVar("S")
T = TypeVar("T")

_CELLS_PER_CHUNK = 1 << 18
_GROUPS_PER_MERGE = 1 << 17  # bounds the memory of merging millions of groups


class Stack:
    """Base of frozen dataclasses whose arrays have one entry per group."""

    __dataclass_fields__: dict[str, Any]

    def merge(self, other: Self) -> Self:
        """Summarise the rows of both, group by group. By default, field by field."""
        names = self.__dataclass_fields__
        return type(self)(*(merge(getattr(self, name), getattr(other, name)) for name in names))


def merge(left: S, right: S) -> S:
    """Merge two summaries of the same groups. Bare arrays are sums."""
    merged: Any = left
    if isinstance(left, Stack):
        merged = left.merge(right)  # type: ignore[arg-type]
    elif isinstance(left, tuple):
        merged = tuple(map(merge, left, right))  # type: ignore[call-overload]
    elif isinstance(left, np.ndarray):
        merged = left + right
    return merged  # type: ignore[no-any-return]


def transform(function: Callable[..., Any], *stacks: S) -> S:
    """Apply `function` to the matching arrays of several stacks."""
    first: Any = stacks[0]
    result: Any = first
    if isinstance(first, np.ndarray | Ragged):
        result = function(*stacks)
    elif isinstance(first, Stack):
        fields = ([getattr(stack, name) for stack in stacks] for name in first.__dataclass_fields__)
        result = type(first)(*[transform(function, *parts) for parts in fields])
    elif isinstance(first, tuple):
        result = tuple(transform(function, *parts) for parts in zip(*stacks, strict=True))
    elif isinstance(first, dict):
        result = {key: transform(function, *(s[key] for s in stacks)) for key in first}  # type: ignore[index]
    return result  # type: ignore[no-any-return]


def take(stack: S, index: Index) -> S:
    """The chosen groups of a stack."""
    if isinstance(index, np.ndarray) and index.dtype != bool:
        return transform(lambda array: _taken(array, index), stack)
    return transform(lambda array: array[index], stack)


def _taken(array: Any, index: Array) -> Any:
    # `take` is faster than indexing, but first copies all of an array that is not contiguous.
    is_plain = isinstance(array, np.ndarray) and array.flags.c_contiguous
    return array.take(index, 0) if is_plain else array[index]


def groups_innermost(stack: S) -> S:
    """The same stack. With many small matrices, it is laid out for loops over the groups."""
    arrays = arrays_of(stack)
    widest = max(max(array.shape[1:], default=0) for array in arrays if array.ndim != 2)
    return transform(np.asfortranarray, stack) if widest <= min(32, len(arrays[0]) / 4) else stack


def concat(stacks: Sequence[S]) -> S:
    """The groups of several stacks, one after another."""
    if len(stacks) == 1:
        return stacks[0]
    return transform(_joined, *stacks)


def put(stack: S, index: Index, values: S) -> S:
    """Overwrite the chosen groups, in place unless the stack has to grow."""

    def write(target: Any, source: Any) -> Any:
        if isinstance(target, Ragged):
            return target.replaced(index, source)
        if target.shape[1:] != source.shape[1:]:
            target = _padded(target, source[:0])[0]
            target[index] = 0
        target[index, *map(slice, source.shape[1:])] = source
        return target

    return transform(write, stack, values)


def scatter(stack: S, index: Array, n_groups: int) -> S:
    """A stack of `n_groups` that is zero except at `index`, which ascends."""
    if len(index) == n_groups:
        return stack

    def blank(array: Any) -> Any:
        if isinstance(array, Ragged):
            return replace(array[:0], sizes=np.zeros(n_groups, np.intp))
        return np.zeros((n_groups, *array.shape[1:]), array.dtype)

    return put(transform(blank, stack), index, stack)


def arrays_of(stack: object) -> list[Any]:
    """The arrays of a stack, in the order in which `transform` visits them."""
    if isinstance(stack, np.ndarray | Ragged):
        return [stack]
    if isinstance(stack, Stack):
        stack = tuple(getattr(stack, name) for name in stack.__dataclass_fields__)
    parts = stack.values() if isinstance(stack, dict) else stack if isinstance(stack, tuple) else ()
    return [array for part in parts for array in arrays_of(part)]


def extent(stack: object) -> tuple[int, int]:
    """How many groups a stack has, and how many numbers for each."""
    arrays = arrays_of(stack)
    return arrays[0].shape[0] if arrays else 0, sum(prod(array.shape[1:]) for array in arrays)


def in_chunks(function: Callable[[S], T], stack: S, n_groups: int) -> T:
    """Apply `function` to a cache-sized run of groups at a time, in parallel."""
    step = 1 if n_groups < 2 else _CELLS_PER_CHUNK // max(extent(stack)[1], 1)
    chunks = threads.spans(n_groups, step)
    if len(chunks) == 1:
        return threads.run(function, [stack])[0]

    # An array that the function only hands on, as a solution does its summary, is not copied.
    originals = arrays_of(stack)

    def apply(chunk: slice) -> tuple[T, list[Array | None]]:
        part = take(stack, chunk)
        whole = {id(piece): array for piece, array in zip(arrays_of(part), originals, strict=True)}
        result = function(part)
        return result, [whole.get(id(array)) for array in arrays_of(result)]

    results, handed_on = zip(*threads.run(apply, chunks), strict=True)
    sources = zip(*handed_on, strict=True)

    def join(*pieces: Array) -> Any:
        first, *rest = next(sources)
        if first is not None and all(other is first for other in rest):
            return first
        return _joined(*pieces)

    return transform(join, *results)  # type: ignore[no-any-return]


def merge_into(total: S, index: Array, part: S) -> S:
    """Merge `part` into the groups `index` of `total`, in place where it fits."""

    def merged(pair: tuple[Array, S]) -> S:
        return merge(take(total, pair[0]), pair[1])

    for span in threads.spans(len(index), _GROUPS_PER_MERGE):
        chosen = index[span]
        total = put(total, chosen, in_chunks(merged, (chosen, take(part, span)), len(chosen)))
    return total


def merge_runs(stack: S, groups: Array, n_groups: int) -> S:
    """Merge the entries that share a group, pairwise. `groups` ascends."""
    while len(repeats := np.flatnonzero(groups[1:] == groups[:-1]) + 1):
        place = repeats - np.searchsorted(groups, groups[repeats])
        right = repeats[place % 2 == 1]
        stack = merge_into(stack, right - 1, take(stack, right))
        kept = np.delete(np.arange(len(groups)), right)
        stack, groups = take(stack, kept), groups[kept]
    return scatter(stack, groups, n_groups)


def _joined(*parts: Any) -> Any:
    return (
        parts[0].joined(parts) if isinstance(parts[0], Ragged) else np.concatenate(_padded(*parts))
    )


def _padded(*arrays: Array) -> Sequence[Array]:
    shapes = {array.shape[1:] for array in arrays}
    if len(shapes) == 1:
        return arrays
    widest = np.max(list(shapes), axis=0)
    return [
        array
        if array.shape[1:] == tuple(widest)
        else np.pad(array, [(0, 0), *((0, gap) for gap in widest - array.shape[1:])])
        for array in arrays
    ]
