"""Two-stage least squares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np
import polars as pl

from polars_regr.compat import cached
from polars_regr.design.layout import Layout
from polars_regr.design.terms import Design
from polars_regr.errors import counted
from polars_regr.frame.inputs import Schema
from polars_regr.inference.estimate import MOST_UNSEEN, Whitening, f_test
from polars_regr.inference.instruments import Restriction, Stages
from polars_regr.linalg.accumulate import accumulate
from polars_regr.linalg.arrays import Array, Floats
from polars_regr.linalg.rank import QR_NOISE
from polars_regr.linalg.solution import LinearSolution, Solution
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.status import Status, failed, marked
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.system import Rounding
from polars_regr.models.absorbing import Absorbing, least_squares_fit, with_effects
from polars_regr.models.covariance import Covariance, Heteroskedastic, linear_scores, with_terms
from polars_regr.models.lone_terms import LoneTerms, may_be_lone
from polars_regr.models.model import State, TargetFit, floats
from polars_regr.passes.batch import View
from polars_regr.passes.prepared import Prepared
from polars_regr.passes.training import Summarise, Training
from polars_regr.passes.within import Within

# Staiger and Stock's rule of thumb.
_WEAK = 10.0


@dataclass(frozen=True)
class Instrumented(Stack):
    """The summary of the terms, the instruments and the target."""

    joint: Annotated[Summary, "G k=n_joint"]
    n_instruments: int

    @cached
    def summary(self) -> Summary:
        return self.joint.select([*range(self.joint.r.shape[2] - self.n_instruments - 1), -1])

    def changed(self, change: Callable[[Summary], Summary]) -> "Instrumented":
        return replace(self, joint=change(self.joint))


@dataclass(frozen=True)
class Checks(Stack):
    """Of each first stage, the weakest, the spare instruments, and exogeneity.

    `strength` is the F that tells weak instruments.
    """

    statistics: Annotated[Floats, "G n_checks"]
    p_values: Annotated[Floats, "G n_checks"]
    strength: Annotated[Floats, "G"]


@dataclass(frozen=True)
class IvSolution(LinearSolution):
    """Its summary is of the fitted terms, and its `rss` of the terms as they are."""

    checks: Checks | None = None

    def is_sound(self) -> bool:
        return super().is_sound() and self.checks is not None


def _checks_of(fit: TargetFit) -> Checks:
    assert isinstance(fit.solution, IvSolution)
    assert fit.solution.checks is not None
    return fit.solution.checks


@dataclass(frozen=True, eq=False, kw_only=True)
class Iv(Absorbing):
    name = "iv"
    intervals = ("confidence",)
    has_influence = False

    @property
    def needs_only_summary(self) -> bool:
        return self.cov is None and not self.absorb

    def check(self, layout: Layout) -> None:
        design, instruments = layout.design, layout.instruments
        if not (instruments and any(source.argument == "endogenous" for source in design.inputs)):
            missing = "endogenous" if instruments else "instruments"
            raise ValueError(f"`iv` needs `{missing}`; in a formula, write `y ~ x | d ~ z`")
        given = [*(part.inputs[0] for part in design.parts if part.is_input), *layout.targets]
        twins, count = {(source.column, source.path): source for source in given}, 0
        for part in instruments.parts:
            source = part.inputs[0]
            twin = twins.get((source.column, source.path)) if part.is_input else None
            if twin is not None and twin.argument != "features":
                raise ValueError(f"{source} is also in `{twin.argument}`; leave it out of one")
            count += len(part.terms) * (twin is None)
        if count < (needed := len(_endogenous(layout))) and not instruments.open_labels():
            raise ValueError(
                f"`endogenous` has {counted(needed, 'term')}, and needs as many `instruments` that "
                f"are not among the `features`, but has {count:,}"
            )

    def summariser(self, layout: Layout) -> Summarise:
        return _summarised

    def fit(self, training: Training) -> Solution:
        joint, status, layout = training.accumulated.joint, training.status, training.layout
        n_terms, rounding = len(training.design.terms), _rounding(training, joint)
        rows, absorbed, lone, blind = None, None, None, None
        if not self.needs_only_summary:
            rows = Prepared.of(training).then(_with_instruments)
            lone = LoneTerms(rows, rows, joint, None)
        if rows is not None and self.absorb:
            within = Within.of(self.levels(rows, joint), joint)
            lone = LoneTerms(within.levels.rows, within.rows, within.summary, within.levels)
            joint, status, rows = within.summary, within.status, self.scored_rows(within)
            absorbed = within.absorbed([*range(n_terms), -1])

        stages = Stages(joint, rounding, training.intercept, n_terms, _endogenous(layout))
        system = stages.second()
        status = marked(status, stages.overflowed, Status.NON_FINITE)
        solution = LinearSolution.of(system, system.least_squares(), status)
        # Unless the instruments identify all that the terms could, no residual is known.
        known = ~failed(solution.status) & (system.rank == stages.rank)
        residual = np.where(known[:, None, None], stages.residual(solution.slopes), np.nan)
        solution = replace(solution, rss=stages.squares(residual))
        solution = solution if absorbed is None else with_effects(solution, absorbed)

        means = joint.shift * training.intercept, joint.offset * training.intercept
        if self.cov is not None and rows is not None and lone is not None:
            whitening, ways = Whitening.of(system), self.cov.ways(layout)
            variables = np.concatenate([stages.fitted @ whitening.root, residual], axis=2)
            scorer = partial(linear_scores, Whitening(variables, *means, whitening.constant))
            sandwich = self.cov.estimate(rows, solution, scorer, self.dispersion(solution))
            if self.absorb and may_be_lone(sandwich):
                sandwich = lone.marked(sandwich, ways, variables[:, :-1, :-1])
            solution = self.with_sandwich(training, solution, sandwich)
            # Without spare instruments, the first stages have the variables of the second.
            if may_be_lone(sandwich) or (system.rank < stages.first.shape[2]).any():
                blind = stages.first @ lone.directions(ways, stages.first[:, :-1])
        tests = _Tests(solution, stages, means, rows, blind)
        return self._checked(solution, stages, residual, tests)

    def _checked(
        self, solution: LinearSolution, stages: Stages, residual: Array, tests: "_Tests"
    ) -> IvSolution:
        from scipy.special import chdtrc

        cov = Heteroskedastic(1) if self.inflates else self.cov  # leverages are the fit's alone
        found = [tests.f_test(each, cov) for each in stages.first_stages()]
        weakest, spare = stages.weakest(), stages.overidentifying(residual)
        share = weakest.count / stages.n_instruments
        statistic, p_value = found[0] if len(found) == 1 else tests.f_test(weakest, cov)
        found.append((strength := statistic * share, p_value))
        if cov is not None and np.isnan(strength).any():
            strength = np.where(
                np.isnan(strength), tests.f_test(weakest, None)[0] * share, strength
            )
        found.append((wald := tests.wald(spare, cov)[0], chdtrc(spare.count, wald)))
        found.append(tests.f_test(stages.exogeneity(), cov))
        statistics, p_values = map(np.column_stack, zip(*found, strict=True))
        return solution.extended(IvSolution, checks=Checks(statistics, p_values, strength))

    def checks(self, fit: TargetFit) -> Sequence[tuple[str, str | None, Array, Array]]:
        names: list[tuple[str, str | None]] = [
            ("first_stage_f", fit.design.terms[j]) for j in _endogenous(fit.layout)
        ]
        spare = "sargan" if self.cov is None else "hansen"
        names += [("kleibergen_paap", None), (spare, None), ("wu_hausman", None)]
        checks = _checks_of(fit)
        found = zip(names, checks.statistics.T, checks.p_values.T, strict=True)
        return [(*name, statistic, p_value) for name, statistic, p_value in found]

    def warnings(self, fit: TargetFit) -> Sequence[str]:
        strength = _checks_of(fit).strength
        if not (weak := (strength < _WEAK) & ~failed(fit.solution.status)).any():
            return []
        where = f" in {weak.sum():,} of {len(weak):,} groups" * (len(weak) > 1)
        return [
            f"the instruments are weak{where} (Kleibergen-Paap F of "
            f"{np.median(strength[weak]):.3g}, below {_WEAK:g}), so estimates lean "
            "towards those of ols, and intervals do not hold; `diagnose()` has the first stages"
        ]

    def metrics_schema(self, layout: Layout) -> Schema:
        own = floats("r2", "adj_r2", "rmse", "sigma", "f_statistic", "f_p_value")
        return {"rank": pl.Int64(), **own, **self.cov_schema(), **self.effects_schema("r2_within")}

    def metrics(self, fit: TargetFit) -> Mapping[str, Array]:
        figures = {**least_squares_fit(self.estimate(fit.linear)), **self.cov_metrics(fit)}
        return {name: figures[name] for name in self.metrics_schema(fit.layout)}

    def state(self, layout: Layout) -> State:
        count = len(_instruments(layout).terms)
        known = {"n_instruments": count, "n_joint": len(layout.design.terms) + count + 1}
        known["n_checks"] = len(_endogenous(layout)) + 3
        return State((), IvSolution, Instrumented, known)


@dataclass(frozen=True)
class _Tests:
    """Tests restrictions. A robust covariance takes a pass over the `rows` for each.

    It is `blind` along some variables, which only one row, period or cluster has.
    """

    solution: LinearSolution
    stages: Stages
    means: tuple[Array, Array]
    rows: Prepared | None
    blind: Array | None

    def wald(self, restriction: Restriction, cov: Covariance | None) -> tuple[Array, Array]:
        """The statistic, and the degrees of freedom of its covariance."""
        absorbed, residual = self.solution.absorbed, restriction.residual
        dof = restriction.n_terms + (0.0 if absorbed is None else absorbed.dof)
        regression = replace(self.solution, rank=restriction.count, dof=dof)
        left, size = regression.residual_dof, restriction.variables.shape[2]
        noise = self.stages.squares(residual) / left
        if cov is None or self.rows is None or not size:
            return restriction.wald(noise[:, None, None] * np.eye(size)), left
        variables = np.concatenate([restriction.variables, residual], axis=2)
        scorer = partial(linear_scores, Whitening(variables, *self.means, None))
        sandwich = cov.estimate(self.rows, regression, scorer, noise)
        dof = cov.test_dof(left, sandwich.dof)
        return np.where(np.isnan(dof), np.nan, restriction.wald(sandwich.meat)), dof

    def f_test(self, restriction: Restriction, cov: Covariance | None) -> tuple[Array, Array]:
        statistic, dof = self.wald(restriction, cov)
        if cov is not None and self.blind is not None:
            unseen = np.square(self.stages.products(self.blind, restriction.variables))
            statistic = np.where(unseen.sum(axis=(1, 2)) > MOST_UNSEEN, np.nan, statistic)
        found = f_test(statistic, restriction.count, dof)
        return found["f_statistic"], found["f_p_value"]


def _instruments(layout: Layout) -> Design:
    assert layout.instruments is not None
    return layout.instruments


def _endogenous(layout: Layout) -> list[int]:
    return [
        j
        for part, _, terms in layout.design.spans
        if any(source.argument == "endogenous" for source in part.inputs)
        for j in range(terms.start, terms.stop)
    ]


def _rounding(training: Training, joint: Summary) -> Rounding:
    """That of the terms, and then of the instruments."""
    own, columns = training.rounding, slice(len(training.design.terms), -1)
    spread, mean = joint.spread[:, columns], joint.mean[:, columns]
    noise = _instruments(training.layout).noise(np.hypot(spread, mean), None, None)
    noise += QR_NOISE * spread
    return Rounding(np.hstack([own.noise, noise]), own.active)


def _with_instruments(view: View) -> View:
    """With the instruments' terms, which are the rows' only extras, after its own."""
    rows = with_terms(view.rows, list(view.rows.extras.values()))
    return replace(view, rows=replace(rows, extras={}))


def _summarised(view: View) -> Instrumented:
    return Instrumented(accumulate(_with_instruments(view).rows), len(view.rows.extras))
