"""Reducible and irreducible error."""

from polars_regr.results.group_verbs import GroupVerb


class ErrorDecomposition(GroupVerb):
    name = "error_decomposition"
