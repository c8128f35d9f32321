"""Old files go on loading, and what is saved cannot change without a new format version."""

import json

import numpy as np
import polars as pl
import pytest

import polars_regr as regr
from polars_regr.results.saving.file import FORMAT_VERSION
from polars_regr.results.saving.tree import ADDED, own_classes
from tests.cases import CASES
from tests.saving import formats
from tests.saving.helpers import expressions_of

pytestmark = pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")


def check_files(folder):
    rows = pl.read_parquet(folder / "rows.parquet")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        fit = regr.load(folder / expected.pop("file"), expressions=expressions_of(CASES[name]))
        for figure, found in formats.results(fit, rows).items():
            found, wanted = (np.array(values, float) for values in (found, expected[figure]))
            np.testing.assert_allclose(found, wanted, rtol=1e-9, err_msg=name)


def changed_classes(folder):
    recorded = [line.split() for line in (folder / "classes.txt").read_text().splitlines()]
    current = own_classes()
    now = [(name, frozenset(fields) | ADDED.get(name, set())) for name, *fields in recorded]
    return [name for name, fields in now if (name, fields) not in current]


def folder_of(version):
    if not formats.FOLDER.exists():
        pytest.skip("no format is frozen yet; run `python -m tests.saving.formats`")
    return formats.FOLDER / f"v{version}"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_files_of_every_version_load(version):
    check_files(folder_of(version))


def test_saved_classes_keep_their_fields():
    assert not changed_classes(folder_of(FORMAT_VERSION)), (
        "raise FORMAT_VERSION, teach `regr.load` to read the older files, and add the new ones"
    )


def test_a_changed_class_is_noticed(tmp_path):
    formats.write(tmp_path, {name: CASES[name] for name in ("expressions", "spline")})
    check_files(tmp_path)
    assert changed_classes(tmp_path) == []
    record = tmp_path / "classes.txt"
    record.write_text(record.read_text().replace(" n_knots", ""))
    assert changed_classes(tmp_path) == ["Spline"]
