"""The verbs' signatures, shared by the three interfaces."""

from typing import Generic, TypeVar

import polars as pl

from polars_regr.api.adapters import ExprAdapter
from polars_regr.arguments import Columns, as_column, as_columns, flag, share
from polars_regr.results.decomposition import ErrorDecomposition
from polars_regr.results.diagnosis import Diagnose
from polars_regr.results.effects import Effects
from polars_regr.results.group_verbs import Coefficients, GroupVerb, History, Metrics, Path
from polars_regr.results.hypotheses import Anova, Contrast, Test
from polars_regr.results.inference_verbs import (
    CovarianceMatrix,
    Inference,
)
from polars_regr.results.population import Population
from polars_regr.results.tree_verbs import Importances, Rules

Output = TypeVar("Output")


class GroupVerbs(Generic[Output]):
    """The verbs that describe each group's fit. Results are sorted by key."""

    def _per_group(self, verb: GroupVerb) -> Output:
        raise NotImplementedError

    def coefficients(self) -> Output:
        """A row per group: `intercept`, then a column per term. Null where not identified."""
        return self._per_group(Coefficients())

    def metrics(self) -> Output:
        """A row per group: `status`, row counts, and measures of fit."""
        return self._per_group(Metrics())

    def history(self) -> Output:
        """Gradient descent's loss (mean squared error), gradient and coefficients at each step."""
        return self._per_group(History())

    def path(self) -> Output:
        """A row per group and `alpha`: the cross-validated error, and the coefficients."""
        return self._per_group(Path())

    def error_decomposition(self) -> Output:
        """A row per group: how much of the mean squared error a better model could remove."""
        return self._per_group(ErrorDecomposition())

    def rules(self) -> Output:
        """A row per leaf of a tree: its condition in words, and its prediction."""
        return self._per_group(Rules())

    def importances(self) -> Output:
        """Each term's share of the squared error that a tree's splits remove."""
        return self._per_group(Importances())

    def inference(self, level: float = 0.95, *, exponentiate: bool = False) -> Output:
        """A row per group and term: the estimate, its standard error, test and interval.

        Args:
            exponentiate: Give odds or rate ratios: `exp` of the estimate and its limits, with the
                delta method's standard error. The test is then that the ratio is one.
        """
        return self._per_group(Inference(share("level", level), flag("exponentiate", exponentiate)))

    def test(self, *restrictions: Columns) -> Output:
        """A row per group: Wald's test that all the restrictions are zero.

        Args:
            restrictions: A feature's name (all its terms), a term's name, a selector of terms, or
                an expression of terms, such as `pl.col("a") - pl.col("b")`.
        """
        given = [one for each in restrictions for one in as_columns("restrictions", each)]
        return self._per_group(Test(restrictions=given, at_a_time=isinstance(self, ExprAdapter)))

    def contrast(self, *exprs: Columns, level: float = 0.95, **named: str | pl.Expr) -> Output:
        """A row per group and expression of terms: its estimate, error, test and interval.

        `pl.col("a")` is the coefficient of `a`. Non-linear expressions use the delta method.
        """
        verb = Contrast(
            unnamed=[one for each in exprs for one in as_columns("exprs", each)],
            named={name: as_column(name, given) for name, given in named.items()},
            level=share("level", level),
            at_a_time=isinstance(self, ExprAdapter),
        )
        return self._per_group(verb)

    def anova(self) -> Output:
        """A row per group and feature: the type II test that all its terms are zero."""
        return self._per_group(Anova())

    def diagnose(self) -> Output:
        """A row per group and check: of collinearity, the residuals, and any instruments."""
        return self._per_group(Diagnose())

    def covariance(self) -> Output:
        """A row per group and term: the covariance matrix of the coefficients."""
        return self._per_group(CovarianceMatrix())

    def effects(self) -> Output:
        """A row per group, absorbed effect and level: its estimate."""
        return self._per_group(Effects())

    def population(self, level: float = 0.95) -> Output:
        """Of `mixed`, a row per term: the groups' common mean, its tests, and their spread."""
        return self._per_group(Population(share("level", level)))
