"""`regr.on` gives a type checker the whole interface."""

import subprocess
import sys
from pathlib import Path

PROGRAM = """
from typing import assert_type
import polars as pl
import polars_regr as regr

frame = pl.DataFrame()
fit = regr.on(frame).ols("y", ["x", regr.poly("z", 2)], by="g")
assert_type(fit.coefficients(), pl.DataFrame)
assert_type(fit.predict(frame.lazy()), pl.LazyFrame)
lazy = regr.on(frame.lazy()).lasso("y", "x", alpha=1.0)
assert_type(lazy.augment(frame), pl.LazyFrame)
assert_type(lazy.collect(), regr.Fit)
assert_type(regr.on(pl.col("y")).ridge(["x"], alpha=1.0).residuals(), pl.Expr)
assert_type(regr.on(pl.col("x")).poly(3), pl.Expr)
regr.on(frame).ols("y", "x", weight="w")  # type: ignore[call-arg]
regr.on(pl.col("y")).ridge("x")  # type: ignore[call-arg]
"""


def test_mypy_sees_the_types(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "program.py"]
    # In the project's folder, mypy's cache knows Polars already.
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
