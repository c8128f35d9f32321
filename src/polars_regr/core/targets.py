"""Several targets of the same terms, accumulated together where they use the same rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from polars_regr.core import stacks, threads
from polars_regr.core.factor import Factor
from polars_regr.core.rows import Rows


def factors_of_targets(each: Sequence[Rows], factor_of: Callable[[Rows], Factor]) -> list[Factor]:
    """The factor of each of `each`, which differ only in their target and its missing rows."""
    if len(each) == 1:
        return [factor_of(each[0])]
    alike: dict[object, list[int]] = {}
    for position, rows in enumerate(each):
        gaps = None if rows.dropped is None else np.packbits(rows.dropped).tobytes()
        irregular = ~np.isfinite(rows.target)
        own = irregular.any() if rows.dropped is None else (irregular > rows.dropped).any()
        alike.setdefault(position if own else gaps, []).append(position)

    factors, n_terms = {}, each[0].n_terms
    for positions in alike.values():
        # Products among the targets are wasted, so they must not outnumber the rest.
        for span in threads.spans(len(positions), max(n_terms, 8)):
            joint = factor_of(_joined([each[position] for position in positions[span]]))
            for column, position in enumerate(positions[span], start=n_terms):
                factor = joint.select([*range(n_terms), column])
                factors[position] = stacks.transform(np.copy, factor)  # they are merged in place
    return [factors[position] for position in range(len(each))]


def _joined(each: Sequence[Rows]) -> Rows:
    """The last of `each`, with the other targets as further terms."""
    rows, others = each[-1], [other.target for other in each[:-1]]
    return replace(rows, inputs=[*rows.inputs, *others], n_expanded=rows.n_expanded + len(others))
