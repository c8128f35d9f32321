"""Cross-validated errors along a grid of penalties, from the summaries of the folds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, TypeAlias, TypeVar

import numpy as np

from polars_regr.compat import thread_count
from polars_regr.linalg import stacks, threads
from polars_regr.linalg.arrays import Array, Floats, Ints
from polars_regr.linalg.narrowing import narrowed, own_columns
from polars_regr.linalg.ragged import Ragged
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.system import Rounding, System
from polars_regr.solvers.fold_parts import pooled
from polars_regr.solvers.folds import Folds
from polars_regr.solvers.penalised.path import Penalty, effective_dof, solve_path
from polars_regr.solvers.penalised.working_set import WorkingSet

S = TypeVar("S")
T = TypeVar("T")

# Turns alphas `(G, A)` and total weights `(G, 1)` into strengths.
Strength: TypeAlias = Callable[[Array, Array], Array]

# Threads share the interpreter, and gain only if each of a path's many steps has much to do.
_PATH_CELLS = 1 << 23
_SHARED_CELLS, _SHARED_LASSO_CELLS = 1 << 18, 1 << 22  # less than this is not worth a thread
_CACHED_CELLS = 1 << 16
# Errors this close are tied, so that rounding does not choose among them.
_TIE = 1e-11


@dataclass(frozen=True)
class Validation(Stack):
    """The mean loss of held-out rows `(G, A)` and its standard error.

    `n_folds` counts the folds behind them; it is zero for generalised cross-validation.
    """

    errors: Annotated[Floats, "G A"]
    std_errors: Annotated[Floats, "G A"]
    n_folds: Annotated[Ints, "G"]

    @classmethod
    def of(cls, errors: Array, shares: Ragged) -> "Validation":
        """From each fold's errors `(N, A)`. A fold counts by its share, and not at all for zero."""
        weights = shares.values[:, None]
        n_folds, total = shares.sum((shares.values > 0).astype(np.int64)), shares.sum(weights)
        errors = np.where(weights > 0, errors, 0)
        mean = shares.sum(weights * errors) / total
        errors -= mean[shares.owners]
        errors *= errors
        errors *= weights
        return cls(mean, np.sqrt(shares.sum(errors) / (total * (n_folds - 1)[:, None])), n_folds)

    @classmethod
    def of_table(cls, errors: Array, shares: Array) -> "Validation":
        """The same from errors `(G, K, A)` and shares `(G, K)`."""
        runs = Ragged(shares.ravel(), np.full(len(shares), shares.shape[1]))
        return cls.of(errors.reshape(shares.size, errors.shape[2]), runs)

    def choose(self, *, within_one_se: bool) -> Array:
        """The place of each group's strongest penalty that is as good as the best."""
        errors = np.where(np.isnan(self.errors), np.inf, self.errors)
        best = errors.argmin(axis=1)[:, None]
        limit = np.take_along_axis(errors, best, axis=1) * (1 + _TIE)
        if within_one_se:
            limit += np.nan_to_num(np.take_along_axis(self.std_errors, best, axis=1))
        return (errors <= limit).argmax(axis=1)  # type: ignore[no-any-return]


def path_cells(summary: Summary, n_alphas: int) -> int:
    """About how many numbers it takes to follow one path."""
    _, height, width = summary.r.shape
    return int((n_alphas + 2 * height) * width)


def in_path_chunks(function: Callable[[S], T], stack: S, penalty: Penalty, cells: int) -> T:
    """Like `stacks.in_chunks`, where the work on each group takes `cells` numbers."""
    count = stacks.extent(stack)[0]
    least = _SHARED_LASSO_CELLS if penalty.l1_ratio == 1 else _SHARED_CELLS
    shared = max(-(-count // thread_count()), least // cells)
    chunks = threads.spans(count, min(_PATH_CELLS // cells, shared))
    return stacks.concat(threads.run(lambda chunk: function(stacks.take(stack, chunk)), chunks))


def cross_validate(
    folds: Folds, system: System, penalty: Penalty, alphas: Array, strength: Strength
) -> Validation:
    """Validate descending `alphas` `(G, A)`. `system` is that of all the groups' rows."""
    if (places := own_columns(system.summary)) is not None:
        folds = folds.changed(lambda values, owners: narrowed(values, places[owners]))
        rounding = Rounding(np.take_along_axis(system.rounding.noise, places[:, :-1], axis=1))
        system = System(narrowed(system.summary, places), rounding, system.intercept)
    parts, unfair = folds.parts, folds.unfair(system.rank)
    trained, tested, owners = folds.trained(), parts.values, parts.owners
    usable = (trained.weight > 0) & (tested.weight > 0) & ~(unfair | system.overflowed)[owners]
    at = np.flatnonzero(usable)
    intercept = system.intercept

    def test(part: tuple[Summary, Summary, Rounding, Array]) -> Array:
        train, held_out, rounding, grid = part
        strengths = strength(grid, train.weight[:, None])
        slopes = solve_path(System(train, rounding, intercept), penalty, strengths)
        return _held_out_squares(train, held_out, slopes, intercept) / held_out.weight[:, None]

    pairs = (trained, tested) if usable.all() else stacks.take((trained, tested), at)
    problems = (*pairs, *stacks.take((system.rounding, alphas), owners[at]))
    cells, errors = path_cells(system.summary, alphas.shape[1]), alphas[:0]
    if len(at):
        errors = in_path_chunks(test, problems, penalty, cells)
    errors = stacks.scatter(errors, at, len(owners))

    result = Validation.of(errors, Ragged(folds.shares() * usable, parts.sizes))
    if len(chosen := np.flatnonzero(unfair & (system.summary.counts.used > 1))):
        own = System(*stacks.take((system.summary, system.rounding), chosen), intercept)
        strengths = strength(alphas[chosen], own.summary.weight[:, None])
        result = stacks.put(result, chosen, _generalised(own, penalty, strengths))
    return result


def cross_validate_sparse(
    folds: Folds, system: WorkingSet, penalty: Penalty, alphas: Array, strength: Strength
) -> Validation | None:
    """The same for one group, if few of its terms are active at any of `alphas`."""
    weakest = strength(alphas[:, -1], system.summary.weight)
    if not (tested := folds.parts.each()) or folds.unfair(system.rank).any():
        return None
    if not system.is_sparse(penalty, weakest):
        return None
    trained = list(map(folds.trained_for, range(len(tested))))
    weights = [sum(fold.weight[0] for fold in own) for own in trained]
    at = np.flatnonzero((np.array(weights) > 0) & (folds.parts.values.weight > 0))

    def test(place: int) -> Array | None:
        train, held_out = pooled(trained[place]), tested[place]
        own = WorkingSet(train, system.rounding, system.intercept)
        if (slopes := own.solve_path(penalty, strength(alphas, train.weight[:, None]))) is None:
            return None
        return _held_out_squares(train, held_out, slopes, system.intercept) / held_out.weight

    errors = [found for found in threads.run(test, at.tolist()) if found is not None]
    if not errors or len(errors) < len(at):
        return None
    return Validation.of_table(np.stack(errors, axis=1), folds.shares()[None, at])


def _held_out_squares(train: Summary, test: Summary, slopes: Array, intercept: bool) -> Array:
    """Σ w·r² `(G, A)` of the rows of `test`, predicted by fits to those of `train`."""
    level = (test.shift - train.shift) + (test.offset - train.offset) if intercept else test.mean
    rows = np.concatenate([test.r, (np.sqrt(test.weight)[:, None] * level)[:, None]], axis=1)
    squares = np.empty((len(rows), slopes.shape[2]))
    for span in threads.spans(len(rows), _CACHED_CELLS // (rows.shape[1] * slopes.shape[2])):
        residuals = rows[span, :, :-1] @ slopes[span]
        residuals -= rows[span, :, -1:]
        np.einsum("gma,gma->ga", residuals, residuals, out=squares[span])
    return squares


def _generalised(system: System, penalty: Penalty, strengths: Array) -> Validation:
    """Leave-one-out errors, if every row had the mean leverage."""
    summary, slopes = system.summary, solve_path(system, penalty, strengths)
    l2, n = penalty.per_term(system)[1], summary.counts.used[:, None]
    dof = np.stack(
        [
            effective_dof(system.x, slopes[:, :, place], strengths[:, place, None] * l2, penalty)
            for place in range(strengths.shape[1])
        ],
        axis=1,
    )
    left = 1 - (dof + system.intercept) / n
    squares = _held_out_squares(summary, summary, slopes, system.intercept)
    errors = np.where(left > 1e-6, squares / summary.weight[:, None] / left**2, np.nan)
    return Validation(errors, errors * np.sqrt(2 / n), np.zeros(len(n), np.int64))
