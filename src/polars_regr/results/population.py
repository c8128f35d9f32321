"""What the groups of a mixed model have in common."""

from dataclasses import dataclass

from polars_regr.models.model import Model
from polars_regr.results.group_verbs import GroupVerb


@dataclass(frozen=True)
class Population(GroupVerb):
    name = "population"
    level: float

    @classmethod
    def suits(cls, model: Model) -> bool:
        return False
