"""The chart of the coefficients as fitted, and of how far a mixed model has moved them."""

import numpy as np
import polars as pl

from polars_regr.linalg.arrays import Array
from polars_regr.models.mixed import common_of
from polars_regr.models.model import TargetFit
from polars_regr.models.ols import Ols
from polars_regr.report.plots.drawing import (
    BLUE,
    GREY,
    ORANGE,
    Canvas,
    Chart,
    guide_line,
    once_a_panel,
)
from polars_regr.report.plots.facets import MOST_FACETS, Facets, Names, named
from polars_regr.report.plots.labels import Axis, as_enum
from polars_regr.report.plots.of_groups import choose_terms
from polars_regr.report.printing import headline
from polars_regr.results.fitted import Fitted
from polars_regr.results.inference_verbs import coefficient_tests

_MOST_TERMS = 40


def coefficient_chart(
    fitted: Fitted, facets: Facets, terms: Names, level: float, sort: bool | str
) -> Chart:
    """A row for each term; with several groups, a panel for each term and a row for each group."""
    plan, grouped, several = fitted.plan, len(facets.groups) > 1, len(facets.targets) > 1
    found = [_figures(fitted.targets[target], facets, level) for target in facets.targets]
    figures = {name: np.array([each[name] for each in found]) for name in found[0]}
    estimates = figures["x"]  # by target, group and term
    most = MOST_FACETS if grouped else _MOST_TERMS
    chosen, labels, notes = choose_terms(plan, terms, most, estimates, intercept=grouped)
    targets, slots, places = (index.ravel() for index in np.indices(estimates[..., chosen].shape))
    term, group = as_enum(labels, places), as_enum(facets.group_labels, slots)
    panel, row = (term, group) if grouped else (group, term)
    if sort is not False:
        design = plan.layout.design
        slopes = [j for j in chosen if j >= design.intercept] or chosen
        (lead,) = slopes[:1] if sort is True else named("sort", sort, design.coefficient_names)
        order = np.argsort(
            -(estimates[0, :, lead] if grouped else estimates[0, 0, chosen]), stable=True
        )
        row = row.cast(pl.String).cast(
            pl.Enum(row.unique(maintain_order=True).cast(pl.String)[order])
        )
    table = pl.DataFrame(
        {
            "panel": panel,
            "y": row,
            "colour": as_enum(facets.target_labels, targets),
            **{name: values[..., chosen].ravel() for name, values in figures.items()},
        }
    )
    key = "coefficients" + f" with {level * 100:g}% confidence intervals" * ("low" in figures)
    if plan.layout.design.intercept and terms is None and 0 not in chosen:
        key += ", without the intercept"
    if blank := int(table["x"].is_nan().sum()):
        notes.append(f"{blank:,} null")
    if shrunk := "alone" in figures:
        table = _within_reach(table)
        notes.insert(0, "rings are each group's own fit, and the line is the common mean")
        if far := int((table["reach"] != table["alone"]).sum()):
            notes.append(f"{far:,} of the rings lie beyond the axis")

    colour, nudged = (Axis("target", "label"), {"yOffset": "colour"}) if several else (None, {})
    canvas = Canvas(once_a_panel(table), Axis("coefficient"), Axis("", "label"), colour)
    if shrunk:
        means = {**guide_line(), "color": ORANGE}
        if grouped:
            canvas.add("rule", means, x="mean")
        else:
            canvas.add("tick", {"color": ORANGE}, x="mean", y="y", **nudged)
        canvas.add("rule", {"color": GREY}, x="reach", x2="x", y="y", **nudged)
    else:
        canvas.add("rule", guide_line(), part="zero", x=0)
    if "low" in figures:
        canvas.add("rule", {"color": BLUE, "strokeWidth": 1.8}, x="low", x2="high", y="y", **nudged)
    if shrunk:
        ring = {"color": GREY, "fill": "white", "size": 36, "strokeWidth": 1.3, "opacity": 1}
        canvas.add("point", ring, x="ring", y="y", **nudged)
    canvas.add("circle", {"color": BLUE, "size": 50, "opacity": 1}, x="x", y="y", **nudged)
    rows = row.n_unique()
    height = rows * ((26 if rows <= 10 else 16) + 6 * (len(facets.targets) - 1))
    return canvas.finish(headline(plan), [key, *facets.notes, *notes], free="x", height=height)


def _figures(fit: TargetFit, facets: Facets, level: float) -> dict[str, Array]:
    """The chart's fields for one target, by group and term."""
    with np.errstate(all="ignore"):
        if not fit.model.has_inference:
            return {"x": fit.linear.coefficients[facets.groups]}
        tests = coefficient_tests(chosen := fit.of_groups(facets.groups), level).finite()
        found = {"x": tests.estimate, "low": tests.conf_low, "high": tests.conf_high}
        if not fit.model.separate_groups:
            mean = common.unseen.coefficients if (common := common_of(fit)) else np.nan
            found["mean"] = np.full(tests.estimate.shape, mean)
            found["alone"] = chosen.solve(Ols().solve).coefficients
    return found


def _within_reach(table: pl.DataFrame) -> pl.DataFrame:
    """The own fit of a tiny group can be wild, and would flatten the rest of its panel."""
    low, high = pl.min("low").over("panel"), pl.max("high").over("panel")
    alone = pl.col("alone")
    reach = alone.clip(low - (high - low) / 2, high + (high - low) / 2)
    table = table.with_columns(alone.fill_nan(None))
    return table.with_columns(reach=reach, ring=pl.when(reach == alone).then(alone))
