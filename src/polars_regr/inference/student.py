"""Tests and intervals from Student's t distribution. Infinite degrees of freedom give the normal.

SciPy iterates for each value, which takes longer than fitting the group or window behind it.
So large arrays get a closed form and a table, which agree with SciPy to about twelve digits, and
take a third off the `inference()` of moving windows.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from polars_regr.linalg import threads
from polars_regr.linalg.arrays import Array

_FEW = 1024  # values for which SciPy is as quick
_VALUES_PER_BLOCK = 1 << 15
_EXACT_TERMS = 10
# The Taylor series of (sinh(s/2) / (s/2))^(-1/2), in powers of s².
_TAYLOR = (1, -1 / 48, 1 / 2560, -61 / 7741440, 1261 / 7431782400, -79 / 20761804800)
_TABLE_STEPS = 4096


class Tests(NamedTuple):
    """The columns of `inference()`, each `(G, q)`."""

    estimate: Array
    std_error: Array
    statistic: Array
    p_value: Array
    conf_low: Array
    conf_high: Array

    @classmethod
    def of(cls, estimate: Array, std_error: Array, dof: Array, level: float) -> "Tests":
        """Two-sided, given `dof` `(G,)`."""
        statistic = estimate / std_error
        margin = critical_value(dof, level)[:, None] * std_error
        limits = estimate - margin, estimate + margin
        return cls(estimate, std_error, statistic, p_values(statistic, dof), *limits)

    def exponentiated(self) -> "Tests":
        """Of ratios, with the delta method's error. The test is then that the ratio is one."""
        ratio, low, high = np.exp([self.estimate, self.conf_low, self.conf_high])
        return Tests(ratio, self.std_error * ratio, self.statistic, self.p_value, low, high)

    def finite(self) -> "Tests":
        return Tests(*(np.where(np.isfinite(column), column, np.nan) for column in self))


def p_values(statistic: Array, dof: Array) -> Array:
    """The two-sided p-values of statistics `(G, q)`."""
    from scipy.special import stdtr

    if statistic.size <= _FEW:
        return 2 * stdtr(dof[:, None], -np.abs(statistic))  # type: ignore[no-any-return]
    tails = np.empty(statistic.shape[::-1])

    def fill(span: slice) -> None:
        tails[:, span] = _tails(np.ascontiguousarray(statistic[span].T), dof[span])

    threads.run(fill, threads.spans(len(dof), _VALUES_PER_BLOCK // len(tails)))
    return tails.T


def critical_value(dof: Array, level: float) -> Array:
    """The half-width, in standard errors, of an interval that covers `level`."""
    if len(dof) <= _FEW:
        return _quantile(dof, level)
    position = _TABLE_STEPS / np.sqrt(dof)
    cell = np.fmin(position, _TABLE_STEPS).astype(np.intp)
    values: Array = np.exp(_polynomial(list(_table(level).take(cell, axis=1)), position - cell))
    if len(beyond := np.flatnonzero(dof < 1)):
        values[beyond] = _quantile(dof[beyond], level)
    return values


def _quantile(dof: Array, level: float) -> Array:
    from scipy.special import stdtrit

    return -stdtrit(dof, (1 - level) / 2)


@lru_cache(maxsize=8)
def _table(level: float) -> Array:
    """Cubics, highest power first, for the log of the quantile over even steps of `1 / √dof`."""
    with np.errstate(divide="ignore"):
        dof = (_TABLE_STEPS / np.arange(-1, _TABLE_STEPS + 3)) ** 2
    logs = np.log(np.maximum(_quantile(dof, level), 1e-300))
    slope, curve, third = np.diff(logs)[1:-1], np.diff(logs, 2)[:-1], np.diff(logs, 3)
    return np.array([third / 6, curve / 2, slope - curve / 2 - third / 6, logs[1:-2]])


def _tails(t: Array, dof: Array) -> Array:
    """The incomplete beta function `I_x(a, ½)`, with `a = dof / 2` and `x = 1 / (1 + t² / dof)`.

    The first `n` terms of its power series, all positive, leave `I_x(a + n, ½)`. With `w = −log x`
    and `rate = a + n − ¼`, that is in proportion to `∫ exp(−rate·s) / √(2·sinh(s/2)) ds` from `w`
    up. By `_TAYLOR` and integration by parts, it is a normal tail plus a polynomial in `w`. Where
    `w` is too large for that series, the factor `xⁿ` has made this part negligible.
    """
    from scipy.special import erfcx

    a = np.minimum(dof[:1] if (dof == dof[0]).all() else dof, 1e25) / 2
    rate = a + (_EXACT_TERMS - 0.25)
    by_parts = [_TAYLOR[-1] / rate]
    for k in range(2 * len(_TAYLOR) - 3, 0, -1):
        by_parts.append(((k + 0.5) * by_parts[-1] + (0 if k % 2 else _TAYLOR[k // 2])) / rate)
    scale = np.sqrt(rate / np.pi) / (1 + by_parts[-1] / 2)  # 1 / B(a + n, ½)
    series = [scale / (a + (_EXACT_TERMS - 0.5))]
    for k in range(_EXACT_TERMS - 1, 0, -1):
        series.append(series[-1] * (a + k) / (a + (k - 0.5)))

    odds = t * t / (2 * a)
    x, w = 1 / (1 + odds), np.log1p(odds)
    rest = erfcx(np.sqrt(rate * w)) + scale * np.sqrt(w) * _polynomial(by_parts, w)
    tails: Array = np.sqrt(odds * x) * _polynomial(series, x)
    tails += rest * np.exp((0.25 - _EXACT_TERMS) * w)
    tails *= np.exp(-a * w)
    tails[np.isinf(odds)] = 0
    return np.minimum(tails, 1, out=tails)


def _polynomial(coefficients: Sequence[Array], x: Array) -> Array:
    """By Horner's rule, with the highest power first."""
    total: Array = coefficients[0] * x
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= x
    total += coefficients[-1]
    return total
