"""Two-stage least squares and its checks, from one summary of `[terms, instruments, target]`.

A *variable* is a combination of those `K` columns, and several are held as `(G, K, r)`. Every
check is Wald's test that one variable has no part along some others.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polars_regr.linalg.arrays import Array
from polars_regr.linalg.summary import Summary
from polars_regr.linalg.system import Rounding, System
from polars_regr.linalg.triangles import diagonal, triangularize

# The square of a length that counts as none, beside one.
_NONE = 1e-13


@dataclass(frozen=True)
class Restriction:
    """That the first `count` of some orthonormal `variables` have no `parts` `(G, r)`.

    The `residual` `(G, K, 1)` of a regression on `n_terms` tells their covariance.
    """

    variables: Array
    count: Array
    parts: Array
    residual: Array
    n_terms: Array

    def wald(self, meat: Array) -> Array:
        """NaN if there is nothing to test, or if the parts' covariance is singular."""
        meat, size = np.nan_to_num(meat, posinf=0, neginf=0), meat.shape[1]
        scale = diagonal(meat).max(axis=1, initial=0)
        diagonal(meat)[:] += (np.arange(size) >= self.count[:, None]) * scale[:, None]
        variances, axes = np.linalg.eigh(meat)
        regular = (variances > 1e-10 * scale[:, None]).all(axis=1) & (self.count > 0)
        squares = (self.parts[:, None] @ axes)[:, 0] ** 2 / variances
        return np.where(regular, squares.sum(axis=1), np.nan)


class Stages:
    """`rounding` is of the terms and instruments. `endogenous` has positions among the terms."""

    def __init__(
        self,
        joint: Summary,
        rounding: Rounding,
        intercept: bool,
        n_terms: int,
        endogenous: Sequence[int],
    ) -> None:
        self._joint, self._rounding, self._intercept = joint, rounding, intercept
        self._n_terms, self._endogenous = n_terms, list(endogenous)
        rows = joint.r if intercept else joint.uncentred()
        self.overflowed: Array = ~np.isfinite(np.einsum("gij,gij->g", rows, rows))
        self._rows = np.where(self.overflowed[:, None, None], 0, rows)
        width = rows.shape[2]
        self._columns = np.broadcast_to(np.eye(width), (joint.n_groups, width, width))
        self._exogenous = [j for j in range(n_terms) if j not in endogenous]
        self.first, self._first_rank = self._basis([*self._exogenous, *range(n_terms, width - 1)])
        self._terms, self.rank = self._basis([*self._exogenous, *endogenous])
        self._exogenous_rank = self._basis(self._exogenous)[1]
        self.fitted: Array = self._columns[:, :, :n_terms].copy()
        self.fitted[:, :, endogenous] = self._along(self.first, self.fitted[:, :, endogenous])

    def second(self) -> System:
        """The least-squares problem of the target on the `fitted` terms."""
        joint, active, count = self._joint, self._rounding.active, self._n_terms
        variables = np.concatenate([self.fitted, self._columns[:, :, -1:]], axis=2)
        shift, offset = (
            mean[:, [*range(count), -1]] if self._intercept else (mean[:, None] @ variables)[:, 0]
            for mean in (joint.shift, joint.offset)
        )
        summary = replace(joint, r=triangularize(joint.r @ variables), shift=shift, offset=offset)
        rounding = Rounding(self._rounding.noise[:, :count], active)
        return System(summary, rounding, self._intercept)

    def residual(self, slopes: Array) -> Array:
        """The target less the terms as they are, not as they were fitted."""
        terms = self._columns[:, :, : self._n_terms]
        return self._columns[:, :, -1:] - terms @ slopes[:, :, None]

    def squares(self, variable: Array) -> Array:
        return np.square(self._rows @ variable).sum(axis=(1, 2))  # type: ignore[no-any-return]

    def first_stages(self) -> list[Restriction]:
        """For each endogenous term: the instruments add nothing to the exogenous terms."""
        each = (self._columns[:, :, [j]] for j in self._endogenous)
        return [self._first_stage(self._beyond_exogenous(self.first), term) for term in each]

    def weakest(self) -> Restriction:
        """Kleibergen and Paap's: the same, of the combination that is explained the least."""
        weakest, others, _ = self._canonical()
        return self._first_stage(others, weakest)

    @property
    def n_instruments(self) -> Array:
        return self._first_rank - self._exogenous_rank

    def overidentifying(self, residual: Array) -> Restriction:
        """The instruments that are to spare are unrelated to the residual."""
        return self._restriction(self._canonical()[2], residual, residual, 0 * self.rank)

    def exogeneity(self) -> Restriction:
        """The residuals of the first stages add nothing to the terms."""
        unexplained = self._without(self.first, self._beyond_exogenous(self._terms))
        added, count = self._orthonormal(self._without(self._terms, unexplained))
        target = self._without(self._terms, self._columns[:, :, -1:])
        n_terms = self.rank + count + self._intercept
        return self._restriction(added, target, self._without(added, target), n_terms)

    def _first_stage(self, instruments: Array, term: Array) -> Restriction:
        residual = self._without(self.first, term)
        return self._restriction(instruments, term, residual, self._first_rank + self._intercept)

    def _restriction(
        self, variables: Array, target: Array, residual: Array, n_terms: Array
    ) -> Restriction:
        variables, count = self._orthonormal(variables)
        parts = self.products(variables, target)[:, :, 0]
        # Where the fit is perfect, the residual is only rounding.
        parts[self.squares(residual) < _NONE**2 * self.squares(target)] = np.nan
        return Restriction(variables, count, parts, residual, n_terms)

    def _canonical(self) -> tuple[Array, Array, Array]:
        """The endogenous combination that correlates least with the instruments; the instruments
        that the other combinations leave; and those that all leave."""
        instruments, terms = map(self._beyond_exogenous, (self.first, self._terms))
        left, _, right = np.linalg.svd(self.products(instruments, terms), full_matrices=False)
        places, last = np.arange(left.shape[2]), (self.rank - self._exogenous_rank - 1)[:, None]
        others, spare = (
            instruments - instruments @ (left * taken[:, None]) @ left.mT
            for taken in (places < last, places <= last)
        )
        return terms @ (right.mT @ (places == last)[:, :, None]), others, spare

    def _basis(self, columns: list[int]) -> tuple[Array, Array]:
        """Orthonormal variables that span the columns from left to right, and their number."""
        rounding = Rounding(self._rounding.noise[:, columns])
        system = System(self._joint.select([*columns, -1]), rounding, self._intercept)
        return self._columns[:, :, columns] @ system.inverse_root(), system.rank

    def _beyond_exogenous(self, basis: Array) -> Array:
        beyond = np.arange(basis.shape[2]) >= self._exogenous_rank[:, None]
        return basis * beyond[:, None]

    def _orthonormal(self, variables: Array) -> tuple[Array, Array]:
        squares, axes = np.linalg.eigh(self.products(variables, variables))
        count = np.count_nonzero(squares > _NONE, axis=1)
        axes = axes * np.where(squares > _NONE, squares, np.inf)[:, None] ** -0.5
        return variables @ axes[:, :, ::-1][:, :, : count.max(initial=0)], count

    def products(self, left: Array, right: Array) -> Array:
        return np.nan_to_num((self._rows @ left).mT @ (self._rows @ right))  # type: ignore[no-any-return]

    def _along(self, basis: Array, variables: Array) -> Array:
        return basis @ self.products(basis, variables)

    def _without(self, basis: Array, variables: Array) -> Array:
        return variables - self._along(basis, variables)
