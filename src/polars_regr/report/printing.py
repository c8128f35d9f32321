"""A fit as text and as HTML, in a size that does not grow with the groups or the terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from polars_regr.design.basis import leaves
from polars_regr.design.categorical import Categorical
from polars_regr.design.layout import Layout
from polars_regr.design.terms import Design
from polars_regr.errors import counted
from polars_regr.frame.inputs import Input
from polars_regr.frame.numbers import to_series
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.status import Status
from polars_regr.models.absorbing import Absorbing
from polars_regr.models.inferential import with_inference
from polars_regr.models.mixed import common_of
from polars_regr.models.model import Model, TargetFit
from polars_regr.report.names import term_titles, title
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.group_verbs import Metrics
from polars_regr.results.inference_verbs import coefficient_tests

_MOST_TARGETS, _MOST_GROUPS, _MOST_TERMS, _MOST_COLUMNS = 8, 8, 30, 6
_OF_EACH_GROUP = ("n_obs", "r2", "pseudo_r2", "status")


@dataclass(frozen=True)
class Section:
    """Lines of prose, then a table of text cells whose first row is the header."""

    lines: list[str]
    table: list[list[str]]


def shown_options(model: Model) -> dict[str, str]:
    """The options that tell a model from others of its name."""
    options = {name: vars(model)[name] for name in model.shown}
    return {
        name: _cell(v) for name, v in options.items() if v and isinstance(v, str | float | bool)
    }


def with_options(name: str, options: Mapping[str, str]) -> str:
    return f"{name} ({', '.join(f'{k}={v}' for k, v in options.items())})" if options else name


def headline(plan: Plan) -> str:
    layout = plan.layout
    model = with_options(plan.model.name, shown_options(plan.model))
    text = f"{model} of {_names(layout, layout.targets)}"
    text += f" on {_names(layout, layout.design.inputs)}" if layout.design.inputs else ""
    if isinstance(plan.model, Absorbing) and (effects := plan.model.effects(layout)):
        names = ["^".join(title(layout, source) for source in effect) for effect in effects]
        text += f", absorbing {_listed(names)}"
    for role, words in (("instruments", "with instruments"), ("offset", "with offset")):
        text += f", {words} {_names(layout, own)}" if (own := layout.inputs_of(role)) else ""
    text += f", by {_names(layout, layout.by)}" if layout.by else ""
    return text + (f", weighted by {_names(layout, [layout.weights])}" if layout.weights else "")


def sections(fitted: Fitted) -> list[Section]:
    """What there is to show of each target."""
    layout, found = fitted.plan.layout, []
    for fit in fitted.targets[:_MOST_TARGETS]:
        with np.errstate(all="ignore"):
            section = _of_groups(fit) if layout.by else _of_one_group(fit)
        if layout.several_targets:
            section.lines.insert(0, f"target {_names(layout, [fit.target])}")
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
    if not fit.model.linear:
        return Section(lines, [])
    names = term_titles(fit.layout, range(_MOST_TERMS))
    lines += _baselines(fit.design)
    columns = [("term", names), ("estimate", fit.linear.coefficients[0])]
    if _shows_errors(fit):
        tests = coefficient_tests(fit).finite()
        columns[1:] = [(name, values[0]) for name, values in tests._asdict().items()]
        lines.append(f"{_kind_of_errors(fit)}, 95% intervals")
    return Section(lines, _table(columns, len(names), _MOST_TERMS, "term"))


def _of_groups(fit: TargetFit) -> Section:
    first = fit.of_groups(slice(_MOST_GROUPS))
    keys: list[Sequence[object]] = [series.to_list() for series in fit.keys.head(_MOST_GROUPS)]
    columns = list(zip([key.name for key in fit.layout.by], keys, strict=True))
    lines = [_counts(fit)]
    if fit.model.linear:
        names = term_titles(fit.layout, range(_MOST_TERMS))
        lines += _baselines(fit.design)
        cells = first.linear.coefficients[:, :_MOST_COLUMNS].T.tolist()
        if common := common_of(fit):
            means = map(_with_error, common.unseen.coefficients[0], common.std_errors[0])
            lines.append(f"common mean: {_listed(list(map('{} {}'.format, names, means)))}")
        if _shows_errors(fit):
            errors = coefficient_tests(first).finite().std_error
            cells = [list(map(_with_error, *pair)) for pair in zip(cells, errors.T, strict=False)]
            lines.append(f"{_kind_of_errors(fit)}, in parentheses")
        columns += zip(names, cells, strict=False)
        columns += [("...", ["..."] * _MOST_GROUPS)] * (len(names) > _MOST_COLUMNS)
    figures = _metrics(first)
    columns += [(name, figures[name]) for name in _OF_EACH_GROUP if name in figures]
    return Section(lines, _table(columns, fit.keys.height, _MOST_GROUPS, "group"))


def _baselines(design: Design) -> list[str]:
    labelled = (basis for basis, _ in leaves(design) if isinstance(basis, Categorical))
    found = [f"{b.source.name}[{b.labels[0]}]" for b in labelled if b.labels and not b.full]
    return [f"baseline {_listed(found)}"] if found else []


def _shows_errors(fit: TargetFit) -> bool:
    return fit.model.has_inference and 0 < len(fit.design.coefficient_names) <= 1000


def _kind_of_errors(fit: TargetFit) -> str:
    model = with_inference(fit.model, "")
    roles = model.cov.roles() if model.cov else ()
    columns = [source for role in roles for source in fit.layout.inputs_of(role.name)]
    text = f"{model.kind_of_errors} standard errors"
    return text + (f" ({_names(fit.layout, columns)})" if columns else "")


def _with_error(estimate: float, error: float) -> str:
    return _cell(estimate) + ("" if np.isnan(error) else f" ({error:.3g})")


def _metrics(fit: TargetFit) -> dict[str, Sequence[object]]:
    schema = Metrics().own_schema(Plan(fit.model, fit.layout))
    columns = zip(schema, Metrics().compute(fit).columns, strict=True)
    return {name: to_series(name, column, dtype).to_list() for (name, dtype), column in columns}


def _counts(fit: TargetFit) -> str:
    counts, status = fit.solution.counts, fit.solution.status
    used = int((counts.used + counts.infinite).sum())
    text = counted(used, "row")
    if dropped := int(counts.rows.sum()) - used:
        text += f" ({dropped:,} more left out)"
    if not fit.layout.by:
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


def _names(layout: Layout, inputs: Sequence[Input]) -> str:
    return _listed([title(layout, source) for source in dict.fromkeys(inputs)])


def _listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _MOST_COLUMNS:,} more" if len(names) > _MOST_COLUMNS else ""
    return ", ".join(map(_cell, names[:_MOST_COLUMNS])) + more


def as_html(fitted: Fitted) -> str:
    return framed(headline(fitted.plan), "".join(map(_section, sections(fitted))))


def framed(heading: str, body: str) -> str:
    """Some HTML under a heading, which is plain text."""
    # The classes stop Jupyter from reading the text between two dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><strong>{escape(heading)}</strong></p>{body}</div>"
    )


def _section(section: Section) -> str:
    lines = "<br>".join(map(escape, section.lines))
    prose = f'<p style="white-space: pre-wrap">{lines}</p>'
    if not section.table:
        return prose
    header, *rows = section.table
    head = _row("th", header, len(header))
    body = "".join(_row("td", row, len(header)) for row in rows)
    return f'{prose}<table class="dataframe"><thead>{head}</thead><tbody>{body}</tbody></table>'


def _row(tag: str, cells: list[str], width: int) -> str:
    """Names stand to the left, and numbers to the right. A short row's first cell spreads."""
    first, *rest = map(escape, cells)
    left = f'<{tag} colspan="{width - len(rest)}" style="text-align: left">{first}</{tag}>'
    right = "".join(f'<{tag} style="text-align: right">{cell}</{tag}>' for cell in rest)
    return f"<tr>{left}{right}</tr>"
