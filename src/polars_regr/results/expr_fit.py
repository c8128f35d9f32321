"""A model inside an expression."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import polars as pl

from polars_regr.arguments import text
from polars_regr.columns.numbers import to_frame, to_lists
from polars_regr.engine.batch import Batch
from polars_regr.engine.expression import Operands, when_resolved
from polars_regr.engine.layout import Request
from polars_regr.engine.source import MemorySource
from polars_regr.errors import WarnOnce
from polars_regr.models.base import Model, floats
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.group_verbs import GroupVerb, require_verb
from polars_regr.results.row_verbs import Misses, Residuals, RowVerb
from polars_regr.results.score import Score
from polars_regr.results.trouble import summary
from polars_regr.results.verbs import GroupVerbs, Interval, augment_verb, predict_verb


class Unfinished:
    """Base of the models of expressions, which are expressions only once they have a verb."""

    if not TYPE_CHECKING:

        def __iter__(self):  # the first thing that Polars tries on an argument it does not know
            raise TypeError(
                "a model is not yet an expression; choose a result, such as `.residuals()` or "
                "`.coefficients()`"
            )


class ExprFit(GroupVerbs[pl.Expr], Unfinished):
    """A model of an expression, fitted in each group of `.over` or `group_by`.

    Its verbs are expressions: Float64 for one column, a struct for several, and a list of
    structs where a group has several rows.
    """

    def __init__(self, model: Model, request: Request) -> None:
        self._model, self._request = model, request

    def predict(
        self, *, name: str = "prediction", interval: Interval | None = None, level: float = 0.95
    ) -> pl.Expr:
        """Each row's prediction; with `interval`, a struct that also has its limits."""
        return self._per_row(predict_verb(name, interval, level), name)

    def residuals(self, *, name: str = "residual") -> pl.Expr:
        """Each row's target minus its prediction."""
        return self._per_row(Residuals(text("name", name)), name)

    def augment(self, *, prefix: str = "", diagnostics: bool = False) -> pl.Expr:
        """A struct of each row's `prediction` and `residual`, and any diagnostics."""
        return self._per_row(augment_verb(prefix, diagnostics), "augment")

    def score(self) -> pl.Expr:
        """A struct of each group's unweighted prediction errors."""
        return self._per_group(Score())

    def _per_group(self, verb: GroupVerb) -> pl.Expr:
        require_verb(self._model, verb.name)
        return self._expression(partial(_group_expression, verb)).alias(verb.name)

    def _per_row(self, verb: RowVerb, name: str) -> pl.Expr:
        verb.check(self._model)
        return self._expression(partial(_row_expression, verb)).alias(name)

    def _expression(self, build: Callable[["_Run", Operands], pl.Expr]) -> pl.Expr:
        return when_resolved(
            self._request, lambda layout, operands: build(_Run(Plan(self._model, layout)), operands)
        )

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            way_out = "; first choose a result, as in `.residuals().over(...)`"
            raise AttributeError(
                f"a model has no {name!r}{way_out * hasattr(pl.Expr, name)}", name=name, obj=self
            )

    def __repr__(self) -> str:
        return f"ExprFit: {self._model.name}; a verb such as `.residuals()` gives an expression"


class _Run:
    """Fits the batches of one query, and warns about the first that is in trouble."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self._warn = plan, WarnOnce()

    def fit(self, batch: Batch) -> Fitted:
        fitted = self.plan.fit(MemorySource(batch))
        # Polars also calls with an empty group, where the frame has none.
        if batch.frame.height:
            self._warn(summary(fitted))
        return fitted


def _group_expression(verb: GroupVerb, run: _Run, operands: Operands) -> pl.Expr:
    dtype: pl.DataType = pl.Struct(verb.schema(run.plan, ()))
    if verb.several_rows or run.plan.layout.several_targets:
        dtype = pl.List(dtype)

    def compute(batch: Batch) -> pl.Series:
        frame, sizes = verb.evaluate(run.fit(batch))
        return frame.to_struct() if sizes is None else to_lists(frame.to_struct(), sizes)

    return operands.per_group(compute, dtype)


def _row_expression(verb: RowVerb, run: _Run, operands: Operands) -> pl.Expr:
    names = verb.names(run.plan)

    def compute(batch: Batch) -> pl.Series:
        columns = verb.evaluate(run.fit(batch), batch, Misses())
        return columns[0] if len(names) == 1 else to_frame(columns).to_struct()

    return operands.per_row_of_group(
        compute, pl.Float64() if len(names) == 1 else pl.Struct(floats(*names))
    )
