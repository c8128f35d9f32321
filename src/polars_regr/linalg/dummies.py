"""Least squares on the dummies of several effects, from sums by level alone.

The first effect has the most levels, and is eliminated exactly. That leaves the Schur complement
over the *rest* of the levels. Levels belong to groups, and no row links two groups.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, combinations, pairwise, permutations
from operator import iadd

import numpy as np

from polars_regr.compat import cached, thread_count
from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array, ratio
from polars_regr.linalg.bands import Band, bands_of
from polars_regr.linalg.connections import Pairs, components, pair
from polars_regr.linalg.multigrid import (
    Blocks,
    Cycle,
    Matrix,
    Operator,
    conjugate_gradients,
    connected,
    times,
    without_diagonal,
)
from polars_regr.linalg.ragged import places_within, ranges
from polars_regr.linalg.rows import rows_per_block

# The error that a solve leaves in a column, as a share of its spread.
TOLERANCE = 1e-11
# Marks that differ by less are equal.
SAME_MARK = 1e-5
# The most levels of the rest, in a group, for which its complement is decomposed.
MOST_DENSE = 2_000
_MOST_FOR_RANK = 1_000
# How many random columns look for repeats among larger effects, and how many they can count.
_PROBES, _MOST_PROBED = 16, 14
_MOST_DENSE_CELLS = 1 << 27
# What forming the complement may cost, in products with it: at once, and if the steps stall.
_CHEAP, _AFFORDABLE = 4, 300
# About what a solve with the formed complement costs, in products with the one that is not.
_PATIENCE = 15
_LONG = 100_000


@dataclass(frozen=True, eq=False)
class Dummies:
    """For each effect, the group and the weight of each level. A level may have no weight."""

    owners: Sequence[Array]
    n_groups: int
    weights: Sequence[Array]
    pairs: Pairs
    stalls: bool = False  # whether steps without the formed complement are known to be slow

    def like(self, other: "Dummies") -> "Dummies":
        """With what solving has shown of the same levels under `other` weights."""
        return replace(self, stalls="_formed" in vars(other) or other.stalls)

    def solve(
        self,
        sums: Sequence[Array],
        sizes: Array,
        start: Sequence[Array] | None = None,
        tolerance: float = TOLERANCE,
    ) -> tuple[list[Array], Array]:
        """Each effect's values `(c, L)` that fit `c` columns, and which groups have converged.

        `sums` `(c, L)` are the columns' weighted sums by level, and `sizes` `(c, G)` their norms.
        """
        means, done = sums[0] * self._inverse, np.ones(self.n_groups, bool)
        if len(sums) == 1:
            return [means], done
        with threads.single_threaded_blas(), np.errstate(all="ignore"):
            wanted = np.hstack(sums[1:]) - self._total(
                lambda band: band.sums(means[:, band.levels])
            )
            x = np.zeros_like(wanted) if start is None else np.hstack(start[1:])
            goals = (tolerance * sizes) ** 2
            if direct := not self.stalls and self._cost > _CHEAP:
                patience = _PATIENCE + self._cost if self._cost <= _AFFORDABLE else None
                problem = x, wanted, goals
                done = conjugate_gradients(
                    self._product, self._jacobi, self._blocks, problem, patience
                )
            if not direct or (not done.all() and self._cost <= _AFFORDABLE):
                done = self._by_cycles(x, wanted, goals)
            values = [np.ascontiguousarray(x[:, span]) for span in self._spans]

            def subtract(band: Band) -> None:
                means[:, band.levels] -= band.means(values)

            threads.run(subtract, self._bands)
        return [means, *values], done

    def norm_of_ones(self) -> Array:
        """That of a constant column, in each group."""
        return np.sqrt(np.bincount(self.owners[-1], self.weights[-1], self.n_groups))

    def probes(self, count: int) -> tuple[list[Array], list[Array]]:
        """The sums `(count, L)` of columns that random values of the later effects make, and those.

        Such values, less their own fit, are what no row shows.
        """
        rng, effects = np.random.default_rng(0), range(len(self.weights))
        values = [np.zeros((count, len(own))) for own in self.weights]
        values[2:] = (rng.normal(size=own.shape) for own in values[2:])
        sums = [own * weights for own, weights in zip(values, self.weights, strict=True)]
        with threads.single_threaded_blas():
            for a, b in permutations(effects, 2):
                if b > 1:
                    sums[a] += times(pair(self.pairs, a, b), values[b])
        return sums, values

    def _by_cycles(self, x: Array, wanted: Array, goals: Array) -> Array:
        """Threads take some of the columns each, which pays only if each call is long."""
        solve = partial(conjugate_gradients, *self._formed, self._blocks)
        long = sum(links.nnz for links in self._complement[0]) > _LONG
        spans = threads.spans(len(x), min(-(-len(x) // thread_count()), 4) if long else 8)
        done = threads.run(solve, [(x[s], wanted[s], goals[s]) for s in spans])
        return np.asarray(np.all(done, axis=0))

    def _total(self, task: Callable[[Band], Array]) -> Array:
        return reduce(iadd, threads.run(task, self._bands))

    @cached
    def _bands(self) -> list[Band]:
        return bands_of(self._inverse, [self.pairs[0, b] for b in self._rest])

    @property
    def _rest(self) -> range:
        return range(1, len(self.weights))

    @cached
    def _spans(self) -> list[slice]:
        edges = accumulate(map(len, self.weights[1:]), initial=0)
        return [slice(*each) for each in pairwise(edges)]

    @cached
    def _blocks(self) -> Blocks:
        return Blocks(np.concatenate(self.owners[1:]), self.n_groups)

    @cached
    def _inverse(self) -> Array:
        return ratio(np.ones(1), self.weights[0])

    @cached
    def _diagonal(self) -> Array:
        return np.concatenate(self.weights[1:])

    @cached
    def _cost(self) -> float:
        """About how many products with the complement it costs to form it."""
        tables = [self.pairs[0, b] for b in self._rest]
        degrees = [np.diff(t.indptr) for t in tables if not isinstance(t, np.ndarray)]
        if not degrees or sum(map(np.sum, degrees)) < 1000:
            return _CHEAP + 1.0
        total = np.sum(degrees, axis=0, dtype=float)
        return float(total @ total / total.sum())

    def _product(self, x: Array) -> Array:
        """With the complement, which is not formed."""
        values = [np.asfortranarray(x[:, span]) for span in self._spans]
        image: Array = x * self._diagonal - self._total(lambda band: band.sums(band.means(values)))
        for b, c in permutations(self._rest, 2):
            image[:, self._spans[b - 1]] += times(pair(self.pairs, b, c), values[c - 1])
        return image

    @cached
    def _steps(self) -> Array:
        """The inverse of the complement's diagonal, or of a floor above its rounding."""
        lost = self._total(Band.diagonal)
        return ratio(np.ones(1), np.maximum(self._diagonal - lost, 1e-3 * self._diagonal))

    def _jacobi(self, residuals: Array) -> Array:
        return residuals * self._steps

    @cached
    def _complement(self) -> tuple[list[Matrix], Pairs]:
        """Each effect's own block is the Laplacian of some links. Then the blocks between two."""
        from scipy.sparse import csr_array

        between = list(combinations(self._rest, 2))
        blocks = [*((b, b) for b in self._rest), *between]
        parts = threads.run(
            lambda band: [band.linked(b - 1, c - 1) for b, c in blocks], self._bands
        )
        found = [reduce(iadd, own) for own in zip(*parts, strict=True)]
        links = [without_diagonal(csr_array(each)) for each in found[: len(self._rest)]]
        crossed = zip(between, found[len(links) :], strict=True)
        return links, {key: self.pairs[key] - each for key, each in crossed}

    @cached
    def _formed(self) -> tuple[Operator, Operator]:
        """The product with the complement, and a cycle on each effect's own block."""
        links, between = self._complement
        cycles = list(zip(map(Cycle, links), self._spans, strict=True))
        degrees = np.concatenate([cycle.degrees for cycle, _ in cycles])
        blocks = between | {(c, b): block.T for (b, c), block in between.items()}

        def product(x: Array) -> Array:
            image: Array = x * degrees
            for cycle, span in cycles:
                image[:, span] -= times(cycle.links, x[:, span])
            for (b, c), block in blocks.items():
                image[:, self._spans[b - 1]] += times(block, x[:, self._spans[c - 1]])
            return image

        def precondition(residuals: Array) -> Array:
            return np.hstack([cycle(residuals[:, span]) for cycle, span in cycles])

        return product, precondition

    @cached
    def components(self) -> tuple[Array, Array]:
        """The connected component of each level of the first two effects."""
        formed = "_complement" in vars(self)
        return components(self.pairs[0, 1], self._complement[0][0] if formed else None)

    def count(self, effect: int, marked: Array) -> Array:
        """How many marked levels of an effect each group has."""
        if self.n_groups == 1:
            return np.array([np.count_nonzero(marked)])
        return np.bincount(self.owners[effect][marked], minlength=self.n_groups)

    def rank(self, marks: Sequence[Array]) -> Array:
        """Each group's rank. `marks` are random values of the levels that add up to 0 in each row.

        It is an upper bound where the rest has too many levels to decompose, and later effects
        repeat the others in more ways than the probes can count.
        """
        levels = [self.count(effect, own > 0) for effect, own in enumerate(self.weights)]
        repeats = np.zeros((len(levels), self.n_groups), np.int64)
        unsure = np.zeros(self.n_groups, bool)
        for c in self._rest:
            live = self.weights[c] > 0
            owners, own = self.owners[c][live], marks[c][live]
            repeats[c] = levels[c] > 0
            if _varies(own, owners).any():
                found = [
                    self.components if c == 1 else components(self.pairs[b, c]) for b in range(c)
                ]
                sets = [of_c[live] for _, of_c in found]
                repeats[c] = _spanned(sets, owners, self.n_groups)
                # Marks that follow the sets of one earlier effect show no further repeats.
                varied = [np.bincount(owners, _varies(own, each), self.n_groups) for each in sets]
                unsure |= np.all(varied, axis=0) & (c > 1)
        later, small = repeats[2:].sum(axis=0), np.sum(levels[1:], axis=0) <= _MOST_FOR_RANK
        if (unsure & ~small & (later < _MOST_PROBED)).any():
            count = self._repeats_of_later()
            later = np.where(count < _MOST_PROBED, np.maximum(count, later), later)
        rank: Array = np.sum(levels, axis=0) - repeats[:2].sum(axis=0) - later
        exact = np.flatnonzero(unsure & small)
        for groups, _, roots in self._inverse_roots(exact) if len(exact) else ():
            rank[groups] = levels[0][groups] + roots.any(axis=1).sum(axis=1)
        return rank

    def _repeats_of_later(self) -> Array:
        """In how many ways the effects after the second repeat others, up to the `_PROBES`."""
        sums, given = self.probes(_PROBES)
        found, done = self.solve(sums, np.tile(self.norm_of_ones(), (_PROBES, 1)))
        left = np.hstack(given[2:]) - np.hstack(found[2:])
        left *= np.concatenate(self.weights[2:]) > 0
        blocks = Blocks(np.concatenate(self.owners[2:]), self.n_groups)
        squares = np.linalg.eigvalsh(np.array([blocks.dots(left, own[None]) for own in left]).T)
        least = SAME_MARK**2 * np.maximum(squares[:, -1:], 1)
        return np.where(done, (squares > least).sum(axis=1), _PROBES)

    def _inverse_roots(self, groups: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Some of `groups` with `m` levels in the rest, those `(g, m)`, and roots `(g, m, m)`.

        A root times its transpose is a generalised inverse of the group's complement.
        """
        from scipy.sparse import block_array, csr_array, diags_array

        links, between = self._complement
        own = {b: diags_array(each.sum(axis=1)) - each for b, each in enumerate(links, 1)}
        rows = [
            [csr_array(own[b] if b == c else pair(between, b, c)) for c in self._rest]
            for b in self._rest
        ]
        matrix, owners = block_array(rows, format="csr"), self._blocks.owners
        order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners, None, self.n_groups)
        starts, places = sizes.cumsum() - sizes, np.empty(len(order), np.intp)
        places[order] = places_within(sizes)
        for size in np.unique(sizes[groups][sizes[groups] > 0]).tolist():
            alike = groups[sizes[groups] == size]
            for chosen in (alike[s] for s in threads.spans(len(alike), (1 << 22) // size**2)):
                levels = order[ranges(starts[chosen], sizes[chosen])]
                cells, dense = matrix[levels].tocoo(), np.zeros((len(levels), size))
                dense[cells.row, places[cells.col]] = cells.data
                scale = ratio(np.ones(1), np.sqrt(self._diagonal[levels])).reshape(-1, size, 1)
                values, axes = np.linalg.eigh(dense.reshape(-1, size, size) * scale * scale.mT)
                lengths = np.where(values > 1e-11, values, np.inf) ** -0.5
                yield chosen, levels.reshape(-1, size), axes * scale * lengths[:, None]

    def leverage(self) -> "Leverage":
        from scipy.sparse import csr_array, diags_array, hstack

        if not self._rest:
            return Leverage(self._inverse)
        owners = self._blocks.owners
        width = int(np.bincount(owners).max(initial=0))
        if width > MOST_DENSE or width * len(owners) > _MOST_DENSE_CELLS:
            raise ValueError(
                f"hc2 and hc3 need each row's leverage, which is worked out only for up to "
                f"{MOST_DENSE:,} levels beside those of the largest effect (fewer in many groups), "
                f"and `absorb` has {width:,}; use `cov='hc1'` or `regr.cluster(...)`"
            )
        root = np.zeros((len(owners), width))
        for _, levels, roots in self._inverse_roots(np.arange(self.n_groups)):
            root[levels, : levels.shape[1]] = roots
        tables = hstack([csr_array(self.pairs[0, b]) for b in self._rest], format="csr")
        shares = diags_array(self._inverse, format="csr") @ tables
        return Leverage(self._inverse, shares, root, [span.start for span in self._spans])


def _varies(marks: Array, sets: Array) -> Array:
    """Which marks differ from one of their own set."""
    some = np.zeros(sets.max(initial=0) + 1)
    some[sets] = marks
    return np.abs(marks - some[sets]) > SAME_MARK  # type: ignore[no-any-return]


def _spanned(sets: Sequence[Array], owners: Array, n_groups: int) -> Array:
    """The most dimensions that two ways of numbering some levels span, in each group."""

    def count(numbers: Array) -> Array:
        return np.bincount(owners[np.unique(numbers, return_index=True)[1]], None, n_groups)

    found = list(map(count, sets))
    for a, b in combinations(range(len(sets)), 2):
        second = sets[b] + (sets[a].max() + 1)
        common = connected(sets[a], second, second.max() + 1)[second]
        found.append(found[a] + found[b] - count(common))
    return np.max(found, axis=0)  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class Leverage:
    """The leverage that the dummies give to a row of unit weight."""

    of_first: Array
    shares: Matrix = None  # of each level of the rest, in each level of the first effect
    root: Array | None = None
    starts: Sequence[int] = ()

    def of(self, codes: Sequence[Array]) -> Array:
        found: Array = self.of_first[codes[0]]
        if (root := self.root) is None:
            return found

        def add(span: slice) -> None:
            levels, places = np.unique(codes[0][span], return_inverse=True)
            points = (self.shares[levels] @ root)[places]
            for own, start in zip(codes[1:], self.starts, strict=True):
                points -= root[own[span] + start]
            found[span] += np.vecdot(points, points)

        threads.run(add, threads.spans(len(found), rows_per_block(8 * root.shape[1])))
        return found
