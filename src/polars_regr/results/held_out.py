"""Any model's loss on rows that it was not fitted to."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from polars_regr.design.flags import nan_in_words
from polars_regr.design.layout import Layout
from polars_regr.errors import warn
from polars_regr.frame.inputs import Catalog, Column, Input, exact
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array, dot, times
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.solution import LinearSolution
from polars_regr.linalg.status import Status, failed
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.system import System
from polars_regr.models.cross_validation import CrossValidation, distinct_inputs, identity_of
from polars_regr.models.model import Model, as_linear, floats
from polars_regr.models.splits import Places, Splits, have_copies
from polars_regr.passes.batch import Batch, Encoding, View
from polars_regr.passes.source import Source
from polars_regr.passes.training import Summarise, Training, accumulate_all, train
from polars_regr.results.fitted import Fitted, Misses, Plan
from polars_regr.results.group_verbs import Table, finite
from polars_regr.results.reading_verb import Reading, ReadingVerb, columns_behind
from polars_regr.results.score import losses_of
from polars_regr.solvers.folds import Folds, RandomFolds
from polars_regr.solvers.penalised.validation import Validation

T = TypeVar("T")

FIVE_FOLDS = CrossValidation()


@dataclass(frozen=True)
class CrossValidate(ReadingVerb):
    """It makes its own fits, so a lazy frame is not also read for that of all the rows."""

    name = "cross_validate"
    needs_fit = False
    cv: CrossValidation

    @classmethod
    def of(cls, cv: object) -> "CrossValidate":
        if not isinstance(cv, CrossValidation):
            raise TypeError(f"`cv` must come from `regr.cv(...)`, as in `regr.cv(10)`, not {cv!r}")
        if cv.alphas is not None or cv.rule != "min":
            raise ValueError(
                "`alphas` and `rule` choose a penalty, and `cross_validate` only splits the rows; "
                "pass them as the model's `alpha=regr.cv(...)`"
            )
        return cls(cv)

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return [*floats("cv_error", "cv_std_error").items(), ("n_folds", pl.Int64())]

    def columns(self) -> Sequence[Column]:
        return [column for role in self.cv.roles() for column in role.columns]

    def reading(self, plan: Plan, layout: Layout, catalog: Catalog) -> Reading:
        roles = [r.filled([catalog.resolve_one(r.columns[0], r.name)]) for r in self.cv.roles()]
        behind = (each for source in identity_of(layout) for each in columns_behind(layout, source))
        # By their columns, since a basis may give an input another name.
        fields = (field for each in behind for field in each.fields())
        named = distinct_inputs(f if f.path else replace(f, name=f.column) for f in fields)
        identity = [f for f in named if not f.dtype.is_nested() and f.dtype != pl.Object]
        taken = ("folds", "order_by")  # the model's own still decide which rows are usable
        roles += [replace(r, name=f"own {r.name}") if r.name in taken else r for r in layout.roles]
        layout = replace(
            layout,
            roles=tuple(roles),
            computed={**layout.computed, **catalog.computed},
            reaches={**layout.reaches, **catalog.reaches},
        )
        self.cv.check(layout)
        return _Validation(plan, layout, [*layout.inputs, *identity], self.cv, identity)


@dataclass(frozen=True)
class _HeldOut(stacks.Stack):
    """For each group and fold: Σ w·loss and Σ w of the predicted rows, and how many others."""

    loss: Array
    weight: Array
    missed: Array
    status: Array


@dataclass(frozen=True, eq=False)
class _Validation(Reading):
    cv: CrossValidation
    identity: list[Input]

    def tables(self, fitted: Fitted | None, source: Source) -> tuple[pl.DataFrame, list[Table]]:
        model, layout = self.plan.model, self.layout
        summarise = self.cv.summariser(layout, self.identity)
        if not (quick := _decided_by_summary(model, self.plan.layout)):
            summarise = partial(_without_terms, summarise)
        trainings = train(layout, source, model.min_samples, summarise, rereads=not quick)
        return trainings[0].keys, [self._table(each, quick, fitted is None) for each in trainings]

    def _table(self, training: Training, quick: bool, unfitted: bool) -> Table:
        """If the model is otherwise `unfitted`, nothing has yet told of the rows left out."""
        found = self._from_summaries(training) if quick else None
        found = found or self._from_refits(training)
        tried = (found.status != Status.TOO_FEW_ROWS) & (found.weight + found.missed > 0)
        lost = (tried & (found.weight == 0)).any(axis=1) & ~failed(training.status)
        tried &= ~(lost | failed(training.status))[:, None]
        # Random folds of a small group are uneven.
        shares = tried * (found.weight if self.cv.folds_type is RandomFolds else 1.0)
        mean = Validation.of_table((found.loss / found.weight)[:, :, None], shares)
        self._warn(training, int(found.missed[tried].sum()), int(lost.sum()), unfitted)
        return Table([finite(mean.errors[:, 0]), finite(mean.std_errors[:, 0]), mean.n_folds])

    def _warn(self, training: Training, missed: int, lost: int, unfitted: bool) -> None:
        found = {
            f"{missed:,} held-out rows are left out, since the other folds do not identify their "
            "predictions, as with a level that occurs in one fold": missed,
            f"`cv_error` is null in {lost:,} of {training.keys.height:,} groups, where the rows "
            "outside a fold give no fit, or none that predicts it": lost,
        }
        for words in nan_in_words(training.made_nan, self.layout.computed) if unfitted else ():
            found[f"{words}; those were left out"] = 1
        if causes := "; ".join(cause for cause, count in found.items() if count):
            warn(f"cross-validating {self.plan.model.name} of {training.target.name!r}: {causes}")

    def _from_summaries(self, training: Training) -> _HeldOut | None:
        """None if some rows must be told from the rest of their fold, which no summary can."""
        folds: Folds = self.cv.folds_of(training)
        if isinstance(folds, RandomFolds) and (have_copies(folds) & ~failed(training.status)).any():
            return None
        trained, tested, owners = folds.trained(), folds.parts.values, folds.parts.owners
        each = replace(
            training,
            keys=pl.DataFrame(height=len(owners)),
            learned=replace(stacks.take(training.learned, owners), centres=trained.centres),
            accumulated=trained,
        )
        solution = as_linear(self.plan.model.fit(each))
        if len(chosen := np.flatnonzero(solution.status == Status.RANK_DEFICIENT)):
            left, right, learned = stacks.take((trained, tested, each.learned), chosen)
            both = left.merge(right)
            system = System(both, each.design.rounding(both, learned), each.intercept)
            if (system.rank + each.intercept > solution.rank[chosen]).any():
                return None
        lost = failed(solution.status)
        found = _squares(solution, tested), tested.weight * ~lost, tested.counts.used * lost
        return stacks.transform(folds.parts.table, _HeldOut(*found, solution.status))

    def _from_refits(self, training: Training) -> _HeldOut:
        model, source = self.plan.model, training.rows_source()
        # What the bases learned of all the rows stays, so that they cover the held-out ones.
        layout = replace(self.plan.layout, design=training.design, targets=(training.target,))
        splits = Splits.of(self.cv, training, self.identity, pooled=not model.separate_groups)
        splitter = _Splitter(training.encoding, splits)

        def held_out(fold: int) -> _HeldOut:
            rows, learned = _Outside(source, splitter, fold), [training.learned]
            (own,) = accumulate_all(
                layout, rows, training.keys, learned, model.min_samples, model.summariser(layout)
            )
            fitted = Fitted.of(Plan(model, layout), [own])
            task = partial(_losses_in, fitted, splitter.for_pass(), fold)
            sums = source.reduce(task, len(layout.design.terms) + 2)[1]
            return _HeldOut(*sums, fitted.targets[0].solution.status)

        each = map(held_out, range(splits.count))
        return stacks.transform(lambda *columns: np.stack(columns, axis=1), *each)


def _decided_by_summary(model: Model, layout: Layout) -> bool:
    """Whether its predictions need only the plain summary, as they do under any `cov`."""
    plain: Any = model
    if getattr(model, "cov", None) is not None:
        plain = replace(plain, cov=None)
    return model.separate_groups and plain.needs_only_summary and plain.summariser(layout) is None


def _without_terms(summarise: Summarise, view: View) -> Any:
    return summarise(replace(view, rows=replace(view.rows.screen(), inputs=[], expand=None)))


def _squares(solution: LinearSolution, tested: Summary) -> Array:
    """Σ w·r² of the tested rows."""
    if (centres := solution.summary.centres) is not None:
        tested = tested.about(centres)
    apart = (tested.shift[:, :-1] - solution.origin) + tested.offset[:, :-1]
    mean = (tested.shift[:, -1] - solution.level) + tested.offset[:, -1]
    residuals = tested.r[:, :, -1] - times(tested.r[:, :, :-1], solution.slopes)
    return dot(residuals, residuals) + tested.weight * np.square(mean - dot(apart, solution.slopes))  # type: ignore[no-any-return]


class _Splitter:
    """The places of a batch's rows. A frame in memory is one batch, which is placed only once."""

    def __init__(self, encoding: Encoding, splits: Splits) -> None:
        self.encoding, self.splits = encoding, splits
        self._last: tuple[Batch, Places] | None = None

    def for_pass(self) -> Callable[[Batch], Places]:
        return partial(self._places, self.splits.for_pass())

    def _places(self, splits: Splits, batch: Batch) -> Places:
        if self._last is None or self._last[0] is not batch:
            self._last = batch, splits(self.encoding.training_view(batch))
        return self._last[1]


class _Outside(Source):
    """A source with a null target in the rows that a fold does not train on. All groups stay."""

    def __init__(self, source: Source, splitter: _Splitter, fold: int) -> None:
        self._source, self._splitter, self._fold = source, splitter, fold

    @property
    def room(self) -> int:
        return self._source.room

    def map(self, task: Callable[[Batch], T], width: int) -> Iterator[T]:
        return self._source.map(self._on_trained(task), width)

    def reduce(self, task: Callable[[Batch], T], width: int) -> tuple[pl.DataFrame, T]:
        return self._source.reduce(self._on_trained(task), width)

    def whole(self) -> Batch:
        return self._on_trained(lambda batch: batch)(self._source.whole())

    def _on_trained(self, task: Callable[[Batch], T]) -> Callable[[Batch], T]:
        places, name = self._splitter.for_pass(), self._splitter.encoding.target.column

        def run(batch: Batch) -> T:
            trained = pl.Series(places(batch).trained(self._fold))
            hidden = Batch(batch.frame.with_columns(pl.when(trained).then(exact(name))), batch.by)
            hidden.grouping = batch.grouping
            return task(hidden)

        return run


def _losses_in(
    fitted: Fitted, places: Callable[[Batch], Places], fold: int, batch: Batch
) -> tuple[Array, Array, Array]:
    (keys, partition), tested = batch.grouping, places(batch).tested(fold)
    partition = Partition.from_codes(partition.codes[tested], partition.n_groups)
    held = Batch(batch.frame.filter(tested), batch.by)
    held.grouping = keys, partition
    (predicted,), source = fitted.predictions(held, Misses()), fitted.plan.layout.weights
    missed, losses = np.isnan(predicted.values), losses_of(predicted, held.floats(predicted.target))
    weights = np.where(missed, 0.0, 1.0 if source is None else held.floats(source))
    sums = partition.sums([np.where(missed, 0, weights * losses), weights])
    total, weight = sums.astype(np.float64).T  # sums of no rows are integers
    return total, weight, partition.count(missed)
