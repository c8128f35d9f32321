"""An indicator for each level of a column but the first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from polars_regr.arguments import (
    flag,
    instance,
    option,
)
from polars_regr.compat import cached
from polars_regr.design.basis import OfColumn, require_few_terms
from polars_regr.frame.inputs import Input, Reader
from polars_regr.frame.keys import comparable_type, key_table, look_up
from polars_regr.frame.numbers import null_rows, to_series
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rank import QR_NOISE


def require_few_levels(source: Input, count: int) -> None:
    way_out = "to fit each level by itself use `by=`; if these are numbers, cast the column"
    require_few_terms(count - 1, f"the levels of {source}", way_out)


def labels_of(series: pl.Series) -> pl.Series:
    """The series with NaN, which is no label, as null."""
    return series.fill_nan(None) if series.dtype.is_float() else series


@dataclass(frozen=True, eq=False)
class Categorical(OfColumn):
    """`levels` are `fixed` by the user or an Enum, or else read from the data (None until then).

    Unless they are fixed, each group has just the levels that it saw, as if fitted alone: the
    state marks them `(G, levels)`, and the first is the group's baseline.
    """

    name = "categorical"
    is_input = True
    lesson = "levels", "cast it to `pl.Enum`, or give `regr.categorical` its `levels=`"

    levels: pl.Series | None = option(instance, pl.Series, default=None)
    fixed: bool = option(flag, default=False)

    @classmethod
    def of(cls, source: Input, levels: pl.Series | None = None) -> "Categorical":
        if source.dtype.is_nested() or source.dtype == pl.Object:
            raise TypeError(f"{source} is {source.dtype}, which cannot be used as labels")
        if levels is None and isinstance(source.dtype, pl.Enum):
            levels = source.dtype.categories
        if levels is not None and comparable_type(levels.dtype, source.dtype) is None:
            raise TypeError(f"`levels` are {levels.dtype}, but {source} is {source.dtype}")
        return cls(source, levels, fixed=levels is not None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.levels is not None:
            require_few_levels(self.source, len(self.levels))

    @cached
    def terms(self) -> Sequence[str]:
        levels = () if self.levels is None else self.levels[1:]
        return [f"{self.source.name}[{_text(level)}]" for level in levels]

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

    def expand(
        self, inputs: Sequence[Array], state: tuple[Array, Array] | None, groups: Array, out: Array
    ) -> None:
        assert self.levels is not None
        codes = inputs[0]
        known = (codes >= 0) & (codes < len(self.levels))
        if state is not None:
            known &= state[0][groups, np.where(known, codes, 0).astype(np.intp)]
            codes = np.where(codes == state[1][groups], 0, codes)
        for level, term in enumerate(out, start=1):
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
        return (seen & (np.arange(seen.shape[1]) != baseline[:, None]))[:, 1:]  # type: ignore[no-any-return]

    def label_inputs(self) -> list[Input]:
        return [self.source]

    def open_labels(self) -> list[Input]:
        return [self.source] if self.levels is None else []

    def with_levels(self, levels: Mapping[Input, pl.Series]) -> Self:
        """Open levels that are not given are open again. An Enum's may be given anew."""
        if not self.fixed:
            return replace(self, levels=levels.get(self.source))
        if self.source not in levels or not self.follows_enum:
            return self
        source = replace(self.source, dtype=pl.Enum(levels[self.source]))
        return replace(self, source=source, levels=levels[self.source])

    @property
    def follows_enum(self) -> bool:
        dtype = self.source.dtype
        return isinstance(dtype, pl.Enum) and dtype.categories.equals(self.levels)  # type: ignore[arg-type]


def _text(level: object) -> str:
    return str(level).lower() if isinstance(level, bool) else str(level)
