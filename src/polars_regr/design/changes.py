"""How the terms of some rows change with their inputs."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import TypeAlias

import numpy as np

from polars_regr.design.basis import Number, OfColumn, leaves
from polars_regr.design.fourier import Fourier
from polars_regr.design.monomials import products
from polars_regr.design.piecewise import Piecewise
from polars_regr.design.scale import Scale
from polars_regr.design.spline import Spline
from polars_regr.design.terms import Design, Learned
from polars_regr.linalg.arrays import Array

# Some neighbouring terms, and their values `(t, S, L)`. The last axis is 1 where they are constant.
Chunks: TypeAlias = Iterator[tuple[slice, Array]]

SMOOTH = (Number, Scale, Fourier, Spline)


def factors_of(design: Design) -> Iterator[tuple[slice, list[tuple[int, slice]]]]:
    """Runs of terms, each with the inputs that it multiplies and which of their bases' terms."""
    for part, inputs, terms in design.spans:
        if isinstance(part, OfColumn) and part.terms:
            yield terms, [(inputs.start, slice(None))]
            continue
        places = {id(leaf): i for i, (leaf, _) in enumerate(leaves(part), inputs.start)}
        for j, atoms in enumerate(products(part), terms.start):
            yield slice(j, j + 1), [(places[id(leaf)], slice(i, i + 1)) for leaf, i in atoms]


class Leaves:
    """A fitted design's bases of single columns, by the position of their input."""

    def __init__(self, design: Design, learned: Learned, n_groups: int) -> None:
        self._n_groups = n_groups
        self._constants: dict[tuple[int, float], Array] = {}
        self.bases = list(leaves(design, learned.state))
        self.factors = list(factors_of(design))
        centres = () if learned.centres is None else learned.centres.values.T
        self.centres: dict[int, Array] = dict(zip(design.centred, centres, strict=False))
        self.pieces = {
            position: Piecewise.of(basis, state)
            for position, (basis, state) in enumerate(self.bases)
            if isinstance(basis, Spline)
        }

    def at(self, position: int, values: Array, groups: Array) -> Array:
        """The terms of one basis."""
        basis, state = self.bases[position]
        if (centres := self.centres.get(position)) is not None:
            assert isinstance(basis, Number)
            values = basis.less(values, centres[groups])
        if type(basis) is Number:
            return values[None]
        out = np.empty((len(basis.terms), *values.shape))
        basis.expand([values], state, groups, out)
        return out

    def constant(self, position: int, value: float) -> Array:
        """The same `(t, G)` at one value, which every block of rows asks for."""
        if (key := (position, value)) not in self._constants:
            groups = np.arange(self._n_groups)
            self._constants[key] = self.at(position, np.full(len(groups), value), groups)
        return self._constants[key]


class Changes:
    """The terms of `S` slabs of `L` rows, from `groups` `(S, 1)`. Inputs are `read` on demand."""

    def __init__(self, leaves: Leaves, read: Callable[[int], Array], groups: Array) -> None:
        self._leaves, self._read, self._groups = leaves, read, groups
        self._known: dict[int, Array] = {}

    def terms(self) -> Chunks:
        for span, factors in self._leaves.factors:
            yield span, _product([self._values(i)[own] for i, own in factors])

    def at(self, inputs: Mapping[int, Array | float]) -> Chunks:
        """The terms that change when some inputs are given other values."""
        leaves, groups = self._leaves, self._groups
        other = {
            i: leaves.constant(i, x)[:, groups] if isinstance(x, float) else leaves.at(i, x, groups)
            for i, x in inputs.items()
        }
        for span, factors in self._leaves.factors:
            if any(i in other for i, _ in factors):
                values = [(other[i] if i in other else self._values(i))[own] for i, own in factors]
                yield span, _product(values)

    def slopes(self, rates: Mapping[int, Array | float]) -> Chunks:
        """Parts of the terms' derivatives, when some inputs move at these rates."""
        slopes = {i: self._slopes(i) * rate for i, rate in rates.items()}
        for span, factors in self._leaves.factors:
            for place, (moving, own) in enumerate(factors):
                if moving in slopes:
                    others = (self._values(i)[t] for i, t in factors[:place] + factors[place + 1 :])
                    yield span, _product([slopes[moving][own], *others])

    def _values(self, position: int) -> Array:
        if position not in self._known:
            self._known[position] = self._leaves.at(position, self._read(position), self._groups)
        return self._known[position]

    def _slopes(self, position: int) -> Array:
        basis, state = self._leaves.bases[position]
        if isinstance(basis, Number):
            return np.ones((1, *self._groups.shape))
        if isinstance(basis, Scale):
            return 1 / state[1][self._groups][None]  # type: ignore[no-any-return]
        if isinstance(basis, Spline):
            return self._leaves.pieces[position].slopes(self._read(position), self._groups)
        assert isinstance(basis, Fourier)
        waves = self._values(position)
        speeds = np.arange(1, basis.order + 1) * 2 * np.pi / basis.period
        slopes = np.empty_like(waves)
        slopes[0::2] = waves[1::2] * speeds[:, None, None]
        slopes[1::2] = waves[0::2] * -speeds[:, None, None]
        return slopes


def _product(factors: list[Array]) -> Array:
    # The smallest go first, so that constants cost no pass over the rows.
    return reduce(np.multiply, sorted(factors, key=np.size))
