"""Giving every group the same levels and baseline, for a model whose groups inform each other."""

from dataclasses import replace

import numpy as np

from polars_regr.design.basis import leaves
from polars_regr.design.levels import nested, open_levels, restated
from polars_regr.passes.training import Training


def with_common_levels(training: Training) -> Training:
    """The same rows, as if each group had seen every level. Other bases stay as they are."""
    design, before = training.design, training.learned.state
    if before is None or not training.keys.height:
        return training
    states = (
        state
        if open_levels(basis) is None
        else basis.settle(np.tile(state[0].any(axis=0), (training.keys.height, 1)))
        for basis, state in leaves(design, before)
    )
    after = nested(design, states)
    summary = restated(training.summary, design, before, design, after)
    return replace(training, accumulated=summary, learned=replace(training.learned, state=after))
