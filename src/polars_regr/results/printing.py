"""A fit as text, in a size that does not grow with the groups or the terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polars_regr.columns.inputs import Input
from polars_regr.columns.numbers import to_series
from polars_regr.core.arrays import Array
from polars_regr.core.solution import LinearSolution
from polars_regr.core.status import Status
from polars_regr.models.inference import Inferential
from polars_regr.results.fitted import Fitted, Plan, TargetFit
from polars_regr.results.group_verbs import Metrics
from polars_regr.results.inference import TEST_COLUMNS, Inference

_MOST_TARGETS, _MOST_GROUPS, _MOST_TERMS, _MOST_COLUMNS = 8, 8, 30, 6
_OF_EACH_GROUP = ("n_obs", "r2", "pseudo_r2", "status")


@dataclass(frozen=True)
class Section:
    """Lines of prose, then a table of text cells whose first row is the header."""

    lines: list[str]
    table: list[list[str]]


def headline(plan: Plan) -> str:
    layout = plan.layout
    options = ((name, getattr(plan.model, name, None)) for name in ("family", "q", "alpha"))
    shown = [f"{name}={_cell(v)}" for name, v in options if v and isinstance(v, str | float)]
    text = plan.model.name + (f" ({', '.join(shown)})" if shown else "")
    text += f" of {_names(layout.targets)}"
    text += f" on {_names(layout.design.inputs)}" if layout.design.inputs else ""
    text += f", by {_names(layout.by)}" if layout.by else ""
    return text + (f", weighted by {layout.weights.name}" if layout.weights else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sections(fitted: Fitted) -> list[Section]:
    """What there is to show of each target."""
    layout, found = fitted.plan.layout, []
    for fit in fitted.targets[:_MOST_TARGETS]:
        with np.errstate(all="ignore"):
            section = _of_groups(fit) if layout.by else _of_one_group(fit)
        if layout.several_targets:
            section.lines.insert(0, f"target {fit.training.lens.target.name}")
        found.append(section)
    if more := len(fitted.targets) - len(found):
        found.append(Section([f"... {counted(more, 'more target')}"], []))
    return found


def as_text(fitted: Fitted) -> str:
    parts = ["\n".join([*part.lines, *_aligned(part.table)]) for part in sections(fitted)]
    return headline(fitted.plan) + "\n" + "\n\n".join(parts)


def _of_one_group(fit: TargetFit) -> Section:
    figures = _metrics(fit)
    shown = [
        f"{name} {_cell(values[0])}"
        for name, values in figures.items()
        if name not in ("status", "n_obs", "n_dropped") and _cell(values[0]) != "null"
    ]
    lines = [_counts(fit), *("   ".join(shown[i : i + 4]) for i in range(0, len(shown), 4))]
    if not isinstance(fit.solution, LinearSolution):
        return Section(lines, [])
    names = fit.training.lens.layout.design.coefficient_names
    columns = [("term", names), ("estimate", fit.solution.coefficients[0])]
    if isinstance(fit.model, Inferential) and fit.model.has_inference and len(names) <= 1000:
        tests = Inference(0.95).compute(fit).columns[2:]
        columns += zip(TEST_COLUMNS[1:], tests, strict=True)
        lines.append(f"{fit.model.cov or 'classical'} standard errors, 95% intervals")
    return Section(lines, _table(columns, len(names), _MOST_TERMS, "term"))


def _of_groups(fit: TargetFit) -> Section:
    lens = fit.training.lens
    first = fit.of_groups(slice(_MOST_GROUPS))
    keys: list[Sequence[object]] = [series.to_list() for series in lens.keys.head(_MOST_GROUPS)]
    columns = list(zip([key.name for key in lens.layout.by], keys, strict=True))
    if isinstance(first.solution, LinearSolution):
        names = lens.layout.design.coefficient_names
        columns += list(zip(names, first.solution.coefficients.T, strict=True))[:_MOST_COLUMNS]
        columns += [("...", ["..."] * _MOST_GROUPS)] * (len(names) > _MOST_COLUMNS)
    figures = _metrics(first)
    columns += [(name, figures[name]) for name in _OF_EACH_GROUP if name in figures]
    return Section([_counts(fit)], _table(columns, lens.keys.height, _MOST_GROUPS, "group"))


def _metrics(fit: TargetFit) -> dict[str, Sequence[object]]:
    schema = Metrics().own_schema(Plan(fit.model, fit.training.lens.layout))
    columns = zip(schema, Metrics().compute(fit).columns, strict=True)
    return {name: to_series(name, column, dtype).to_list() for (name, dtype), column in columns}


def _counts(fit: TargetFit) -> str:
    counts, status = fit.solution.counts, fit.solution.status
    used = int((counts.used + counts.infinite).sum())
    text = counted(used, "row")
    if dropped := int(counts.rows.sum()) - used:
        text += f" ({dropped:,} more left out)"
    if not fit.training.lens.layout.by:
        return f"{text}, status {Status(status[0]).label}"
    tally = [f"{n:,} {Status(code).label}" for code, n in enumerate(np.bincount(status)) if n]
    return f"{text} in {counted(len(status), 'group')}" + (f": {', '.join(tally)}" if tally else "")


def _table(
    columns: Sequence[tuple[str, Sequence[object] | Array]], count: int, most: int, unit: str
) -> list[list[str]]:
    table = [[_cell(name) for name, _ in columns]]
    table += [[_cell(values[i]) for _, values in columns] for i in range(min(count, most))]
    return table + [[f"... {counted(count - most, f'more {unit}')}"]] * (count > most)


def _aligned(table: list[list[str]]) -> list[str]:
    if not table:
        return []
    full = [row for row in table if len(row) == len(table[0])]
    widths = [max(map(len, column)) for column in zip(*full, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table
    ]
    return ["", lines[0], "-" * len(lines[0]), *lines[1:]]


def _cell(value: object) -> str:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return "null"
    text = f"{value:.6g}" if isinstance(value, float) else " ".join(str(value).split())
    return text if len(text) <= 40 else text[:37] + "..."


def _names(inputs: Sequence[Input]) -> str:
    names = list(dict.fromkeys(source.name for source in inputs))
    more = f" and {len(names) - _MOST_COLUMNS:,} more" if len(names) > _MOST_COLUMNS else ""
    return ", ".join(names[:_MOST_COLUMNS]) + more
