"""`regr.compare`: fits of the same rows, each tested against the one before."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Schema
from polars_regr.frame.keys import key_text, look_up
from polars_regr.inference.estimate import Estimate, wald_test
from polars_regr.inference.hypothesis import joint_test, values_of
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.status import failed
from polars_regr.models.glm import Glm
from polars_regr.models.inferential import with_inference
from polars_regr.models.model import Model, TargetFit, floats
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.group_verbs import Table, assemble, keyed_schema, labelled
from polars_regr.results.inference_verbs import from_estimate
from polars_regr.results.nesting import SAME, restrictions, shares_terms

_FIGURES = ("rank", "aic", "bic")
_COLUMNS = {
    "model": pl.String(),
    "n_obs": pl.Int64(),
    "rank": pl.Int64(),
    **floats("aic", "bic", "statistic"),
    "df": pl.Int64(),
    **floats("p_value"),
}
# Options in which nested fits may differ.
_IMMATERIAL = ("cov", "min_samples", "absorb")


def comparison_schema(plans: Mapping[str, Plan]) -> Schema:
    first = next(iter(plans.values()))
    for name, plan in plans.items():
        if not (plan.model.linear and plan.model.separate_groups):
            raise TypeError(
                f"`regr.compare` needs a fit with coefficients of its own for each group, but "
                f"{name!r} is a {plan.model.name} fit; compare such fits by `cross_validate()`"
            )
        if _shape(plan) != _shape(first):
            raise ValueError(
                f"`regr.compare` needs fits with the same `by` and number of targets, but "
                f"{name!r} differs from the first"
            )
    return keyed_schema("regr.compare", first, first.layout.by, list(_COLUMNS.items()))


def _shape(plan: Plan) -> tuple[list[str], int]:
    return [key.name for key in plan.layout.by], len(plan.layout.targets)


def compared(fits: Mapping[str, Fitted]) -> pl.DataFrame:
    schema = comparison_schema({name: fitted.plan for name, fitted in fits.items()})
    first = next(iter(fits.values()))
    each_target = zip(*(fitted.targets for fitted in fits.values()), strict=True)
    with np.errstate(all="ignore"):
        tables = [_of_target(list(fits), own) for own in each_target]
    return assemble(first.plan, first.keys, schema, tables)[0]


def _of_target(names: Sequence[str], fits: Sequence[TargetFit]) -> Table:
    for name, fit in zip(names[1:], fits[1:], strict=True):
        _require_same_rows(name, fit, fits[0])
    none = np.full((3, fits[0].keys.height), np.nan)
    tests = [none, *(_either_way(before, fit, none) for before, fit in pairwise(fits))]
    columns = []
    for fit, test in zip(fits, tests, strict=True):
        metrics, counts = fit.model.metrics(fit), fit.solution.counts
        figures = np.array([metrics.get(name, none[0]) for name in _FIGURES], np.float64)
        figures[:, failed(fit.solution.status)] = np.nan
        columns.append([counts.used + counts.infinite, *figures, *test])
    return labelled(names, list(np.stack(columns, axis=2)))


def _require_same_rows(name: str, fit: TargetFit, first: TargetFit) -> None:
    """As far as summaries tell: the same count, weights, and mean and spread of the target."""
    keys, ours, theirs = first.keys, fit.summary, first.summary
    if fit.keys.height != keys.height or (look_up(keys, fit.keys) != np.arange(keys.height)).any():
        raise ValueError(f"`regr.compare`: {name!r} has other groups than the first fit")
    spread, level = theirs.spread[:, -1], np.abs(theirs.mean[:, -1])
    differs = np.abs(ours.weight - theirs.weight) > SAME * theirs.weight
    for own, other in ((ours.mean, theirs.mean), (ours.spread, theirs.spread)):
        differs |= np.abs(own[:, -1] - other[:, -1]) > SAME * (spread + 1e-6 * level)
    differs &= ~failed(fit.solution.status) & ~failed(first.solution.status)
    counts = [own.counts.used + own.counts.infinite for own in (fit.solution, first.solution)]
    if len(groups := np.flatnonzero(differs | (counts[0] != counts[1]))):
        n, wanted = (int(own[groups[0]]) for own in counts)
        what = f"{n:,} rows, not {wanted:,}" if n != wanted else "other rows, targets or weights"
        where = f" in the group {key_text(keys.row(int(groups[0])))}" if keys.width else ""
        raise ValueError(
            f"`regr.compare` needs fits of the same rows, but beside the first, {name!r} has "
            f"{what}{where}; before fitting, drop the rows with a null in any fit's columns, "
            "and those that are alone in an absorbed level"
        )


def _either_way(before: TargetFit, fit: TargetFit, none: Array) -> Array:
    if not _same_likelihood(before, fit):
        return none
    growing = before.linear.dof < fit.linear.dof
    return np.where(growing, _test(before, fit, none), _test(fit, before, none))


def _same_likelihood(left: TargetFit, right: TargetFit) -> bool:
    """Whether the fits differ only in their terms, and both have tests."""
    if type(left.model) is not type(right.model):
        return False
    if any(fit.model.penalised or not fit.model.has_inference for fit in (left, right)):
        return False
    ours, theirs = _settings(left.model), _settings(right.model)
    return all(_alike(ours[name], theirs[name]) for name in ours)


def _settings(model: Model) -> dict[str, object]:
    return {name: value for name, value in model.options().items() if name not in _IMMATERIAL}


def _alike(left: object, right: object) -> bool:
    if isinstance(left, pl.Expr) or isinstance(right, pl.Expr):
        return isinstance(left, pl.Expr) and isinstance(right, pl.Expr) and left.meta.eq(right)
    if isinstance(left, tuple) and isinstance(right, tuple):
        return len(left) == len(right) and all(map(_alike, left, right))
    return left == right


def _test(small: TargetFit, large: TargetFit, none: Array) -> Array:
    """The statistic, degrees of freedom and p-value `(3, G)`."""
    model = with_inference(large.model, "this")
    by_likelihood = model.cov is None and "log_likelihood" in model.metrics_schema(large.layout)
    if not _absorbs_all(large.model, small.model):
        return none
    if not _absorbs_all(small.model, large.model):  # no covariance covers the further effects
        count = (large.linear.dof - small.linear.dof) * shares_terms(small, large)
        return _of_deviances(small, large, count) if by_likelihood else none
    if not (weights := restrictions(small, large)).any():
        return none
    if by_likelihood:
        return _of_deviances(small, large, np.any(weights, axis=2).sum(axis=1))
    return np.array(from_estimate(large, _wald, weights))


def _absorbs_all(model: Model, other: Model) -> bool:
    own, wanted = (each.options().get("absorb", ()) for each in (model, other))
    return all(any(_alike(effect, each) for each in own) for effect in wanted)


def _of_deviances(small: TargetFit, large: TargetFit, count: Array) -> Array:
    """The likelihood ratio where the dispersion is known, and otherwise F."""
    model, before, after = with_inference(large.model, "this"), small.linear, large.linear
    if isinstance(model, Glm) and not model.distribution.has_dispersion:
        gain = 2 * (after.metrics["log_likelihood"] - before.metrics["log_likelihood"])
        dof = np.full(len(count), np.inf)
    else:
        gain = before.metrics.get("deviance", before.rss) - after.metrics.get("deviance", after.rss)
        gain, dof = gain / model.dispersion(after), after.residual_dof
    count = np.where((count > 0) & ~failed(before.status) & ~failed(after.status), count, np.nan)
    statistic, p_value = wald_test(np.maximum(gain, 0), count, dof)
    return np.array([statistic, count, p_value])


def _wald(estimate: Estimate, weights: Array) -> tuple[Array, Array, Array]:
    combinations = estimate.about_mean(weights, as_read=True)
    values = values_of(estimate.solution, combinations)
    statistic, count, _, p_value = joint_test(estimate, combinations, values)
    return statistic, count, p_value
