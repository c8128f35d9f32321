"""Each window's estimates from its cross-products, and which of them can be trusted."""

from dataclasses import dataclass

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.rank import MARGIN
from polars_regr.linalg.status import Status
from polars_regr.solvers.rolling.elimination import (
    MAX_CONDITION,
    diagonal_of,
    eliminate,
    invert,
    is_clear,
    refine,
)
from polars_regr.solvers.rolling.problem import Estimates, Goodness, OrdinaryModel, Problem
from polars_regr.solvers.rolling.running import WindowSums

# Sums this small have lost digits to underflow.
_SMALLEST_NORM = 1e-140
# A difference of this many times a term's noise is beyond doubt.
_SLACK = 10 * MARGIN


@dataclass(frozen=True)
class _Sizes:
    """What the products say of each column by itself.

    `norms` `(k + 1, m)` are the roots of their diagonal, and `noise` `(p, m)` is the rounding in
    one value of a term. `flat` marks the terms that equal their shift all through a window, as
    dummies often do. `floors` are what the roots of the pivots must exceed.
    """

    norms: Array
    noise: Array
    flat: Array | None
    floors: Array

    @classmethod
    def of(cls, products: WindowSums, model: OrdinaryModel) -> "_Sizes":
        norms = np.sqrt(diagonal_of(products.sums))
        flat = norms[1:-1] == 0
        if products.centres is not None:  # a flat variable leaves further powers unknown
            flat[[term for term, _, _ in products.centres.steps]] = False
        level = norms[1:-1] * (1 / norms[0])
        level += np.abs(products.shift[:-1])
        noise = model.noise(level.T, products.centres).T
        sizes = cls(norms, noise, flat if flat.any() else None, norms * (1 / MAX_CONDITION))
        sizes.floors[1:-1] += sizes.rank_floors()
        return sizes

    def rank_floors(self) -> Array:
        """The part `(p, m)` of the floors that keeps far above the threshold for rank."""
        floors: Array = self.noise * (_SLACK * self.norms[0])
        floors += _SMALLEST_NORM
        return floors if self.flat is None else floors * ~self.flat


def solve_products(problem: Problem, products: WindowSums, lost: Array) -> tuple[Estimates, Array]:
    """The estimates, and where they are safe. `lost` windows need none. Overwrites the products."""
    model, wanted, sums, shift = problem.model, problem.wanted, products.sums, products.shift
    sizes, weight = _Sizes.of(products, model), sums[0, 0]
    offset = sums[0, -1] / weight * model.intercept
    spread = sums[-1, -1] - offset * sums[0, -1]
    safe = (sizes.floors[-1] ** 2 <= spread) & (spread < np.inf)
    if wanted.goodness and not model.intercept:
        safe &= _lacks_constant(sums, sizes.flat)
    if model.alpha and model.least_variation:  # a penalty would hide this from the pivots
        safe &= _vary_enough(sums, shift, model.least_variation)
    system, clear = _factored(problem, products, sizes, safe & ~lost)
    safe &= clear

    solution = system[-1, :-1]
    for j in reversed(range(len(solution) - 1)):
        solution[j] -= np.einsum("im,im->m", system[j + 1 : -1, j], solution[j + 1 :])
    slopes = solution[model.intercept :]

    points = predictions = goodness = variances = leverages = None
    if wanted.points is not None:
        points = products.shifted(model, wanted.points.inputs(products.pieces.span))
        predictions = np.einsum("im,im->m", slopes, points)
        if model.intercept:
            predictions += solution[0]
            predictions += shift[-1]
        leverages = _leverages(system, points, model.intercept) if wanted.leverages else None
    if wanted.variances:
        variances = _variances(system, products, model.intercept).T
    if wanted.goodness:
        rank = np.full(len(weight), len(solution))
        rank -= 0 if sizes.flat is None else sizes.flat.sum(axis=0)
        rss, dof = system[-1, -1], rank.astype(np.float64)
        if model.alpha:
            shrunk = _variances(system, products, model.intercept)[model.intercept :]
            dof = len(solution) - model.alpha * shrunk.sum(axis=0)
            rss = rss - model.alpha * np.einsum("im,im->m", slopes, slopes)
            safe &= sizes.floors[-1] ** 2 <= rss
        constant = np.full(len(weight), model.intercept)
        goodness = Goodness(rss, rank, dof, weight, shift[-1] + offset, spread, constant)
    if model.intercept:
        products.report(solution)
        solution[0] += shift[-1]

    estimates = Estimates(
        np.zeros(len(safe), np.int8), solution.T, goodness, variances, predictions, leverages
    )
    if sizes.flat is not None and not model.alpha:
        _blank_flat(estimates, sizes.flat, _SLACK * sizes.noise, shift[:-1], points)
    return estimates, safe


def _vary_enough(sums: Array, shift: Array, least: float) -> Array:
    """Where each term is constant, or surely varies by the share `least` of its level."""
    means, squares = sums[0, 1:-1] / sums[0, 0], diagonal_of(sums)[1:-1] / sums[0, 0]
    variances = squares * (1 - 1e-12) - means**2  # less what rounding may have added
    return np.asarray(((squares == 0) | (variances > (least * (shift[:-1] + means)) ** 2)).all(0))


def _lacks_constant(sums: Array, flat: Array | None) -> Array:
    """Where the terms are far from adding up to a constant. Elsewhere the rank must decide."""
    last = np.empty_like(sums[:-1, :-1])  # the constant goes last
    last[:-1, :-1], last[:-1, -1], last[-1, -1] = sums[1:-1, 1:-1], sums[0, 1:-1], sums[0, 0]
    if flat is not None:
        diagonal_of(last)[:-1] += flat
    return np.asarray(eliminate(last)[-1, -1] > sums[0, 0] / MAX_CONDITION**2)


def _factored(
    problem: Problem, products: WindowSums, sizes: _Sizes, needed: Array
) -> tuple[Array, Array]:
    """The factored products, with any penalty, and in which windows they are accurate."""
    model, sums, floors, flat = problem.model, products.sums, sizes.floors, sizes.flat
    first, goodness = 1 - model.intercept, problem.wanted.goodness

    def unpenalised(sums: Array) -> Array:
        if flat is not None:  # a made-up pivot leaves such a slope at zero, and the rest alone
            diagonal_of(sums)[1 : 1 + len(flat)] += flat
        return eliminate(sums[first:, first:])

    # The last pivot is the residual sum of squares, which the coefficients do not depend on.
    checked = floors[first:] if goodness else floors[first:-1]
    if model.alpha:
        # The rank is that of the terms without their penalty.
        ranked = not goodness or is_clear(unpenalised(sums[:-1, :-1].copy()), floors[first:-1])
        diagonal_of(sums)[1:-1] += model.alpha
        system = eliminate(sums[first:, first:])
        return system, is_clear(system, checked) & ranked
    system = unpenalised(sums)
    clear = is_clear(system, checked)
    unclear = needed & ~(clear if flat is None else clear | flat.any(axis=0))
    if unclear.any():
        squares = sizes.norms[first:] ** 2
        rank_floors = np.pad(sizes.rank_floors(), [(int(model.intercept), 0), (0, 0)])
        clear |= refine(problem, products.pieces, system, squares, rank_floors, unclear)
    return system, clear


def _variances(system: Array, products: WindowSums, intercept: bool) -> Array:
    """The reported coefficients' variances `(q, m)` for unit noise."""
    inverse = invert(system[:-1, :-1])
    if intercept:
        products.report(inverse.swapaxes(0, 1))
    inverse *= inverse
    variances: Array = np.einsum("ijm,im->jm", inverse, 1 / diagonal_of(system)[:-1])
    return variances


def _leverages(system: Array, points: Array, intercept: bool) -> Array:
    """`zᵀ (L·D·Lᵀ)⁻¹ z` for each window's shifted point `z`."""
    solved = np.vstack([np.ones((int(intercept), points.shape[1])), points])
    for j in range(1, len(solved)):
        solved[j] -= np.einsum("im,im->m", system[j, :j], solved[:j])
    leverages: Array = np.einsum("im,im,im->m", solved, solved, 1 / diagonal_of(system)[:-1])
    return leverages


def _blank_flat(
    estimates: Estimates, flat: Array, slack: Array, levels: Array, points: Array | None
) -> None:
    """A flat term's slope is unknown, and so is the fit wherever the term is not at its level."""

    def strays(distances: Array) -> Array:
        return np.asarray((flat & (np.abs(distances) > slack)).any(axis=0))

    unknown = np.vstack([strays(levels), flat])[-estimates.coefficients.shape[1] :].T
    for by_term in (estimates.coefficients, estimates.variances):
        if by_term is not None:
            np.copyto(by_term, np.nan, where=unknown)
    if points is not None and estimates.predictions is not None:
        estimates.predictions[strays(points)] = np.nan
    estimates.status[flat.any(axis=0)] = Status.RANK_DEFICIENT
