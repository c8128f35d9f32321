"""The levels of absorbed fixed effects."""

from dataclasses import dataclass

from polars_regr.models.model import Model
from polars_regr.results.group_verbs import GroupVerb


@dataclass(frozen=True)
class Effects(GroupVerb):
    name = "effects"

    @classmethod
    def suits(cls, model: Model) -> bool:
        return False
