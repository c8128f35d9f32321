"""A fit as text."""

from polars_regr.results.fitted import Fitted, Plan


def headline(plan: Plan) -> str:
    return plan.model.name


def as_text(fitted: Fitted) -> str:
    return headline(fitted.plan)
