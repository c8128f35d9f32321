"""`diagnose`: the checks that are valid for a fit, a row for each."""

from functools import partial

import numpy as np
import polars as pl

from polars_regr.errors import warn
from polars_regr.frame.numbers import precision
from polars_regr.frame.timeline import Timeline
from polars_regr.inference.checks import Check, ResidualSums, Scaling, collinearity
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.solution import LinearSolution
from polars_regr.linalg.status import failed
from polars_regr.models.covariance import Heteroskedastic
from polars_regr.models.model import Model, TargetFit, floats
from polars_regr.models.ols import Ols
from polars_regr.passes.batch import View
from polars_regr.results.fitted import Plan
from polars_regr.results.group_verbs import GroupVerb, Table, labelled

_OF_RESIDUALS = ("breusch_pagan", "durbin_watson", "jarque_bera", "reset")


class Diagnose(GroupVerb):
    name = "diagnose"
    several_rows = reads_rows = True

    @classmethod
    def suits(cls, model: Model) -> bool:
        return model.linear and model.separate_groups

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        labels = [("check", pl.String()), ("term", pl.String())]
        return [*labels, *floats("statistic", "p_value").items()]

    def compute(self, fit: TargetFit) -> Table:
        n_groups, model = len(fit.solution.status), fit.model
        vif, condition = stacks.in_chunks(
            lambda own: collinearity(own.system), fit.linear, n_groups
        )
        none = np.full(n_groups, np.nan)
        rows: list[tuple[str, str | None, Array, Array]] = [
            ("vif", term, own, none) for term, own in zip(fit.design.terms, vif.T, strict=True)
        ]
        rows.append(("condition_number", None, condition, none))
        # The tests' distributions are those of plain least squares' residuals.
        if type(model) is Ols and model.has_inference and not model.absorbed:
            found = zip(_OF_RESIDUALS, _of_residuals(fit, model), strict=True)
            rows += [(name, None, *check) for name, check in found]
        checks, terms, *figures = zip(*rows, *model.checks(fit), strict=True)
        lost = failed(fit.solution.status)[:, None]
        table = labelled(checks, [np.where(lost, np.nan, np.column_stack(f)) for f in figures])
        columns = [table.columns[0], labelled(terms, [lost]).columns[0], *table.columns[1:]]
        return Table(columns, table.sizes)


def _of_residuals(fit: TargetFit, model: Ols) -> list[Check]:
    solution, n_groups = fit.linear, len(fit.solution.status)
    none = np.full(n_groups, np.nan)
    if fit.source is None:
        warn("the checks of the residuals are null, since this fit does not hold its rows")
        return [(none, none)] * len(_OF_RESIDUALS)
    scaling = Scaling.of(solution, precision(fit.target.dtype))
    robust = isinstance(model.cov, Heteroskedastic)
    tied = np.zeros(n_groups, bool)
    if fit.layout.order is None:
        residuals = fit.reduce(partial(_summarised, scaling, robust))
    else:
        residuals, tied = _in_order(fit, scaling)
    bp, dw, jb, reset = stacks.in_chunks(_checks, (residuals, solution, scaling), n_groups)
    checks = [bp, (np.where(tied, np.nan, dw[0]), none), jb, reset]
    sound, independent = scaling.per_sigma > 0, model.cov is None or robust
    return [
        (np.where(sound, statistic, np.nan), np.where(sound & independent, p_value, np.nan))
        for statistic, p_value in checks
    ]


def _checks(part: tuple[ResidualSums, LinearSolution, Scaling]) -> tuple[Check, ...]:
    residuals, solution, scaling = part
    return (
        residuals.breusch_pagan(solution.rounding),
        residuals.moments.durbin_watson(),
        residuals.moments.jarque_bera(),
        residuals.reset(solution, scaling),
    )


def _summarised(scaling: Scaling, robust: bool, view: View) -> ResidualSums:
    return ResidualSums.of(view.rows.compact(), stacks.take(scaling, view.groups), robust)


def _in_order(fit: TargetFit, scaling: Scaling) -> tuple[ResidualSums, Array]:
    """By the covariance's `order_by`, and the groups in which rows share a time."""
    assert fit.layout.order is not None
    view = fit.whole().compact()
    rows, groups = view.rows, view.rows.partition
    timeline = Timeline.of(groups, view.read(fit.layout.order))
    tied = np.zeros(groups.n_groups, bool)
    if timeline.ties is not None:
        tied = groups.count(timeline.ties[1] - timeline.ties[0] > 1) > 0
    return ResidualSums.of(rows.taken(groups, timeline.partition.order), scaling, False), tied
