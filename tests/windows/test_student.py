"""The p-values and critical values of many fits at once, against SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from polars_regr.inference.student import critical_value, p_values

SIZES = np.r_[0, np.geomspace(1e-3, 1e100, 600), np.linspace(0.1, 40, 600), np.inf, np.nan]
DOF = [0.01, 0.7, 1, 2, 2.5, 6, 17.3, 250, 1e4, 1e9, np.inf, np.nan]


def test_p_values_keep_their_digits_in_the_tails():
    statistic = np.tile(SIZES * (-1) ** np.arange(len(SIZES)), (len(DOF), 1))
    expected = 2 * stats.t.sf(SIZES, np.array(DOF)[:, None])
    assert_allclose(p_values(statistic, np.array(DOF)), expected, 1e-12, 1e-300)
    for row, dof, own in zip(statistic, DOF, expected, strict=True):
        assert_allclose(p_values(row[:, None], np.full(len(row), dof))[:, 0], own, 1e-12, 1e-300)


@pytest.mark.parametrize("level", [1e-20, 0.5, 0.95, 1 - 1e-12])
def test_critical_values(level):
    dof = np.r_[np.geomspace(0.5, 1e12, 2000), 1, np.inf, np.nan]
    assert_allclose(critical_value(dof, level), stats.t.isf((1 - level) / 2, dof), 1e-10, 1e-15)
