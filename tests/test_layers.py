"""Imports flow one way, and the heavy ones wait until they are needed."""

import re
import subprocess
import sys
from pathlib import Path

import polars_regr as regr

LAYERS = [
    "linalg",
    "inference",
    "solvers",
    "frame",
    "design",
    "passes",
    "models",
    "results",
    "report",
    "saving",
    "api",
]
PACKAGE = Path(regr.__file__).parent


def test_each_layer_imports_only_earlier_ones():
    for position, layer in enumerate(LAYERS):
        for path in (PACKAGE / layer).rglob("*.py"):
            text = path.read_text("utf-8")
            imported = set(re.findall(r"from polars_regr\.(\w+)", text))
            assert imported.isdisjoint(LAYERS[position + 1 :]), path
            assert position > 2 or not re.search(r"(import|from) polars\b", text), path


def test_a_plain_fit_loads_no_optional_library():
    script = """
import sys, polars as pl, polars_regr
pl.DataFrame({"x": [1, 2, 4], "y": [1, 3, 4]}).regr.ols("y", "x").augment()
assert not {"scipy", "pywt", "altair", "tqdm", "dask"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
