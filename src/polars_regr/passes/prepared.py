"""Passes over rows that have been worked on, which are kept if there is room."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import chain
from typing import TypeAlias, TypeVar

import numpy as np

from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.passes.batch import Batch, Encoding, View
from polars_regr.passes.pieces import piece_of
from polars_regr.passes.training import Training, width_of

T = TypeVar("T")
Step: TypeAlias = Callable[[View], View]

_LEAST_CELLS = 1 << 21
_PIECE = 1 << 16
_RUN = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class Prepared(Training):
    """A training whose passes see only usable rows, group by group, after some `steps`.

    If the rows are `kept`, the steps have been taken. Otherwise a batch has enough rows to repay
    work on all of `n_levels`.
    """

    steps: tuple[Step, ...] = ()
    kept: View | None = None
    n_levels: int = 0

    @classmethod
    def of(cls, training: Training) -> "Prepared":
        given = (getattr(training, field.name) for field in fields(Training))
        kept = training.held(np.arange(training.keys.height))
        counts = training.summary.counts
        if kept is not None and (counts.used == counts.rows).all():
            kept = kept.with_rows(screened=True)  # as the first pass has shown
        return cls(*given, kept=kept).then(View.compact)

    def then(self, step: Step) -> "Prepared":
        """The step must not write to its view."""
        if self.kept is None:
            return replace(self, steps=(*self.steps, step))
        return replace(self, kept=step(self.kept))

    def map(self, task: Callable[[View], T]) -> Iterator[T]:
        if self.kept is not None:
            return iter([task(self.kept)])
        width = width_of(self.layout) + len(self.layout.labels)
        least = max(self.n_levels // 2, _LEAST_CELLS // width)
        task_of_batch = partial(_through, self.encoding, self.steps, task)
        return self.rows_source().stream(task_of_batch, width, least // 2)

    def reduce(self, task: Callable[[View], T]) -> T:
        return self._merged(self.map(partial(_with_groups, task)))

    def reduce_pieces(self, task: Callable[[View], T]) -> T:
        """The same in threads, for a task that reads only the view's `rows` and `groups`."""
        return self._merged(chain.from_iterable(self.map(partial(_of_pieces, task))))

    def _merged(self, parts: Iterator[tuple[Array, T]]) -> T:
        groups, first = next(parts)
        total = stacks.scatter(first, groups, self.keys.height)
        for groups, part in parts:
            total = stacks.merge_into(total, groups, part)
        return total

    def sample(self) -> View | None:
        """Runs of rows from all over one large group, which settle most questions cheaply."""
        if (view := self.kept) is None or len(view.groups) != 1:
            return None
        if (count := view.rows.partition.n_rows) < 4 * _RUN**2:
            return None
        chosen = (np.arange(_RUN)[:, None] * (count // _RUN) + np.arange(_RUN)).ravel()
        return view.taken(Partition.whole(len(chosen)), chosen)

    def whole(self) -> View:
        if self.kept is not None:
            return self.kept
        return _through(self.encoding, self.steps, lambda view: view, self.rows_source().whole())


def _through(
    encoding: Encoding, steps: Sequence[Step], task: Callable[[View], T], batch: Batch
) -> T:
    with np.errstate(all="ignore"):
        view = encoding.training_view(batch)
        for step in steps:
            view = step(view)
        return task(view)


def _with_groups(task: Callable[[View], T], view: View) -> tuple[Array, T]:
    return view.groups, task(view)


def _of_pieces(task: Callable[[View], T], view: View) -> list[tuple[Array, T]]:
    def of_piece(span: slice) -> tuple[Array, T]:
        return _with_groups(task, View(view.batch, *piece_of(view.rows, view.groups, span)))

    return threads.run(of_piece, threads.even_spans(view.rows.partition.n_rows, _PIECE))
