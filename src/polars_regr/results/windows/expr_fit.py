"""A window model inside an expression."""

from collections.abc import Callable

import polars as pl

from polars_regr.arguments import text
from polars_regr.columns.numbers import to_frame, to_lists
from polars_regr.engine.batch import Batch
from polars_regr.engine.expression import Operands, when_resolved
from polars_regr.engine.layout import Request
from polars_regr.errors import WarnOnce
from polars_regr.models.windows import WindowModel
from polars_regr.results.expr_fit import Unfinished
from polars_regr.results.fitted import Plan
from polars_regr.results.group_verbs import require_verb
from polars_regr.results.score import Score
from polars_regr.results.windows.run import WindowRun
from polars_regr.results.windows.verbs import (
    Augment,
    Length,
    Predict,
    Residuals,
    Summary,
    WindowVerb,
    WindowVerbs,
    horizon_of,
    scores,
)


class ExprWindowFit(WindowVerbs[pl.Expr], Unfinished):
    """One fit for each row, within each group of `.over` or `group_by`.

    Forecasts use the window that ended `horizon` rows, or that long, before the row. They never
    use a row tied with it on `order_by`, unless `horizon` is 0, which is in-sample.
    """

    def __init__(self, model: WindowModel, request: Request) -> None:
        self._model, self._request = model, request

    def predict(self, *, name: str = "prediction", horizon: Length = 1) -> pl.Expr:
        """Each row's forecast."""
        return self._per_row(Predict(text("name", name), horizon_of(horizon)), name)

    def residuals(self, *, name: str = "residual", horizon: Length = 1) -> pl.Expr:
        """Each row's target minus its forecast."""
        return self._per_row(Residuals(text("name", name), horizon_of(horizon)), name)

    def augment(self, *, prefix: str = "", horizon: Length = 1) -> pl.Expr:
        """A struct of each row's forecast, as `prediction`, and its `residual`."""
        return self._per_row(Augment(text("prefix", prefix), horizon_of(horizon)), "augment")

    def score(self, *, horizon: Length = 1) -> pl.Expr:
        """A struct of each group's unweighted forecast errors."""
        verb = Residuals("residual", horizon_of(horizon))

        def build(plan: Plan, operands: Operands, report: WarnOnce) -> pl.Expr:
            verb.schema(plan)

            def compute(batch: Batch) -> pl.Series:
                run = WindowRun(plan, batch, has_all_groups=False)
                table, sizes, trouble = scores(run, run.outlook(verb.horizon), batch, ())
                report(trouble)
                return table.to_struct() if sizes is None else to_lists(table.to_struct(), sizes)

            dtype = pl.Struct(Score().schema(plan, ()))
            return operands.per_group(
                compute, pl.List(dtype) if plan.layout.several_targets else dtype
            )

        return self._expression(build).alias("score")

    def _summary(self, verb: Summary) -> pl.Expr:
        require_verb(self._model, verb.name)
        return self._per_row(verb, verb.name)

    def _per_row(self, verb: WindowVerb, name: str) -> pl.Expr:
        def build(plan: Plan, operands: Operands, report: WarnOnce) -> pl.Expr:
            schema = verb.schema(plan)

            def compute(batch: Batch) -> pl.Series:
                run = WindowRun(plan, batch, has_all_groups=False)
                columns, trouble = verb.evaluate(run, run.outlook(verb.horizon))
                report(trouble)
                return columns[0] if len(schema) == 1 else to_frame(columns).to_struct()

            dtype = next(iter(schema.values())) if len(schema) == 1 else pl.Struct(schema)
            return operands.per_row_of_group(compute, dtype)

        return self._expression(build).alias(name)

    def _expression(self, build: Callable[[Plan, Operands, WarnOnce], pl.Expr]) -> pl.Expr:
        return when_resolved(
            self._request,
            lambda layout, operands: build(Plan(self._model, layout), operands, WarnOnce()),
        )

    def __repr__(self) -> str:
        name = self._model.name
        return f"ExprWindowFit: {name}; a verb such as `.coefficients()` gives an expression"
