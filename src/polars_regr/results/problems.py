"""Telling the user which groups have no result, and why."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np

from polars_regr.design.basis import leaves
from polars_regr.design.categorical import Categorical
from polars_regr.design.flags import nan_in_words
from polars_regr.errors import FitError, counted, listed, warn
from polars_regr.frame.inputs import Input
from polars_regr.frame.keys import key_text
from polars_regr.frame.numbers import scale_of
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.status import Status, failed
from polars_regr.models.model import TargetFit
from polars_regr.passes.batch import Batch
from polars_regr.results.fitted import Fitted

_MOST_TARGETS = 5
_CAUSES = {
    Status.RANK_DEFICIENT: "collinear or constant terms",
    Status.NOT_CONVERGED: "the solver diverged or reached its iteration limit",
    Status.SEPARATED: "the features separate the outcomes, so no finite coefficients fit best",
    Status.TOO_FEW_ROWS: "too few usable rows",
    Status.NON_FINITE: "infinite values",
    Status.IMPRECISE: "datetimes too close together to be counted in days since 1970; subtract "
    "their start first, as in `pl.col('t') - datetime(...)`",
}


def report(fitted: Fitted) -> None:
    """Raise if an ungrouped fit has no result, and warn once about any other trouble."""
    if not fitted.plan.layout.by and all(failed(t.solution.status)[0] for t in fitted.targets):
        raise FitError(_failure(fitted.targets[0]))
    for basis, _ in chain(*map(leaves, fitted.plan.layout.design.derived)):
        if isinstance(basis, Categorical) and basis.labels:
            basis.require_reference()
    if (message := problems_of(fitted)) is not None:
        warn(message)


def problems_of(fitted: Fitted) -> str | None:
    """How many groups have a problem, why, and which terms; None if all is well."""
    sentences = []
    for fit in fitted.targets:
        if found := _findings(fit):
            target = fit.target.name
            sentences.append(f"{fitted.plan.model.name} of {target!r}: {'; '.join(found)}.")
    if (more := len(sentences) - _MOST_TARGETS) > 0:
        sentences[_MOST_TARGETS:] = [f"There is trouble with {counted(more, 'more target')}."]
    return " ".join([*sentences, "See `metrics()`."]) if sentences else None


def _findings(fit: TargetFit) -> list[str]:
    status, outside = fit.solution.status, fit.solution.counts.outside
    found = []
    for reason, cause in _CAUSES.items() if status.any() else ():
        if count := np.count_nonzero(chosen := status == reason):
            who = f"{count:,} of {len(status):,} groups" if len(status) > 1 else "the fit"
            state = f"{'are' if count > 1 else 'is'} {reason.label}{_first_keys(fit, chosen)}"
            why = _deficiency(fit, chosen) if reason == Status.RANK_DEFICIENT else None
            found.append(f"{who} {state} ({why or f'{cause}; null results'})")
    layout, target = fit.layout, fit.target
    own = {s: n for s, n in fit.made_nan.items() if s == target or s.argument != "target"}
    found += [f"{words}; those were left out" for words in nan_in_words(own, layout.computed)]
    found += [*_other_baselines(fit), *_null_keys(fit), *fit.model.warnings(fit)]
    if outside.any():
        found.append(
            f"{outside.sum():,} rows outside a basis's range or `levels` were left out "
            "(splines can `extrapolate=`)"
        )
    return found


def _other_baselines(fit: TargetFit) -> list[str]:
    if not (fit.model.linear and fit.design.learns):
        return []
    found = {}
    for basis, state in leaves(fit.design, fit.learned.state):
        if isinstance(basis, Categorical) and not (basis.fixed or basis.full) and basis.labels:
            seen, baselines = state
            wanted = basis.labels[0] if basis.reference is None else str(basis.reference[0])
            lacking = seen.any(axis=1) & ((baselines > 0) | basis.lacks_reference)
            # Groups that share no level, as products within stores, invite no comparison.
            if lacking.any() and (seen.sum(axis=0).max() > 1 or basis.reference is not None):
                found[basis.source] = (
                    f"{lacking.sum():,} of {len(seen):,} groups lack the baseline {wanted!r} of "
                    f"{basis.source}{_first_keys(fit, lacking)}, and are compared with their own "
                    "first level (choose one that all have with `reference=`)"
                )
    return list(found.values())


def _null_keys(fit: TargetFit) -> list[str]:
    return [
        f"{key} is null in every row, so it separates no groups"
        for key, column in zip(fit.layout.by, fit.keys, strict=False)
        if 0 < len(column) == column.null_count()
    ]


def _deficiency(fit: TargetFit, groups: Array) -> str:
    null = listed(fit.design.coefficient_names, np.isnan(fit.linear.coefficients[groups]).any(0))
    short = (fit.solution.counts.used[groups] == fit.linear.rank[groups]).all()
    cause = "fewer rows than coefficients" if short else _CAUSES[Status.RANK_DEFICIENT]
    return f"{cause}; null coefficients for {null}"


def _failure(fit: TargetFit) -> str:
    reason, counts = Status(fit.solution.status[0]), fit.solution.counts
    lead = f"{fit.model.name} of {fit.target.name!r} has no result ({reason.label}): "
    if reason == Status.NON_FINITE:
        if not (columns := _blame(fit, infinite=True)):
            return lead + "squares of its values overflow; rescale the columns to below 1e150"
        return lead + f"{columns}. Filter those rows out, or make the values null"
    if reason == Status.TOO_FEW_ROWS:
        lead += f"{counts.used[0]:,} of {counts.rows[0]:,} rows are usable"
        if counts.used[0] >= fit.model.min_samples:  # the model itself found them too few
            return f"{lead}. {fit.model.advice(fit, reason)}"
        if fit.model.min_samples > 1:
            lead += f", and `min_samples` is {fit.model.min_samples}"
        if fit.model.absorbed:
            lead += "; rows alone in a level of `absorb` do not count"
        if counts.outside[0]:
            lead += f"; {counts.outside[0]:,} are outside the given `knots` or `levels`"
        return f"{lead}; {columns}" if (columns := _blame(fit, infinite=False)) else lead
    if reason == Status.IMPRECISE:
        return lead + _CAUSES[reason]
    return f"{lead}{_CAUSES[reason]}. {fit.model.advice(fit, reason)}"


def _blame(fit: TargetFit, *, infinite: bool) -> str:
    """Read the data once more, to name the columns with infinite or missing values."""
    if (source := fit.source) is None:
        return "some values are infinite" if infinite else ""
    inputs = list(dict.fromkeys(fit.layout.inputs))
    totals = np.sum(list(source.map(partial(_count_bad, inputs, infinite), len(inputs))), axis=0)

    def fault(source: Input) -> str:
        zero = "zero, " if source.argument == "weights" else ""
        return "infinite" if infinite else f"{zero}null or NaN"

    worst = [(inputs[i], totals[i]) for i in np.argsort(-totals, kind="stable")[:5] if totals[i]]
    return "; ".join(
        f"{_describe(fit, source)} is {fault(source)} in {counted(n, 'row')}" for source, n in worst
    )


def _describe(fit: TargetFit, source: Input) -> str:
    expression = fit.layout.computed.get(source.column)
    return str(source) if expression is None else f"{source}, computed as {expression},"


def _first_keys(fit: TargetFit, groups: Array) -> str:
    if not fit.layout.by:
        return ""
    keys = fit.keys[np.flatnonzero(groups)[:3]].rows()
    return ", such as " + ", ".join(map(key_text, keys))


def _count_bad(inputs: Sequence[Input], infinite: bool, batch: Batch) -> list[int]:
    def count(source: Input) -> int:
        if scale_of(source.dtype) is None:
            return 0 if infinite else batch.read(source).null_count()
        values = batch.floats(source)
        missing = ~(values > 0) if source.argument == "weights" else np.isnan(values)
        return int(np.count_nonzero(np.isinf(values) if infinite else missing))

    return [count(source) for source in inputs]
