"""The product of every term of one feature with every term of another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polars_regr.compat import cached
from polars_regr.design.basis import Composite, require_few_terms
from polars_regr.linalg.arrays import Array


@dataclass(frozen=True, eq=False)
class Interact(Composite):
    """`parts` is a pair."""

    name = "interact"

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.parts) != 2:
            raise ValueError("regr.interact takes two features")
        what = f"regr.interact of {', '.join(repr(source.name) for source in self.inputs[:5])}"
        require_few_terms(self.shape[0] * self.shape[1], what, "use smaller bases, or `by=`")

    @property
    def feature(self) -> str:
        return "*".join(part.feature for part in self.parts)

    @cached
    def shape(self) -> tuple[int, int]:
        return len(self.parts[0].terms), len(self.parts[1].terms)

    @cached
    def terms(self) -> Sequence[str]:
        return [f"{a}*{b}" for a in self.parts[0].terms for b in self.parts[1].terms]

    def expand(self, inputs: Sequence[Array], state: Any, groups: Array, out: Array) -> None:
        left, right = self.shape
        both = np.empty((left + right, *out.shape[1:]))
        super().expand(inputs, state, groups, both)
        for i in range(left):
            np.multiply(both[i], both[left:], out=out[i * right : (i + 1) * right])

    def relative_noise(self) -> Array:
        return np.add.outer(*(part.relative_noise() for part in self.parts)).ravel()

    def absolute_noise(self, sizes: Array, state: Any) -> Array | float:
        # One side's noise is multiplied by the other side, whose size shows in the largest product.
        grid = sizes.reshape(len(sizes), *self.shape)
        left, right = (
            part.absolute_noise(np.ones((len(sizes), count)), learned) + np.zeros((1, count))
            for part, count, learned in zip(self.parts, self.shape, self.states(state), strict=True)
        )
        noise = left[:, :, None] * grid.max(axis=1, keepdims=True, initial=0)
        noise = noise + right[:, None] * grid.max(axis=2, keepdims=True, initial=0)
        return noise.reshape(sizes.shape)  # type: ignore[no-any-return]

    def active(self, state: Any) -> Array | None:
        if (both := super().active(state)) is None:
            return None
        grid = both[:, : self.shape[0], None] & both[:, None, self.shape[0] :]
        return grid.reshape(len(both), len(self.terms))
