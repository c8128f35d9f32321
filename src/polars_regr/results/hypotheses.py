"""`test`, `contrast` and `anova`: three ways to state a linear hypothesis."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from polars_regr.design.basis import Basis
from polars_regr.design.interact import Interact
from polars_regr.design.terms import Design
from polars_regr.frame.inputs import Column
from polars_regr.inference.estimate import Estimate
from polars_regr.inference.hypothesis import (
    independent,
    joint_test,
    of_terms,
    some_coefficients,
    values_of,
)
from polars_regr.inference.student import Tests
from polars_regr.linalg.arrays import Array
from polars_regr.models.model import TargetFit, floats
from polars_regr.results.fitted import Plan
from polars_regr.results.group_verbs import Table, finite, labelled
from polars_regr.results.inference_verbs import TEST_SCHEMA, EstimateVerb, from_estimate
from polars_regr.results.term_functions import Linearised, TermFunction

_JOINT = {**floats("statistic"), "df": pl.Int64(), **floats("df_resid", "p_value")}


@dataclass(frozen=True, eq=False, kw_only=True)
class OfTerms(EstimateVerb):
    """An expression sees any subset of the groups `at_a_time`, and so of the levels."""

    at_a_time: bool

    def function(self, given: Column, design: Design) -> TermFunction:
        unsure = design.with_levels({}) if self.at_a_time else design
        return TermFunction.of(given, design, self.name, bool(unsure.open_labels()))


@dataclass(frozen=True, eq=False, kw_only=True)
class Test(OfTerms):
    name = "test"
    several_rows = False
    restrictions: Sequence[Column]

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        self._resolved(plan.layout.design)
        return list(_JOINT.items())

    def compute(self, fit: TargetFit) -> Table:
        features, functions = self._resolved(fit.design)
        found = _linearised(fit, functions)
        if (active := fit.linear.rounding.active) is not None:
            absent = np.pad(~active, [(0, 0), (int(fit.linear.intercept), 0)])
            for function, own in zip(functions, found, strict=True):
                _skip_absent_levels(function, own, absent)
        return Table(list(map(finite, from_estimate(fit, partial(_test, features), *found))))

    def _resolved(self, design: Design) -> tuple[list[list[int]], list[TermFunction]]:
        if not self.restrictions:
            raise ValueError("`test()` needs a restriction: a term, a feature or an expression")
        features, functions = [], []
        for given in self.restrictions:
            if isinstance(given, str) and given in design.features:
                features.append(design.features[given])
            else:
                functions.append(self.function(given, design))
        return features, functions


def _skip_absent_levels(function: TermFunction, found: Linearised, absent: Array) -> None:
    """Fitted alone, a group would not offer a selector the levels that it lacks."""
    if function.expression.meta.has_multiple_outputs():
        skipped = ((found.gradients != 0) & absent[:, None]).any(axis=2)
        found.values[skipped] = found.gradients[skipped] = 0


def _test(
    features: Sequence[Sequence[int]], estimate: Estimate, *functions: Linearised
) -> tuple[Array, ...]:
    parts = [function.identified(estimate) for function in functions]
    for positions in features:
        own = of_terms(estimate.solution, positions)
        parts.append((own, values_of(estimate.solution, own)))
    combinations, values = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
    if functions or len(set().union(*features)) < values.shape[1]:
        combinations, values = independent(combinations, values)
    # A restriction with nothing left to test must not pass unnoticed.
    whole = np.all([own.any(axis=(1, 2)) for own, _ in parts], axis=0)
    return joint_test(estimate, combinations, np.where(whole[:, None], values, np.nan))


@dataclass(frozen=True, eq=False, kw_only=True)
class Contrast(OfTerms):
    name = "contrast"
    unnamed: Sequence[Column]
    named: Mapping[str, Column]
    level: float

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        self._resolved(plan.layout.design)
        return list(TEST_SCHEMA)

    def compute(self, fit: TargetFit) -> Table:
        names, functions = self._resolved(fit.design)
        values, errors, dof = from_estimate(fit, _contrast, *_linearised(fit, functions))
        return labelled(names, Tests.of(values, errors, dof, self.level))

    def _resolved(self, design: Design) -> tuple[list[str], list[TermFunction]]:
        functions = [self.function(given, design) for given in self.unnamed]
        names = [name for function in functions for name in function.names]
        for name, given in self.named.items():
            function = self.function(given, design)
            if (count := len(function.names)) > 1:
                raise ValueError(f"`contrast()`: `{name}` must be one value, but gives {count}")
            functions.append(function if count else replace(function, names=[name]))
            names.append(name)
        if not functions:
            raise ValueError("`contrast()` needs an expression of terms, such as `gap=a - b`")
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(
                f"`contrast()`: two expressions are named {repeated[0]!r}; pass them by keyword"
            )
        return names, functions


def _contrast(estimate: Estimate, *functions: Linearised) -> tuple[Array, Array, Array]:
    parts = (function.identified(estimate) for function in functions)
    combinations, values = (np.concatenate(each, axis=1) for each in zip(*parts, strict=True))
    errors = estimate.errors_at(estimate.whitened(combinations))
    # The delta method says nothing of a function that is flat.
    return values, np.where(combinations.any(axis=2), errors, np.nan), estimate.dof


def _linearised(fit: TargetFit, functions: Sequence[TermFunction]) -> list[Linearised]:
    """Polars evaluates the functions, so this is no work for our threads."""
    if not functions:
        return []
    at = from_estimate(fit, lambda own: (some_coefficients(own.solution), own.std_errors()))
    return [function.at(*at, np.isnan(fit.linear.coefficients)) for function in functions]


class Anova(EstimateVerb):
    """Type II: each feature is tested in the model without the interactions that hold it."""

    name = "anova"

    def own_schema(self, plan: Plan) -> list[tuple[str, pl.DataType]]:
        return [("term", pl.String()), *_JOINT.items()]

    def compute(self, fit: TargetFit) -> Table:
        features = fit.design.features
        factors = {part.feature: _factors(part) for part in fit.design.parts}
        products = [name for name, own in factors.items() if len(own) > 1]

        def tests(estimate: Estimate) -> Array:
            found = np.empty((len(estimate.dof), len(_JOINT), len(features)))
            for i, (name, own) in enumerate(features.items()):
                above = [j for p in products if factors[name] < factors[p] for j in features[p]]
                combinations = of_terms(estimate.solution, [*above, *own])
                values = values_of(estimate.solution, combinations)
                found[:, :, i].T[:] = joint_test(estimate, combinations, values, len(above))
            return found

        return labelled(list(features), list(from_estimate(fit, tests).transpose(1, 0, 2)))


def _factors(basis: Basis) -> set[str]:
    if isinstance(basis, Interact):
        return {name for part in basis.parts for name in _factors(part)}
    return {basis.feature}
