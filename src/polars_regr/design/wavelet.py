"""Periodised orthonormal wavelets on each group's range of a column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from polars_regr.arguments import flag, option, whole
from polars_regr.design.basis import OfColumn, require_few_terms
from polars_regr.frame.numbers import require_numeric
from polars_regr.linalg.arrays import EPS, Array, ratio
from polars_regr.linalg.distinct import Extent
from polars_regr.linalg.partition import Partition

# The functions are tabulated on this many cells of the range.
_DEPTH = 16


def _family(name: str, family: str) -> str:
    import pywt

    if family not in ["haar", *pywt.wavelist("db"), *pywt.wavelist("sym")]:
        raise ValueError(
            f"`family` must be 'haar', a Daubechies wavelet such as 'db4', or a symlet such as "
            f"'sym8', not {family!r}"
        )
    return family


@dataclass(frozen=True, eq=False)
class Wavelet(OfColumn):
    """Level `j` has `2^j` wavelets. The state is each group's `Extent`.

    The scaling function is constant once periodised, so it is a term only if `scaling` is set,
    for models without an intercept.
    """

    name = "wavelet"
    family: str = option(_family)
    levels: int = option(whole)
    scaling: bool = option(flag, default=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_numeric(self.source)
        what = f"regr.wavelet of {self.source.name!r}"
        require_few_terms(2 ** min(self.levels, 40) - 1, what, "lower `levels`")

    @property
    def terms(self) -> Sequence[str]:
        name = self.source.name
        waves = [f"{name}_wavelet{j + 1}_{k + 1}" for j in range(self.levels) for k in range(2**j)]
        return [f"{name}_scaling"] * self.scaling + waves

    @property
    def learns(self) -> bool:
        return True

    def observe(self, inputs: Sequence[Array], weights: Array | None, groups: Partition) -> Extent:
        return Extent.of(inputs[0], groups)

    def expand(self, inputs: Sequence[Array], state: Extent, groups: Array, out: Array) -> None:
        x, low, high, cells = inputs[0], state.low[groups], state.high[groups], 1 << _DEPTH
        inside = (x >= low) & (x <= high)
        place = np.where(inside, ratio(x - low, high - low), 0)
        cell = np.minimum((place * cells).astype(np.intp), cells - 1)
        out[: self.scaling] = 1
        terms = iter(out[self.scaling :])
        for level in range(self.levels):
            table = _tabulate(self.family, level)
            for shift in range(0, cells, cells >> level):
                table[cells - shift :].take(cell, out=next(terms), mode="wrap")
        if not inside.all():
            out[:, ~inside] = np.nan

    def learned_range(self, state: Extent) -> tuple[Array, Array]:
        return state.low, state.high

    def learned_spread(self, state: Extent) -> tuple[Array, Array]:
        return state.low, state.high - state.low

    def relative_noise(self) -> Array:
        return np.zeros(len(self.terms))

    def absolute_noise(self, sizes: Array, state: Extent) -> Array | float:
        return 1e4 * EPS  # PyWavelets stores some filters to twelve digits


@lru_cache(maxsize=64)
def _tabulate(family: str, level: int) -> Array:
    """Two periods of a level's first wavelet, with a mean square of one."""
    import pywt

    coefficients = [np.zeros(1), *(np.zeros(2**j) for j in range(_DEPTH))]
    coefficients[1 + level][0] = 2 ** (_DEPTH / 2)
    return np.tile(pywt.waverec(coefficients, family, mode="periodization"), 2)
