"""`regr.table`: fits side by side, as a frame of text."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import floor, isfinite, log10

import numpy as np
import polars as pl

from polars_regr.frame.inputs import Input
from polars_regr.frame.numbers import to_frame
from polars_regr.linalg.status import Status, failed
from polars_regr.models.inferential import Inferential
from polars_regr.models.model import TargetFit
from polars_regr.results.fitted import Fitted
from polars_regr.results.inference_verbs import Inference

_MOST_COLUMNS = 200
_MISSING = "n/a"
_MEASURES = {"r2": "R²", "r2_within": "Within R²", "pseudo_r2": "Pseudo R²"}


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
    target: str
    terms: dict[str, tuple[str, str]]
    absorbed: Sequence[str]
    notes: dict[str, str]


def tabulated(fits: Mapping[str, Fitted], style: Style, *, named: bool) -> pl.DataFrame:
    """Unless the fits are `named` by the user, a single one is known by its groups alone."""
    for name, fitted in fits.items():
        if not fitted.plan.model.linear:
            raise TypeError(
                f"`regr.table`: {name!r} is a {fitted.plan.model.name} fit, without coefficients"
            )
    if (count := sum(f.keys.height * len(f.targets) for f in fits.values())) > _MOST_COLUMNS:
        raise ValueError(
            f"`regr.table` would have {count:,} columns, and the limit is {_MOST_COLUMNS}; fit "
            "fewer groups, or use `inference()`, which has a row for each"
        )
    with np.errstate(all="ignore"):
        columns = [
            column
            for name, fitted in fits.items()
            for fit in fitted.targets
            for column in _columns(name, fit, style, alone=len(fits) == 1 and not named)
        ]
    names = ["term", *(column.name for column in columns)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"`regr.table` would have two columns named {repeated[0]!r}; name the fits in a dict"
        )
    cells = zip(names, zip(*_lines(columns, style), strict=True), strict=True)
    return to_frame([pl.Series(name, own, pl.String) for name, own in cells])


def _lines(columns: Sequence[Column], style: Style) -> Iterator[list[str]]:
    if len({column.target for column in columns}) > 1:
        yield ["Target", *(column.target for column in columns)]
    known = {term: term for column in columns for term in column.terms}
    for term, label in (known if style.terms is None else style.terms).items():
        if term not in known:
            raise ValueError(f"`terms` names {term!r}, which no fit has; see `inference()`")
        estimates, errors = zip(
            *(column.terms.get(term, ("", "")) for column in columns), strict=True
        )
        yield [label, *estimates]
        if any(errors):
            yield ["", *errors]
    for effect in dict.fromkeys(name for column in columns for name in column.absorbed):
        yield [f"{effect} effects", *("yes" if effect in c.absorbed else "no" for c in columns)]
    if len({column.notes["Model"] for column in columns}) > 1:
        yield ["Model", *(column.notes["Model"] for column in columns)]
    yield ["Observations", *(column.notes["Observations"] for column in columns)]
    for label in (*_MEASURES.values(), "Standard errors", "Status"):
        if any(cells := [column.notes.get(label, "") for column in columns]):
            yield [label, *cells]


def _columns(name: str, fit: TargetFit, style: Style, *, alone: bool) -> Iterator[Column]:
    model, terms, solution = fit.model, fit.design.coefficient_names, fit.linear
    estimates, errors = solution.coefficients, None
    p_values = np.full(estimates.shape, np.nan)
    if model.has_inference:
        found = Inference(0.95, style.exponentiate).compute(fit).columns
        estimates, errors, p_values = (np.reshape(found[i], estimates.shape) for i in (1, 2, 4))
    elif style.exponentiate:
        estimates = np.exp(estimates)
    metrics, schema = model.metrics(fit), model.metrics_schema(fit.layout)
    active, lead = fit.rounding.active, len(terms) - len(fit.design.terms)
    for g, status in enumerate(map(Status, solution.status)):
        parts = [fit.target.name] * fit.layout.several_targets
        parts += [", ".join(map(_label, fit.layout.by, fit.keys.row(g)))] if fit.layout.by else []
        cells = {
            term: style.cells(
                estimates[g, j], None if errors is None else errors[g, j], p_values[g, j]
            )
            for j, term in enumerate(terms)
            if active is None or j < lead or active[g, j - lead]
        }
        notes = {
            "Model": str(vars(model).get("family", model.name)),
            "Observations": f"{solution.counts.used[g] + solution.counts.infinite[g]:,}",
            "Standard errors": _covariance(fit),
            "Status": status.label if status else "",
        }
        for measure in _MEASURES.keys() & schema.keys():
            if not failed(solution.status)[g] and isfinite(value := metrics[measure][g]):
                notes[_MEASURES[measure]] = f"{value:z.{max(style.digits, 2)}f}"
        title = ": ".join(parts if alone and parts else [name, *parts])
        yield Column(title, fit.target.name, cells, model.absorbed, notes)


def _label(key: Input, value: object) -> str:
    """Text speaks for itself, but a number does not."""
    return value if isinstance(value, str) else f"{key.name}={'null' if value is None else value}"


def _covariance(fit: TargetFit) -> str:
    model = fit.model
    if not (model.has_inference and isinstance(model, Inferential)):
        return ""
    clusters = ", ".join(source.name for source in fit.layout.inputs_of("cov"))
    return model.kind_of_errors + f" by {clusters}" * bool(clusters)
