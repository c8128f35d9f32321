"""A column centred and scaled by its weighted mean and population standard deviation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polars_regr.columns.numbers import precision, require_numeric
from polars_regr.core.accumulate import accumulate
from polars_regr.core.arrays import Array
from polars_regr.core.factor import Factor
from polars_regr.core.partition import Partition
from polars_regr.core.rank import MARGIN
from polars_regr.core.rows import Rows
from polars_regr.features.basis import OfColumn


@dataclass(frozen=True, eq=False)
class Scale(OfColumn):
    """The state is each group's mean and standard deviation. A constant is only centred."""

    def __post_init__(self) -> None:
        require_numeric(self.source)

    @property
    def terms(self) -> Sequence[str]:
        return (self.source.name,)

    @property
    def learns(self) -> bool:
        return True

    def summarise(
        self, inputs: Sequence[Array], weights: Array | None, groups: Partition
    ) -> Factor:
        return accumulate(Rows(groups, [], inputs[0], weights, screened=True))

    def settle(self, summary: Factor) -> tuple[Array, Array]:
        mean, spread = summary.mean[:, 0], summary.spread[:, 0]
        varies = spread > MARGIN * precision(self.source.dtype) * np.abs(mean)
        return mean, np.where(varies, spread, 1.0)

    def expand(
        self, inputs: Sequence[Array], state: tuple[Array, Array], groups: Array, out: Array
    ) -> None:
        np.subtract(inputs[0], state[0][groups], out=out[0])
        out[0] /= state[1][groups]

    def absolute_noise(self, sizes: Array, state: tuple[Array, Array]) -> Array | float:
        return precision(self.source.dtype) * np.abs(state[0] / state[1])[:, None]
