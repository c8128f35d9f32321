"""Coefficients that vary between the groups, around a common mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from polars_regr.arguments import choice, each, option, text
from polars_regr.design.basis import leaves
from polars_regr.design.layout import Layout
from polars_regr.design.terms import Design
from polars_regr.frame.inputs import Schema
from polars_regr.inference.estimate import Estimate, Whitening
from polars_regr.inference.goodness import total_squares
from polars_regr.linalg import stacks
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.solution import LinearSolution
from polars_regr.linalg.status import Status, marked
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.system import Rounding, System
from polars_regr.models.inferential import Inferential
from polars_regr.models.model import State, TargetFit, floats
from polars_regr.passes.training import Training
from polars_regr.solvers.mixed.solutions import Common, MixedSolution, solve_mixed

_MOST_VARYING, _MOST_PAIRS = 30, 4_000


def _names(name: str, value: object) -> tuple[str, ...]:
    if isinstance(value, pl.Expr):
        raise TypeError(f"`{name}` takes the names of features or terms, not an expression")
    if not (names := each(name, [value] if isinstance(value, str) else value, text)):
        raise ValueError(f"`{name}` is empty; if no coefficient varies, use `ols` without `by`")
    return names


@dataclass(frozen=True, eq=False, kw_only=True)
class Mixed(Inferential):
    name = "mixed"
    shown = ("method",)
    separate_groups = False

    varying: tuple[str, ...] | None = option(_names, default=None)
    method: str = option(choice, ("reml", "ml"), default="reml")

    @property
    def kind_of_errors(self) -> str:
        return "posterior"

    @property
    def shift_invariant(self) -> bool:
        return True

    @property
    def needs_only_summary(self) -> bool:
        return True

    def check(self, layout: Layout) -> None:
        if not layout.by:
            raise ValueError("`mixed` needs `by`, the groups between which the coefficients vary")
        for basis, _ in leaves(layout.design):
            if basis.learns and basis.lesson and not basis.label_inputs():
                raise ValueError(
                    f"regr.{basis.name} of {basis.source} learns its {basis.lesson[0]} from each "
                    f"group, but the groups of `mixed` must share their terms; {basis.lesson[1]}"
                )
        self.wanted(layout.design)

    def wanted(self, design: Design) -> Array:
        """Which coefficients are to vary."""
        names = design.coefficient_names
        places = design.features | {name: [j] for j, name in enumerate(names)}
        wanted = np.full(len(names), self.varying is None)
        unread = tuple(f"{label.name}[" for label in design.open_labels())
        for name in self.varying or ():
            if name in places:
                wanted[places[name]] = True
            elif not any(start in name for start in unread):
                known = ", ".join(map(repr, list(dict.fromkeys([*names[:1], *places]))[:12]))
                raise ValueError(f"`varying` must name terms or features ({known}), not {name!r}")
        if (count := wanted.sum()) > _MOST_VARYING or count * len(names) > _MOST_PAIRS:
            raise ValueError(
                f"{count:,} of {len(names):,} coefficients would vary, but at most "
                f"{min(_MOST_VARYING, _MOST_PAIRS // len(names))} can; name fewer in `varying`"
            )
        return wanted

    def fit(self, training: Training) -> MixedSolution:
        summary, design = training.summary, training.design

        def rounding(part: Summary) -> Rounding:  # the bases' state is the same in every group
            return design.rounding(
                part, stacks.take(training.learned, np.zeros(part.n_groups, int))
            )

        # A group without usable rows is like one that was not seen, unless more were asked for.
        empty = (training.status == Status.TOO_FEW_ROWS) & (self.min_samples == 1)
        status = np.where(empty, np.int8(Status.OK), training.status)
        overflowed = ~np.isfinite(
            (summary.spread**2 + summary.mean**2).sum(axis=1) * summary.weight
        )
        status = marked(status, overflowed, Status.NON_FINITE)
        wanted, reml = self.wanted(design), self.method == "reml"
        return solve_mixed(summary, status, rounding, training.intercept, wanted, reml)

    def unseen(self, fit: TargetFit) -> TargetFit | None:
        if (common := common_of(fit)) is None:
            return None
        first = fit.of_groups(slice(1))
        solution = common.unseen.extended(MixedSolution, common=common)
        learned = replace(first.learned, centres=solution.summary.centres)
        return replace(first, learned=learned, solution=solution)

    def dispersion(self, solution: LinearSolution) -> Array:
        assert isinstance(solution, MixedSolution)
        return np.full(
            len(solution.status), solution.common.sigma**2 if solution.common else np.nan
        )

    def estimate(self, solution: LinearSolution) -> Estimate:
        assert solution.sandwich is not None
        whitening, noise = Whitening.of(solution.system), self.dispersion(solution)
        size = solution.intercept + whitening.root.shape[2]
        meat = solution.sandwich.meat[:, :size, :size]
        return Estimate(solution, whitening, noise, solution.sandwich.dof, meat)

    def warnings(self, fit: TargetFit) -> Sequence[str]:
        if (common := common_of(fit)) is None:
            few = Status.TOO_FEW_ROWS in fit.solution.status
            return ["it takes two groups, and more rows than groups, to tell them from noise"] * few
        known = ~np.isnan(common.unseen.coefficients[0])
        held = np.flatnonzero(self.wanted(fit.design) & known & np.isnan(common.group_sd[0]))
        which = ", ".join(repr(fit.design.coefficient_names[j]) for j in held)
        return [
            f"the rows cannot show how {which} would vary between the groups, so all groups share "
            "one value; name the others in `varying`"
        ] * bool(which)

    def metrics_schema(self, layout: Layout) -> Schema:
        return floats("r2", "rmse", "effective_df", "sigma", "log_likelihood", "aic", "bic")

    def metrics(self, fit: TargetFit) -> Mapping[str, Array]:
        solution, common = fit.linear, common_of(fit)
        if common is None:
            return dict.fromkeys(self.metrics_schema(fit.layout), solution.rss)
        varying, whole = np.count_nonzero(~np.isnan(common.group_sd)), common.unseen
        n_parameters = whole.rank + varying * (varying + 1) // 2 + 1
        centred = fit.intercept or System(fit.summary, fit.rounding, False).spans_constant()
        return {
            "r2": 1 - solution.rss / total_squares(fit.summary, centred=centred),
            "rmse": np.sqrt(solution.rss / fit.summary.weight),
            "effective_df": solution.dof,
            "sigma": common.sigma,
            "log_likelihood": common.log_likelihood,
            "aic": 2 * n_parameters - 2 * common.log_likelihood,
            "bic": np.log(whole.summary.counts.used) * n_parameters - 2 * common.log_likelihood,
        }

    def state(self, layout: Layout) -> State:
        return State(solution=MixedSolution)


def common_of(fit: TargetFit) -> Common | None:
    """What the groups share, if the fit is a mixed one with a result."""
    return fit.solution.common if isinstance(fit.solution, MixedSolution) else None
