"""A tree's leaves and feature importances."""

from polars_regr.results.group_verbs import GroupVerb


class Rules(GroupVerb):
    name = "rules"


class Importances(GroupVerb):
    name = "importances"
