"""What every basis provides, and the plainest one: a numeric column as it is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from polars_regr.arguments import Options, each, instance, option
from polars_regr.compat import cached
from polars_regr.frame.inputs import Input, Reader
from polars_regr.frame.numbers import as_numbers, precision
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition

MAX_TERMS = 2_000


def require_few_terms(count: int, what: str, way_out: str) -> None:
    if count > MAX_TERMS:
        raise ValueError(
            f"{what} would make {count:,} or more terms, and one basis may make at most "
            f"{MAX_TERMS:,}; {way_out}"
        )


class Basis(Options):
    """Turns input columns into terms. Subclasses are frozen dataclasses of plain values.

    A basis that `learns` observes the usable rows of each group; observations merge across
    batches and then `settle` into its *state*, a stack. Other bases have the state None.
    """

    is_input: ClassVar[bool] = False  # whether it stands for its one input, as a number or a label
    # What it learns, and how to do without. None if it also works without its state.
    lesson: ClassVar[tuple[str, str] | None] = (
        "range or scale",
        "use the column as it is, `regr.poly`, or a spline with `knots=`",
    )

    @property
    def feature(self) -> str:
        """The name that its terms share."""
        return ", ".join(dict.fromkeys(source.name for source in self.inputs))

    @property
    def inputs(self) -> Sequence[Input]:
        raise NotImplementedError

    @property
    def terms(self) -> Sequence[str]:
        raise NotImplementedError

    @property
    def learns(self) -> bool:
        return False

    def encode(self, read: Reader) -> list[pl.Series]:
        """One numeric series per input, for `observe` and `expand`."""
        return [as_numbers(read(source)) for source in self.inputs]

    def observe(self, inputs: Sequence[Array], weights: Array | None, groups: Partition) -> Any:
        return None

    def settle(self, observed: Any) -> Any:
        return observed

    def expand(self, inputs: Sequence[Array], state: Any, groups: Array, out: Array) -> None:
        """Write the terms to `out`, NaN where undefined. `groups` broadcasts against the inputs."""
        raise NotImplementedError

    def outside(self, inputs: Sequence[Array]) -> Array | None:
        """The rows that the basis, as the user fixed it, does not cover."""
        return None

    def learned_range(self, state: Any) -> tuple[Array, Array] | None:
        """Each group's lowest and highest input, if there are no terms beyond what was learned."""
        return None

    def learned_spread(self, state: Any) -> tuple[Array, Array] | None:
        """Where each group's input lies and how far it varies, if the terms magnify that."""
        return None

    def relative_noise(self) -> Array:
        """Each term's rounding error, as a share of its size."""
        return np.full(len(self.terms), max(precision(source.dtype) for source in self.inputs))

    def absolute_noise(self, sizes: Array, state: Any) -> Array | float:
        """Rounding error `(G, t)` that a term has however small its own `sizes` are."""
        return 0.0

    def active(self, state: Any) -> Array | None:
        """Which terms `(G, t)` exist in each group; None if all do."""
        return None

    def label_inputs(self) -> list[Input]:
        """The inputs that are read as labels."""
        return []

    def open_labels(self) -> list[Input]:
        """The inputs whose levels must be read from the data before the terms are known."""
        return []

    def with_levels(self, levels: Mapping[Input, pl.Series]) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class OfColumn(Basis):
    """Base of the bases of a single column."""

    source: Input = option(instance, Input)

    @property
    def inputs(self) -> Sequence[Input]:
        return (self.source,)

    @property
    def false_variation(self) -> float:
        """By what share of their size equal values may differ. Equal datetimes round alike."""
        return 0.0 if self.source.dtype == pl.Datetime else precision(self.source.dtype)


class Number(OfColumn):
    name = "number"
    is_input = True
    unit: ClassVar[int] = 1  # what its input counts for each one of its term

    def __init__(self, source: Input) -> None:
        object.__setattr__(self, "source", source)  # unchecked, since a design may have thousands

    @property
    def terms(self) -> Sequence[str]:
        return (self.source.name,)

    def expand(self, inputs: Sequence[Array], state: None, groups: Array, out: Array) -> None:
        out[0] = inputs[0]

    def less(self, values: Array, centres: Array) -> Array:
        """Its input less some centres, which are values of its term."""
        return values - centres


def _parts(name: str, parts: object) -> tuple[Basis, ...]:
    is_plain = type(parts) is tuple and set(map(type, parts)) == {Number}  # sooner seen
    return parts if is_plain else each(name, parts, instance, Basis)  # type: ignore[return-value]


@dataclass(frozen=True, eq=False)
class Composite(Basis):
    """Bases side by side. Its state is a tuple of theirs."""

    name = "fields"
    parts: tuple[Basis, ...] = option(_parts)

    @cached
    def derived(self) -> list[Basis]:
        """The parts that are more than a number as it is. A wide design has few, or none."""
        return [part for part in self.parts if type(part) is not Number]

    @cached
    def inputs(self) -> Sequence[Input]:
        if not self.derived:
            return [part.source for part in self.parts]  # type: ignore[attr-defined]
        return [source for part in self.parts for source in part.inputs]

    @cached
    def terms(self) -> Sequence[str]:
        if not self.derived:
            return [source.name for source in self.inputs]
        return [term for part in self.parts for term in part.terms]

    @property
    def learns(self) -> bool:
        return any(part.learns for part in self.derived)

    @cached
    def spans(self) -> list[tuple[Basis, slice, slice]]:
        """Each part, with where its inputs and its terms lie."""
        inputs = _slices([len(part.inputs) for part in self.parts])
        terms = _slices([len(part.terms) for part in self.parts])
        return list(zip(self.parts, inputs, terms, strict=True))

    def states(self, state: Any) -> Sequence[Any]:
        return [None] * len(self.parts) if state is None else state

    def encode(self, read: Reader) -> list[pl.Series]:
        return [series for part in self.parts for series in part.encode(read)]

    def observe(self, inputs: Sequence[Array], weights: Array | None, groups: Partition) -> Any:
        return tuple(
            part.observe(inputs[own], weights, groups) if part.learns else None
            for part, own, _ in self.spans
        )

    def settle(self, observed: Any) -> Any:
        pairs = zip(self.parts, observed, strict=True)
        return tuple(None if own is None else part.settle(own) for part, own in pairs)

    def expand(self, inputs: Sequence[Array], state: Any, groups: Array, out: Array) -> None:
        for (part, own, terms), learned in zip(self.spans, self.states(state), strict=True):
            part.expand(inputs[own], learned, groups, out[terms])

    def outside(self, inputs: Sequence[Array]) -> Array | None:
        masks = [part.outside(inputs[own]) for part, own, _ in self.spans]
        found = [mask for mask in masks if mask is not None]
        return np.logical_or.reduce(found) if found else None

    def relative_noise(self) -> Array:
        return np.concatenate([np.zeros(0), *(part.relative_noise() for part in self.parts)])

    def absolute_noise(self, sizes: Array, state: Any) -> Array | float:
        noise = np.zeros_like(sizes)
        for (part, _, terms), learned in zip(self.spans, self.states(state), strict=True):
            noise[:, terms] = part.absolute_noise(sizes[:, terms], learned)
        return noise

    def active(self, state: Any) -> Array | None:
        active = None
        for (part, _, terms), learned in zip(self.spans, self.states(state), strict=True):
            if (own := part.active(learned)) is not None:
                if active is None:
                    active = np.ones((len(own), self.spans[-1][2].stop), bool)
                active[:, terms] = own
        return active

    def label_inputs(self) -> list[Input]:
        return [source for part in self.derived for source in part.label_inputs()]

    def open_labels(self) -> list[Input]:
        return [source for part in self.derived for source in part.open_labels()]

    def with_levels(self, levels: Mapping[Input, pl.Series]) -> Self:
        return replace(self, parts=tuple(part.with_levels(levels) for part in self.parts))


def leaves(basis: Basis, state: Any = None) -> Iterator[tuple[OfColumn, Any]]:
    """The bases of single columns with their states, one for each of `basis.inputs`."""
    if isinstance(basis, OfColumn):
        yield basis, state
    else:
        assert isinstance(basis, Composite)
        for part, own in zip(basis.parts, basis.states(state), strict=True):
            yield from leaves(part, own)


def _slices(lengths: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(lengths, initial=0))]
