"""Whether one fit's terms lie within another's, and which restrictions say so."""

import numpy as np

from polars_regr.inference.hypothesis import added_by_last
from polars_regr.linalg.accumulate import accumulate
from polars_regr.linalg.arrays import EPS, Array, norms
from polars_regr.linalg.rows import Rows
from polars_regr.linalg.status import failed
from polars_regr.linalg.summary import Summary
from polars_regr.models.model import TargetFit

# How closely two summaries of the same columns agree, as a share of the columns' spread.
SAME = 1e-8


def restrictions(small: TargetFit, large: TargetFit) -> Array:
    """The weights `(G, q, q)`, `as_read`, of what must be zero for `large` to become `small`.

    All are zero in a group where `small` is not seen to be a special case of `large`.
    """
    width = len(large.design.coefficient_names)
    found = np.zeros((large.summary.n_groups, width, width))
    open_ = ~failed(small.solution.status) & ~failed(large.solution.status)
    open_ &= small.linear.rank < large.linear.rank
    for joined in (_by_name, _by_rows):
        if open_.any() and (joint := joined(small, large)) is not None:
            nested, weights = _added(joint[0], small, large)
            nested &= open_ & joint[1]
            found[nested], open_ = weights[nested], open_ & ~nested
    return found


def shares_terms(small: TargetFit, large: TargetFit) -> Array:
    """The groups in which `large` has all the columns of `small`, under the same names."""
    own = small.summary
    if (shared := _places(small, large)) is None:
        return np.zeros(own.n_groups, bool)
    theirs, sizes = large.summary.r[:, :, [*shared, -1]], norms(own.r)
    gaps = np.abs(theirs.mT @ theirs - own.r.mT @ own.r)
    same: Array = np.all(gaps <= SAME * sizes[:, :, None] * sizes[:, None], axis=(1, 2))
    if not _has_level(small):
        means = large.summary.mean[:, [*shared, -1]]
        same &= np.all(np.abs(means - own.mean) <= SAME * np.hypot(own.spread, own.mean), axis=1)
    return same


def _places(small: TargetFit, large: TargetFit) -> list[int] | None:
    places = {name: place for place, name in enumerate(large.design.terms)}
    found = [places[name] for name in small.design.terms if name in places]
    return found if len(found) == len(small.design.terms) else None


def _has_level(fit: TargetFit) -> bool:
    return fit.intercept or bool(fit.model.absorbed)


def _by_name(small: TargetFit, large: TargetFit) -> tuple[Summary, Array] | None:
    """The summary of both fits' terms, and the groups for which it holds."""
    if (shared := _places(small, large)) is None:
        return None
    joint = large.linear.summary.select([*shared, *range(len(large.design.terms)), -1])
    return joint, shares_terms(small, large)


def _by_rows(small: TargetFit, large: TargetFit) -> tuple[Summary, Array] | None:
    """The same from the rows, if both fits can hold theirs: a line is a spline by other names."""
    every, both = np.arange(small.summary.n_groups), []
    for fit in (small, large):
        if fit.source is None or (view := fit.held(every)) is None:
            return None
        both.append(view.rows.compact())
    left, right = both
    if not np.array_equal(left.target, right.target):  # they are in another order
        return None
    rows = Rows(right.partition, [*left.terms(), *right.terms()], right.target, right.weights)
    return accumulate(rows), np.ones(len(every), bool)


def _added(joint: Summary, small: TargetFit, large: TargetFit) -> tuple[Array, Array]:
    """Where the terms of `joint` span no more than `large`'s, and then the restrictions."""
    root, first = np.sqrt(joint.weight)[:, None], 0
    columns, noise = [], []
    for fit in (small, large):
        own = slice(first, first := first + len(fit.design.terms))
        # The first row is the direction of the constant, which an intercept takes from its terms.
        top = root * joint.mean[:, own] * (not _has_level(fit))
        columns.append(np.concatenate([top[:, None], joint.r[:, :, own]], axis=1))
        noise.append(root * fit.linear.rounding.noise + 1e-150)
        if fit.intercept:
            columns.insert(-1, root[:, None] * np.eye(joint.r.shape[1] + 1, 1))
            noise.insert(-1, root * EPS)
    width, most = len(large.design.coefficient_names), joint.counts.used
    rank, weights = added_by_last(np.concatenate(columns, axis=2), np.hstack(noise), most, width)
    if large.intercept:
        weights[:, :, 1:] += weights[:, :, :1] * joint.mean[:, None, own]
    count = np.any(weights, axis=2).sum(axis=1)
    return (rank == large.linear.rank) & (count == rank - small.linear.rank), weights
