"""What `fit.plot` offers."""

from typing import Literal

from polars_regr.arguments import choice, number
from polars_regr.core.status import failed
from polars_regr.results.fitted import Fitted
from polars_regr.results.frame_verbs import Data
from polars_regr.results.group_verbs import require_verb
from polars_regr.results.plots import of_fit, of_groups, of_residuals, of_windows
from polars_regr.results.plots.drawing import Chart, altair
from polars_regr.results.plots.panels import MOST_PANELS, Groups, Names, Panels
from polars_regr.results.plots.subjects import (
    CheckData,
    FitSubject,
    Subject,
    WindowSubject,
    with_results,
    with_targets,
)
from polars_regr.results.verbs import Interval
from polars_regr.results.windows.run import WindowRun
from polars_regr.results.windows.verbs import Length

_POINTS = 3000


class Plots:
    """Altair charts of a fit, with a panel for each group and target.

    Their common arguments:
        data: Rows to draw in place of the fitted ones.
        groups: A key, a list of keys (tuples, for several `by`), a frame of keys, or a condition
            on them. By default all the groups, or a sample if they are many.
        target: Some of several targets, by name.
        terms: Some of the coefficients, by name.
        max_points: Larger data is sampled, which the chart then states.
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
        groups: Groups = None,
        target: Names = None,
        max_points: int = _POINTS,
        seed: int = 0,
    ) -> Chart:
        """The data and the fitted curve; for several features, the target against its prediction.

        Args:
            x: A column or feature to draw the data and the predictions along.
            interval: A model without standard errors has no "confidence" band, and shows none.
        """
        data = with_targets(data, self._fitted.plan.layout)
        subject = FitSubject(self._fitted, self._check, data, interval=interval, level=level)
        panels = _panels(subject, groups, target, seed)
        return of_fit.fit_chart(subject, panels, x, max_points, seed)

    def residuals(
        self,
        data: Data | None = None,
        *,
        x: str | None = None,
        groups: Groups = None,
        target: Names = None,
        max_points: int = _POINTS,
        seed: int = 0,
    ) -> Chart:
        """The residuals against the predictions, or against the column or feature `x`."""
        subject = FitSubject(self._fitted, self._check, data)
        panels = _panels(subject, groups, target, seed)
        return of_residuals.residual_chart(subject, panels, x, max_points, seed)

    def qq(
        self,
        data: Data | None = None,
        *,
        groups: Groups = None,
        target: Names = None,
        max_points: int = _POINTS,
        seed: int = 0,
    ) -> Chart:
        """The residuals against normal quantiles; standardised, where the model has diagnostics."""
        subject = FitSubject(self._fitted, self._check, data, standardise=True)
        panels = _panels(subject, groups, target, seed)
        return of_residuals.quantile_chart(subject, panels, max_points, seed)

    def coefficients(
        self,
        *,
        terms: Names = None,
        level: float = 0.95,
        groups: Groups = None,
        target: Names = None,
        seed: int = 0,
    ) -> Chart:
        """The coefficients, with confidence intervals where the model has them."""
        panels = self._panels("coefficients", groups, target, seed, of_groups.MOST_ROWS)
        return of_groups.coefficient_chart(self._fitted, panels, terms, _level(level))

    def path(
        self,
        show: Literal["coefficients", "cv_error"] = "coefficients",
        *,
        terms: Names = None,
        groups: Groups = None,
        target: Names = None,
        seed: int = 0,
    ) -> Chart:
        """The coefficients, or the cross-validated error, against `alpha`."""
        panels = self._panels("path", groups, target, seed)
        choice("show", show, ("coefficients", "cv_error"))
        if show == "cv_error" and getattr(self._fitted.plan.model, "cv", None) is None:
            raise ValueError("this fit has no `cv_error` to show; fit it with `alpha='cv'`")
        return of_groups.path_chart(self._fitted, panels, show, terms)

    def history(
        self,
        show: Literal["loss", "gradient_norm", "coefficients"] = "loss",
        *,
        terms: Names = None,
        groups: Groups = None,
        target: Names = None,
        seed: int = 0,
    ) -> Chart:
        """Gradient descent's loss, gradient or coefficients at each step."""
        choice("show", show, ("loss", "gradient_norm", "coefficients"))
        panels = self._panels("history", groups, target, seed)
        return of_groups.history_chart(self._fitted, panels, show, terms)

    def _panels(
        self, verb: str, groups: Groups, target: Names, seed: int, most: int = MOST_PANELS
    ) -> Panels:
        altair()
        fitted = self._fitted
        require_verb(fitted.plan.model, verb)
        usable = with_results(fitted)
        if verb == "history":  # a descent that did not converge is the one to look at
            for fit in fitted.targets:
                usable |= ~failed(fit.training.status)
        layout = fitted.plan.layout
        return Panels.of(layout, fitted.keys, groups, target, seed, usable=usable, most=most)


class WindowPlots:
    """Altair charts of a moving-window fit. The arguments are those of `Plots` and `predict`."""

    def __init__(self, run: WindowRun, title: str) -> None:
        self._run, self._title = run, title

    def coefficients(
        self,
        *,
        terms: Names = None,
        level: float = 0.95,
        groups: Groups = None,
        target: Names = None,
        max_points: int = 4800,
        seed: int = 0,
    ) -> Chart:
        """The coefficients over time, with confidence intervals where the model has them."""
        altair()
        run, most = self._run, of_windows.MOST_SERIES
        panels = Panels.of(run.layout, run.batch.grouping[0], groups, target, seed, most=most)
        return of_windows.window_chart(run, self._title, panels, terms, _level(level), max_points)

    def fit(
        self,
        *,
        x: str | None = None,
        horizon: Length = 1,
        groups: Groups = None,
        target: Names = None,
        max_points: int = _POINTS,
        seed: int = 0,
    ) -> Chart:
        """The target and its forecasts, along `order_by` or `x`, or else against each other."""
        subject = WindowSubject(self._run, self._title, horizon)
        panels = _panels(subject, groups, target, seed)
        return of_fit.fit_chart(subject, panels, x, max_points, seed)

    def residuals(
        self,
        *,
        x: str | None = None,
        horizon: Length = 1,
        groups: Groups = None,
        target: Names = None,
        max_points: int = _POINTS,
        seed: int = 0,
    ) -> Chart:
        """The forecasts' errors, along `order_by` or `x`, or else against the forecasts."""
        subject = WindowSubject(self._run, self._title, horizon)
        panels = _panels(subject, groups, target, seed)
        return of_residuals.residual_chart(subject, panels, x, max_points, seed)

    def qq(
        self,
        *,
        horizon: Length = 1,
        groups: Groups = None,
        target: Names = None,
        max_points: int = _POINTS,
        seed: int = 0,
    ) -> Chart:
        """The forecasts' errors against normal quantiles."""
        subject = WindowSubject(self._run, self._title, horizon)
        panels = _panels(subject, groups, target, seed)
        return of_residuals.quantile_chart(subject, panels, max_points, seed)


def _panels(subject: Subject, groups: Groups, target: Names, seed: int) -> Panels:
    altair()  # its absence is told before any rows are read
    layout, among, usable = subject.plan.layout, subject.candidates(), subject.usable
    return Panels.of(layout, subject.keys, groups, target, seed, among=among, usable=usable)


def _level(level: float) -> float:
    return number("level", level, 0, 1, open_=True)
