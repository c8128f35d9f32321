"""A fit's prediction as a Polars expression that calls no Python."""

from collections.abc import Sequence
from functools import reduce
from operator import mul

import numpy as np
import polars as pl

from polars_regr.compat import plan_of, with_functions
from polars_regr.design.changes import Leaves
from polars_regr.design.fingerprints import require_expressions
from polars_regr.design.flags import INCOMPLETE, completeness
from polars_regr.design.fourier import Fourier
from polars_regr.design.layout import Layout
from polars_regr.design.native import Program, encoded, native_terms, numbers, position_in, table
from polars_regr.frame.inputs import Input, exact
from polars_regr.frame.keys import key_table, look_up
from polars_regr.frame.reach import Each, Row
from polars_regr.frame.times import in_fitted_zones
from polars_regr.linalg.arrays import Array, dot, norms, ratio, times
from polars_regr.linalg.dummies import SAME_MARK
from polars_regr.linalg.rank import MARGIN
from polars_regr.linalg.solution import LinearSolution
from polars_regr.linalg.status import Status, failed
from polars_regr.models.absorbing import Absorbing, absorbed_of
from polars_regr.models.model import Model, TargetFit
from polars_regr.models.tree import TreeSolution
from polars_regr.passes.effect_levels import owners_of
from polars_regr.results.fitted import Fitted
from polars_regr.results.tree_verbs import HasNodes
from polars_regr.results.verb import Verb


def _cloglog(eta: pl.Expr) -> pl.Expr:
    half = (eta.exp() / 2).tanh()  # Polars has no expm1
    return 2 * half / (1 + half)


_MEANS = {
    "identity": lambda eta: eta,
    "log": lambda eta: eta.exp(),
    "logit": lambda eta: 1 / (1 + (-eta).exp()),
    "probit": lambda eta: (eta * -np.sqrt(0.5)).erfc() / 2,
    "cloglog": _cloglog,
}


class ToExpr(Verb):
    name = "to_expr"

    @classmethod
    def applies(cls, model: Model) -> bool:
        return not model.moving and (model.linear or isinstance(model, HasNodes))

    def of(self, fitted: Fitted) -> pl.Expr:
        layout = fitted.plan.layout
        self.check(fitted.plan.model)
        require_expressions(layout, layout.predictors)
        each = [_of_target(fit) for fit in fitted.targets]
        if not layout.several_targets:
            return each[0].alias("prediction")
        named = (e.alias(f"prediction_{t.name}") for e, t in zip(each, layout.targets, strict=True))
        return pl.struct(named).alias("prediction")


def _of_target(fit: TargetFit) -> pl.Expr:
    layout = fit.layout
    keys = [_column(layout, key) for key in layout.by]
    if (common := fit.model.unseen(fit)) is None:
        return _prediction(fit, keys)
    unseen = _row_in(fit.keys, keys).is_null()
    return pl.when(unseen).then(_prediction(common, [])).otherwise(_prediction(fit, keys))


def _prediction(fit: TargetFit, keys: Sequence[pl.Expr]) -> pl.Expr:
    layout, sources = fit.layout, fit.layout.predictors[len(fit.layout.by) :]
    program = Program([*keys, *(_column(layout, source) for source in sources)])
    if failed(fit.solution.status).all():
        return program.result(pl.lit(None, pl.Float64))
    if keys:
        (program.group,) = program.let(_row_in(fit.keys, program.given[: len(keys)]))
    given = dict(zip(sources, program.given[len(keys) :], strict=True))
    leaves = Leaves(fit.design, fit.learned, fit.keys.height)
    inputs = program.let(*(encoded(basis, given[basis.source]) for basis, _ in leaves.bases))
    known = [program.group.is_not_null(), *(column.is_not_null() for column in inputs)]
    if isinstance(fit.solution, TreeSolution):
        value = _of_tree(program, fit.solution, leaves, inputs)
    else:
        solution, terms = fit.linear, _terms(program, leaves, inputs)
        added = [numbers(given[source], source.dtype) for source in layout.inputs_of("offset")]
        if isinstance(fit.model, Absorbing) and fit.model.absorb:
            labels = [[given[source] for source in each] for each in fit.model.effects(layout)]
            terms, effects = _without_effects(program, solution, terms, labels)
            added.append(effects)
        (eta,) = program.let(_linear(program, solution, terms, added))
        known += [eta.is_finite(), *_identified(program, solution, terms)]
        (value,) = program.let(_MEANS[fit.model.link](eta))
    result = program.result(pl.when(*known, value.is_finite()).then(value))
    return _where_complete(layout, result)


def _column(layout: Layout, source: Input) -> pl.Expr:
    """An input as an expression of the data."""
    column = layout.expression(source.column)
    if source.column in layout.computed:
        _require_native(layout, source)
        column = in_fitted_zones(column, source)
        if layout.by and source.argument != "by" and not isinstance(layout.reach(source), Row):
            column = column.over(_keys(layout))
    for step in source.path:
        if isinstance(step, str) and not exact(step).meta.is_column():
            raise TypeError(f"`to_expr()` cannot write {source}, which Polars reads as a pattern")
        column = column.arr.get(step) if isinstance(step, int) else column.struct.field(step)
    return column


def _keys(layout: Layout) -> list[pl.Expr]:
    return [layout.expression(name) for name in dict.fromkeys(key.column for key in layout.by)]


def _require_native(layout: Layout, source: Input) -> None:
    expression, problem = layout.computed[source.column], None
    try:
        is_native = with_functions(plan := plan_of(expression), lambda _: None) == plan
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        is_native = False
    if not is_native:
        problem = "calls Python"
    elif source.column not in layout.reaches:  # a loaded fit knows no dtypes to work that out
        problem = None if expression.meta.is_row_separable() else "reads other rows"
    elif not layout.reach(source).is_bounded:
        problem = "depends on which other rows come with it"
    if problem:
        raise TypeError(
            f"`to_expr()` cannot write {source}, which {problem}; compute that column before "
            "fitting, or use `predict`"
        )


def _where_complete(layout: Layout, result: pl.Expr) -> pl.Expr:
    """Null in rows that lack the other rows which their features read."""
    reaches = (layout.reach(source) for source in layout.predictors)
    if not (across := [reach for reach in reaches if not isinstance(reach, Row)]):
        return result
    incomplete = completeness(Each(across))[INCOMPLETE]
    return pl.when(~(incomplete.over(_keys(layout)) if layout.by else incomplete)).then(result)


def _row_in(keys: pl.DataFrame, columns: Sequence[pl.Expr]) -> pl.Expr:
    """The row of `keys` that each row matches, found one column after another."""
    distinct, codes = _numbered(keys.to_series())
    row = position_in(distinct, columns[0])
    for known, column in zip(keys.get_columns()[1:], columns[1:], strict=True):
        distinct, own = _numbered(known)
        pairs, codes = _numbered(codes * len(distinct) + own)
        row = position_in(pairs, row * len(distinct) + position_in(distinct, column))
    return row


def _numbered(values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The distinct values as they first come, and the position of each value among them."""
    distinct = values.unique(maintain_order=True)
    return distinct, pl.Series(look_up(key_table([distinct]), key_table([values])), dtype=pl.Int64)


def _terms(program: Program, leaves: Leaves, inputs: Sequence[pl.Expr]) -> list[pl.Expr]:
    own = [native_terms(program, leaves, i, column) for i, column in enumerate(inputs)]
    return program.let(
        *(
            reduce(mul, factors)
            for _, run in leaves.factors
            for factors in zip(*(own[i][chosen] for i, chosen in run), strict=True)
        )
    )


def _total(parts: Sequence[pl.Expr]) -> pl.Expr:
    """A sum that stays shallow however many parts it has."""
    half = len(parts) // 2
    return _total(parts[:half]) + _total(parts[half:]) if half else parts[0]


def _linear(
    program: Program, solution: LinearSolution, terms: Sequence[pl.Expr], added: Sequence[pl.Expr]
) -> pl.Expr:
    each = zip(terms, solution.origin.T, solution.slopes.T, strict=True)
    parts = [(term - program.of_group(at)) * program.of_group(slope) for term, at, slope in each]
    return _total([program.of_group(solution.level), *([_total(parts)] if parts else []), *added])


def _without_effects(
    program: Program,
    solution: LinearSolution,
    terms: Sequence[pl.Expr],
    labels: Sequence[Sequence[pl.Expr]],
) -> tuple[list[pl.Expr], pl.Expr]:
    """The terms as the solution reads them, and what the effects add; null if not identified."""
    absorbed, n_groups = absorbed_of(solution), len(solution.status)
    terms = [t - program.of_group(c) for t, c in zip(terms, absorbed.centres.T, strict=False)]
    parts, marks, known = [program.of_group(absorbed.centres[:, -1])], [], []
    for effect, columns in zip(absorbed.effects, labels, strict=True):
        (level,) = program.let(_row_in(effect.keys, [*[program.group] * (n_groups > 1), *columns]))
        values = effect.values[-1]
        if (solution.status == Status.RANK_DEFICIENT).any():  # which only the terms can judge
            terms = [t - table(own, level) for t, own in zip(terms, effect.values, strict=False)]
        else:
            slopes = solution.slopes[owners_of(effect.keys, n_groups)]
            values = values - dot(effect.values[:-1].T, slopes)
        parts.append(table(values, level))
        marks.append(table(effect.marks, level))
        known.append(level.is_not_null())
    total = pl.when(*known, _total(marks).abs() <= SAME_MARK).then(_total(parts))
    return program.let(*terms), total


def _identified(
    program: Program, solution: LinearSolution, terms: Sequence[pl.Expr]
) -> list[pl.Expr]:
    """Whether a row obeys each dependency among its group's terms, as `Echelon.identifies` asks.

    The row's distance from the data is bounded term by term, which keeps the expression short.
    """
    if not (flagged := solution.status == Status.RANK_DEFICIENT).any():
        return []
    system, size = solution.system, len(terms)
    echelon, chosen = system.echelon, system.deficient
    assert echelon is not None

    def of_group(values: Array) -> pl.Expr:
        placed = np.zeros(len(flagged))
        placed[chosen] = np.where(flagged[chosen], values, 0)
        return program.of_group(placed)

    dependencies = echelon.dependencies()
    slack = MARGIN**2 * (echelon.noise + times(np.abs(dependencies).mT, echelon.noise))
    means = solution.summary.mean[chosen, :-1] * solution.intercept
    points = program.let(*(term - of_group(m) for term, m in zip(terms, means.T, strict=True)))
    reaches = norms(echelon.spread(echelon.inverse).mT).T
    parts = [point.abs() * of_group(reach) for point, reach in zip(points, reaches, strict=True)]
    base = ratio(np.ones(1), np.sqrt(solution.summary.weight[chosen]))
    (distance,) = program.let(_total([*parts, of_group(base)]))

    redundant, every, checks = ~echelon.spread(echelon.kept), np.arange(len(chosen)), []
    for j in np.argsort(~redundant, kind="stable").T[: redundant.sum(axis=1).max()]:
        weights = (np.eye(size)[j] - dependencies[every, :, j]) * redundant[every, j, None]
        parts = [point * of_group(w) for point, w in zip(points, weights.T, strict=True) if w.any()]
        checks.append(_total(parts).abs() <= distance * of_group(slack[every, j]))
    return checks


def _of_tree(
    program: Program, solution: TreeSolution, leaves: Leaves, inputs: Sequence[pl.Expr]
) -> pl.Expr:
    """Descends a level at a time, with tables of that level's nodes alone."""
    nodes, candidates = solution.nodes, solution.candidates
    for basis, _ in leaves.bases:
        if isinstance(basis, Fourier):  # a split may part values that differ only in rounding
            raise TypeError(
                f"`to_expr()` cannot write a tree of regr.fourier of {basis.source.name!r}, whose "
                "splits depend on its last digits; use `predict`, or split on the time of the cycle"
            )
    terms = _terms(program, leaves, inputs) if candidates.is_expanded.any() else []
    sources = zip(candidates.source, candidates.is_expanded, strict=True)
    columns = [(terms if expanded else inputs)[i].cast(pl.Float64) for i, expanded in sources]
    known = [program.of_group(solution.root) >= 0, *(column.is_finite() for column in columns)]
    for i, seen in zip(candidates.source[candidates.is_label], solution.seen, strict=True):
        code = pl.when(inputs[i] < seen.shape[1]).then(inputs[i])
        known += [code.is_not_null(), table(seen.ravel(), program.group * seen.shape[1] + code)]

    levels = [np.flatnonzero(nodes.depth == d) for d in range(nodes.depth.max(initial=-1) + 1)]
    place = np.zeros(len(nodes.depth) + 1, np.int64)
    for level in levels:
        place[level] = np.arange(len(level))
    root = pl.when(*known).then(program.of_group(place[solution.root]))
    (row,), names = program.let(pl.concat_list(columns or [0.0])), ("node", "value")
    node, value = program.let(root, pl.lit(None, pl.Float64), names=names)
    for level in levels:
        feature, is_leaf = nodes.feature[level], nodes.is_leaf[level]
        x = row.list.get(table(feature, node))
        threshold = table(nodes.threshold[level], node)
        is_label = table(np.append(candidates.is_label, False)[feature], node)
        goes_right = pl.when(is_label).then(x == threshold).otherwise(x > threshold)
        left, right = (table(place[side[level]], node) for side in (nodes.left, nodes.right))
        arrived = node.is_not_null() & table(is_leaf, node)
        child = pl.when(goes_right).then(right).otherwise(left)
        node, value = program.let(
            pl.when(node.is_not_null() & ~arrived).then(child),
            pl.when(arrived).then(table(nodes.value[level], node)).otherwise(value),
            names=names,
        )
    return value
