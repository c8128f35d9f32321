"""Which rows each fold tests and trains on, for models that a fold's summary does not decide."""

from dataclasses import dataclass

import numpy as np

from polars_regr.design.layout import Layout
from polars_regr.frame.inputs import Input
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.hashing import mixed, row_hashes
from polars_regr.models.cross_validation import (
    CrossValidation,
    identity_of,
    label_hashes_in,
    ordered_rows,
    values_to_hash,
)
from polars_regr.passes.batch import View
from polars_regr.passes.training import Training
from polars_regr.solvers.folds import Cuts, NamedFolds, RandomFolds, fold_of, place_labels


@dataclass(frozen=True)
class Places:
    """Each row's `fold`, or -1 if none tests it. With `since`, the first fold that trains on it."""

    usable: Array
    fold: Array
    since: Array | None = None

    def tested(self, fold: int) -> Array:
        return self.usable & (self.fold == fold)  # type: ignore[no-any-return]

    def trained(self, fold: int) -> Array:
        return self.usable & (self.fold != fold if self.since is None else self.since <= fold)


class Splits:
    """Gives the `Places` of a training view's rows in `count` folds. It can be pickled.

    Take `for_pass()` anew for each pass over the rows.
    """

    count: int

    @staticmethod
    def of(
        cv: CrossValidation,
        training: Training,
        identity: list[Input] | None = None,
        *,
        pooled: bool = False,
    ) -> "Splits":
        """`training` was summarised by `cv.summariser`, with the same `identity`.

        `pooled` groups hold out the same label or time at once, lest one learn it from another.
        """
        folds, layout = training.accumulated, training.layout
        if isinstance(folds, NamedFolds):
            labels = folds.labels
            if pooled and len(every := labels[labels != 0]):
                table = place_labels(np.zeros(len(every), np.intp), every, 1)[0]
                labels = np.broadcast_to(table, (len(labels), table.shape[1]))
            return _Named(labels.shape[1], layout.inputs_of("folds")[0], labels)
        if isinstance(folds, RandomFolds):
            inputs = [*(identity_of(layout) if identity is None else identity), training.target]
            return _Random(
                int(folds.parts.sizes.max(initial=1)), inputs, cv.seed, have_copies(folds)
            )
        cuts = cv.cuts(training, pooled=pooled)
        return _Forward(cuts.starts.shape[1], layout, cuts)

    def for_pass(self) -> "Splits":
        return self

    def __call__(self, view: View) -> Places:
        raise NotImplementedError


def have_copies(folds: RandomFolds) -> Array:
    """The groups whose rows repeat so often that copies must not all share a fold."""
    return folds.unfair(np.zeros(len(folds.tallies)))


def _usable(view: View) -> Array:
    rows = view.rows.screen()
    return np.ones(len(rows.target), bool) if rows.dropped is None else ~rows.dropped


@dataclass
class _Named(Splits):
    count: int
    source: Input
    labels: Array

    def __call__(self, view: View) -> Places:
        hashes, owners = label_hashes_in(view.batch, self.source), view.owners()
        fold = np.full(len(hashes), -1)
        for place, labels in enumerate(self.labels.T):
            fold[hashes == labels[owners]] = place
        return Places(_usable(view), fold)


@dataclass
class _Forward(Splits):
    count: int
    layout: Layout
    cuts: Cuts

    def __call__(self, view: View) -> Places:
        times, owners, cuts = ordered_rows(self.layout, view)[1], view.owners(), self.cuts
        stretch = cuts.passed(cuts.starts, owners, times)
        since = stretch if cuts.ends is None else cuts.passed(cuts.ends, owners, times)
        return Places(_usable(view), stretch - 1, since)


class _Random(Splits):
    """In `lumpy` groups, a row's fold also depends on how many copies of it came before.

    Copies are alike, so their order changes no result.
    """

    def __init__(self, count: int, inputs: list[Input], seed: int, lumpy: Array) -> None:
        self.count, self._inputs, self._seed, self._lumpy = count, inputs, seed, lumpy
        self._met, self._copies = np.zeros(0, np.uint64), np.zeros(0, np.int64)

    def for_pass(self) -> Splits:
        return _Random(self.count, self._inputs, self._seed, self._lumpy)

    def __call__(self, view: View) -> Places:
        values, usable = values_to_hash(view.batch, self._inputs), _usable(view)
        hashes, owners, rows = row_hashes(values, self._seed), view.owners(), view.rows
        if len(at := np.flatnonzero(usable & self._lumpy[owners])):
            values += [*rows.extras.values(), *([] if rows.weights is None else [rows.weights])]
            whole = row_hashes([column[at] for column in values], self._seed)
            earlier = self._count(whole ^ mixed(owners[at].astype(np.uint64)))
            hashes[at] = mixed(whole + mixed(earlier.astype(np.uint64)))
        return Places(usable, fold_of(hashes, self.count))

    def _count(self, hashes: Array) -> Array:
        """How often each hash has come before, in this pass."""
        met, places = np.unique(np.concatenate([self._met, hashes]), return_inverse=True)
        before, codes = np.zeros(len(met), np.int64), places[len(self._met) :]
        before[places[: len(self._met)]] = self._copies
        now, order = np.bincount(codes, minlength=len(met)), codes.argsort()
        earlier = np.empty(len(codes), np.int64)
        earlier[order] = np.arange(len(codes)) + (before + now - now.cumsum()).repeat(now)
        self._met, self._copies = met, before + now
        return earlier
