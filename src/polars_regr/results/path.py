"""The coefficients along a grid of penalties."""

from polars_regr.results.group_verbs import GroupVerb


class Path(GroupVerb):
    name = "path"
