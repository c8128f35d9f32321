"""Features as users pass them, and how they become bases once the dtypes are known."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import polars as pl

from polars_regr.compat import as_subclass
from polars_regr.design.basis import Basis, Composite, Number
from polars_regr.design.categorical import Categorical
from polars_regr.design.coding import coded
from polars_regr.design.instant import Instant
from polars_regr.frame.inputs import Catalog, Column, Input
from polars_regr.frame.numbers import is_label, require_numeric


@dataclass(frozen=True, eq=False)
class Recipe:
    """A basis waiting for a schema. `stem` replaces its columns' names in the terms."""

    kind: str
    sources: tuple[Column, ...]
    build: Callable[["Resolver", Sequence[Column]], list[Basis]]
    stem: str | None = None
    output: str | None = None  # the name of the struct column


class BasisExpr(pl.Expr):
    """An expression that gives a basis's terms as a struct, and serves as a feature."""

    recipe: Recipe
    _maker: Callable[[Recipe], pl.Expr]

    @classmethod
    def of(cls, maker: Callable[[Recipe], pl.Expr], recipe: Recipe) -> "BasisExpr":
        return as_subclass(cls, maker(recipe), recipe=recipe, _maker=maker)

    def alias(self, name: str) -> "BasisExpr":
        """Name the struct column, and use the name as the stem of the terms."""
        return BasisExpr.of(self._maker, replace(self.recipe, stem=name, output=name))

    def __reduce__(self) -> tuple[Any, ...]:
        # Polars cannot copy an expression that calls Python without cloudpickle; the recipe can.
        return BasisExpr.of, (self._maker, self.recipe)


@dataclass(frozen=True)
class Resolver:
    """Builds bases from features. Selectors do not pick up the `hidden` columns.

    With `exact`, narrow floats count as Float64. A penalised fit drops redundant directions
    without a word, so it must not take real variation for their rounding.
    """

    catalog: Catalog
    hidden: Collection[str]
    intercept: bool
    exact: bool = False
    rename: Callable[[str], str] = str
    argument: str = "features"
    in_model: bool = False
    centred: bool = False  # whether the model lets its terms be read about their means

    def features(
        self, features: Sequence[Column], n_endogenous: int, absorbed: Collection[str]
    ) -> list[Basis]:
        """All the features of one model, which decide each other's coding."""
        own = replace(self, intercept=self.intercept or bool(absorbed), in_model=True)
        bases = own.bases(features, n_endogenous)
        return coded(bases, self.catalog.computed, own.intercept, absorbed)

    def inputs(self, column: Column) -> list[Input]:
        if isinstance(column, BasisExpr):
            raise TypeError(
                f"regr.{column.recipe.kind}(...) can be passed to regr.poly and regr.interact, "
                "but other bases take a column or a plain expression"
            )
        return self._fields(self.catalog.resolve(column, self.argument, self.hidden))

    def _fields(self, found: list[Input]) -> list[Input]:
        fields = [field for source in found for field in source.fields()]
        if self.exact:
            fields = [
                replace(f, dtype=pl.Float64()) if type(f.dtype) in (pl.Float32, pl.Float16) else f
                for f in fields
            ]
        if self.rename is str:
            return fields
        return [replace(field, name=self.rename(field.name)) for field in fields]

    def bases(self, features: Sequence[Column], n_endogenous: int = 0) -> list[Basis]:
        """The inputs of the first `n_endogenous` features carry that argument's name."""
        leading = replace(self, argument="endogenous")._bases(features[:n_endogenous])
        return leading + self._bases(features[n_endogenous:])

    def one_basis(self, feature: Column) -> Basis:
        bases = self._bases([feature])
        return bases[0] if len(bases) == 1 else Composite(tuple(bases))

    def _bases(self, features: Sequence[Any]) -> list[Basis]:
        """Names are taken a run at a time, since there may be thousands."""
        bases: list[Basis] = []
        for kind, run in groupby(features, type):
            if kind is BasisExpr:
                bases += [basis for feature in run for basis in self.build(feature.recipe)]
            elif kind is str:
                bases += self._as_they_are(self.catalog.named(list(run), self.argument))
            else:
                found = self.catalog.resolve_all(list(run), self.argument, self.hidden)
                bases += self._as_they_are(found)
        return bases

    def _as_they_are(self, found: list[Input]) -> Iterator[Basis]:
        if self.rename is str and {type(source.dtype) for source in found} == {pl.Float64}:
            return map(Number, found)
        return map(self.as_it_is, self._fields(found))

    def as_it_is(self, source: Input) -> Basis:
        if is_label(source.dtype):
            return Categorical.of(source)
        is_instant = self.centred and isinstance(source.dtype, pl.Datetime)
        return Instant(source) if is_instant else Number(require_numeric(source))

    def build(self, recipe: Recipe) -> list[Basis]:
        bases, stem = recipe.build(self, recipe.sources), recipe.stem
        if stem is None:
            return bases
        several = sum(len(basis.inputs) for basis in bases) > 1
        renamed = replace(self, rename=lambda name: f"{stem}_{name}" if several else stem)
        return recipe.build(renamed, recipe.sources)


def leaves(features: Sequence[Column]) -> Iterator[Column]:
    """The names and plain expressions that the features are made from."""
    for feature in features:
        if isinstance(feature, BasisExpr):
            yield from leaves(feature.recipe.sources)
        else:
            yield feature
