"""Average marginal effects, with standard errors by the delta method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_regr.arguments import each, share, text
from polars_regr.design.basis import Number
from polars_regr.design.categorical import Categorical
from polars_regr.design.changes import Leaves
from polars_regr.design.layout import Layout
from polars_regr.design.variables import Variable, moving_inputs, variables_of
from polars_regr.frame.inputs import Catalog, Reader
from polars_regr.frame.keys import look_up
from polars_regr.frame.numbers import as_numbers
from polars_regr.inference.student import Tests
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array, times
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.solution import LinearSolution
from polars_regr.models.inferential import Inferential, with_inference
from polars_regr.models.model import Model, TargetFit, as_linear
from polars_regr.passes.batch import Batch
from polars_regr.passes.source import Source
from polars_regr.results.fitted import Fitted, Misses, Plan, serving
from polars_regr.results.group_verbs import Table, labelled
from polars_regr.results.inference_verbs import TEST_SCHEMA
from polars_regr.results.margin_sums import Move, margin_sums
from polars_regr.results.missed import Missed
from polars_regr.results.reading_verb import Reading, ReadingVerb, columns_behind
from polars_regr.solvers.iterative.links import LINKS

Names: TypeAlias = str | Sequence[str]

# The relative error of a gradient: that of long sums, and of a spline's pieces.
_ROUNDING = 1e-11


@dataclass(frozen=True)
class Margins(ReadingVerb):
    """Every row counts the same. Of the fit's `own` rows, those that it left out are left out."""

    name = "margins"
    several_rows = True

    names: tuple[str, ...] | None
    level: float
    own: bool

    @classmethod
    def of(cls, columns: Any, level: float, *, own: bool) -> "Margins":
        if isinstance(columns, pl.Expr | pl.DataFrame | pl.LazyFrame):
            raise TypeError("`columns` takes a name or a list of names; other rows go in `data=`")
        columns = [columns] if isinstance(columns, str) else columns
        if (names := None if columns is None else each("columns", columns, text)) == ():
            raise ValueError("`columns` is empty; name some, or leave it out for all")
        return cls(names, share("level", level), own)

    @classmethod
    def suits(cls, model: Model) -> bool:
        return model.has_inference

    def check(self, model: Model) -> None:
        super().check(model)
        if model.absorbed and model.link != "identity":
            raise TypeError(
                f"under the {model.link} link, `margins()` depends on the absorbed effects, and "
                "would ignore their uncertainty; use `inference(exponentiate=True)`, or make "
                "them features with `regr.categorical`"
            )

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return list(TEST_SCHEMA)

    def reading(self, plan: Plan, layout: Layout, catalog: Catalog) -> Reading:
        variables, moving = variables_of(layout, self.names), moving_inputs(layout)
        behind = (columns_behind(layout, moving[i]) for each in variables for i in each.computed)
        inputs = [*(layout.inputs if self.own else layout.predictors), *chain(*behind)]
        return _Averaging(plan, layout, inputs, self, variables)


@dataclass(frozen=True, eq=False)
class _Averaging(Reading):
    verb: Margins
    variables: Sequence[Variable]

    def tables(self, fitted: Fitted | None, source: Source) -> tuple[pl.DataFrame, list[Table]]:
        assert fitted is not None
        averages = [_Average(fit, self.variables) for fit in fitted.targets]
        if self.verb.own and (straight := self._straight(fitted)) is not None:
            groups, level = np.arange(len(straight)), self.verb.level
            return fitted.keys, [
                a.table(groups, np.ones(len(groups)), straight, level) for a in averages
            ]
        task = partial(self._sums, fitted, averages)
        keys, (totals, missed) = source.reduce(task, len(fitted.plan.layout.design.terms) + 2)
        misses, groups = missed.total(new=True), look_up(fitted.keys, keys)
        if misses.unseen:
            misses.quote_unseen(fitted.keys, keys)
        misses.warn("margins leave out")
        pairs = zip(averages, totals, strict=True)
        return keys, [each.table(groups, *total, self.verb.level) for each, total in pairs]

    def _straight(self, fitted: Fitted) -> Array | None:
        """The sums of any one row, if the margins are just coefficients. That spares a pass."""
        design = fitted.plan.layout.design
        lines = {own.start: t.start for part, own, t in design.spans if isinstance(part, Number)}
        if fitted.plan.model.link != "identity" or not all(
            v.is_number and not v.computed and lines.keys() >= set(v.direct) for v in self.variables
        ):
            return None
        sums = np.zeros((len(self.variables), 2 + len(design.terms)))
        for row, variable in zip(sums, self.variables, strict=True):
            row[[2 + lines[position] for position in variable.direct]] = 1
        return np.broadcast_to(sums, (fitted.keys.height, *sums.shape))

    def _sums(
        self, fitted: Fitted, averages: Sequence["_Average"], batch: Batch
    ) -> tuple[tuple[tuple[Array, Array], ...], Missed]:
        """Each target's sums, and the batch's misses."""
        groups, misses = look_up(fitted.keys, batch.grouping[0]), Misses(new=True)
        if self.verb.own:
            each = [fit.training_view(batch).rows.screen() for fit in fitted.targets]
        else:
            rows, found = batch.rows(fitted.plan.layout, None), fitted.predictions(batch, misses)
            each = [replace(rows, dropped=np.isnan(own.values)) for own in found]
        missed = Missed.of(misses, len(groups))
        pairs = zip(averages, each, strict=True)
        return tuple(average.sums(batch, rows, groups) for average, rows in pairs), missed


class _Average:
    """The margins of one target's fit. A number has one `Move`, and a label one for each level."""

    def __init__(self, fit: TargetFit, variables: Sequence[Variable]) -> None:
        # The last place is that of the position -1, a group that was not fitted.
        self._fit, self._places = serving(fit, np.append(np.arange(fit.keys.height), -1))
        self._variables = variables
        self._leaves = Leaves(fit.design, self._fit.learned, self._fit.keys.height)

    def sums(self, batch: Batch, rows: Rows, groups: Array) -> tuple[Array, Array]:
        """How many rows each of the batch's groups has, and their `margin_sums`."""
        fit, extras = self._fit, dict(rows.extras)
        moves = [move for each in self._variables for move in self._moves(each, batch, extras)]
        rows = replace(rows, weights=None, extras=extras, expand=None, screened=True)
        if rows.dropped is not None:
            rows = rows.compact()
        curve = None if fit.model.link == "identity" else LINKS[fit.model.link].curve
        sums = margin_sums(fit.linear, self._leaves, curve, moves, rows, self._places[groups])
        return rows.partition.sizes.copy(), sums

    def table(self, groups: Array, counts: Array, sums: Array, level: float) -> Table:
        """`groups` gives the positions in the fit, or -1."""
        names, effects, start = [], [sums[:, :0]], 0
        for variable in self._variables:
            names += self._names(variable)
            count = 1 if variable.is_number else len(self._levels(variable))
            found, start = sums[:, start : start + count] / counts[:, None, None], start + count
            effects.append(found if variable.is_number or not count else _from_reference(found))
        values, errors = np.full((2, len(groups), len(names)), np.nan)
        groups = self._places[groups]
        dof, known = np.ones(len(groups)), np.flatnonzero(groups >= 0)
        if len(known) and names:
            model, solution = with_inference(self._fit.model, "this"), self._fit.completed
            problems = stacks.take(as_linear(solution), groups[known]), np.hstack(effects)[known]
            tested = stacks.in_chunks(partial(_delta_method, model), problems, len(known))
            values[known], errors[known], dof[known] = tested
        return labelled(names, Tests.of(values, errors, dof, level))

    def _labels(self, variable: Variable) -> Categorical | None:
        basis = None if variable.labels is None else self._leaves.bases[variable.labels][0]
        return basis if isinstance(basis, Categorical) else None

    def _levels(self, variable: Variable) -> pl.Series:
        if (basis := self._labels(variable)) is None:
            return pl.Series([False, True])
        assert basis.levels is not None
        return basis.levels.cast(variable.source.dtype, strict=False)

    def _names(self, variable: Variable) -> list[str]:
        if (basis := self._labels(variable)) is None:
            return [variable.name]
        return [f"{variable.name}[{label}]" for label in basis.labels[1:]]

    def _moves(self, variable: Variable, batch: Batch, extras: dict[str, Array]) -> Iterator[Move]:
        """What differs from row to row is put in `extras`."""
        layout = self._fit.layout

        def kept(values: Array) -> str:
            extras[name := f"move {len(extras)}"] = values
            return name

        if variable.is_number:
            rates = batch.frame.with_columns(
                **{f"__regr_rate{i}": e for i, e in variable.computed.items()}
            )
            computed = {i: kept(_floats(rates[f"__regr_rate{i}"])) for i in variable.computed}
            yield Move(dict.fromkeys(variable.direct, 1.0) | computed, is_slope=True)
            return
        levels, moving = self._levels(variable), moving_inputs(layout)
        direct = {i: self._encoded(i, lambda _: levels) for i in variable.direct}
        slots = {moving[i].column: layout.computed[moving[i].column] for i in variable.computed}
        for place in range(len(levels)):
            inputs: dict[int, float | str] = {i: float(own[place]) for i, own in direct.items()}
            if slots:
                column = levels.new_from_index(place, batch.frame.height)
                frame = batch.frame.with_columns(column.alias(variable.source.column))
                read = Reader(frame.with_columns(**slots))
                inputs |= {i: kept(self._encoded(i, read)) for i in variable.computed}
            yield Move(inputs, is_slope=False)

    def _encoded(self, position: int, read: Any) -> Array:
        if position < len(self._leaves.bases):
            return _floats(self._leaves.bases[position][0].encode(read)[0])
        return _floats(as_numbers(read(moving_inputs(self._fit.layout)[position])))


def _floats(series: pl.Series) -> Array:
    return series.cast(pl.Float64).fill_null(np.nan).to_numpy()


def _from_reference(means: Array) -> Array:
    """Each later level's `(G, levels, ·)` less those of the first that the group has."""
    every, first = np.arange(len(means)), np.isfinite(means).all(axis=2).argmax(axis=1)
    differences: Array = means - means[every, first][:, None]
    differences[every, first] = np.nan
    return differences[:, 1:]


def _delta_method(model: Inferential, part: tuple[LinearSolution, Array]) -> tuple[Array, ...]:
    solution, effects = part
    estimate, values, gradients = model.estimate(solution), effects[:, :, 0], effects[:, :, 2:]
    if model.link == "identity":
        values = values + times(gradients, solution.slopes)
    if solution.intercept:  # the terms were taken about their shift, and not their mean
        constant = effects[:, :, 1:2]
        gradients = gradients - constant * estimate.whitening.offset[:, None]
        gradients = np.concatenate([constant, gradients], axis=2)
    known = estimate.identifies(gradients, _ROUNDING) & np.isfinite(values)
    errors = estimate.errors_at(estimate.whitened(gradients))
    return np.where(known, values, np.nan), np.where(known, errors, np.nan), estimate.dof
