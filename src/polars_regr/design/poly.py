"""All products of some columns, up to a degree."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb
from typing import Any

import numpy as np

from polars_regr.arguments import option, whole
from polars_regr.compat import cached
from polars_regr.design.basis import MAX_TERMS, Composite, Number, require_few_terms
from polars_regr.linalg.arrays import EPS, Array
from polars_regr.linalg.rank import MARGIN, QR_NOISE


@dataclass(frozen=True, eq=False)
class Poly(Composite):
    """The variables are the terms of `parts`."""

    name = "poly"
    degree: int = option(whole)

    def __post_init__(self) -> None:
        super().__post_init__()
        if labels := self.label_inputs():
            raise TypeError(f"regr.poly needs numbers, but {labels[0]} holds labels")
        degree = min(self.degree, MAX_TERMS + 1)
        count = comb(max(len(self.variables), 1) + degree, degree) - 1
        what = f"regr.poly of {', '.join(map(repr, self.variables[:5]))}"
        require_few_terms(count, what, "lower `degree` or use fewer columns")

    @cached
    def variables(self) -> list[str]:
        return [term for part in self.parts for term in part.terms]

    @cached
    def products(self) -> dict[tuple[int, ...], int]:
        """The position of each product, given as its variables in ascending order."""
        every = (
            product
            for degree in range(1, self.degree + 1)
            for product in combinations_with_replacement(range(len(self.variables)), degree)
        )
        return {product: position for position, product in enumerate(every)}

    @cached
    def terms(self) -> Sequence[str]:
        return [
            "*".join(
                self.variables[variable] + (f"^{power}" if power > 1 else "")
                for variable, power in Counter(product).items()
            )
            for product in self.products
        ]

    @property
    def can_centre(self) -> bool:
        return self.degree > 1 and all(isinstance(part, Number) for part in self.parts)

    def expand(self, inputs: Sequence[Array], state: Any, groups: Array, out: Array) -> None:
        super().expand(inputs, state, groups, out)
        for product, position in self.products.items():
            if len(product) > 1:
                np.multiply(out[self.products[product[:-1]]], out[product[-1]], out=out[position])

    def relative_noise(self) -> Array:
        own = super().relative_noise()
        return np.array([own[list(product)].max() for product in self.products])

    def centred_noise(self, sizes: Array, centres: Array) -> Array:
        """The rounding error of the terms about `centres`.

        Powers of a rounded value are exact powers of another value, so they stay independent,
        unless the variable's whole variation is rounding.
        """
        count = len(self.variables)
        # Merging batches moves the centres, which spreads the rounding of lower powers upwards.
        degrees = np.array([len(product) for product in self.products])
        noise: Array = (EPS + QR_NOISE * (degrees - 1) / 2) * sizes
        noise[:, :count] = super().relative_noise() * np.hypot(sizes[:, :count], centres)
        flat = sizes[:, :count] <= MARGIN * noise[:, :count]
        for product, position in self.products.items():
            noise[:, position] += sizes[:, position] * flat[:, list(product)].any(axis=1)
        return noise

    def shift_steps(self) -> list[tuple[int, int, int]]:
        """The steps of `Centres`: a Taylor shift by repeated synthetic division."""
        steps = []
        for variable in range(len(self.variables)):
            for least in range(1, self.degree + 1):
                for product, position in reversed(self.products.items()):
                    if product.count(variable) >= least:
                        at = product.index(variable)
                        lower = self.products.get(product[:at] + product[at + 1 :], -1)
                        steps.append((position, lower, variable))
        return steps
