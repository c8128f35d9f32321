"""A model inside an expression."""

from typing import TYPE_CHECKING

import polars as pl

from polars_regr.api.adapters import ExprAdapter
from polars_regr.api.verbs import GroupVerbs
from polars_regr.arguments import text
from polars_regr.errors import WarnOnce
from polars_regr.models.cross_validation import CrossValidation
from polars_regr.passes.batch import Batch
from polars_regr.passes.source import MemorySource
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.held_out import FIVE_FOLDS, CrossValidate
from polars_regr.results.inference_verbs import Interval, augment_verb, predict_verb
from polars_regr.results.margins import Margins, Names
from polars_regr.results.problems import problems_of
from polars_regr.results.row_verbs import Residuals
from polars_regr.results.score import Score


class ExprFit(ExprAdapter, GroupVerbs[pl.Expr]):
    """A model of an expression, fitted in each group of `.over` or `group_by`.

    Its verbs are expressions: Float64 for one column, a struct for several, and a list of
    structs where a group has several rows.
    """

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

    def cross_validate(self, cv: CrossValidation = FIVE_FOLDS) -> pl.Expr:
        """A struct of each group's loss on held-out rows, and its standard error."""
        return self._read(CrossValidate.of(cv))

    def margins(self, columns: Names | None = None, *, level: float = 0.95) -> pl.Expr:
        """A list of structs: each column's or level's average change in the prediction."""
        return self._read(Margins.of(columns, level, own=True))

    def _fit_batch(self, plan: Plan, batch: Batch, warn: WarnOnce) -> Fitted:
        fitted = plan.fit(MemorySource(batch))
        if batch.frame.height:  # Polars also calls with an empty group, where the frame has none
            warn(problems_of(fitted))
        return fitted

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            way_out = "; first choose a result, as in `.residuals().over(...)`"
            raise AttributeError(
                f"a model has no {name!r}{way_out * hasattr(pl.Expr, name)}", name=name, obj=self
            )
