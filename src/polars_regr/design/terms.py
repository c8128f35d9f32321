"""All the terms of a model, and what they have learned about each group."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from polars_regr.compat import cached
from polars_regr.design.basis import Composite, Number, leaves
from polars_regr.design.instant import BLUR, Instant
from polars_regr.design.monomials import products
from polars_regr.design.own_levels import with_own_levels
from polars_regr.design.poly import Poly
from polars_regr.frame.numbers import precision
from polars_regr.linalg.arrays import Array, ratio
from polars_regr.linalg.narrowing import FEW_TERMS, Narrowing
from polars_regr.linalg.rank import MARGIN, QR_NOISE
from polars_regr.linalg.rows import Expand, Rows
from polars_regr.linalg.stacks import Stack
from polars_regr.linalg.summary import Centres, Summary
from polars_regr.linalg.system import Rounding


@dataclass(frozen=True)
class Learned(Stack):
    """The bases' state, and the centres of the polynomials."""

    state: Any = None
    centres: Centres | None = None


@dataclass(frozen=True, eq=False)
class Design(Composite):
    """With `centre`, polynomials and instants are read about each group's mean, not reported so.

    That leaves the model as it is only if it has an intercept and no penalty or constraint.
    """

    intercept: bool = True
    centre: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(names := self.coefficient_names)) < len(names):
            repeated = next(name for name, count in Counter(names).items() if count > 1)
            raise ValueError(
                f"two terms are named {repeated!r}; remove one from `features`, or rename it "
                "with `.alias(...)` (for regr.fourier, `name=`)"
            )

    @property
    def coefficient_names(self) -> list[str]:
        return ["intercept"] * self.intercept + list(self.terms)

    @cached
    def plain(self) -> bool:
        """Whether the terms are the inputs as they are."""
        return not self.derived

    @cached
    def features(self) -> dict[str, list[int]]:
        """The positions among the coefficients of each feature's terms."""
        found: dict[str, list[int]] = {}
        for part, _, terms in self.spans:
            own = range(self.intercept + terms.start, self.intercept + terms.stop)
            found.setdefault(part.feature, []).extend(own)
        return found

    def require_known_terms(self, what: str) -> None:
        if labels := self.open_labels():
            raise ValueError(
                f"{what} has a column per level of {labels[0]}, so the levels must be known "
                f"before the data is read; cast it to `pl.Enum`, or use "
                f"`regr.categorical({labels[0].name!r}, levels=[...])`, which in a formula is `C`"
            )

    def expander(self, learned: Learned) -> Expand | None:
        if self.plain:
            return None
        wide = self._expander(learned)
        if len(self.terms) < FEW_TERMS or (active := self.active(learned.state)) is None:
            return wide
        if len(active) == 0 or 2 * active.sum(axis=1).max() > len(self.terms):
            return wide
        narrow, state, places = with_own_levels(self, learned.state, len(active))
        assert isinstance(narrow, Design)
        own = narrow._expander(replace(learned, state=state))
        return Narrowing(wide, own, len(self.terms), places)

    def _expander(self, learned: Learned) -> Expand:
        def expand(inputs: Sequence[Array], groups: Array, out: Array) -> None:
            if learned.centres is not None:
                inputs = list(inputs)
                for (position, number), centre in zip(
                    self._variables.items(), learned.centres.values.T, strict=True
                ):
                    inputs[position] = number.less(inputs[position], centre[groups])
            self.expand(inputs, learned.state, groups, out)
            # Further inputs, which are other targets, follow the terms as they are.
            for values, row in zip(inputs[len(self.inputs) :], out[len(self.terms) :], strict=True):
                row[:] = values

        return expand

    def centres(self, rows: Rows) -> Centres | None:
        """The weighted means of the polynomials' variables in these screened rows."""
        if not self.centred:
            return None
        weights, usable = rows.weights, None if rows.dropped is None else ~rows.dropped

        def total(values: Array) -> Array:
            return rows.partition.sum(values if usable is None else np.where(usable, values, 0))

        if weights is None:
            weight = rows.partition.sizes if usable is None else rows.partition.count(usable)
            sums = [total(rows.inputs[position]) for position in self.centred]
        else:
            weight = total(weights := weights.astype(np.float64, copy=False))
            sums = [total(rows.inputs[position] * weights) for position in self.centred]
        units = [number.unit for number in self._variables.values()]
        return Centres(ratio(np.stack(sums, axis=1), weight[:, None]) / units, self.steps)

    def rounding(self, summary: Summary, learned: Learned) -> Rounding:
        """How precise each term is in each group, and whether it exists there."""
        spread = summary.spread[:, :-1]
        sizes = np.sqrt(spread**2 + summary.mean[:, :-1] ** 2)
        active = None if self.plain else self.active(learned.state)
        return Rounding(
            self.noise(sizes, learned.state, summary.centres) + QR_NOISE * spread, active
        )

    def noise(self, sizes: Array, state: Any, centres: Centres | None) -> Array:
        """The typical rounding error in one value of terms of these sizes `(G, p)`."""
        if self.plain:
            dtypes = [
                source.dtype for source in self.inputs[: 1 if len(self._kinds) == 1 else None]
            ]
            noise: Array = sizes * list(map(precision, dtypes))
        else:
            noise = sizes * self.relative_noise() + self.absolute_noise(sizes, state)
        if self.centre and self._rounded:  # a penalised fit would drop them without a word
            noise[:, list(self._rounded)] += BLUR * sizes[:, list(self._rounded)]
        if centres is not None:
            first = 0
            for poly, _, terms in self._polynomials:
                own = centres.values[:, first : first + len(poly.variables)]
                if poly.degree > 1:
                    noise[:, terms] = poly.centred_noise(sizes[:, terms], own)
                first += len(poly.variables)
        return noise

    def blurred(self, summary: Summary, learned: Learned) -> Array:
        """The groups whose datetimes differ, but by too little for their days to show how."""
        found = np.zeros(summary.n_groups, bool)
        if pl.Datetime not in self._kinds:
            return found
        spreads = [
            (summary.mean[:, term], summary.spread[:, term])
            for term, is_alone in self._rounded.items()
            if is_alone
        ]
        for basis, state in leaves(self, learned.state):
            if basis.source.dtype == pl.Datetime and (own := basis.learned_spread(state)):
                spreads.append(own)
        for level, spread in spreads:
            found |= (spread > 0) & (spread < MARGIN * BLUR * np.abs(level))
        return found

    @cached
    def _kinds(self) -> set[type[pl.DataType]]:
        return {type(source.dtype) for source in self.inputs}

    @cached
    def _rounded(self) -> dict[int, bool]:
        """The terms that multiply a datetime's uncentred days, and whether they are just those."""
        return {
            term: len(atoms) == 1
            for part, inputs, terms in (self.spans if pl.Datetime in self._kinds else ())
            if inputs.start not in self._variables
            for term, atoms in enumerate(products(part), terms.start)
            if any(isinstance(b, Number) and b.source.dtype == pl.Datetime for b, _ in atoms)
        }

    @cached
    def _polynomials(self) -> list[tuple[Poly, slice, slice]]:
        if self.plain or not (self.centre and self.intercept):
            return []
        return [
            (part if isinstance(part, Poly) else Poly((part,), 1), inputs, terms)
            for part, inputs, terms in self.spans
            if isinstance(part, Instant) or (isinstance(part, Poly) and part.can_centre)
        ]

    @cached
    def _variables(self) -> dict[int, Number]:
        return {
            position: part
            for poly, own, _ in self._polynomials
            for position, part in enumerate(poly.parts, own.start)
            if isinstance(part, Number)
        }

    @cached
    def centred(self) -> list[int]:
        """The inputs that are centred."""
        return list(self._variables)

    @cached
    def steps(self) -> tuple[tuple[int, int, int], ...]:
        return tuple(
            (
                terms.start + term,
                terms.start + lower if lower >= 0 else -1,
                self.centred.index(inputs.start + variable),
            )
            for poly, inputs, terms in self._polynomials
            for term, lower, variable in poly.shift_steps()
        )
