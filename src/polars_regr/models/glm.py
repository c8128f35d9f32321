"""Generalised linear models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from polars_regr.arguments import as_column, choice, flag, number, option, positive_number
from polars_regr.design.layout import Layout, Role
from polars_regr.frame.inputs import Column, Input, Schema
from polars_regr.inference.estimate import Whitening
from polars_regr.inference.sandwich import products
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.solution import LinearSolution, Sandwich, Solution
from polars_regr.linalg.status import Status, failed, marked
from polars_regr.linalg.triangles import invert_upper
from polars_regr.models.covariance import Covariance, as_cov
from polars_regr.models.cross_validation import CrossValidation, as_alpha
from polars_regr.models.glm_messages import (
    missing_log,
    on_the_edge,
    overdispersion,
    separating_terms,
)
from polars_regr.models.model import State, TargetFit, floats
from polars_regr.models.ols import DEFAULT_MAX_ITER, DEFAULT_TOL
from polars_regr.models.reweighted import EXTREMES, MAX_AXES_BYTES, Reweighted, SourceSweep, posed
from polars_regr.models.splits import Splits
from polars_regr.passes.batch import View
from polars_regr.passes.training import Summarise, Training
from polars_regr.solvers.folds import RandomFolds
from polars_regr.solvers.iterative.families import (
    FAMILIES,
    Family,
    Gamma,
    NegativeBinomial,
    QuasiPoisson,
    Tweedie,
)
from polars_regr.solvers.iterative.likelihood import GlmSolution, Likelihood
from polars_regr.solvers.iterative.links import LINKS
from polars_regr.solvers.iterative.penalty_path import ValidatedGlm, grid, path, validated_path
from polars_regr.solvers.iterative.theta import POISSON
from polars_regr.solvers.iterative.tiles import root_of, usable
from polars_regr.solvers.penalised.path import GRID_SIZE, Penalty
from polars_regr.solvers.penalised.validation import Validation

_FIGURES = ("rmse", "deviance", "null_deviance", "dispersion", "log_likelihood")


@dataclass(frozen=True, eq=False, kw_only=True)
class Glm(Reweighted):
    name = "glm"

    shown = ("family", "link", "power", "theta", "alpha", "l1_ratio")
    family: str = option(choice, list(FAMILIES))
    link: str = option(choice, list(LINKS), default=None)
    power: float | None = option(number, 1, default=None)
    theta: float | None = option(positive_number, default=None)
    offset: Column | None = option(as_column, default=None)
    alpha: float | CrossValidation = option(as_alpha, default=0.0)
    l1_ratio: float = option(number, 0, 1, default=0.0)
    standardize: bool = option(flag, default=False)
    cov: Covariance | None = option(as_cov, default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        links = FAMILIES[self.family].links
        vars(self)["link"] = self.link or links[0]
        if self.link not in links:
            raise ValueError(
                f"the {self.family} family takes a `link` of {', '.join(map(repr, links))}, "
                f"not {self.link!r}"
            )
        for name, owner in (("power", "tweedie"), ("theta", "negative_binomial")):
            if vars(self)[name] is not None and self.family != owner:
                raise ValueError(f"`{name}` belongs to `family={owner!r}`, not to {self.family!r}")
        if self.family == "tweedie" and self.power is None:
            raise ValueError(
                "the tweedie family needs the `power` of its variance, such as 1.5 for amounts "
                "that are often zero"
            )
        if self.alpha and self.cov is not None:
            raise ValueError("a penalised fit has no standard errors; leave out `cov` or `alpha`")

    @property
    def penalised(self) -> bool:
        return self.alpha != 0

    @property
    def predicts_shares(self) -> bool:
        return self.family == "binomial"

    @property
    def has_inference(self) -> bool:
        return not self.alpha

    @property
    def shift_invariant(self) -> bool:
        return not self.alpha

    @property
    def loss_name(self) -> str:
        return "loss" if self.estimates_theta else "deviance"

    @property
    def estimates_theta(self) -> bool:
        return self.family == "negative_binomial" and self.theta is None

    @property
    def cv(self) -> CrossValidation | None:
        return self.alpha if isinstance(self.alpha, CrossValidation) else None

    @property
    def penalty(self) -> Penalty:
        return Penalty(self.l1_ratio, self.standardize, False, DEFAULT_TOL, DEFAULT_MAX_ITER)

    @property
    def distribution(self) -> Family:
        """The family with its link. A theta that is still to be estimated starts at one."""
        link = LINKS[self.link]
        if self.theta is not None:
            return NegativeBinomial(link, self.theta)
        if self.power in (1, 2):
            return QuasiPoisson(link) if self.power == 1 else Gamma(link)
        return FAMILIES[self.family](link) if self.power is None else Tweedie(link, self.power)

    def fitted_family(self, solution: Solution, owner: Array) -> Family:
        """The family of rows whose groups are `owner`."""
        if isinstance(solution, GlmSolution) and solution.theta is not None:
            return NegativeBinomial(LINKS[self.link], solution.theta[owner])
        return self.distribution

    def losses(self, fit: TargetFit, view: View, target: Array, predictions: Array) -> Array:
        family = self.fitted_family(fit.solution, view.groups[view.rows.partition.codes])
        mean = family.inside(predictions)
        loss = family.derivatives(target, family.link(mean))[0]
        half = family.half_deviance(target, mean, loss)
        if self.estimates_theta and isinstance(family, NegativeBinomial):
            # A worse fit gets a smaller theta, and with it about the same deviance.
            half = half + family.cost_of_spread(target)
        return np.where(family.covers(target), 2 * half, np.nan)

    def roles(self) -> Sequence[Role[Column]]:
        others = [*super().roles(), *(self.cv.roles() if self.cv else ())]
        if self.offset is None:
            return others
        return [Role("offset", (self.offset,), numeric=True, predicts=True), *others]

    def check(self, layout: Layout) -> None:
        if self.cv:
            self.cv.check(layout)

    def summariser(self, layout: Layout) -> Summarise | None:
        return self.cv.summariser(layout) if self.cv else None

    def fit(self, training: Training) -> Solution:
        if self.cv:
            return self._validated(self.cv, training)
        likelihood = self._likelihood(training, self.distribution)
        alpha = np.full(training.summary.n_groups, self.alpha) if self.alpha else None
        method = likelihood.method(self.penalty, alpha)
        solution = likelihood.fit(method, with_theta=self.estimates_theta)
        if self.alpha:
            return solution
        # Rounding is judged under the working weights too.
        rounding = training.design.rounding(solution.summary, training.learned)
        return _keeping_rank(replace(solution, rounding=rounding))

    def path(self, fit: TargetFit) -> tuple[Array, Array]:
        """The alphas `(G, A)`, and the coefficients `(q, G, A)` of all the rows at each."""
        if isinstance(solution := fit.solution, ValidatedGlm):
            assert solution.alphas is not None
            assert solution.path is not None
            return solution.alphas.copy(), solution.path.swapaxes(0, 1).copy()
        _require_room(fit, GRID_SIZE, 1)
        family = self.fitted_family(solution, np.arange(len(solution.status))[:, None])
        likelihood = self._likelihood(fit, family)
        likelihood.status = np.maximum(likelihood.status, solution.status)
        alphas = grid(likelihood, self.penalty)
        return alphas, path(likelihood, self.penalty, alphas).swapaxes(0, 1)

    def cv_errors(self, fit: TargetFit) -> Validation | None:
        return fit.solution.validation if isinstance(fit.solution, ValidatedGlm) else None

    def checked_rows(self, target: Input, view: View) -> Rows:
        """The usable rows. A target outside the family's range is an error."""
        rows, family = usable(view.rows), self.distribution
        for value in (rows.target.min(), rows.target.max()) if len(rows.target) else ():
            if not family.covers(value):
                raise ValueError(
                    f"{target} holds {value}, but the target of the {self.family} family must be "
                    f"{family.range}. Filter those rows out, or choose another `family`"
                )
        return rows

    def warnings(self, fit: TargetFit) -> Sequence[str]:
        found = []
        if terms := separating_terms(fit):
            found.append(f"the outcomes are separated by {terms}")
        if self.distribution.has_edge and Status.NOT_CONVERGED in fit.solution.status:
            found.append(on_the_edge(self.family, self.link))
        if hint := missing_log(self.offset, fit.solution):
            found.append(hint)
        elif self.has_inference and self.cov is None:
            found += overdispersion(self.family, fit.linear)
        return found

    def advice(self, fit: TargetFit, reason: Status) -> str:
        if hint := missing_log(self.offset, fit.solution):
            return hint[0].upper() + hint[1:]
        if reason == Status.TOO_FEW_ROWS:
            return "Cross-validation needs a fold with rows of more than one outcome to train on"
        if reason == Status.SEPARATED:
            if terms := separating_terms(fit):
                return (
                    f"Some outcomes are predicted perfectly by {terms}: remove or merge those "
                    "terms or levels, or set `alpha` above 0"
                )
            return (
                f"The mean of the target is out of the reach of the {self.link} link, as when all "
                "outcomes are the same; no `alpha` helps with that"
            )
        if self.distribution.has_edge:
            return on_the_edge(self.family, self.link).capitalize()
        return f"{EXTREMES}, or set `alpha` above 0"

    def working(
        self,
        solution: LinearSolution,
        owner: Array,
        target: Array,
        predictions: Array,
        weights: Array | None,
    ) -> tuple[Array | None, Array]:
        family = self.fitted_family(solution, owner)
        mean = family.inside(predictions)
        information = family.information(mean)
        residuals = (target - mean) / family.link.slope(mean)
        return information if weights is None else information * weights, residuals

    def widened(self, predictions: Array, margin: Array) -> tuple[Array, Array]:
        link = LINKS[self.link]
        eta = link(link.inside(predictions))
        return link.mean(eta - margin), link.mean(eta + margin)

    def sandwich(self, training: Training, solution: LinearSolution) -> Sandwich:
        sandwich = super().sandwich(training, solution)
        if self.distribution.canonical:
            return sandwich
        # A sandwich needs the observed curvature, which here differs from the expected one.
        whitening = Whitening.of(solution.system)
        observed = training.reduce(partial(self._observed_curvature, solution, whitening))
        root = invert_upper(root_of(observed, np.zeros(observed.shape[:2], bool)))
        bread = root @ root.mT
        blind = None if sandwich.blind is None else bread @ sandwich.blind @ bread
        return replace(sandwich, meat=bread @ sandwich.meat @ bread, blind=blind)

    def n_parameters(self, fit: TargetFit) -> Array:
        return fit.linear.dof + self.estimates_theta

    def metrics_schema(self, layout: Layout) -> Schema:
        own = ["theta"] * (self.family == "negative_binomial")
        names = "pseudo_r2", *_FIGURES[:-1], "pearson_dispersion", *own, "log_likelihood"
        figures = floats(*names, "aic", "bic", "alpha")
        more = {**floats("cv_error"), "n_folds": pl.Int64()} if self.cv else self.cov_schema()
        return {"rank": pl.Int64(), **figures, "n_iter": pl.Int64(), **more}

    def metrics(self, fit: TargetFit) -> Mapping[str, Array]:
        solution, count = fit.linear, self.n_parameters(fit)
        assert isinstance(solution, GlmSolution)
        own, theta, pearson = solution.metrics, solution.theta, solution.pearson
        # What is left of a constant target's deviance is rounding.
        rounding = 1e-13 * solution.summary.weight * (self.link != "identity")
        explained = 1 - own["deviance"] / own["null_deviance"]
        theta = np.full(len(count), self.theta or np.nan) if theta is None else theta
        return {
            "alpha": np.full(len(count), np.nan if self.cv else self.alpha),
            **own,
            **self.cov_metrics(fit),
            "rank": solution.rank,
            "pseudo_r2": np.where(own["null_deviance"] > rounding, explained, np.nan),
            "pearson_dispersion": (np.nan if pearson is None else pearson) / solution.residual_dof,
            "theta": np.where(theta < POISSON, theta, np.nan),
            "aic": 2 * count - 2 * own["log_likelihood"],
            "bic": np.log(solution.counts.used) * count - 2 * own["log_likelihood"],
        }

    def state(self, layout: Layout) -> State:
        if self.cv is None:
            return State((*_FIGURES, "n_iter"), GlmSolution, known={"link": self.link})
        metrics = *_FIGURES, "n_iter", "alpha", "cv_error", "n_folds"
        return State(metrics, ValidatedGlm, self.cv.folds_type, {"link": self.link})

    def _likelihood(
        self, training: Training, family: Family, splits: Splits | None = None
    ) -> Likelihood:
        system, status = posed(training, penalised=self.penalised)
        rows_of = partial(self.checked_rows, training.target)
        sweep_on = partial(SourceSweep, training, rows_of, splits=splits)
        return Likelihood.of(system, status, family, sweep_on, has_offset=self.offset is not None)

    def _validated(self, cv: CrossValidation, training: Training) -> ValidatedGlm:
        splits, penalty = Splits.of(cv, training), self.penalty
        _require_room(training, len(cv.alphas) if cv.alphas else GRID_SIZE, splits.count + 1)
        likelihood = self._likelihood(training, self.distribution, splits)

        def alphas_of(of: Likelihood) -> Array:
            return np.tile(cv.alphas, (len(of.status), 1)) if cv.alphas else grid(of, penalty)

        shared = replace(likelihood)
        if self.estimates_theta:  # deviances can be compared only at one theta
            shared.maximise(shared.method(penalty, alphas_of(shared)[:, -1]), with_theta=True)
        alphas, by_weight = alphas_of(shared), cv.folds_type is RandomFolds
        traced, found = validated_path(shared, penalty, alphas, splits.count, by_weight=by_weight)
        best = np.arange(len(alphas)), found.choose(within_one_se=cv.rule == "1se")
        unknown = np.isnan(found.errors[best]) & ~failed(shared.status)
        status = marked(shared.status, unknown, Status.NOT_CONVERGED)
        likelihood.status = marked(status, unknown & (found.n_folds == 0), Status.TOO_FEW_ROWS)
        method = likelihood.method(penalty, alphas[best])
        solution = likelihood.fit(method, with_theta=self.estimates_theta)
        chosen = {"alpha": alphas[best], "cv_error": found.errors[best], "n_folds": found.n_folds}
        return solution.extended(
            ValidatedGlm,
            metrics=solution.metrics | chosen,
            validation=found,
            alphas=alphas,
            path=traced,
        )

    def _observed_curvature(
        self, solution: LinearSolution, whitening: Whitening, view: View
    ) -> Array:
        rows, groups = view.rows.compact(), view.groups
        family = self.fitted_family(solution, groups[rows.partition.codes])
        mean = solution.predict(rows, groups)
        curvature = family.derivatives(rows.target, family.link(family.inside(mean)))[2]
        curvature[np.minimum(mean, rows.target) >= family.link.highest] = 0  # far out in the tail
        curvature *= 1 if rows.weights is None else rows.weights
        scaled = np.nan_to_num(whitening.of_rows(rows, groups) * np.sqrt(np.abs(curvature)))
        if family.convex:
            return products(rows.partition, scaled)
        upward, downward = (products(rows.partition, scaled * (s * curvature > 0)) for s in (1, -1))
        return upward - downward


def _require_room(training: Training, n_alphas: int, n_fits: int) -> None:
    n_groups, _, width = training.summary.r.shape
    if (needed := 8 * n_groups * n_fits * width * (n_alphas + width)) > MAX_AXES_BYTES:
        raise ValueError(
            f"a path of {n_alphas} alphas over {width - 1:,} terms in {n_groups:,} groups needs "
            f"{needed / 2**30:,.1f} GiB, and the limit is {MAX_AXES_BYTES >> 30} GiB; give "
            "`regr.cv` fewer `alphas` or `folds`, or fit some of the groups at a time"
        )


def _keeping_rank(solution: LinearSolution) -> LinearSolution:
    """Lower the noise where it would hide, under the working weights, a term that was fitted.

    Such a term would get a standard error of zero.
    """
    fitted = ~failed(solution.status)
    for _ in range(12):
        short = fitted & (solution.system.rank + solution.intercept < solution.rank)
        if not short.any():
            break
        noise = solution.rounding.noise / np.where(short, 8, 1)[:, None]
        solution = replace(solution, rounding=replace(solution.rounding, noise=noise))
    return solution
