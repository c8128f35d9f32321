"""What the models that can absorb fixed effects have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import polars as pl

from polars_regr.arguments import as_column, as_columns, option
from polars_regr.design.layout import Layout, Role
from polars_regr.frame.inputs import Column, Schema
from polars_regr.inference.estimate import Estimate, robust_f_test
from polars_regr.inference.goodness import goodness, total_squares
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.dummies import SAME_MARK
from polars_regr.linalg.solution import Absorbed, LinearSolution
from polars_regr.linalg.status import Status
from polars_regr.linalg.summary import Summary
from polars_regr.models.covariance import Covariance, Heteroskedastic, as_cov
from polars_regr.models.inferential import Inferential
from polars_regr.models.lone_terms import LoneTerms, may_be_lone
from polars_regr.models.model import TargetFit, floats
from polars_regr.passes.batch import View
from polars_regr.passes.effect_levels import (
    Effects,
    Levels,
    demeaned,
    owners_of,
    positions,
    summed_over,
    with_codes,
)
from polars_regr.passes.prepared import Prepared
from polars_regr.passes.within import Within, sound_rows


def as_effects(name: str, value: object) -> tuple[tuple[Column, ...], ...]:
    """A list of effects, each a column or a tuple of them."""
    given = value if isinstance(value, list | tuple) else [] if value is None else [value]
    effects = tuple(
        tuple(as_columns(name, each))
        if isinstance(each, list | tuple)
        else (as_column(name, each),)
        for each in given
    )
    if not all(effects):
        raise ValueError(f"`{name}` holds an empty combination; name its columns")
    return effects


@dataclass(frozen=True, eq=False, kw_only=True)
class Absorbing(Inferential):
    """With effects, its solution is that of the rows without them, and is complete at once."""

    absorb: tuple[tuple[Column, ...], ...] = option(as_effects, default=())
    cov: Covariance | None = option(as_cov, default=None)

    @property
    def absorbed(self) -> Sequence[str]:
        return ["^".join(map(_name, effect)) for effect in self.absorb]

    def roles(self) -> Sequence[Role[Column]]:
        columns = tuple(column for effect in self.absorb for column in effect)
        return [*super().roles(), *[Role("absorb", columns, predicts=True)] * bool(columns)]

    def effects(self, layout: Layout) -> Effects:
        inputs = iter(layout.inputs_of("absorb"))
        return [list(islice(inputs, len(effect))) for effect in self.absorb]

    def check_effects(self, layout: Layout, solution: LinearSolution) -> None:
        """Refuse effects and counts from a file that do not suit the model."""
        n_groups, absorbed = len(solution.status), solution.absorbed
        effects, sandwich = absorbed.effects if absorbed else (), solution.sandwich
        metrics = self.metrics_schema(layout)
        if (sandwich and sandwich.n_clusters is None and "n_clusters" in metrics) or (
            absorbed and absorbed.separated is None and "n_separated" in metrics
        ):
            raise ValueError("it lacks a count that its metrics have")
        for effect, columns in zip(effects, self.effects(layout), strict=True):
            shape = len(effect.marks), len(columns) + (n_groups > 1)
            owners = owners_of(effect.keys, n_groups)
            if effect.keys.shape != shape or not np.isin(owners, np.arange(n_groups)).all():
                raise ValueError("its levels do not suit its effects")

    def refuse_leverage(self, what: str) -> None:
        if self.absorb:
            raise ValueError(
                f"{what} would ignore the uncertainty of the absorbed effects; pass the columns of "
                "`absorb` as `regr.categorical` features instead"
            )

    def levels(self, rows: Prepared, raw: Summary) -> Levels:
        return Levels.of(sound_rows(rows, raw), self.effects(rows.layout))

    def scored_rows(self, within: Within) -> Prepared:
        """The rows that the covariance is estimated from."""
        return within.with_leverage() if self.inflates else within.rows

    def with_absorbed_sandwich(
        self, raw: Prepared, within: Within, solution: LinearSolution, scored: Prepared
    ) -> LinearSolution:
        """`raw` are the rows that still hold the effects."""
        assert self.cov is not None
        lone = LoneTerms(raw, within.rows, within.summary, within.levels)
        ways, root = self.cov.ways(raw.layout), solution.system.inverse_root()
        sandwich = self.sandwich(scored, solution)
        if may_be_lone(sandwich):
            sandwich = lone.marked(sandwich, ways, root)
        return self.with_sandwich(raw, solution, sandwich)

    @property
    def inflates(self) -> bool:
        """Whether the covariance needs each row's leverage."""
        return isinstance(self.cov, Heteroskedastic) and self.cov.variant > 1

    def predict(self, fit: TargetFit, view: View) -> Array:
        if not self.absorb:
            return super().predict(fit, view)
        return self.predict_within(fit, *self.without_effects(fit, view))

    def predict_within(self, fit: TargetFit, view: View, level: Array) -> Array:
        return fit.solution.predict(view.rows, view.groups) + level

    def without_effects(self, fit: TargetFit, view: View) -> tuple[View, Array]:
        """Any rows without their effects, and the effects' part of their linear predictor."""
        absorbed = absorbed_of(fit.linear)
        placed, codes = replace(view, groups=absorbed.places[view.groups]), []
        for effect, columns in zip(absorbed.effects, self.effects(fit.layout), strict=True):
            if not effect.keys.height:
                return view, np.full(len(view.rows.target), np.nan)
            labels = placed.labels(columns, effect.keys.width > len(columns))
            codes.append(positions(effect.keys, labels))
        blank = with_codes(view, codes).with_rows(target=np.broadcast_to(0.0, len(codes[0])))
        within = demeaned(absorbed.centres, [each.values for each in absorbed.effects], blank)
        known = np.abs(summed_over([each.marks for each in absorbed.effects], codes)) <= SAME_MARK
        known &= np.min(codes, axis=0) >= 0
        return within, np.where(known, -within.rows.target, np.nan)

    def advice(self, fit: TargetFit, reason: Status) -> str:
        if not self.absorb:
            return super().advice(fit, reason)
        return "Look for weights that are many orders of magnitude from the rest"

    def effects_schema(self, *more: str) -> Schema:
        """The metrics that `absorb` adds, after `more` of the model's own."""
        counts = dict.fromkeys(("df_absorbed", "n_singletons"), pl.Int64())
        return {**floats(*more), **counts} if self.absorb else {}


def absorbed_of(solution: LinearSolution) -> Absorbed:
    assert solution.absorbed is not None
    return solution.absorbed


def with_effects(solution: LinearSolution, absorbed: Absorbed) -> LinearSolution:
    return replace(solution, absorbed=absorbed, dof=solution.dof + absorbed.dof)


def effects_metrics(solution: LinearSolution) -> dict[str, Array]:
    if (absorbed := solution.absorbed) is None:
        return {}
    separated = {} if absorbed.separated is None else {"n_separated": absorbed.separated}
    return {"df_absorbed": absorbed.dof, "n_singletons": absorbed.singletons, **separated}


def least_squares_fit(estimate: Estimate) -> dict[str, Array]:
    """The measures of fit, with any effects, and Wald's test of the terms."""
    solution = estimate.solution
    summary, rss, absorbed = solution.summary, solution.rss, solution.absorbed
    total = None if absorbed is None else absorbed.total_squares
    figures = goodness(summary, rss, solution.dof, centred=solution.has_constant(), total=total)
    if total is not None:
        within = total_squares(summary, centred=False)
        figures["r2_within"] = np.where(within > 1e-26 * total, 1 - rss / within, np.nan)
    if estimate.meat is None:
        identity = np.eye(solution.intercept + estimate.whitening.root.shape[2])
        estimate = replace(estimate, meat=estimate.noise[:, None, None] * identity)
    return {
        "rank": solution.rank,
        **figures,
        **robust_f_test(estimate),
        **effects_metrics(solution),
    }


def _name(column: Column) -> str:
    if isinstance(column, str):
        return column
    return column.meta.output_name(raise_if_undetermined=False) or "expression"
