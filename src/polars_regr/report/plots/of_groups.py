"""Charts of each group's coefficients along a path of penalties, and step by step."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.ragged import starts_of
from polars_regr.models.model import TargetFit
from polars_regr.report.names import term_titles
from polars_regr.report.plots.drawing import BLUE, Canvas, Chart, guide_line
from polars_regr.report.plots.facets import Facets, Names, named
from polars_regr.report.plots.labels import Axis, as_enum, distinct, shown
from polars_regr.report.plots.sampling import fair_share, spaced
from polars_regr.report.printing import headline
from polars_regr.results.fitted import Fitted, Plan
from polars_regr.results.group_verbs import GroupVerb, History, Path

_MOST_LINES, _LINE_POINTS = 10, 4800


def path_chart(fitted: Fitted, facets: Facets, show: str, terms: Names) -> Chart:
    figures, panel = _of_all_targets(Path(), fitted, facets)
    alphas, error, spread, coefficients = figures[0], figures[1], figures[2], figures[3:]
    steps = pl.DataFrame({"panel": panel, "x": np.where(alphas > 0, alphas, np.nan)})
    if show == "coefficients":
        table, colour, notes = _lines(fitted.plan, steps, coefficients, terms, intercept=False)
        key, y = "coefficients along the path", Axis("coefficient")
    else:
        table = steps.with_columns(y=error, low=error - spread, high=error + spread)
        loss = fitted.plan.model.loss_name or "squared error"
        key, y = "cross-validated error, ± one standard error", Axis(f"mean {loss}")
        colour, notes = None, []
    marks = []
    for i, target in enumerate(facets.targets):
        with np.errstate(all="ignore"):
            alpha = fitted.plan.model.metrics(fitted.targets[target])["alpha"][facets.groups]
        slots = np.flatnonzero(alpha > 0)
        panel = facets.labels(facets.places(i, slots))
        marks.append(pl.DataFrame({"panel": panel, "x": alpha[slots]}))
    parts = {"path": table.drop_nans("x"), "alpha": pl.concat(marks)}
    parts = {name: part.with_columns(part=pl.lit(name)) for name, part in parts.items()}
    canvas = Canvas(pl.concat(parts.values(), how="diagonal"), Axis("alpha", "log"), y, colour)
    if show != "coefficients":
        canvas.add("area", {"color": BLUE, "opacity": 0.2}, part="path", x="x", y="low", y2="high")
    canvas.add("line", {"color": BLUE, "strokeWidth": 1.8}, part="path", x="x", y="y")
    canvas.add("rule", guide_line(), part="alpha", x="x")
    key += "; the dashed line is the fit's alpha" * (not parts["alpha"].is_empty())
    return canvas.finish(headline(fitted.plan), [key, *facets.notes, *notes])


def history_chart(fitted: Fitted, facets: Facets, show: str, terms: Names) -> Chart:
    figures, panel = _of_all_targets(History(), fitted, facets)
    steps = pl.DataFrame({"panel": panel, "x": figures[0]})
    if show == "coefficients":
        table, colour, notes = _lines(fitted.plan, steps, figures[3:], terms, intercept=True)
        y = Axis("coefficient")
    else:
        values = figures[1 if show == "loss" else 2]
        kept, notes = _thinned(steps, 1)
        table, colour = steps.with_columns(y=np.where(values > 0, values, np.nan))[kept], None
        y = Axis("loss (mean squared error)" if show == "loss" else "gradient norm", "log")
    canvas = Canvas(table, Axis("iteration", "whole"), y, colour)
    canvas.add("line", {"color": BLUE, "strokeWidth": 1.8}, x="x", y="y")
    key = f"{show.replace('_', ' ')} at each step"
    return canvas.finish(headline(fitted.plan), [key, *facets.notes, *notes])


def choose_terms(
    plan: Plan, wanted: Names, most: int, values: Array, *, intercept: bool
) -> tuple[list[int], list[str], list[str]]:
    """Positions, labels and notes. By default the `most` largest of `values` `(..., terms)`."""
    design, notes = plan.layout.design, []
    names = design.coefficient_names
    if not (chosen := named("terms", wanted, names)):
        # On a shared axis, the intercept would dwarf the slopes.
        skipped = int(design.intercept and not intercept and len(names) > 1)
        sizes = np.nan_to_num(np.abs(values)).reshape(-1, len(names)).max(axis=0, initial=0)
        chosen = sorted(np.argsort(-sizes[skipped:], kind="stable")[:most] + skipped)
        if len(chosen) < len(names) - skipped:
            notes.append(f"the {most} largest of {len(names) - skipped:,} terms")
    titles = term_titles(plan.layout, chosen)
    return chosen, distinct(shown(titles[i]) for i in chosen), notes


def _computed(verb: GroupVerb, fit: TargetFit, facets: Facets) -> tuple[list[Array], Array]:
    """The verb's own columns for the groups shown, and each row's slot."""
    n_groups = len(fit.solution.status)
    slots = facets.slots(n_groups)[:-1]
    if len(facets.groups) < n_groups and fit.model.needs_only_summary:
        fit, slots = fit.of_groups(facets.groups), np.arange(len(facets.groups))
    with np.errstate(all="ignore"):
        table = verb.compute(fit)
    assert table.sizes is not None
    slots = slots.repeat(table.sizes)
    order = np.argsort(slots, kind="stable")[np.count_nonzero(slots < 0) :]
    return [np.asarray(column)[order] for column in table.columns], slots[order]


def _of_all_targets(verb: GroupVerb, fitted: Fitted, facets: Facets) -> tuple[Array, pl.Series]:
    """The columns `(columns, rows)` of a verb of numbers, and each row's panel."""
    found = [_computed(verb, fitted.targets[target], facets) for target in facets.targets]
    places = np.concatenate([facets.places(i, slots) for i, (_, slots) in enumerate(found)])
    return np.hstack([np.array(columns) for columns, _ in found]), facets.labels(places)


def _lines(
    plan: Plan, steps: pl.DataFrame, coefficients: Array, terms: Names, *, intercept: bool
) -> tuple[pl.DataFrame, Axis, Sequence[str]]:
    """A coloured line for each term in each panel."""
    chosen, labels, notes = choose_terms(
        plan, terms, _MOST_LINES, coefficients.T, intercept=intercept
    )
    kept, thinning = _thinned(steps, len(chosen))
    table = steps[np.tile(kept, len(chosen))].with_columns(
        y=coefficients[chosen][:, kept].ravel(),
        colour=as_enum(labels, np.arange(len(chosen)).repeat(len(kept))),
    )
    return table, Axis("term", "label"), notes + thinning


def _thinned(steps: pl.DataFrame, n_lines: int) -> tuple[Array, list[str]]:
    """The rows to draw. A long run keeps its first steps, where most happens."""
    sizes = steps.get_column("panel").rle().struct.field("len").to_numpy().astype(np.int64)
    most = min(max(fair_share(sizes, _LINE_POINTS // n_lines), 30), 1000)
    if sizes.max(initial=0) <= most:
        return np.arange(steps.height), []
    early = starts_of(sizes)[:, None] + np.minimum(np.arange(most // 5), sizes[:, None] - 1)
    kept = np.union1d(early, spaced(sizes, most - most // 5))
    return kept, [f"lines drawn through {len(kept):,} of {steps.height:,} points"]
