"""A formula as the arguments that it stands for: a target, features, and so on."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import polars as pl
import polars.selectors as cs

from polars_regr.api import bases
from polars_regr.design.arithmetic import BASES, TRUTHS, Values
from polars_regr.design.basis import MAX_TERMS, Basis, Composite, Number, leaves
from polars_regr.design.categorical import Categorical
from polars_regr.design.coding import coded
from polars_regr.design.interact import Interact
from polars_regr.design.layout import Layout, Request
from polars_regr.design.recipe import BasisExpr, Recipe, Resolver
from polars_regr.design.syntax import COMPARISONS, Node, split
from polars_regr.frame.inputs import Catalog, Column, describe_in

MAX_FACTORS = 10
_MOST_PRODUCTS = 100 * MAX_TERMS  # that are worked out, though many may cancel
_CONSTANTS = {**TRUTHS, "None": None}
_RAW = {("poly", ("keyword", "raw", (), ("name", true, ()))) for true in ("TRUE", "True", "T")}

# Each term's factors in the order written, under the set of them.
Terms: TypeAlias = dict[frozenset[int], tuple[int, ...]]


class Formula:
    """`arguments` are those of a model's method, and `places` where the formula gives each."""

    def __init__(self, text: str) -> None:
        self.values = Values()
        self.arguments: dict[str, Any] = {}
        self.places: dict[str, Node] = {}
        self._factors: list[Node] = []
        self._numbers: dict[tuple[object, ...], int] = {}
        self._products = 0

        nodes = split(text)
        if nodes[0].kind != "mark":
            self._give("target", nodes[0], self._target(nodes.pop(0)))
        marks, sides = _alternating(nodes, Node(text, len(text), len(text), "end"))
        if marks not in ("~", "~|", "~|~", "~||~"):
            raise sides[-1].error("its parts must be `y ~ features | effects | endogenous ~ z`")
        self._give("features", sides[0], self._with_others(self._constants(sides[0])))
        if marks in ("~|", "~||~"):
            self._give("absorb", sides[1], self._effects(sides[1]))
        if marks.endswith("|~"):
            for name, side in zip(("endogenous", "instruments"), sides[-2:], strict=True):
                self._give(name, side, self._features(_summands(side)))

    def _give(self, argument: str, place: Node, value: object) -> None:
        self.arguments[argument], self.places[argument] = value, place

    def _target(self, node: Node) -> Column:
        if "+" in node.operators:
            raise node.error(
                "for a sum write `I(a + b)`; for several targets pass a list, then `'~ ...'`"
            )
        return self.values.column(node)

    def _constants(self, side: Node) -> list[tuple[str, Node]]:
        """Take out the intercept and any offset, and give the rest."""
        rest = []
        for sign, node in _summands(side):
            if node.kind == "number" and node.value in ("0", "1"):
                self._give("intercept", node, (sign == "+") == (node.value == "1"))
            elif (sign, node.kind, node.value) == ("+", "call", "offset"):
                if len(node.parts) != 1 or "offset" in self.arguments:
                    raise node.error("there can be one `offset`, of one value")
                self._give("offset", node, self.values.column(node.parts[0]))
            else:
                rest.append((sign, node))
        return rest

    def _effects(self, side: Node) -> list[Column | tuple[Column, ...]]:
        effects: list[Column | tuple[Column, ...]] = []
        for sign, node in _summands(side):
            if sign == "-" or node.operators:
                raise node.error("effects are columns joined by `+`; `a^b` is their combination")
            columns = []
            while node.kind == "power":
                columns.append(self._labels(node.parts[0]))
                node = node.parts[1]
            last = self._labels(node)
            effects.append((*columns, last) if columns else last)
        return effects

    def _labels(self, node: Node) -> Column:
        """An effect is categorical with or without `C`."""
        is_marked = node.kind == "call" and BASES.get(node.value) == "categorical"
        return self.values.column(node.parts[0] if is_marked and len(node.parts) == 1 else node)

    def _with_others(self, summands: Sequence[tuple[str, Node]]) -> list[Column]:
        """A `.` is all the columns that have no other role, and no term of their own."""
        rest = [(sign, node) for sign, node in summands if (sign, node.kind) != ("+", "dot")]
        features = self._features(rest)
        if len(rest) == len(summands):
            return features
        terms = self._sum(("+", node) for _, node in rest).values()
        alone = [self._factors[term[0]] for term in terms if len(term) == 1]
        named = [name for node in alone for name in _replaced_by(node)]
        others = cs.all() - cs.by_name(*dict.fromkeys(named), require_all=False)
        return [_deferred(Recipe("column", (others,), _labels_if_text)), *features]

    def _features(self, summands: Iterable[tuple[str, Node]]) -> list[Column]:
        """As in R, terms come in the order of their number of factors."""
        terms = sorted(self._sum(summands).values(), key=len)
        made = {i: self._feature(self._factors[i]) for i in sorted(set().union(*terms))}
        return [reduce(_product, (made[i] for i in term)) for term in terms]

    def _sum(self, summands: Iterable[tuple[str, Node]]) -> Terms:
        total: Terms = {}
        for sign, node in summands:
            for key, term in self._terms(node).items():
                if sign == "+":
                    total.setdefault(key, term)
                else:
                    total.pop(key, None)
            _require_few(node, len(total), MAX_TERMS)
        return total

    def _terms(self, node: Node) -> Terms:
        if node.kind in ("name", "call"):
            number = self._numbers.setdefault(node.key, len(self._factors))
            self._factors += [node] * (number == len(self._factors))
            if node.kind == "name":  # one that is only taken away must exist too
                self.values.column(node)
            return {frozenset([number]): (number,)}
        if node.kind == "group":
            return self._sum(_summands(node.parts[0]))
        if node.kind == "power":
            return self._power(node)
        if node.kind == "dot":
            raise node.error("`.` can only be added to the features, as in `y ~ . - id + a:b`")
        if node.kind != "chain" or node.operators[0] in COMPARISONS:
            raise node.error(
                "expected a term; arithmetic and comparisons go inside `I(...)`, a column's name "
                "is quoted with backticks, and `0` or `1` stands by itself"
            )
        terms = self._terms(node.parts[0])
        for operator, part in zip(node.operators, node.parts[1:], strict=True):
            more = self._terms(part)
            if operator == ":":
                terms = self._crossed(node, terms, more, {})
            elif operator == "*":
                terms = self._crossed(node, terms, more, {**terms, **more})
            else:  # `a / b` is `b` within each `a`
                every = tuple(dict.fromkeys(i for term in terms.values() for i in term))
                terms = self._crossed(node, {frozenset(every): every}, more, terms)
        return terms

    def _power(self, node: Node) -> Terms:
        terms = base = self._terms(node.parts[0])
        if len(base) < 2 or node.parts[1].written not in map(str, range(1, MAX_FACTORS + 1)):
            raise node.error(
                "`^` crosses the terms of a sum, as in `(a + b + c)^2`; for a power write "
                "`I(x^2)` or `poly(x, 2)`"
            )
        for _ in range(int(node.parts[1].value) - 1):
            terms = self._crossed(node, terms, base, terms)
        return terms

    def _crossed(self, node: Node, left: Terms, right: Terms, earlier: Terms) -> Terms:
        self._products += len(left) * len(right) + len(earlier)
        _require_few(node, self._products, _MOST_PRODUCTS)
        found = dict(earlier)
        for first in left.values():
            for second in right.values():
                if len(term := tuple(dict.fromkeys(first + second))) > MAX_FACTORS:
                    raise node.error(f"one term may multiply at most {MAX_FACTORS} factors")
                found.setdefault(frozenset(term), term)
        _require_few(node, len(found), MAX_TERMS)
        return found

    def _feature(self, node: Node) -> Column:
        if node.kind == "name":
            return _deferred(Recipe("column", (self.values.column(node),), _labels_if_text))
        return self._source(node)

    def _source(self, node: Node) -> Column:
        if node.kind != "call" or node.value not in BASES:
            return self.values.column(node)
        function = getattr(bases, BASES[node.value])
        signature = inspect.signature(function)
        parts = [part for part in node.parts if (node.value, part.key) not in _RAW]
        named = {part.value: part.parts[0] for part in parts if part.kind == "keyword"}
        try:
            plain = [part for part in parts if part.kind != "keyword"]
            given = signature.bind(*plain, **named).arguments
            if len(given) < len(parts):
                raise TypeError("got an argument twice")
        except TypeError as error:
            takes = ", ".join(signature.parameters).replace("columns", "a column or `[a, b]`")
            raise node.error(f"`{node.value}` takes {takes}; {error}") from None
        options = {name: self._argument(name, part) for name, part in given.items()}
        try:
            return function(**options)  # type: ignore[no-any-return]
        except (TypeError, ValueError, OverflowError, pl.exceptions.PolarsError) as error:
            raise node.error(error) from None

    def _argument(self, name: str, node: Node) -> object:
        if name == "columns" and node.kind == "list":
            return list(map(self._source, node.parts))
        if name in ("left", "right"):
            return self._feature(node)
        return self._source(node) if name in ("column", "columns") else _constant(node)


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaRequest(Request):
    """What a formula asks for, or its `error`. If a column has its `text` for a name, `plain`."""

    text: str
    values: Values
    plain: Request | None
    error: Exception | None

    @classmethod
    def of(
        cls,
        request: Request,
        text: str,
        values: Values,
        plain: Request | None,
        error: Exception | None = None,
    ) -> "FormulaRequest":
        return cls(**vars(request), text=text, values=values, plain=plain, error=error)

    def columns(self) -> list[Column]:
        # Errors can then name the closest column. Only by name are the keys of `agg` to be had.
        names = [self.text, *self.values.names]
        for column in super().columns():
            names += [column] if isinstance(column, str) else column.meta.root_names()
        return [~cs.object(), cs.by_name(*dict.fromkeys(names), require_all=False)]

    def resolve(self, catalog: Catalog) -> Layout:
        schema = {n: d for each in self.columns() for n, d in catalog.describe(each, "").items()}
        catalog.describe = describe_in(schema)
        if self.plain is not None and self.text in schema:
            if len(self.roles) != len(self.plain.roles):
                raise ValueError(f"{self.text!r} is both a column and a formula; put it in a list")
            return self.plain.resolve(catalog)
        if self.error is not None:
            raise self.error
        self.values.check(schema)
        layout = super().resolve(catalog)
        if any(source.dtype == pl.Boolean for source in layout.design.inputs):
            self._require_one_meaning(Catalog(catalog.describe), layout)
        return layout

    def _require_one_meaning(self, catalog: Catalog, layout: Layout) -> None:
        """A Boolean is a number here and a factor in R. Refuse it where that changes the model."""
        constant = self.intercept or bool(self.absorbed)
        hidden = catalog.describe(cs.all(), "").keys() - {s.column for s in layout.design.inputs}
        given = Resolver(catalog, hidden, constant).bases(self.features)
        # As in `treated:post | unit + year`, where the effects span each by itself.
        given = [b for b in given if not (self.absorbed and _is_flag(b) and len(b.inputs) > 1)]
        factors = coded(list(map(_as_factors, given)), catalog.computed, constant, self.absorbed)
        for basis, _ in leaves(Composite(tuple(factors))):
            if isinstance(basis, Categorical) and basis.guessed and basis.full and _is_flag(basis):
                name = basis.source.name
                raise ValueError(
                    f"in the formula: the Boolean {name!r} could mean two models here. For a term "
                    f"for each of its values, as in R, write `C({name})`; to multiply by 1 or 0, "
                    f"write the term as arithmetic, as in `I(x * {name})` or `I(1 * {name})`"
                )


def _is_flag(basis: Basis) -> bool:
    return all(source.dtype == pl.Boolean for source in basis.inputs)


def _as_factors(basis: Basis) -> Basis:
    if isinstance(basis, Interact):
        return Interact(tuple(map(_as_factors, basis.parts)))
    if isinstance(basis, Number) and _is_flag(basis):
        return Categorical(basis.source, guessed=True)
    return basis


def _alternating(nodes: Sequence[Node], end: Node) -> tuple[str, list[Node]]:
    marks, sides = nodes[::2], [*nodes, end][1::2]
    if not marks or marks[0].value != "~":
        raise [*marks, end][0].error("expected `~`")
    for side in sides:
        if side.kind in ("mark", "end"):
            raise side.error("expected terms here; `1` stands for none")
    return "".join(mark.value for mark in marks), sides


def _summands(node: Node) -> list[tuple[str, Node]]:
    is_sum = node.kind == "chain" and node.operators[0] in "+-"
    first, *rest = node.parts if is_sum else [node]
    leading = (first.value, first.parts[0]) if first.kind == "sign" else ("+", first)
    return [leading, *zip(node.operators, rest, strict=False)]


def _replaced_by(node: Node) -> Iterator[str]:
    """The columns that a term names or that a basis is made of, which `.` would repeat."""
    if node.kind == "name":
        yield node.value
    elif node.kind == "list" or (node.kind == "call" and node.value in BASES.keys() - {"fourier"}):
        for part in node.parts:
            yield from _replaced_by(part)


def _require_few(node: Node, count: int, most: int) -> None:
    if count > most:
        raise node.error(f"it has more than {MAX_TERMS:,} terms; pass a list of features")


def _constant(node: Node) -> object:
    if node.kind == "text":
        return node.value
    if node.kind == "number":
        return (
            int(node.value)
            if node.value.isdecimal() and len(node.value) < 39
            else float(node.value)
        )
    if node.kind == "sign" and isinstance(number := _constant(node.parts[0]), int | float):
        return -number if node.value == "-" else number
    if node.kind == "list" or (node.kind, node.value) == ("call", "c"):
        return list(map(_constant, node.parts))
    if node.written in _CONSTANTS:
        return _CONSTANTS[node.written]
    if (node.kind, node.value) == ("call", "Treatment"):
        raise node.error("choose the baseline with `reference=`")
    raise node.error("expected a number, text in quotes, True, False or a list of those")


def _deferred(recipe: Recipe) -> pl.Expr:
    """A feature that is never a column in its own right, which saves planning one."""
    return BasisExpr.of(_nothing, recipe)


def _nothing(recipe: Recipe) -> pl.Expr:
    return pl.lit(None)


def _product(left: Column, right: Column) -> Column:
    return _deferred(Recipe("interact", (left, right), bases.products))


def _labels_if_text(resolver: Resolver, sources: Sequence[Column]) -> list[Basis]:
    return [
        Categorical(source, guessed=True)
        if source.dtype == pl.String
        else resolver.as_it_is(source)
        for source in resolver.inputs(sources[0])
    ]
