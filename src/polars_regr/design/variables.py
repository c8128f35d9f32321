"""What can be varied behind a model's terms, and which of its inputs then move."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from math import inf

import polars as pl

from polars_regr.compat import operands
from polars_regr.design.basis import leaves
from polars_regr.design.changes import SMOOTH
from polars_regr.design.layout import Layout
from polars_regr.frame.calculus import NoDerivative, derivative
from polars_regr.frame.inputs import Input, exact
from polars_regr.frame.reach import Reach, Row, Span


@dataclass
class Variable:
    """A column of the data, or an expression that cannot be followed back to its columns.

    Inputs are counted along the design's, and then any offset. The `direct` ones are the variable
    itself, and the `computed` ones are worked out from it, at the given rate if it is a number.
    `labels` is the input whose levels it has. `obstacle` says why it cannot be varied.
    """

    source: Input
    direct: list[int] = field(default_factory=list)
    computed: dict[int, pl.Expr | None] = field(default_factory=dict)
    labels: int | None = None
    obstacle: str | None = None

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def is_number(self) -> bool:
        return self.labels is None and self.source.dtype != pl.Boolean


def moving_inputs(layout: Layout) -> list[Input]:
    return [*layout.design.inputs, *layout.inputs_of("offset")]


def variables_of(layout: Layout, names: Sequence[str] | None) -> list[Variable]:
    """Those with the given names, or all. `layout` must know the reach of its expressions."""
    found = _Search(layout).variables()
    if names is None:
        chosen = [variable for variable in found if not _is_absorbed(layout, variable)]
    else:
        chosen = [variable for name in dict.fromkeys(names) for variable in _named(name, found)]
    for variable in chosen:
        if _is_absorbed(layout, variable):
            variable.obstacle = "its effects are absorbed"
        twins = (
            v
            for v in chosen
            if (v.name, v.labels is None) == (variable.name, variable.labels is None)
        )
        if any(twin is not variable for twin in twins):
            variable.obstacle = "two features go by that name; rename one with `.alias(...)`"
        if variable.obstacle:
            raise ValueError(
                f"`margins` cannot vary {variable.name!r}: {variable.obstacle}. To leave it out, "
                "name the others in `columns`"
            )
    return chosen


def _named(name: str, variables: Sequence[Variable]) -> list[Variable]:
    if found := [variable for variable in variables if variable.name == name]:
        return found
    known = list(dict.fromkeys(variable.name for variable in variables))
    close = get_close_matches(name, known, n=12, cutoff=0)
    raise ValueError(
        f"`columns` has {name!r}, which is not what the features vary with; those are "
        + (", ".join([*map(repr, close), *["..."] * (len(known) > 12)]) or "none")
    )


def _is_absorbed(layout: Layout, variable: Variable) -> bool:
    effects = (
        s for role in layout.roles if role.predicts and not role.numeric for s in role.columns
    )
    return any(variable.source.column in layout.reach(source).columns for source in effects)


class _Search:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._inputs = layout, moving_inputs(layout)
        self._bases = [basis for basis, _ in leaves(layout.design)]
        self._found: dict[object, Variable] = {}
        self._sources = list(map(self._plainest, self._inputs))

    def variables(self) -> list[Variable]:
        for position in range(len(self._bases)):
            for source in self._behind(position):
                self._found.setdefault((source.column, source.path), Variable(source))
        for variable in self._found.values():
            key = variable.source.column, variable.source.path
            variable.direct = [i for i, s in enumerate(self._sources) if (s.column, s.path) == key]
            variable.labels = next(filter(self._is_label, variable.direct), None)
            for position, source in enumerate(self._sources):
                if source.column in self._layout.computed and position not in variable.direct:
                    self._follow(variable, position)
            self._require_smooth(variable)
        return list(self._found.values())

    def _is_label(self, position: int) -> bool:
        return position < len(self._bases) and bool(self._bases[position].label_inputs())

    def _bare(self, source: Input) -> pl.Expr:
        return self._layout.computed[source.column].meta.undo_aliases()

    def _plainest(self, source: Input) -> Input:
        """The column that an input only renames or recasts, or the first expression like it."""
        if source.path:
            return source
        if source.column not in self._layout.computed:
            return replace(source, name=source.column)
        bare, columns = self._bare(source), self._layout.reach(source).columns
        for name, dtype in columns.items():
            is_text = all(
                isinstance(d, pl.String | pl.Categorical | pl.Enum) for d in (dtype, source.dtype)
            )
            if bare.meta.is_column() or (is_text and bare.meta.eq(exact(name).cast(source.dtype))):
                return Input(name, dtype, name, source.argument)
        computed = self._layout.computed_among(self._inputs)
        return next((s for s in computed if not s.path and self._bare(s).meta.eq(bare)), source)

    def _behind(self, position: int) -> list[Input]:
        """The columns that an input varies smoothly with, or else the input itself."""
        source = self._sources[position]
        reach = self._layout.reach(source)
        if source.column not in self._layout.computed or self._is_label(position):
            return [source]
        if source.dtype == pl.Boolean or source.path or not isinstance(reach, Row):
            return [source]
        try:
            found = [
                Input(name, dtype, name, source.argument)
                for name, dtype in reach.columns.items()
                if dtype == pl.Boolean
                or derivative(self._bare(source), name, reach.columns) is not None
            ]
        except NoDerivative:
            return [source]
        return found or [source]

    def _follow(self, variable: Variable, position: int) -> None:
        """Note how a computed input depends on the variable."""
        source, column = self._sources[position], variable.source.column
        reach, bare = self._layout.reach(source), self._bare(source)
        if column in self._layout.computed:
            own = self._bare(variable.source)
            lost = not variable.source.path and any(map(own.meta.eq, _parts(bare)))
        elif lost := _reads_own_row(reach, column):
            lost = bool(variable.source.path) or not isinstance(reach, Row)
            if not lost and not variable.is_number:
                variable.computed[position] = None
            elif not lost and not self._is_label(position):
                try:
                    if (rate := derivative(bare, column, reach.columns)) is not None:
                        variable.computed[position] = rate
                except NoDerivative:
                    lost = True
        if lost:
            variable.obstacle = (
                f"{self._layout.describe(source)}, whose change with it is not known; compute "
                "that column before fitting, to hold it fixed"
            )

    def _require_smooth(self, variable: Variable) -> None:
        source = variable.source
        if variable.is_number and source.column in self._layout.computed:
            reach = self._layout.reach(source)
            if _reads_own_row(reach, source.name):  # it would pass for the slope of that column
                variable.obstacle = (
                    f"{self._layout.describe(source)}, whose derivative is not known; give it "
                    "another name with `.alias(...)`, to get the slope of the expression itself"
                )
        for position in (*variable.direct, *variable.computed):
            basis = self._bases[position] if position < len(self._bases) else None
            if variable.is_number and basis and not isinstance(basis, SMOOTH):
                variable.obstacle = f"regr.{basis.name} has no slope"


def _parts(expression: pl.Expr) -> Iterator[pl.Expr]:
    for part in operands(expression):
        yield part
        yield from _parts(part)


def _reads_own_row(reach: Reach, column: str) -> bool:
    if isinstance(reach, Row):
        return column in reach.columns
    if isinstance(reach, Span) and (0 < reach.nearest < inf or reach.farthest < 0):
        return any(part.looks_ahead for part in reach.parts) and column in reach.columns
    return any(_reads_own_row(part, column) for part in reach.parts)
