"""Fits of several passes read a small scan once, and a large one in every pass."""

import polars as pl
import pytest
from polars.io.plugins import register_io_source

import polars_regr as regr
from polars_regr.passes import source
from tests.support import assert_same, sample

DATA = sample(1200).with_columns(pl.col("y").abs())


def counted(frame):
    reads = []

    def read(columns, predicate, n_rows, batch_size):
        reads.append(columns)
        yield from frame.select(columns or frame.columns).iter_slices(200)

    return register_io_source(read, schema=frame.schema), reads


@pytest.mark.parametrize(
    ("model", "features", "options", "passes"),
    [
        ("ols", "a", {"cov": "hc3"}, 2),
        ("ols", regr.spline("a", df=4), {}, 2),
        ("huber", "a", {}, 2),
    ],
)
@pytest.mark.parametrize("room", [1500, 10**6])
def test_passes(model, features, options, passes, room, monkeypatch):
    monkeypatch.setattr(source, "_HELD_CELLS", room)
    scan, reads = counted(DATA)
    lazy, eager = (getattr(d.regr, model)("y", features, by="g", **options) for d in (scan, DATA))
    assert_same(lazy.inference().collect(), eager.inference())
    assert len(reads) == (1 if room == 10**6 else passes)


def test_a_collected_fit_lets_the_rows_go():
    scan, reads = counted(DATA)
    fit = scan.regr.glm("y", "a", family="gamma", cov="hc0").collect()
    fit.inference()
    assert len(reads) == 1
    fit.score()
    assert len(reads) == 2
