"""The verbs' signatures, shared by the three interfaces."""

from typing import Generic, TypeVar

from polars_regr.results.group_verbs import Coefficients, GroupVerb, History, Metrics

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
