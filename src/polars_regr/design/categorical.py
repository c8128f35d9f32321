"""An indicator for each level of a column, but for a baseline that other terms span."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from polars_regr.arguments import flag, instance, option
from polars_regr.compat import cached
from polars_regr.design.basis import OfColumn, require_few_terms
from polars_regr.frame.inputs import Input, Reader
from polars_regr.frame.keys import comparable_type, key_table, look_up
from polars_regr.frame.numbers import null_rows, to_series
from polars_regr.frame.text_columns import refuse_numbers
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rank import QR_NOISE


def require_few_levels(source: Input, count: int) -> None:
    way_out = (
        "for fixed effects use `absorb=`, and to fit each level by itself `by=`; if these are "
        "numbers, cast the column"
    )
    require_few_terms(count - 1, f"the levels of {source}", way_out)


def labels_of(series: pl.Series) -> pl.Series:
    """The series with NaN, which is no label, as null."""
    return series.fill_nan(None) if series.dtype.is_float() else series


@dataclass(frozen=True, eq=False)
class Categorical(OfColumn):
    """`levels` are `fixed` by the user or an Enum, or else read from the data (None until then).

    Unless they are fixed, each group has just the levels that it saw, as if fitted alone: the
    state marks them `(G, levels)`, and the first is the group's baseline. A `reference`, which is
    one label, comes first among the levels. With `full`, the first level has a term too.
    `guessed` text was taken for labels unasked, and has yet to show that it is not numbers.
    """

    name = "categorical"
    is_input = True
    lesson = "levels", "cast it to `pl.Enum`, or give `regr.categorical` its `levels=`"

    levels: pl.Series | None = option(instance, pl.Series, default=None)
    fixed: bool = option(flag, default=False)
    reference: pl.Series | None = option(instance, pl.Series, default=None)
    full: bool = option(flag, default=False)
    guessed: bool = option(flag, default=False)

    @classmethod
    def of(
        cls, source: Input, levels: pl.Series | None = None, reference: pl.Series | None = None
    ) -> "Categorical":
        if source.dtype.is_nested() or source.dtype == pl.Object:
            raise TypeError(f"{source} is {source.dtype}, which cannot be used as labels")
        if levels is None and isinstance(source.dtype, pl.Enum):
            levels = source.dtype.categories
        for lead, given in (("`levels` are", levels), ("`reference` is", reference)):
            if given is not None and comparable_type(given.dtype, source.dtype) is None:
                raise TypeError(f"{lead} {given.dtype}, but {source} is {source.dtype}")
        basis = cls(source, reference=reference)
        if levels is not None:
            basis = replace(basis, levels=basis.ordered(levels), fixed=True)
            basis.require_reference()
        return basis

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.levels is not None:
            require_few_levels(self.source, len(self.levels))

    def ordered(self, levels: pl.Series) -> pl.Series:
        """The levels with the reference first."""
        return levels[np.argsort(~self._is_reference(levels), kind="stable")]

    @property
    def lacks_reference(self) -> bool:
        if self.reference is None or self.levels is None:
            return False
        return not self._is_reference(self.levels).any()

    def require_reference(self) -> None:
        if self.reference is not None and self.lacks_reference:
            raise ValueError(
                f"`reference` is {self.reference[0]!r}, which is no level of {self.source}; those "
                f"are {', '.join(map(repr, self.labels[:12]))}{', ...' * (len(self.labels) > 12)}"
            )

    def _is_reference(self, levels: pl.Series) -> Array:
        if self.reference is None:
            return np.zeros(len(levels), bool)
        return look_up(key_table([self.reference]), key_table([levels])) >= 0

    @property
    def first(self) -> int:
        """The position of the first level that has a term."""
        return 0 if self.full else 1

    @cached
    def labels(self) -> list[str]:
        """The levels as text."""
        return [] if self.levels is None else list(map(_text, self.levels))

    @cached
    def terms(self) -> Sequence[str]:
        return [f"{self.source.name}[{label}]" for label in self.labels[self.first :]]

    @property
    def learns(self) -> bool:
        return not self.fixed

    def encode(self, read: Reader) -> list[pl.Series]:
        """Each label's position among the levels, or -1."""
        labels = labels_of(read(self.source))
        if self.levels is None:
            codes = np.zeros(len(labels))
        elif isinstance(labels.dtype, pl.Enum) and labels.dtype.categories.equals(self.levels):
            return [labels.to_physical()]
        else:
            codes = look_up(key_table([self.levels]), key_table([labels]))
        if (missing := null_rows([labels])) is not None:
            codes = np.where(missing, np.nan, codes)
        return [to_series("", codes, pl.Float32())]

    def observe(self, inputs: Sequence[Array], weights: Array | None, groups: Partition) -> Array:
        assert self.levels is not None
        seen = np.zeros((groups.n_groups, max(len(self.levels), 1)), bool)
        seen[groups.codes, inputs[0].astype(np.intp)] = True
        return seen

    def settle(self, observed: Array) -> tuple[Array, Array]:
        return observed, observed.argmax(axis=1)

    def knows(self, codes: Array, state: tuple[Array, Array] | None, groups: Array) -> Array:
        """Which rows have a level that their group was fitted with."""
        assert self.levels is not None
        known: Array = (codes >= 0) & (codes < len(self.levels))
        if state is not None:
            known &= state[0][groups, np.where(known, codes, 0).astype(np.intp)]
        return known

    def expand(
        self, inputs: Sequence[Array], state: tuple[Array, Array] | None, groups: Array, out: Array
    ) -> None:
        codes, known = inputs[0], self.knows(inputs[0], state, groups)
        if state is not None and not self.full:
            codes = np.where(codes == state[1][groups], 0, codes)
        for level, term in enumerate(out, start=self.first):
            np.equal(codes, level, out=term)
        if not known.all():
            out[:, ~known] = np.nan

    def outside(self, inputs: Sequence[Array]) -> Array | None:
        return inputs[0] < 0

    def relative_noise(self) -> Array:
        return np.full(len(self.terms), np.finfo(np.float64).eps)

    def absolute_noise(self, sizes: Array, state: tuple[Array, Array] | None) -> Array | float:
        # Pooling fits can work an indicator out as one less the others, with all their rounding.
        return 0.0 if self.fixed else QR_NOISE

    def active(self, state: tuple[Array, Array] | None) -> Array | None:
        if state is None:
            return None
        seen, baseline = state
        if self.full:
            return seen[:, : len(self.terms)]
        return (seen & (np.arange(seen.shape[1]) != baseline[:, None]))[:, 1:]  # type: ignore[no-any-return]

    def label_inputs(self) -> list[Input]:
        return [self.source]

    def open_labels(self) -> list[Input]:
        return [self.source] if self.levels is None else []

    def with_levels(self, levels: Mapping[Input, pl.Series]) -> Self:
        """Open levels that are not given are open again. An Enum's may be given anew."""
        if (found := levels.get(self.source)) is None:
            return self if self.fixed else replace(self, levels=None)
        if self.guessed:
            refuse_numbers(self.source, found)
        if not self.fixed:
            return replace(self, levels=self.ordered(found), guessed=False)
        if not self.follows_enum:
            return self
        source = replace(self.source, dtype=pl.Enum(found))
        return replace(self, source=source, levels=self.ordered(found))

    @property
    def follows_enum(self) -> bool:
        dtype = self.source.dtype
        return isinstance(dtype, pl.Enum) and self.ordered(dtype.categories).equals(self.levels)  # type: ignore[arg-type]


def _text(level: object) -> str:
    return str(level).lower() if isinstance(level, bool) else str(level)
