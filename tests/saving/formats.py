"""Files of each format version, kept for good, with what each verb gave when they were written.

After adding a case or raising `FORMAT_VERSION`, add the missing files with

    python -m tests.saving.formats
"""

import json
import re
import warnings
from contextlib import suppress
from pathlib import Path

import polars as pl

import polars_regr as regr
from polars_regr.saving.file import FORMAT_VERSION
from tests.cases import CASES
from tests.cases.case import Case
from tests.saving.helpers import expressions_of
from tests.support import sample

FOLDER = Path(__file__).parent / "formats"
OPEN = regr.categorical("label")

# What a file can hold, beyond the cases that every interface is tested with.
STORED = CASES | {
    "two targets": Case("ols", {"by": ["kind", "day"]}, ("a", regr.poly("c", 2)), ["y", "w"]),
    "ungrouped": Case("ols", {"by": None, "cov": regr.cluster("kind", "g")}),
    "open levels": Case("ols", features=("a", OPEN, regr.interact("a", OPEN))),
    "enum and struct": Case("ols", features=("kind", regr.interact("pair", "c"))),
    "times": Case(
        "ols", features=(regr.fourier("time", "1d"), regr.spline("c", knots=[0, 0.5, 1]), "day")
    ),
    "months": Case("ols", features=(regr.fourier("month", "1y", 2),)),
    "aliases": Case("ols", features=(pl.col("a").alias("z"), regr.scale("b").alias("s"))),
    "lag": Case("ols", features=(pl.col("a").shift(),)),
    "glm with hac": Case("glm", {"family": "gamma", "cov": regr.hac(1, "t")}, target="w"),
    "text folds": Case("ridge", {"alpha": regr.cv("label", [10, 1])}),
    "gap in time": Case("ridge", {"alpha": regr.cv(2, [10, 1], order_by="time", gap="3h")}),
    "kernel in time": Case("kernel", {"bandwidth": "20h"}, ("time",)),
    "named start": Case("gradient_descent", {"initial": {"a": 2.0}}),
    "collinear": Case("ols", features=("a", "b", "twice")),
}
OF_GROUPS = "coefficients metrics inference covariance path history rules importances"
OF_ROWS = {
    "augment": {},
    "score": {},
    "predict": {"interval": "confidence"},
}


def with_more_columns(rows):
    t = pl.col("t")
    return rows.with_columns(
        kind=pl.col("label").cast(pl.Enum(["west", "north", "south"])),
        day=(t % 2).cast(pl.Date),
        time=(t * 3_600_000).cast(pl.Datetime("ms", "Europe/Paris")),
        month=pl.date(2020, t % 12 + 1, 1),
        pair=pl.struct("a", "b"),
        twice=2 * pl.col("a"),
    )


def results(fit, rows):
    """A spread of the rows of every verb that the fit has, and of the fit once updated."""
    calls = {verb: getattr(fit, verb) for verb in OF_GROUPS.split()}
    for verb, options in OF_ROWS.items():
        calls[verb] = lambda v=verb, o=options: getattr(fit, v)(rows, **o)
    calls["update"] = lambda: fit.update(rows).predict(rows)
    found = {}
    for verb, call in calls.items():
        with suppress(TypeError, ValueError):
            table = (
                call().drop(rows.columns, strict=False) if verb in (*OF_ROWS, "update") else call()
            )
            table = table.gather_every(max(table.height // 8, 1)).drop("day", strict=False)
            found[verb] = {c.name: [_short(value) for value in c] for c in table}
    return found


def _short(value):
    return float(f"{value:.11g}") if isinstance(value, float) else value


def stored(folder):
    """Each file's name, fit and recorded results."""
    for record in sorted(folder.glob("*.json")):
        yield record.with_suffix(".fit"), json.loads(record.read_text())


def new_rows():
    return with_more_columns(pl.read_parquet(FOLDER / "rows.parquet"))


def write(folder):
    """Files that exist stay as they are: they stand for those that users have."""
    folder.mkdir(parents=True, exist_ok=True)
    data = with_more_columns(sample(160, groups=2))
    for name, case in STORED.items():
        path = folder / f"{re.sub(r'[^a-z0-9]+', '_', name.lower())}.fit"
        if not path.exists():
            case.fit(data, **({} if "by" in case.options else {"by": "g"})).save(path)
        if not (record := path.with_suffix(".json")).exists():
            found = results(regr.load(path, expressions=expressions_of(case)), new_rows())
            record.write_text(json.dumps({"case": name, "verbs": found}) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", regr.FitWarning)
    write(FOLDER / f"v{FORMAT_VERSION}")
