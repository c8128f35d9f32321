"""Why a row that has all its columns gets no prediction."""

import numpy as np

from polars_regr.design.basis import leaves
from polars_regr.design.categorical import Categorical
from polars_regr.frame.inputs import Input
from polars_regr.frame.keys import key_text
from polars_regr.models.model import TargetFit
from polars_regr.passes.batch import View


def quote_uncovered(fit: TargetFit, view: View, row: int) -> str:
    """The column and the value to blame."""

    def quoted(source: Input) -> str:
        return f"{key_text((view.batch.read(source)[row],))} of {source}"

    group = view.groups[view.rows.partition.codes[[row]]]
    bases = leaves(fit.design, fit.learned.state)
    for (basis, state), column in zip(bases, view.rows.inputs, strict=False):
        value, terms = column[[row]].astype(np.float64), np.zeros((len(basis.terms), 1))
        if isinstance(basis, Categorical):
            if not basis.knows(value, state, group)[0]:
                where = " in its group" * bool(fit.layout.by and value[0] >= 0)
                return f"such as {quoted(basis.source)}, which was not fitted{where}"
            continue
        with np.errstate(all="ignore"):
            basis.expand([value], state, group, terms)
        if np.isnan(terms).any():
            return f"such as {quoted(basis.source)}; splines can `extrapolate=`"
    if effects := fit.layout.inputs_of("absorb"):
        return f"such as {' with '.join(map(quoted, effects))}"
    return "the fitted rows do not identify its prediction"
