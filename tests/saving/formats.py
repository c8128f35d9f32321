"""Files of each format version, kept for good, and a record of the saved classes' fields.

After adding a case or raising `FORMAT_VERSION`, add the missing files with

    python -m tests.saving.formats
"""

import json
import re
import warnings
from pathlib import Path

import polars as pl

import polars_regr as regr
from polars_regr.results.saving.file import FIT_KEY, FORMAT_VERSION
from tests.cases import CASES
from tests.support import sample

FOLDER = Path(__file__).parent / "formats"


def saved_classes(path):
    """The name and fields of each class in a file."""
    found = set()

    def note(node):
        if list(node) == ["object"]:
            found.add((node["object"][0], *sorted(node["object"][1])))
        return node

    json.loads(pl.read_parquet_metadata(path)[FIT_KEY], object_hook=note)
    return found


def results(fit, rows):
    """What a loaded fit must go on giving."""
    return {
        "predictions": fit.predict(rows)["prediction"].to_list(),
        "n_obs": fit.metrics()["n_obs"].to_list(),
    }


def write(folder, cases):
    """Files that exist stay as they are: they stand for those that users have."""
    data, expected = sample(160, groups=2), {}
    if (folder / "expected.json").exists():
        expected = json.loads((folder / "expected.json").read_text())
    else:
        folder.mkdir(parents=True, exist_ok=True)
        data.head(6).write_parquet(folder / "rows.parquet")
    rows = pl.read_parquet(folder / "rows.parquet")
    for name, case in cases.items():
        if name in expected:
            continue
        path = folder / f"{re.sub(r'[^a-z0-9]+', '_', name.lower())}.fit"
        assert not path.exists(), f"two cases would be saved as {path.name}"
        fit = case.fit(data, by="g")
        fit.save(path)
        expected[name] = {"file": path.name, **results(fit, rows)}
    classes = set().union(*map(saved_classes, folder.glob("*.fit")))
    (folder / "expected.json").write_text(
        lines(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in expected.items())
    )
    (folder / "classes.txt").write_text("".join(" ".join(c) + "\n" for c in sorted(classes)))


def lines(entries):
    return "{\n" + ",\n".join(entries) + "\n}\n"


if __name__ == "__main__":
    warnings.simplefilter("ignore", regr.FitWarning)
    write(FOLDER / f"v{FORMAT_VERSION}", CASES)
