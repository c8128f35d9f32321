"""Answers about an expression, kept for as long as it lives.

A fit and each of its verbs ask the same of every expression, and Polars takes longer to answer
than to compute a short column.
"""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import polars as pl

T = TypeVar("T")

_ANSWERS: dict[int, dict[Hashable, Any]] = {}


def remembered(expression: pl.Expr, question: Hashable, answer: Callable[[], T]) -> T:
    """The `question` must hold all else that the answer depends on."""
    if (known := _ANSWERS.get(key := id(expression))) is None:
        known = _ANSWERS[key] = {}
        weakref.finalize(expression, _ANSWERS.pop, key, None)
    if question not in known:
        known[question] = answer()
    return known[question]  # type: ignore[no-any-return]
