"""What `fit.plot` offers."""

from typing import TYPE_CHECKING, Literal, Unpack

from polars_regr.arguments import Data, choice, flag, share
from polars_regr.linalg.status import failed
from polars_regr.report.plots import of_groups, of_windows
from polars_regr.report.plots.drawing import Chart
from polars_regr.report.plots.facets import MOST_CHOSEN, MOST_FACETS, Facets, Names, Pick, RowPick
from polars_regr.report.plots.of_coefficients import coefficient_chart
from polars_regr.report.plots.of_fit import fit_chart
from polars_regr.report.plots.of_residuals import quantile_chart, residual_chart
from polars_regr.report.plots.subjects import (
    CheckData,
    FitSubject,
    WindowSubject,
    with_results,
    with_targets,
)
from polars_regr.results.fitted import Fitted
from polars_regr.results.group_verbs import Coefficients, GroupVerb, History, Path
from polars_regr.results.inference_verbs import Interval
from polars_regr.results.window_fit import Length, WindowRun


class _Menu:
    """Names its charts to whoever prints it, calls it or asks for another."""

    def __repr__(self) -> str:
        charts = ", ".join(f"`.plot.{name}()`" for name in vars(type(self)) if name[0] != "_")
        return f"the charts are {charts}"

    if not TYPE_CHECKING:

        def __call__(self, *args, **kwargs):
            raise TypeError(f"`plot` is not called itself; {self}")

        def __getattr__(self, name):
            raise AttributeError(f"`plot` has no {name!r}; {self}", name=name, obj=self)


class Plots(_Menu):
    """Altair charts of a fit, with a panel for each group and target.

    Their common arguments:
        data: Rows to draw in place of the fitted ones.
        terms: Some of the coefficients, by name.
        groups: A key, a list of keys (tuples, for several `by`), a frame of keys, or a condition
            on them. By default all the groups, or a sample if they are many.
        target: Some of several targets, by name.
        max_points: Of charts of rows. Larger data is sampled, which the chart then states.
        seed: Fixes the samples of groups and of rows.
    """

    def __init__(self, fitted: Fitted, check: CheckData) -> None:
        self._fitted, self._check = fitted, check

    def fit(
        self,
        data: Data | None = None,
        *,
        x: str | None = None,
        interval: Interval | None = "confidence",
        level: float = 0.95,
        **pick: Unpack[RowPick],
    ) -> Chart:
        """The data and the fitted curve; for several features, the target against its prediction.

        Args:
            x: A column or feature to draw the data and the predictions along.
            interval: A model without standard errors has no "confidence" band, and shows none.
            pick: `groups`, `target`, `max_points` and `seed`.
        """
        data = with_targets(data, self._fitted.plan.layout)
        subject = FitSubject(self._fitted, self._check, data, pick, interval=interval, level=level)
        return fit_chart(subject, x)

    def residuals(
        self, data: Data | None = None, *, x: str | None = None, **pick: Unpack[RowPick]
    ) -> Chart:
        """The residuals against the predictions, or against the column or feature `x`.

        Those of a binomial fit are averaged in bins.
        """
        return residual_chart(FitSubject(self._fitted, self._check, data, pick), x)

    def qq(self, data: Data | None = None, **pick: Unpack[RowPick]) -> Chart:
        """The residuals against normal quantiles; standardised, where the model has diagnostics."""
        return quantile_chart(FitSubject(self._fitted, self._check, data, pick, standardise=True))

    def coefficients(
        self,
        *,
        terms: Names = None,
        level: float = 0.95,
        sort: bool | str = False,
        **pick: Unpack[Pick],
    ) -> Chart:
        """The coefficients, with any confidence intervals; for `mixed`, beside the groups' own.

        Args:
            sort: Put the largest estimates first. Groups follow the first slope shown, or the
                term that is named.
        """
        sort = sort if isinstance(sort, str) else flag("sort", sort)
        facets = self._facets(Coefficients(), pick, MOST_CHOSEN)
        return coefficient_chart(self._fitted, facets, terms, share("level", level), sort)

    def path(
        self,
        show: Literal["coefficients", "cv_error"] = "coefficients",
        *,
        terms: Names = None,
        **pick: Unpack[Pick],
    ) -> Chart:
        """The coefficients, or the cross-validated error, against `alpha`."""
        facets = self._facets(Path(), pick)
        choice("show", show, ("coefficients", "cv_error"))
        plan = self._fitted.plan
        if show == "cv_error" and show not in plan.model.metrics_schema(plan.layout):
            raise ValueError("this fit has no `cv_error` to show; fit it with `alpha='cv'`")
        return of_groups.path_chart(self._fitted, facets, show, terms)

    def history(
        self,
        show: Literal["loss", "gradient_norm", "coefficients"] = "loss",
        *,
        terms: Names = None,
        **pick: Unpack[Pick],
    ) -> Chart:
        """Gradient descent's loss, gradient or coefficients at each step."""
        choice("show", show, ("loss", "gradient_norm", "coefficients"))
        return of_groups.history_chart(self._fitted, self._facets(History(), pick), show, terms)

    def _facets(self, verb: GroupVerb, pick: Pick, most: int = MOST_FACETS) -> Facets:
        fitted = self._fitted
        verb.check(fitted.plan.model)
        usable = with_results(fitted)
        if verb.name == "history":  # a descent that did not converge is the one to look at
            for fit in fitted.targets:
                usable |= ~failed(fit.status)
        return Facets.of(fitted.plan.layout, fitted.keys, pick, usable=usable, most=most)


class WindowPlots(_Menu):
    """Altair charts of a moving-window fit. The arguments are those of `Plots` and `predict`."""

    def __init__(self, run: WindowRun, title: str) -> None:
        self._run, self._title = run, title

    def coefficients(
        self, *, terms: Names = None, level: float = 0.95, **pick: Unpack[RowPick]
    ) -> Chart:
        """The coefficients over time, with confidence intervals where the model has them."""
        return of_windows.window_chart(self._run, self._title, pick, terms, share("level", level))

    def fit(self, *, x: str | None = None, horizon: Length = 1, **pick: Unpack[RowPick]) -> Chart:
        """The target and its forecasts, along `order_by` or `x`, or else against each other."""
        return fit_chart(WindowSubject(self._run, self._title, horizon, pick), x)

    def residuals(
        self, *, x: str | None = None, horizon: Length = 1, **pick: Unpack[RowPick]
    ) -> Chart:
        """The forecasts' errors, along `order_by` or `x`, or else against the forecasts."""
        return residual_chart(WindowSubject(self._run, self._title, horizon, pick), x)

    def qq(self, *, horizon: Length = 1, **pick: Unpack[RowPick]) -> Chart:
        """The forecasts' errors against normal quantiles."""
        return quantile_chart(WindowSubject(self._run, self._title, horizon, pick))
