"""Correct digits in the worst coefficient of NIST's certified problems, beside Householder QR.

It needs the public data that the tests use.
"""

import numpy as np
import pytest
from scipy.linalg import solve_triangular

import polars_regr as regr
from tests.test_certified import DIGITS, digits, problem


def run(report):
    for name in DIGITS:
        try:
            frame, certified = problem(name)
        except pytest.skip.Exception as reason:
            print(reason)
            return
        features, intercept = frame.drop("y").columns, certified["intercept"]
        q, r = np.linalg.qr(np.c_[np.ones((frame.height, int(intercept))), frame[features]])
        theirs = digits(solve_triangular(r, q.T @ frame["y"].to_numpy()), certified["estimates"])
        ways = {name: features}
        if name == "Filip":
            ways["Filip, through `regr.poly`"] = regr.poly("x", 10)
        for label, terms in ways.items():
            fit = frame.regr.ols("y", terms, intercept=intercept)
            ours = digits(fit.coefficients().row(0), certified["estimates"])
            report.row(label, f"{ours:.1f} digits", f"QR {theirs:.1f}")
