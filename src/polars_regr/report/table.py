"""`regr.table`: fits side by side, as a frame of text."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import floor, isfinite, log10

import numpy as np
import polars as pl

from polars_regr.design.categorical import Categorical
from polars_regr.frame.inputs import Input, exact
from polars_regr.frame.numbers import to_frame
from polars_regr.inference.student import Tests
from polars_regr.linalg.status import Status, failed
from polars_regr.models.inferential import Inferential
from polars_regr.models.mixed import common_of
from polars_regr.models.model import Model, TargetFit
from polars_regr.report.names import title
from polars_regr.report.printing import shown_options, with_options
from polars_regr.report.table_terms import TermRows
from polars_regr.results.fitted import Fitted
from polars_regr.results.inference_verbs import coefficient_tests
from polars_regr.results.population import population_tests

_MOST_COLUMNS = 200
_MISSING = "n/a"
_MEASURES = {"r2": "R²", "r2_within": "Within R²", "pseudo_r2": "Pseudo R²"}
_LAST = ("Residual SD", *_MEASURES.values(), "Estimates", "Standard errors", "Status")


@dataclass(frozen=True)
class Style:
    """`terms` maps those to show to their labels. `stars` are limits of the p-value."""

    terms: Mapping[str, str] | None
    digits: int
    stars: Sequence[float]
    exponentiate: bool

    def cells(self, estimate: float, error: float | None, p_value: float) -> tuple[str, str]:
        """Both have the same decimals: enough for two digits of the error, or else the estimate."""
        if not isfinite(estimate):
            return _MISSING, ""
        size = error if error is not None and error > 1e-9 * abs(estimate) else abs(estimate)
        decimals = max(self.digits, 1 - floor(log10(size)) if 0 < size < np.inf else 0)
        tiny = decimals > max(self.digits, 8) and abs(estimate) < 1e-4
        form = f"z.{max(self.digits, 1)}e" if tiny or abs(estimate) >= 1e12 else f"z,.{decimals}f"
        text = format(estimate, form) + "*" * sum(p_value < limit for limit in self.stars)
        if error is None:
            return text, ""
        return text, f"({format(error, form) if isfinite(error) else _MISSING})"


@dataclass(frozen=True)
class Column:
    """One group of one fit: two cells for each term, and a cell for each line below them."""

    name: str
    fit: TargetFit
    terms: dict[str, tuple[str, str]]
    notes: dict[str, str]


def tabulated(fits: Mapping[str, Fitted], style: Style, *, named: bool) -> pl.DataFrame:
    """Unless the fits are `named` by the user, a single one is known by its groups alone."""
    for name, fitted in fits.items():
        if not fitted.plan.model.linear:
            raise TypeError(
                f"`regr.table`: {name!r} is a {fitted.plan.model.name} fit, without coefficients"
            )
    each = [(name, fit) for name, fitted in fits.items() for fit in fitted.targets]
    count = sum(fit.keys.height if fit.model.separate_groups else 1 for _, fit in each)
    if count > _MOST_COLUMNS:
        raise ValueError(
            f"`regr.table` would have {count:,} columns, and the limit is {_MOST_COLUMNS}; fit "
            "fewer groups, or use `inference()`, which has a row for each"
        )
    rows, alone = TermRows(), len(fits) == 1 and not named
    with np.errstate(all="ignore"):
        columns = [
            column
            for name, fit in each
            for column in _columns(name, fit, rows.add(fit.layout), style, alone=alone)
        ]
    names = ["term", *(column.name for column in columns)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"`regr.table` would have two columns named {repeated[0]!r}; name the fits in a dict"
        )
    cells = zip(names, zip(*_lines(columns, rows, style), strict=True), strict=True)
    return to_frame([pl.Series(name, own, pl.String) for name, own in cells])


def _lines(columns: Sequence[Column], rows: TermRows, style: Style) -> Iterator[list[str]]:
    fits = [column.fit for column in columns]
    if len(set(targets := [title(fit.layout, fit.target) for fit in fits])) > 1:
        yield ["Target", *targets]
    present = {row: row for column in columns for row in column.terms}
    for row, label in (present if style.terms is None else rows.chosen(style.terms)).items():
        estimates, errors = zip(*(c.terms.get(row, ("", "")) for c in columns), strict=True)
        yield [label, *estimates]
        if any(errors):
            yield ["", *errors]
    for effect in dict.fromkeys(name for fit in fits for name in fit.model.absorbed):
        yield [f"{effect} effects", *("yes" if effect in _effects(fit) else "no" for fit in fits)]
    if len(set(models := [_model(fit.model) for fit in fits])) > 1:
        yield ["Model", *models]
    first = [label for column in columns for label in column.notes if label not in _LAST]
    for label in (*dict.fromkeys(first), *_LAST):
        if any(cells := [column.notes.get(label, "") for column in columns]):
            yield [label, *cells]


def _columns(
    name: str, fit: TargetFit, rows: Sequence[str], style: Style, *, alone: bool
) -> Iterator[Column]:
    tests = _tests(fit).exponentiated() if style.exponentiate else _tests(fit)
    errors = tests.std_error if fit.model.has_inference else None
    if fit.model.separate_groups:
        keys, notes = fit.layout.by, _group_notes(fit, style)
    else:
        keys, notes = (), _population_notes(fit, rows, style)
    shared = {"Estimates": "exponentiated" * style.exponentiate, "Standard errors": _errors(fit)}
    active, lead = fit.rounding.active, fit.design.intercept
    for g, own in enumerate(notes):
        parts = [fit.target.name] * fit.layout.several_targets
        parts += [", ".join(map(_label, keys, fit.keys.row(g)))] if keys else []
        cells = {
            row: style.cells(
                tests.estimate[g, j], None if errors is None else errors[g, j], tests.p_value[g, j]
            )
            for j, row in enumerate(rows)
            if active is None or not keys or j < lead or active[g, j - lead]
        }
        heading = ": ".join(parts if alone and parts else [name, *parts])
        # Great Tables would read `*` or `^...$` as a pattern of names.
        heading += " " * (not exact(heading).meta.is_column())
        yield Column(heading, fit, cells, own | shared)


def _tests(fit: TargetFit) -> Tests:
    """With a row for each column of the table."""
    if not fit.model.has_inference:
        estimates = fit.linear.coefficients
        return Tests(estimates, *np.full((5, *estimates.shape), np.nan))
    tests = coefficient_tests(fit) if fit.model.separate_groups else population_tests(fit)[0]
    return tests.finite()


def _group_notes(fit: TargetFit, style: Style) -> Iterator[dict[str, str]]:
    solution, metrics = fit.solution, fit.model.metrics(fit)
    # R² does not measure a fit that minimises another loss: that of a quantile is often negative.
    measures = {"pseudo_r2"} if fit.model.loss_name else set(_MEASURES)
    measures &= fit.model.metrics_schema(fit.layout).keys()
    for g, status in enumerate(map(Status, solution.status)):
        notes = {
            "Observations": f"{solution.counts.used[g] + solution.counts.infinite[g]:,}",
            "Status": status.label if status else "",
        }
        for measure in measures:
            if not failed(solution.status)[g] and isfinite(value := metrics[measure][g]):
                notes[_MEASURES[measure]] = f"{value:z.{max(style.digits, 2)}f}"
        yield notes


def _population_notes(
    fit: TargetFit, rows: Sequence[str], style: Style
) -> Iterator[dict[str, str]]:
    counts = fit.solution.counts.used * ~failed(fit.solution.status)
    notes = {"Observations": f"{counts.sum():,}", "Groups": f"{np.count_nonzero(counts):,}"}
    if (common := common_of(fit)) is not None:
        labels = [*(f"Group SD of {row}" for row in rows), "Residual SD"]
        for label, spread in zip(labels, [*common.group_sd[0], *common.sigma], strict=True):
            if isfinite(spread):
                notes[label] = style.cells(spread, None, np.nan)[0]
    yield notes


def _label(key: Input, value: object) -> str:
    """Text speaks for itself, but a number does not."""
    return value if isinstance(value, str) else f"{key.name}={'null' if value is None else value}"


def _effects(fit: TargetFit) -> Collection[str]:
    """Dummies are fixed effects too."""
    dummies = [part.feature for part in fit.design.parts if isinstance(part, Categorical)]
    return [*fit.model.absorbed, *dummies]


def _model(model: Model) -> str:
    options = shown_options(model)
    return with_options(options.pop("family", model.name), options)


def _errors(fit: TargetFit) -> str:
    model = fit.model
    if not (model.has_inference and isinstance(model, Inferential)):
        return ""
    clusters = ", ".join(source.name for source in fit.layout.inputs_of("cov"))
    return model.kind_of_errors + f" by {clusters}" * bool(clusters)
