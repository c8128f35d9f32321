"""Files of every version go on giving what they gave when they were written."""

import polars as pl
import pytest

import polars_regr as regr
from polars_regr.saving.file import FORMAT_VERSION
from tests.saving import formats
from tests.saving.helpers import expressions_of
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::polars_regr.FitWarning")
FILES = [each for folder in sorted(formats.FOLDER.glob("v*")) for each in formats.stored(folder)]


@pytest.mark.parametrize(
    ("path", "record"), FILES, ids=[f"{path.parent.name}-{path.stem}" for path, _ in FILES]
)
def test_a_stored_file_gives_its_recorded_results(path, record, tmp_path):
    expressions = expressions_of(formats.STORED[record["case"]])
    regr.load(path).save(again := tmp_path / "again")
    for each in (path, again):
        found = formats.results(regr.load(each, expressions=expressions), formats.new_rows())
        for verb, columns in record["verbs"].items():
            table = pl.DataFrame({name: found[verb][name] for name in columns})
            assert_same(table, pl.DataFrame(columns), 1e-7)


def test_every_case_has_a_file_of_this_version():
    found = {record["case"] for _, record in formats.stored(formats.FOLDER / f"v{FORMAT_VERSION}")}
    assert found == set(formats.STORED), "run `python -m tests.saving.formats`"
