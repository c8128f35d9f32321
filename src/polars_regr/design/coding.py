"""Which categoricals drop a level: those whose sum over the levels the other terms span.

A product of categoricals spans one *margin* for each subset of them, in which each has dropped a
level. Features take the margins that are still free, the simplest features first.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations
from typing import TypeAlias

import polars as pl

from polars_regr.arguments import option, text
from polars_regr.design.basis import Basis, Composite, Number, OfColumn, require_few_terms
from polars_regr.design.categorical import Categorical
from polars_regr.design.interact import Interact
from polars_regr.design.monomials import identity, products
from polars_regr.design.scale import Scale
from polars_regr.design.spline import Spline
from polars_regr.design.wavelet import Wavelet

Product: TypeAlias = tuple[tuple[str, int], ...]  # of numeric terms
Coding: TypeAlias = dict[str, bool]  # whether each categorical keeps all its levels


@dataclass(frozen=True, eq=False)
class Recoded(Composite):
    """One feature in several parts, which code its categoricals differently."""

    name = "recoded"
    stem: str = option(text)

    @property
    def feature(self) -> str:
        return self.stem


def coded(
    bases: Sequence[Basis],
    computed: Mapping[str, pl.Expr],
    constant: bool,
    absorbed: Collection[str] = (),
) -> list[Basis]:
    """The features, one for one. `constant` says whether the model has one beside them."""
    if not any(basis.label_inputs() for basis in bases if type(basis) is not Number):
        return list(bases)
    constant |= any(isinstance(basis, Wavelet) and basis.scaling for basis in bases)
    span = _Span(_same_values(computed), constant, absorbed)
    terms = [_multiplied_out(basis) for basis in bases]
    parts = {id(term): span.take(term) for term in sorted(chain(*terms), key=_complexity)}
    return [
        _joined(basis, own, [part for term in own for part in parts[id(term)]])
        for basis, own in zip(bases, terms, strict=True)
    ]


class _Span:
    """The margins that the features so far span, each with the numeric product it multiplies."""

    def __init__(self, columns: Mapping[str, str], constant: bool, absorbed: Collection[str]):
        self._columns = columns
        self._absorbed = {name for effect in absorbed for name in (effect, *effect.split("^"))}
        self._taken: set[tuple[Product, frozenset[str]]] = set()
        if constant:
            self._taken.add(((), frozenset()))

    def take(self, term: Basis) -> list[Basis]:
        """The parts of a product that the earlier ones do not span."""
        factors = _factors(term)
        labels = {self._label(f): f for f in factors if isinstance(f, Categorical)}
        numeric = [f for f in factors if not isinstance(f, Categorical)]
        require_few_terms(2 ** len(labels) - 1, f"{term.feature!r}", "multiply fewer categoricals")
        own = self._products(numeric)
        if len(labels) > 1:  # by itself an absorbed one stays, and is reported as collinear
            effects = [key for key, f in labels.items() if f.source.name in self._absorbed]
            self._taken.update(((), frozenset([key])) for key in effects)
        free: list[Coding] = []
        for subset in chain(*(combinations(labels, n) for n in range(len(labels) + 1))):
            margin = frozenset(subset)
            if any((product, margin) not in self._taken for product in own):
                free.append(dict.fromkeys(subset, False))
            self._taken.update((product, margin) for product in own)
            if len(numeric) == 1 and ((), margin) in self._taken:
                self._taken.update((line, margin) for line in self._lines(numeric[0]))
        if not (free and labels):
            return [term]
        return [part for coding in _merged(free) if (part := self._recoded(term, coding))]

    def _label(self, basis: Categorical) -> str:
        return repr((self._column(basis), basis.source.path))

    def _column(self, basis: OfColumn) -> str:
        return self._columns.get(basis.source.column, basis.source.column)

    def _products(self, factors: Sequence[Basis]) -> list[Product]:
        found: list[Product] = [()]
        for factor in factors:
            own = [[(identity(b, self._column(b)), i) for b, i in p] for p in products(factor)]
            found = [tuple(sorted([*left, *right])) for left in found for right in own]
        return found

    def _lines(self, basis: Basis) -> list[Product]:
        """With a constant, a column, its scaled form and its splines each span its lines."""
        if not isinstance(basis, Number | Scale | Spline):
            return []
        return [*self._products([Number(basis.source)]), *self._products([Scale(basis.source)])]

    def _recoded(self, basis: Basis, coding: Coding) -> Basis | None:
        if isinstance(basis, Categorical):
            if (full := coding.get(self._label(basis))) is None:
                return None
            return replace(basis, full=True) if full else basis
        if not isinstance(basis, Interact):
            return basis
        left, right = parts = tuple(self._recoded(part, coding) for part in basis.parts)
        if left is None or right is None:
            return left or right
        return basis if parts == basis.parts else Interact((left, right))


def _merged(margins: Sequence[Coding]) -> list[Coding]:
    """A margin, and the same times one more categorical, are that categorical's full coding."""
    found = list(margins)
    for key in dict.fromkeys(chain(*margins)):
        for longer in [coding for coding in found if key in coding][::-1]:
            if (shorter := {k: full for k, full in longer.items() if k != key}) in found:
                found.remove(shorter)
                longer[key] = True
    return found


def _multiplied_out(basis: Basis) -> list[Basis]:
    """Features side by side as one product each."""
    if isinstance(basis, Interact):
        left, right = map(_multiplied_out, basis.parts)
        if len(left) * len(right) > 1:
            return [Interact((a, b)) for a in left for b in right]
    elif type(basis) is Composite:
        return [term for part in basis.parts for term in _multiplied_out(part)]
    return [basis]


def _factors(term: Basis) -> list[Basis]:
    return [f for p in term.parts for f in _factors(p)] if isinstance(term, Interact) else [term]


def _complexity(term: Basis) -> tuple[bool, int]:
    labels = len(term.label_inputs())
    return labels < len(term.inputs), labels


def _joined(basis: Basis, terms: Sequence[Basis], parts: Sequence[Basis]) -> Basis:
    if parts == terms:
        return basis
    if len(parts) == 1 and parts[0].feature == basis.feature:
        return parts[0]
    return Recoded(tuple(parts), basis.feature)


def _same_values(computed: Mapping[str, pl.Expr]) -> dict[str, str]:
    """One column for all the expressions that were written alike, whatever their aliases."""
    firsts: dict[tuple[str, ...], list[tuple[str, pl.Expr]]] = {}
    found = {}
    for slot, expression in computed.items():
        bare = expression.meta.undo_aliases()
        if bare.meta.is_column():
            found[slot] = bare.meta.output_name()
        else:
            (alike := firsts.setdefault(tuple(bare.meta.root_names()), [])).append((slot, bare))
            found[slot] = next((first for first, other in alike if other.meta.eq(bare)), slot)
    return found
