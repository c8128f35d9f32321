"""Expressions whose columns are a fit's terms, and their values and gradients in each group."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_regr.design.arithmetic import BASES
from polars_regr.design.terms import Design
from polars_regr.frame.inputs import Column, closest, describe_in, exact, is_rowwise, reach_in
from polars_regr.frame.reading import selectors_in
from polars_regr.inference.derivatives import GRADIENT_ERROR, linearised
from polars_regr.inference.estimate import Estimate
from polars_regr.linalg.arrays import Array
from polars_regr.linalg.stacks import Stack
from polars_regr.models.model import floats


@dataclass(frozen=True)
class Linearised(Stack):
    """Functions of the coefficients: values `(G, m)`, gradients `(G, m, q)` and their error."""

    values: Array
    gradients: Array
    rounding: Array

    def identified(self, estimate: Estimate) -> tuple[Array, Array]:
        """The combinations `about_mean`, and the values, which are NaN where not identified."""
        combinations = estimate.about_mean(self.gradients)
        known = estimate.identifies(combinations, self.rounding) & np.isfinite(self.values)
        return np.where(known[:, :, None], combinations, 0), np.where(known, self.values, np.nan)


@dataclass(frozen=True, eq=False)
class TermFunction:
    """An expression with the outputs `names`, which reads the `terms` at `positions`.

    The positions are None if it reads a level that no group has.
    """

    expression: pl.Expr
    names: Sequence[str]
    terms: Sequence[str]
    positions: Sequence[int] | None

    @classmethod
    def of(cls, given: Column, design: Design, verb: str, any_level: bool) -> "TermFunction":
        """With `any_level`, the design may lack levels that other rows would bring."""
        expression = exact(given) if isinstance(given, str) else given
        known = {name: position for position, name in enumerate(design.coefficient_names)}
        mentioned = [given] if isinstance(given, str) else given.meta.root_names()
        absent = [name for name in mentioned if name not in known]
        for name in absent:
            if not (any_level and "[" in name):
                raise unknown_term(name, design, verb)
        schema = floats(*known, *absent)
        describe = describe_in(schema)
        empty = any(not describe(selector, verb) for selector in selectors_in(expression))
        if empty and any_level:
            return cls(expression, [], [], None)
        if empty or not (terms := list(reach_in(expression, describe).columns)):
            raise ValueError(f"`{verb}()`: {expression} reads no term; {_listed(list(known))}")
        if not is_rowwise(expression, schema):
            raise ValueError(
                f"`{verb}()`: {expression} would read the coefficients of other groups; across "
                "terms, use `pl.sum_horizontal` and its like"
            )
        outputs = describe(expression, verb)
        if other := [dtype for dtype in outputs.values() if not dtype.is_float()]:
            raise TypeError(
                f"`{verb}()`: {expression} is {other[0]}, not a float; write an equality as a "
                "difference, such as `pl.col('a') - pl.col('b')`"
            )
        positions = None if absent else [known[name] for name in terms]
        return cls(expression, list(outputs), terms, positions)

    def at(self, coefficients: Array, errors: Array, unknown: Array) -> Linearised:
        """At `some_coefficients`, of which those that are `unknown` are not identified."""
        n_groups, own = len(coefficients), self.positions
        gradients = np.zeros((n_groups, len(self.names), coefficients.shape[1]))
        if own is None:
            return Linearised(np.full(gradients.shape[:2], np.nan), gradients, np.zeros(n_groups))
        values, found, linear = linearised(self._evaluate, coefficients[:, own], errors[:, own])
        gradients[:, :, own] = found
        # A step is flat, yet depends on what it reads. An output reads no other output's term.
        names, terms = np.array(self.names)[:, None], np.array(self.terms)
        reads = (names == terms) | ~np.isin(terms, names)
        flat = ((found == 0) & reads & unknown[:, None, own]).any(axis=2)
        values = np.where(flat & ~linear, np.nan, values)
        return Linearised(values, gradients, np.where(linear.all(axis=1), 0, GRADIENT_ERROR))

    def _evaluate(self, points: Array) -> Array:
        frame = pl.DataFrame(dict(zip(self.terms, np.ascontiguousarray(points.T), strict=True)))
        return frame.select(self.expression).to_numpy().astype(np.float64, copy=False)


def unknown_term(name: str, design: Design, verb: str) -> Exception:
    hint = _hint(name, design) or _listed(design.coefficient_names)
    return pl.exceptions.ColumnNotFoundError(f"`{verb}()`: the fit has no term {name!r}; {hint}")


def _hint(name: str, design: Design) -> str | None:
    """The closest spelling comes last, since it may well state another hypothesis."""
    known = list(dict.fromkeys([*design.coefficient_names, *design.features]))
    if name in design.features:
        listed = _listed(design.coefficient_names)
        return f"it is a feature, which `test` takes by its name alone; {listed}"
    factors = sorted(map(str.strip, re.split("[*:]", name)))
    if same := [each for each in known if sorted(each.split("*")) == factors]:
        return f"did you mean {same[0]!r}?"
    call = re.fullmatch(r"(\w+)\(\s*([^,()]+?)\s*(,[^()]*)?\)", name)
    if call and call[1] in BASES and call[2] in design.features:
        return f"`test({call[2]!r})` tests all the terms of that feature"
    if re.search(r"=|\s[-+*/]\s", name) and not call:
        return (
            "text is read as one name, so write arithmetic as an expression, and an equality as "
            "a difference, such as `pl.col('a') - pl.col('b')`"
        )
    if close := closest(name, known):
        return "a reference level has none; " * ("[" in name) + f"did you mean {close!r}?"
    return None


def _listed(names: Sequence[str]) -> str:
    return f"the terms are {', '.join(map(repr, names[:12]))}" + ", ..." * (len(names) > 12)
