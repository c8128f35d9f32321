"""Each window's estimates from its cross-products, and which of them can be trusted."""

from dataclasses import dataclass

import numpy as np

from polars_regr.core.arrays import Array
from polars_regr.core.rank import MARGIN
from polars_regr.core.status import Status
from polars_regr.core.windows.elimination import (
    MAX_CONDITION,
    diagonal_of,
    eliminate,
    invert,
    is_clear,
)
from polars_regr.core.windows.problem import Estimates, FreshFit, Goodness, Problem
from polars_regr.core.windows.products import Products
from polars_regr.core.windows.refinement import refine

# Products this small have lost digits to underflow.
_SMALLEST_NORM = 1e-140


@dataclass(frozen=True)
class _Sizes:
    """What the products say of each column by itself.

    `squares` `(k + 1, m)` is their diagonal. `noise` `(p, m)` lies far above the rounding in one
    value of a term, and `rank_floors` `(p + 1, m)` as far above the threshold of the rule for rank.
    `flat` marks the terms that equal their shift all through a window, as dummies often do.
    """

    squares: Array
    noise: Array
    rank_floors: Array
    floors: Array  # what the root of a pivot must exceed
    flat: Array | None

    @classmethod
    def of(cls, products: Products, fresh: FreshFit) -> "_Sizes":
        squares = diagonal_of(products.sums).copy()
        norms, flat = np.sqrt(squares), squares[1:-1] == 0
        if products.centres is not None:  # a flat variable leaves further powers unknown
            flat[[term for term, _, _ in products.centres.steps]] = False
        level = np.abs(products.shift[:-1]) + norms[1:-1] / norms[0]
        noise = fresh.noise(level.T, products.centres).T * MARGIN**2
        rank_floors = np.zeros(norms[:-1].shape)
        np.add(noise * norms[0], _SMALLEST_NORM, out=rank_floors[1:])
        if any_flat := flat.any():
            rank_floors[1:] *= ~flat
        floors = np.multiply(norms, 1 / MAX_CONDITION, out=norms)
        floors[:-1] += rank_floors
        return cls(squares, noise, rank_floors, floors, flat if any_flat else None)


def solve_products(problem: Problem, products: Products, lost: Array) -> tuple[Estimates, Array]:
    """The estimates, and where they are safe. `lost` windows need none. Overwrites the products."""
    fresh, wanted, sums, shift = problem.fresh, problem.wanted, products.sums, products.shift
    sizes, weight = _Sizes.of(products, fresh), sums[0, 0]
    offset = sums[0, -1] / weight * fresh.intercept
    spread = sizes.squares[-1] - offset * sums[0, -1]
    safe = (sizes.floors[-1] ** 2 <= spread) & (spread < np.inf)
    system, clear = _factored(problem, products, sizes, safe & ~lost)
    safe &= clear

    solution = system[-1, :-1]
    for j in reversed(range(len(solution) - 1)):
        solution[j] -= np.einsum("im,im->m", system[j + 1 : -1, j], solution[j + 1 :])
    slopes = solution[fresh.intercept :]

    points = predictions = goodness = variances = None
    if wanted.points is not None:
        points = products.shifted(fresh, wanted.points.inputs(products.pieces.span))
        predictions = np.einsum("im,im->m", slopes, points)
        if fresh.intercept:
            predictions += solution[0]
            predictions += shift[-1]
    if wanted.variances:
        variances = _variances(system, products, fresh.intercept).T
    if wanted.goodness:
        rank = np.full(len(weight), len(solution))
        rank -= 0 if sizes.flat is None else sizes.flat.sum(axis=0)
        rss, dof = system[-1, -1], rank.astype(np.float64)
        if fresh.alpha:
            shrunk = _variances(system, products, fresh.intercept)[fresh.intercept :]
            dof = len(solution) - fresh.alpha * shrunk.sum(axis=0)
            rss = rss - fresh.alpha * np.einsum("im,im->m", slopes, slopes)
            safe &= sizes.floors[-1] ** 2 <= rss
        goodness = Goodness(rss, rank, dof, weight, shift[-1] + offset, spread)
    if fresh.intercept:
        products.report(solution)
        solution[0] += shift[-1]

    estimates = Estimates(
        np.zeros(len(safe), np.int8), solution.T, goodness, variances, predictions
    )
    if sizes.flat is not None and not fresh.alpha:
        _blank_flat(estimates, sizes.flat, sizes.noise, shift[:-1], points)
    return estimates, safe


def _factored(
    problem: Problem, products: Products, sizes: _Sizes, needed: Array
) -> tuple[Array, Array]:
    """The factored products, with any penalty, and in which windows they are accurate."""
    fresh, sums, floors, flat = problem.fresh, products.sums, sizes.floors, sizes.flat
    first, goodness = 1 - fresh.intercept, problem.wanted.goodness

    def unpenalised(sums: Array) -> Array:
        if flat is not None:  # a made-up pivot leaves such a slope at zero, and the rest alone
            diagonal_of(sums)[1 : 1 + len(flat)] += flat
        return eliminate(sums[first:, first:])

    # The last pivot is the residual sum of squares, which the coefficients do not depend on.
    checked = floors[first:] if goodness else floors[first:-1]
    if fresh.alpha:
        # The rank is that of the terms without their penalty.
        ranked = not goodness or is_clear(unpenalised(sums[:-1, :-1].copy()), floors[first:-1])
        diagonal_of(sums)[1:-1] += fresh.alpha
        system = eliminate(sums[first:, first:])
        return system, is_clear(system, checked) & ranked
    system = unpenalised(sums)
    clear = is_clear(system, checked)
    unclear = needed & ~(clear if flat is None else clear | flat.any(axis=0))
    if unclear.any():
        squares, rank_floors = sizes.squares[first:], sizes.rank_floors[first:]
        clear |= refine(problem, products.pieces, system, squares, rank_floors, unclear)
    return system, clear


def _variances(system: Array, products: Products, intercept: bool) -> Array:
    """The reported coefficients' variances `(q, m)` for unit noise."""
    inverse = invert(system[:-1, :-1])
    if intercept:
        products.report(inverse.swapaxes(0, 1))
    inverse *= inverse
    variances: Array = np.einsum("ijm,im->jm", inverse, 1 / diagonal_of(system)[:-1])
    return variances


def _blank_flat(
    estimates: Estimates, flat: Array, noise: Array, levels: Array, points: Array | None
) -> None:
    """A flat term's slope is unknown, and so is the fit wherever the term is not at its level."""

    def strays(distances: Array) -> Array:
        return np.asarray((flat & (np.abs(distances) > noise)).any(axis=0))

    unknown = np.vstack([strays(levels), flat])[-estimates.coefficients.shape[1] :].T
    for by_term in (estimates.coefficients, estimates.variances):
        if by_term is not None:
            np.copyto(by_term, np.nan, where=unknown)
    if points is not None and estimates.predictions is not None:
        estimates.predictions[strays(points)] = np.nan
    estimates.status[flat.any(axis=0)] = Status.RANK_DEFICIENT
