"""The levels of absorbed fixed effects."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regr.frame.keys import sorted_order
from polars_regr.linalg.arrays import dot
from polars_regr.linalg.status import failed
from polars_regr.models.absorbing import Absorbing, absorbed_of
from polars_regr.models.model import Model, TargetFit
from polars_regr.passes.effect_levels import owners_of
from polars_regr.results.fitted import Plan
from polars_regr.results.group_verbs import GroupVerb, Table, finite


@dataclass(frozen=True)
class Effects(GroupVerb):
    name = "effects"
    several_rows = True

    @classmethod
    def suits(cls, model: Model) -> bool:
        return bool(model.absorbed)

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return [("effect", pl.String()), ("level", pl.String()), ("estimate", pl.Float64())]

    def compute(self, fit: TargetFit) -> Table:
        assert isinstance(fit.model, Absorbing)
        solution, n_groups = fit.linear, fit.keys.height
        absorbed, effects = absorbed_of(solution), fit.model.effects(fit.layout)
        weights = np.column_stack([-solution.slopes, np.ones(n_groups)])
        weights[failed(solution.status)] = np.nan
        owners, labels, estimates = [], [], []
        for effect, columns in zip(absorbed.effects, effects, strict=True):
            keys = effect.keys[order := sorted_order(effect.keys)]
            owners.append(owner := owners_of(keys, n_groups))
            labels.append(_label(keys.get_columns()[-len(columns) :]))
            estimates.append(dot(effect.values.T[order], weights[owner]))
        estimates[0] += dot(absorbed.centres, weights)[owners[0]]
        names = pl.Series(["^".join(source.name for source in columns) for columns in effects])
        order = np.argsort(owner := np.concatenate(owners), kind="stable")
        which = np.arange(len(names)).repeat(list(map(len, owners)))[order]
        values, sizes = finite(np.concatenate(estimates)), np.bincount(owner, minlength=n_groups)
        return Table([names[which], pl.concat(labels)[order], values[order]], sizes)


def _label(columns: list[pl.Series]) -> pl.Series:
    """Labels as text. Those of a combination are joined by `^`, and quoted if they hold one."""
    texts = {str(i): _text(series) for i, series in enumerate(columns)}
    if len(texts) == 1:
        return texts["0"]
    part = pl.all()
    quoted = '"' + part.str.replace_all('"', '""', literal=True) + '"'
    parts = pl.DataFrame(texts).select(
        pl.when(part.str.contains('[\\^"]')).then(quoted).otherwise(part).name.keep()
    )
    return parts.select(pl.concat_str(pl.all(), separator="^")).to_series()


def _text(series: pl.Series) -> pl.Series:
    if series.dtype.is_nested() or isinstance(series.dtype, pl.Binary | pl.Duration):
        return pl.Series(list(map(str, series.to_list())), dtype=pl.String)
    return series.cast(pl.String)
