"""What every verb is, and the table of them all."""

from typing import ClassVar

from polars_regr.models.model import Model


class Verb:
    """An output schema and a computation. A subclass with a `name` enters the `table`."""

    name: ClassVar[str]
    table: ClassVar[list[type["Verb"]]] = []

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Verb.table.append(cls)

    @classmethod
    def applies(cls, model: Model) -> bool:
        return True

    def check(self, model: Model) -> None:
        """Refuse a model to which the verb, with its options, does not apply."""
        if not self.applies(model):
            names = {verb.name for verb in Verb.table if verb.applies(model)}
            raise TypeError(
                f"`{self.name}()` does not apply to this {model.name} fit, which has "
                f"{', '.join(sorted(names))}{model.lacks}"
            )
