"""A column centred and scaled by its weighted mean and population standard deviation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polars_regr.design.basis import OfColumn
from polars_regr.frame.numbers import precision, require_numeric
from polars_regr.linalg.accumulate import accumulate
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.partition import Partition
from polars_regr.linalg.rank import MARGIN
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.summary import Summary


@dataclass(frozen=True, eq=False)
class Scale(OfColumn):
    """The state is each group's mean and standard deviation. A constant is only centred."""

    name = "scale"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_numeric(self.source)

    @property
    def terms(self) -> Sequence[str]:
        return (self.source.name,)

    @property
    def learns(self) -> bool:
        return True

    def observe(self, inputs: Sequence[Array], weights: Array | None, groups: Partition) -> Summary:
        return accumulate(Rows(groups, [], inputs[0], weights, screened=True))

    def settle(self, observed: Summary) -> tuple[Array, Array]:
        mean, spread = observed.mean[:, 0], observed.spread[:, 0]
        varies = spread > MARGIN * self.false_variation * np.abs(mean)
        return mean, np.where(varies, spread, 1.0)

    def expand(
        self, inputs: Sequence[Array], state: tuple[Array, Array], groups: Array, out: Array
    ) -> None:
        np.subtract(inputs[0], state[0][groups], out=out[0])
        out[0] /= state[1][groups]

    def learned_spread(self, state: tuple[Array, Array]) -> tuple[Array, Array]:
        return state

    def absolute_noise(self, sizes: Array, state: tuple[Array, Array]) -> Array | float:
        return precision(self.source.dtype) * np.abs(state[0] / state[1])[:, None]
