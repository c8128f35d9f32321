"""The verbs' signatures, shared by the three interfaces."""

from typing import Generic, TypeVar

from polars_regr.arguments import share
from polars_regr.results.decomposition import ErrorDecomposition
from polars_regr.results.effects import Effects
from polars_regr.results.group_verbs import Coefficients, GroupVerb, History, Metrics, Path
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

    def inference(self, level: float = 0.95) -> Output:
        """A row per group and term: the estimate, its standard error, test and interval."""
        return self._per_group(Inference(share("level", level)))

    def covariance(self) -> Output:
        """A row per group and term: the covariance matrix of the coefficients."""
        return self._per_group(CovarianceMatrix())

    def effects(self) -> Output:
        """A row per group, absorbed effect and level: its estimate."""
        return self._per_group(Effects())

    def population(self, level: float = 0.95) -> Output:
        """Of `mixed`, a row per term: the groups' common mean, its tests, and their spread."""
        return self._per_group(Population(share("level", level)))
